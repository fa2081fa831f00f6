"""Array types by the names used throughout, and buffers for the inner loops."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

_FLOATS_A_LINE = 16


def aligned_floats(rows: int, columns: int, value: float) -> Floats:
    """A matrix that starts on a cache line. NumPy's own may not, and wide loads then cross two."""
    spare = np.full(rows * columns + _FLOATS_A_LINE, value, np.float32)
    start = -spare.__array_interface__["data"][0] // spare.itemsize % _FLOATS_A_LINE
    return spare[start : start + rows * columns].reshape(rows, columns)
