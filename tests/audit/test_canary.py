"""The audit passes this build, and fails builds that are broken on purpose."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from covey.audit import subject
from covey.audit.canary import audit_canary
from covey.audit.cases import cases
from covey.audit.confidence import least_epsilon, least_rate
from covey.audit.inversion import audit_inversion
from covey.commands.audit import audit
from covey_device.storage.ledger import Ledger
from covey_models.learning import queries
from covey_models.mlp import Workspace
from covey_models.privacy import shared_noise
from covey_models.privacy.mechanisms import Mechanism
from tests.samples import stream

GRADIENTS = {
    case.question.noise: case for case in cases(every_pair=False) if case.name == "gradient"
}
PERTURB = Mechanism.perturb


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    seeds = itertools.count()
    monkeypatch.setattr(subject, "RandomStream", lambda: stream(next(seeds)))


def audited(noise="gaussian", trials=200):
    result = audit_canary(GRADIENTS[noise], epsilon=1, trials=trials, confidence=0.99)
    print(result)  # For docs/benchmarks.md.
    return result


def with_a_quarter_of_the_noise(monkeypatch):
    multiplier, scale = Mechanism.noise_multiplier, shared_noise.share_scale
    monkeypatch.setattr(Mechanism, "noise_multiplier", lambda *given: multiplier(*given) / 4)
    monkeypatch.setattr(shared_noise, "share_scale", lambda *given: scale(*given) / 4)


def test_this_build_passes_with_every_query_and_every_noise():
    done = CliRunner().invoke(audit, ["--json", "--trials", "200"])
    report = json.loads(done.stdout)
    assert (done.exit_code, report["passed"], report["faults"]) == (0, True, [])
    assert all(row["found"] < row["claimed"] == pytest.approx(1) for row in report["canaries"])
    noises = {row["mechanism"] for row in report["canaries"]}
    assert noises == {"secure sum", *(mechanism.value for mechanism in Mechanism)}
    # The canaries are extreme enough to need nearly all of the noise.
    assert all(0.8 < row["noise"] < 1.25 for row in report["canaries"] if row["noise"])
    inversion = report["inversion"]
    assert inversion["without_noise"] == 1
    assert inversion["with_noise"] < inversion["allowed"]


def test_no_query_is_left_out():
    assert {type(case.question.query) for case in cases(every_pair=False)} == set(
        queries.AnyQuery.__args__
    )


@pytest.mark.parametrize("noise", GRADIENTS)
def test_a_build_that_does_not_clip_is_caught(monkeypatch, noise):
    monkeypatch.setattr(Workspace, "clip", lambda *given: None)
    result = audited(noise)
    assert result.found > 1.5 * result.claimed
    assert result.faults


@pytest.mark.parametrize("noise", GRADIENTS)
def test_a_build_with_a_quarter_of_the_noise_is_caught(monkeypatch, noise):
    with_a_quarter_of_the_noise(monkeypatch)
    result = audited(noise)
    assert result.noise == pytest.approx(0.25, rel=0.25)
    assert result.faults


def test_with_more_trials_the_bound_alone_shows_a_quarter_of_the_noise(monkeypatch):
    with_a_quarter_of_the_noise(monkeypatch)
    result = audited(trials=3000)
    assert result.found > result.claimed


@pytest.mark.parametrize("when", ["every release", "after a restart"])
def test_a_build_that_repeats_its_noise_is_caught(monkeypatch, when):
    if when == "every release":
        monkeypatch.setattr(
            Mechanism,
            "perturb",
            lambda *given, **how: PERTURB(*given, **how | {"stream": stream()}),
        )
    else:
        monkeypatch.setattr(subject, "RandomStream", stream)
    result = audited()
    assert result.found > 1.5 * result.claimed
    assert result.repeats >= 300


@pytest.mark.parametrize("fault", ["one value has none", "two values share theirs"])
def test_a_build_with_a_hole_in_its_noise_is_caught(monkeypatch, fault):
    def perturb(mechanism, value, **how):
        noise = PERTURB(mechanism, value, **how) - value
        noise[-1] = 0 if fault == "one value has none" else noise[-2]
        return value + noise

    monkeypatch.setattr(Mechanism, "perturb", perturb)
    assert audited().noise < 0.01


def test_a_build_that_does_not_charge_is_caught(monkeypatch):
    monkeypatch.setattr(Ledger, "charge", lambda *given: True)
    result = audited()
    assert result.claimed == 0
    assert result.faults


def test_with_no_noise_records_are_read_back_and_the_command_fails(monkeypatch):
    monkeypatch.setattr(Mechanism, "perturb", lambda mechanism, value, **how: value)
    inversion = audit_inversion(epsilon=1, confidence=0.99)
    assert (inversion.with_noise, bool(inversion.faults)) == (1, True)
    monkeypatch.setattr("covey.audit.report.cases", lambda every_pair: [GRADIENTS["gaussian"]])
    done = CliRunner().invoke(audit, ["--trials", "200"])
    assert done.exit_code == 1
    assert "FAILED" in done.stdout
    assert "Fault: inversion" in done.stdout


@pytest.mark.parametrize(("hits", "trials"), [(1, 10), (10, 10), (37, 200), (49_000, 100_000)])
def test_the_interval_is_scipys(hits, trials):
    expected = stats.beta.ppf(0.001, hits, trials - hits + 1)
    assert least_rate(hits, trials, 0.001) == pytest.approx(expected, rel=1e-6)
    assert least_rate(0, trials, 0.001) == 0


def test_on_randomised_response_the_bound_is_close_and_seldom_too_high():
    rng, truthful = np.random.default_rng(0), np.e / (1 + np.e)
    bounds = [
        least_epsilon(rng.binomial(1000, truthful), rng.binomial(1000, 1 - truthful), 1000, 0, 0.1)
        for _ in range(200)
    ]
    assert np.mean(np.array(bounds) > 1) <= 0.1
    assert np.median(bounds) > 0.85
