"""One member's end of the protocol: messages to signed, sealed packets and back. No I/O.

Freshness needs neither a clock nor a stored counter. Each connection draws a random session. A
direct message names its recipient's session, so it cannot be older than that; within a session,
sequence numbers must rise. Group messages count only after a direct welcome from the same session.

A packet is checked from cheapest to dearest, and one that fails is counted and dropped.
"""

import os
from collections import Counter
from dataclasses import dataclass

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from covey_protocol import packets, topics
from covey_protocol.identity import Identity, Member, is_signed_by
from covey_protocol.keys.tree import Path
from covey_protocol.messages import (
    Alerts,
    Beacon,
    Message,
    PeerPresence,
    Presence,
    Route,
    message_kind,
)
from covey_protocol.packets import GroupKey, Header, Packet
from covey_protocol.replay import CountersFullError, DroppedError, RateLimit, Sequences
from covey_protocol.roster import MAX_ROSTER_BYTES, Roster
from covey_protocol.sealing import seal, unseal
from covey_protocol.topics import Reach, Topics

MAX_PACKETS_A_SECOND = 2000
MAX_ROSTERS_A_SECOND = 10
_RESET_SECONDS = 600.0


@dataclass(frozen=True)
class Received:
    header: Header
    message: Message
    reach: Reach = Reach.LOCAL
    size: int = 0


@dataclass(frozen=True)
class Group:
    """Our place in a key tree, and the session of the gateway that manages it."""

    manager: str
    session: bytes
    path: Path
    key: GroupKey


