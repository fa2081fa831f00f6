"""The ledger as the board's owner reads it. Its counts are exact, so it is never sent anywhere."""

import math
from pathlib import Path

import msgspec

from covey_device.service import opened_store
from covey_device.settings import load_settings
from covey_device.storage.volatility import is_volatile
from covey_models.privacy.accountant import UNITS, Spend
from covey_protocol.secure.terms import Terms


class SegmentStatement(msgspec.Struct, frozen=True):
    """`epsilon_spent` is None where δ is now 0 but a past release was not pure.

    It holds if no cohort had more colluders than allowed for; `epsilon_if_betrayed` always does.
    """

    number: int
    source: str
    records: int
    labelled: bool
    epsilon_spent: float | None
    rho_spent: float
    fraction_used: float
    epsilon_left: float
    rho_in_secure_sums: float
    epsilon_if_betrayed: float | None


class Statement(msgspec.Struct, frozen=True):
    epsilon: float
    delta: float
    releases: int
    volatile: bool
    segments: list[SegmentStatement]
    secure_sum: Terms | None


def make_statement(folder: Path) -> Statement:
    with opened_store(folder) as store:
        settings, entries = load_settings(folder), store.ledger.read()
        budget = settings.privacy
        rows = []
        for number, segment in entries.kept().items():
            spent = segment.spent.epsilon(budget.delta)
            extra = Spend(segment.betrayed_rho - segment.secure_rho)
            betrayed = (segment.spent + extra).epsilon(budget.delta)
            rows.append(
                SegmentStatement(
                    number + 1,
                    segment.source or "imported",
                    store.count(number),
                    bool(segment.schemas),
                    spent if math.isfinite(spent) else None,
                    segment.spent.rho / UNITS,
                    1 - budget.left_after(segment.spent) / max(1, budget.cap),
                    budget.epsilon_left_after(segment.spent),
                    segment.secure_rho / UNITS,
                    betrayed if math.isfinite(betrayed) else None,
                )
            )
    return Statement(
        budget.epsilon,
        budget.delta,
        entries.releases,
        is_volatile(folder),
        rows,
        settings.secure_sum,
    )
