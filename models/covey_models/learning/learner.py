"""The learner: it poses each round's query and turns the noisy total into the next weights.

It sees perturbed values only, so nothing that it does or adapts to costs privacy.
"""

import math
from dataclasses import replace

import msgspec
import numpy as np

from covey_models.adam import Adam
from covey_models.arrays import Doubles, Floats
from covey_models.baskets.cooccurrence import as_evidence, pool
from covey_models.baskets.denoising import fit_recommender
from covey_models.learning import queries
from covey_models.learning.aggregate import Aggregate
from covey_models.learning.bounded import COUNT_WEIGHT, MARGIN
from covey_models.learning.pace import Pace
from covey_models.learning.packing import pack_floats, quantise, unpack_floats
from covey_models.learning.plan import Plan
from covey_models.learning.survey import Survey
from covey_models.metrics import Metrics, estimate
from covey_models.model import Model
from covey_models.subspace import fit_subspace
from covey_models.tasks.encoder import Encoder

# Noisy counts cannot place a threshold much further out than this.
FLEET_FALSE_ALARM_RATE = 0.05

# A model that has already learned is refined, not shaken up: a run moves it by about the root of
# its part in all the information. One of unknown origin counts for this many runs.
_RUNS_IN_A_STRANGER = 3
# More rounds than this take smaller steps, to go no further in all.
_REFINING_ROUNDS = 12
# Little pulls back what noise does to a resting class, so steps are smaller while one rests.
_RATE_WHILE_RESTING = 0.5
_LARGEST_WEIGHT = 1e6
# Signal-to-noise ratios from which bins count in full, and from which steps are full-sized.
_RATIO_FOR_DETAIL = 100.0
_RATIO_FOR_FULL_RATE = 300.0
# Short memories: the first rounds' huge gradients must neither carry on nor damp the later ones.
_BETAS = (0.5, 0.9)
# Few inputs are negative, so Adam's first steps push all of a hidden unit's weights one way, and it
# dies. A new model's hidden layers come up to speed over this part of the run.
_WARM_UP = 0.2
# The first rounds push down a class too rare to show in round 0. It needs longer steps to return.
_RATE_OF_RARE_CLASSES = 1.5


class Checkpoint(msgspec.Struct, frozen=True):
    round: int
    weights: bytes
    scale: bytes
    moments: bytes
    rate: float
    trained: bool
    threshold: float
    evidence: bytes
    pace: Pace
    resting: tuple[int, ...]
    teacher: bytes
    offsets: bytes
    evaluation: Metrics | None


