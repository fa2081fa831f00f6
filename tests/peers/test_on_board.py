"""Peers with a real watch: records that they gather themselves, and the flight rules."""

import numpy as np
from msgspec.structs import replace

from covey_device.agent import Agent
from covey_device.peers.peer import Peer
from covey_device.settings import DeviceSettings
from covey_device.shelf import ModelShelf
from covey_device.trainee import Trainee
from covey_device.watch.alert_queue import AlertQueue
from covey_device.watch.clock import Clock
from covey_device.watch.watch import Watch
from tests import samples
from tests.cart import shop
from tests.peers.circle import BUDGET, Circle, shares
from tests.watch.fleet import Board

DAY = 86_400


def start_drone(circle, name, folder):
    board, shelf, endpoint = Board(), ModelShelf(folder), circle.endpoint(name)
    trainee = Trainee(BUDGET, lambda: circle.stores[name], samples.stream())
    settings = DeviceSettings(1, BUDGET, training=board.training)
    parts = shelf, AlertQueue.open(folder), trainee.store, Clock("boot")
    watch = Watch(settings, [], board, *parts, circle.bus.now)
    parts = circle.task, circle.settings, trainee, shelf, samples.stream(1), folder
    circle.peers[name] = peer = Peer(endpoint, *parts, lambda: watch.armed)
    circle.shelves[name] = shelf
    circle.bus.attach(Agent(endpoint, trainee, shelf, watch=watch, peer=peer))
    return board


def test_an_armed_peer_neither_trains_nor_hears_nor_speaks_to_peers_and_resumes_on_landing(
    tmp_path,
):
    circle, crossed = Circle(shares(3)).start("p1", "p2"), []
    board = start_drone(circle, "p0", tmp_path)
    circle.until(lambda: circle.ledger("p0").releases > 10)
    board.armed = True
    circle.run(0.5)

    def note(packet, recipient):
        if "p0" in (recipient, packet.topic.split("/")[2]):
            crossed.append(packet.topic.split("/", 4)[4])
        return True

    circle.bus.passes, before = note, circle.ledger("p0")
    circle.run(100)
    assert (circle.ledger("p0"), circle.model("p0"), crossed) == (before, None, [])
    assert circle.score("p1").accuracy > 0.9
    board.armed = False
    assert circle.run(20).settle().score("p0").accuracy > 0.9
    assert crossed


def test_a_cart_counts_a_days_baskets_once_the_day_is_over_and_learns_when_they_add_up():
    circle = Circle({"p0": None, "p1": None}, replace(shop.TASK, name="shop"), min_records=300)
    baskets, records = circle.stores["p0"].baskets, iter(shop.baskets().values.T)

    def shop_for_a_day(count):
        baskets.advance(DAY, retention_days=90)
        for _ in range(count):
            baskets.add(next(records))
        baskets.advance(60, retention_days=90)
        circle.run(12)

    circle.start()
    shop_for_a_day(200)
    assert circle.spent("p0") == [0]
    shop_for_a_day(200)
    assert np.round(circle.spent("p0"), 2).tolist() == [0.01, 0]
    shop_for_a_day(0)
    assert np.round(circle.spent("p0"), 2).tolist() == [1, 1, 0]
    assert circle.model("p1") == circle.model("p0") is not None


def test_a_segment_that_opens_while_a_cart_looks_for_records_is_left_to_fill(monkeypatch):
    circle = Circle({"p0": None}, replace(shop.TASK, name="shop"))
    store = circle.stores["p0"]
    store.baskets.advance(0, retention_days=90)
    circle.start().run(2)
    holding = store.holding

    def as_the_day_ends(task):
        monkeypatch.undo()
        store.baskets.advance(DAY, retention_days=90)
        return holding(task)

    monkeypatch.setattr(store, "holding", as_the_day_ends)
    circle.run(12)
    assert np.round(circle.spent("p0"), 2).tolist() == [0.01, 0]
