"""The dashboard as a member of the fleet: packets in, and a picture on the board.

It takes only what the endpoint has verified. All that it sends is looks, and the JSON topics.
"""

import math
import time
from collections import Counter
from collections.abc import Callable

from covey_gateway.dashboard.alert_book import AlertBook, Heard
from covey_gateway.dashboard.board import Board, Picture, Summary
from covey_gateway.dashboard.devices import LINKED, Feed, Known
from covey_gateway.dashboard.fleet import Fleet
from covey_gateway.dashboard.history import History
from covey_gateway.dashboard.json_topics import JsonTopics
from covey_gateway.dashboard.keys import Keys
from covey_gateway.dashboard.root_feed import RootFeed
from covey_gateway.dashboard.settings import Publication
from covey_gateway.dashboard.training import Training
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.packets import Packet
from covey_protocol.replay import DroppedError, RateLimit
from covey_protocol.topics import direct_channel

# Retained messages and the root's first answer get this long before their absence means anything.
_SETTLE_SECONDS = 3.0
_ALERT_MESSAGES_A_SECOND = 10
_MOST_SKEW_SECONDS = 120
_PACES = {
    "picture": 1.0,
    "rows": 5.0,
    "readings": 10.0,
    "known": 300.0,
    "prune": 600.0,
    "hub": 300.0,
}


