"""A throw-away device, asked through the same store, ledger and release as one in a fleet."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from covey.experiment import row_numbers
from covey.planning import make_plan
from covey_device.release import OwnAsk, Participation
from covey_device.storage.store import Store
from covey_models.arrays import Doubles, Integers
from covey_models.learning.packing import dequantise
from covey_models.learning.plan import Plan
from covey_models.learning.queries import AnyQuery, Confusion, Count, Hits, Update
from covey_models.privacy.accountant import DEFAULT_DELTA, MAX_EPSILON, Budget, Spend
from covey_models.privacy.mechanisms import Mechanism
from covey_models.privacy.randomness import RandomStream
from covey_models.records import Records
from covey_models.tasks.schema import Task


@dataclass(frozen=True)
class Question:
    """`round` is where a plan of one training round would pose it.

    With `shares`, so many devices of a secure sum each add a share of the noise.
    """

    task: Task
    query: AnyQuery
    round: int = 1
    mechanism: Mechanism = Mechanism.GAUSSIAN
    shares: int = 0

    @property
    def noise(self) -> str:
        return "secure sum" if self.shares else self.mechanism.value

    @property
    def budget(self) -> Budget:
        """The largest there is, so that one device can be asked many times."""
        return Budget(MAX_EPSILON, 0 if self.mechanism.pure else DEFAULT_DELTA)

    @property
    def plan(self) -> Plan:
        algorithm = "fedavg" if isinstance(self.query, Update) else "gradient"
        plan = make_plan(self.task, self.budget, 1, self.mechanism.value, algorithm)
        return replace(plan, evaluate=isinstance(self.query, Confusion))

    @property
    def answer_size(self) -> int:
        if isinstance(self.query, Hits):
            return len(self.query.models) + 1
        return 1 if isinstance(self.query, Count) else self.plan.answer_size(self.round)


class _Unmasked:
    """A seat in a cohort whose masks are all zero, as they are in the cohort's total."""

    def __init__(self, honest: int) -> None:
        self.honest, self.cohort = honest, secrets.token_bytes(32)

    def hide(self, steps: Integers, step: float) -> bytes:
        return (steps * step).tobytes()


class Subject:
    def __init__(self, question: Question, records: Records) -> None:
        self._question, self._store = question, Store.create(None)
        self._store.imported.add(question.task, records, row_numbers(records))
        self._run, self._round = secrets.token_hex(8), 0
        plan, self._size = question.plan, question.answer_size
        self._participation = Participation(
            self._store, question.budget, self._run, plan, RandomStream()
        )

    def answer(self, cost: int) -> Doubles:
        self._round += 1
        question = self._question
        ask = OwnAsk(self._run, self._round, cost, question.query)
        if question.shares:
            seat: Any = _Unmasked(question.shares)
            return np.frombuffer(self._participation.release(ask, seat))
        return dequantise(self._participation.release(ask), self._size).astype(np.float64)

    def charged(self) -> Spend:
        return self._store.ledger.read().segments[0].spent

    def close(self) -> None:
        self._store.close()
