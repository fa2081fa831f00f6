"""Whole runs in memory, with members that drop out, restart, disagree or are revoked."""

import random
from collections import deque

import numpy as np
import pytest
from msgspec.structs import replace

from covey_gateway.region import cohort, subgroups
from covey_models.errors import CoveyError
from covey_models.learning.bounded import MARGIN
from covey_models.learning.learner import Learner
from covey_models.records import Records
from covey_models.tasks.schema import Network
from covey_protocol import messages, packets
from covey_protocol.identity import Identity
from covey_protocol.secure.member import CohortMember
from covey_protocol.secure.terms import Pledge, Terms
from tests import samples
from tests.cart import shop
from tests.fleet.memory import Fleet, propose_run

PLAN = replace(samples.plan(5), secure_sum=True)
REQUESTS = ("Invite", "Mask", "Confirm", "Reveal")
REPLIES = ("Shared", "Masked", "Confirmed", "Revealed")


@pytest.fixture(autouse=True)
def sums(monkeypatch):
    """The size of each sum that is unmasked. Every one must be exactly that of its survivors."""
    inputs, sizes, hide, unmask = {}, [], CohortMember.hide, cohort.unmask

    def hide_and_note(self, steps, step):
        assert (self.cohort, self._place) not in inputs
        inputs[self.cohort, self._place] = steps
        return hide(self, steps, step)

    def unmask_and_check(words, step, shared, survivors, revealed):
        total, name = unmask(words, step, shared, survivors, revealed), shared[min(shared)].cohort
        assert (total == sum(inputs[name, place] for place in survivors)).all()
        sizes.append(len(survivors))
        return total

    monkeypatch.setattr(CohortMember, "hide", hide_and_note)
    monkeypatch.setattr(cohort, "unmask", unmask_and_check)
    return sizes


def opted_in(devices=8, terms=None, **options):
    terms = {f"d{number}": Terms() for number in range(devices)} | (terms or {})
    return Fleet(devices, rows=60, terms=terms, **options)


def kind(packet):
    is_roster = packet.topic.endswith(("roster", "charter"))
    return None if is_roster else packets.unpack(packet.payload).header.kind


def run_to(fleet, wanted, round=0):
    """Up to the moment when the first packet of that kind, in that round, is on its way."""
    fleet.run_until(lambda: fleet.root._run.round.number >= round)
    fleet.run_until(lambda: any(kind(packet) == wanted for _, packet in fleet.bus._queue))


def releases(fleet, name):
    return fleet.stores[name].ledger.read().releases


def test_a_run_sends_nothing_unmasked_and_learns(sums):
    fleet = opted_in()
    fleet.start(PLAN, 8)
    run = fleet.finish()
    assert (run.state, set(sums), len(sums)) == ("finished", {8}, len(run.history))
    assert not any(fleet.sent.values())
    segment = fleet.stores["d0"].ledger.read().segments[0]
    assert segment.secure_rho == segment.spent.rho <= PLAN.spend.rho
    assert segment.betrayed_rho == (6 - 1) * segment.secure_rho


@pytest.mark.parametrize("step", REQUESTS)
def test_a_quarter_may_drop_at_any_step(sums, step):
    fleet = opted_in(15)
    fleet.start(PLAN, 11, deadline=10)
    run_to(fleet, step)
    for name in fleet.names[:4]:
        fleet.bus.detach(name)
    assert fleet.finish().state == "finished"
    assert sums[0] == (11 if step in ("Invite", "Mask") else 15)
    assert len({fleet.spent(name) for name in fleet.names[4:]}) == 1


@pytest.mark.parametrize("step", REQUESTS + REPLIES)
def test_a_device_may_restart_at_any_step(step):
    fleet = opted_in(4)
    fleet.start(PLAN, 3, deadline=10)
    run_to(fleet, step, 1)
    fleet.restart("d0")
    run = fleet.finish()
    assert (run.state, run.history[-1].devices) == ("finished", 4)
    assert releases(fleet, "d0") <= releases(fleet, "d1") == len(run.history)


def test_an_answer_that_was_paid_for_before_a_restart_is_still_summed(sums):
    fleet = opted_in(4)
    fleet.start(PLAN, 3, deadline=30)
    run_to(fleet, "Masked")
    fleet.bus._queue = deque(item for item in fleet.bus._queue if "/d0/" not in item[1].topic)
    assert releases(fleet, "d0") == 1
    fleet.restart("d0")
    run = fleet.finish()
    assert (sums[0], releases(fleet, "d0")) == (4, len(run.history))


@pytest.mark.parametrize("step", REPLIES)
def test_a_gateway_that_restarts_costs_at_most_one_round(step):
    fleet = opted_in(4)
    fleet.start(replace(PLAN, rounds=10), 4, deadline=10)
    run_to(fleet, step, 2)
    fleet.restart("gateway")
    run = fleet.finish()
    assert run.state == "finished"
    assert releases(fleet, "d0") == len(run.history) + (step != "Shared")
    assert fleet.spent("d0") <= fleet.plan.spend.rho


