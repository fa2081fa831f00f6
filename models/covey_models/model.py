"""A trained model. It carries its task, so detection cannot encode differently from training."""

import functools
import hashlib
from typing import Annotated

import msgspec
import numpy as np

from covey_models.arrays import Floats, Integers
from covey_models.baskets.cooccurrence import statistic_size
from covey_models.baskets.ranking import measure_hits
from covey_models.learning.packing import unpack_floats
from covey_models.learning.survey import survey_size
from covey_models.metrics import Metrics, measure
from covey_models.mlp import Workspace
from covey_models.subspace import anomaly_scores
from covey_models.tasks.examples import Examples
from covey_models.tasks.schema import Task

SCORING_BLOCK = 256
# A small model takes more records at once, as long as they stay in the cache.
_CACHED_VALUES = 1 << 16


class Model(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """`threshold` is the fleet's score for an anomaly; a device alerts by its own.

    A recommender's `evidence` is the noised sum that it was made from, for the next run to add to.
    A classifier's is its runs' `Survey`. A `withdrawn` model only tells devices to drop theirs.
    """

    task: Task
    version: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    packed_weights: bytes
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    evidence: bytes = b""
    withdrawn: bool = False

    def __post_init__(self) -> None:
        self.weights  # noqa: B018 (refuses wrong or non-finite weights at once)
        if self.evidence:
            baskets = self.task.baskets
            size = statistic_size(baskets) if baskets else survey_size(self.task.shape)
            unpack_floats(self.evidence, size)

    @functools.cached_property
    def weights(self) -> Floats:
        return unpack_floats(self.packed_weights, self.task.shape.size)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:16]

    @property
    def width(self) -> int:
        """A classifier gives a probability for each class; an anomaly detector, one score."""
        return 1 if self.task.kind == "anomaly" else self.task.shape.classes

    def outputs(self, examples: Examples) -> Floats:
        """(width, records), computed with NumPy."""
        shape = self.task.shape
        rows = max(
            SCORING_BLOCK, _CACHED_VALUES // (shape.inputs + sum(shape.hidden) + shape.classes)
        )
        work = Workspace(shape, self.weights, max(1, min(rows, len(examples))))
        result = np.empty((self.width, len(examples)), np.float32)
        for start in range(0, len(examples), rows):
            count = examples.fill(work.inputs, start)
            if self.task.kind == "anomaly":
                block = anomaly_scores(shape, self.weights, work.inputs)
            else:
                block = work.forward()
            result[:, start : start + count] = block[..., :count]
        return result

    def verdicts(self, outputs: Floats) -> tuple[Integers, Floats]:
        """Each record's class and score."""
        if self.task.kind == "anomaly":
            scores = outputs[0].clip(0, 1)
            return (scores > self.threshold).astype(np.int64), scores
        return outputs.argmax(axis=0), np.maximum.reduce(outputs)

    def evaluate(self, examples: Examples) -> Metrics:
        if self.task.baskets:
            return measure_hits(self.task.baskets, self.weights, examples)
        return measure(self.task, examples.labels, *self.verdicts(self.outputs(examples)))