class Observer:
    """Its driver sets `link_problem` to why the broker is out of reach, or to nothing.

    It dials again when `wants_hub` is set, since wills and alerts reach no other broker.
    """

    tick_seconds = 0.1

    def __init__(
        self,
        endpoint: Endpoint,
        history: History,
        publish: Publication,
        calendar: Callable[[], float] = time.time,
    ) -> None:
        self.endpoint, self._history, self._calendar = endpoint, history, calendar
        self.link_problem, self.wants_hub = "", False
        self.notices: list[Callable[[], str]] = [self._clock_notice, self._roster_notice]
        self.book, self._training = AlertBook(history), Training(history)
        self._bookmark = history.recall("bookmark", messages.Bookmark)
        self._root = RootFeed(endpoint, self._training, self._bookmark)
        self._fleet = Fleet(endpoint.roster, history.recall("devices", dict[str, Known]) or {})
        self._keys = Keys(endpoint.roster, history, calendar())
        self._json = JsonTopics(endpoint, publish)
        self._alert_rate = RateLimit(_ALERT_MESSAGES_A_SECOND)
        self._heard: list[Heard] = []
        self._open: Counter[str] = Counter()
        self._next = dict.fromkeys(_PACES, -math.inf)
        self._settled_at: float | None = None
        self._linked, self._began = False, math.inf
        self._feed: Feed = "connecting"
        rows = self._fleet.refresh(self._feed, self._open, calendar())
        self.board = Board(self._picture(calendar()))
        self.board.post(self.board.picture, rows, self._fleet.rows)
        self._subscriptions = [
            endpoint.topics.filter("+", channel)
            for channel in ("roster", "beacon", "status", "peer", "alerts")
        ] + [endpoint.topics.filter("+", direct_channel(endpoint.identity.name))]

    def subscriptions(self) -> list[str]:
        return self._subscriptions

    def connected(self, now: float) -> list[Packet]:
        self.endpoint.new_session()
        self._root.lose()
        self._json.start_over()
        self._settled_at, self._linked = now + _SETTLE_SECONDS, True
        for device in self._fleet.devices.values():
            device.presence = None
            device.sighting.start_over(self._calendar())
        return []

    def roster_changed(self, now: float) -> list[Packet]:
        roster = self.endpoint.roster
        if roster.root != self.board.picture.keys.root:
            self._root.lose()
            self._settled_at = now + _SETTLE_SECONDS
        # The root may have told of devices before we knew them.
        self._root.start_over()
        self._fleet.follow_roster(roster)
        self._keys.follow_roster(roster, self._calendar())
        self._next["picture"] = now
        return []

    def receive(self, received: Received, now: float) -> list[Packet]:
        header, date = received.header, self._calendar()
        match message := received.message:
            case messages.Presence():
                self._fleet.devices[header.sender].on_presence(message, date)
                self._fleet.outdated.add(header.sender)
                self._next["picture"] = min(self._next["picture"], now + 0.2)
            case messages.PeerPresence():
                self._fleet.devices[header.sender].sighting.on_presence(message, date)
                self._fleet.outdated.add(header.sender)
                # Once what was retained is past, a peer on the hub shows that the hub is back.
                if self.endpoint.broker and not message.broker and now > (self._settled_at or 0):
                    self.wants_hub |= self._is_due("hub", now)
            case messages.Beacon():
                self._keys.on_beacon(header.sender, message, date)
                if header.sender == self.endpoint.roster.root:
                    self._root.on_beacon(message, header)
            case messages.Alerts():
                try:
                    self._alert_rate.admit(header.sender, now)
                except DroppedError as reason:
                    self.endpoint.dropped[str(reason)] += 1
                else:
                    self._heard += [Heard(header.sender, message.queue, a) for a in message.alerts]
            case messages.Overview() if self._root.accept(message, header, now, date):
                self._fleet.on_overview(message, self._root.clock_offset)
                self._training.on_overview(message, date)
                self._heard += [Heard(e.device, e.queue, e.alert) for e in message.alerts]
                self._next["picture"] = now
        return []

    def _is_due(self, work: str, now: float) -> bool:
        due = now >= self._next[work]
        if due:
            self._next[work] = now + _PACES[work]
        return due

    def tick(self, now: float) -> list[Packet]:
        date, feed = self._calendar(), self._find_feed(now)
        packets = self._store_alerts(date)
        if self._is_due("prune", now):
            self._began = min(self._began, now)
            self.book.prune(date, uptime=now - self._began)
        if feed == "live" != self._feed:
            for device in self._fleet.devices.values():
                device.expect(date)
        if feed != self._feed or self._is_due("rows", now):
            self._feed, self._next["picture"] = feed, now
            self._fleet.outdated.update(self._fleet.devices)
        if self._is_due("picture", now) or self.book.revision != self.board.picture.alerts.revision:
            packets += self._post(now, date)
        if self._is_due("readings", now):
            self._store_readings()
        if self._is_due("known", now):
            self.save()
        return [] if feed == "revoked" else packets + self._root.look(now)

    def _find_feed(self, now: float) -> Feed:
        identity = self.endpoint.identity
        self._settled_at = now + _SETTLE_SECONDS if self._settled_at is None else self._settled_at
        if not identity.public.has_keys_of(self.endpoint.roster.staff.get(identity.name)):
            return "revoked"
        if self.link_problem:
            return "no-broker" if self._linked or now >= self._settled_at else "connecting"
        if self._root.is_answering(now):
            return "live"
        if now < self._settled_at:
            return "connecting"
        return "no-root" if self.endpoint.roster.root else "live"

    def _store_alerts(self, date: float) -> list[Packet]:
        heard, self._heard = self._heard, []
        new = self.book.add(heard, date) if heard else []
        # Only after the alerts, so that a crash between the two fetches them again.
        if self._root.bookmark != self._bookmark:
            self._bookmark = self._root.bookmark
            self._history.remember("bookmark", self._bookmark)
        return self._json.alerts(new)

    def _store_readings(self) -> None:
        readings, self._fleet.readings = self._fleet.readings, []
        if readings:
            self._history.add_readings(readings)

    def save(self) -> None:
        self._store_readings()
        self._training.save(self._calendar())
        self._history.remember("devices", self._fleet.known())

    def _post(self, now: float, date: float) -> list[Packet]:
        fleet, before = self._fleet, self._open
        self._open = self.book.open_by_device()
        fleet.outdated.update(name for name, _ in self._open.items() ^ before.items())
        fleet.refresh_peers(self.endpoint.broker if self._feed in LINKED else None, date)
        rows = fleet.refresh(self._feed, self._open, date)
        if fleet.events:
            self._history.add_events(fleet.events)
            fleet.events.clear()
        self.board.post(self._picture(date), rows, fleet.rows)
        return self._json.status(self.board.picture, fleet.rows, now)

    def _picture(self, date: float) -> Picture:
        endpoint, feed = self.endpoint, self._feed
        problems = {
            "no-broker": self.link_problem,
            "no-root": f"The root, {endpoint.roster.root}, does not answer",
            "revoked": f"{endpoint.identity.name} is revoked; enrol a new monitor",
        }
        summary = Summary(
            date,
            endpoint.roster.fleet,
            endpoint.identity.name,
            feed,
            problems.get(feed, ""),
            self._root.heard_at,
            [text for notice in self.notices if (text := notice())],
            self._fleet.totals(),
            self._root.dropped,
        )
        keys = self._keys.view(self._fleet.rows.values(), linked=feed in LINKED, now=date)
        return Picture(summary, self.book.tally(date), self._training.view, keys, self._fleet.peers)

    def _roster_notice(self) -> str:
        """With no root, nobody keeps the roster on a broker that has restarted."""
        roster, peers = self.endpoint.roster, self._fleet.peers.peers
        ahead = sum(peer.roster_version > roster.version for peer in peers)
        if roster.root or 2 * ahead <= len(peers):
            return ""
        return "Most peers hold a later roster, so the list of members here is out of date."

    def _clock_notice(self) -> str:
        if abs(skew := self._root.skew) < _MOST_SKEW_SECONDS:
            return ""
        return (
            f"The root's clock is {abs(skew) / 60:,.0f} minutes "
            f"{'ahead of' if skew > 0 else 'behind'} this machine's, and alerts are dated by it."
        )