def test_below_the_threshold_the_cohort_waits_and_then_gives_up(sums):
    fleet = opted_in()
    fleet.start(PLAN, 2, deadline=10)
    run_to(fleet, "Mask")
    fleet.bus.passes = lambda packet, recipient: recipient not in fleet.names[:3]
    fleet.run_for(20)
    assert not sums
    fleet.bus.passes = lambda packet, recipient: True
    run_to(fleet, "Mask", 1)
    assert sums == [8]
    for name in fleet.names[:3]:
        fleet.bus.detach(name)
    fleet.run_until(lambda: len(sums) > 1)
    assert (sums[1], releases(fleet, "d7")) == (5, 3)


def test_members_in_reach_that_never_reply_stall_a_paid_cohort_for_five_minutes():
    fleet = opted_in(3)
    fleet.start(PLAN, 3, deadline=10)
    run_to(fleet, "Confirm")
    fleet.bus.passes = lambda packet, recipient: kind(packet) != "Confirmed"
    fleet.run_for(305)
    assert releases(fleet, "d0") == 1
    fleet.run_until(lambda: releases(fleet, "d0") == 2, seconds=30)
    fleet.bus.passes = lambda packet, recipient: True
    assert fleet.finish().state == "finished"


@pytest.mark.parametrize("step", REPLIES)
def test_a_long_loss_of_the_broker_costs_nothing(step):
    fleet = opted_in(4)
    fleet.start(PLAN, 3, deadline=10)
    run_to(fleet, step, 1)
    fleet.bus.passes = lambda packet, recipient: False
    fleet.run_for(45)
    fleet.bus.passes = lambda packet, recipient: True
    for node in list(fleet.bus.nodes.values()):
        fleet.bus.attach(node)
    assert len(fleet.finish().history) == releases(fleet, "d0") == PLAN.rounds + 1


@pytest.mark.parametrize("signed", [True, False])
def test_a_device_with_a_bad_pledge_answers_alone(sums, monkeypatch, signed):
    make = Pledge.make

    def badly(identity, run, key):
        if identity.name != "d0":
            return make(identity, run, key)
        return make(identity, run, bytes(32)) if signed else Pledge(key, bytes(64))

    monkeypatch.setattr(Pledge, "make", badly)
    fleet = opted_in(4)
    fleet.start(PLAN, 4)
    assert (fleet.finish().history[-1].devices, set(sums)) == (4, {3})


def test_lost_packets_are_made_up_for():
    fleet, chance = opted_in(), random.Random(1)
    fleet.start(PLAN, 6, deadline=60)
    fleet.bus.passes = lambda packet, recipient: chance.random() > 0.2
    run = fleet.finish()
    assert run.state == "finished"
    assert max(releases(fleet, name) for name in fleet.names) == len(run.history)


def test_devices_that_disagree_each_get_their_own_terms(sums):
    terms = {"d0": None, "d1": Terms(0.8), "d2": Terms(0.7, 2), "d3": Terms(0.7, 20)}
    fleet = opted_in(12, terms)
    fleet.start(PLAN, 12)
    run_to(fleet, "Shared")
    [attempt] = fleet.bus.nodes["gateway"].region.cohorts._attempts.values()
    assert (attempt.cohort.invite.threshold, attempt.cohort.invite.colluders) == (8, 2)
    assert fleet.finish().history[-1].devices == 12
    assert set(sums) == {10}
    assert {name for name, answers in fleet.sent.items() if answers} == {"d0", "d3"}


@pytest.mark.parametrize("step", REQUESTS + REPLIES)
def test_a_device_that_is_revoked_in_mid_round_is_not_counted(step):
    fleet = opted_in(5)
    fleet.start(replace(PLAN, rounds=10), 4, deadline=10)
    run_to(fleet, step, 1)
    fleet.revoke("d0")
    fleet.run_until(lambda: fleet.bus.nodes["gateway"].endpoint.roster.version == 2)
    closed = len(fleet.run.history)
    run = fleet.finish()
    assert run.state == "finished"
    assert {report.devices for report in run.history[closed:]} == {4}
    assert releases(fleet, "d1") <= len(run.history) + 1


def test_a_roster_that_overtakes_the_request_to_mask_costs_no_long_wait(sums):
    fleet = opted_in(5)
    fleet.start(PLAN, 5, deadline=10)
    run_to(fleet, "Mask")
    fleet.bus._queue.clear()
    fleet.identities["new"] = Identity("new", "device")
    fleet.amend()
    fleet.run_until(lambda: sums, seconds=15)
    assert (sums, releases(fleet, "d0")) == ([5], 1)


def test_each_subgroup_of_each_region_is_a_cohort(sums, monkeypatch):
    monkeypatch.setattr(subgroups, "SPLIT_ABOVE", 6)
    monkeypatch.setattr(subgroups, "MERGE_BELOW", 1)
    fleet = opted_in(16, gateways=2)
    sizes = [
        len(tree) for name in fleet.gateway_names for tree in fleet.subgroups(name).trees.values()
    ]
    fleet.start(PLAN, 16)
    assert {report.devices for report in fleet.finish().history} == {16}
    assert len(sizes) == 4
    assert sorted(sums[:4]) == sorted(sizes)


