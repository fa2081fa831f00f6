"""Classifiers among peers."""

import secrets

import numpy as np
import pytest
from msgspec.structs import replace

from covey_device.peers.merger import Merger
from covey_gateway.store import Store as GatewayStore
from covey_models.learning.packing import dequantise, quantise
from covey_models.privacy.accountant import Budget
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_protocol.messages import RunSettings, Start
from tests import samples
from tests.peers.circle import Circle, shares


def poisoned(seed):
    records = samples.records(1000, seed)
    return Records(records.values, (records.labels + 1) % 3)


def test_peers_learn_within_their_budget_and_one_with_no_records_gets_a_good_model():
    circle = Circle(shares(4, empty=None)).start().settle()
    assert min(circle.score(name).accuracy for name in circle.peers) > 0.9
    assert all(0.9 < circle.spent(f"p{n}")[0] <= 1 for n in range(4))
    assert circle.ledger("empty").releases == 0
    # One count, then the survey, 32 steps and a score for each exchange, and some reviews.
    assert 1 + 1 + 32 + 4 <= circle.ledger("p0").releases <= 1 + 1 + 32 + 4 + 8
    releases = circle.ledger("p0").releases
    assert circle.run(120).ledger("p0").releases == releases


def test_too_few_records_are_counted_once_and_wait_for_more():
    circle = Circle(shares(2, size=120)).start().run(30)
    assert circle.spent("p0") == [pytest.approx(0.01)]
    assert not circle.model("p0")
    circle.give("p0", samples.records(150, 7))
    circle.settle()
    assert min(circle.spent("p0")) > 0.85
    assert circle.spent("p1") == [pytest.approx(0.01)]
    assert circle.model("p1")


def test_the_count_that_makes_a_kernel_is_noisy():
    circle = Circle(shares(12, size=200), exchanges=1, steps=1).start().run(4)
    kernels = [name for name in circle.peers if circle.ledger(name).releases > 1]
    assert 0 < len(kernels) < 12


@pytest.mark.parametrize("merge", ["accuracy", "plain"])
def test_poisoned_models_are_rejected_where_a_plain_mean_suffers(merge):
    circle = Circle(shares(3, bad1=poisoned(8), bad2=poisoned(9)), merge=merge).start()
    test, honest = Encoder(samples.TASK).encode(samples.records(500, 99)), ["p0", "p1", "p2"]
    scores, dropped = [], set()
    while min(circle.standing(name).exchanges for name in honest) < 4:
        circle.run(1)
        dropped.update(*(circle.standing(name).dropped for name in honest))
        models = [circle.peers[name].work.latest() for name in honest]
        scores += [model.evaluate(test).accuracy for model in models if model]
    assert dropped == ({"bad1", "bad2"} if merge == "accuracy" else set())
    assert (min(scores) > 0.75) == (merge == "accuracy")


@pytest.mark.parametrize("lie", ["huge", "short", "noise"])
def test_a_false_offer_harms_neither_a_kernel_nor_a_peer_with_no_records(lie, monkeypatch):
    circle, honest = Circle(shares(4, empty=None)).start(), Merger.answer

    def answer(self, fetch):
        offer = honest(self, fetch)
        if not offer or self is not circle.peers["p3"].work:
            return offer
        weights = dequantise(offer.weights, samples.TASK.shape.size)
        noise = np.random.default_rng(0).normal(size=len(weights))
        false = {"huge": weights * 1e9, "short": weights[:3], "noise": noise * 1e12}[lie]
        return replace(offer, weights=quantise(np.resize(false, 999) if lie == "short" else false))

    monkeypatch.setattr(Merger, "answer", answer)
    circle.settle()
    for name in ("p0", "p1", "p2", "empty"):
        assert circle.score(name).accuracy > 0.9
        assert np.abs(circle.model(name).weights).max() < 1e3


