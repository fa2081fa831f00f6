"""When a peer has enough new records for a turn as a KERNEL, and what the turn may spend.

A segment is counted once it is full, with noise and for a charge, and then serves in one turn.
The ledger's name for the last run of each segment says which stage it has reached.
"""

import math
import secrets

import msgspec

from covey_device.peers.notebook import Notebook
from covey_device.peers.settings import PeerSettings
from covey_device.release import OwnAsk, Part, Participation, RefusedError
from covey_device.storage.ledger import Segment
from covey_device.trainee import STORE_TROUBLE, Trainee
from covey_models.learning.packing import dequantise
from covey_models.learning.plan import Plan
from covey_models.learning.pooling import one_release_plan
from covey_models.learning.queries import Count
from covey_models.privacy.accountant import MAX_EPSILON, UNITS
from covey_models.privacy.mechanisms import MIN_COST, Mechanism
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.schema import Task
from covey_protocol.messages import Refusal

# Of a whole budget: what a count costs, and the least that makes a segment worth one.
_COUNT_PART, _LEAST_PART = 0.01, 0.05
_SCORING_PART = 0.1
# Exchanges that only score and merge: one opens a turn, and the rest can follow it.
REVIEWS = 8


class Turn(msgspec.Struct, frozen=True):
    """`cost` is all that it may spend. `records` is a noised count."""

    run: str
    segments: list[int]
    cost: int
    records: float


class _Polls(msgspec.Struct):
    counts: dict[str, float] = {}


class Turns:
    def __init__(
        self,
        task: Task,
        settings: PeerSettings,
        circle: str,
        trainee: Trainee,
        notebook: Notebook,
        stream: RandomStream,
    ) -> None:
        self._task, self._settings, self.trainee = task, settings, trainee
        self._notebook, self._stream, self._budget = notebook, stream, trainee.budget
        self._turn_prefix = circle[:8]
        self._polls = notebook.read("polls", _Polls)
        self.mechanism = mechanism_for(settings, trainee)
        self.records = 0.0

    def plan(self, cost: int) -> Plan:
        """What a turn of this cost spends on learning. Raises RefusedError if it is too little."""
        settings, task = self._settings, self._task
        try:
            if task.kind != "classify":
                return one_release_plan(task, self.mechanism, cost)
            scoring = self.scoring_cost(cost) * (settings.exchanges + REVIEWS)
            rounds = settings.exchanges * settings.steps
            return Plan(task, "gradient", self.mechanism, rounds, cost - scoring)
        except ValueError:
            raise RefusedError(Refusal.BUDGET) from None

    def scoring_cost(self, cost: int) -> int:
        part = _SCORING_PART / (self._settings.exchanges + REVIEWS)
        return max(MIN_COST, int(cost * part)) if self._settings.merge == "accuracy" else 0

    def join(self, turn: Turn) -> Participation:
        """Raises RefusedError if its records have all gone."""
        store = self.trainee.store()
        holding = store.holding(self._task)
        segments = [number for number in turn.segments if number in holding]
        if not segments:
            raise RefusedError(Refusal.NO_RECORDS)
        part = Part(1.0, segments, self.mechanism.spend(turn.cost))
        # Given a part, only the plan's task and mechanism matter, and a count has no plan.
        plan = self.plan(UNITS)
        return Participation(store, self._budget, turn.run, plan, self._stream, part)

    def next_turn(self, portion: float) -> Turn | None:
        """Counts what is new. The caller must store a turn before it spends on it."""
        unused, self.trainee.refusal = self._unused(), None
        runs = {segment.run for segment in unused.values()}
        counts = {run: count for run, count in self._polls.counts.items() if run in runs}
        if new := [number for number, segment in unused.items() if segment.run not in counts]:
            poll = Turn(secrets.token_hex(8), new, int(_COUNT_PART * self._budget.cap), 0)
            release = self.join(poll).release(OwnAsk(poll.run, 0, poll.cost, Count()))
            counts[poll.run] = float(dequantise(release, 1)[0])
            self._polls = _Polls(counts)
            self._notebook.write(polls=self._polls)
            unused = self._unused()
        self.records = sum(counts.values())
        if self.records < self._settings.min_records:
            return None
        rooms = {n: self._budget.left_after(s.spent) for n, s in unused.items() if s.run in counts}
        # Much poorer segments would hold the rest back, so they wait for a turn of their own.
        most = max(rooms.values(), default=0)
        able = {n: room for n, room in rooms.items() if 2 * room > most}
        if not able:
            return None
        cost = int(portion * min(able.values()))
        self.plan(cost)
        return Turn(self._turn_prefix + secrets.token_hex(4), [*able], cost, self.records)

    def _unused(self) -> dict[int, Segment]:
        store, budget = self.trainee.store(), self._budget
        holding = store.holding(self._task)
        # A source's latest segment is still filling, and a charge would close it. It is sought
        # second, since another thread may open one between the two reads.
        filling = {s.source: n for n, s in enumerate(store.ledger.read().segments) if s.source}
        return {
            number: segment
            for number, segment in holding.items()
            if number != filling.get(segment.source)
            and not segment.run.startswith(self._turn_prefix)
            and budget.left_after(segment.spent) >= _LEAST_PART * budget.cap
        }

    def epsilon_spent(self) -> float:
        """By the records that have spent most."""
        try:
            holding = self.trainee.store().holding(self._task).values()
        except STORE_TROUBLE:
            return 0.0
        spent = (segment.spent.epsilon(self._budget.delta) for segment in holding)
        return min(MAX_EPSILON, max(filter(math.isfinite, spent), default=0.0))


def mechanism_for(settings: PeerSettings, trainee: Trainee) -> Mechanism:
    return Mechanism(settings.mechanism) if trainee.budget.delta else Mechanism.PURE_LAPLACE
