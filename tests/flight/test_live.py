"""The flight source on a real pty and a real UDP socket."""

import fcntl
import os
import random
import socket
import subprocess
import sys
import termios
from contextlib import closing

import msgspec
import numpy as np
import pytest

from covey_device.sources import port_users
from covey_device.sources.flight.live import FlightSource
from covey_device.sources.flight.settings import FlightSettings
from tests.flight.cable import Cable, Heard, free_udp_port, overhear
from tests.flight.vehicle import Talker, Vehicle, heartbeat, heartbeats, mavlink, merge, stream
from tests.hosts import wait_until

FLIGHT = Vehicle(seconds=30).frames()
VERSIONS = [{"version": 1}, {"version": 2}, {"signed": True}]
SILENT = ("vibration", "ekf_status_report", "estimator_status")


def decoded(data):
    return mavlink.MAVLink(None).parse_buffer(data) or []


@pytest.fixture
def udp():
    """A port's name, and two sockets that send to it, as a router's endpoints do."""
    port = free_udp_port()
    with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as two:
        for sender in (one, two):
            sender.connect(("127.0.0.1", port))
            sender.setblocking(False)
        yield f"udp:127.0.0.1:{port}", one, two


def send(sender, frames, source):
    for _, frame in frames:
        sender.send(frame)
        yield source.read()


@pytest.mark.parametrize("kind", VERSIONS)
def test_a_serial_line_gives_every_record_and_is_never_written_to(kind, tmp_path):
    frames = Vehicle(seconds=30, without=SILENT, **kind).frames()
    # As the kernel makes it: a terminal that echoes, and that changes line ends.
    (tmp_path / "new").mkdir()
    with Cable(tmp_path / "new", raw=False) as cable:
        with closing(FlightSource(FlightSettings(cable.port, 921_600))) as source:
            heard = Heard(cable.play(stream(frames), source))
            assert termios.tcgetattr(cable.slave)[4] == termios.B921600
        assert cable.written() == b""
    np.testing.assert_array_equal(heard.values, overhear(frames).values)
    assert len(heard) == 29 and source.health().dropped == {}


@pytest.mark.parametrize("kind", VERSIONS)
def test_udp_gives_every_record_and_is_never_answered(kind, udp, listen):
    port, router, _ = udp
    frames = Vehicle(seconds=30, without=SILENT, **kind).frames()
    heard = Heard(send(router, frames, listen(port=port)))
    np.testing.assert_array_equal(heard.values, overhear(frames).values)
    with pytest.raises(BlockingIOError):
        router.recv(1)