def test_a_total_that_the_root_missed_is_resent_for_free(sums):
    fleet = opted_in(8, gateways=2)
    fleet.start(PLAN, 7, deadline=10)
    run_to(fleet, "Sum")
    fleet.bus._queue.clear()
    fleet.bus.detach("d3")
    run = fleet.finish()
    assert run.history[0].devices == 8
    assert len(sums) == 2 * len(run.history) == 2 * releases(fleet, "d1")


def test_one_member_with_false_shares_does_not_spoil_the_sum(sums, monkeypatch):
    reveal = CohortMember.reveal

    def falsely(self, tags):
        reply = reveal(self, tags)
        return (
            reply if self._place else replace(reply, shares=dict.fromkeys(reply.shares, bytes(32)))
        )

    monkeypatch.setattr(CohortMember, "reveal", falsely)
    fleet = opted_in()
    fleet.start(PLAN, 8)
    assert len(fleet.finish().history) == len(sums) == PLAN.rounds + 1


def test_a_secure_run_needs_a_device_that_has_opted_in():
    choices = {"rounds": 3, "secure_sum": True}
    with pytest.raises(CoveyError, match="no device has opted in"):
        propose_run(Fleet().operator.status(), **choices)
    status = opted_in(4).operator.status()
    with pytest.raises(CoveyError, match="needs Gaussian noise"):
        propose_run(status, mechanism="laplace", **choices)
    proposal = propose_run(status, **choices)
    assert proposal.order.plan.secure_sum
    assert any("4 have opted in" in line for line in proposal.explanation)


def baskets():
    return shop.TASK, shop.baskets().take(np.arange(50)), {"algorithm": "cooccurrence", "rounds": 1}


def anomalies():
    task = replace(samples.TASK, kind="anomaly", model=Network())
    return (
        task,
        Records(samples.records(50).values, np.zeros(50, int)),
        {"algorithm": "covariance", "rounds": 2},
    )


def evaluation():
    return samples.TASK, samples.records(50), {"rounds": 1, "evaluate": True, "density": 0.5}


def wider_than_a_plain_packet():
    return replace(samples.TASK, model=Network((400, 400))), samples.records(50), {"rounds": 1}


@pytest.mark.parametrize("case", [baskets, anomalies, evaluation, wider_than_a_plain_packet])
def test_every_one_step_query_can_be_summed(sums, case):
    task, records, changes = case()
    fleet = opted_in(3, task=task, shares=[records] * 3)
    fleet.start(replace(PLAN, task=task, **changes), 3)
    assert fleet.finish().state == "finished"
    assert sums == [3] * (fleet.plan.last_round - fleet.plan.first_round + 1)
    assert not any(fleet.sent.values())


def test_the_learner_gets_the_noise_that_it_is_told_of(monkeypatch):
    seen, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: seen.append(given[1]) or step(*given))
    task = replace(samples.TASK, model=Network((60, 60)))
    fleet = opted_in(8, task=task, seed=1)
    fleet.start(replace(samples.plan(1, 1e-4, task=task), secure_sum=True), 8)
    fleet.finish()
    full = MARGIN * fleet.plan.mechanism.deviation(fleet.plan.cost(1))
    assert seen[1].variance == pytest.approx(8 / (6 - 1))
    assert seen[1].total.var() / full**2 == pytest.approx(seen[1].variance, rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_random_crashes_and_losses_never_break_a_sum_or_the_runs_total(seed):
    fleet, chance = opted_in(8, gateways=1 + seed % 2), random.Random(seed)
    fleet.start(PLAN, 5, deadline=8)
    fleet.bus.passes = lambda packet, recipient: chance.random() > 0.05
    for _ in range(12):
        fleet.run_for(chance.expovariate(0.5))
        name = chance.choice(fleet.names + fleet.gateway_names)
        if chance.random() < 0.5:
            fleet.bus.detach(name)
            fleet.run_for(chance.expovariate(0.3))
        fleet.restart(name)
    fleet.bus.passes = lambda packet, recipient: True
    fleet.finish()
    assert 0 < max(map(fleet.spent, fleet.names)) <= PLAN.spend.rho


@pytest.mark.parametrize("step", ["Confirm", "Reveal"])
def test_a_member_that_sits_out_after_masking_does_not_void_the_sum(sums, step):
    fleet = opted_in(4)
    fleet.start(PLAN, 3, deadline=10)
    run_to(fleet, step)
    fleet.bus.passes = lambda packet, recipient: kind(packet) not in REQUESTS
    agent = fleet.bus.nodes["d0"]
    agent._pause = messages.Refusal.ARMED
    fleet.bus.publish(agent._status(fleet.bus.now))
    fleet.run_for(1)
    fleet.bus.passes = lambda packet, recipient: recipient != "d0"
    run = fleet.finish()
    assert (run.history[0].devices, releases(fleet, "d1")) == (4, PLAN.rounds + 1)
    assert len(sums) == len(run.history) == PLAN.rounds + 1
