"""The device's one SQLite file, which holds its records and its ledger together.

A rollback journal is used rather than a write-ahead log: a lost or damaged log would silently
take the latest charges with it.
"""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from covey_device.storage.baskets import BasketRecords
from covey_device.storage.imported import ImportedRecords
from covey_device.storage.ledger import FORMAT_VERSION, Ledger, LedgerError, Segment
from covey_device.storage.selection import Chunk, encode_shuffled
from covey_device.storage.sensed import SensedRecords
from covey_models.arrays import Floats
from covey_models.errors import CoveyError
from covey_models.judge import Judge
from covey_models.model import Model
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.examples import Examples
from covey_models.tasks.schema import Task
from covey_protocol.database import (
    Format,
    LaterFormatError,
    is_out_of_reach,
    open_database,
    shrink,
    transaction,
)

FILE_NAME = "records.db"
_SET_ASIDE = "damaged-*.db"

_FORMAT = Format(
    application_id=0x43765964,
    version=FORMAT_VERSION,
    journal="persist",
    tables="""
    CREATE TABLE ledger (id INTEGER PRIMARY KEY CHECK (id = 1), checksum BLOB, content BLOB);
    CREATE TABLE last_release (id INTEGER PRIMARY KEY CHECK (id = 1), request BLOB, content BLOB);
    CREATE TABLE records (segment INTEGER, schema TEXT, count INTEGER, content BLOB);
    CREATE INDEX records_by_schema ON records (schema, segment, count);
    CREATE TABLE files (schema TEXT, content BLOB);
    CREATE TABLE fingerprints (segment INTEGER, schema TEXT, content BLOB);
    CREATE TABLE sensing (running REAL, labellings INTEGER, tag_key BLOB);
    CREATE TABLE slices (
        id INTEGER PRIMARY KEY, segment INTEGER, boot TEXT, offset REAL,
        start REAL, end REAL, estimate REAL, count INTEGER
    );
    CREATE INDEX slices_by_segment ON slices (segment);
    CREATE TABLE sensed (id INTEGER PRIMARY KEY, context BLOB, content BLOB);
    CREATE TABLE shopping (running REAL);
    INSERT INTO shopping VALUES (0);
    CREATE TABLE baskets (segment INTEGER, weekday INTEGER, items BLOB);
    CREATE INDEX baskets_by_segment ON baskets (segment);
    CREATE TABLE labels (
        issued INTEGER, number INTEGER, source TEXT, start REAL, end REAL, tag INTEGER, name TEXT,
        PRIMARY KEY (issued, number)
    )
    """,
)


class Store:
    def __init__(self, database: sqlite3.Connection, folder: Path | None) -> None:
        self._database, self._folder = database, folder
        self.ledger = Ledger(database)
        self.imported = ImportedRecords(database, self.ledger)
        self.sensed = SensedRecords(database, self.ledger)
        self.baskets = BasketRecords(database, self.ledger)

    @classmethod
    def create(cls, folder: Path | None, *, after_loss: bool = False) -> "Store":
        """Only enrolment and recovery create one: a missing file is never a fresh budget."""
        path = folder / FILE_NAME if folder else None
        store = cls(open_database(path, _FORMAT, create=True), folder)
        with transaction(store._database):
            store.ledger.start(after_loss=after_loss)
            store._database.execute("INSERT INTO sensing VALUES (0, 0, ?)", (os.urandom(32),))
        return store

    @classmethod
    def open(cls, folder: Path) -> "Store":
        path = folder / FILE_NAME
        try:
            if not path.exists():
                raise LedgerError("it is missing")
            store = cls(open_database(path, _FORMAT, create=False), folder)
            store.ledger.read()
        except (sqlite3.Error, CoveyError, ValueError) as error:
            if isinstance(error, LaterFormatError) or is_out_of_reach(error):
                raise LedgerError(f"cannot open the ledger {path}: {error}") from None
            raise LedgerError(
                f"the ledger {path} cannot be used: {error}. "
                "`covey device recover` starts a new one, counting old records as spent",
                lost=True,
            ) from None
        return store

    @classmethod
    def recover(cls, folder: Path) -> Path | None:
        """Start a new ledger in place of a lost one. Returns where the damaged file was put."""
        try:
            cls.open(folder).close()
        except LedgerError as error:
            if not error.lost:
                raise
        else:
            raise LedgerError(f"the ledger in {folder} is sound; there is nothing to recover")
        path, kept = folder / FILE_NAME, None
        if path.exists():
            number = len(list(folder.glob(_SET_ASIDE))) + 1
            kept = path.rename(folder / f"damaged-{number}.db")
        path.with_name(f"{FILE_NAME}-journal").unlink(missing_ok=True)
        cls.create(folder, after_loss=True).close()
        return kept

    def holding(self, task: Task) -> dict[int, Segment]:
        """The segments that offer the task something to learn from, by number."""
        segments = self.ledger.read().kept().items()
        return {n: s for n, s in segments if not {task.schema, task.feed}.isdisjoint(s.schemas)}

    def has_normal_period(self, task: Task) -> bool:
        """Follows from imports and labels alone, never from a record, so it may be told."""
        holding = self.holding(task)
        imported = any(not segment.source for segment in holding.values())
        return imported or self.sensed.has_normal_period(task, [*holding])

    def load_shuffled(self, task: Task, segments: list[int], stream: RandomStream) -> Examples:
        """Raises ValueError if what is stored does not fit the task."""
        with transaction(self._database, write=False):
            return encode_shuffled(task, list(self._chunks(task, segments, stream)), stream)

    def scores(self, model: Model) -> Floats:
        """What an anomaly model makes of the normal records. Exact, so never to be sent."""
        task, judge = model.task, Judge(model)
        with transaction(self._database, write=False):
            chunks = self._chunks(task, [*self.holding(task)], RandomStream())
            parts = [judge.verdicts(chunk.load().values)[1] for chunk in chunks]
        scores: Floats = np.nan_to_num(np.concatenate([np.empty(0, np.float32), *parts]))
        return scores

    def _chunks(self, task: Task, segments: list[int], stream: RandomStream) -> Iterator[Chunk]:
        for number in segments:
            yield from self.imported.chunks(task, number)
            yield from self.baskets.chunks(number) if task.baskets else ()
        yield from self.sensed.chunks(task, segments, stream)

    def count(self, segment: int) -> int:
        """Exact, so for the board's owner only: never to be sent."""
        return sum(kind.count(segment) for kind in (self.imported, self.sensed, self.baskets))

    def purge(self) -> int:
        """Delete every record and label, and return how many records went. Spends stay."""
        with transaction(self._database):
            entries = self.ledger.read()
            count = sum(map(self.count, entries.kept()))
            self.imported.purge()
            self.sensed.purge()
            self.baskets.purge()
            for segment in entries.kept().values():
                segment.schemas = []
            self.ledger.write(entries)
        shrink(self._database)
        for path in self._folder.glob(_SET_ASIDE) if self._folder else ():
            path.unlink()
        return count

    def close(self) -> None:
        self._database.close()
