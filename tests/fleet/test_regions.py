"""Several gateways: sums, failover, the upper key and revocation, on the real state machines."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from covey_gateway.root.regions import Regions
from covey_gateway.root.run import Run
from covey_models.learning.tally import Tally
from covey_models.tasks.encoder import Encoder
from covey_protocol import messages
from covey_protocol.keys.mandate import signatures_needed
from tests.fleet.memory import Fleet
from tests.samples import plan, records


@pytest.fixture
def fleet():
    return Fleet(8, rows=300, gateways=4)


def test_each_region_passes_up_one_sum_and_the_model_is_as_good(monkeypatch):
    sums, take = [], Run.take
    monkeypatch.setattr(Run, "take", lambda run, *given: sums.append(given) or take(run, *given))
    models = []
    for gateways in (1, 4):
        sums.clear()
        fleet = Fleet(8, gateways=gateways, seed=1)
        fleet.start(plan(5), min_devices=8)
        fleet.finish()
        assert fleet.models_in_use() == {1}
        models.append(fleet.operator.model(1))
    regional = [
        (gateway, total.round, sorted(total.devices)) for gateway, total in sums if gateway == "g1"
    ]
    assert regional == [("g1", round, ["d1", "d5"]) for round in range(6)]
    examples = Encoder(fleet.plan.task).encode(records(2000, 77))
    alone, in_regions = (model.evaluate(examples).accuracy for model in models)
    assert in_regions == pytest.approx(alone, abs=0.05)


def test_the_finished_model_goes_out_once_from_the_root(fleet, monkeypatch):
    packets, told, tell = set(), [], Regions.tell
    fleet.bus.passes = lambda packet, _: not packets.add(packet)
    members = type(fleet.bus.nodes["g1"].region.members)
    monkeypatch.setattr(
        members, "tell", lambda *given, f=members.tell: told.append(given[2]) or f(*given)
    )
    monkeypatch.setattr(Regions, "tell", lambda *given: told.append(given[2]) or tell(*given))
    fleet.start(plan(3), min_devices=8)
    fleet.finish()
    assert fleet.models_in_use() == {1}
    assert len([packet for packet in packets if packet.topic.endswith("/fleet")]) == 1
    assert not any(isinstance(message, messages.Deploy) for message in told)


@pytest.mark.parametrize("last_will", [True, False])
def test_a_dead_gateways_devices_move_and_nobody_else_is_disturbed(fleet, last_will):
    fleet.start(plan(30, share=1), min_devices=8)
    fleet.run_until(lambda: fleet.run.rounds_done == 3)
    fleet.run_for(0.4)
    sessions = {name: fleet.bus.nodes[name].endpoint.session for name in fleet.names}
    fleet.bus.detach("g1", last_will=last_will)
    assert {row.devices for row in fleet.finish().history} == {8}
    assert {fleet.spent(name) for name in fleet.names} == {fleet.plan.spend.rho}
    assert all(fleet.bus.nodes[name].endpoint.session == sessions[name] for name in fleet.names)
    assert all(len(fleet.members(name)) >= 2 for name in ("gateway", "g2", "g3"))
    fleet.restart("g1")
    fleet.run_for(15)
    assert [fleet.members(name) for name in fleet.gateway_names] == [
        [f"d{n}", f"d{n + 4}"] for n in range(4)
    ]


def test_a_restart_or_a_long_absence_changes_no_subgroup_key(fleet):
    before = [fleet.epochs(name) for name in fleet.gateway_names]
    for name in fleet.names[:6]:
        fleet.bus.detach(name)
    fleet.run_for(120)
    for name in (*fleet.names[:6], "g2", "gateway"):
        fleet.restart(name)
    fleet.bus.passes = lambda packet, recipient: recipient != "d7" and "/d7/" not in packet.topic
    fleet.run_for(120)
    fleet.bus.passes = lambda packet, recipient: True
    fleet.bus.attach(fleet.bus.nodes["d7"])
    fleet.run_for(30)
    assert [fleet.epochs(name) for name in fleet.gateway_names] == before
    assert set(fleet.activities().values()) == {"is idle"}


def test_a_device_many_epochs_behind_catches_up_in_one_exchange():
    fleet, exchanged = Fleet(2), []
    fleet.bus.detach("d0")
    for number in range(12):
        fleet.add_device(f"new{number}")
        fleet.run_for(1)
    fleet.bus.passes = lambda p, to: (
        not ("/to/" in p.topic and "d0" in p.topic.split("/") and exchanged.append(to))
    )
    fleet.restart("d0")
    fleet.run_for(1.5)
    assert exchanged == ["gateway", "d0"]
    assert fleet.bus.nodes["d0"].endpoint.group.key in fleet.subgroups("gateway").keys.values()
    assert fleet.epochs("gateway")[0] > 12


def test_a_sum_that_would_count_a_device_twice_or_from_elsewhere_is_dropped(fleet):
    fleet.start(min_devices=8)
    fleet.run_until(lambda: len(fleet.root._run.round.awaited) == 8)
    run = fleet.root._run

    def take(gateway, *names):
        tally = Tally(run.plan.answer_size(0), 1)
        tally.add_total(names, np.zeros(tally.size, np.float32), 1)
        return run.take(gateway, messages.Sum(run.id, 0, list(names), tally.to_bytes()))

    assert take("g2", "d1") == take("g1", "d1", "d1") == take("g1", "d1", "d2") == "not-asked"
    assert take("g1", "d1") is None
    assert take("g1", "d1", "d5") == "duplicate"
    assert run.round.answered == {"d1"}


def test_while_the_root_is_down_nothing_is_spent_and_then_the_run_resumes(fleet):
    fleet.start(plan(12, share=1), min_devices=8)
    fleet.run_until(lambda: fleet.run.rounds_done == 4)
    fleet.bus.detach("gateway")
    fleet.run_for(2)
    spent = [fleet.spent(name) for name in fleet.names]
    fleet.run_for(90)
    assert [fleet.spent(name) for name in fleet.names] == spent
    fleet.restart("gateway")
    assert fleet.finish().state == "finished"


def test_the_quorum_is_three_or_a_majority():
    assert [signatures_needed(count) for count in (1, 2, 3, 4, 5, 64)] == [1, 2, 2, 3, 3, 3]


def test_the_upper_key_is_refreshed_every_ten_rounds_only_with_a_quorum(fleet):
    [first] = fleet.upper_epochs()
    fleet.bus.detach("g3")
    fleet.start(plan(25, 0.2))
    fleet.finish()
    assert fleet.upper_epochs() == {first + 2}
    fleet.bus.detach("g2")
    fleet.start(plan(25, 0.2))
    assert fleet.finish().state == "finished"
    assert fleet.upper_epochs() == {first + 2}
    fleet.restart("g3")
    fleet.run_for(5)
    assert fleet.upper_epochs() == {first + 3}


def test_the_root_alone_cannot_change_the_upper_key_even_after_a_restart(fleet):
    [first], regions = fleet.upper_epochs(), fleet.root.regions
    regions.propose_refresh = lambda *_: None  # A rogue root would not ask for signatures.
    regions.tell_all(regions.upper._commit(regions.upper._prepare(fleet.roster, 0)))
    fleet.run_for(2)
    fleet.restart("g1")
    fleet.run_for(5)
    assert fleet.upper_epochs() == {first}
    assert fleet.bus.nodes["g1"].endpoint.dropped["unauthorised-key"]


def test_only_the_root_may_propose(fleet):
    rogue, other = fleet.bus.nodes["g1"], fleet.bus.nodes["g2"].endpoint
    proposal = messages.Proposal(rogue.uplink.statement)
    fleet.bus.publish([rogue.endpoint.to_member("g2", other.session, proposal)])
    fleet.run_for(1)
    assert other.dropped["not-allowed"] == 1


def test_a_root_that_lost_its_state_is_let_back_in_by_the_others(fleet):
    fleet.start(plan(10, 0.1))
    fleet.finish()
    del fleet.gateway_stores["gateway"]
    fleet.restart("gateway")
    fleet.run_for(10)
    fleet.start(min_devices=8)
    assert fleet.finish().state == "finished"


def test_revoking_a_gateway_rekeys_everything_though_no_quorum_is_left(fleet):
    [upper], epochs = fleet.upper_epochs(), {name: fleet.epochs(name) for name in ("gateway", "g2")}
    leaves = {name: fleet.bus.nodes[name].endpoint.group.path.keys[0][1] for name in ("d1", "d5")}
    fleet.bus.detach("g3")
    fleet.bus.passes = lambda packet, recipient: recipient != "g1" or "roster" not in packet.topic
    fleet.revoke("g1")
    fleet.run_for(0.4)
    assert fleet.upper_epochs() == {upper + 1}
    assert all(fleet.epochs(name)[0] > epochs[name][0] for name in epochs)
    fleet.start(min_devices=8)
    fleet.finish()
    for name, leaf in leaves.items():
        group = fleet.bus.nodes[name].endpoint.group
        assert group.manager != "g1" and group.path.keys[0][1] != leaf
    assert not fleet.bus.nodes["g1"].region.models


def test_the_root_can_be_revoked_for_a_successor(fleet):
    fleet.revoke("gateway", root="g2")
    fleet.run_for(12)
    fleet.start(min_devices=8)
    assert fleet.finish().state == "finished"
    assert fleet.bus.nodes["gateway"].root is None


def test_a_gateway_that_missed_a_revocation_is_given_nothing_to_pass_on(fleet):
    fleet.bus.passes = lambda packet, recipient: recipient != "g1" or "roster" not in packet.topic
    fleet.revoke("d1")
    fleet.run_for(1)
    fleet.start()
    fleet.finish()
    assert not fleet.models["d1"].digests and not fleet.sent["d1"]
    fleet.bus.passes = lambda packet, recipient: True
    fleet.run_until(lambda: fleet.models["d5"].digests)
    assert not fleet.models["d1"].digests


def test_an_old_roster_cannot_be_replayed_even_across_a_crash(fleet):
    old = fleet.desk.endpoint.offer_roster()
    fleet.revoke("d1")
    fleet.bus.detach("g1")
    fleet.cards["g1"].roster = fleet.roster  # It crashed after storing the roster, before rekeying.
    fleet.restart("g1")
    assert fleet.members("g1") == ["d5"]
    fleet.bus.publish([old])
    fleet.run_for(20)
    assert fleet.members("g1") == ["d5"] and fleet.bus.nodes["g1"].endpoint.dropped["old-roster"]


@settings(max_examples=12)
@given(st.integers())
def test_through_any_failures_each_device_is_counted_and_charged_once_a_round(seed):
    chance, fleet = random.Random(seed), Fleet(4, rows=20, gateways=3)
    fleet.start(plan(12, share=1), min_devices=4, deadline=4)
    fleet.bus.passes = lambda packet, recipient: chance.random() > 0.05
    for _ in range(60):
        fleet.run_for(chance.choice([0.2, 0.2, 1, 5]))
        name = chance.choice([*fleet.gateway_names, *fleet.names])
        (fleet.bus.detach if chance.random() < 0.25 else fleet.restart)(name)
    fleet.bus.passes = lambda packet, recipient: True
    for name in set(fleet.identities) - set(fleet.bus.nodes):
        fleet.restart(name)
    assert {row.devices for row in fleet.finish().history} == {4}
    assert {fleet.spent(name) for name in fleet.names} == {fleet.plan.spend.rho}
    fleet.run_for(90)
    assert sorted(name for g in fleet.gateway_names for name in fleet.members(g)) == fleet.names


def test_an_old_roster_file_on_a_gateway_readmits_nobody(fleet):
    old = fleet.roster
    fleet.revoke("d0")
    fleet.run_for(3)
    fleet.cards["gateway"].roster = old
    fleet.bus.passes = lambda packet, recipient: "roster" not in packet.topic
    fleet.restart("gateway")
    fleet.start(min_devices=7)
    assert fleet.finish().state == "finished" and not fleet.sent["d0"]


def test_no_report_can_exhaust_the_upper_epochs(fleet):
    [first], liar = fleet.upper_epochs(), fleet.bus.nodes["g1"].uplink
    liar.statement = replace(liar.statement, epoch=2**62 - 2)
    fleet.run_for(20)
    fleet.revoke("g1")
    fleet.run_for(5)
    assert fleet.upper_epochs() == {first + 1}


def test_short_runs_add_up_to_a_refresh(fleet):
    [first] = fleet.upper_epochs()
    for _ in range(2):
        fleet.start(plan(6, 0.1))
        fleet.finish()
        fleet.restart("gateway")
    fleet.run_for(5)
    assert fleet.upper_epochs() == {first + 1}


def test_a_gateway_that_dies_at_a_roster_change_is_given_up(fleet):
    for name in ("g1", "d1"):
        fleet.bus.detach(name, last_will=False)
    fleet.amend()
    fleet.run_for(15)
    assert fleet.activities()["d1"] == "is out of reach"


def test_what_a_revoked_device_gave_to_the_open_round_is_taken_out(fleet):
    fleet.start(min_devices=7)
    fleet.run_until(lambda: len(fleet.root._run.round.awaited) == 8)
    fleet.bus.detach("d7")
    fleet.run_until(lambda: "d0" in fleet.root._run.round.answered)
    fleet.revoke("d0")
    fleet.restart("d7")
    assert {row.devices for row in fleet.finish().history} == {7}
    assert fleet.spent("d1") == fleet.plan.spend.rho


def test_an_overtaken_round_is_not_paid_for_again_even_after_a_restart(fleet):
    fleet.start(plan(50), min_devices=8)
    fleet.run_until(lambda: fleet.run.rounds_done == 5)
    fleet.bus.detach("d2")
    fleet.restart("d1")
    fleet.run_for(5)
    spent, run = fleet.spent("d1"), fleet.root._run
    order = run.order([fleet.root.regions.devices["d1"]], fleet.bus.now)
    fleet.root.regions.tell_all(replace(order, ask=replace(order.ask, round=2), patience=0))
    fleet.run_for(2)
    assert fleet.spent("d1") == spent and fleet.bus.nodes["d1"].endpoint.dropped["late"] == 1
