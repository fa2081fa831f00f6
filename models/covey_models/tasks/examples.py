"""Encoded records.

Most inputs are zero, so they are kept as (position, weight) slots and spread out a block at a time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from covey_models.arrays import Floats, Integers


@dataclass(frozen=True)
class Examples:
    """One record per array column."""

    linear: Floats
    positions: NDArray[np.uint16]
    weights: Floats
    labels: Integers

    @classmethod
    def dense(cls, inputs: Floats) -> "Examples":
        count = inputs.shape[1]
        return cls(inputs, np.empty((0, count), np.uint16), inputs[:0], np.zeros(count, np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.linear, self.positions, self.weights, self.labels))

    def take(self, rows: Integers) -> "Examples":
        parts = (self.linear, self.positions, self.weights, self.labels)
        return Examples(*(part.take(rows, axis=-1) for part in parts))  # type: ignore[arg-type]

    def put(self, rows: Integers, examples: "Examples") -> None:
        for name in ("linear", "positions", "weights", "labels"):
            getattr(self, name)[..., rows] = getattr(examples, name)

    def fill(
        self,
        block: Floats,
        start: int,
        scale: Floats | None = None,
        columns: range | None = None,
        slots: Floats | None = None,
    ) -> int:
        """Write examples from `start` into `columns` of an (inputs, n) block; return how many.

        The block is contiguous in either order, and all the rest of it is zeroed. Each input is
        multiplied by its entry in `scale`, and the slots' products are also left in `slots`.
        """
        columns, linear = columns or range(block.shape[1]), len(self.linear)
        count = min(len(columns), len(self) - start)
        rows, first, last = slice(start, start + count), columns.start, columns.start + count
        cells = block.ravel("K")
        if len(block) > linear or count < block.shape[1]:
            # As bytes it is one memset, which is twice as quick.
            cells.view(np.uint8).fill(0)
        if scale is None:
            block[:linear, first:last] = self.linear[:, rows]
        else:
            np.multiply(self.linear[:, rows], scale[:linear, None], out=block[:linear, first:last])
        if len(self.positions):
            places, weights = self.positions[:, rows].astype(np.intp), self.weights[:, rows]
            if scale is not None:
                kept = None if slots is None else slots[:, first:last]
                weights = np.multiply(weights, scale.take(places), out=kept)
            down, across = (stride // block.itemsize for stride in block.strides)
            places *= down
            places += np.arange(first, last) * across
            cells[places] = weights
        return count
