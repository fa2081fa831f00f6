"""A file of records, told by its content: a table, a packet capture or a flight log."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from covey_device.sources.flight.files import is_flight_log, read_flight_log
from covey_device.sources.network.files import is_capture, read_capture
from covey_device.sources.source import Observations
from covey_models.arrays import Doubles
from covey_models.errors import CoveyError
from covey_models.records import Records
from covey_models.tasks.loading import load_task
from covey_models.tasks.projection import Projection
from covey_models.tasks.schema import CART, Task

Warn = Callable[[str], None]
T = TypeVar("T")


class _Recording(NamedTuple):
    source: str
    what: str
    command: str
    is_one: Callable[[Path], bool]
    read: Callable[[Path, Warn], Iterator[Observations]]


_RECORDINGS = (
    _Recording("network", "a packet capture", "covey flows", is_capture, read_capture),
    _Recording("flight", "a flight log", "covey readings", is_flight_log, read_flight_log),
)


def _recording(path: Path) -> _Recording | None:
    return next((kind for kind in _RECORDINGS if path.is_file() and kind.is_one(path)), None)


def require_table(path: Path) -> None:
    if kind := _recording(path):
        raise CoveyError(f"{path} is {kind.what}, not a table; `{kind.command}` makes one of it")


def read_values(
    path: Path, task: Task, warn: Warn, work: Callable[[Doubles], T], *, only_normal: bool = False
) -> Iterator[T]:
    """What `work` makes of the task's columns, a batch of records at a time.

    A table gives nothing until all of it has been read, so a bad row leaves no half result.
    """
    if kind := _recording(path):
        project = Projection(load_task(kind.source).meanings, task)
        if project.lacking:
            raise CoveyError(
                f"{path} is {kind.what}, which has no {project.lacking[0]!r} for task {task.name} "
                f"to read; use a model of task {kind.source}"
            )
        for batch in kind.read(path, warn):
            for finding in batch.findings:
                warn(f"{finding.kind} at {finding.time:.3f}: {finding.note}")
            yield work(project(batch.values))
        return
    from covey_models.tables.reader import read_normal, read_through

    if only_normal:
        yield work(read_normal(path, task).values)
    else:
        yield from read_through(path, task, lambda records: work(records.values))


def task_for(task: Task, data: Path, warn: Warn) -> Task:
    """The built-in `cart` has made-up items, so for a trial on a file it takes that file's."""
    if task.name != CART or task != load_task(CART):
        return task
    from covey_models.baskets.draft import draft_recommender, usual_invoice_columns

    require_table(data)
    columns = usual_invoice_columns(data)
    draft = draft_recommender(data, columns)
    shape = f"invoice lines, by {' and '.join(columns)}" if columns else "a basket on each line"
    warn(f"Task {CART} takes its items from {data}, read as {shape}. {' '.join(draft.notes)}")
    return replace(draft.task, name=CART)


def read_labelled(path: Path, task: Task, warn: Warn) -> Records:
    """To a task with no label, every record is normal, so a recording will do."""
    if task.label or task.baskets or not _recording(path):
        from covey_models.tables.reader import read_records

        require_table(path)
        return read_records(path, task)
    batches = read_values(path, task, warn, lambda values: values)
    values = np.hstack([np.empty((len(task.columns), 0)), *batches])
    if not values.size:
        raise CoveyError(f"{path} holds no record")
    return Records(values, np.zeros(values.shape[1], np.int64))
