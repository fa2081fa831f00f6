"""Fits what the operator asks for to the fleet as it stands, and says what it will cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey import terms
from covey.moments import parse_duration
from covey.planning import (
    amended,
    checked,
    make_budget,
    make_order,
    make_plan,
    noise_warning,
    plan_costing,
    with_secure_sum,
)
from covey.spans import spoken
from covey.terms import Purse
from covey_models.errors import CoveyError, shorten
from covey_models.model_file import starter_model
from covey_models.privacy.accountant import Budget
from covey_models.privacy.mechanisms import Mechanism
from covey_models.tasks.schema import Task
from covey_models.tasks.sources import check_source
from covey_protocol.messages import RunSettings, Start
from covey_protocol.messages.commands import MAX_SENSITIVITY
from covey_protocol.reports import FleetStatus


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
        plan = amended(plan_costing(task, total, rounds, mechanism, algorithm), portion=portion)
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
