"""What the learner's step sizes are there to prevent."""

import numpy as np
import pytest

from covey_models.learning import queries
from covey_models.learning.aggregate import Aggregate
from covey_models.learning.learner import Learner
from covey_models.learning.packing import dequantise
from covey_models.learning.plan import Plan
from covey_models.mlp import initial_weights
from covey_models.privacy.accountant import Budget
from covey_models.privacy.mechanisms import Mechanism
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import Label, Network, Number, Task
from tests.samples import TASK, records, stream

SENSORS = Task(
    1,
    "sensors",
    "classify",
    Label("faulty", {"no": (), "yes": ()}),
    tuple(Number(f"x{number}", (-5, 5), spread=1.0, bins=(8,)) for number in range(5)),
    model=Network((16,)),
)


def readings(count, seed):
    """They follow one load, but in 15% of the rows one is off. No linear model can tell."""
    rng = np.random.default_rng(seed)
    values, faulty = (
        rng.normal(size=count) + rng.normal(0, 0.2, (5, count)),
        rng.random(count) < 0.15,
    )
    values[rng.integers(5, size=count), np.arange(count)] += faulty * rng.choice([-2, 2], count)
    return Records(values, faulty.astype(np.int64))


def steps(task, data, epsilon, seed=0, *, trained=False):
    """Yields the learner after each round."""
    plan = Plan(task, "gradient", Mechanism.GAUSSIAN, 50, Budget(epsilon).cap)
    noise, examples = stream(seed), Encoder(task).encode(data)
    start = initial_weights(task.shape, noise.normal(task.shape.size))
    learner = Learner(plan, start, trained=trained)
    while not learner.finished:
        answer = queries.answer_privately(
            learner.query(),
            task,
            examples,
            mechanism=plan.mechanism,
            cost=learner.cost,
            stream=noise,
        )
        learner.step(Aggregate(dequantise(answer, plan.answer_size(learner.round)), 1, 1, 1))
        yield learner


@pytest.mark.parametrize("seed", range(3))
def test_hidden_units_live_through_a_run_with_almost_no_noise(seed):
    *_, learner = steps(SENSORS, readings(8000, seed), 1000, seed)
    unseen, inputs = Encoder(SENSORS).encode(readings(2000, 9)), np.ones((51, 2000), np.float32)
    unseen.fill(inputs[:-1], 0)
    assert (SENSORS.shape.split(learner.weights)[0] @ inputs > 0).mean() > 0.3
    assert learner.model().evaluate(unseen).accuracy > 0.98


@pytest.mark.parametrize(("trained", "ratio"), [(False, 1.5), (True, 1)])
def test_a_new_model_takes_longer_steps_for_a_class_too_rare_to_show(trained, ratio):
    data = records(3000)
    run = steps(TASK, data.take(np.flatnonzero(data.labels < 2)), 1, trained=trained)
    next(run)
    first_steps = np.abs(TASK.shape.split(next(run).weights)[-1][:, -1])
    assert first_steps / first_steps[0] == pytest.approx([1, 1, ratio], rel=1e-3)
