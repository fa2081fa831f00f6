"""The encoder's quick look-ups give what NumPy's own functions give."""

import numpy as np
import pytest

from covey_models.tasks.lookup import Ladder, Polyline

SEEDS = range(20)


def _around(points):
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_polyline_is_numpys_interpolation(seed):
    rng = np.random.default_rng(seed)
    end = rng.choice([0.5, 1.25, 64, 3000.25])
    crowded, steep = end * rng.random(200) ** 12, [0, 5e-324, 1e-310]
    axis = np.sort([-1, *crowded, *crowded[:5], *steep, *rng.integers(end + 1, size=9), end])
    heights = rng.uniform(0, 16_000, len(axis))
    values = np.clip([*_around(axis), *rng.uniform(0, end, 3000), np.nan], 0, end)
    values = rng.choice(values, (4, 2500))
    # A compiler may fuse NumPy's multiplication and addition, which moves the last bit.
    expected = np.interp(values, axis, heights)
    np.testing.assert_allclose(Polyline(axis, heights).at(values), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_ladder_is_numpys_search(seed):
    rng = np.random.default_rng(seed)
    edges = np.unique([*rng.integers(-5, 2000, 50), *rng.normal(0, 50, 20), np.nan])
    odd = [np.nan, np.inf, -np.inf, 1e300, -1e300, -0.0, 2.0**63, 2.0**32 + 5]
    values = rng.choice([*_around(edges), *range(-3, 2100, 7), *odd], (3, 3000))
    assert (Ladder(edges).ranks(values) == edges.searchsorted(values, "right")).all()
