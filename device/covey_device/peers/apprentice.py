"""A KERNEL's own training: the gateway's learner, fed by one device's releases."""

import random

import msgspec
import numpy as np

from covey_device.peers.turns import Turn
from covey_device.release import OwnAsk, Participation
from covey_models.arrays import Floats
from covey_models.learning.aggregate import Aggregate
from covey_models.learning.learner import Checkpoint, Learner
from covey_models.learning.packing import dequantise, pack_floats, unpack_floats
from covey_models.learning.plan import Plan
from covey_models.mlp import initial_weights

# Steps that are sized for this many do a peer no harm if it is left alone after all.
_MOST_COMPANY = 11


def new_learner(plan: Plan, circle: str, weights: Floats | None, survey: bytes) -> Learner:
    """All peers begin alike, since hidden layers that began apart cannot be averaged."""
    if weights is None:
        shape, public = plan.task.shape, random.Random(circle)
        draws = np.fromiter((public.gauss(0, 1) for _ in range(shape.size)), np.float64)
        return Learner(plan, initial_weights(shape, draws))
    learner = Learner(plan, weights, trained=True)
    learner.evidence = survey
    return learner


def take_step(learner: Learner, part: Participation, turn: Turn, company: int) -> None:
    """Steps are sized for the noise that merging with `company` others will leave."""
    release = part.release(OwnAsk(turn.run, learner.round, learner.cost, learner.query()))
    answer = dequantise(release, learner.plan.answer_size(learner.round))
    merged = 1 + min(company, _MOST_COMPANY)
    learner.step(Aggregate(answer, count=1, weight=1.0, variance=1 / merged))


def moved_to(learner: Learner, weights: Floats) -> Checkpoint:
    """The learner's state, momentum and all, at other weights for raw inputs."""
    saved, shape = learner.checkpoint(), learner.plan.task.shape
    scale = unpack_floats(saved.scale, shape.inputs + 1)
    scaled = shape.rescale_inputs(weights, np.reciprocal(scale))
    return msgspec.structs.replace(saved, weights=pack_floats(scaled))
