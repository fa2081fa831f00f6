"""Baskets that were checked out on this cart. None has a time, or anything of its shopper.

A basket is durable at once, but joins a segment only when `advance` is next called, which goes by
the clock. So what the gateway hears of segments never shows whether, or when, anyone shopped.
"""

import functools
import sqlite3
from collections.abc import Iterator

import numpy as np

from covey_device.storage.ledger import Ledger, Segment
from covey_device.storage.selection import Chunk
from covey_models.arrays import Doubles
from covey_models.baskets.record import basket_record
from covey_models.privacy.accountant import Spend
from covey_models.records import Records
from covey_models.tasks.schema import CART, feed_of
from covey_protocol.database import transaction

_DAY = 86_400.0
_AT_ONCE = 128


class BasketRecords:
    def __init__(self, database: sqlite3.Connection, ledger: Ledger) -> None:
        self._database, self._ledger = database, ledger

    def add(self, record: Doubles) -> None:
        items, day = record[:-1][~np.isnan(record[:-1])], record[-1]
        row = (None if np.isnan(day) else int(day), items.astype("<f8").tobytes())
        self._database.execute("INSERT INTO baskets VALUES (NULL, ?, ?)", row)

    def advance(self, seconds: float, retention_days: float) -> None:
        """A segment takes baskets for a day of running time, or until a run charges it."""
        database = self._database
        with transaction(database):
            entries = self._ledger.read()
            database.execute("UPDATE shopping SET running = running + ?", (seconds,))
            [(running,)] = database.execute("SELECT running FROM shopping")
            ours = [(n, s) for n, s in enumerate(entries.segments) if s.source == CART]
            if not ours or ours[-1][1].spent != Spend() or running - ours[-1][1].opened >= _DAY:
                ours.append((len(entries.segments), Segment([], source=CART, opened=running)))
                entries.segments.append(ours[-1][1])
            number, latest = ours[-1]
            latest.schemas = [feed_of(CART)]
            database.execute("UPDATE baskets SET segment = ? WHERE segment IS NULL", (number,))
            for number, segment in ours:
                if segment.schemas and running - segment.opened > (1 + retention_days) * _DAY:
                    database.execute("DELETE FROM baskets WHERE segment = ?", (number,))
                    segment.schemas = []
                    entries.forget_expired(CART)
            if entries != self._ledger.read():
                self._ledger.write(entries)

    def chunks(self, segment: int) -> Iterator[Chunk]:
        sql = "SELECT weekday, items FROM baskets WHERE segment = ?"
        cursor = self._database.execute(sql, (segment,))
        while rows := cursor.fetchmany(_AT_ONCE):
            yield Chunk(len(rows), functools.partial(_records, rows))

    def count(self, segment: int) -> int:
        """Those that wait for a segment count with the latest."""
        ours = [n for n, each in enumerate(self._ledger.read().segments) if each.source == CART]
        sql = "SELECT count(*) FROM baskets WHERE segment = ? OR (segment IS NULL AND ?)"
        return int(self._database.execute(sql, (segment, [segment] == ours[-1:])).fetchone()[0])

    def purge(self) -> None:
        self._database.execute("DELETE FROM baskets")


def _records(rows: list[tuple[int | None, bytes]]) -> Records:
    values = [basket_record(np.frombuffer(items, "<f8").tolist(), day) for day, items in rows]
    return Records(np.array(values).T, np.zeros(len(rows), np.int64))
