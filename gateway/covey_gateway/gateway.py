"""A gateway as one node: packets in, packets out. A lone gateway is a root and its one region."""

import contextlib
import logging
import math
import time
from collections.abc import Callable

from covey_gateway.outbox import Outbox
from covey_gateway.region.region import Region
from covey_gateway.region.uplink import Uplink
from covey_gateway.root.root import Root
from covey_gateway.store import Store
from covey_models.privacy.randomness import RandomStream
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.packets import Header, Packet
from covey_protocol.roster import Roster
from covey_protocol.topics import certificate_channel, direct_channel

BEACON_SECONDS = 10.0
# A change of keys is announced sooner than that, but a burst of them only once.
_QUICKEST_BEACON_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Gateway:
    tick_seconds = 0.2

    def __init__(
        self,
        endpoint: Endpoint,
        store: Store,
        stream: RandomStream,
        calendar: Callable[[], float] = time.time,
    ) -> None:
        self.endpoint = endpoint
        self._store, self._stream = store, stream
        self._name = endpoint.identity.name
        self._outbox = Outbox(endpoint, calendar)
        self.region = Region(self._outbox, store)
        self.uplink = Uplink(self._outbox, store, self.region)
        self.root: Root | None = None
        self._revoked = False
        self._last_beacon: tuple[float, messages.Beacon | None] = math.inf, None
        # The file may be an old copy, or may have failed to be written.
        if (kept := store.get("key", "roster", bytes)) and kept != endpoint.roster.signed:
            with contextlib.suppress(ValueError):
                rosters = (endpoint.roster, Roster.verify(endpoint.roster.authority, kept))
                endpoint.roster = max(rosters, key=lambda roster: roster.version)
        # A crash may have come between storing a roster and acting on it.
        self._follow_roster(0)
        self._outbox.packets.clear()
        self._outbox.to_self.clear()

    def subscriptions(self) -> list[str]:
        return self._subscriptions

    def _follow_roster(self, now: float) -> None:
        roster, topics = self.endpoint.roster, self.endpoint.topics
        self._store.put("key", "roster", roster.signed)
        self._subscriptions = [
            topics.filter("+", "roster"),
            topics.filter("+", "beacon"),
            topics.filter("+", direct_channel(self._name)),
            topics.filter("operator", certificate_channel(self._name)),
        ]
        if not self.endpoint.identity.public.has_keys_of(roster.gateways.get(self._name)):
            _log.error("this gateway is revoked, and serves nobody")
            self._revoked, self.root, self._subscriptions = True, None, []
            return
        if roster.root == self._name:
            self._subscriptions.append(topics.filter("+", messages.Alerts.channel))
        if roster.root != self._name:
            self.root = None
            self._subscriptions += [topics.filter(roster.root, name) for name in ("upper", "fleet")]
        elif self.root:
            self.root.follow_roster()
        else:
            self.root = Root(self._outbox, self._store, self._stream)
            self.uplink.root_is(self._name, self.endpoint.session)
        self.region.follow_roster(now)
        self.uplink.start_over()

    def roster_changed(self, now: float) -> list[Packet]:
        roster = self.endpoint.roster
        _log.info("now on roster %d; devices: %d", roster.version, len(roster.devices))
        # The roster goes first: the other gateways need it to accept the key that follows.
        self._share_roster()
        self._follow_roster(now)
        return self.tick(now)

    def _share_roster(self) -> None:
        if self.endpoint.roster.root == self._name:
            self._outbox.packets.append(self.endpoint.offer_roster())
        self._outbox.packets.append(self.endpoint.offer_roster(charter_only=True))

    def connected(self, now: float) -> list[Packet]:
        self.endpoint.new_session()
        self.region.connected(now)
        self.uplink.start_over()
        if self.root:
            self.root.connected(now)
            self.uplink.root_is(self._name, self.endpoint.session)
        self._share_roster()
        self._last_beacon = -math.inf, None
        return self.tick(now)

    def tick(self, now: float) -> list[Packet]:
        if not self._revoked:
            self.region.tick(now)
            self.uplink.tick(now)
            self._settle(now)
            if self.root:
                self.root.tick(now)
            self._beacon(now)
        return self._flush(now)

    def _beacon(self, now: float) -> None:
        sent_at, last = self._last_beacon
        if now - sent_at < _QUICKEST_BEACON_SECONDS:
            return
        statement, trees = self.uplink.statement, self.region.members.subgroups.trees
        subgroups = [(name, len(tree), tree.epoch) for name, tree in trees.items()]
        beacon = messages.Beacon(
            True,
            self.endpoint.roster.version,
            self.endpoint.certified_until,
            statement.epoch if statement else 0,
            subgroups,
        )
        if beacon != last or now - sent_at >= BEACON_SECONDS:
            self._last_beacon = now, beacon
            self._outbox.packets.append(self.endpoint.announce(beacon))

    def receive(self, received: Received, now: float) -> list[Packet]:
        if not self._revoked:
            self._route(received, now)
        return self._flush(now)

    def _route(self, received: Received, now: float) -> None:
        header, message, roster = received.header, received.message, self.endpoint.roster
        if isinstance(message, messages.Alerts | messages.Receipt):
            if self.root:
                self.root.from_device(received, now)
        elif message.sender == "device":
            if header.route is messages.Route.DIRECT:
                self.region.from_device(received, now)
                self.uplink.pass_up(None)
        elif isinstance(message, messages.Command):
            self._on_command(received, now)
        elif isinstance(message, messages.Look):
            if self.root and (overview := self.root.show(message, header, now)):
                self._reply(header, overview)
        else:
            if isinstance(message, messages.Beacon) and message.online:
                self._on_beacon(received, message)
            if header.sender == roster.root:
                self.uplink.from_root(received)
                self.region.from_root(received, now)
            if self.root:
                self.root.from_gateway(received, now)

    def _on_beacon(self, received: Received, beacon: messages.Beacon) -> None:
        sender, roster = received.header.sender, self.endpoint.roster
        if sender == roster.root:
            self.uplink.root_is(sender, received.header.session)
        if beacon.roster_version < roster.version:
            self._outbox.packets.append(self.endpoint.offer_roster())

    def _on_command(self, received: Received, now: float) -> None:
        if self.root:
            self.uplink.report(now)
            self._settle(now)
            header = received.header
            self._reply(header, self.root.carry_out(received.message, header.sequence))

    def _reply(self, to: Header, reply: messages.Message) -> None:
        self._outbox.packets.append(self.endpoint.to_member(to.sender, to.session, reply))

    def _settle(self, now: float) -> None:
        while self._outbox.to_self:
            self._route(self._outbox.to_self.popleft(), now)

    def _flush(self, now: float) -> list[Packet]:
        self._settle(now)
        packets, self._outbox.packets = self._outbox.packets, []
        return packets
