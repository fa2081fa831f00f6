"""Alerts on their way to the root: once each, whatever befalls the link, card or clock."""

import shutil
import sqlite3

import pytest

from covey_device.watch import alert_queue
from covey_protocol.alerts import open_details, open_evidence
from covey_protocol.errands import FetchEvidence
from tests.watch.fleet import EPOCH, Board, WatchingFleet
from tests.watch.sensing import STRANGER, classifier, scan


@pytest.fixture
def fleet(tmp_path):
    return WatchingFleet(tmp_path, [classifier()])


def attack(fleet, count=5, name="d0"):
    """One alert, and a calm after it. Returns its date."""
    date = fleet.sense(name, scan, count)
    fleet.run_for(31)
    return date


def counts(fleet):
    return [entry.alert.count for entry in fleet.alerts()]


def fetch(fleet, entry):
    request = FetchEvidence(entry.queue, entry.alert.number)
    return fleet.operator.ask_devices(request, [entry.device])[entry.device]


def test_an_alert_crosses_a_region_once_and_only_the_operator_reads_its_details(tmp_path):
    fleet, sent = WatchingFleet(tmp_path, [classifier()], gateways=2), []
    fleet.bus.passes = lambda packet, to: not sent.append(packet)
    date = attack(fleet, name="d1")
    [entry] = fleet.alerts()
    assert (entry.device, entry.alert.kind, entry.alert.model) == ("d1", "scan", 1)
    assert entry.alert.time == pytest.approx(date, abs=0.01) and entry.alert.time_confirmed
    assert open_details(fleet.alert_key, entry.alert.details).hosts == {STRANGER: 5}
    assert len(open_evidence(fleet.alert_key, fetch(fleet, entry).evidence).rows) == 5
    assert len({packet.payload for packet in sent if packet.topic.endswith("/alerts")}) == 1
    stored = (tmp_path / "d1" / "alerts.db").read_bytes()
    assert not any(STRANGER.encode() in data for data in [stored, *(p.payload for p in sent)])


def test_alerts_wait_out_a_dead_link_and_a_pulled_battery(fleet):
    fleet.cut("d0")
    dates = [attack(fleet, 5), attack(fleet, 6)]
    fleet.boards["d0"].boot = "second"
    fleet.restart("d0")
    dates.append(attack(fleet, 7))
    assert counts(fleet) == []
    fleet.cut()
    fleet.run_for(30)
    assert counts(fleet) == [5, 6, 7]
    assert [entry.alert.time for entry in fleet.alerts()] == pytest.approx(dates, abs=0.01)
    assert not fleet.watches["d0"].queue.waiting(0, 1)


def test_a_lost_acknowledgement_and_a_restarted_root_make_no_copy(fleet):
    fleet.bus.passes = lambda packet, to: not packet.topic.endswith("/to/d0")
    attack(fleet)
    assert counts(fleet) == [5] and fleet.watches["d0"].queue.waiting(0, 1)
    fleet.restart("gateway")
    fleet.cut()
    fleet.run_for(30)
    assert counts(fleet) == [5] and not fleet.watches["d0"].queue.waiting(0, 1)


def test_times_are_mended_for_this_boot_and_marked_as_unsure_for_an_earlier_one(fleet):
    fleet.cut("d0")
    dates = []
    for boot in ("never met a gateway", "meets one"):
        fleet.boards["d0"] = Board(boot=boot, offset=0)
        fleet.restart("d0")
        dates.append(attack(fleet))
    fleet.cut()
    fleet.restart("d0")
    fleet.run_for(30)
    unsure, mended = (entry.alert for entry in fleet.alerts())
    assert (unsure.time_confirmed, mended.time_confirmed) == (False, True)
    assert [unsure.time, mended.time] == pytest.approx([dates[0] - EPOCH, dates[1]], abs=1)


def test_a_gateway_whose_clock_is_unset_does_not_turn_a_boards_back(tmp_path):
    fleet = WatchingFleet(tmp_path, [classifier()], boards={"d0": Board(offset=EPOCH + 1e6)})
    date = attack(fleet)
    assert fleet.alerts()[0].alert.time == pytest.approx(date + 1e6, abs=1)


def test_a_card_restored_from_a_backup_is_still_heard(fleet, tmp_path):
    shutil.copytree(tmp_path / "d0", tmp_path / "backup")
    attack(fleet, 5)
    shutil.copytree(tmp_path / "backup", tmp_path / "d0", dirs_exist_ok=True)
    fleet.restart("d0")
    attack(fleet, 6)
    assert counts(fleet) == [5, 6]
    assert fetch(fleet, fleet.alerts()[0]).error == "it is no longer kept"


def test_a_damaged_queue_or_a_full_card_silences_nothing(fleet, tmp_path):
    (tmp_path / "d0" / "alerts.db").write_bytes(b"rubbish" * 1000)
    fleet.restart("d0")
    attack(fleet, 5)

    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    fleet.watches["d0"].queue.add = fleet.stores["d0"].sensed.add = full
    attack(fleet, 6)
    fleet.run_for(15)
    assert counts(fleet) == [5, 6]
    assert fleet.report("d0").problems == ("no record is stored: database or disk is full",)


def test_one_damaged_alert_does_not_hold_up_the_others(fleet):
    fleet.cut("d0")
    attack(fleet, 5)
    fleet.watches["d0"].queue._database.execute("UPDATE waiting SET content = x'c1'")
    attack(fleet, 6)
    fleet.restart("d0")
    fleet.cut()
    fleet.run_for(30)
    assert counts(fleet) == [6]


def test_the_queue_and_its_evidence_are_bounded(fleet, monkeypatch):
    monkeypatch.setattr(alert_queue, "MAX_ALERTS", 3)
    monkeypatch.setattr(alert_queue, "MAX_WITH_EVIDENCE", 2)
    fleet.cut("d0")
    for count in range(4, 9):
        attack(fleet, count)
        fleet.restart("d0")
    fleet.cut()
    fleet.run_for(30)
    assert counts(fleet) == [6, 7, 8]
    assert [bool(fetch(fleet, entry).evidence) for entry in fleet.alerts()] == [False, True, True]


def test_alerts_raised_on_a_full_card_are_stored_once_it_has_room(tmp_path):
    fleet = WatchingFleet(tmp_path, [classifier()], devices=1)
    fleet.cut("d0")
    fleet.sense("d0", scan, 20)
    fleet.run_for(40)
    card = fleet.watches["d0"].queue._database
    card.execute("PRAGMA query_only = ON")
    fleet.sense("d0", scan, 30)
    fleet.run_for(2)
    card.execute("PRAGMA query_only = OFF")
    fleet.run_for(61)
    fleet.restart("d0")
    fleet.cut()
    fleet.run_for(30)
    assert [entry.alert.count for entry in fleet.alerts()] == [20, 30]
