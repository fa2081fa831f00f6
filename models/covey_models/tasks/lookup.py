"""np.interp and np.searchsorted against fixed points, several times as fast on long arrays.

A search for each value is mostly mispredicted branches. Here a table gives the answer for most
values, and NumPy is asked about the rest, so the results are NumPy's own.
"""

import functools

import numpy as np

from covey_models.arrays import Doubles, Integers

# For fewer values, one call to NumPy is quicker.
_FEWEST = 2048
_GRID_CELLS = 1 << 13
_WHOLE_NUMBERS = 1 << 10


class Polyline:
    """Through points whose `axis` rises from below zero. It is asked only between 0 and its end."""

    def __init__(self, axis: Doubles, heights: Doubles) -> None:
        self._axis, self._heights = axis, heights
        # A power of two, so that finding a value's cell rounds nothing.
        self._scale = _GRID_CELLS / 2.0 ** np.ceil(np.log2(max(axis[-1], 1)))

    @functools.cached_property
    def _pieces(self) -> tuple[Integers, Doubles, Doubles]:
        """The last piece that reaches into each cell of a grid; each piece's start and slope."""
        with np.errstate(all="ignore"):
            slopes = np.append(np.diff(self._heights) / np.diff(self._axis), 0)
        last = self._axis.searchsorted(np.arange(1, _GRID_CELLS + 1) / self._scale) - 1
        # A piece that is too steep for floats starts at infinity, which leaves it to NumPy.
        return last, np.where(np.isfinite(slopes), self._axis, np.inf), slopes

    def at(self, values: Doubles) -> Doubles:
        if values.size < _FEWEST:
            return np.interp(values, self._axis, self._heights)
        last, starts, slopes = self._pieces
        with np.errstate(invalid="ignore"):
            pieces = last.take((values * self._scale).astype(np.intp), mode="clip")
            result: Doubles = values - starts.take(pieces)
            earlier = np.flatnonzero(result < 0)
            result *= slopes.take(pieces)
        result += self._heights.take(pieces)
        result.put(earlier, np.interp(values.take(earlier), self._axis, self._heights))
        return result


class Ladder:
    """Counts the rising `edges` at or below each value. Most values are small whole numbers."""

    def __init__(self, edges: Doubles) -> None:
        self._edges = edges
        self._of_whole = edges.searchsorted(np.arange(float(_WHOLE_NUMBERS)), "right")

    def ranks(self, values: Doubles) -> Integers:
        if values.size < _FEWEST:
            return self._edges.searchsorted(values, "right")
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.intp)
        whole &= _WHOLE_NUMBERS - 1
        ranks, others = self._of_whole.take(whole), np.flatnonzero(whole != values)
        ranks.put(others, self._edges.searchsorted(values.take(others), "right"))
        return ranks
