"""What a task declares. A task is public: nothing in it may come from private records.

Tasks also arrive over the network, so every size is checked here, before anything is allocated.
"""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from covey_models.baskets.record import RECORD_WIDTH, WEEKDAYS, code_key, code_number
from covey_models.mlp import Shape
from covey_models.spelling import category_key, column_key, label_key

MAX_COLUMNS = 1024
MAX_INPUTS = 16_384
MAX_PARAMETERS = 1_000_000
MAX_CLASSES = 256
MAX_POINTS = 1024
# An anomaly task's one release holds a number for every pair of inputs.
MAX_ANOMALY_INPUTS = 1024
# So does a recommender's, for every pair of the items and categories that it covers.
MAX_ENTRIES = 500
MAX_CATALOGUE = 20_000
MAX_ROUNDS = 10_000

NORMAL, ANOMALY = "normal", "anomaly"
# The source whose baskets every recommender reads.
CART = "cart"

TaskName = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9-]{0,47}\Z")]
Text = Annotated[str, Meta(max_length=256)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
Points = Annotated[tuple[Finite, ...], Meta(max_length=1024)]
Texts = Annotated[tuple[Text, ...], Meta(max_length=1024)]
Codes = Annotated[tuple[Text, ...], Meta(max_length=MAX_CATALOGUE)]
Rounds = Annotated[int, Meta(ge=1, le=MAX_ROUNDS)]


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt key is an error, not a silent default."""


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value)).hexdigest()[:16]


def feed_of(source: str) -> str:
    return _digest(source)


def _require_distinct(what: str, keys: Iterable[str]) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"{what} {key!r} is listed twice")


class Number(Strict, frozen=True, tag="number"):
    name: Text
    range: tuple[Finite, Finite] | None = None
    log: bool = False
    centre: Finite = 0.0
    spread: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    bins: Annotated[tuple[Annotated[int, Meta(ge=1, le=1024)], ...], Meta(max_length=8)] = ()
    knots: Points = ()
    exact: Points = ()
    steps: Points = ()
    missing: Texts = ()

    def __post_init__(self) -> None:
        if self.range is None and (self.spread or self.bins or self.knots):
            raise ValueError(f"column {self.name!r} needs a range for its spread, bins or knots")
        if not (self.spread or self.bins or self.knots or self.levels):
            raise ValueError(f"column {self.name!r} needs spread, bins, knots, exact or steps")
        for key in ("range", "knots", "exact", "steps"):
            if any(low >= high for low, high in pairwise(getattr(self, key) or ())):
                raise ValueError(f"the {key} of column {self.name!r} must increase")
        if len(self.knots) == 1:
            raise ValueError(f"column {self.name!r} needs at least two knots")

    @property
    def levels(self) -> int:
        """Each exact value, each interval between steps, and one for missing."""
        return len(self.exact) + len(self.steps) + 2 if self.exact or self.steps else 0

    @property
    def inputs(self) -> int:
        binned = sum(count + 1 for count in self.bins) + len(self.knots)
        return bool(self.spread) + binned + self.levels


class Category(Strict, frozen=True, tag="category"):
    name: Text
    values: Texts

    def __post_init__(self) -> None:
        _require_distinct(f"in column {self.name!r}, value", map(category_key, self.values))

    @property
    def levels(self) -> int:
        """Each value, and one for all others."""
        return len(self.values) + 1

    @property
    def inputs(self) -> int:
        return self.levels


Column = Number | Category
# Each column's name and, for a category, the values that its indices stand for.
Meanings = list[tuple[str, list[str] | None]]


class Label(Strict, frozen=True):
    column: Text
    classes: Annotated[dict[Text, Texts], Meta(min_length=1, max_length=MAX_CLASSES)]
    normal: Text | None = None

    def __post_init__(self) -> None:
        _require_distinct("label", (key for keys in self._spellings() for key in keys))
        if self.normal is not None and self.normal not in self.classes:
            raise ValueError(f"normal = {self.normal!r} is not one of the classes")

    def _spellings(self) -> list[set[str]]:
        return [set(map(label_key, (name, *others))) for name, others in self.classes.items()]

    def class_by_key(self) -> dict[str, int]:
        return {key: index for index, keys in enumerate(self._spellings()) for key in keys}


class Network(Strict, frozen=True):
    hidden: Annotated[tuple[Annotated[int, Meta(ge=1, le=2048)], ...], Meta(max_length=8)] = ()
    skip: bool = True
    components: Annotated[int, Meta(ge=1, le=512)] = 64


class Training(Strict, frozen=True):
    """Settings of the `gradient` algorithm."""

    rounds: Rounds = 50
    learning_rate: Annotated[float, Meta(gt=0, le=10)] = 0.3
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0.0
    clip: Annotated[float, Meta(ge=1e-3, le=1e3)] = 1.0
    local_steps: Annotated[int, Meta(ge=1, le=100)] = 1


class FedAvg(Strict, frozen=True):
    """Settings of the `fedavg` algorithm. The defaults are the drone paper's, but for the clip."""

    rounds: Rounds = 10
    learning_rate: Annotated[float, Meta(gt=0, le=10)] = 0.001
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0.0
    clip: Annotated[float, Meta(ge=1e-3, le=1e3)] = 5.0
    epochs: Annotated[int, Meta(ge=1, le=100)] = 5
    batch: Annotated[int, Meta(ge=1, le=4096)] = 32


class InvoiceColumns(Strict, frozen=True):
    """Where a file of invoice lines has each thing."""

    basket: Text
    item: Text
    quantity: Text | None = None
    date: Text | None = None


class Baskets(Strict, frozen=True, dict=True):
    """What a recommender covers. Its entries are `items` (code: name), then `categories`.

    With no `columns`, a file has one basket on each line.
    """

    weekday: bool = False
    blocked: Codes = ()
    columns: InvoiceColumns | None = None
    items: Annotated[dict[Text, Text], Meta(max_length=MAX_ENTRIES)] = {}
    categories: Annotated[dict[Text, Codes], Meta(max_length=MAX_ENTRIES)] = {}

    def __post_init__(self) -> None:
        if not 2 <= len(self.names) <= MAX_ENTRIES:
            raise ValueError(f"a recommender covers 2 to {MAX_ENTRIES} items and categories")
        if len(self.items) + sum(map(len, self.categories.values())) > MAX_CATALOGUE:
            raise ValueError(f"a recommender lists at most {MAX_CATALOGUE:,} codes")
        if not all(self.categories.values()):
            raise ValueError("a category needs at least one code")
        _require_distinct("item", (code_key(code) for codes in self._members for code in codes))

    @property
    def _members(self) -> list[tuple[str, ...]]:
        return [*((code,) for code in self.items), *self.categories.values()]

    @functools.cached_property
    def codes(self) -> list[str]:
        return [*self.items, *self.categories]

    @functools.cached_property
    def names(self) -> list[str]:
        return [*self.items.values(), *self.categories]

    @functools.cached_property
    def entry_by_number(self) -> dict[float, int]:
        return {code_number(code): n for n, codes in enumerate(self._members) for code in codes}

    @functools.cached_property
    def blocked_entries(self) -> list[int]:
        blocked = set(map(code_key, self.blocked))
        return [n for n, code in enumerate(self.codes) if code_key(code) in blocked]

    @property
    def inputs(self) -> int:
        return len(self.names) + len(WEEKDAYS) * self.weekday + 1


class Task(Strict, frozen=True, dict=True):
    """An anomaly task learns from normal records alone, so it needs no label."""

    format: Literal[1]
    name: TaskName
    kind: Literal["classify", "anomaly", "recommend"]
    label: Label | None = None
    columns: Annotated[tuple[Column, ...], Meta(max_length=MAX_COLUMNS)] = ()
    crosses: Annotated[tuple[tuple[Text, Text], ...], Meta(max_length=256)] = ()
    header: Annotated[tuple[Text, ...], Meta(max_length=4 * MAX_COLUMNS)] = ()
    model: Network = Network()
    gradient: Training = Training()
    fedavg: FedAvg = FedAvg()
    source: TaskName | None = None
    baskets: Baskets | None = None

    def __post_init__(self) -> None:
        if (self.kind == "recommend") != bool(self.baskets):
            raise ValueError('kind = "recommend" and a [baskets] table go together')
        if self.baskets and (self.columns or self.label or self.source):
            raise ValueError("a recommender has no [[columns]], [label] or source")
        if not (self.columns or self.baskets):
            raise ValueError("a task needs at least one [[columns]] table")
        if self.kind == "classify" and (not self.label or len(self.label.classes) < 2):
            raise ValueError("a classifier needs a [label] with at least two classes")
        if self.kind == "anomaly" and self.label and self.label.normal is None:
            raise ValueError("an anomaly task's [label] must say which class is normal")
        _require_distinct("column", map(column_key, self.column_names(labelled=True)))
        numbers = [column for column in self.columns if isinstance(column, Number)]
        if len({point for c in numbers for point in (*c.exact, *c.steps)}) > MAX_POINTS:
            raise ValueError(f"a task has at most {MAX_POINTS:,} distinct exact values and steps")
        levelled = {column.name for column in self.columns if column.levels}
        for name in (name for cross in self.crosses for name in cross if name not in levelled):
            raise ValueError(f"a cross needs categories, exact values or steps: {name!r} has none")
        shape = self.shape
        limit = MAX_ANOMALY_INPUTS if self.kind == "anomaly" else MAX_INPUTS
        if shape.inputs > limit:
            raise ValueError(f"{shape.inputs:,} inputs is over the limit of {limit:,}")
        if shape.size > MAX_PARAMETERS:
            raise ValueError(f"{shape.size:,} parameters is over the limit of {MAX_PARAMETERS:,}")

    def column_names(self, *, labelled: bool = False) -> list[str]:
        names = [column.name for column in self.columns]
        return [*names, self.label.column] if labelled and self.label else names

    @property
    def width(self) -> int:
        """How many numbers a stored record has."""
        return RECORD_WIDTH if self.baskets else len(self.columns)

    @property
    def classes(self) -> list[str]:
        if self.label and self.kind == "classify":
            return list(self.label.classes)
        return [NORMAL, ANOMALY]

    @property
    def normal(self) -> int | None:
        """The class that raises no alert."""
        name = self.label.normal if self.label and self.kind == "classify" else NORMAL
        return None if name is None else self.classes.index(name)

    @functools.cached_property
    def _class_by_key(self) -> dict[str, int]:
        known = self.label.class_by_key() if self.label else {}
        if self.kind == "classify":
            return known if self.normal is None else {NORMAL: self.normal} | known
        normal = known[label_key(self.label.normal or "")] if self.label else None
        return {key: 0 for key, index in known.items() if index == normal} | {NORMAL: 0}

    def class_of(self, label: str) -> int | None:
        """To an anomaly task, every label but the normal one is an anomaly."""
        key = label_key(label)
        return self._class_by_key.get(key, 1 if key and self.kind == "anomaly" else None)

    @property
    def source_name(self) -> str:
        """The source on a device whose records this task reads."""
        return CART if self.baskets else self.source or self.name

    @functools.cached_property
    def shape(self) -> Shape:
        if self.baskets:
            return Shape(self.baskets.inputs, (), len(self.baskets.names), False)
        levels = {column.name: column.levels for column in self.columns}
        inputs = sum(column.inputs for column in self.columns)
        inputs += sum(math.prod(levels[name] for name in cross) for cross in self.crosses)
        if self.kind == "anomaly":
            return Shape(inputs, (), min(inputs, self.model.components), False)
        return Shape(inputs, self.model.hidden, len(self.classes), self.model.skip)

    @functools.cached_property
    def meanings(self) -> Meanings:
        return [
            (column_key(column.name), [category_key(value) for value in column.values])
            if isinstance(column, Category)
            else (column_key(column.name), None)
            for column in self.columns
        ]

    @functools.cached_property
    def schema(self) -> str:
        """Names what an imported record means. Tasks that share it can share records."""
        if self.baskets:
            return _digest((self.kind, bool(self.baskets.columns and self.baskets.columns.date)))
        label = self.label and column_key(self.label.column)
        return _digest((self.meanings, label, self.kind, sorted(self._class_by_key.items())))

    @functools.cached_property
    def feed(self) -> str:
        """Names the records of this task's source, as `schema` does imported ones."""
        return feed_of(self.source_name)

    @functools.cached_property
    def model_space(self) -> str:
        """Names what the weights mean. Peers find each other by it, so it must stay as it is."""
        if self.baskets:
            return _digest((list(map(code_key, self.baskets.codes)), self.baskets.weekday))
        # Decoded afresh, since a task built in code may have 1 where a file's has 1.0.
        columns = msgspec.convert(msgspec.to_builtins(self.columns), tuple[Column, ...])
        return _digest((self.schema, columns, self.crosses, self.model))

    def shares_model_with(self, other: "Task") -> bool:
        """Whether weights trained for one task mean the same under the other."""
        return self.model_space == other.model_space
