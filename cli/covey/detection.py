"""Detection with a trained model, on a file or on records in memory."""

import functools
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, overload

import numpy as np
from msgspec.structs import replace

from covey.inputs import read_values
from covey_models.arrays import Doubles, Floats, Integers
from covey_models.errors import CoveyError, shorten
from covey_models.judge import Judge
from covey_models.model import Model
from covey_models.model_file import FILE_NAME, load_model, starter_model
from covey_models.spelling import column_key
from covey_models.spreadsheet import csv_cell
from covey_models.subspace import FALSE_ALARM_RATE, threshold_for
from covey_models.tables.cells import cell_reader
from covey_models.tasks.schema import Number

_BATCH = 8192
_SCORE_STEPS = 10_000
_PLAIN_NUMBERS = frozenset({float, int})


class Detection(NamedTuple):
    prediction: str
    score: float


@dataclass(frozen=True)
class Detections(Sequence[Detection]):
    """A sequence of Detection. `indices` (into `classes`) and `scores` give it as arrays."""

    classes: list[str]
    indices: Integers
    scores: Floats

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, index: int) -> Detection: ...
    @overload
    def __getitem__(self, index: slice) -> "Detections": ...
    def __getitem__(self, index: int | slice) -> "Detection | Detections":
        if isinstance(index, slice):
            return Detections(self.classes, self.indices[index], self.scores[index])
        return Detection(self.classes[self.indices[index]], float(self.scores[index]))

    def __iter__(self) -> Iterator[Detection]:
        names = map(self.classes.__getitem__, self.indices.tolist())
        return map(Detection, names, self.scores.tolist())

    def write_csv(self, stream: BinaryIO, *, header: bool = True) -> None:
        names = np.array([f"{csv_cell(name)},".encode() for name in self.classes])
        stream.write(b"prediction,score\n" * header)
        for start in range(0, len(self), _BATCH):
            part = self[start : start + _BATCH]
            steps = np.rint(np.nan_to_num(part.scores) * _SCORE_STEPS).astype(np.int64)
            lines = np.empty(len(part), [("name", names.dtype), ("score", "S8")])
            lines["name"], lines["score"] = names.take(part.indices), _score_cells().take(steps)
            stream.write(lines.tobytes().translate(None, b"\0"))
        stream.flush()


@functools.cache
def _score_cells() -> np.typing.NDArray[np.bytes_]:
    """Every possible cell is formatted once, which is far quicker than formatting each row."""
    return np.array([b"%.4f\n" % (n / _SCORE_STEPS) for n in range(_SCORE_STEPS + 1)], "S8")


def _find_model(model: str | Path | Model) -> Model:
    if isinstance(model, Model):
        return model
    path = Path(model)
    own = path.is_file() or (path / FILE_NAME).exists()
    return (None if own else starter_model(str(model))) or load_model(path)


class Detector:
    """`model` is a model's folder or file, a starter model's name, or the `model` of a Result."""

    def __init__(
        self, model: str | Path | Model, *, warn: Callable[[str], None] = warnings.warn
    ) -> None:
        found = _find_model(model)
        if found.task.baskets:
            raise CoveyError(f"task {found.task.name} is a recommender; use `covey recommend`")
        self._judge, self._warn = Judge(found), warn
        self._task = task = self._judge.model.task
        self._readers = [functools.lru_cache(256)(cell_reader(column)) for column in task.columns]
        self._all_numbers = all(isinstance(column, Number) for column in task.columns)
        self.columns, self.classes = task.column_names(), task.classes
        self.runtime = self._judge.runtime.name

    def calibrate(self, normal: str | Path, false_alarm_rate: float = FALSE_ALARM_RATE) -> None:
        """Set an anomaly model's threshold from a file. Rows labelled otherwise are left out."""
        if self._task.kind != "anomaly":
            raise CoveyError(f"task {self._task.name} is a classifier, which has no threshold")
        if not 0 < false_alarm_rate < 1:
            raise CoveyError("a false-alarm rate is a fraction between 0 and 1")
        batches = read_values(Path(normal), self._task, self._warn, self._detect, only_normal=True)
        scores = self._joined(batches).scores
        if not len(scores):
            raise CoveyError(f"{normal} has no normal record to set a threshold from")
        threshold = threshold_for(scores, false_alarm_rate)
        self._judge = Judge(replace(self._judge.model, threshold=threshold))

    def batches(self, path: str | Path) -> Iterator[Detections]:
        """As `detect_file`, but a capture or a flight log of any size takes little memory."""
        return read_values(Path(path), self._task, self._warn, self._detect)

    def detect_file(self, path: str | Path) -> Detections:
        return self._joined(self.batches(path))

    def _joined(self, batches: Iterable[Detections]) -> Detections:
        parts = [self.detect([]), *batches]
        indices, scores = [part.indices for part in parts], [part.scores for part in parts]
        return Detections(self.classes, np.concatenate(indices), np.concatenate(scores))

    def detect(self, rows: Iterable[Mapping[str, object]]) -> Detections:
        """Each row maps column names to numbers or text. None stands for a missing value."""
        if isinstance(rows, Mapping):
            raise CoveyError("detect takes a list of rows; for one row, pass [row]")
        try:
            values = np.array([self._parse(row, n) for n, row in enumerate(rows, 1)], np.float64)
        except OverflowError:
            raise CoveyError("a row has a whole number too large for a float") from None
        return self._detect(values.reshape(-1, len(self.columns)).T)

    def _parse(self, row: Mapping[str, object], number: int) -> Sequence[object]:
        try:
            cells = [row[name] for name in self.columns]
        except (TypeError, IndexError):
            raise CoveyError(f"row {number} must map column names to values") from None
        except KeyError:
            by_key = {column_key(str(name)): cell for name, cell in row.items()}
            for name in (name for name in self.columns if column_key(name) not in by_key):
                raise CoveyError(f"row {number} has no column {name!r}") from None
            cells = [by_key[column_key(name)] for name in self.columns]
        if self._all_numbers and _PLAIN_NUMBERS.issuperset(map(type, cells)):
            return cells
        values = []
        for cell, column, read in zip(cells, self._task.columns, self._readers, strict=True):
            if isinstance(column, Number) and isinstance(cell, float | int | numbers.Real):
                values.append(float(cell))
            elif (value := read("" if cell is None else str(cell))) is not None:
                values.append(value)
            else:
                raise CoveyError(
                    f"row {number}, column {column.name!r}: {shorten(str(cell))} is not a number"
                )
        return values

    def _detect(self, values: Doubles) -> Detections:
        return Detections(self.classes, *self._judge.verdicts(values))
