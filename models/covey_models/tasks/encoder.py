"""Turns records into model inputs, the same way for training and for detection.

A record's inputs depend on that record and the public task alone. They are always finite.
Each step treats all columns at once, so that a single record costs a few dozen array operations.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey_models.arrays import Doubles, Integers
from covey_models.baskets.inputs import BasketInputs
from covey_models.records import Records
from covey_models.tasks.examples import Examples
from covey_models.tasks.lookup import Ladder, Polyline
from covey_models.tasks.schema import Category, Column, Number, Task

# Keeps one far-off value from drowning the rest of its record.
_MAX_SPREADS = 8.0
# The last knot lies just short of its place, so that every value has a knot above it.
_JUST_SHORT = 2.0**-30
# Keeps the working arrays in the cache.
_CELLS_AT_ONCE = 1 << 15

Allocator = Callable[[tuple[int, ...], type], NDArray[Any]]


def warp(values: Doubles, log: bool) -> Doubles:
    return np.copysign(np.log1p(np.abs(values)), values) if log else values


def _column(values: object, kind: type = np.float64) -> NDArray[Any]:
    return np.array(values, kind).reshape(-1, 1)


def _knot_sets(column: Number, ends: Doubles) -> list[tuple[Doubles, Doubles]]:
    """Knots, and each one's place among its set's inputs. Even bins need only their two ends."""
    sets = [(ends, np.array([0.0, count])) for count in column.bins]
    if column.knots:
        knots = warp(np.array(column.knots, np.float64), column.log)
        sets.append((knots, np.arange(len(knots), dtype=np.float64)))
    return sets


def _distinct(values: ArrayLike) -> Doubles:
    """As np.unique, whose imports and sorting code would cost an agent over a megabyte."""
    given = np.asarray(values, np.float64)
    missing = np.isnan(given)
    return np.array([*sorted(set(given[~missing].tolist())), *given[missing][:1]])


class _Curves:
    """Linear terms and bins. Bins are piecewise linear, so one interpolation along a shared axis
    gives them all: each set has a unit stretch of it, onto which its column's range is mapped.
    """

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def __init__(self, task: Task) -> None:
        ranged = [(n, c) for n, c in enumerate(task.columns) if isinstance(c, Number) and c.range]
        ends = {n: warp(np.array(c.range, np.float64), c.log) for n, c in ranged}
        spread = [(index, column) for index, column in ranged if column.spread]
        self.linear, self.owners = len(spread), [index for index, _ in spread]
        curves: list[tuple[int, Doubles, Doubles]] = []
        starts = []
        for index, column in ranged:
            for knots, places in _knot_sets(column, ends[index]):
                inputs = int(places[-1]) + 1
                places[-1] -= _JUST_SHORT
                points = _distinct([*ends[index], *knots.clip(*ends[index])])
                within = np.nan_to_num(np.interp(points, knots, places)).clip(0, places[-1])
                curves.append((index, points, len(self.owners) + within))
                starts.append(len(self.owners))
                self.owners += [index] * inputs
        self.sets = len(starts)
        self._when_missing = _column(starts)

        ranged.sort(key=lambda pair: not pair[1].log)
        self._read = np.array([index for index, _ in ranged], np.intp)
        self._logs = sum(column.log for _, column in ranged)
        self._low, self._high = np.array([c.range for _, c in ranged]).reshape(-1, 2).T[..., None]
        self._signed = bool((self._low[: self._logs] < 0).any())
        row_of = {index: row for row, index in enumerate(self._read)}
        owners = [index for index, _, _ in curves]
        widths = {index: max(high - low, 1e-300) for index, (low, high) in ends.items()}
        # A term, and a place on a stretch, are both (x − origin) / width.
        self._rows = np.array([row_of[n] for n in (*self.owners[: self.linear], *owners)], np.intp)
        self._origin = _column([c.centre for _, c in spread] + [ends[n][0] for n in owners])
        self._width = _column([c.spread for _, c in spread] + [widths[n] for n in owners])
        self._above = _MAX_SPREADS * self._width[: self.linear]
        self._below = -self._above
        self._offsets = _column(2 * np.arange(len(curves)))
        axis, heights = [np.array([-1.0])], [np.zeros(1)]
        for number, (index, points, values) in enumerate(curves):
            # Level shoulders keep a rounding error from reaching the next curve.
            stretch = (points - ends[index][0]) / widths[index]
            axis.append(2 * number + np.array([-0.25, *stretch, 1.25]))
            heights.append(np.pad(values, 1, "edge"))
        self._places = Polyline(np.concatenate(axis), np.concatenate(heights))

    def write(self, values: Doubles, examples: Examples, rows: slice) -> None:
        cells = values.take(self._read, axis=0)
        np.minimum(np.maximum(cells, self._low, out=cells), self._high, out=cells)
        logs = cells[: self._logs]
        if self._signed:
            logs[:] = warp(logs, True)
        elif self._logs:
            np.log1p(logs, out=logs)
        cells = cells.take(self._rows, axis=0)
        cells -= self._origin
        linear, sets = self.linear, self.sets
        if linear:
            # Bounded before the division, which a task could otherwise make overflow.
            terms = cells[:linear]
            np.minimum(np.maximum(terms, self._below, out=terms), self._above, out=terms)
            np.copyto(terms, 0, where=np.isnan(terms))
        cells /= self._width
        examples.linear[:, rows] = cells[:linear]
        cells = cells[linear:]
        cells += self._offsets
        places = self._places.at(cells)
        # A task can make a slope overflow, and one infinite input would show through any noise.
        known = np.isfinite(places)
        np.copyto(places, self._when_missing, where=~known)
        lower = np.floor(places)
        places -= lower
        examples.positions[:sets, rows] = lower
        examples.weights[sets : 2 * sets, rows] = places
        np.add(examples.positions[:sets, rows], 1, out=examples.positions[sets : 2 * sets, rows])
        examples.weights[:sets, rows] = np.subtract(known, places, out=places)


def _level(column: Column, values: Doubles) -> Integers:
    if isinstance(column, Category):
        known = (values >= 0) & (values < column.levels)
        return np.where(known, values, column.levels - 1).astype(np.int64)
    level = len(column.exact) + np.searchsorted(column.steps, values, side="right")
    if column.exact:
        nearest = np.searchsorted(column.exact[:-1], values)
        level = np.where(np.take(column.exact, nearest) == values, nearest, level)
    return np.where(np.isnan(values), column.levels - 1, level)


class _Levels:
    """A level is constant between edges, so one search among all edges and a table give it."""

    def __init__(self, task: Task, first_slot: int, first_position: int) -> None:
        levelled = {c.name: (n, c) for n, c in enumerate(task.columns) if c.levels}
        edges = [np.array([np.nan])]
        for _, column in levelled.values():
            if isinstance(column, Category):
                edges.append(np.arange(column.levels + 1.0))
            else:
                exact = np.array(column.exact, np.float64)
                edges += [exact, np.nextafter(exact, np.inf), np.array(column.steps, np.float64)]
        rising = _distinct(np.concatenate(edges))
        self._ladder, samples = Ladder(rising), np.append(-np.inf, rising)
        # Each row of the table adds to a slot's position: a column alone, or half of a cross.
        alone, firsts, seconds = [], [], []
        self.owners: list[tuple[int, int]] = []
        for index, column in levelled.values():
            alone.append((index, first_position + len(self.owners) + _level(column, samples)))
            self.owners += [(index, index)] * column.levels
        for (a, first), (b, second) in ([levelled[n] for n in cross] for cross in task.crosses):
            start = first_position + len(self.owners)
            firsts.append((a, start + second.levels * _level(first, samples)))
            seconds.append((b, _level(second, samples)))
            self.owners += [(a, b)] * (first.levels * second.levels)
        table = [*alone, *firsts, *seconds]
        self.slots, self._crosses = len(alone) + len(firsts), len(firsts)
        self._first_slot = first_slot
        self._read = np.array([index for index, _ in table], np.intp)
        self._table = np.array([row for _, row in table], np.uint16).ravel()
        self._offsets = _column(len(samples) * np.arange(len(table)), np.intp)

    def write(self, values: Doubles, examples: Examples, rows: slice) -> None:
        ranks = self._ladder.ranks(values.take(self._read, axis=0))
        ranks += self._offsets
        positions = self._table.take(ranks)
        if self._crosses:
            positions[self.slots - self._crosses : self.slots] += positions[self.slots :]
        examples.positions[self._first_slot :, rows] = positions[: self.slots]
        examples.weights[self._first_slot :, rows] = 1


class Encoder:
    """Inputs lie in this order: linear terms, interpolated bins, levels, crosses."""

    def __init__(self, task: Task) -> None:
        self._columns = task.width
        curves = self._curves = _Curves(task)
        levels = _Levels(task, 2 * curves.sets, len(curves.owners))
        self._slots = 2 * curves.sets + levels.slots
        self._parts: list[_Curves | _Levels | BasketInputs]
        self._parts = [part for part in (curves, levels) if part.owners]
        if task.baskets:
            self._slots, self._parts = task.width, [BasketInputs(task.baskets)]
        self._owners = np.array([(index, index) for index in curves.owners] + levels.owners)
        self._step = max(1, _CELLS_AT_ONCE // self._columns)

    def inputs_of(self, column: int) -> NDArray[np.bool_]:
        """Marks the inputs that depend on a column."""
        marks: NDArray[np.bool_] = np.logical_or.reduce(self._owners == column, axis=1)
        return marks

    def detail(self) -> NDArray[np.bool_]:
        """Marks the bins that only refine a linear term, which a small fleet is better without."""
        linear, owners = self._curves.linear, self._curves.owners
        marks = np.zeros(len(self._owners), np.bool_)
        marks[linear : len(owners)] = np.isin(owners[linear:], owners[:linear])
        return marks

    def allocate(
        self, count: int, labels: Integers | None = None, empty: Allocator = np.empty
    ) -> Examples:
        return Examples(
            empty((self._curves.linear, count), np.float32),
            empty((self._slots, count), np.uint16),
            empty((self._slots, count), np.float32),
            empty((count,), np.int64) if labels is None else labels,
        )

    def encode(self, records: Records) -> Examples:
        values, count = records.values, len(records)
        examples = self.allocate(count, records.labels)
        for start in range(0, count, self._step):
            rows = slice(start, start + self._step)
            for part in self._parts:
                part.write(values[:, rows], examples, rows)
        return examples