class Learner:
    """`weights` act on raw inputs until round 0 has set the scale, and on scaled ones after."""

    def __init__(self, plan: Plan, weights: Floats, *, trained: bool = False) -> None:
        self.plan = plan
        self.round = plan.first_round
        self._shape = plan.task.shape
        self._weights = weights.copy()
        self._trained = trained
        self._scale = np.ones(self._shape.inputs + 1, np.float32)
        self._adam = Adam(self._shape.size, *_BETAS)
        self._rate = plan.task.gradient.learning_rate
        self._threshold = 1.0
        # What earlier runs released of their records; this run adds to it.
        self.evidence = b""
        self.pace = Pace(plan.rounds)
        # Classes that the model knows and these records lack. They keep the odds that it gave them.
        self.resting: tuple[int, ...] = ()
        self._teacher = b""
        self._offsets = np.zeros(self._shape.classes, np.float32)
        self.evaluation: Metrics | None = None

    @property
    def finished(self) -> bool:
        return self.round > self.plan.last_round

    @property
    def cost(self) -> int:
        return self.pace.cost(self.plan, self.round)

    @property
    def weights(self) -> Floats:
        """The model so far, for raw inputs."""
        return self._shape.rescale_inputs(self._weights, self._scale)

    def model(self, version: int = 0) -> Model:
        weights = pack_floats(self.weights)
        return Model(self.plan.task, version, weights, self._threshold, self.evidence)

    def query(self) -> queries.Query:
        if self.plan.algorithm == "cooccurrence":
            return queries.Cooccurrence()
        if self.plan.algorithm == "covariance":
            weights = quantise(self._weights)
            return queries.Covariance() if self.round == 1 else queries.Scores(weights)
        if self.round == 0:
            return queries.Moments()
        if self.round > self.plan.rounds:
            return queries.Confusion(pack_floats(self.weights))
        weights, scale = self._packed(), pack_floats(self._scale)
        resting, teacher = self.resting, self._teacher
        if self.plan.algorithm == "fedavg":
            return queries.Update(weights)
        if self.plan.steps(self.round) > 1:
            return queries.LocalSteps(
                weights, scale, self._decayed_rate(), resting=resting, teacher=teacher
            )
        return queries.Gradient(weights, scale, resting=resting, teacher=teacher, mask=self._mask())

    def _mask(self) -> bytes:
        if self.plan.density == 1:
            return b""
        survey = Survey.from_bytes(self.evidence, self._shape)
        return survey.mask(self._shape, self.plan.answer_size(self.round))

    def step(self, aggregate: Aggregate) -> None:
        plan, cost, total = self.plan, self.cost, aggregate.total
        # Of each value in the total, for a sensitivity of 1.
        noise = plan.mechanism.deviation(cost) * math.sqrt(aggregate.variance)
        if plan.algorithm == "covariance":
            self._fit_anomalies(total.astype(np.float64), noise)
        elif plan.algorithm == "cooccurrence":
            self._fit_baskets(total.astype(np.float64), noise)
        elif self.round == 0:
            self._precondition(total.astype(np.float64), noise)
        elif self.round > plan.rounds:
            self.evaluation = estimate(plan.task, total.astype(np.float64), noise)
        elif plan.algorithm == "fedavg" or plan.steps(self.round) > 1:
            self._move_to(self._weights + total / np.float32(aggregate.weight))
        else:
            self._descend(total / np.float32(aggregate.weight), noise / aggregate.weight)
        self.pace.paid += cost * (1 <= self.round <= plan.rounds)
        # Keeps the next query within what devices accept, whatever one of them has sent.
        self._weights.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT, out=self._weights)
        self.round += 1
        if self.round > self.pace.last:
            self.round = max(self.round, plan.rounds + 1 if self.pace.paid else plan.last_round + 1)

    def _fit_anomalies(self, total: Doubles, noise: float) -> None:
        if self.round == 1:
            norm = self.plan.mechanism.norm
            self._weights = fit_subspace(self._shape, total, MARGIN * noise, norm)
            return
        # The most that lie below each edge so far, which irons the noise's dips out.
        below = np.maximum.accumulate(np.append(0, total.cumsum()))
        wanted = (1 - FLEET_FALSE_ALARM_RATE) * total.sum()
        if wanted > 0:
            self._threshold = float(np.interp(wanted, below, np.linspace(0, 1, len(below))))

    def _fit_baskets(self, total: Doubles, noise: float) -> None:
        assert self.plan.task.baskets
        evidence = as_evidence(total, noise)
        if self.evidence:
            evidence = pool(unpack_floats(self.evidence, len(total)).astype(np.float64), evidence)
        self.evidence = pack_floats(evidence.astype(np.float32))
        self._weights = fit_recommender(evidence, self.plan.task.baskets)

    def _decayed_rate(self) -> float:
        return self._rate * self.pace.rate(self.plan, self.round)

    def _descend(self, sent: Floats, noise: float) -> None:
        shape, settings = self._shape, self.plan.task.gradient
        gradient, trained = sent, np.ones(shape.size, np.bool_)
        if mask := self._mask():
            gradient, trained = np.zeros(shape.size, np.float32), queries.unpack_mask(mask, shape)
            gradient[trained] = sent
        # Softmax errors sum to zero over the classes, so what does not is noise.
        output = shape.split(gradient)[-1]
        output -= output.mean(axis=0)
        values = len(sent) - output.shape[1] * self.plan.density
        noise *= MARGIN * settings.clip
        self.pace.observe(self.plan, self.round, gradient, noise, max(1, round(values)))
        weights = self._weights.copy()
        self._adam.step(weights, gradient, self._rates() * trained, settings.weight_decay)
        self._move_to(weights)

    def _rates(self) -> Floats:
        rates = queries.layer_rates(self._shape, self._decayed_rate())
        if not self._trained:
            *hidden, output = self._shape.split(rates)
            for layer in hidden:
                layer *= min(1, self.round / (_WARM_UP * self.plan.rounds)) ** 2
            shown = Survey.from_bytes(self.evidence, self._shape).peaks > 0
            if shown.any():
                output[~shown] *= _RATE_OF_RARE_CLASSES
        return rates

    def _move_to(self, weights: Floats) -> None:
        """Hidden layers stay while a class rests, since no record holds its features in place."""
        if self.resting:
            self._shape.split(self._weights)[-1][:] = self._shape.split(weights)[-1]
        else:
            self._weights = weights

    def _packed(self) -> bytes:
        """The weights that devices train at."""
        adjusted = self._weights.copy()
        self._shape.split(adjusted)[-1][:, -1] += self._offsets
        return quantise(adjusted)

    def _precondition(self, total: Doubles, noise: float) -> None:
        plan, shape = self.plan, self._shape
        records = max(total[shape.inputs + 1 :].sum(), noise) / COUNT_WEIGHT
        round_noise = noise * plan.mechanism.deviation(plan.cost(1))
        run_noise = round_noise / plan.mechanism.deviation(plan.cost(0)) / math.sqrt(plan.rounds)
        ratio = records / (run_noise * math.sqrt(shape.inputs * shape.classes))
        survey, offsets = Survey.of(shape, total, noise, ratio**2), np.zeros(shape.classes)
        if self.evidence:
            earlier = Survey.from_bytes(self.evidence, shape)
            self.resting, offsets = survey.lacks(earlier), survey.offsets(earlier)
            gone = survey.surely_lacks(earlier)
            survey, offsets[list(self.resting)] = survey.after(earlier), 0
            # With no two classes to tell apart, training could only wear the model down.
            if gone and np.count_nonzero(survey.peaks) - len(gone) < 2:
                self.pace.last = 0
        elif self._trained:
            survey = replace(survey, information=(1 + _RUNS_IN_A_STRANGER) * ratio**2)
        self.evidence = survey.to_bytes()

        emphasis = np.ones(shape.inputs + 1)
        emphasis[:-1][Encoder(plan.task).detail()] = min(1, ratio / _RATIO_FOR_DETAIL)
        self._scale = np.clip(survey.scale(emphasis), *queries.SCALE_RANGE).astype(np.float32)
        # Only the last layer of a plain stack has a constant input that is not scaled.
        constant = self._scale[-1] if shape.skips or not shape.hidden else 1
        self._offsets = (offsets / constant).astype(np.float32)
        self._rate *= math.sqrt(min(1, ratio / _RATIO_FOR_FULL_RATE))
        self._rate *= _RATE_WHILE_RESTING if self.resting else 1
        if self._trained:
            part = ratio**2 / survey.information
            self._rate *= math.sqrt(part * min(1, _REFINING_ROUNDS / plan.rounds))
            self._weights = shape.rescale_inputs(self._weights, np.reciprocal(self._scale))
        self._teacher = self._packed() if self.resting else b""

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.round,
            pack_floats(self._weights),
            pack_floats(self._scale),
            pack_floats(self._adam.moments),
            self._rate,
            self._trained,
            self._threshold,
            self.evidence,
            self.pace,
            self.resting,
            self._teacher,
            pack_floats(self._offsets),
            self.evaluation,
        )

    @classmethod
    def restore(cls, plan: Plan, saved: Checkpoint) -> "Learner":
        size = plan.task.shape.size
        learner = cls(plan, unpack_floats(saved.weights, size), trained=saved.trained)
        learner.round, learner._rate, learner._threshold = saved.round, saved.rate, saved.threshold
        learner.evidence, learner.pace = saved.evidence, saved.pace
        learner.resting, learner.evaluation = saved.resting, saved.evaluation
        learner._teacher = saved.teacher
        learner._offsets = unpack_floats(saved.offsets, len(learner._offsets))
        learner._scale = unpack_floats(saved.scale, len(learner._scale))
        learner._adam.moments[:] = unpack_floats(saved.moments, 2 * size).reshape(2, size)
        learner._adam.steps = max(0, saved.round - 1)
        return learner
