"""The latest picture, between the thread that hears the fleet and those that show it.

A reader asks for what changed since its revision. Nothing queues for a slow browser.
"""

import threading
from collections.abc import Collection, Iterable

import msgspec

from covey_gateway.dashboard.alert_book import Tally
from covey_gateway.dashboard.devices import DeviceRow, Feed
from covey_gateway.dashboard.fleet import Totals
from covey_gateway.dashboard.keys import KeysView
from covey_gateway.dashboard.peers import PeersView
from covey_gateway.dashboard.training import TrainingView


class Summary(msgspec.Struct, frozen=True):
    """`problem` says why the feed is not live. `heard_at` is when the root last answered."""

    time: float
    fleet: str
    viewer: str
    feed: Feed
    problem: str
    heard_at: float | None
    notices: list[str]
    totals: Totals
    dropped: dict[str, int]


class Picture(msgspec.Struct, frozen=True):
    summary: Summary
    alerts: Tally
    training: TrainingView
    keys: KeysView
    peers: PeersView


class Board:
    def __init__(self, picture: Picture) -> None:
        self.picture, self.revision = picture, 1
        self._turn = threading.Lock()
        self._changed = dict.fromkeys((*Picture.__struct_fields__, "names"), 1)
        self._rows: dict[str, tuple[int, DeviceRow]] = {}

    def post(self, picture: Picture, rows: Iterable[DeviceRow], names: Collection[str]) -> None:
        """`rows` are those that changed; devices that are not in `names` are gone."""
        with self._turn:
            self.revision += 1
            for part in Picture.__struct_fields__:
                if getattr(picture, part) != getattr(self.picture, part):
                    self._changed[part] = self.revision
            self.picture = picture
            self._rows.update((row.name, (self.revision, row)) for row in rows)
            if len(self._rows) != len(names):
                self._rows = {name: self._rows[name] for name in names}
                self._changed["names"] = self.revision

    def since(self, revision: int) -> tuple[int, dict[str, object]]:
        """`devices` are the rows that changed or, with `complete`, all that there are."""
        with self._turn:
            parts = [part for part, changed in self._changed.items() if changed > revision]
            complete = "names" in parts
            news = {part: getattr(self.picture, part) for part in parts if part != "names"}
            rows = [row for changed, row in self._rows.values() if complete or changed > revision]
            return self.revision, news | {"devices": rows, "complete": complete}

    def rows(self) -> list[DeviceRow]:
        with self._turn:
            return [row for _, row in self._rows.values()]
