"""Twelve peer processes and two bridges, on hosts where no child can reach another."""

import sys
import time

import numpy as np
import pytest
from msgspec.structs import replace

from covey_models.privacy.accountant import Budget
from covey_models.tasks.encoder import Encoder
from tests import samples
from tests.cart import shop
from tests.hosts import wait_until
from tests.lab.hosts import Lab
from tests.peers.store import Store

CARTS = [f"cart-{number:02}" for number in range(1, 13)]
BRIDGES = ["east", "west"]
HOMES = {name: BRIDGES[number % 2] for number, name in enumerate(CARTS)}
PATIENCE = 300


class Classifying:
    task, settings = samples.TASK, {"exchanges": 12, "pause_seconds": 2, "answer_seconds": 3}

    def __init__(self):
        self.shares = [samples.records(1500, seed) for seed in range(12)]
        self.test = Encoder(self.task).encode(samples.records(3000, 99))

    def converged(self, models):
        return all(model and model.evaluate(self.test).accuracy > 0.93 for model in models)


class Recommending:
    task, settings = replace(shop.TASK, name="shop"), {"pause_seconds": 2, "min_records": 100}

    def __init__(self):
        parts = np.array_split(np.arange(len(shop.baskets())), 13)
        *self.shares, test = (shop.baskets().take(rows) for rows in parts)
        self.test = Encoder(self.task).encode(test)

    def converged(self, models):
        """The same releases give the same model, bit for bit."""
        if not all(models) or len({model.digest for model in models}) > 1:
            return False
        found = models[0].evaluate(self.test)
        return found.hit_rate > 1.5 * found.popular_hit_rate


@pytest.mark.timeout(4 * PATIENCE)
@pytest.mark.parametrize("kind", [Recommending, Classifying])
def test_peers_converge_through_loss_a_partition_and_a_dead_bridge(disk, kind):
    job, began = kind(), time.monotonic()

    def until(what, condition):
        wait_until(condition, PATIENCE, pause=0.5)
        print(f"{time.monotonic() - began:5.0f} s  {what}")

    with Lab() as lab, Store(disk, lab, BRIDGES, job.task, Budget(3), **job.settings) as store:
        store.enrol(dict.fromkeys(CARTS), HOMES)
        first, second = CARTS[:8], CARTS[8:]
        for name in CARTS:
            for bridge in BRIDGES:
                lab.lose(name, bridge, 20)
        lab.cut(*BRIDGES)
        assert (
            lab.host(CARTS[0])
            .run(sys.executable, "-c", _dial(lab, CARTS[1]), check=False)
            .returncode
        )

        def models(names):
            return [store.model(name) for name in names]

        for name, records in zip(first, job.shares, strict=False):
            store.give(name, records)
        for name in BRIDGES + CARTS:
            store.start(name)
        until("each side of the partition has a model", lambda: all(models(CARTS)))
        assert not job.converged(models(CARTS)) or kind is Classifying
        apart = {name: store.model(name).digest for name in CARTS}

        lab.lose(*BRIDGES, 20)
        until(
            "healed: every peer has learned from the other side",
            lambda: (
                all(store.model(name).digest != apart[name] for name in first)
                and job.converged(models(CARTS))
            ),
        )

        store.kill("east")
        until("all moved to the last bridge", lambda: {*map(store.bridge_of, CARTS)} == {"west"})
        before = {name: store.model(name).digest for name in CARTS}
        for name, records in zip(second, job.shares[8:], strict=True):
            store.give(name, records)
        until(
            "four more peers' records are learned without the hub",
            lambda: (
                all(store.model(name).digest != before[name] for name in CARTS)
                and job.converged(models(CARTS))
            ),
        )

        store.enrol({"late": None})
        lab.lose("late", "west", 20)
        store.start("late")
        until("a late cart has caught up", lambda: job.converged(models([*CARTS, "late"])))
        scores = [model.evaluate(job.test) for model in models([*CARTS, "late"])]
        print([round(score.hit_rate or score.accuracy, 3) for score in scores])
        assert all(store.running[name].poll() is None for name in CARTS)


def _dial(lab, name):
    """Ends well only if the other host answers at all, as it would by refusing."""
    return (
        "import errno, socket; probe = socket.socket(); probe.settimeout(0.5);"
        f"exit(probe.connect_ex(('{lab.host(name).address}', 9)) != errno.ECONNREFUSED)"
    )