def test_a_silent_peer_is_replaced_by_another():
    circle = Circle(shares(4), cluster=1).start()
    circle.bus.passes = lambda packet, _: "/p3/local/to/" not in packet.topic
    clusters = set()

    def watch():
        clusters.update(circle.standing("p0").cluster)
        return circle.standing("p0").exchanges >= 4

    circle.until(watch)
    assert clusters
    assert "p3" not in clusters


def test_a_turn_stops_at_the_target_accuracy_and_keeps_the_rest():
    circle = Circle(shares(3), exchanges=20, target_accuracy=0.85).start().settle()
    assert circle.score("p0").accuracy > 0.85
    assert circle.spent("p0")[0] < 0.5


def test_a_lone_peer_keeps_its_budget_until_it_has_company():
    circle = Circle(shares(2)).start("p0").run(100)
    assert circle.ledger("p0").releases == 0
    assert circle.start("p1").settle().score("p0").accuracy > 0.9


def test_sides_of_a_partition_that_finished_apart_merge_when_it_heals():
    circle = Circle(shares(4))
    circle.split({"p0", "p1"})
    circle.start().settle()

    def distance():
        return np.linalg.norm(circle.model("p0").weights - circle.model("p3").weights)

    apart = distance()
    circle.split(set())
    circle.run(20).settle()
    assert distance() < apart / 2
    assert max(circle.spent("p0")) <= 1


def test_a_late_peer_with_records_builds_on_the_others_model():
    circle = Circle(shares(4), exchanges=6).start("p0", "p1", "p2").settle()
    circle.start("p3").until(lambda: circle.standing("p3").exchanges == 1)
    assert circle.standing("p3").accuracy > 0.88
    assert circle.spent("p3")[0] < 0.03
    assert circle.settle().score("p3").accuracy > 0.9


def test_restarts_at_any_moment_neither_overspend_nor_lose_the_turn(tmp_path):
    circle, rng = Circle(shares(3), folder=tmp_path).start(), np.random.default_rng(0)
    for _ in range(12):
        circle.run(rng.uniform(1, 4)).start(f"p{rng.integers(3)}")
    circle.settle()
    for name in circle.peers:
        assert 0.9 < circle.spent(name)[0] <= 1
        assert circle.score(name).accuracy > 0.9


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        # SQLite takes this schema format for an operational error.
        lambda content: content[:47] + b"\x44" + content[48:],
    ],
    ids=["overwritten", "header"],
)
def test_a_lost_notebook_gives_no_budget_back(damage, tmp_path):
    circle = Circle(shares(3), folder=tmp_path).start().settle()
    before = circle.ledger("p0")
    circle.bus.detach("p0")
    circle.peers["p0"].close()
    file = tmp_path / "p0" / "peers.db"
    file.write_bytes(damage(file.read_bytes()))
    circle.shelves["p0"].fleet.clear()
    circle.start("p0").run(20)
    assert circle.ledger("p0") == before
    assert circle.score("p0").accuracy > 0.9


def test_a_model_that_was_damaged_in_the_notebook_does_not_end_the_agent(tmp_path):
    circle = Circle(shares(3), folder=tmp_path).start()
    circle.until(lambda: circle.standing("p0").offer)
    journal = circle.peers["p0"].work._journal
    journal.note(cache=b"\xff" * 4 + journal.progress.cache[4:], training=False)
    assert circle.start("p0").run(70).score("p0").accuracy > 0.9


def test_a_peer_with_no_delta_spends_pure_epsilon_and_still_merges_with_the_rest():
    circle = Circle(shares(3))
    circle.budgets["p0"] = Budget(20, 0)
    circle.start().settle()
    assert 15 < circle.ledger("p0").segments[0].spent.epsilon(0) <= 20
    assert circle.standing("p0").cluster
    assert circle.score("p0").accuracy > 0.85


