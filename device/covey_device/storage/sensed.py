"""Records that the device gathered itself, stored a slice of time at once.

Segments open and age by a stored count of running time, so a jump of the clock changes neither.
Which slices exist, which segment they join and when they go never depend on what they hold.
"""

import functools
import sqlite3
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from covey_device.settings import RecordSettings
from covey_device.storage.labels import UNLABELLED, Labels, Rule, Rules, apply_rules
from covey_device.storage.ledger import Entries, Ledger, Segment
from covey_device.storage.selection import Chunk
from covey_models.arrays import Doubles, Integers
from covey_models.privacy.accountant import Spend
from covey_models.privacy.randomness import RandomStream
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.projection import Projection
from covey_models.tasks.schema import CART, Meanings, Task, feed_of
from covey_protocol.database import transaction
from covey_protocol.errands import Labelling

# About how many sensed records a device trains on at once, which bounds its memory.
TRAINING_RECORDS = 20_000
# A gateway chooses the task, and with it how large a record is once encoded.
_TRAINING_BYTES = 6 << 20
_SLICES_READ = 1000
# A flow's last packet may come this long before the slice in which it is stored.
_LAG_SECONDS = 120.0


@dataclass(frozen=True)
class Slice:
    """`estimate` is the noised number of records, for which its segment pays `spend` once."""

    task: Task
    start: float
    end: float
    estimate: float
    spend: Spend
    values: Doubles
    times: Doubles
    ends: NDArray[np.void] | None


class LabelMarks(NamedTuple):
    """Changes whenever the labelled records may have."""

    revision: int
    last_labelled_slice: int


class _Content(msgspec.Struct, array_like=True):
    columns: Meanings
    values: bytes


