"""What a device may be asked, and how each answer is computed.

A query reaches records only through `learning.bounded`, and whatever it returns is computed from
perturbed values alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from covey_models.adam import Adam
from covey_models.arrays import Doubles, Floats
from covey_models.baskets.cooccurrence import cooccurrence
from covey_models.learning import bounded, scoring
from covey_models.learning.packing import dequantise, quantise, unpack_floats
from covey_models.mlp import Norm, Shape
from covey_models.privacy.mechanisms import Mechanism
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.examples import Examples
from covey_models.tasks.schema import MAX_CLASSES, Task

# Little momentum: with few, noisy rounds an old gradient soon misleads.
BETAS = (0.7, 0.99)
SCALE_RANGE = (2.0**-10, 2.0**10)

Rate = Annotated[float, msgspec.Meta(ge=0, le=10)]


@dataclass(frozen=True)
class _Context:
    task: Task
    examples: Examples
    norm: Norm
    stream: RandomStream
    perturb: Callable[[bounded.Bounded], Doubles]


class Moments(msgspec.Struct, frozen=True, tag=True):
    """How large each input is, and how many records each class has."""

    def answer(self, context: _Context) -> Doubles:
        shape = context.task.shape
        return context.perturb(bounded.input_moments(context.examples, shape, context.norm))


class _Narrowed(msgspec.Struct, frozen=True, kw_only=True):
    """`resting` classes keep the odds of the `teacher`. A `mask` has a bit a value."""

    resting: Annotated[tuple[int, ...], msgspec.Meta(max_length=MAX_CLASSES)] = ()
    teacher: bytes = b""
    mask: bytes = b""


class Gradient(_Narrowed, frozen=True, tag=True):
    """The sum of clipped gradients at these weights, with inputs multiplied by `scale`."""

    weights: bytes
    scale: bytes

    def answer(self, context: _Context) -> Doubles:
        return self._noisy_gradient(context, dequantise(self.weights, context.task.shape.size))

    def _noisy_gradient(self, context: _Context, weights: Floats) -> Doubles:
        shape, clip = context.task.shape, context.task.gradient.clip
        scale = unpack_floats(self.scale, shape.inputs + 1)
        if not (scale == scale.clip(*SCALE_RANGE)).all():
            raise ValueError("an input's scale is out of range")
        if not set(self.resting) < set(range(shape.classes)):
            raise ValueError("the resting classes do not fit the task")
        gradient = bounded.clipped_gradient(
            context.examples,
            shape,
            weights,
            scale,
            clip=clip,
            norm=context.norm,
            teacher=dequantise(self.teacher, shape.size) if self.resting else None,
            resting=self.resting,
        )
        if self.mask:
            # Leaving values out can only shorten a record's gradient.
            gradient = replace(gradient, value=gradient.value[unpack_mask(self.mask, shape)])
        return context.perturb(gradient)


class LocalSteps(Gradient, frozen=True, tag=True):
    """The change after several private gradient steps on the device."""

    rate: Rate

    def answer(self, context: _Context) -> Doubles:
        if self.mask:
            raise ValueError("local steps take no mask")
        shape, settings = context.task.shape, context.task.gradient
        start = dequantise(self.weights, shape.size)
        weights, adam = start.copy(), Adam(shape.size, *BETAS)
        rates = layer_rates(shape, self.rate)
        for _ in range(settings.local_steps):
            gradient = self._noisy_gradient(context, weights).astype(np.float32)
            adam.step(weights, gradient, rates, settings.weight_decay)
        return (weights - start).astype(np.float64)


class Update(msgspec.Struct, frozen=True, tag=True):
    """The clipped change after plain local epochs."""

    weights: bytes

    def answer(self, context: _Context) -> Doubles:
        shape = context.task.shape
        weights = dequantise(self.weights, shape.size)
        return context.perturb(
            bounded.clipped_update(
                context.examples, shape, weights, context.task.fedavg, context.stream, context.norm
            )
        )


class Covariance(msgspec.Struct, frozen=True, tag=True):
    """How the inputs of normal records go together."""

    def answer(self, context: _Context) -> Doubles:
        inputs = context.task.shape.inputs
        return context.perturb(bounded.second_moments(context.examples, inputs, context.norm))


class Scores(msgspec.Struct, frozen=True, tag=True):
    """How normal records' anomaly scores are spread, at these weights."""

    weights: bytes

    def answer(self, context: _Context) -> Doubles:
        shape = context.task.shape
        weights = dequantise(self.weights, shape.size)
        return context.perturb(bounded.score_counts(context.examples, shape, weights, context.norm))


