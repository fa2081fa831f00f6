"""What the dashboard makes of peers, with no gateway and beside one."""

import json

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from covey_gateway.dashboard.metrics import Metrics
from covey_protocol.messages import Refusal
from tests import samples
from tests.dashboard.store import SHOP, WatchedStore


@pytest.fixture
def store():
    store = WatchedStore()
    store.run_for(16)
    return store


def metric(store, name):
    families = text_string_to_metric_families(Metrics(store.observer.board).text().decode())
    found = (sample for family in families for sample in family.samples)
    return {tuple(s.labels.values()): s.value for s in found if s.name == f"covey_{name}"}


def topics(store):
    latest = {packet.topic.split("/laptop/")[1]: packet.payload for packet in store.published}
    return {name: json.loads(text or "null") for name, text in latest.items() if ".json" in name}


def test_a_store_is_live_and_agrees_on_the_page_in_metrics_and_in_topics(store):
    picture, digest = store.picture, store.peers["cart-4"].work.latest().digest
    assert (picture.summary.feed, picture.summary.problem) == ("live", "")
    assert set(store.states().values()) == {"online"}
    [circle] = picture.peers.circles
    assert (circle.peers, circle.agreeing, circle.model, circle.releases) == (4, 4, digest, 3)
    assert metric(store, "bridge_peers") == {("east",): 2, ("west",): 2}
    assert [*metric(store, "circle_agreeing").values()] == [4]
    spent = metric(store, "peer_epsilon_spent")
    assert spent["cart-1",] == store.peers["cart-1"].epsilon_spent() > 2.9 > spent["cart-4",]
    assert not metric(store, "root_up") and not metric(store, "peer_accuracy")
    sent = topics(store)
    assert sent["peers/cart-2.json"].items() >= {"bridge": "west", "model": digest}.items()
    assert sent["fleet/status.json"]["circles"][0]["agreeing"] == 4
    assert f"Took model {digest[:8]} of shop" in store.events("cart-4")

    store.revoke("cart-1")
    store.run_for(20)
    [circle] = store.picture.peers.circles
    assert (circle.peers, circle.agreeing, circle.releases) == (3, 3, 2)
    assert topics(store)["peers/cart-1.json"] is None


def test_a_will_shows_at_once_and_silence_after_52_seconds(store):
    heard = store.row("cart-2").last_contact
    store.bus.detach("cart-2", last_will=False)
    store.bus.detach("cart-4")
    store.run_for(1)
    assert store.states()["cart-4"] == store.peer("cart-4").state == "offline"
    store.run_for(heard + 51 - store.date())
    assert store.states()["cart-2"] == "online"
    store.run_for(4)
    assert store.states()["cart-2"] == "silent"
    assert [(b.name, b.heard) for b in store.picture.peers.bridges] == [
        ("east", True),
        ("west", False),
    ]
    assert metric(store, "peer_up")["cart-2",] == 0 and len(metric(store, "peer_releases")) == 2

    store.stop_dashboard()
    store.start_dashboard()
    store.run_for(20)
    assert [store.states()[name] for name in store.names] == [
        "online",
        "unknown",
        "online",
        "offline",
    ]
    assert store.row("cart-2").last_contact == heard
    store.observer.link_problem = "No link"
    store.run_for(1)
    assert {row.state for row in store.picture.peers.peers} == {"unknown"}
    assert not metric(store, "bridge_peers") and not store.picture.peers.circles


def test_a_peer_that_moves_outlives_its_late_will(store):
    endpoint = store.bus.nodes["cart-2"].endpoint
    endpoint.broker = ""
    store.run_for(2)
    store.bus.publish([endpoint.last_will()])
    store.run_for(17)
    assert (store.states()["cart-2"], store.peer("cart-2").bridge) == ("online", "east")
    assert "Moved to east" in store.events("cart-2")


def test_off_the_hub_presences_alone_show_who_is_there(store):
    store.bus.passes = lambda packet, to: not packet.topic.endswith("/status")
    store.bus.detach("cart-1")
    store.stop_dashboard()
    store.start_dashboard()
    assert store.states()["cart-1"] == "unknown"
    store.run_for(52)
    assert [store.states()[name] for name in store.names] == [
        "silent",
        "online",
        "online",
        "online",
    ]


def test_off_the_hub_it_dials_the_hub_at_most_every_five_minutes():
    store = WatchedStore(1)
    store.observer.endpoint.broker, tries = "west", []
    for _ in range(36):
        store.run_for(10)
        tries += [store.bus.now] * store.observer.wants_hub
        store.observer.wants_hub = False
    first, second = tries
    assert 290 <= second - first <= 330


def test_a_peers_troubles_and_its_arming_show(store):
    def fail(now):
        raise OSError("full")

    store.bus.nodes["cart-1"]._pause = Refusal.ARMED
    store.bus.nodes["cart-2"]._pause = Refusal.HOT
    store.peers["cart-3"].work.advance = fail
    store.run_for(50)
    assert store.states()["cart-1"] == "armed"
    assert [store.row(name).warnings for name in store.names] == [[], ["hot"], ["fault"], []]
    store.bus.nodes["cart-1"]._pause = None
    store.run_for(3)
    assert store.events("cart-1")[-1] == "Disarmed"


def test_it_takes_most_peers_to_make_a_suspect_or_a_stale_roster(store):
    store.say("cart-1", dropped=("cart-4", "cart-4", "cart-1"), roster_version=9)
    store.run_for(17)
    assert [store.peer(name).doubted_by for name in store.names] == [0, 0, 0, 1]
    assert not store.row("cart-4").warnings and not store.picture.summary.notices
    for name in ("cart-2", "cart-3"):
        store.say(name, dropped=("cart-4",), roster_version=9)
    store.run_for(17)
    assert store.row("cart-4").warnings == ["doubted"]
    assert "later roster" in store.picture.summary.notices[0]


def test_another_version_of_the_task_is_another_circle(store):
    store.restart(
        "cart-3", replace(SHOP, baskets=replace(SHOP.baskets, weekday=not SHOP.baskets.weekday))
    )
    store.run_for(3)
    assert [(c.task, c.peers) for c in store.picture.peers.circles] == [("shop", 3), ("shop", 1)]


def test_beside_a_gateway_peers_rest_and_then_take_over():
    fleet = WatchedStore(3, samples.TASK, ["gateway"], gateway_minutes=0.5, exchanges=3)
    fleet.run_for(5)
    assert fleet.peer("cart-1").activity == "leaves training to its gateway"
    assert fleet.row("cart-1").budget.share == 1
    fleet.bus.detach("gateway")
    fleet.run_for(60)
    assert fleet.picture.summary.feed == "no-root"
    peer, [circle] = fleet.peer("cart-1"), fleet.picture.peers.circles
    assert peer.exchanges >= 3 and peer.cluster == ("cart-2",)
    assert (circle.with_model, circle.releases) == (3, 0)
    assert metric(fleet, "peer_accuracy")["cart-1",] == peer.accuracy > 0.5
