"""docs/alerts.md, command by command, on real Mosquitto and real traffic between test hosts."""

import csv
from datetime import datetime, timezone

import numpy as np

from covey_device.service import opened_store
from covey_device.settings import RecordSettings
from covey_device.sources.flight.settings import FlightSettings
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import load_task
from tests.flight.vehicle import Vehicle, tlog
from tests.hosts import execute, wait_until
from tests.samples import covey, stream
from tests.watch.airfield import Airfield
from tests.watch.eve import event


def waiting(folder):
    return execute(folder / "alerts.db", "SELECT count(*) FROM waiting")[0]


def test_a_scan_becomes_an_alert_at_once_or_when_the_link_returns(disk):
    settings = {"records": RecordSettings(2000), "privacy": Budget(500)}
    with Airfield(disk, ("near", "far"), **settings) as field:
        field.enrol()
        field.open()
        assert field.covey("alerts", "list") == "No alerts.\n"
        field.lab.cut("far", "ground")
        for drone in field.drones:
            field.scan(drone, "-p", "1-300", "--source-port", 40_000).wait()
        scanned, peer = datetime.now(timezone.utc), field.lab.host("peer").address
        first, *_ = wait_until(lambda: field.alerts(device="near"))
        assert (first["class"], [*first["details"]["hosts"]]) == ("scan", [peer])

        wait_until(lambda: waiting(disk / "far"))
        field.kill("far")
        field.launch("far")
        assert not field.alerts(device="far")
        field.lab.restore("far", "ground")
        late, *_ = wait_until(lambda: field.alerts(device="far"), 90)
        assert late["class"] == "scan"
        assert datetime.fromisoformat(late["time"].replace("Z", "+00:00")) < scanned
        wait_until(lambda: not waiting(disk / "far"))
        assert peer in field.covey("alerts", "list", "--device", "far")
        assert "no device 'fra'" in field.covey("alerts", "list", "--device", "fra", fails=True)

        rows = list(csv.DictReader(field.covey("alerts", "evidence", first["id"]).splitlines()))
        assert any((row["flagged"], row["source"]) == ("1", peer) for row in rows)

        ends = {"src_ip": peer, "dest_ip": field.lab.host("near").address}
        lines = [event(timestamp=scanned.isoformat(), dest_port=n, **ends) for n in range(1, 41)]
        (disk / "eve.json").write_text("".join(lines))
        assert "Stored on near" in field.covey("label", "--devices", "near", "--eve", "eve.json")
        said = field.covey("label", "normal", "--devices", "near", "--last", "1h")
        assert f"Alerts fall in that span: {first['id']}" in said
        network = load_task("network")
        with opened_store(disk / "near") as store:
            labels = store.load_shuffled(network, [*store.holding(network)], stream()).labels
        assert np.count_nonzero(labels == network.class_of("scan")) == 40 < len(labels)

        start = ("train", "start", "--task", "network-anomaly", "--min-devices", 1, "--yes")
        wait_until(lambda: any(device["spent"] for device in field.devices()))
        assert "model 1 is in use" in field.covey(*start, "--wait")


def test_a_flight_model_from_a_quiet_period_to_an_alert(disk):
    sensing = {"network": None, "flight": FlightSettings(benched=True)}
    # So large an ε lets five minutes of flight stand in for hours.
    with Airfield(disk, privacy=Budget(500), records=RecordSettings(2000), **sensing) as field:
        field.enrol()
        field.open()
        start = ("train", "start", "--task", "flight", "--hold", "--yes", "--wait")
        assert "covey label" in field.covey(*start, fails=True)
        field.fly("drone", 150, seconds=300).wait()
        field.covey("label", "normal", "--all", "--last", "10m")
        wait_until(lambda: field.devices()[0]["spent"])
        assert "model 1 is held back" in field.covey(*start)

        field.covey("model", "shadow", 1)
        wait_until(lambda: "model 1 alerts above" in field.log("drone"))
        field.fly("drone", 100, seconds=60, shaking_at=20, uptime=400).wait()
        alert, *_ = wait_until(lambda: field.alerts(shadow=True))
        assert (alert["class"], alert["severity"]) == ("anomaly", "info")
        assert "in shadow" in field.covey("model", "list")
        field.covey("model", "promote", 1, "--devices", "drone")
        wait_until(lambda: field.devices()[0]["models"] == {"flight": 1})
        assert "Ended the trial" in field.covey("model", "rollback")
        field.covey("model", "promote", 1)
        wait_until((disk / "drone/models/flight/model.tflite").exists)

        purge = ("device", "purge", "--dir", "drone")
        assert "already at work" in field.covey(*purge, "--yes", fails=True)
        field.kill("drone")
        assert "nothing was deleted" in covey(*purge, cwd=disk, fails=True).stderr
        before = field.ask("device", "budget", "--dir", "drone")["segments"]
        field.covey(*purge, "--yes")
        after = field.ask("device", "budget", "--dir", "drone")["segments"]
        assert before[0]["records"] > 100 and not any(segment["records"] for segment in after)
        assert [s["rho_spent"] for s in after] == [s["rho_spent"] for s in before]

    (disk / "calm.tlog").write_bytes(tlog(Vehicle(60, seed=1).frames()))
    (disk / "shaky.tlog").write_bytes(tlog(Vehicle(60, seed=2, shaking_at=30).frames()))
    detect = ("detect", "--model", "drone/models/flight", "--normal", "calm.tlog", "shaky.tlog")
    verdicts = [row.split(",")[0] for row in covey(*detect, cwd=disk).stdout.split()[1:]]
    assert verdicts[20:28].count("anomaly") <= 2 and verdicts[32:42].count("anomaly") >= 8