class Confusion(msgspec.Struct, frozen=True, tag=True):
    """How often a classifier with these weights takes each class for each."""

    weights: bytes

    def answer(self, context: _Context) -> Doubles:
        shape = context.task.shape
        weights = unpack_floats(self.weights, shape.size)
        counts = bounded.confusion_counts(context.examples, shape, weights, context.norm)
        return context.perturb(counts)


class Cooccurrence(msgspec.Struct, frozen=True, tag=True):
    """Which items are bought together."""

    def answer(self, context: _Context) -> Doubles:
        assert context.task.baskets
        return context.perturb(cooccurrence(context.examples, context.task.baskets, context.norm))


class Count(msgspec.Struct, frozen=True, tag=True):
    """How many records there are. It fits every kind of task."""

    def answer(self, context: _Context) -> Doubles:
        return context.perturb(scoring.count(context.examples, context.norm))


class Hits(msgspec.Struct, frozen=True, tag=True):
    """How well each of these classifiers does."""

    models: tuple[bytes, ...]

    def answer(self, context: _Context) -> Doubles:
        shape = context.task.shape
        models = [unpack_floats(weights, shape.size) for weights in self.models]
        return context.perturb(scoring.hits(context.examples, shape, models, context.norm))


Query = Moments | Gradient | LocalSteps | Update | Covariance | Scores | Confusion | Cooccurrence
# What a peer asks of its own records. No message can carry these two.
AnyQuery = Query | Count | Hits


def unpack_mask(mask: bytes, shape: Shape) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=shape.size).astype(np.bool_)
    if len(mask) != -(-shape.size // 8) or not bits.any():
        raise ValueError("the mask does not fit the model")
    return bits


def layer_rates(shape: Shape, rate: float) -> Floats:
    """A step size for every weight: `rate` on the path from input to output, less off it.

    Adam moves every weight about as far, and at the full rate that scrambles hidden layers.
    """
    rates = np.full(shape.size, rate, np.float32)
    if shape.hidden:
        *hidden, output = shape.split(rates)
        for matrix in hidden:
            matrix /= math.sqrt(len(matrix))
        output[:, : shape.hidden[-1]] /= math.sqrt(shape.hidden[-1])
    return rates


def _check_fits(query: AnyQuery, task: Task) -> None:
    if isinstance(query, Count):
        return
    if isinstance(query, Cooccurrence) != (task.kind == "recommend"):
        raise ValueError("the query is for another kind of task")
    if isinstance(query, Covariance | Scores) != (task.kind == "anomaly"):
        raise ValueError("the query is for another kind of task")


def exact_statistic(
    query: AnyQuery, task: Task, examples: Examples, stream: RandomStream
) -> bounded.Bounded:
    """What a one-step query would perturb, for a secure sum. It has no noise yet."""
    _check_fits(query, task)
    if isinstance(query, LocalSteps):
        raise ValueError("a secure sum takes one step")
    found: list[bounded.Bounded] = []

    def keep(statistic: bounded.Bounded) -> Doubles:
        found.append(statistic)
        return statistic.value

    answer = query.answer(_Context(task, examples, 2, stream, keep))
    if len(found) != 1 or answer is not found[0].value or found[0].norm != 2:
        raise RuntimeError("a query is not one perturbed statistic")
    return found[0]


def answer_privately(
    query: AnyQuery,
    task: Task,
    examples: Examples,
    *,
    mechanism: Mechanism,
    cost: int,
    stream: RandomStream,
) -> bytes:
    """The packed answer, at a privacy cost of at most `cost`. The caller must charge for it.

    Raises ValueError, whatever the records are, if the query does not fit the task.
    """
    _check_fits(query, task)
    steps = task.gradient.local_steps if isinstance(query, LocalSteps) else 1
    shares = [cost // steps] * steps

    def perturb(statistic: bounded.Bounded) -> Doubles:
        if statistic.norm != mechanism.norm or not shares:
            raise RuntimeError("a query asked for noise that its cost does not cover")
        return mechanism.perturb(
            statistic.value, sensitivity=statistic.sensitivity, cost=shares.pop(), stream=stream
        )

    return quantise(query.answer(_Context(task, examples, mechanism.norm, stream, perturb)))
