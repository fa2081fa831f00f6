"""Statistics of records whose sensitivity is bounded, whatever the records and weights are.

Sums are taken in float32 blocks of a fixed width and added in float64. `examples` must be in a
uniformly random order: then one more record changes at most two blocks (docs/privacy.md has the
argument), and MARGIN covers their rounding.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from covey_models.adam import Adam
from covey_models.arrays import Doubles, Floats, aligned_floats
from covey_models.mlp import Norm, Shape, Workspace, powered_norms
from covey_models.privacy.randomness import RandomStream
from covey_models.subspace import anomaly_scores, to_triangle
from covey_models.tasks.examples import Examples
from covey_models.tasks.schema import FedAvg

BLOCK = 256
# Two blocks in each of two data sets, each off by at most BLOCK² × 2⁻²⁴ clips, is 1.6%.
# The rest covers rounding in a record's norm and in the float64 total.
MARGIN = 1.02
_PROBES = 64

# How much of a record's bound in `input_moments` goes to counting it.
COUNT_WEIGHT = 0.25
SCORE_BINS = 32


@dataclass(frozen=True)
class Bounded:
    """Adding or removing one record moves `value` by at most `sensitivity` in the given norm."""

    value: Doubles
    sensitivity: float
    norm: Norm


def input_moments(examples: Examples, shape: Shape, norm: Norm) -> Bounded:
    """Each input's summed square, then the constant input's, then each class's weighted count."""
    inputs = shape.inputs
    total = np.zeros(inputs + 1)
    block = np.ones((inputs + 1, BLOCK), np.float32)
    share = (1 - COUNT_WEIGHT**norm) ** (1 / norm)
    for start in range(0, len(examples), BLOCK):
        count = examples.fill(block[:-1], start)
        np.square(block, out=block)
        factors = share / powered_norms(block, norm) ** (1 / norm)
        factors[count:] = 0
        total += block @ factors
    counts = np.bincount(examples.labels, minlength=shape.classes)
    return Bounded(np.append(total, COUNT_WEIGHT * counts), MARGIN, norm)


def second_moments(examples: Examples, inputs: int, norm: Norm) -> Bounded:
    """The sum of x·xᵀ over records scaled to unit norm, each of which then has unit norm too."""
    total, block = np.zeros((inputs, inputs)), np.empty((inputs, BLOCK), np.float32)
    for start in range(0, len(examples), BLOCK):
        examples.fill(block, start)
        units = block.astype(np.float64)
        units /= np.maximum(np.linalg.norm(units, norm, axis=0), 1e-6)
        total += units @ units.T
    return Bounded(to_triangle(total, norm), MARGIN, norm)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def score_counts(examples: Examples, shape: Shape, weights: Floats, norm: Norm) -> Bounded:
    """How many records' anomaly scores fall in each of SCORE_BINS even bins."""
    counts, block = np.zeros(SCORE_BINS), np.empty((shape.inputs, 1), np.float32)
    # One at a time, so that no record's rounding, and with it its bin, depends on its place.
    for index in range(len(examples)):
        examples.fill(block, index)
        place = float(anomaly_scores(shape, weights, block)[0]) * SCORE_BINS
        counts[min(int(place), SCORE_BINS - 1) if 0 < place < math.inf else 0] += 1
    return Bounded(counts, 1.0, norm)


@functools.lru_cache(maxsize=16)
def alike_columns(shape: Shape, norm: Norm) -> range:
    """The longest run of a block's columns in which this machine rounds exactly alike.

    BLAS adds in another order near a block's edges. With hostile weights that last bit can flip a
    record's whole gradient, so a record that a newcomer displaces must not feel the move.
    """
    stream = RandomStream()
    weights = (stream.normal(shape.size) / np.sqrt(shape.inputs + 1)).astype(np.float32)
    work = Workspace(shape, weights, BLOCK)
    differs = np.zeros(BLOCK - 1, np.bool_)
    for probe in range(_PROBES):
        work.inputs_and_constant[:] = stream.normal(shape.inputs + 1)[:, None]
        work.backward(np.full(BLOCK, probe % shape.classes))
        work.clip(1e-3, norm)
        for factor in work.factors():
            differs |= (factor[:, 1:] != factor[:, :-1]).any(axis=0)
    edges = [0, *(np.flatnonzero(differs) + 1).tolist(), BLOCK]
    return max(map(range, edges, edges[1:]), key=len)


