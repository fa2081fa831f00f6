"""A training run from start to end.

Progress is stored before the next query goes out. After a crash the open round is posed again,
byte for byte, so devices resend their answers and pay nothing twice.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping

import msgspec

from covey_gateway.root.catalogue import Catalogue
from covey_gateway.root.forecast import Tempo, affordable_rounds
from covey_gateway.root.presence import Device
from covey_gateway.root.rounds import Round
from covey_gateway.root.selection import Selection
from covey_gateway.store import Store
from covey_models.errors import CoveyError
from covey_models.learning.defence import Defence, Standing, suspects
from covey_models.learning.learner import Checkpoint, Learner
from covey_models.learning.stakes import Stake, Volumes
from covey_models.mlp import initial_weights
from covey_models.privacy.accountant import Spend
from covey_models.privacy.randomness import RandomStream
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_protocol.messages import Ask, Order, Refusal, RollCall, Start, Sum
from covey_protocol.reports import Forecast, ModelInfo, RoundReport, RunReport, RunState

_ENOUGH_ROUNDS = 0.8

_log = logging.getLogger(__name__)


class _Ending(msgspec.Struct, frozen=True):
    state: RunState
    model: ModelInfo | None


class _Gathered(msgspec.Struct, frozen=True):
    """A patient round's answers so far. Their devices may be long gone, and cannot resend."""

    round: int
    devices: list[str]
    tally: bytes
    stakes: dict[str, Stake]


def _validation_records(order: Start) -> Records | None:
    task = order.plan.task
    if not order.validation:
        return None
    try:
        return Records.from_bytes(order.validation, task.width, len(task.classes))
    except ValueError:
        raise CoveyError("the validation records do not fit the task") from None


