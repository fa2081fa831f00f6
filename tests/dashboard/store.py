"""Real peers in memory, with a monitor on their bus. The bus stands in for every broker."""

import contextlib
import functools
import threading

import numpy as np
from msgspec.structs import replace

from covey.experiment import filled_store
from covey.loopback import LoopbackFleet, PeerModels
from covey_device.peers.settings import PeerSettings
from covey_gateway.dashboard.guard import guarded
from covey_gateway.dashboard.service import address_of
from covey_gateway.dashboard.web import AlertKey, Site
from covey_gateway.store import Store
from covey_models.privacy.accountant import Budget
from covey_protocol.beside import beside
from covey_protocol.identity import Identity
from covey_protocol.roster import Roster
from covey_protocol.web import listen, web_server
from tests import samples
from tests.cart import shop
from tests.dashboard.watching import Watching

SHOP = replace(shop.TASK, name="shop")
BROKERS = {"east": "", "west": "west.local:8883"}


class WatchedStore(Watching, LoopbackFleet):
    """Every other cart is on the hub. The last has no records."""

    def __init__(self, carts=4, task=SHOP, gateways=(), **settings):
        self.names, self.task = [f"cart-{number}" for number in range(1, carts + 1)], task
        super().__init__(self.names, 1, gateways)
        self.identities |= {name: Identity(name, "broker") for name in BROKERS}
        self.identities["laptop"] = Identity("laptop", "monitor")
        self.desk.endpoint.roster = self.roster = self.sign_roster(2, self.roster.root)
        self.settings = PeerSettings("", **{"min_records": 100, "pause_seconds": 1, **settings})
        self.calendar = self.date
        self.peers, self._turn = {}, threading.Lock()
        for name in gateways:
            self.start_gateway(Store(None), name)
        for name in self.names:
            self.restart(name)
        self.watch()

    def sign_roster(self, version, root):
        plain = super().sign_roster(version, root)
        members = [
            replace(m, place=BROKERS.get(name, ""), expiries=(2 * 10**9,))
            for name, m in plain.members.items()
        ]
        facts = {"root": root, "alert_key": plain.alert_key, "revoked": plain.revoked}
        return Roster.issue(self._authority, version, members, **facts)

    def restart(self, name, task=None):
        number, task = self.names.index(name), task or self.task
        size = 5 if name == self.names[-1] else 600
        if task.baskets:
            records = shop.baskets().take(np.arange(size) + 100 * number)
        else:
            records = samples.records(size, number)
        store = functools.partial(filled_store, task, records)
        self.peers[name] = self.start_peer(
            name, Budget(3), store, PeerModels(), task, self.settings
        )
        self.bus.nodes[name].endpoint.broker = "west" * (number % 2)

    def say(self, name, **changes):
        """The peer's presences are altered from now on, but still signed."""
        endpoint = self.bus.nodes[name].endpoint
        endpoint.announce = lambda news: type(endpoint).announce(
            endpoint, replace(news, **changes) if news.channel == "peer" else news
        )

    def revoke(self, name):
        del self.identities[name]
        self.roster = self.sign_roster(self.roster.version + 1, self.roster.root)
        self.desk.endpoint.roster = self.roster
        self.bus.publish([self.desk.endpoint.offer_roster()])

    def run_for(self, seconds):
        end = self.bus.now + seconds
        while self.bus.now < end:
            with self._turn:
                self.bus.step()

    def peer(self, name):
        return next(row for row in self.picture.peers.peers if row.name == name)

    @contextlib.contextmanager
    def served(self):
        """Yields the page's address. The picture is renewed, so the page stays connected."""
        stop, observer = threading.Event(), self.observer
        site = Site(observer.board, self.history, observer.book, AlertKey(None), stop)
        server = web_server(guarded(site.app(), (), None), None)

        def run():
            while not stop.wait(0.1):
                with self._turn:
                    summary = replace(self.picture.summary, time=self.picture.summary.time + 1e-3)
                    observer.board.post(replace(self.picture, summary=summary), [], self.states())
            server.should_exit = True

        with (
            listen("127.0.0.1", 0, "") as listener,
            beside("store", [run, lambda: server.run([listener])], stop),
        ):
            yield address_of(listener)