class SensedRecords:
    """Times are seconds since boot, with an `offset` to the calendar that may be mended."""

    def __init__(self, database: sqlite3.Connection, ledger: Ledger) -> None:
        self._database, self._ledger = database, ledger
        self.labels = Labels(database)

    def add(self, slices: Sequence[Slice], boot: str, offset: float, keep: RecordSettings) -> None:
        """`slices` cover the same stretch of time, one for each source."""
        database, seconds = self._database, max(each.end - each.start for each in slices)
        with transaction(database):
            entries = self._ledger.read()
            database.execute("UPDATE sensing SET running = running + ?", (seconds,))
            [(running,)] = database.execute("SELECT running FROM sensing")
            for each in slices:
                segment = _open_segment(entries, each, running, keep.segment_hours * 3600)
                self._insert(each, segment, boot, offset)
                source, start = each.task.source_name, each.start + offset - _LAG_SECONDS
                if _names(self.labels.rules(source, start).during(start, each.end + offset)):
                    entries.segments[segment].schemas = [feed_of(source)]
            self._expire(entries, running - keep.segment_hours * 3600 - keep.retention_days * 86400)
            if entries != self._ledger.read():
                self._ledger.write(entries)

    def _insert(self, each: Slice, segment: int, boot: str, offset: float) -> None:
        context = (each.times - each.start).astype("<f4").tobytes()
        if each.ends is not None:
            context += self.labels.tagger().of_ends(each.ends).tobytes()
        content = _Content(each.task.meanings, each.values.astype("<f8").tobytes())
        facts = (segment, boot, offset, each.start, each.end, each.estimate, len(each.times))
        row = self._database.execute("INSERT INTO slices VALUES (NULL,?,?,?,?,?,?,?)", facts)
        self._database.execute(
            "INSERT INTO sensed VALUES (?, ?, ?)",
            (row.lastrowid, context, zlib.compress(msgspec.msgpack.encode(content))),
        )

    def _expire(self, entries: Entries, opened_before: float) -> None:
        stored = {n for (n,) in self._database.execute("SELECT DISTINCT segment FROM slices")}
        for number in sorted(stored):
            if entries.segments[number].opened < opened_before:
                entries.forget_expired(entries.segments[number].source, stored)
                stored.remove(number)
                self._database.execute(
                    "DELETE FROM sensed WHERE id IN (SELECT id FROM slices WHERE segment = ?)",
                    (number,),
                )
                self._database.execute("DELETE FROM slices WHERE segment = ?", (number,))
                entries.segments[number].schemas = []
                # Never empty: the slices that were just added are too young to go.
                [(oldest,)] = self._database.execute("SELECT min(start + offset) FROM slices")
                self.labels.forget_before(oldest - _LAG_SECONDS)

    def label(self, labelling: Labelling) -> None:
        with transaction(self._database):
            self.labels.add(labelling)
            self._offer_labelled()

    def label_marks(self) -> LabelMarks:
        sql = (
            "SELECT coalesce(max(id), 0) FROM slices "
            "WHERE start + offset <= (SELECT max(end) FROM labels)"
        )
        return LabelMarks(self.labels.revision(), self._database.execute(sql).fetchone()[0])

    def set_offset(self, boot: str, offset: float) -> None:
        """The clock was set: all of this boot's records move with it."""
        with transaction(self._database):
            sql = "UPDATE slices SET offset = ?1 WHERE boot = ?2 AND abs(offset - ?1) > 1"
            if self._database.execute(sql, (offset, boot)).rowcount:
                self._offer_labelled()

    def _offer_labelled(self) -> None:
        entries, rules = self._ledger.read(), functools.cache(self.labels.rules)
        for number, segment in entries.kept().items():
            if segment.source not in ("", CART):
                labelled = any(self._labelled_slices(rules(segment.source), [number]))
                segment.schemas = [feed_of(segment.source)] * labelled
        self._ledger.write(entries)

    def _labelled_slices(
        self, rules: Rules, segments: Sequence[int]
    ) -> Iterator[tuple[int, float, float, list[Rule]]]:
        """Each one's id, start, estimate and labels."""
        sql = "SELECT id, start + offset, end + offset, estimate FROM slices WHERE segment = ?"
        rows = (row for n in segments for row in self._database.execute(sql, (n,)).fetchall())
        for row, start, end, estimate in rows:
            if _names(during := rules.during(start - _LAG_SECONDS, end)):
                yield row, start, estimate, during

    def has_normal_period(self, task: Task, segments: Sequence[int]) -> bool:
        slices = self._labelled_slices(self.labels.rules(task.source_name), segments)
        return any(task.class_of(name) == 0 for *_, rules in slices for name in _names(rules))

    def chunks(self, task: Task, segments: Sequence[int], stream: RandomStream) -> Iterator[Chunk]:
        """Labelled records, each kept at a rate that follows from noised counts and labels alone.

        Slices under the same classes share an allowance, so a long quiet spell cannot crowd a
        short drill out. Of many slices only some are drawn, which spares reading the whole card.
        """
        rules = self.labels.rules(task.source_name)
        allowance = min(TRAINING_RECORDS, _TRAINING_BYTES / Encoder(task).allocate(1).nbytes)
        records: dict[frozenset[str], float] = defaultdict(float)
        slices: Counter[frozenset[str]] = Counter()
        for _, _, estimate, during in self._labelled_slices(rules, segments):
            records[_names(during)] += estimate
            slices[_names(during)] += 1
        for row, start, _, during in self._labelled_slices(rules, segments):
            names = _names(during)
            rate = allowance / len(records) / max(1, records[names])
            drawn = min(1, max(rate, _SLICES_READ / slices[names]))
            if stream.uniform(1)[0] < drawn:
                labels = self._labels_of(task, row, start, during)
                usable = labels == 0 if task.kind == "anomaly" else labels != UNLABELLED
                rows = np.flatnonzero(usable & (stream.uniform(len(labels)) < rate / drawn))
                if len(rows):
                    load = functools.partial(self._load, task, row, rows, labels[rows])
                    yield Chunk(len(rows), load)

    def _labels_of(self, task: Task, row: int, start: float, rules: list[Rule]) -> Integers:
        sql = "SELECT context, count FROM sensed JOIN slices USING (id) WHERE id = ?"
        [(context, count)] = self._database.execute(sql, (row,))
        times = np.frombuffer(context, "<f4", count).astype(np.float64) + start
        tags = np.frombuffer(context, "<u4")[count:].reshape(-1, max(1, count))
        return apply_rules(rules, task, times, tags[:, :count])

    def _load(self, task: Task, row: int, rows: Integers, labels: Integers) -> Records:
        [(packed,)] = self._database.execute("SELECT content FROM sensed WHERE id = ?", (row,))
        try:
            content = msgspec.msgpack.decode(zlib.decompress(packed), type=_Content)
        except zlib.error as error:
            raise ValueError(error) from None
        values = np.frombuffer(content.values, "<f8").reshape(len(content.columns), -1)
        return Records(Projection(content.columns, task)(values[:, rows]), labels)

    def count(self, segment: int) -> int:
        sql = "SELECT coalesce(sum(count), 0) FROM slices WHERE segment = ?"
        return int(self._database.execute(sql, (segment,)).fetchone()[0])

    def purge(self) -> None:
        for table in ("sensed", "slices", "labels"):
            self._database.execute(f"DELETE FROM {table}")


def _names(rules: Sequence[Rule]) -> frozenset[str]:
    return frozenset(rule.name for rule in rules if rule.name)


def _open_segment(entries: Entries, each: Slice, running: float, span: float) -> int:
    """New records never join a segment that a run has charged, so they get a whole budget."""
    source, segments = each.task.source_name, entries.segments
    for number in reversed(range(len(segments))):
        if segments[number].source == source:
            if segments[number].spent == each.spend and running - segments[number].opened < span:
                return number
            break
    segments.append(Segment([], each.spend, source=source, opened=running))
    return len(segments) - 1