class Run:
    """The latest run, as the store has it. It stays, ended, until the next begins."""

    def __init__(self, order: Start, store: Store, catalogue: Catalogue) -> None:
        self.id, self.plan, self.settings = order.run, order.plan, order.settings
        self.tempo = Tempo()
        self._store, self._catalogue = store, catalogue
        self._validation = _validation_records(order)
        self._examples = self._validation and Encoder(self.plan.task).encode(self._validation)
        self._history = list(store.all("round", RoundReport).values())
        self.turnout = Counter(store.get("run", "turnout", dict[str, int]))
        self._standing = store.get("run", "standing", Standing) or Standing()
        self._ending = store.get("run", "ending", _Ending)
        checkpoint = store.get("run", "checkpoint", Checkpoint)
        assert checkpoint
        self._learner = Learner.restore(self.plan, checkpoint)
        self._spent = store.get("run", "spent", Spend) or Spend()
        self._volumes = store.get("run", "volumes", Volumes) or Volumes()
        self.open_round(gathered=False)
        held = store.get("run", "gathered", _Gathered)
        if self.active and held and held.round == self.round.number:
            self._defence.tally.merge(held.tally, held.devices)
            self.round.answered.update(held.devices)
            self.round.selection.stakes.update((n, held.stakes[n]) for n in held.devices)

    def start_round_over(self) -> None:
        self._store.delete("run", "gathered")
        self.open_round(gathered=False)

    @classmethod
    def resume(cls, store: Store, catalogue: Catalogue) -> "Run | None":
        order = store.get("run", "order", Start)
        return cls(order, store, catalogue) if order else None

    @classmethod
    def begin(cls, order: Start, store: Store, catalogue: Catalogue, stream: RandomStream) -> "Run":
        """Call inside a transaction."""
        task = order.plan.task
        last = catalogue.current.get(task.name) or order.starter
        if _validation_records(order) and last and last.task.schema != task.schema:
            raise CoveyError(
                f"model {last.version} reads other columns or classes, so the two cannot be "
                "compared; rename the task, or leave out --validation"
            )
        if last and last.task.shares_model_with(task) and not order.settings.fresh:
            learner = Learner(order.plan, last.weights, trained=True)
            learner.evidence = last.evidence
        else:
            learner = Learner(
                order.plan, initial_weights(task.shape, stream.normal(task.shape.size))
            )
        if last and task.name not in catalogue.current:
            catalogue.add(last, _validation_records(order), run="starter", epsilon=0)
        store.clear("run")
        store.clear("round")
        store.put("run", "order", order)
        store.put("run", "checkpoint", learner.checkpoint())
        _log.info("run %s of task %s started", order.run, task.name)
        return cls(order, store, catalogue)

    @property
    def active(self) -> bool:
        return self._ending is None

    def call(self, gateway: str) -> RollCall:
        """The more sensitive a region, the less its devices are asked to pay."""
        sensitivity = self.settings.sensitivity.get(gateway, 1)
        ceiling = sensitivity ** (-1 if self.plan.mechanism.pure else -2)
        return RollCall(self.id, msgspec.structs.replace(self.plan, ceiling=ceiling))

    def open_round(self, *, gathered: bool) -> None:
        number, learner = min(self._learner.round, self.plan.last_round), self._learner
        selection = Selection(self.plan, self.settings, number, self.turnout, self._volumes)
        self.round = Round(self.id, number, self.settings, selection, gathered=gathered)
        if learner.finished:
            return
        self._ask = ask = Ask(self.id, number, learner.cost, learner.query())
        self._defence = Defence(self.plan, number, ask.query, ask.cost, self._standing)

    def order(self, due: list[Device], now: float) -> Order:
        assigned: dict[str, list[str]] = {}
        for device in due:
            assigned.setdefault(device.gateway, []).append(device.name)
        stakes = self.round.selection.enlist(due)
        return Order(self._ask, assigned, self.round.patience(now), self._defence.terms, stakes)

    def take(self, gateway: str, total: Sum) -> str | None:
        """Returns the reason if the sum is dropped. It counts whole or not at all."""
        round, names = self.round, total.devices
        if not self.active or (total.run, total.round) != (self.id, round.number):
            return "late"
        assigned = {name for name in names if round.collector(name) == gateway}
        if len(assigned) != len(names):
            # Those that were rightly in it are asked again, and resend for free.
            for name in assigned:
                round.reconnected(name)
            return "duplicate" if round.answered.intersection(names) else "not-asked"
        try:
            self._defence.tally.merge(total.total, names)
        except ValueError:
            return "wrong-shape"
        for name in names:
            round.accept(name)
        if self.settings.patient:
            tally = self._defence.tally
            held = _Gathered(round.number, [*tally.marks], tally.to_bytes(), round.selection.stakes)
            self._store.put("run", "gathered", held)
        return None

    def close_round(self, devices: Mapping[str, Device]) -> None:
        """Call inside a transaction."""
        number = self.round.number
        for name in self.round.awaited:
            _log.info("%s missed the deadline of round %d", name, number)
            devices[name].miss(number)
        for name in self.round.answered:
            devices[name].forgive()
        aggregate = self._defence.close(self.round.selection.stakes)
        self._learner.step(aggregate)
        if not (self.plan.turns or math.inf) < number <= self.plan.rounds:
            self._spent += self.plan.mechanism.spend(self._ask.cost)
        if aggregate.records:
            self._volumes = Volumes.of(self.plan, aggregate.records)
            self._store.put("run", "volumes", self._volumes)
        if number <= self.plan.rounds:
            self._record(number, aggregate.count)
        self._store.put("run", "spent", self._spent)
        self._store.put("run", "standing", self._standing)
        self._store.put("run", "checkpoint", self._learner.checkpoint())
        if self._learner.finished:
            self._end("finished")
        self.open_round(gathered=True)

    def _record(self, number: int, devices: int) -> None:
        report = RoundReport(number, devices, self._epsilon())
        if self._examples and number:
            metrics = self._learner.model().evaluate(self._examples)
            report = msgspec.structs.replace(
                report,
                accuracy=metrics.accuracy,
                f1=metrics.f1,
                auc=metrics.auc,
                hit_rate=metrics.hit_rate,
            )
        self._history.append(report)
        self.turnout.update(self.round.answered if number else ())
        self._store.put("round", number, report)
        self._store.put("run", "turnout", dict(self.turnout))

    def stop(self) -> None:
        with self._store.transaction():
            self._end("stopped")

    def is_used_up(self, devices: Mapping[str, Device]) -> bool:
        """Secure sums that failed were paid for too, which leaves nothing for the last rounds."""
        if not self.plan.secure_sum:
            return False
        statuses = [d.status for d in devices.values() if d.name not in self.round.answered]
        ours = [status for status in statuses if status and status.run == self.id]
        able = len(self.round.answered) + sum(not status.refusal for status in ours)
        spent = sum(status.refusal is Refusal.OVERCHARGE for status in ours)
        return able < self.settings.min_devices <= able + spent

    def end_used_up(self) -> None:
        """Call inside a transaction."""
        self._spent = self.plan.spend
        self._store.put("run", "spent", self._spent)
        self.cut_short()

    def is_stalled(self, now: float) -> bool:
        """A scheduled run must not hold up the next for ever."""
        return self.tempo.quiet_for(now) > (self.settings.every or math.inf)

    def cut_short(self) -> None:
        """Call inside a transaction. The last few rounds take the smallest steps."""
        nearly_done = self.round.number - 1 >= _ENOUGH_ROUNDS * self._learner.pace.last
        self._end("finished" if nearly_done else "stopped")

    def _epsilon(self) -> float:
        return self._spent.epsilon(self.settings.delta)

    def _objection(self, state: RunState) -> str:
        if state == "stopped":
            return "its run was stopped"
        if self.settings.hold:
            return "it waits for `covey model promote`"
        # Nobody watches a scheduled run, so the devices' estimate stands in for a validation file.
        if self.settings.every and not self._validation:
            return self._catalogue.objection_to(self.plan.task, self._learner.evaluation)
        return ""

    def _end(self, state: RunState) -> None:
        model = None
        # Even a stopped run keeps what it learned, since its budget is gone either way.
        if self._learner.pace.paid:
            model = self._catalogue.add(
                self._learner.model(),
                self._validation,
                run=self.id,
                epsilon=self._epsilon(),
                objection=self._objection(state),
                evaluation=self._learner.evaluation,
            )
        self._ending = _Ending(state, model)
        self._store.put("run", "ending", self._ending)
        _log.info("run %s %s: %s", self.id, state, _outcome(model))

    def report(self, devices: Mapping[str, Device]) -> RunReport:
        model = self._ending and self._ending.model
        state: RunState
        if self._ending:
            state, detail = self._ending.state, _outcome(self._ending.model)
            current = self._catalogue.current.get(self.plan.task.name)
            if model and model.accepted and model.version != (current and current.version):
                detail = f"model {model.version} has since been taken out of use"
            if not self._learner.pace.last:
                detail += ", since the records show fewer than two classes"
        else:
            answered, awaited = len(self.round.answered), len(self.round.awaited)
            able = answered + len(self.round.ready(devices))
            state = "running" if able >= self.settings.min_devices else "waiting"
            waiting = "have come by" if self.settings.patient else "are ready"
            detail = (
                f"round {self.round.number}: {answered} of {answered + awaited} have answered"
                if state == "running"
                else f"{able} of the {self.settings.min_devices} devices needed {waiting}"
            )
        plan, delta = self.plan, self.settings.delta
        return RunReport(
            self.id,
            plan.task.name,
            plan.algorithm,
            plan.mechanism,
            state,
            detail,
            self._learner.pace.last or plan.rounds,
            plan.spend.epsilon(delta),
            delta,
            self._history,
            model.version if model else None,
            len(self._validation or ()),
            suspects=suspects(self._standing),
            epsilon_spent=self._epsilon(),
            evaluated=bool(plan.evaluate and self._learner.finished and model),
            evaluation=self._learner.evaluation,
            forecast=self._forecast(devices) if self.active else None,
            resting=tuple(plan.task.classes[index] for index in self._learner.resting),
        )

    def _forecast(self, devices: Mapping[str, Device]) -> Forecast:
        plan, number = self.plan, self.round.number
        rounds = max(0, self._learner.pace.last - number + 1) + plan.evaluate
        cost = self._ask.cost if 1 <= number <= plan.rounds else plan.cost(1)
        return Forecast(
            rounds, self.tempo.seconds_for(rounds), affordable_rounds(devices, plan, cost)
        )


def _outcome(model: ModelInfo | None) -> str:
    if model is None:
        return "nothing was learned"
    return f"model {model.version} is " + (
        "in use" if model.accepted else f"held back: {model.note}"
    )