class Endpoint:
    """`broker` names the regional broker that we are on, or is empty on the hub.

    A device `hears_devices` only as a peer. Otherwise it needs no more than the roster's charter.
    """

    def __init__(self, identity: Identity, roster: Roster) -> None:
        self.identity = identity
        self.roster = roster
        self.topics = Topics(roster.fleet)
        self.broker, self.certified_until = "", 0
        self.dropped: Counter[str] = Counter()
        self.sequence = 0
        self.hears_devices = identity.role != "device"
        self.device_packet_bytes = packets.MAX_DEVICE_PACKET_BYTES
        self._secrets: dict[bytes, bytes] = {}
        self._packet_rate = RateLimit(MAX_PACKETS_A_SECOND)
        self._roster_rate = RateLimit(MAX_ROSTERS_A_SECOND)
        self._next_reset = 0.0
        self.new_session()

    def new_session(self) -> None:
        self.session = os.urandom(16)
        self.group: Group | None = None
        self.behind = self.needs_new_session = False
        self._sequences = Sequences()

    def join(self, welcome: Header, path: Path) -> bool:
        """Take a path sent directly. Group messages count from this one on."""
        group = self.group
        if group and group.manager == welcome.sender and path.epoch < group.path.epoch:
            # Held back by the broker, or from a gateway that lost its state: ask afresh.
            self.needs_new_session = True
            return False
        try:
            self._sequences.advance(welcome, Route.GROUP)
        except (DroppedError, CountersFullError):
            return False
        self.hold(welcome, path)
        return True

    def hold(self, source: Header, path: Path) -> None:
        key = GroupKey(path.group, path.epoch, path.group_key)
        self.group, self.behind = Group(source.sender, source.session, path, key), False

    def reach_to(self, gateway: str) -> Reach:
        broker = self.roster.broker_of(gateway)
        return Reach.LOCAL if broker == self.broker else Reach.WIDE if broker else Reach.HUB

    def _member(self, name: str) -> Member | None:
        roster = self.roster
        return (roster.members if self.hears_devices and roster.whole else roster.staff).get(name)

    def _secret_with(self, member: Member) -> bytes:
        if member.sealing_key not in self._secrets:
            public = X25519PublicKey.from_public_bytes(member.sealing_key)
            self._secrets[member.sealing_key] = self.identity.sealing_key.exchange(public)
        return self._secrets[member.sealing_key]

    def seal_for(self, name: str, content: bytes) -> bytes:
        """For a member that gets it later, through another."""
        context = f"errand {self.identity.name} {name}".encode()
        return seal(self._secret_with(self.roster.members[name]), context, content)

    def unseal_from(self, name: str, sealed: bytes) -> bytes:
        """Raises ValueError unless that member of staff sealed it for us."""
        context = f"errand {name} {self.identity.name}".encode()
        return unseal(self._secret_with(self.roster.staff[name]), context, sealed)

    def _packet(
        self,
        message: Message,
        route: Route,
        topic: tuple[Reach, str],
        secret: bytes | list[GroupKey] | None = None,
        recipient: tuple[str, bytes] = ("", b""),
    ) -> Packet:
        self.sequence += 1
        name, kind = self.identity.name, type(message).__name__
        header = Header(
            self.roster.fleet, name, kind, route, self.session, self.sequence, *recipient
        )
        payload = packets.pack(self.identity, header, msgspec.msgpack.encode(message), secret)
        return Packet(
            self.topics.make(name, *topic),
            payload,
            retain=route is Route.PUBLIC and message.retained,
        )

    def to_public(self, message: Message, reach: Reach, channel: str) -> Packet:
        return self._packet(message, Route.PUBLIC, (reach, channel))

    def announce(self, news: Alerts | Beacon | Presence | PeerPresence) -> Packet:
        return self.to_public(news, news.reach, news.channel)

    def last_will(self) -> Packet | None:
        """Made on the link's thread before a session begins, so it has a session of its own."""
        kind = {"gateway": Beacon, "device": Presence}.get(self.identity.role)
        return (
            Endpoint(self.identity, self.roster).announce(
                kind(False, self.roster.version, self.certified_until)
            )
            if kind
            else None
        )

    def to_groups(
        self, message: Message, keys: list[GroupKey], reach: Reach, channel: str
    ) -> Packet:
        route = Route.FLEET if channel == "fleet" else Route.GROUP
        return self._packet(message, route, (reach, channel), keys if message.sealed else None)

    def to_member(
        self, recipient: str, session: bytes, message: Message, reach: Reach = Reach.LOCAL
    ) -> Packet:
        member = self._member(recipient)
        assert member
        topic = (reach, topics.direct_channel(recipient))
        return self._packet(
            message, Route.DIRECT, topic, self._secret_with(member), (recipient, session)
        )

    def offer_roster(self, *, charter_only: bool = False) -> Packet:
        """It bears the authority's signature alone, since its readers may not know us yet."""
        channel, content = (
            ("charter", self.roster.charter) if charter_only else ("roster", self.roster.signed)
        )
        topic = self.topics.make(self.identity.name, Reach.WIDE, channel)
        # Only one member's whole roster need stay on the broker; the operator's covers a dead root.
        keeps = (
            charter_only
            or self.identity.name == self.roster.root
            or self.identity.role == "operator"
        )
        return Packet(topic, content, retain=keeps)

    def open(self, packet: Packet, now: float) -> Received | Roster | None:
        """The message, or a newer roster, or None for a packet that was dropped or is our own."""
        try:
            sender, reach, channel = topics.parse(packet.topic)
            if channel in ("roster", "charter"):
                return self._open_roster(packet.payload, sender, now)
            if sender != self.identity.name:
                return self._open_message(packet.payload, sender, reach, now)
        except DroppedError as reason:
            self.dropped[str(reason)] += 1
        except (ValueError, RecursionError):
            self.dropped["malformed"] += 1
        return None

    def _open_roster(self, signed: bytes, sender: str, now: float) -> Roster | None:
        if len(signed) > MAX_ROSTER_BYTES:
            raise DroppedError("oversized")
        lacks_devices = self.hears_devices and not self.roster.whole
        if signed.startswith(self.roster.charter) and not lacks_devices:
            return None
        self._roster_rate.admit(sender, now)
        try:
            roster = Roster.verify(self.roster.authority, signed)
        except ValueError:
            raise DroppedError("forged") from None
        if roster.version <= self.roster.version - lacks_devices:
            raise DroppedError("old-roster")
        return roster if roster.whole or not self.hears_devices else None

    def _open_message(self, payload: bytes, name: str, reach: Reach, now: float) -> Received:
        sender = self._member(name)
        if sender is None:
            raise DroppedError("unknown-sender")
        from_device = sender.role == "device"
        if len(payload) > (self.device_packet_bytes if from_device else packets.MAX_PACKET_BYTES):
            raise DroppedError("oversized")
        self._packet_rate.admit(name, now)
        if not is_signed_by(sender.signing_key, "message", payload):
            raise DroppedError("forged")
        unpacked = packets.unpack(payload)
        if unpacked is None:
            raise DroppedError("other-version")
        header = unpacked.header
        if (header.fleet, header.sender) != (self.roster.fleet, name):
            raise DroppedError("forged")
        kind = message_kind(
            header.kind, header.route, sender.role, is_root=name == self.roster.root
        )
        if kind is None:
            raise DroppedError("not-allowed")
        secret = self._secret_for(header, sender)
        try:
            self._sequences.advance(header, header.route)
            body = unpacked.open(secret if kind.sealed else None)
        except packets.OtherEpochError as error:
            self.behind |= error.ahead
            raise DroppedError("stale") from None
        except CountersFullError:
            # A new session disturbs the whole region, so a device may force one only rarely.
            if not from_device or now >= self._next_reset:
                self.needs_new_session, self._next_reset = True, now + _RESET_SECONDS
            raise DroppedError("too-frequent") from None
        return Received(header, msgspec.msgpack.decode(body, type=kind), reach, len(payload))

    def _secret_for(self, header: Header, sender: Member) -> bytes | GroupKey | None:
        if header.route is Route.PUBLIC:
            return None
        if header.route is Route.DIRECT:
            if (header.recipient, header.recipient_session) != (self.identity.name, self.session):
                raise DroppedError("stale")
            return self._secret_with(sender)
        group = self.group
        if not group or (
            header.route is Route.GROUP
            and (header.sender, header.session) != (group.manager, group.session)
        ):
            raise DroppedError("stale")
        return group.key
