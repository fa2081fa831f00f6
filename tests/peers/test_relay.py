"""One-release tasks among peers: recommenders and anomaly detectors."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from covey_device.peers import releases
from covey_device.peers.releases import Releases
from covey_gateway.gateway import Gateway
from covey_models.learning import pooling
from covey_models.learning.packing import dequantise, quantise, unpack_floats
from covey_models.privacy.accountant import Budget
from covey_models.privacy.mechanisms import Mechanism
from covey_models.records import Records
from covey_models.tasks.schema import Network
from covey_protocol.roster import Roster
from tests import samples
from tests.cart import shop
from tests.peers.circle import Circle

SIZE = 600
DETECTOR = replace(samples.TASK, kind="anomaly", model=Network())


def baskets(number):
    return shop.baskets().take(np.arange(number * SIZE, (number + 1) * SIZE))


def carts(count, **others):
    return Circle({f"p{n}": baskets(n) for n in range(count)} | others, shop.TASK)


def evidence(circle, name):
    content = circle.model(name).evidence
    return unpack_floats(content, len(content) // 4)


def digests(circle, *names):
    return {circle.model(name).digest for name in names or circle.peers}


def test_each_release_is_summed_once_and_every_peer_has_the_same_model(monkeypatch):
    monkeypatch.setattr(releases, "_OFFER_BYTES", 1)
    circle = carts(4, empty=None).start().settle()
    assert len(digests(circle)) == 1
    assert {circle.standing(name).releases for name in circle.peers} == {4}
    assert circle.ledger("p0").releases == 2
    assert circle.spent("p0") == [pytest.approx(1)]
    score = circle.score("empty", baskets(5))
    assert score.hit_rate > 1.5 * score.popular_hit_rate
    # The count is a tenth of the baskets, in units of the noise of four releases.
    noise = 1.02 * Mechanism.GAUSSIAN.deviation(0.99 * Budget(3).cap) * 2
    assert evidence(circle, "empty")[-1] == pytest.approx(0.1 * 4 * SIZE / noise, rel=0.06)


def test_a_release_outlives_its_makers_absence_and_reaches_a_late_peer():
    circle = carts(2, late=None).start("p0", "p1").settle()
    circle.bus.detach("p0")
    circle.start("late").settle()
    assert digests(circle, "late") == digests(circle, "p0")


def test_a_second_turn_adds_to_the_first_and_takes_only_new_records():
    circle = carts(2).start().settle()
    first, [spent] = evidence(circle, "p1")[-1], circle.spent("p0")
    for name, number in (("p0", 2), ("p1", 3)):
        circle.give(name, baskets(number))
    circle.settle()
    assert circle.spent("p0") == [spent, pytest.approx(1)]
    assert circle.standing("p1").releases == 2
    assert evidence(circle, "p1")[-1] == pytest.approx(first * 2**0.5, rel=0.08)


@pytest.mark.parametrize("lie", ["altered", "renamed"])
def test_a_relay_cannot_alter_a_release_or_count_one_twice(lie, monkeypatch):
    circle, honest = carts(2, liar=None, late=None), Releases.answer
    circle.start("p0", "p1", "liar").settle()

    def answer(self, fetch):
        offer = honest(self, fetch)
        if self._endpoint.identity.name != "liar":
            return offer
        signed = self._notebook.release("p0")
        false = {"altered": {"p0": signed[:-9] + bytes(9)}, "renamed": {"late": signed}}[lie]
        return replace(offer, releases=offer.releases | false)

    monkeypatch.setattr(Releases, "answer", answer)
    circle.bus.detach("p0")
    circle.bus.detach("p1")
    circle.start("late").run(10)
    assert circle.bus.nodes["late"].endpoint.dropped["false-release"]
    assert circle.standing("late").releases == {"altered": 1, "renamed": 2}[lie]


def test_an_outsized_release_is_held_to_the_others_size(monkeypatch):
    clean, honest = carts(5).start().settle().score("p0", baskets(5)).hit_rate, Releases.publish

    def publish(self, own, **notes):
        if self._endpoint.identity.name == "p4":
            size = len(dequantise(own.statistic, self.plan.answer_size(1)))
            own = pooling.Evidence(1e12, quantise(np.random.default_rng(0).random(size) * 1e9))
        honest(self, own, **notes)

    monkeypatch.setattr(Releases, "publish", publish)
    circle = carts(5).start().settle()
    assert circle.standing("p0").dropped == ("p4",)
    assert circle.score("p0", baskets(5)).hit_rate > clean - 0.08


def test_revocation_spreads_from_peer_to_peer_and_takes_the_release_out():
    circle = carts(4).start().settle()
    before = circle.model("p3").digest
    circle.revoke("p3")
    circle.hand_roster_to("p0")
    # A stolen cart would not heed it.
    circle.bus.passes = lambda packet, name: not (name == "p3" and packet.topic.endswith("roster"))
    circle.run(20)
    assert {circle.standing(f"p{n}").releases for n in range(3)} == {3}
    assert len(digests(circle, "p0", "p1", "p2") - {before}) == 1

    answers = []
    circle.bus.passes = lambda packet, _: not answers.append(packet.topic.endswith("/to/p3"))
    circle.give("p0", baskets(4))
    circle.run(30)
    assert circle.bus.nodes["p1"].endpoint.dropped["unknown-sender"]
    assert circle.standing("p3").offer != circle.standing("p1").offer
    assert answers
    assert not any(answers)


def test_a_peer_that_starts_with_only_a_charter_is_sent_the_whole_roster():
    circle = carts(2).start("p0")
    whole = circle.roster
    circle.roster = Roster.verify(whole.authority, whole.charter)
    circle.start("p1").run(20).settle()
    assert circle.bus.nodes["p1"].endpoint.roster.whole
    assert circle.standing("p1").releases == 2


def test_a_peer_that_offers_and_never_answers_holds_nobody_up():
    circle = carts(3).start("p0", "p2").settle()
    circle.bus.detach("p0")
    circle.bus.passes = lambda packet, _: "/p2/local/to/" not in packet.topic
    circle.start("p1").run(30)
    assert circle.standing("p1").releases == 1
    assert circle.model("p1")


def test_a_padded_release_is_not_taken(monkeypatch):
    circle, honest = carts(2), releases.sign

    def pad(key, purpose, content):
        if key is circle.identities["p1"].signing_key:
            content = msgspec.msgpack.encode(msgspec.msgpack.decode(content) | {"x": bytes(999)})
        return honest(key, purpose, content)

    monkeypatch.setattr(releases, "sign", pad)
    circle.start().run(20)
    assert circle.bus.nodes["p0"].endpoint.dropped["false-release"]
    assert circle.standing("p0").releases == 1


def test_a_peer_that_keeps_releasing_cannot_wear_the_others_cards_out(monkeypatch):
    circle = carts(2).start().settle()
    liar, writes = circle.peers["p1"].work.releases, []
    monkeypatch.setattr(circle.shelves["p0"], "install", writes.append)
    monkeypatch.setattr(circle.peers["p0"]._notebook, "write", lambda *_, **__: writes.append(0))
    monkeypatch.setattr(circle.peers["p0"].work, "_fit", lambda: (circle.model("p0"), []))
    own = liar.evidence("p1")
    for _ in range(120):
        liar.publish(own)
        circle.run(1)
    assert 5 < len(writes) < 25


def test_gaussian_and_laplace_peers_reach_the_same_model():
    circle = carts(3).start("p0", "p1").start("p2", mechanism="laplace").settle()
    assert circle.standing("p2").releases == 3
    assert len(digests(circle)) == 1


def test_a_crash_between_the_charge_and_the_note_resends_the_same_release(tmp_path, monkeypatch):
    circle, made = carts(2), []
    circle.folder = tmp_path

    def crash(self, own, **notes):
        made.append(own)
        raise OSError("the battery was pulled")

    with monkeypatch.context() as patch:
        patch.setattr(Releases, "publish", crash)
        circle.start().until(lambda: len(made) == 2)
    circle.start().settle()
    assert circle.ledger("p0").releases == 2
    assert circle.peers["p1"].work.releases.evidence("p0") in made


def test_peers_with_another_task_do_not_mix():
    circle = carts(3).start("p0", "p1")
    circle.task = replace(shop.TASK, name="other")
    circle.start("p2").settle()
    assert [circle.standing(f"p{n}").releases for n in range(3)] == [2, 2, 0]


def normal(seed):
    records = samples.records(6000, seed)
    return records.take(np.flatnonzero(records.labels == 0))


def test_an_anomaly_detector_and_its_threshold_reach_a_peer_with_no_records():
    circle = Circle({f"p{n}": normal(n) for n in range(3)} | {"empty": None}, DETECTOR)
    circle.start().settle()
    mixed = samples.records(2000, 99)
    score = circle.score("empty", Records(mixed.values, np.minimum(mixed.labels, 1)))
    assert len(digests(circle)) == 1
    assert circle.spent("p0") == [pytest.approx(1)]
    assert score.auc > 0.85
    assert 0.01 < score.false_alarm_rate < 0.1


def test_a_release_that_is_first_asked_for_as_a_rest_ends_still_arrives():
    circle = carts(2).start().settle()
    releases = circle.peers["p0"].work.releases
    releases._resting.add("p1")
    releases._rests["p1"].until = float("inf")
    before = digests(circle)
    circle.give("p1", baskets(2))
    circle.until(lambda: circle.peers["p0"].work.cluster)
    releases._rests["p1"].until = 0
    circle.run(30).settle()
    assert len(digests(circle)) == 1 and digests(circle) != before


def test_a_revoked_release_leaves_a_model_that_has_replaced_a_gateways():
    trained = Circle({"p0": normal(9)}, DETECTOR).start().settle().model("p0")
    circle = Circle({"p0": normal(0), "p1": normal(1), "empty": None}, DETECTOR)
    circle.shelves["empty"].install(replace(trained, version=1))
    assert circle.start("p0", "empty").settle().model("empty").version == 1
    assert circle.start("p1").settle().model("empty").version == 0
    before = digests(circle, "empty")
    circle.revoke("p1")
    circle.hand_roster_to("p0")
    circle.run(20).settle()
    assert digests(circle, "empty") == digests(circle, "p0") != before


def test_a_revoked_peers_release_does_not_stay_on_the_card():
    circle = carts(3).start().settle()
    circle.revoke("p2")
    circle.hand_roster_to("p0")
    circle.give("p0", baskets(3))
    circle.run(20)
    assert {*circle.peers["p1"]._notebook.serials()} == {"p0", "p1"}


def test_a_peer_that_lost_its_notebook_adds_to_its_own_release_however_late_that_comes(monkeypatch):
    monkeypatch.setattr(releases, "_OFFER_BYTES", 1)
    circle = carts(4).start("p0", "p1", "p2").settle().start("p3").settle()
    before = circle.peers["p0"].work.releases.evidence("p3").strength
    circle.give("p3", baskets(4))
    circle.start("p3").settle()
    after = circle.peers["p0"].work.releases.evidence("p3").strength
    assert after == pytest.approx(before * 2**0.5, rel=0.1)
    assert len(digests(circle)) == 1


def test_a_peer_that_catches_up_asks_no_faster_than_it_is_answered(monkeypatch):
    monkeypatch.setattr(releases, "_OFFER_BYTES", 1)
    makers = {f"p{n}": baskets(n % 4) for n in range(12)}
    circle = Circle(makers | {"late": None}, shop.TASK, answer_seconds=10).start(*makers).settle()
    for name in [*makers][1:]:
        circle.bus.detach(name)
    # The others' retained presences are not heard, and the bus ticks as a busy agent does.
    circle.split({"p0", "late"})
    monkeypatch.setattr(Gateway, "tick_seconds", 0.05)
    circle.start("late").until(lambda: circle.standing("late").releases == 12, 8)
    assert not circle.bus.nodes["p0"].endpoint.dropped["too-frequent"]
