"""The noise, its accounting, secret sharing, the hash tree and a device's terms."""

import math

import numpy as np
import pytest
import shamirs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from covey_models.privacy.accountant import UNITS
from covey_models.privacy.mechanisms import MIN_COST, Mechanism
from covey_models.privacy.shared_noise import perturb_share, share_scale
from covey_protocol.merkle import HashTree, top_from
from covey_protocol.secure import shamir
from covey_protocol.secure.terms import MAX_COHORT, Terms, common_terms
from tests.samples import stream

quick = settings(max_examples=40)
any_terms = st.builds(Terms, st.floats(0.667, 1), st.integers(0, 6))


@pytest.mark.parametrize("scale", [0.6, 1.5, 7.0])
def test_the_sampler_is_the_discrete_gaussian_and_not_a_rounded_one(scale):
    reach = math.ceil(3 * scale)
    mass = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * scale**2))

    def fit(draws):
        counts = np.bincount(draws[abs(draws) <= reach].astype(int) + reach)
        return stats.chisquare(counts, mass / mass.sum() * counts.sum()).pvalue

    assert fit(stream().discrete_gaussian(scale, 200_000)) > 0.001
    assert scale > 2 or fit(stream().rounded_gaussian(scale, 200_000)) < 1e-6


@pytest.mark.parametrize(("shares", "rho"), [(2, 0.05), (3, 0.3), (10, 0.01), (10, 5.0)])
def test_the_exact_divergence_of_summed_shares_is_within_the_cost(shares, rho):
    shift, values = 2, np.arange(-250, 251)
    one = -(values**2) / (2 * share_scale(shift, 1, int(rho * UNITS), shares) ** 2)
    total = one = one - special.logsumexp(one)
    apart = values[:, None] - values
    spread = np.where(abs(apart) <= 250, one[(apart + 250).clip(0, 500)], -np.inf)
    for _ in range(shares - 1):
        total = special.logsumexp(spread + total, axis=1)
    for order in (1.5, 4, 16):
        moment = special.logsumexp(order * total[shift:] + (1 - order) * total[:-shift])
        assert 0 < moment / (order - 1) <= order * rho * (1 + 1e-9)


def test_a_coarse_grid_pays_the_extra_term():
    plain = 1.6 * math.sqrt(4)
    assert share_scale(plain, 10**6, UNITS // 2, 4) > 1.6 * (1 + 1e-9)


@pytest.mark.parametrize("cost", [MIN_COST, 10**9, 1000 * UNITS])
def test_the_honest_shares_add_up_to_the_full_noise(cost):
    value, source = np.full(20_000, 3e7), stream()
    parts = [
        perturb_share(value, sensitivity=2, cost=cost, shares=9, stream=source) for _ in range(9)
    ]
    noise = sum(steps for steps, _ in parts) * parts[0][1] - 9 * value
    full = 2 * Mechanism.GAUSSIAN.deviation(cost)
    assert noise.std() == pytest.approx(full, rel=0.02)
    assert abs(noise.mean()) < 0.03 * full


@quick
@given(st.integers(2, MAX_COHORT), st.randoms(use_true_random=False))
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(holders, random):
    threshold, secret = random.randint(2, holders), shamir.new_secret()
    shares = list(enumerate(shamir.split(secret, threshold, holders)))
    random.shuffle(shares)
    assert shamir.combine(dict(shares[:threshold])) == secret
    assert shamir.combine(dict(shares[: threshold - 1])) != secret
    assert secret not in dict(shares).values()


@pytest.mark.parametrize("holders", [(0, 1), (4, 2, 9), (199, 0, 57, 3, 120)])
def test_any_shares_are_combined_as_the_library_would(holders):
    shares = {holder: shamir.new_secret() for holder in holders}
    points = [shamirs.share(n + 1, int.from_bytes(y, "little")) for n, y in shares.items()]
    expected = shamirs.interpolate(points, shamir.PRIME)
    assert int.from_bytes(shamir.combine(shares), "little") == expected


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 33])
def test_a_proof_vouches_for_its_own_item_alone(count):
    items = [bytes([number]) for number in range(count)]
    tree = HashTree(items)
    for index, item in enumerate(items):
        assert top_from(item, tree.proof(index)) == tree.top
        assert top_from(b"other", tree.proof(index)) != tree.top


@quick
@given(st.lists(any_terms, max_size=25))
def test_common_terms_satisfy_every_member(terms):
    offers = {f"d{number}": each for number, each in enumerate(terms)}
    names, threshold, colluders = common_terms(offers)
    for offer in (offers[name] for name in names):
        size = len(names)
        assert offer.allow(size, threshold, colluders)
        assert size >= threshold >= offer.threshold * size - 1e-6
        assert 3 * threshold > 2 * size
        assert 2 * threshold - size > colluders >= offer.colluders


def test_the_default_threshold_lets_a_quarter_drop():
    assert all(Terms().least_threshold(n) <= n - n // 4 for n in range(3, MAX_COHORT + 1))
    assert Terms().least_threshold(15) == 11