def test_peers_rest_under_a_gateway_go_on_from_its_model_and_yield_to_it_again():
    circle, store = Circle(shares(3), gateways=["gateway"], gateway_minutes=0.5), GatewayStore(None)
    circle.start_gateway(store)
    circle.start().run(60)
    assert circle.ledger("p0").releases == 0
    circle.operator.start(Start("0" * 16, samples.plan(20, 1), RunSettings(3)))
    circle.operator.follow(lambda status: None)
    fleet_model, [spent] = circle.run(2).model("p0"), circle.spent("p0")
    assert fleet_model.version == 1

    circle.bus.detach("gateway")
    circle.run(35).settle()
    assert circle.model("p0").version == 0
    assert np.corrcoef(circle.model("p0").weights, fleet_model.weights)[0, 1] > 0.9
    assert circle.spent("p0")[0] == pytest.approx(spent + (1 - spent) / 2, abs=0.04)
    circle.start_gateway(store)
    assert circle.run(15).model("p0") == fleet_model


def forge(circle, name, weights):
    """Makes that peer offer these weights as a finished model, under a new name each time."""
    journal = circle.peers[name].work._journal
    journal.note(cache=quantise(weights), offer=secrets.token_hex(8), training=False)
    circle.peers[name].work.advance = lambda now: None


JUNK = np.random.default_rng(0).normal(size=samples.TASK.shape.size) * 1e9


def test_one_peer_cannot_replace_a_gateways_model():
    trained = Circle(shares(2)).start().settle().model("p0")
    circle = Circle(dict.fromkeys(["a", "b", "c", "liar"]))
    for name in "abc":
        circle.shelves[name].install(replace(trained, version=1))
    forge(circle.start(), "liar", JUNK)
    assert circle.run(30).model("a").version == 1


def test_a_model_taken_on_one_peers_word_gives_way_to_the_majority():
    circle = Circle(dict.fromkeys(["p0", "p1", "p2", "empty", "liar"])).start()
    forge(circle, "liar", JUNK)
    assert circle.run(10).score("empty").accuracy < 0.7
    for name, records in shares(3).items():
        circle.give(name, records)
    circle.run(6).settle()
    for _ in range(5):
        forge(circle, "liar", JUNK)
        circle.run(3)
    assert min(circle.score(name).accuracy for name in ("p0", "empty")) > 0.9


def test_one_peer_can_neither_use_up_the_reviews_nor_outvote_a_trained_peer():
    circle = Circle(shares(2, liar=None), pause_seconds=0.2).start().settle()
    good, before = circle.model("p0").weights, circle.ledger("p0").releases
    for weights in [good] * 12 + [JUNK] * 3:
        forge(circle, "liar", weights)
        circle.run(15)
    assert circle.ledger("p0").releases - before <= 2
    assert circle.score("p0").accuracy > 0.9


def test_a_new_kernel_does_not_start_from_a_lone_outsized_model():
    good = Circle(shares(2)).start().settle().model("p0").weights
    circle = Circle({"liar": None, "p0": None}).start()
    forge(circle, "liar", good * 1e9)
    circle.give("p0", samples.records(1000))
    assert np.abs(circle.run(6).settle().model("p0").weights).max() < 1e3


def test_a_peer_that_offers_and_never_answers_is_reviewed_ever_more_rarely(monkeypatch):
    circle, writes = Circle(shares(2, liar=None)).start().settle(), []
    forge(circle, "liar", JUNK)
    circle.bus.passes = lambda packet, _: "/liar/local/to/" not in packet.topic
    monkeypatch.setattr(circle.peers["p0"]._notebook, "write", lambda **_: writes.append(0))
    circle.run(300)
    assert 2 < len(writes) < 12
    reviewed = circle.standing("p0").exchanges
    circle.split(set())
    circle.until(lambda: circle.standing("p0").exchanges > reviewed, 300)


def test_a_peer_whose_model_is_always_longer_cannot_drown_the_others_steps():
    circle = Circle(shares(4, liar=None), exchanges=20, steps=4).start()
    while not circle.model("p0") and circle.bus.now < 200:
        if model := circle.run(1).peers["p0"].work.latest():
            forge(circle, "liar", model.weights * 1.9)
    assert np.linalg.norm(circle.model("p0").weights) < 200
    assert circle.score("p0").accuracy > 0.93
