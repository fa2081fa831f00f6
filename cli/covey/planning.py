"""Turns what the operator asks for into a run's order, and says what it will cost."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from covey import terms
from covey.moments import parse_duration
from covey.spans import spoken
from covey.terms import Purse
from covey_models.baskets.cooccurrence import baskets_needed
from covey_models.errors import CoveyError, shorten
from covey_models.learning.plan import COVARIANCE_ROUNDS, Plan
from covey_models.model import Model
from covey_models.model_file import starter_model
from covey_models.privacy.accountant import Budget
from covey_models.privacy.mechanisms import Mechanism
from covey_models.records import Records
from covey_models.subspace import noise_edge
from covey_models.tasks.schema import Task
from covey_models.tasks.sources import check_source
from covey_protocol.messages import MAX_VALIDATION_BYTES, RunSettings, Start
from covey_protocol.messages.commands import MAX_SENSITIVITY
from covey_protocol.reports import FleetStatus
from covey_protocol.secure.terms import expected_noise

# A rule of thumb: with fewer, an anomaly model keeps only its two or three strongest directions.
_RECORDS_OVER_NOISE = 30

T = TypeVar("T")


def checked(kind: type[T], **fields: Any) -> T:
    """Build a value under the same limits as when it arrives from a file or the network."""
    try:
        return msgspec.convert(msgspec.to_builtins(fields, enc_hook=np.generic.item), kind)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        name = where.rstrip("`").replace("total_cost", "the run's budget").replace("_", "-")
        raise CoveyError(f"{name}: {problem}" if name else problem) from None


def make_budget(epsilon: float, delta: float) -> Budget:
    return checked(Budget, epsilon=epsilon, delta=delta)


def make_plan(
    task: Task, budget: Budget, rounds: int | None, mechanism: str, algorithm: str
) -> Plan:
    """A plan that spends all of `budget`."""
    if budget.delta == 0 and mechanism == "gaussian":
        raise CoveyError("Gaussian noise cannot give δ=0; use --mechanism pure-laplace")
    if budget.delta == 0 and mechanism == "laplace":
        mechanism = "pure-laplace"
    total = Budget(budget.epsilon, 0).cap if mechanism == "pure-laplace" else budget.cap
    return _plan(task, total, rounds, mechanism, algorithm)


def _plan(task: Task, total: int, rounds: int | None, mechanism: str, algorithm: str) -> Plan:
    if task.kind == "anomaly":
        if algorithm == "fedavg":
            raise CoveyError(f"fedavg trains classifiers, but {task.name} is an anomaly task")
        algorithm, rounds = "covariance", COVARIANCE_ROUNDS
    if task.baskets:
        if algorithm == "fedavg":
            raise CoveyError(f"fedavg trains classifiers, but {task.name} is a recommender")
        algorithm, rounds = "cooccurrence", 1
    if rounds is None:
        rounds = task.fedavg.rounds if algorithm == "fedavg" else task.gradient.rounds
    return checked(
        Plan, task=task, algorithm=algorithm, mechanism=mechanism, rounds=rounds, total_cost=total
    )


def amended(plan: Plan, **changes: Any) -> Plan:
    return checked(Plan, **msgspec.structs.asdict(plan) | changes) if changes else plan


def with_secure_sum(plan: Plan) -> Plan:
    return amended(plan, secure_sum=True)


def _sensitivities(given: Sequence[str]) -> dict[str, float]:
    found = {}
    for item in given:
        name, _, number = item.partition("=")
        try:
            found[name.strip()] = weight = float(number)
        except ValueError:
            weight = 0
        if not 1 <= weight <= MAX_SENSITIVITY:
            raise CoveyError(
                f"{shorten(item)} is no sensitivity; write GATEWAY=N, with N from 1 to "
                f"{MAX_SENSITIVITY}"
            )
    return found


def make_order(
    plan: Plan, settings: RunSettings, validation: Records | None, starter: Model | None = None
) -> Start:
    content = b""
    if validation:
        # Evenly thinned if need be: it is the same sample for both models that it compares.
        most = MAX_VALIDATION_BYTES // (8 * len(validation.values) + 8)
        rows = np.linspace(0, len(validation) - 1, min(most, len(validation))).astype(np.int64)
        content = validation.take(rows).to_bytes()
    return Start(secrets.token_hex(8), plan, settings, content, starter)


def noise_warning(plan: Plan, devices: int, records: int = 0) -> str | None:
    """The noise is known in advance. Only a simulation knows how many `records` there are."""
    noises = expected_noise(devices) if plan.secure_sum else devices
    if plan.algorithm == "covariance":
        noise = plan.mechanism.deviation(plan.cost(1)) * math.sqrt(noises)
        needed = _RECORDS_OVER_NOISE * noise_edge(plan.task.shape, noise, plan.mechanism.norm)
        advice = f"At this ε, a good model takes about {float(f'{needed:.2g}'):,.0f} normal records"
        advice += f"; there are {records:,}." if records else " in all."
        return advice if records < needed else None
    if plan.task.baskets:
        noise = plan.mechanism.deviation(plan.cost(1)) * math.sqrt(noises)
        needed = float(f"{baskets_needed(plan.task.baskets, noise, plan.mechanism.norm):.2g}")
        advice = f"At this ε, a good model takes about {needed:,.0f} baskets"
        advice += f"; there are {records:,}." if records else " in all."
        return advice if records < needed else None
    if plan.algorithm != "fedavg":
        return None
    noise = plan.mechanism.deviation(plan.cost(1)) * math.sqrt(noises)
    ratio = 2 * noise * math.sqrt(plan.task.shape.size) / devices
    return (
        "fedavg protects all of a device's records at once, so it needs a large fleet or a large "
        f"ε. Here each round's noise is {ratio:,.1f} times the largest possible update"
        + (": expect a poor model. The default, gradient, needs far less." if ratio > 10 else ".")
    )


@dataclass(frozen=True)
class Proposal:
    order: Start
    explanation: list[str]


def _candidates(task: Task, status: FleetStatus) -> list[Purse]:
    if status.run and not status.run.ended:
        raise CoveyError(f"run {status.run.id} has not ended; wait for it, or `covey train stop`")
    if not status.devices:
        raise CoveyError(
            "the fleet has no devices; add some with `covey enrol` and `covey fleet add`"
        )
    purses = [purse for device in status.devices if (purse := Purse.of(device, task))]
    if not purses:
        raise CoveyError(
            f"no device has reported labelled records for task {task.name}; mark a span with "
            "`covey label`, or run `covey device import` with this task, and allow ten seconds"
        )
    return purses


def propose(
    task: Task,
    status: FleetStatus,
    *,
    epsilon: float | None,
    rounds: int | None,
    mechanism: str,
    algorithm: str,
    min_devices: int | None,
    validation: Path | None,
    secure_sum: bool = False,
    patient: bool = False,
    every: str | None = None,
    sensitivity: Sequence[str] = (),
    evaluate: bool | None = None,
    adaptive: bool = False,
    stop_early: bool = False,
    density: float = 1.0,
    **settings: Any,
) -> Proposal:
    check_source(task)
    purses, noise = _candidates(task, status), Mechanism(mechanism)
    rooms = [room for purse in purses if (room := purse.room(noise))]
    if not rooms and not noise.pure and any(purse.budget.delta == 0 for purse in purses):
        raise CoveyError("the devices are set to δ=0; use --mechanism pure-laplace")
    deltas = [purse.budget.delta for purse in purses if purse.budget.delta]
    delta = 0.0 if noise.pure else min(deltas, default=Budget().delta)
    if patient and task.kind == "classify":
        rounds = rounds or terms.PATIENT_ROUNDS
    if epsilon is not None:
        plan = make_plan(task, make_budget(epsilon, delta), rounds, mechanism, algorithm)
    else:
        total = terms.default_total(purses, noise, scheduled=every is not None)
        portion = terms.SINGLE_PORTION if every is None else terms.SCHEDULED_PORTION
        plan = amended(_plan(task, total, rounds, mechanism, algorithm), portion=portion)
    if secure_sum:
        if patient or sensitivity:
            raise CoveyError(
                "secure sum needs devices that are online together and pay alike; "
                "leave out --patient and --sensitivity"
            )
        plan = with_secure_sum(plan)
        if not any(device.secure_sum for device in status.devices):
            raise CoveyError(
                "no device has opted in to secure sum; add [secure_sum] to each one's device.toml "
                "and restart it, or leave out --secure-sum"
            )

    able = [purse for purse in purses if purse.share(plan)]
    asked = min(len(able), settings["sample"] or len(able))
    quorum, turns = min_devices or asked // 2 + 1, None
    if patient and task.kind == "classify":
        quorum = min_devices or settings["sample"] or asked // 3 + 1
        settings["sample"] = settings["sample"] or quorum
        turns = terms.turns(plan.rounds, settings["sample"], len(able))
    spend = plan.spend.epsilon(delta)
    # A slip in --epsilon must not take all that every device has.
    able = able if epsilon is None or any(purse.share(plan) == 1 for purse in able) else []
    if len(able) < quorum:
        most = max(purse.budget.epsilon_left_after(purse.spent) for purse in purses)
        raise CoveyError(
            f"{len(able)} of {len(status.devices)} devices have records and can afford "
            f"ε={spend:.3g}, but a round needs {quorum}; lower --min-devices or --epsilon "
            f"(the most that any has left is ε={most:.3g})"
        )
    starter = starter_model(task.name)
    starter = starter if starter and starter.task.schema == task.schema else None
    records, notes = None, []
    if validation:
        from covey_models.tables.reader import read_records

        records = read_records(validation, task)
    elif starter:
        from covey.demo.replay import lab_records

        # Labels of one class alone would otherwise replace the starter with a blind model.
        records = lab_records("test", task)
        notes = [
            "With no --validation, the model must do as well as the last on the lab recording."
        ]
    if evaluate is None:
        evaluate = task.kind == "classify" and not records
    plan = amended(
        plan,
        turns=turns,
        evaluate=evaluate,
        adaptive=adaptive,
        stop_early=stop_early,
        density=density,
    )
    run_settings = checked(
        RunSettings,
        min_devices=quorum,
        delta=delta,
        patient=patient,
        every=None if every is None else parse_duration(every),
        sensitivity=_sensitivities(sensitivity),
        **settings,
    )
    order = make_order(plan, run_settings, records, starter)
    return Proposal(order, _explain(order, able, status) + notes)


def _explain(order: Start, able: list[Purse], status: FleetStatus) -> list[str]:
    plan, settings = order.plan, order.settings
    typical = sorted(able, key=lambda purse: purse.room(plan.mechanism))[(len(able) - 1) // 2]
    budget, after = typical.budget, typical.spent + plan.spend_at(typical.share(plan))
    poorer = sum(purse.share(plan) < 1 for purse in able)
    unheard = sum(device.budget is None for device in status.devices)
    lines = [
        f"Task {plan.task.name}: {plan.rounds} round{'s' * (plan.rounds > 1)} of "
        f"{plan.algorithm} with "
        f"{plan.mechanism.value} noise. {len(able)} of {len(status.devices)} devices can take "
        f"part; a round needs {settings.min_devices}.",
        f"This run spends at most ε={plan.spend.epsilon(settings.delta):.3f} "
        f"(δ={settings.delta:g}) of each record.",
        f"A typical device will then have spent ε={after.epsilon(budget.delta):.3f} of its "
        f"{budget.epsilon:g}, with room for a run of ε={budget.epsilon_left_after(after):.3f}.",
        f"{poorer} cannot afford all that. They spend less, and their answers count for less."
        if poorer
        else None,
        f"Each round waits for its devices to come by, and each device answers at most "
        f"{plan.turns}."
        if plan.turns
        else None,
        f"It repeats every {spoken(settings.every)}, while there are fresh records, until "
        "`covey train stop`."
        if settings.every
        else None,
        "At the end, the devices' noised counts will estimate the model's accuracy."
        if plan.evaluate
        else None,
        f"{unheard} have never connected, and are assumed to be unspent with the default budget."
        if unheard
        else None,
        None
        if order.validation or settings.hold
        else "With no --validation, a later model is held back only if that estimate falls far."
        if settings.every and plan.evaluate
        else "With no --validation, devices switch to the model unchecked.",
        f"{sum(device.secure_sum for device in status.devices)} have opted in to secure sum, where "
        "ε rests on other devices' noise too. Any that fit no cohort add full noise."
        if plan.secure_sum
        else None,
        noise_warning(plan, settings.sample or len(able)),
    ]
    return [line for line in lines if line]
