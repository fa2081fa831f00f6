"""The bound on what one record can do to a peer's scores, and the rules that use them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_models.learning import merging, scoring
from covey_models.learning.packing import pack_floats
from covey_models.model import Model
from covey_models.privacy.accountant import UNITS
from covey_models.privacy.mechanisms import Mechanism
from covey_models.tasks.encoder import Encoder
from tests.samples import TASK, records

SHAPE = TASK.shape


def weights(seed, size=1.0):
    return (size * np.random.default_rng(seed).normal(size=SHAPE.size)).astype(np.float32)


@given(
    st.integers(0, 300),
    st.lists(st.sampled_from([0.0, 1.0, 1e30]), min_size=1, max_size=5),
    st.sampled_from([1, 2]),
)
def test_one_record_moves_k_scores_and_their_count_by_exactly_the_sensitivity(count, sizes, norm):
    examples = Encoder(TASK).encode(records(count + 1, count))
    models = [weights(seed, size) for seed, size in enumerate(sizes)]
    whole = scoring.hits(examples, SHAPE, models, norm)
    rest = scoring.hits(examples.take(np.arange(count)), SHAPE, models, norm)
    assert whole.sensitivity == pytest.approx((len(models) + 1) ** (1 / norm))
    assert np.linalg.norm(whole.value - rest.value, norm) == pytest.approx(whole.sensitivity)


def test_scores_with_no_noise_are_the_accuracies():
    examples, models = Encoder(TASK).encode(records(500)), [weights(1), weights(2)]
    exact = scoring.hits(examples, SHAPE, models, 2).value.astype(np.float32)
    expected = [Model(TASK, 0, pack_floats(each)).evaluate(examples).accuracy for each in models]
    assert scoring.read_hits(exact, Mechanism.GAUSSIAN, UNITS).values == pytest.approx(expected)


def test_noise_that_could_explain_a_gap_saves_a_model_from_rejection():
    values = np.array([0.9, 0.8, 0.6])
    assert merging.are_poor(scoring.Accuracies(values, 0.001)).tolist() == [False, False, True]
    assert not merging.are_poor(scoring.Accuracies(values, 0.1)).any()


@given(st.integers(1, 3), st.floats(-1e12, 1e12))
def test_no_minority_moves_the_consensus_beyond_the_honest_models(liars, size):
    honest = [weights(seed) for seed in range(liars + 1)]
    agreed = merging.consensus([*honest, *[weights(9, size)] * liars])
    assert (np.min(honest, axis=0) <= agreed).all()
    assert (agreed <= np.max(honest, axis=0)).all()
