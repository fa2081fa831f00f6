"""Carts on three bridged brokers and no gateway, which are given new records all the time."""

import contextlib
import itertools
import sqlite3

import msgspec

from covey_device.peers.settings import PeerSettings
from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import task_to_toml
from covey_protocol import messages
from covey_protocol.alerts import Alert
from tests.soak.fleet import Fleet, Release
from tests.soak.tasks import STOCK, STRANGE

# The first three merge classifiers, and the others relay releases.
_CARTS = {
    "cart-1": ("", STOCK),
    "cart-2": ("east", STOCK),
    "cart-3": ("west", STOCK),
    "cart-4": ("east", STRANGE),
    "cart-5": ("west", STRANGE),
}
_SETTINGS = PeerSettings("task.toml", 100, exchanges=3, steps=2, pause_seconds=1, answer_seconds=1)
_IMPORT_SECONDS = 4.0
# A packed group of 64 values is a float32 and 16 bits for each.
_GROUP_VALUES, _GROUP_BYTES = 64, 132
_NOTE = tuple[str, int, str, tuple[int, ...], int, bytes]


class PeerFleet(Fleet):
    name = "peers"
    delivers_alerts = False

    def __init__(self, site):
        roles = {name: ("device", home) for name, (home, _) in _CARTS.items()}
        super().__init__(site, ["hub", "east", "west"], roles)
        self._presence, self._turns, self._unused = {}, {}, set()
        for cart in self.devices:
            task = _CARTS[cart.name][1]
            (cart.folder / "task.toml").write_text(task_to_toml(task))
            self.equip(cart, Budget(4), task, peers=_SETTINGS)
            cart.environment["COVEY_WITNESS"] = witness = site.root / f"{cart.name}.releases"
            witness.touch()

    def hear(self, header, body):
        if header.kind == "PeerPresence":
            presence = msgspec.msgpack.decode(body, type=messages.PeerPresence)
            self._presence[header.sender] = presence

    def work(self):
        return [self._supply, self._read_witnesses]

    def _supply(self, stop):
        for cart in itertools.cycle(self.devices):
            if self.winding_down.wait(_IMPORT_SECONDS) or stop.is_set():
                return
            with cart.lock, cart.card.lock:
                try:
                    self.give_records(cart, _CARTS[cart.name][1])
                    self._unused.add(cart.name)
                except CoveyError as error:
                    cart.note(f"an import failed: {error}")

    def _read_witnesses(self, stop):
        with contextlib.ExitStack() as stack:
            files = {
                cart.name: stack.enter_context(cart.environment["COVEY_WITNESS"].open("rb"))
                for cart in self.devices
            }
            while not stop.wait(0.02):
                for name, file in files.items():
                    for line in file:
                        self._note(name, *msgspec.json.decode(line, type=_NOTE))

    def _note(self, cart, run, round, query, segments, cost, content):
        size = len(content) // _GROUP_BYTES * _GROUP_VALUES
        self.note_release(Release(cart, (run, round, query), content, size, segments, cost))
        self._unused.discard(cart)
        if round and run not in self.runs:
            if last := self._turns.get(cart):
                self.runs[last] = "finished"
            self._turns[cart], self.runs[run] = run, "open"

    def unfinished(self):
        found = []
        for cart in self.devices:
            presence = self._presence.get(cart.name)
            if not (presence and presence.model and "waits for new records" in presence.activity):
                found.append(f"{cart.name} {presence.activity if presence else 'was never heard'}")
            elif cart.name in self._unused:
                found.append(f"{cart.name} has not looked at its latest records")
        relayed = {each.model for each in [*self._presence.values()] if each.task == STRANGE.name}
        if len(relayed) > 1:
            found.append("the carts that relay releases have different models")
        if not found:
            self.runs = dict.fromkeys(self.runs, "finished")
        return found

    def kept_alerts(self):
        """With no gateway, they wait on each cart."""
        kept = {}
        for cart in self.devices:
            with contextlib.closing(sqlite3.connect(cart.folder / "alerts.db")) as database:
                [(queue,)] = database.execute("SELECT value FROM notes WHERE name = 'id'")
                for number, content in database.execute("SELECT number, content FROM waiting"):
                    kept[cart.name, queue, number] = msgspec.msgpack.decode(content, type=Alert)
        return kept
