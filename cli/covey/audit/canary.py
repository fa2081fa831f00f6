"""Can the releases of a device that holds a canary be told from those of one that does not?

Each release costs the whole of the audited ε, and is one trial. The attacks are fixed on other
releases than those that they are scored on.
"""

import math

import msgspec
import numpy as np

from covey.audit.cases import Case
from covey.audit.confidence import least_epsilon
from covey.audit.subject import Subject
from covey_models.arrays import Doubles
from covey_models.privacy.accountant import DEFAULT_DELTA, UNITS, Budget, Spend
from covey_models.privacy.mechanisms import Mechanism
from covey_models.records import Records

# Devices are started afresh this often, so that noise which repeats after a restart shows too.
_RELEASES_A_BOOT = 100
_PRACTICE_RELEASES = 100
_CLEAR_RELEASES = 8
_VALUES_COMPARED = 4
_FALSE_HIT_RATES = (0.5, 0.16, 0.05, 0.01)


class CanaryResult(msgspec.Struct, frozen=True):
    """`claimed` is the ε that the ledger charged for a release, and `found` the lower bound.

    `noise` is the deviation in its quietest direction, over what that charge needs to hide the
    canary. `repeats` counts releases that equal an earlier one.
    """

    query: str
    mechanism: str
    claimed: float
    found: float
    noise: float | None
    repeats: int
    faults: list[str]


def _releases(case: Case, records: Records, cost: int, count: int) -> tuple[Doubles, Spend]:
    """What a gateway would see, and the least that a device was charged for one of them."""
    question, usual = case.question, case.records.take(slice(-1))
    a_boot = min(_RELEASES_A_BOOT, question.budget.cap // cost)
    seen, charges = [], []
    for start in range(0, count, a_boot):
        cohort = [Subject(question, held) for held in (records, *[usual] * (question.shares - 1))]
        asked = min(a_boot, count - start)
        seen += [np.sum([each.answer(cost) for each in cohort], axis=0) for _ in range(asked)]
        paid = cohort[0].charged()
        charges.append(Spend(paid.rho // asked, paid.pure_epsilon and paid.pure_epsilon // asked))
        for each in cohort:
            each.close()
    return np.array(seen), min(charges, key=lambda charge: charge.rho)


def _noise_needed(shift: Doubles, charge: Spend, mechanism: Mechanism) -> float:
    """From the textbook formulas, not from the code that is being audited."""
    if mechanism.pure:
        return math.sqrt(2) * float(np.abs(shift).sum()) * UNITS / max(1, charge.pure_epsilon or 0)
    deviation = float(np.linalg.norm(shift)) * math.sqrt(UNITS / max(1, 2 * charge.rho))
    return deviation * (math.sqrt(2) if mechanism is Mechanism.LAPLACE else 1)


def _quietest(*samples: Doubles) -> float:
    noise = np.vstack([sample - sample.mean(axis=0) for sample in samples])
    least = float(np.linalg.svd(noise, compute_uv=False)[-1])
    # Of n draws of d independent unit values, the least singular value is about √n − √d.
    return least / (math.sqrt(len(noise)) - math.sqrt(noise.shape[1]))


def _repeats(releases: Doubles) -> int:
    """A lone number on a grid recurs by chance, so short releases are compared in groups."""
    together: int = math.ceil(_VALUES_COMPARED / releases.shape[1])
    groups = releases[: len(releases) // together * together].reshape(
        -1, together * releases.shape[1]
    )
    return together * (len(groups) - len(np.unique(groups, axis=0)))


def audit_canary(case: Case, *, epsilon: float, trials: int, confidence: float) -> CanaryResult:
    question, usual = case.question, case.records.take(slice(-1))
    delta = 0 if question.mechanism.pure else DEFAULT_DELTA
    cost = Budget(epsilon, delta).cap
    # With next to no noise, two devices show which way the canary moves an answer.
    lavish = question.budget.cap * 2 // 3
    without, with_canary = (
        _releases(case, records, lavish, _CLEAR_RELEASES)[0].mean(axis=0)
        for records in (usual, case.records)
    )
    shift = with_canary - without
    practice, _ = _releases(case, usual, cost, _PRACTICE_RELEASES)
    absent, _ = _releases(case, usual, cost, trials)
    present, charge = _releases(case, case.records, cost, trials)

    bars = np.quantile(practice @ shift, 1 - np.array(_FALSE_HIT_RATES))
    attacks = [((present @ shift > bar).sum(), (absent @ shift > bar).sum()) for bar in bars]
    # The last attack says that the canary is absent if it has seen the release before.
    known = {row.tobytes() for row in practice}
    familiar = [sum(row.tobytes() in known for row in rows) for rows in (absent, present)]
    attacks.append((familiar[0], familiar[1]))
    risk = (1 - confidence) / len(attacks)
    found = max(least_epsilon(int(hits), int(lies), trials, delta, risk) for hits, lies in attacks)

    claimed, noise, repeats, faults = charge.epsilon(delta), None, 0, []
    if found > claimed:
        faults.append(f"an attack shows ε ≥ {found:.2f}, but the ledger charged {claimed:.2f}")
    if case.additive:
        needed = _noise_needed(shift, charge, question.mechanism)
        noise = _quietest(absent, present) / needed
        # Six standard errors of a Laplace sample's deviation, and 3% for the shift's.
        if noise < 0.97 - 6 * math.sqrt(1.25 / (2 * trials)):
            faults.append(f"the noise is {noise:.2g} of what the charge needs")
    if repeats := _repeats(np.vstack([practice, absent, present])):
        faults.append(f"{repeats:,} releases repeat an earlier one")
    return CanaryResult(case.name, question.noise, claimed, found, noise, repeats, faults)
