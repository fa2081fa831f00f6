"""The one place where anything derived from records leaves the device.

`Participation.release` charges before it returns, and answers a repeated request with the same
bytes. Whether it refuses depends on the request and the ledger, never on what a record holds.
"""

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from covey_device.storage.ledger import Bill
from covey_device.storage.purse import choose
from covey_device.storage.store import Store
from covey_models.learning.plan import Plan
from covey_models.learning.queries import AnyQuery, answer_privately, exact_statistic
from covey_models.privacy.accountant import Budget, Spend
from covey_models.privacy.randomness import RandomStream
from covey_models.privacy.shared_noise import perturb_share
from covey_protocol.messages import Ask, Refusal

if TYPE_CHECKING:
    from covey_protocol.secure.member import CohortMember


class RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"this device {refusal.explanation}")
        self.refusal = refusal


class Part(NamedTuple):
    """Our `share` of each cost, the `segments` that pay it, and the most that the run may take."""

    share: float
    segments: list[int]
    limit: Spend


class OwnAsk(NamedTuple):
    """An `Ask` that a peer puts to itself."""

    run: str
    round: int
    cost: int
    query: AnyQuery


def affordable_part(store: Store, budget: Budget, run: str, plan: Plan) -> Part:
    """Only segments that can pay throughout take part, so that none runs dry."""
    holding = store.holding(plan.task)
    if not holding:
        raise RefusedError(Refusal.NO_RECORDS)
    if budget.delta == 0 and not plan.mechanism.pure:
        raise RefusedError(Refusal.NEEDS_PURE)
    share, able = choose(holding, budget, run, plan)
    if not able:
        raise RefusedError(Refusal.BUDGET)
    return Part(share, able, plan.spend_at(share))


class Participation:
    """This device's part in one run. Making one raises RefusedError if it can have none.

    A peer chooses its own `part`. The ledger holds it to the budget all the same.
    """

    def __init__(
        self,
        store: Store,
        budget: Budget,
        run: str,
        plan: Plan,
        stream: RandomStream,
        part: Part | None = None,
    ) -> None:
        self._store, self._budget, self._stream = store, budget, stream
        self._run, self._plan = run, plan
        self.share, self._segments, self._limit = part or affordable_part(store, budget, run, plan)
        try:
            # The bound on rounding error in `learning.bounded` rests on this shuffle.
            self._examples = store.load_shuffled(plan.task, self._segments, stream)
        except ValueError:
            raise RefusedError(Refusal.LEDGER) from None
        charged_run, round = store.ledger.read().latest_round
        self.latest_round = round if charged_run == run else 0

    def bill(self, ask: Ask | OwnAsk, noise_shares: int = 0) -> Bill:
        """Raises RefusedError unless the ledger would allow it."""
        spend = self._plan.mechanism.spend(self._cost(ask))
        bill = Bill(
            self._segments, spend, self._budget, self._run, ask.round, self._limit, noise_shares
        )
        if not self._store.ledger.allows(bill):
            raise RefusedError(Refusal.OVERCHARGE)
        return bill

    def _cost(self, ask: Ask | OwnAsk) -> int:
        """What is charged, and what the noise is drawn for."""
        return int(ask.cost * self.share)

    def masked_for(self, cohort: bytes) -> bytes | None:
        """What was released to this cohort, even before a restart."""
        return self._store.ledger.already_released(cohort)

    def release(self, ask: Ask | OwnAsk, member: "CohortMember | None" = None) -> bytes:
        """With full noise or, for a cohort, with a share of the noise and under its masks."""
        plan, ledger = self._plan, self._store.ledger
        asked = (plan.digest, ask.run, ask.round, ask.cost, ask.query)
        request = (
            member.cohort if member else hashlib.sha256(msgspec.msgpack.encode(asked)).digest()
        )
        if ask.round == self.latest_round and (release := ledger.already_released(request)):
            return release
        # Checked first as well, so that no work on records can be had, or timed, for free.
        bill = self.bill(ask, member.honest if member else 0)
        try:
            release = self._masked(ask, member) if member else self._alone(ask)
        except ValueError:
            raise RefusedError(Refusal.BAD_QUERY) from None
        if not ledger.charge(bill, request, release):
            raise RefusedError(Refusal.OVERCHARGE)
        self.latest_round = ask.round
        return release

    def _alone(self, ask: Ask | OwnAsk) -> bytes:
        return answer_privately(
            ask.query,
            self._plan.task,
            self._examples,
            mechanism=self._plan.mechanism,
            cost=self._cost(ask),
            stream=self._stream,
        )

    def _masked(self, ask: Ask | OwnAsk, member: "CohortMember") -> bytes:
        if self.share != 1:
            raise RuntimeError("the others' noise is for the whole cost, so we must pay it all")
        statistic = exact_statistic(ask.query, self._plan.task, self._examples, self._stream)
        steps, step = perturb_share(
            statistic.value,
            sensitivity=statistic.sensitivity,
            cost=ask.cost,
            shares=member.honest,
            stream=self._stream,
        )
        return member.hide(steps, step)