@np.errstate(over="ignore", invalid="ignore")
def clipped_gradient(
    examples: Examples,
    shape: Shape,
    weights: Floats,
    scale: Floats,
    *,
    clip: float,
    norm: Norm,
    teacher: Floats | None = None,
    resting: tuple[int, ...] = (),
) -> Bounded:
    """The sum of every record's gradient, each clipped, with inputs multiplied by `scale`.

    The target for each `resting` class is whatever the `teacher`'s weights give it, as in Li and
    Hoiem's learning without forgetting (2016).
    """
    total = np.zeros(shape.size)
    work = Workspace(shape, weights, BLOCK)
    # Most inputs are zero, so their norm is far sooner had from the slots.
    slots = aligned_floats(len(examples.positions) + 1, BLOCK, 0)
    work.inputs_and_constant[-1] = slots[-1] = scale[-1]
    nonzero = slots, work.inputs[: len(examples.linear)]
    columns, reserved = alike_columns(shape, norm), None
    taught = None if teacher is None else Workspace(shape, teacher, BLOCK)
    rests = np.isin(np.arange(shape.classes), resting)[:, None]
    for start in range(0, len(examples), len(columns)):
        examples.fill(work.inputs, start, scale, columns, slots[:-1])
        if taught:
            taught.inputs_and_constant[:] = work.inputs_and_constant
            reserved = taught.forward() * rests
        work.backward(examples.labels[start : start + len(columns)], columns.start, reserved)
        work.clip(clip, norm, nonzero)
        total += work.sum_gradients()
    return Bounded(total, clip * MARGIN, norm)


@np.errstate(over="ignore", invalid="ignore")
def confusion_counts(examples: Examples, shape: Shape, weights: Floats, norm: Norm) -> Bounded:
    """How many records of each class are taken for each class. A record falls in one cell."""
    counts, work = np.zeros(shape.classes**2), Workspace(shape, weights, BLOCK)
    columns = alike_columns(shape, norm)
    for start in range(0, len(examples), len(columns)):
        count = examples.fill(work.inputs, start, None, columns)
        predicted = work.forward()[:, columns.start : columns.start + count].argmax(axis=0)
        cells = examples.labels[start : start + count] * shape.classes + predicted
        counts += np.bincount(cells, minlength=len(counts))
    return Bounded(counts, 1.0, norm)


def train_plainly(
    examples: Examples,
    shape: Shape,
    weights: Floats,
    settings: FedAvg,
    stream: RandomStream,
    free: Floats | float = 1.0,
) -> Floats:
    """Epochs of minibatch Adam with no privacy. The result must never leave as it is.

    `free` is zero for each weight that must stay.
    """
    trained: Floats = aligned_floats(1, shape.size, 0)[0]
    trained[:], rate = weights, settings.learning_rate * free
    work = Workspace(shape, trained, settings.batch)
    adam = Adam(shape.size)
    for _ in range(settings.epochs):
        epoch = examples.take(stream.permutation(len(examples)))
        for start in range(0, len(epoch), settings.batch):
            epoch.fill(work.inputs, start)
            work.backward(epoch.labels[start : start + settings.batch])
            adam.step(trained, work.sum_gradients(), rate, settings.weight_decay)
    return trained


@np.errstate(over="ignore", invalid="ignore")
def clipped_update(
    examples: Examples,
    shape: Shape,
    weights: Floats,
    settings: FedAvg,
    stream: RandomStream,
    norm: Norm,
) -> Bounded:
    """What local training changed, clipped. Any two data sets give results two clips apart."""
    update = train_plainly(examples, shape, weights, settings, stream).astype(np.float64) - weights
    np.nan_to_num(update, copy=False, nan=0, posinf=0, neginf=0)
    update *= settings.clip / max(float(np.linalg.norm(update, norm)), settings.clip)
    return Bounded(update, 2 * settings.clip * MARGIN, norm)
