"""Reads a file as a task's records: all of it, or an error that names the row and the cause."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from covey_models.arrays import Doubles
from covey_models.errors import CoveyError
from covey_models.records import Records
from covey_models.spelling import column_key, label_key
from covey_models.tables.cells import cell_reader, parse_number
from covey_models.tables.engine import Meaning
from covey_models.tables.fingerprints import Fingerprints, fingerprint_rows, text_as_number
from covey_models.tables.layout import Layout, NoHeaderError, find_layout
from covey_models.tables.stream import IrregularError, stream_through
from covey_models.tables.table import Table, number_shortcut
from covey_models.tasks.schema import Column, Number, Task

T = TypeVar("T")


def locate(layout: Layout, wanted: Sequence[str]) -> list[int]:
    """The position of each wanted column."""
    keys = [column_key(name) for name in layout.names]
    uses, place = Counter(keys), {key: at for at, key in enumerate(keys)}
    absent = [name for name in wanted if column_key(name) not in place]
    if absent:
        spare = set(keys) - set(map(column_key, wanted))
        near = difflib.get_close_matches(column_key(absent[0]), spare, 1, 0.8)
        hint = f"; is it {layout.names[keys.index(near[0])]!r}?" if near else ""
        more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
        raise CoveyError(
            f"{layout.path} has no column {', '.join(map(repr, absent[:5]))}{more} "
            f"in its header{hint}"
        )
    for name in wanted:
        if uses[column_key(name)] > 1:
            raise CoveyError(f"{layout.path} has two columns named {name!r}; rename one")
    return [place[column_key(name)] for name in wanted]


def _layout(path: Path, task: Task, *, labelled: bool) -> Layout:
    wanted = task.column_names(labelled=labelled)
    try:
        return find_layout(path, wanted, task.header)
    except NoHeaderError:
        if labelled or not (task.header and task.label):
            raise
        # A file to detect on may leave the label out, even when it has no header to say so.
        return find_layout(path, wanted, [n for n in task.header if n != task.label.column])


def _find(path: Path, task: Task, *, labelled: bool) -> tuple[Layout, list[int]]:
    layout = _layout(path, task, labelled=labelled)
    return layout, locate(layout, task.column_names(labelled=labelled))


def _records(
    table: Table, positions: list[int], task: Task, *, labelled: bool
) -> tuple[Records, str]:
    """The records, and the file's decimal mark."""
    if labelled and not table.rows:
        raise CoveyError(f"{table.layout.path} has a header but no rows")
    placed = list(zip(task.columns, positions, strict=False))
    mark = table.decimal_mark([at for column, at in placed if isinstance(column, Number)])
    values = np.empty((len(placed), table.rows))
    for row, (column, at) in zip(values, placed, strict=True):
        read = cell_reader(column, mark)
        if isinstance(column, Number):
            shortcut = number_shortcut(f"c{at}", mark, column.missing)
            row[:] = table.convert(at, read, "is not a number", shortcut)
        else:
            row[:] = table.convert(at, read)
    labels = np.zeros(table.rows, np.int64)
    if labelled and task.label:
        problem = "is not a known label; correct it, or add it under [label.classes] in the task"
        labels[:] = table.convert(positions[-1], task.class_of, problem)
    return Records(values, labels), mark


def read_through(
    path: Path, task: Task, work: Callable[[Records], T], *, labelled: bool = False
) -> list[T]:
    """What `work` makes of the records, part by part. It may be given a part more than once."""
    layout, positions = _find(path, task, labelled=labelled)
    columns: list[Column | Meaning] = [*task.columns, task.class_of]

    def work_on(values: Doubles) -> T:
        labels = values[-1] if len(values) > task.width else np.zeros(values.shape[1])
        return work(Records(values[: task.width], labels.astype(np.int64)))

    try:
        return stream_through(layout, list(zip(positions, columns, strict=False)), work_on)
    except IrregularError:
        return [work(_records(Table(layout, positions), positions, task, labelled=labelled)[0])]


def read_records(path: Path, task: Task, *, labelled: bool = True) -> Records:
    """Unless `labelled`, the label column may be absent and every label reads as 0."""
    if task.baskets:
        return read_for_import(path, task)[0]
    parts = read_through(path, task, lambda part: part, labelled=labelled)
    return Records(np.hstack([p.values for p in parts]), np.hstack([p.labels for p in parts]))


def read_normal(path: Path, task: Task) -> Records:
    """Every record, but for those that the file's label column, if it has one, calls otherwise."""
    layout = _layout(path, task, labelled=False)
    labelled = bool(task.label and column_key(task.label.column) in map(column_key, layout.names))
    records = read_records(path, task, labelled=labelled)
    return records.take(np.flatnonzero(records.labels == 0))


def read_for_import(path: Path, task: Task) -> tuple[Records, Fingerprints]:
    """Labelled records, and a fingerprint of each one's whole row."""
    if task.baskets:
        from covey_models.baskets.files import read_baskets

        return read_baskets(path, task.baskets)
    layout, positions = _find(path, task, labelled=True)
    table = Table(layout)
    records, mark = _records(table, positions, task, labelled=True)

    def identify(text: str) -> float:
        number = parse_number(text.strip().removesuffix("."), mark)
        return text_as_number(label_key(text)) if number is None else number

    columns = (
        (name, table.convert(at, identify, shortcut=number_shortcut(f"c{at}", mark)))
        for at, name in enumerate(table.layout.names)
        if name
    )
    return records, fingerprint_rows(columns, table.rows)
