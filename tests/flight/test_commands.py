"""Flight logs as files, and the commands that a user runs."""

import csv
import functools
import gzip
import io
import json
import select
import termios

import numpy as np
import pytest

from covey_device.sources.flight.files import is_flight_log, read_flight_log
from tests.flight.cable import Cable, Heard, overhear
from tests.flight.vehicle import UNIX_START, Vehicle, command, later, merge, sentence, stream, tlog
from tests.hosts import Services, free_port, wait_until
from tests.samples import covey

FLIGHT = Vehicle(seconds=30).frames()


def read(folder, content):
    (folder / "log").write_bytes(content)
    warnings = []
    return Heard(read_flight_log(folder / "log", warnings.append)), " ".join(warnings)


@pytest.mark.parametrize("kind", [{"version": 1}, {"version": 2}, {"signed": True}])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_tlog_gives_the_same_records_as_the_link_with_its_own_times(kind, pack, tmp_path):
    frames = Vehicle(seconds=60, **kind).frames()
    (heard, warnings), live = read(tmp_path, pack(tlog(frames))), overhear(frames)
    np.testing.assert_array_equal(heard.values, live.values)
    assert (heard.times - UNIX_START).tolist() == live.times.tolist() and not warnings


@pytest.mark.parametrize(("pack", "warning"), [(bytes, "noise"), (gzip.compress, "cut short")])
def test_a_cut_log_gives_its_whole_records_and_a_warning(pack, warning, tmp_path):
    content = pack(tlog(FLIGHT))
    heard, warnings = read(tmp_path, content[: len(content) * 2 // 3])
    assert warning in warnings and len(heard) >= 17
    np.testing.assert_array_equal(heard.values, overhear(FLIGHT).values[:, : len(heard)])


def test_a_damaged_stamp_gives_no_record_its_time_but_a_later_flight_does(tmp_path):
    damaged = [(at + 1e9 * (n % 3 == 1), frame) for n, (at, frame) in enumerate(FLIGHT)]
    heard, _ = read(tmp_path, tlog(FLIGHT * 2 + later(damaged, 30) + later(FLIGHT, 1e6)))
    times = heard.times - UNIX_START
    assert times.max() < 1e6 + 30 and (times > 1e6).sum() >= 28


def test_a_file_is_known_by_its_content(tmp_path):
    def is_log(content):
        (tmp_path / "file.tlog").write_bytes(content)
        return is_flight_log(tmp_path / "file.tlog")

    fix = sentence("GPGGA,120000,4724.0,N,00830.0,E,1,09,1.1,400,M,,,,")
    assert is_log(b"# receiver\n" + fix) and is_log(tlog(FLIGHT[:2]))
    assert not is_log(b"") and not is_log(b"time,text\n1," + fix)
    assert not is_log(b"".join(bytes(58) + frame for _, frame in FLIGHT))


def test_readings_prints_records_and_findings(tmp_path):
    run = functools.partial(covey, "readings", cwd=tmp_path)
    (tmp_path / "a.tlog").write_bytes(tlog(merge(FLIGHT, command(15, (66, 1)))))
    done = run("a.tlog")
    table = list(csv.DictReader(io.StringIO(done.stdout)))
    vibration = [float(row["vibration"]) for row in table]
    assert vibration == pytest.approx(overhear(FLIGHT)["vibration"], rel=1e-5)
    assert (table[0]["time"], table[0]["radio_signal"]) == ("1700000001.500", "")
    assert "unexpected-command at 1700000015.000: COMMAND_LONG 21 came from 66/1" in done.stderr
    assert run("--commander", "66", "--commander", "255/190", "a.tlog").stderr == ""
    (tmp_path / "a.csv").write_text(done.stdout)
    assert "not a flight log" in run("a.csv", fails=True).stderr


def test_a_model_trained_on_readings_notices_a_damaged_propeller(tmp_path):
    run = functools.partial(covey, cwd=tmp_path)
    flights = [later(Vehicle(seed=n).frames(), 100 * n) for n in range(1, 13)]
    (tmp_path / "normal.tlog").write_bytes(tlog(merge(*flights)))
    (tmp_path / "shaking.tlog").write_bytes(tlog(Vehicle(shaking_at=30).frames()))
    (tmp_path / "normal.csv").write_text(run("readings", "normal.tlog").stdout)
    training = ("--data", "normal.csv", "--devices", 2, "--epsilon", 8, "--seed", 0)
    run("simulate", "--task", "flight", *training, "--out", "run")
    verdicts = run("detect", "--model", "run", "--normal", "normal.tlog", "shaking.tlog").stdout
    flagged = [line.startswith("anomaly") for line in verdicts.splitlines()[1:]]
    assert len(flagged) == 59 and all(flagged[30:42]) and sum(flagged[:28]) <= 2


def test_an_agent_on_a_serial_port_stores_records_alerts_and_writes_nothing(disk):
    run, port = functools.partial(covey, cwd=disk), free_port()
    faulty = merge(Vehicle(seconds=120, gps_jump_at=112).frames(), command(115, (66, 1)))

    def alerts():
        return {a["class"]: a for a in json.loads(run("alerts", "list", "--json").stdout)}

    with Cable(disk) as cable, Services(disk, port) as services:
        run("fleet", "init", "--port", port)
        run("enrol", "broker", "broker")
        run("enrol", "gateway", "gateway")
        run("enrol", "device", "drone", "--flight", cable.port)
        run("fleet", "add", "broker", "gateway", "drone")
        for name in ("broker", "gateway", "drone"):
            services.start(name)
        wait_until(lambda: termios.tcgetattr(cable.slave)[4] == termios.B57600)
        rest = stream(faulty)
        while rest := cable.offer(rest):
            assert select.select([], [cable.master], [], 30)[1], services.log("drone")
        raised = wait_until(lambda: len(found := alerts()) >= 2 and found)
        services.running["drone"].terminate()
        assert services.running["drone"].wait(30) == 0
        assert cable.written() == b""
    assert raised.keys() == {"gps-jump", "unexpected-command"}
    assert raised["gps-jump"]["details"]["features"]["jump_metres"] == pytest.approx(300, abs=2)
    assert "came from 66/1" in raised["unexpected-command"]["details"]["note"]
    assert "alert: 'gps-jump' on flight" in services.log("drone")
    segments = json.loads(run("device", "budget", "--dir", "drone", "--json").stdout)["segments"]
    # Thinning follows a noised count, which may leave some of the 119 out.
    assert 50 < sum(s["records"] for s in segments if s["source"] == "flight") <= 119
