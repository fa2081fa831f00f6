"""What the dashboard makes of a fleet, in memory and on a clock of its own."""

import json

import pytest

from covey_gateway.dashboard.history import DAY
from covey_gateway.dashboard.metrics import Metrics
from covey_gateway.dashboard.training import MOST_POINTS
from covey_gateway.store import Store
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint
from covey_protocol.identity import Identity
from covey_protocol.messages import Refusal, Vitals
from tests import samples
from tests.dashboard.crowd import QUEUE, MadeUpVitals, make_alert
from tests.dashboard.watching import Watched


@pytest.fixture
def fleet():
    return Watched(devices=3, rows=200, gateways=2)


def give_vitals(fleet, name, **figures):
    vitals = fleet.bus.nodes[name]._vitals = MadeUpVitals(name)
    vars(vitals).update(figures)
    fleet.run_for(15)
    return vitals


def test_a_will_shows_at_once_and_silence_after_three_heartbeats(fleet):
    assert set(fleet.states().values()) == {"online"}
    fleet.bus.detach("d0")
    fleet.bus.detach("d1", last_will=False)
    fleet.run_for(0.6)
    assert fleet.states() == {"d0": "offline", "d1": "online", "d2": "online"}
    fleet.run_for(42)
    assert fleet.states() == {"d0": "offline", "d1": "silent", "d2": "online"}
    assert 42 < fleet.date() - fleet.row("d1").last_contact < 55
    assert fleet.picture.summary.totals.unwell == 1
    fleet.restart("d0")
    fleet.run_for(5)
    assert fleet.events("d0") == ["Went offline", "Came online"]


def test_a_late_will_does_not_keep_a_living_device_offline(fleet):
    fleet.bus.publish([fleet.bus.nodes["d0"].endpoint.last_will()])
    fleet.run_for(25)
    assert fleet.row("d0").state == "online"


def test_a_dead_root_and_a_lost_broker_never_pass_for_health(fleet):
    give_vitals(fleet, "d0")
    metrics = Metrics(fleet.observer.board)
    assert b'covey_device_cpu_ratio{device="d0"}' in metrics.text()
    fleet.bus.detach("gateway", last_will=False)
    fleet.run_for(12)
    assert fleet.picture.summary.feed == "no-root"
    assert not fleet.row("d0").measured and fleet.row("d0").cpu
    assert b"covey_root_up 0" in metrics.text() and b"cpu_ratio{" not in metrics.text()
    fleet.alert("d0", 1)
    assert fleet.stored() == [("d0", 1)]
    fleet.run_for(60)
    fleet.restart("gateway")
    fleet.run_for(30)
    assert (fleet.picture.summary.feed, fleet.row("d0").measured) == ("live", True)
    assert fleet.events("d0") == []
    fleet.observer.link_problem = "No link"
    fleet.run_for(0.4)
    assert (fleet.picture.summary.feed, set(fleet.states().values())) == ("no-broker", {"unknown"})
    assert b"device_up{" not in metrics.text()


def test_vitals_cross_a_region_raise_warnings_and_are_kept(fleet):
    vitals = give_vitals(fleet, "d1", celsius=80, battery=9, dropped=100)
    assert (fleet.row("d1").gateway, fleet.row("d1").warnings) == ("g1", ["hot", "battery"])
    vitals.dropped, vitals.celsius, vitals.battery = 130, 50, None
    fleet.run_for(25)
    assert fleet.row("d1").warnings == ["drops"]
    vitals.dropped = 5
    fleet.run_for(25)
    for seconds in (600, DAY, 7 * DAY):
        _, readings = fleet.history.readings("d1", seconds, fleet.date())
        assert sum(reading.dropped for reading in readings) == 35
        assert max(reading.celsius for reading in readings) >= 80
        assert min(reading.battery or 100 for reading in readings) == 9


