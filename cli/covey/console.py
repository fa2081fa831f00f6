"""A connection to the fleet from a workstation or a monitor."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from covey_models.errors import CoveyError
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.link import Event, Link
from covey_protocol.membership import (
    REQUEST,
    Membership,
    read_request,
    require_fleet,
)
from covey_protocol.packets import Packet
from covey_protocol.roster import Roster
from covey_protocol.topics import direct_channel

_PATIENCE_SECONDS = 8.0
_RESEND_SECONDS = 2.0
# Extra patience for a large command, such as a validation file on a slow link.
_SLOW_BYTES_A_SECOND = 100_000


class NoAnswerError(CoveyError):
    pass


class Console:
    """The workstation's, or a monitor's, seat on the broker. It trades rosters with the fleet."""

    def __init__(self, membership: Membership, endpoint: Endpoint, link: Link) -> None:
        self.membership, self.endpoint, self.link = membership, endpoint, link
        self.channels = [("+", "beacon"), ("+", "roster")]
        self.root_session, self._offered = b"", False

    def listen(self, seconds: float) -> Received | None:
        endpoint, link = self.endpoint, self.link
        event = link.next_event(seconds)
        if event is Event.CONNECTED:
            endpoint.new_session()
            self.root_session = b""
            channels = [*self.channels, ("+", direct_channel(endpoint.identity.name))]
            link.subscribe([endpoint.topics.filter(*channel) for channel in channels])
        opened = endpoint.open(event, time.monotonic()) if isinstance(event, Packet) else None
        if isinstance(opened, Roster):
            self.membership.keep_later_roster(opened)
            endpoint.roster = opened
            return None
        if not opened:
            return None
        news = opened.message
        online = isinstance(news, messages.Beacon) and news.online
        if online and opened.header.sender == endpoint.roster.root:
            self.root_session = opened.header.session
        if isinstance(news, messages.Beacon | messages.PeerPresence):
            # Peers pass it on, so one offer serves them all.
            due = online or (isinstance(news, messages.PeerPresence) and not self._offered)
            if due and news.roster_version < endpoint.roster.version:
                self._offered = True
                link.publish([endpoint.offer_roster()])
        return opened

    def unreachable(self) -> NoAnswerError:
        return NoAnswerError(f"cannot reach the broker at {self.link.address}: {self.link.problem}")

    def call(self, command: messages.Command) -> messages.Reply:
        endpoint = self.endpoint
        if not endpoint.roster.root:
            raise CoveyError(
                "the fleet has no gateway to ask. Peers train by themselves, as `covey fleet "
                "status` shows; otherwise enrol a gateway and `covey fleet add` it"
            )
        transfer = len(msgspec.msgpack.encode(command)) / _SLOW_BYTES_A_SECOND
        give_up, resend = time.monotonic() + _PATIENCE_SECONDS + transfer, 0.0
        first, sent_to = endpoint.sequence + 1, b""
        while (now := time.monotonic()) < give_up:
            if self.root_session and (now >= resend or sent_to != self.root_session):
                sent_to, resend = self.root_session, now + _RESEND_SECONDS + transfer
                self.link.publish([endpoint.to_member(endpoint.roster.root, sent_to, command)])
            received = self.listen(0.1)
            if (
                received
                and isinstance(received.message, messages.Reply)
                and received.message.to >= first
            ):
                return received.message
        if self.link.problem:
            raise self.unreachable()
        raise NoAnswerError(
            f"the root, {endpoint.roster.root}, does not answer; is `covey gateway run` running?"
        )


@contextlib.contextmanager
def open_console(
    folder: Path, *, monitors_too: bool = False, any_broker: bool = False
) -> Iterator[Console]:
    require_fleet(folder)
    monitor = monitors_too and read_request(folder / REQUEST).member.role == "monitor"
    membership = Membership.load(folder, "monitor" if monitor else "operator")
    membership = dataclasses.replace(membership, roams=any_broker)
    endpoint = Endpoint(membership.identity, membership.roster)
    # A command reports a dead link once, in its error.
    logging.getLogger(Link.__module__).setLevel(logging.ERROR)
    with Link(membership, endpoint) as link:
        yield Console(membership, endpoint, link)