def test_unplugging_is_named_and_records_resume(cable, listen, clock):
    source, data = listen(), stream(FLIGHT)
    assert len(Heard(cable.play(data[: len(data) // 3], source))) >= 8
    cable.unplug()
    assert len(source.read()) == 0 and "check the cable" in source.health().problem
    clock.time += 5
    assert len(source.read()) == 0 and "plug it in" in source.health().problem
    cable.plug()
    clock.time += 5
    source.read()
    heard = Heard(cable.play(data[-len(data) // 3 :], source))
    assert len(heard) >= 8 and not heard.findings
    assert source.health().problem == "" and cable.written() == b""


def test_hints_lead_from_silence_to_a_working_link(cable, listen, clock):
    source = listen()

    def hint(data):
        clock.time += 4
        cable.play(data, source)
        return source.health().problem

    assert source.health().problem == ""
    assert "nothing arrives" in hint(b"")
    assert "check the baud rate, now 57600" in hint(random.Random(0).randbytes(2000) + bytes(300))
    assert "no heartbeat from an autopilot" in hint(stream(heartbeats((255, 190), 0, 3)))
    assert "does not send GPS_RAW_INT, GLOBAL_POSITION_INT" in hint(heartbeat() * 15)
    assert hint(stream(FLIGHT)) == ""
    assert "heartbeat has stopped" in hint(stream(heartbeats((255, 190), 0, 3)))
    assert "set `system`" in hint(heartbeat() + heartbeat((2, 1)))


def test_a_port_that_cannot_work_is_named_with_its_fix(listen, udp, clock, tmp_path):
    (tmp_path / "file").write_bytes(b"kept")
    assert "not a serial port" in listen(port=str(tmp_path / "file")).health().problem
    first = listen(port=udp[0])
    assert "an endpoint of its own" in listen(port=udp[0]).health().problem
    clock.time += 4
    assert "point the sender at it" in first.health().problem


@pytest.mark.parametrize("port", ["COM3", "ttyUSB0", "udp:14551", "udp:host:1", "udp:[::1]:70000"])
def test_a_misspelt_port_is_refused_with_an_example(port):
    with pytest.raises(msgspec.ValidationError, match="write a port as"):
        msgspec.convert({"port": port}, FlightSettings)


def test_a_port_that_another_program_has_open_is_left_alone_until_it_is_free(cable, listen, clock):
    waiting = [sys.executable, "-c", "input()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, pass_fds=[cable.slave]) as other:
        modes, source = termios.tcgetattr(cable.slave), listen()
        cable.offer(heartbeat())
        source.read()
        assert f"(process {other.pid}); share it through a router" in source.health().problem
        assert termios.tcgetattr(cable.slave) == modes
        assert os.read(cable.slave, 100) == heartbeat()
        other.communicate(b"\n")
    clock.time += 3
    source.read()
    assert len(Heard(cable.play(stream(FLIGHT), source))) == 29


def test_a_break_cannot_empty_the_line(cable, listen):
    modes = termios.tcgetattr(cable.slave)
    termios.tcsetattr(cable.slave, termios.TCSANOW, [modes[0] | termios.BRKINT, *modes[1:]])
    listen()
    assert not termios.tcgetattr(cable.slave)[0] & termios.BRKINT


def test_locks_are_honoured_and_taken(cable, listen, monkeypatch, tmp_path):
    monkeypatch.setattr(port_users, "LOCK_FOLDER", tmp_path)
    lock = tmp_path / f"LCK..{cable.link.resolve().name}"
    lock.write_text(f"{os.getpid():10}\n")
    assert "in use by" in listen().health().problem
    lock.write_text("99999999\n")
    fcntl.flock(cable.slave, fcntl.LOCK_EX)
    assert "has locked it" in listen().health().problem
    fcntl.flock(cable.slave, fcntl.LOCK_UN)
    assert listen().health().problem == ""
    with pytest.raises(BlockingIOError):
        fcntl.flock(cable.slave, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize(("benched", "unheard"), [(False, "unknown"), (True, "disarmed")])
def test_only_a_fresh_heartbeat_or_the_operator_says_disarmed(
    benched, unheard, cable, listen, clock
):
    source = listen(benched=benched, system=1)
    assert (source.arming, source.armed) == (unheard, not benched)
    cable.play(heartbeat((2, 1)) + heartbeat((1, 154), kind=26), source)
    assert source.arming == unheard
    cable.play(heartbeat(armed=True) + heartbeat((1, 191), kind=18), source)
    assert (source.arming, source.armed) == ("armed", True)
    cable.play(heartbeat() + heartbeat((2, 1), armed=True), source)
    clock.time += 3
    assert (source.arming, source.armed) == ("disarmed", False)
    clock.time += 1
    assert (source.arming, source.armed) == (unheard, not benched)


def test_of_two_vehicles_that_could_be_this_one_either_counts(cable, listen, clock):
    source = listen()
    cable.play(heartbeat() + heartbeat((2, 1), armed=True), source)
    assert source.arming == "armed"
    clock.time += 4
    cable.play(heartbeat(), source)
    assert source.arming == "unknown"


@pytest.mark.parametrize("benched", [False, True])
def test_a_gps_receiver_cannot_say_disarmed(benched, listen):
    assert listen(protocol="nmea", benched=benched).armed != benched


def test_the_battery_is_known_only_while_it_is_measured(cable, listen, clock):
    source, talker = listen(), Talker((1, 1))
    cable.play(heartbeat() + talker.say("sys_status"), source)
    assert source.battery_percent is None
    cable.play(talker.say("sys_status", voltage_battery=15_000, battery_remaining=40), source)
    assert source.battery_percent == 40
    clock.time += 20
    assert source.battery_percent is None


def requests(cable, source, frames):
    asked = b""
    for second in range(int(frames[-1][0]) + 1):
        cable.play(stream(frame for frame in frames if int(frame[0]) == second), source)
        asked += cable.written()
    return decoded(asked)


@pytest.mark.parametrize(("px4", "version", "estimator"), [(False, 1, 193), (True, 2, 230)])
def test_opted_in_it_asks_three_times_for_what_is_missing(px4, version, estimator, cable, listen):
    frames = Vehicle(70, 99, px4=px4, system=7, version=version, without=SILENT).frames()
    asked = requests(cable, listen(request_messages=True), frames)
    assert [message.param1 for message in asked] == [estimator, 241] * 3
    for message in asked:
        assert (message.get_type(), message.command) == ("COMMAND_LONG", 511)
        assert (message.get_srcSystem(), message.get_srcComponent()) == (7, 97)
        assert (message.target_system, message.target_component) == (7, 1)
        assert message.get_msgbuf()[0] == 0xFF - version


@pytest.mark.parametrize(
    ("vehicle", "others"),
    [
        ({"ground": 0, "without": SILENT}, []),
        ({"ground": 99}, []),
        ({"ground": 99, "without": SILENT}, heartbeats((1, 97), 0, 30, kind=18)),
        ({"ground": 99, "without": SILENT}, [(1, heartbeat((2, 1)))]),
    ],
    ids=["armed", "nothing missing", "its id is taken", "unsure which vehicle"],
)
def test_opted_in_it_still_keeps_quiet(vehicle, others, cable, listen):
    frames = merge(Vehicle(30, station=None, **vehicle).frames(), others)
    assert requests(cable, listen(request_messages=True), frames) == []


def test_it_does_not_ask_on_the_word_of_an_old_heartbeat(cable, listen, clock):
    source = listen(request_messages=True)
    cable.play(heartbeat(), source)
    clock.time += 2
    cable.play(stream(Vehicle(20, 99, without=("heartbeat", *SILENT)).frames()), source)
    assert cable.written() == b""
    cable.play(heartbeat(), source)
    assert len(decoded(wait_until(cable.written))) >= 1


def test_requests_go_to_the_endpoint_that_carries_the_autopilot(udp, listen):
    port, telemetry, commands = udp
    source = listen(port=port, request_messages=True)
    for _ in range(15):
        telemetry.send(heartbeat())
        commands.send(heartbeat((255, 190), kind=6))
        source.read()
    assert decoded(telemetry.recv(300))[0].command == 511
    with pytest.raises(BlockingIOError):
        commands.recv(1)