def test_vitals_cost_no_packet_and_no_write_and_stop_while_armed(fleet):
    def cost():
        packets, database = [], fleet.gateway_stores["gateway"]._database
        fleet.bus.passes = lambda packet, name: packets.append(packet.topic) or True
        before = database.total_changes
        fleet.run_for(120)
        return sum("/laptop" not in topic for topic in packets), database.total_changes - before

    fleet.run_for(15)
    packets, writes = cost()
    give_vitals(fleet, "d1")
    with_vitals = cost()
    assert with_vitals[0] < 1.05 * packets and with_vitals[1] == writes == 0
    assert isinstance(fleet.root.regions.devices["d1"].vitals, Vitals)
    fleet.bus.nodes["d1"]._pause = Refusal.ARMED
    fleet.run_for(15)
    assert fleet.root.regions.devices["d1"].vitals is None
    assert (fleet.row("d1").state, fleet.row("d1").measured) == ("armed", False)


def test_alerts_raised_while_it_was_off_appear_once(fleet):
    packet = fleet.alert("d0", 1, 2)
    fleet.stop_dashboard()
    for start in range(3, 1203, 60):
        fleet.alert("d1", *range(start, start + 60))
    fleet.start_dashboard()
    fleet.bus.publish([packet])
    fleet.alert("d0", 2, 3)
    fleet.run_for(3)
    expected = [("d0", n) for n in (1, 2, 3)] + [("d1", n) for n in range(3, 1203)]
    assert fleet.stored() == expected
    assert (fleet.row("d1").alerts, fleet.picture.alerts.open["high"]) == (1200, 1203)
    assert sum(packet.topic.endswith("/alert.json") for packet in fleet.published) == 1203


def test_a_root_with_another_log_is_read_from_its_start(fleet):
    fleet.alert("d0", 1, 2)
    fleet.run_for(2)
    fleet.stop_dashboard()
    fleet.gateway_stores["gateway"] = Store(None)
    fleet.restart("gateway")
    fleet.alert("d1", 1, 2, 3)
    fleet.start_dashboard()
    assert fleet.stored() == [("d0", 1), ("d0", 2), ("d1", 1), ("d1", 2), ("d1", 3)]


def test_alerts_expire_by_age_never_by_a_clock_jump_and_do_not_come_back():
    fleet = Watched(devices=1, retention_days=0.01)
    packet = fleet.alert("d0", 1, time=0)
    fleet.date_at_zero += 60 * DAY
    fleet.run_for(610)
    assert fleet.stored() == [("d0", 1)]
    assert "behind this machine's" in fleet.picture.summary.notices[0]
    fleet.run_for(600)
    assert fleet.stored() == [] and fleet.picture.alerts.open["high"] == 0
    fleet.stop_dashboard()
    fleet.history.forget("bookmark")
    fleet.start_dashboard()
    fleet.bus.publish([packet])
    fleet.alert("d0", 2)
    assert fleet.stored() == [("d0", 2)]


def test_only_signed_words_of_members_are_shown(fleet):
    stranger = Endpoint(Identity("d0", "device"), fleet.roster)
    alerts = messages.Alerts(QUEUE, [make_alert(1)])
    fleet.bus.publish([stranger.announce(alerts), stranger.last_will()])
    fleet.run_for(1)
    assert (fleet.stored(), fleet.row("d0").state) == ([], "online")
    assert fleet.observer.endpoint.dropped["forged"] == 2


def test_a_monitor_may_look_but_not_command_and_a_device_may_do_neither(fleet):
    root = fleet.bus.nodes["gateway"].endpoint
    fleet.bus.publish(
        [
            fleet.observer.endpoint.to_member("gateway", root.session, messages.Select(1)),
            fleet.endpoint("d0").to_member("gateway", root.session, messages.Look()),
        ]
    )
    fleet.run_for(1)
    assert root.dropped["not-allowed"] == 2
    fleet.revoke("laptop")
    fleet.run_for(2)
    assert fleet.picture.summary.feed == "revoked"


