"""The close of a classifier's exchange: score the cluster's models and ours, reject, and merge."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from covey_models.arrays import Floats
from covey_models.learning import merging
from covey_models.learning.packing import dequantise
from covey_models.learning.scoring import Accuracies
from covey_models.mlp import Shape
from covey_protocol.messages import Offer

Scorer = Callable[[Sequence[Floats]], Accuracies]


class Outcome(NamedTuple):
    """`weights` is None if we had no model and none was any good. `accuracy` is of those merged."""

    weights: Floats | None
    rejected: list[str]
    accuracy: float | None = None
    error: float = 0.0


def unpack(offers: dict[str, Offer], shape: Shape) -> dict[str, Floats]:
    """Those that do not fit the task are left out."""
    models = {}
    for name, offer in offers.items():
        try:
            models[name] = dequantise(offer.weights, shape.size)
        except ValueError:
            continue
    return models


def conclude(
    offers: dict[str, Offer],
    own: Floats | None,
    shape: Shape,
    score: Scorer | None,
    excess: dict[str, float],
) -> Outcome:
    """With no way to `score`, this is the plain mean. `excess` is the turn's, for `shortened`."""
    offered = unpack(offers, shape)
    if own is None and len(offered) < merging.ENOUGH_FOR_A_MEDIAN:
        return Outcome(None, [name for name in offers if name not in offered])
    if not score:
        models = [*([] if own is None else [own]), *offered.values()]
        return Outcome(merging.merge(models, np.ones(len(models))), [])
    # A blank model stands in for ours, so that only one that has learned something can be taken.
    first = np.zeros(shape.size, np.float32) if own is None else own
    models = [first, *merging.shortened(offered, own, excess)]
    scores = score(models)
    kept = ~merging.are_poor(scores)
    if own is None:
        kept &= merging.beat_the_first(scores)
    good = [name for name, keep in zip(offered, kept[1:], strict=True) if keep]
    rejected = [name for name in offers if name not in good]
    if not kept.any():
        return Outcome(None, rejected)
    weights = np.maximum(scores.values, 1e-6) * kept
    accuracy = float(np.average(scores.values, weights=weights))
    return Outcome(merging.merge(models, weights), rejected, accuracy, scores.error)
