"""The fast gradient against slow references, and the bound on one record's influence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_models.adam import Adam
from covey_models.learning import bounded
from covey_models.mlp import Shape, Workspace
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import FedAvg
from tests.samples import TASK, records, stream

ENCODER = Encoder(TASK)
INPUTS = TASK.shape.inputs
SHAPES = [
    Shape(INPUTS, hidden, 3, skip)
    for hidden, skip in [
        ((), True),
        ((5,), True),
        ((5,), False),
        ((7, 4), True),
        ((128, 128), False),
    ]
]


def dense(examples):
    block = np.empty((INPUTS, len(examples)), np.float32)
    examples.fill(block, 0)
    return np.vstack([block, np.ones(len(examples))])


def loss(shape, weights, inputs, label):
    """One record's loss, written from the definition. It accepts complex weights."""
    *hidden, output = shape.split(weights)
    flow = inputs
    for matrix in hidden:
        before = matrix @ flow
        flow = np.append(before * (before.real > 0), 1)
    logits = output @ (np.append(flow[:-1], inputs) if shape.skips else flow)
    return np.log(np.exp(logits).sum()) - logits[label]


def reference_gradient(shape, weights, inputs, label):
    """By complex-step differentiation, which shares nothing with back-propagation."""
    probes = weights + 1e-20j * np.eye(len(weights))
    return np.array([loss(shape, probe, inputs, label).imag * 1e20 for probe in probes])


def random_weights(shape, size=0.3, seed=0):
    return np.random.default_rng(seed).normal(0, size, shape.size).astype(np.float32)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("shape", SHAPES[:4])
def test_gradient_matches_a_per_record_reference(shape, norm):
    examples, weights = ENCODER.encode(records(9)), random_weights(shape)
    scale = np.linspace(0.5, 1.5, INPUTS + 1, dtype=np.float32)
    each = [
        reference_gradient(shape, weights, inputs * scale, label)
        for inputs, label in zip(dense(examples).T, examples.labels, strict=True)
    ]
    sizes = np.linalg.norm(each, norm, axis=1)
    clip = float(np.median(sizes))
    expected = (each * np.minimum(1, clip / sizes)[:, None]).sum(axis=0)
    found = bounded.clipped_gradient(examples, shape, weights, scale, clip=clip, norm=norm)
    np.testing.assert_allclose(found.value, expected, atol=1e-5)


def test_a_narrow_layer_on_many_inputs_sums_its_outer_products():
    shape, rng = Shape(418, (), 6, True), np.random.default_rng(0)
    work = Workspace(shape, random_weights(shape), 40)
    work.inputs[:] = rng.normal(size=work.inputs.shape)
    work.backward(rng.integers(6, size=40))
    expected = np.einsum("or,ir->oi", *work.factors(), dtype=float)
    np.testing.assert_allclose(work.sum_gradients(), expected.ravel(), atol=1e-4)


def test_the_papers_network_over_several_blocks_matches_directional_derivatives():
    shape, examples = SHAPES[4], ENCODER.encode(records(2 * bounded.BLOCK + 7))
    assert Shape(64, (128, 128), 6, False).size == 25_606
    weights, ones = random_weights(shape, 0.1), np.ones(INPUTS + 1, np.float32)
    found = bounded.clipped_gradient(examples, shape, weights, ones, clip=1e3, norm=2).value
    for seed in (1, 2, 3):
        direction = random_weights(shape, 1, seed).astype(float)
        probe = weights + 1e-20j * direction
        pairs = zip(dense(examples).T, examples.labels, strict=True)
        expected = sum(loss(shape, probe, x, y).imag for x, y in pairs) * 1e20
        assert found @ direction == pytest.approx(expected, rel=1e-4)


