"""How a peer turns several classifiers into one. It sees only noised weights and noised scores."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from covey_models.arrays import Doubles, Floats
from covey_models.learning.scoring import Accuracies
from covey_models.learning.tally import length

# An honest model may score this much lower than ours, since ours was trained on these records.
_TOLERANCE = 0.15
_CERTAINTY = 2.0
_LONGEST = 2.0
# Each longer model makes the usual one longer, until our own steps are too short to matter.
_MOST_EXCESS = 6.0
ENOUGH_FOR_A_MEDIAN = 3


def shortened(
    models: Mapping[str, Floats], own: Floats | None, excess: dict[str, float]
) -> list[Floats]:
    """A model keeps its accuracy when its weights are multiplied, and would then swamp a mean.

    `excess` adds up by how many usual lengths each maker's models have been longer than usual.
    """
    lengths = {name: length(weights) for name, weights in models.items()}
    usual = sorted(lengths.values())[(len(lengths) - 1) // 2] if models else 0.0
    if own is not None:
        # Alone, a model would set its own bound.
        usual = max(length(own), usual * (len(models) >= ENOUGH_FOR_A_MEDIAN))
    found = []
    for name, weights in models.items():
        size, before = lengths[name], excess.get(name, 0.0)
        most = usual * min(_LONGEST, 1 + _MOST_EXCESS - before)
        excess[name] = before + (min(size, most) / usual - 1 if size > usual > 0 else 0)
        found.append(weights * np.float32(most / size) if size > most else weights)
    return found


def _doubt(scores: Accuracies) -> float:
    """How far noise alone may part two scores."""
    return _CERTAINTY * math.sqrt(2) * scores.error


def are_poor(scores: Accuracies) -> np.typing.NDArray[np.bool_]:
    """Our own model comes first, and is judged like any other."""
    return scores.values < float(scores.values.max()) - _TOLERANCE - _doubt(scores)


def beat_the_first(scores: Accuracies) -> np.typing.NDArray[np.bool_]:
    return scores.values > float(scores.values[0]) + _doubt(scores)


def merge(models: Sequence[Floats], weights: Doubles) -> Floats:
    merged: Floats = np.average(models, axis=0, weights=weights).astype(np.float32)
    return merged


def consensus(models: Sequence[Floats]) -> Floats:
    """For a peer that cannot score: each weight's median, which no minority can carry away."""
    ordered = np.sort(models, axis=0)
    middle: Floats = (ordered[(len(models) - 1) // 2] + ordered[len(models) // 2]) / 2
    return middle
