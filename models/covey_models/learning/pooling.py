"""One-release tasks among peers: each peer's noised statistic counts once, and denoising is last.

A peer pools its own releases as it makes them, so the fleet holds one piece of evidence for each
peer, however long it runs. Every piece is scaled to the same noise. All of this follows the noise,
so it costs no privacy.
"""

import math
from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from covey_models.arrays import Floats
from covey_models.learning.defence import Defence, Standing, suspects
from covey_models.learning.learner import Learner
from covey_models.learning.packing import dequantise, quantise
from covey_models.learning.plan import COVARIANCE_ROUNDS, Plan
from covey_models.learning.screening import Screen
from covey_models.learning.stakes import Volumes, stake
from covey_models.model import Model
from covey_models.privacy.accountant import UNITS
from covey_models.privacy.mechanisms import Mechanism
from covey_models.tasks.schema import Task


class Evidence(msgspec.Struct, frozen=True):
    """`strength` is its noised number of records, on the scale of `statistic`.

    An anomaly task also has a histogram of `scores`, once the peer has had a model to score with.
    """

    strength: Annotated[float, msgspec.Meta(gt=0, le=1e15)]
    statistic: bytes
    scores: bytes = b""


def one_release_plan(task: Task, mechanism: Mechanism, total_cost: int) -> Plan:
    if task.baskets:
        return Plan(task, "cooccurrence", mechanism, 1, total_cost)
    return Plan(task, "covariance", mechanism, COVARIANCE_ROUNDS, total_cost)


def common_plan(task: Task, mechanism: Mechanism) -> Plan:
    """The one whose noise all evidence has, among peers that bound records in the same norm."""
    return one_release_plan(task, mechanism if mechanism.pure else Mechanism.GAUSSIAN, UNITS)


def _gain(plan: Plan, round: int) -> float:
    common = common_plan(plan.task, plan.mechanism)
    wanted, own = (each.mechanism.deviation(each.cost(round)) for each in (common, plan))
    return wanted / own


def _rescaled(plan: Plan, round: int, release: bytes) -> Floats:
    return dequantise(release, plan.answer_size(round)) * np.float32(_gain(plan, round))


def with_release(earlier: Evidence | None, plan: Plan, release: bytes, records: float) -> Evidence:
    """Weighing each part by its strength gives the most signal for the same noise."""
    statistic, strength = _rescaled(plan, 1, release), max(records, 1) * _gain(plan, 1)
    if not earlier:
        return Evidence(strength, quantise(statistic))
    total = math.hypot(strength, earlier.strength)
    before = dequantise(earlier.statistic, len(statistic))
    statistic = statistic * (strength / total) + before * (earlier.strength / total)
    return Evidence(total, quantise(statistic), earlier.scores)


def with_scores(evidence: Evidence, plan: Plan, release: bytes) -> Evidence:
    return msgspec.structs.replace(evidence, scores=quantise(_rescaled(plan, 2, release)))


def check(evidence: Evidence, plan: Plan) -> None:
    """Raises ValueError unless it fits the task."""
    dequantise(evidence.statistic, plan.answer_size(1))
    if evidence.scores:
        dequantise(evidence.scores, plan.answer_size(2) if plan.rounds > 1 else 0)


def fit(plan: Plan, pieces: Mapping[str, Evidence], earlier: bytes) -> tuple[Model, list[str]]:
    """The model, and the peers whose evidence was not believed in full.

    It goes through the same defence and learner as a gateway's round, on top of `earlier` evidence.
    """
    learner, standing = Learner(plan, np.zeros(plan.task.shape.size, np.float32)), Standing()
    learner.evidence = earlier
    strengths = {name: pieces[name].strength for name in sorted(pieces)}
    fullness = Volumes(strengths).fullness({})
    stakes = {name: stake("signal", 1, part) for name, part in fullness.items()}
    doubted: set[str] = set()
    while not learner.finished:
        round, query = learner.round, learner.query()
        defence = Defence(plan, round, query, learner.cost, standing)
        screen = Screen(plan, round, query, defence.terms)
        for name in strengths:
            piece = pieces[name]
            if release := piece.statistic if round == 1 else piece.scores:
                screen.admit(defence.tally, name, release, stakes)
        if not defence.tally.marks:
            break
        learner.step(defence.close(stakes))
        doubted |= {suspect.name for suspect in suspects(standing)}
    return learner.model(), sorted(doubted)
