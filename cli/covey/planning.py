"""Plans and orders for runs, under the same limits as when they arrive from the network."""

import math
import secrets
from typing import Any, TypeVar

import msgspec
import numpy as np

from covey_models.baskets.cooccurrence import baskets_needed
from covey_models.errors import CoveyError
from covey_models.learning.plan import COVARIANCE_ROUNDS, Plan
from covey_models.model import Model
from covey_models.privacy.accountant import Budget
from covey_models.records import Records
from covey_models.subspace import noise_edge
from covey_models.tasks.schema import Task
from covey_protocol.messages import MAX_VALIDATION_BYTES, RunSettings, Start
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
    return plan_costing(task, total, rounds, mechanism, algorithm)


def plan_costing(
    task: Task, total: int, rounds: int | None, mechanism: str, algorithm: str
) -> Plan:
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
