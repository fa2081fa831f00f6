"""All devices together: their rows, the totals, and what changed. No I/O."""

import statistics
from collections import Counter
from collections.abc import Mapping
from typing import get_args

import msgspec

from covey_gateway.dashboard.devices import Device, DeviceRow, Feed, Known, with_peer_warnings
from covey_gateway.dashboard.history import Event, Reading
from covey_gateway.dashboard.peers import PeerRow, PeersView, changes, peers_view
from covey_gateway.dashboard.sighting import IN_REACH, State
from covey_protocol.messages import Overview
from covey_protocol.roster import Roster

# Three missed heartbeats and a report. The root takes longer to go through a larger fleet.
_SILENCE_SECONDS, _SECONDS_A_DEVICE = 36.0, 0.002
# Less than this buys no useful run.
_EXHAUSTED_SHARE = 0.01
_CHANGES: dict[State, str] = {
    "online": "Came online",
    "armed": "Armed, or cannot hear its autopilot",
    "silent": "Went silent",
    "offline": "Went offline",
}


class Totals(msgspec.Struct, frozen=True):
    """`unwell` counts those that have a warning or are silent."""

    devices: int
    in_reach: int
    unwell: int
    states: dict[State, int]
    median_budget_left: float | None
    exhausted: int


class Fleet:
    """`events` and `readings` pile up until they are taken. `known` is by each member's tag."""

    def __init__(self, roster: Roster, known: Mapping[str, Known]) -> None:
        self.devices = {
            name: Device(member, known.get(member.tag) or Known())
            for name, member in roster.devices.items()
        }
        self._roster, self.peers = roster, PeersView()
        self._peer_rows: dict[str, PeerRow] = {}
        self.rows: dict[str, DeviceRow] = {}
        self.outdated = set(self.devices)
        self.events: list[Event] = []
        self.readings: list[Reading] = []
        self._noted: dict[str, State] = {}
        self._suspected: set[str] = set()

    def known(self) -> dict[str, Known]:
        return {device.member.tag: device.known for device in self.devices.values()}

    def follow_roster(self, roster: Roster) -> None:
        self._roster = roster
        old = {device.member.tag: device for device in self.devices.values()}
        self.devices = {
            name: old.get(member.tag) or Device(member, Known())
            for name, member in roster.devices.items()
        }
        for name, device in self.devices.items():
            device.member = roster.devices[name]
        self.rows = {name: row for name, row in self.rows.items() if name in self.devices}
        self.outdated = set(self.devices)

    def on_overview(self, overview: Overview, clock_offset: float) -> None:
        for name, standing in overview.standings.items():
            if device := self.devices.get(name):
                device.known.standing = standing
        for name, pulse in overview.pulses.items():
            device = self.devices.get(name)
            if device and (reading := device.on_pulse(pulse, clock_offset)):
                self.readings.append(reading)
        self.outdated.update(overview.standings, overview.pulses)
        suspects = {each.name: each for each in overview.run.suspects} if overview.run else {}
        for name in (self._suspected | suspects.keys()) & self.devices.keys():
            self.devices[name].suspicion = suspects[name].explanation if name in suspects else ""
            self.outdated.add(name)
        self._suspected = set(suspects)

    def refresh_peers(self, dialled: str | None, now: float) -> None:
        sightings = {name: device.sighting for name, device in self.devices.items()}
        self.peers, old = peers_view(sightings, self._roster, dialled, now), self._peer_rows
        self._peer_rows = {row.name: row for row in self.peers.peers}
        for name, row in self._peer_rows.items():
            if row != (before := old.get(name)):
                self.outdated.add(name)
                news = changes(before, row) if before else ()
                self.events += [Event(now, "device", name, text) for text in news]

    def refresh(self, feed: Feed, alerts: Mapping[str, int], now: float) -> list[DeviceRow]:
        """Returns the rows that changed."""
        patience, changed = _SILENCE_SECONDS + _SECONDS_A_DEVICE * len(self.devices), []
        for name in self.outdated & self.devices.keys():
            device, count = self.devices[name], alerts.get(name, 0)
            if self._roster.root:
                row = device.row(feed, patience, count, now)
            else:
                row = device.row_with_no_gateway(feed, count, now)
            row = with_peer_warnings(row, self._peer_rows.get(name))
            if row != self.rows.get(name):
                self.rows[name] = row
                changed.append(row)
                self._note(row, feed, now)
        self.outdated.clear()
        return changed

    def _note(self, row: DeviceRow, feed: Feed, now: float) -> None:
        state = "online" if row.state == "training" else row.state
        before = self._noted.get(row.name)
        if state == "unknown" or (feed, before, state) == ("no-root", "armed", "online"):
            return
        self._noted[row.name] = state
        if before and before != state and state in _CHANGES:
            text = "Disarmed" if (before, state) == ("armed", "online") else _CHANGES[state]
            self.events.append(Event(now, "device", row.name, text))

    def totals(self) -> Totals:
        rows = self.rows.values()
        states = Counter(row.state for row in rows)
        shares = [row.budget.share for row in rows if row.budget]
        return Totals(
            len(rows),
            sum(states[state] for state in IN_REACH),
            sum(bool(row.warnings) for row in rows) + states["silent"],
            {state: states[state] for state in get_args(State)},
            statistics.median(shares) if shares else None,
            sum(share < _EXHAUSTED_SHARE for share in shares),
        )