def test_a_run_is_followed_across_restarts_and_kept_after_the_next(fleet):
    fleet.bus.detach("d2")
    fleet.start(samples.plan(MOST_POINTS + 11), validation=samples.records(300, 9))
    fleet.run_until(lambda: fleet.run.rounds_done >= 20)
    assert fleet.states() == {"d0": "training", "d1": "training", "d2": "offline"}
    fleet.restart("gateway")
    fleet.run_until(lambda: fleet.run.rounds_done >= 40)
    fleet.stop_dashboard()
    fleet.start_dashboard()
    truth = fleet.finish()
    fleet.run_for(5)
    shown = fleet.picture.training.run
    assert shown.history == [*truth.history[:-1:2], truth.history[-1]]
    assert (shown.state, shown.validation_records) == ("finished", 300)
    assert [fleet.row(name).rounds for name in fleet.names] == [truth.rounds, truth.rounds, 0]
    assert [fleet.row(name).budget.share for name in fleet.names] == [0.5, 0.5, 1]
    assert fleet.row("d0").budget.spent == pytest.approx(truth.epsilon, abs=1e-4)
    assert fleet.row("d0").models == {"sample": 1} and fleet.picture.training.models[0].current
    fleet.start(samples.plan(2, 0.1))
    second = fleet.finish()
    assert [run.id for run in fleet.history.runs(9)] == [second.id, truth.id]
    assert fleet.row("d0").rounds == 2


def test_a_revocation_while_it_was_off_is_noted_and_clears_the_topic(fleet):
    [before] = fleet.picture.keys.gateways[0].subgroups
    fleet.stop_dashboard()
    fleet.revoke("d0")
    fleet.run_for(3)
    fleet.start_dashboard()
    [after] = fleet.picture.keys.gateways[0].subgroups
    assert (before.members, after.members, after.epoch > before.epoch) == (2, 1, True)
    assert fleet.states().keys() == {"d1", "d2"}
    assert [p for p in fleet.published if p.topic.endswith("/d0.json")][-1][1:] == (b"", True)
    assert fleet.row("d2").subgroup == after.name
    assert fleet.events("d0") == ["Revoked by roster 3"]
    assert any("from 2 to 1 members" in text for text in fleet.events("gateway"))


def test_certificates_are_listed_as_they_near_their_end(fleet):
    for name, days in {"d0": 91, "d1": 89, "g1": 5, "d2": -1}.items():
        fleet.bus.nodes[name].endpoint.certified_until = int(fleet.date() + days * DAY)
    fleet.run_for(65)
    # Members in memory have no certificate unless they are given one.
    assert [each.name for each in fleet.picture.keys.expiring if each.ends] == ["d2", "g1", "d1"]


def test_a_device_that_the_root_knew_first_is_filled_in(fleet):
    fleet.bus.passes = lambda packet, name: not (name == "laptop" and "roster" in packet.topic)
    fleet.add_device("late")
    fleet.run_for(8)
    fleet.bus.passes = lambda *_: True
    fleet.bus.publish([fleet.desk.endpoint.offer_roster()])
    fleet.run_for(3)
    assert (fleet.row("late").state, fleet.row("late").budget.share) == ("online", 1)


@pytest.mark.parametrize("publish", ["public", "health", "nothing"])
def test_json_topics_hold_health_only_when_asked(publish):
    fleet = Watched(devices=1, publish=publish)
    give_vitals(fleet, "d0", battery=77)
    fleet.run_for(60)
    fleet.bus.nodes["d0"]._pause = Refusal.ARMED
    fleet.run_for(15)
    sent = {p.topic.split("/", 3)[3]: p for p in fleet.published if p.topic.endswith(".json")}
    if publish == "nothing":
        assert not sent
        return
    device, status = (json.loads(sent[n].payload) for n in ("devices/d0.json", "fleet/status.json"))
    assert all(packet.retain for packet in sent.values())
    assert (status["in_reach"], status["feed"]) == (1, "live")
    assert fleet.date() - status["time"] < 12
    told = (device["state"], device.get("battery"))
    assert told == (("armed", 77) if publish == "health" else ("online", None))