@given(
    shape=st.sampled_from(SHAPES),
    norm=st.sampled_from([1, 2]),
    count=st.sampled_from([0, 1, 255, 256, 700]),
    values=st.lists(st.floats(), min_size=3, max_size=3),
    label=st.integers(0, 2),
    place=st.floats(0, 1),
    weight_size=st.sampled_from([0, 1e-20, 0.3, 30, 1e9, 1e14]),
    input_size=st.sampled_from([0, 1e-25, 1, 1e3, 1e19, 3e38]),
    clip=st.sampled_from([1e-3, 1, 1e3]),
)
def test_no_record_moves_a_sum_by_more_than_its_sensitivity(
    shape, norm, count, values, label, place, weight_size, input_size, clip
):
    without = records(count)
    joined = Records(np.c_[without.values, values], np.append(without.labels, label))
    # As in a shuffle: the newcomer takes any place, and that place's record goes last.
    order, index = np.arange(count + 1), round(place * count)
    order[[index, count]] = count, index
    neighbours = ENCODER.encode(without), ENCODER.encode(joined.take(order))
    weights, scale = random_weights(shape, weight_size), np.full(INPUTS + 1, input_size, np.float32)
    settings = FedAvg(clip=clip, epochs=1, batch=256, learning_rate=10)
    for statistic in (
        lambda data: bounded.clipped_gradient(data, shape, weights, scale, clip=clip, norm=norm),
        lambda data: bounded.clipped_gradient(
            data,
            shape,
            weights,
            scale,
            clip=clip,
            norm=norm,
            teacher=weights[::-1].copy(),
            resting=(1,),
        ),
        lambda data: bounded.input_moments(data, shape, norm),
        lambda data: bounded.confusion_counts(data, shape, weights, norm),
        lambda data: bounded.clipped_update(data, shape, weights, settings, stream(), norm),
    ):
        before, after = map(statistic, neighbours)
        assert before.sensitivity == after.sensitivity
        assert np.linalg.norm(after.value - before.value, norm) <= before.sensitivity


def test_the_bound_is_reached_so_the_property_above_has_teeth():
    ones = np.ones(INPUTS + 1, np.float32)
    one = ENCODER.encode(records(1))
    found = bounded.clipped_gradient(
        one, SHAPES[1], random_weights(SHAPES[1]), ones, clip=0.01, norm=2
    )
    assert np.linalg.norm(found.value) == pytest.approx(0.01, rel=1e-4)
    assert np.linalg.norm(bounded.input_moments(one, SHAPES[0], 1).value, 1) == pytest.approx(
        1, rel=1e-4
    )


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("shape", [*SHAPES, Shape(200, (32,), 3, False), Shape(418, (), 6, True)])
def test_a_record_gets_the_same_bits_in_every_column_that_is_used(shape, norm):
    columns = bounded.alike_columns(shape, norm)
    work = Workspace(shape, random_weights(shape, 0.1), bounded.BLOCK)
    for seed in range(20):
        work.inputs[:] = np.random.default_rng(seed).normal(size=(shape.inputs, 1))
        work.backward(np.zeros(len(columns), int), columns.start)
        work.clip(0.01, norm)
        assert all((f[:, columns] == f[:, [columns.start]]).all() for f in work.factors())


def test_columns_that_round_differently_are_left_empty(monkeypatch):
    forward = Workspace.forward

    def uneven(work):
        output = forward(work)
        output[:, 100:108] *= np.float32(1 + 2**-22)
        return output

    monkeypatch.setattr(Workspace, "forward", uneven)
    assert set(bounded.alike_columns(Shape(9, (), 4, True), 2)).isdisjoint(range(100, 108))


def test_a_zero_update_is_not_divided_by_its_norm():
    empty, weights = ENCODER.encode(records(0)), random_weights(SHAPES[1])
    assert not bounded.clipped_update(empty, SHAPES[1], weights, FedAvg(), stream(), 2).value.any()


def test_adam_matches_its_textbook_form_with_weight_decay():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=20).astype(np.float32)
    expected, first, second, adam = weights.astype(float), 0, 0, Adam(20)
    for step in range(1, 30):
        gradient = rng.normal(size=20).astype(np.float32)
        adam.step(weights, gradient, 0.01, weight_decay=0.5)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        expected -= 0.01 * (move + 0.5 * expected)
    np.testing.assert_allclose(weights, expected, atol=1e-5)
