"""Peers on the in-memory bus, whose stores and shelves outlive their restarts."""

from collections import defaultdict

from msgspec.structs import replace

from covey.experiment import row_numbers
from covey.loopback import LoopbackFleet, PeerModels
from covey_device.peers.settings import PeerSettings
from covey_device.storage.store import Store
from covey_models.privacy.accountant import Budget
from covey_models.tasks.encoder import Encoder
from tests import samples

QUICK = PeerSettings("", min_records=200, exchanges=4, steps=8, pause_seconds=1, answer_seconds=2)
BUDGET = Budget(3)


class Circle(LoopbackFleet):
    """`shares` has each peer's records, or None. With a `folder`, notebooks are on disk."""

    def __init__(self, shares, task=samples.TASK, *, folder=None, gateways=(), **settings):
        super().__init__(list(shares), seed=0, gateway_names=gateways)
        self.task, self.settings, self.folder = task, replace(QUICK, **settings), folder
        self.stores = defaultdict(lambda: Store.create(None))
        self.shelves, self.peers = defaultdict(PeerModels), {}
        self.budgets = defaultdict(lambda: BUDGET)
        self._given = 0
        for name, records in shares.items():
            if records:
                self.give(name, records)

    def give(self, name, records):
        self.stores[name].imported.add(self.task, records, row_numbers(records) + self._given)
        self._given += len(records)

    def start(self, *names, **changes):
        for name in names or self.roster.devices:
            store, folder = self.stores[name], self.folder and self.folder / name
            if folder:
                folder.mkdir(exist_ok=True)
            self.peers[name] = self.start_peer(
                name,
                self.budgets[name],
                lambda store=store: store,
                self.shelves[name],
                self.task,
                replace(self.settings, **changes),
                folder,
            )
        return self

    def run(self, seconds):
        end = self.bus.now + seconds
        while self.bus.now < end:
            self.bus.step()
        return self

    def until(self, condition, seconds=200):
        end = self.bus.now + seconds
        while not condition():
            assert self.bus.now < end, f"still not so after {seconds} s"
            self.bus.step()
        return self

    def settle(self):
        busy_at = self.bus.now

        def quiet():
            nonlocal busy_at
            running = [peer for name, peer in self.peers.items() if name in self.bus.nodes]
            if any(peer.busy or peer.work.standing().training for peer in running):
                busy_at = self.bus.now
            return self.bus.now - busy_at > 8

        return self.until(quiet)

    def standing(self, name):
        return self.peers[name].work.standing()

    def model(self, name):
        return self.shelves[name].fleet.get(self.task.name)

    def score(self, name, records=None):
        test = Encoder(self.task).encode(records or samples.records(2000, 99))
        return self.model(name).evaluate(test)

    def ledger(self, name):
        return self.stores[name].ledger.read()

    def spent(self, name):
        """The part of the budget, for each segment."""
        budget = self.budgets[name]
        return [1 - budget.left_after(s.spent) / budget.cap for s in self.ledger(name).segments]

    def split(self, side):
        """Cuts these peers off from the rest; with none, heals."""

        def passes(packet, recipient):
            return (packet.topic.split("/")[2] in side) == (recipient in side)

        self.bus.passes = passes

    def revoke(self, name):
        del self.identities[name]
        self.roster = self.sign_roster(self.roster.version + 1, self.roster.root)

    def hand_roster_to(self, name):
        """As if only this peer had been within the operator's reach."""
        self.bus._queue.append((name, self.endpoint("operator").offer_roster()))


def shares(count, size=1000, **others):
    return {f"p{n}": samples.records(size, n) for n in range(count)} | others
