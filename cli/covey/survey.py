"""Who is there, and who has heard which roster, from the signed status topics alone.

It needs no gateway to answer, so it works while the root is down, and for a monitor.
"""

import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import Literal

import msgspec

from covey.console import Console
from covey_protocol import messages
from covey_protocol.endpoint import Received
from covey_protocol.identity import Member, Role
from covey_protocol.reports import Subgroup
from covey_protocol.roster import Roster
from covey_protocol.workstation.vault import confirm_roster

_CONNECT_SECONDS = 4.0
# Time for two silent brokers to be given up: the link tries the hub again after each other one.
_ANOTHER_BROKER_SECONDS, _MOST_OTHER_BROKERS = 12.0, 4
# Retained messages come in one burst; a pause this long is its end.
_QUIET_SECONDS = 0.4
_LONGEST_SECONDS = 20.0
_WATCH_SECONDS = 1.0
_REACHED = ("online", "elsewhere")
_CHANNELS = [("+", "status"), ("+", "peer")]


class MemberState(msgspec.Struct, frozen=True):
    """Only devices and gateways announce themselves; for others, `state` is None."""

    name: str
    role: Role
    place: str
    certificate_ends: datetime
    state: Literal["online", "offline", "elsewhere", "not heard"] | None
    roster_version: int | None = None
    renewal_waiting: bool = False
    gateway: str | None = None
    upper_epoch: int | None = None
    subgroups: list[Subgroup] = []
    peer: messages.PeerPresence | None = None


class Survey(msgspec.Struct, frozen=True):
    fleet: str
    roster_version: int
    root: str
    members: list[MemberState]
    revoked: list[str]

    def behind(self) -> list[MemberState]:
        return [
            m for m in self.members if m.state and (m.roster_version or 0) < self.roster_version
        ]


class _Heard(dict[tuple[str, bool], messages.Message]):
    """Each member's latest status, and its latest presence as a peer."""

    def add(self, received: Received) -> bool:
        """True if it is the first of its kind from that member."""
        key = received.header.sender, isinstance(received.message, messages.PeerPresence)
        first, self[key] = key not in self, received.message
        return first


def _describe(member: Member, all_heard: _Heard) -> MemberState:
    heard, peer = (all_heard.get((member.name, as_peer)) for as_peer in (False, True))
    assert peer is None or isinstance(peer, messages.PeerPresence)
    issued = member.expiries[-1]
    held = getattr(heard, "certified_until", 0) or issued
    facts = (member.name, member.role, member.place, datetime.fromtimestamp(held, timezone.utc))
    if peer and not heard:
        # A status goes only towards the hub, so on another broker this is all that shows.
        return MemberState(*facts, "elsewhere", peer.roster_version, peer=peer)
    if not isinstance(heard, messages.Beacon | messages.Presence):
        return MemberState(*facts, "not heard" if member.role in ("device", "gateway") else None)
    state = MemberState(
        *facts, "online" if heard.online else "offline", heard.roster_version, held < issued
    )
    if isinstance(heard, messages.Presence):
        return msgspec.structs.replace(state, gateway=heard.gateway or None, peer=peer)
    subgroups = [Subgroup(*subgroup) for subgroup in heard.subgroups]
    return msgspec.structs.replace(
        state, upper_epoch=heard.upper_epoch or None, subgroups=subgroups
    )


def _survey(roster: Roster, heard: _Heard) -> Survey:
    members = [_describe(member, heard) for member in roster.members.values()]
    revoked = [member.name for member in roster.revoked]
    return Survey(roster.fleet, roster.version, roster.root, members, revoked)


def follow_fleet(console: Console) -> Iterator[tuple[Survey, str]]:
    """A survey at each change, for ever, and why the broker is out of reach if it is."""
    console.channels += _CHANNELS
    endpoint, heard = console.endpoint, _Heard()
    session, last = endpoint.session, None
    due = time.monotonic() + _CONNECT_SECONDS
    while True:
        if received := console.listen(0.1):
            heard.add(received)
        now = time.monotonic()
        if endpoint.session != session:
            session, heard, due = endpoint.session, _Heard(), now + _WATCH_SECONDS
        if now >= due:
            problem = str(console.unreachable()) if console.link.problem else ""
            latest = _survey(endpoint.roster, _Heard() if problem else heard), problem
            if latest != last:
                yield latest
            last, due = latest, now + _WATCH_SECONDS


def take_survey(
    console: Console, *, on_connect: Callable[[], None] = lambda: None, wait_for_roster: float = 0
) -> Survey:
    """With `wait_for_roster`, those online get that many seconds to take the latest roster."""
    console.channels += _CHANNELS
    endpoint, began = console.endpoint, time.monotonic()
    session, heard = endpoint.session, _Heard()
    others = min(len(console.membership.brokers(endpoint.roster)) - 1, _MOST_OTHER_BROKERS)
    while endpoint.session == session:
        console.listen(0.1)
        if time.monotonic() - began > _CONNECT_SECONDS + others * _ANOTHER_BROKER_SECONDS:
            raise console.unreachable()
    on_connect()

    def survey() -> Survey:
        return _survey(endpoint.roster, heard)

    began = last = time.monotonic()
    while (now := time.monotonic()) - began < _LONGEST_SECONDS:
        if (received := console.listen(0.05)) and heard.add(received):
            last = now
        elif now - last > _QUIET_SECONDS and (
            now - began > wait_for_roster or not any(m.state in _REACHED for m in survey().behind())
        ):
            break
    result = survey()
    if any(
        # With no gateway, the peers hold the fleet's latest roster.
        (m.name == result.root if result.root else m.peer)
        and m.state == "online"
        and m.roster_version == result.roster_version
        for m in result.members
    ):
        confirm_roster(console.membership.folder)
    return result
