"""What a peer measures on its own records: how many there are, and how well models do on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey_models.arrays import Doubles, Floats
from covey_models.learning.bounded import Bounded, confusion_counts
from covey_models.mlp import Norm, Shape
from covey_models.privacy.mechanisms import Mechanism
from covey_models.tasks.examples import Examples


class Accuracies(NamedTuple):
    """`error` is the deviation that the noise gives each value."""

    values: Doubles
    error: float


def count(examples: Examples, norm: Norm) -> Bounded:
    return Bounded(np.array([len(examples)], np.float64), 1.0, norm)


def _sensitivity(values: int, norm: Norm) -> float:
    """A record moves each value by one, so k values move by √k in L2 and by k in L1."""
    return float(values ** (1 / norm))


def hits(examples: Examples, shape: Shape, models: Sequence[Floats], norm: Norm) -> Bounded:
    """Each model's hits less its misses, and then the number of records.

    For the same sensitivity, that has twice the signal of the hits alone.
    """
    tables = (confusion_counts(examples, shape, weights, norm).value for weights in models)
    margins = [2 * table[:: shape.classes + 1].sum() - len(examples) for table in tables]
    values = np.array([*margins, len(examples)], np.float64)
    return Bounded(values, _sensitivity(len(values), norm), norm)


def read_hits(noised: Floats, mechanism: Mechanism, cost: int) -> Accuracies:
    noise = _sensitivity(len(noised), mechanism.norm) * mechanism.deviation(cost)
    records = max(float(noised[-1]), noise)
    values = (0.5 + noised[:-1].astype(np.float64) / (2 * records)).clip(0, 1)
    return Accuracies(values, noise / (2 * records))
