"""What a release's peers stored: carts that have finished a turn, and drones halfway through one.

A note that cannot be read counts as empty, with no error, so `facts` has what the notes hold.
"""

import json

import numpy as np

from covey.experiment import row_numbers
from covey_device.peers.settings import PeerSettings
from covey_device.shelf import ModelShelf
from covey_device.storage.ledger import GONE
from covey_device.storage.store import Store
from covey_models.baskets.record import basket_record, code_number
from covey_models.privacy.accountant import Budget
from covey_models.tasks.schema import Baskets, Task
from tests import samples
from tests.released.keys import FleetWithKnownKeys

NAMES, BUDGET, DAY = ["p0", "p1"], Budget(8), 86_400
SHOP = Task(1, "shop", "recommend", baskets=Baskets(True, items=dict.fromkeys("123456", "")))
SETTINGS = PeerSettings("", min_records=100, exchanges=4, steps=8, pause_seconds=1)


class StoredPeers(FleetWithKnownKeys):
    def __init__(self, root, task):
        super().__init__([*NAMES, "newcomer"], seed=0, gateway_names=())
        self.root, self.task = root, task
        self.stores, self.shelves, self.peers = {}, {}, {}
        for name in NAMES:
            self.start(name, Store.open(root / name))

    def start(self, name, store):
        folder = self.root / name
        folder.mkdir(exist_ok=True)
        self.stores[name], self.shelves[name] = store, ModelShelf(folder)
        self.peers[name] = self.start_peer(
            name, BUDGET, lambda: store, self.shelves[name], self.task, SETTINGS, folder
        )

    def model(self, name):
        return self.shelves[name].fleet.get(self.task.name)

    def standing(self, name):
        return self.peers[name].work.standing()

    def ledger(self, name):
        return self.stores[name].ledger.read()

    def settle(self):
        busy_at = self.bus.now
        while self.bus.now < busy_at + 8:
            assert self.bus.now < 300, "the peers are still busy"
            self.bus.step()
            if any(peer.busy or peer.work.standing().training for peer in self.peers.values()):
                busy_at = self.bus.now

    def facts(self):
        ledger, standing = self.ledger("p0"), self.standing("p0")
        return {
            "standing": {key: vars(standing)[key] for key in ("offer", "training", "exchanges")},
            "model": self.peers["p0"].work.latest().digest,
            "charges": ledger.releases,
            "forgotten": sum(segment is GONE for segment in ledger.segments),
            "segments": [
                [number, segment.spent.rho, segment.run, self.stores["p0"].count(number)]
                for number, segment in ledger.kept().items()
                if segment.schemas
            ],
        }

    def close(self):
        (self.root / "facts.json").write_text(json.dumps(self.facts()))
        for part in (*self.peers.values(), *self.stores.values()):
            part.close()


def days_baskets():
    """Items 1 and 2 go together, as do 3 and 4, and 5 and 6."""
    pairs = [[code_number(code) for code in pair] for pair in ("12", "34", "56")]
    return np.array([basket_record(pairs[number % 3], number % 7) for number in range(210)])


def trade_for_a_day(store):
    for record in days_baskets():
        store.baskets.add(record)
    for _ in range(2):
        store.baskets.advance(DAY, retention_days=90)


def _create(folder):
    folder.mkdir(parents=True)
    return Store.create(folder)


def keep_carts(root):
    for name in NAMES:
        store = _create(root / name)
        # Enough days for the ledger to forget some, which only format 2 can say.
        for _ in range(70):
            store.baskets.advance(DAY, retention_days=0)
        trade_for_a_day(store)
        # This one still waits for its segment, and has no weekday.
        store.baskets.add(basket_record([code_number("1")], None))
        store.close()
    carts = StoredPeers(root, SHOP)
    carts.settle()
    carts.close()


def keep_drones(root):
    for number, name in enumerate(NAMES):
        store, records = _create(root / name), samples.records(200, number)
        store.imported.add(samples.TASK, records, row_numbers(records))
        store.close()
    drones = StoredPeers(root, samples.TASK)
    while drones.standing("p0").exchanges < 3:
        drones.bus.step()
    drones.close()
