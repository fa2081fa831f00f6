"""What `simulate` and `demo` share: one file dealt out to a fleet, and the result scored."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from covey.inputs import Warn, read_labelled
from covey.planning import (
    amended,
    checked,
    make_budget,
    make_order,
    make_plan,
    noise_warning,
)
from covey.remote import Operator
from covey.results import Report, Result
from covey_device.storage.store import Store
from covey_models.arrays import Integers
from covey_models.errors import CoveyError, shorten
from covey_models.model import Model
from covey_models.privacy.accountant import Budget
from covey_models.records import Records
from covey_models.tables.fingerprints import Fingerprints
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import Task
from covey_protocol.messages import RunSettings, Start
from covey_protocol.reports import FleetStatus, RunReport

MAX_DEVICES = 10_000


def deal(labels: Integers, devices: int, split: str, rng: np.random.Generator) -> list[Integers]:
    """Each device's rows. Under dirichlet:A, each class is shared in Dirichlet proportions."""
    order = rng.permutation(len(labels))
    if split == "iid":
        return np.array_split(order, devices)
    kind, _, number = split.partition(":")
    try:
        concentration = float(number) if kind == "dirichlet" else math.nan
    except ValueError:
        concentration = math.nan
    if not 1e-3 <= concentration <= 1e6:
        raise CoveyError(
            f"{shorten(split)} is no split; use iid, or dirichlet:A such as dirichlet:0.5"
        )
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels[order] == label)
        owners[rows] = rng.choice(devices, len(rows), p=rng.dirichlet([concentration] * devices))
    ends = np.cumsum(np.bincount(owners, minlength=devices))
    return np.split(order[np.argsort(owners, kind="stable")], ends[:-1])


@dataclass(frozen=True)
class Experiment:
    order: Start
    budget: Budget
    shares: dict[str, Records]
    test: Records
    split: str
    warning: str | None
    seed: int | None

    @classmethod
    def prepare(
        cls,
        task: Task,
        data: Path | Records,
        *,
        test: Path | Records | None,
        devices: int,
        split: str,
        epsilon: float,
        delta: float,
        rounds: int | None,
        mechanism: str,
        algorithm: str,
        seed: int | None = None,
        warn: Warn = warnings.warn,
        **choices: Any,
    ) -> "Experiment":
        """`choices` are further fields of the plan."""
        if not 1 <= devices <= MAX_DEVICES:
            raise CoveyError(f"devices: choose between 1 and {MAX_DEVICES:,}")
        if seed is not None and seed < 0:
            raise CoveyError("seed: choose a whole number from 0 up")
        budget = make_budget(epsilon, 0 if mechanism == "pure-laplace" else delta)
        plan = amended(make_plan(task, budget, rounds, mechanism, algorithm), **choices)
        rng = np.random.default_rng(seed)
        records = read_labelled(data, task, warn) if isinstance(data, Path) else data
        if test:
            held_out = read_labelled(test, task, warn) if isinstance(test, Path) else test
        else:
            rows, cut = rng.permutation(len(records)), -(-len(records) // 5)
            held_out, records = records.take(rows[:cut]), records.take(rows[cut:])
        if task.kind == "anomaly":
            records = records.take(np.flatnonzero(records.labels == 0))
        if len(records) < devices:
            raise CoveyError(
                f"that leaves {len(records)} records to train on: too few for {devices} devices"
            )
        digits = len(str(devices))
        shares = {
            f"device-{number:0{digits}}": records.take(rows)
            for number, rows in enumerate(deal(records.labels, devices, split, rng), 1)
            if len(rows)
        }
        if plan.secure_sum and len(shares) < 3:
            raise CoveyError("secure sum needs at least 3 devices with records")
        settings = checked(RunSettings, min_devices=len(shares), deadline=600.0, delta=budget.delta)
        order = make_order(plan, settings, held_out)
        warning = noise_warning(plan, devices, len(records))
        return cls(order, budget, shares, held_out, split, warning, seed)

    def conduct(self, operator: Operator, watch: Callable[[FleetStatus], None]) -> Result:
        began = ended = time.monotonic()

        def note(status: FleetStatus) -> None:
            nonlocal ended
            ended = time.monotonic()
            watch(status)

        operator.start(self.order)
        status = operator.follow(note)
        seconds, run = ended - began, status.run
        if not run or not run.model:
            raise CoveyError("the run was stopped before it had learned anything")
        spends = [spend for device in status.devices for spend in device.spent.values()]
        return self.result(
            operator.model(run.model),
            run,
            epsilon=max(run.history[-1].epsilon, *(s.epsilon(run.delta) for s in spends)),
            bytes_up=sum(device.bytes_sent for device in status.devices),
            bytes_down=status.bytes_from_gateway,
            seconds=seconds,
        )

    def result(self, model: Model, run: RunReport, **measured: Any) -> Result:
        """`measured` are further fields of the report."""
        metrics = model.evaluate(Encoder(model.task).encode(self.test))
        return Result(
            model,
            Report(
                format=1,
                task=run.task,
                algorithm=run.algorithm,
                mechanism=run.mechanism.value,
                devices=len(self.shares),
                split=self.split,
                seed=self.seed,
                rounds=run.rounds,
                parameters=model.task.shape.size,
                training_records=sum(map(len, self.shares.values())),
                test_records=metrics.records,
                accuracy=metrics.accuracy,
                precision=metrics.precision,
                recall=metrics.recall,
                f1=metrics.f1,
                class_recall=metrics.class_recall,
                false_alarm_rate=metrics.false_alarm_rate,
                auc=metrics.auc,
                hit_rate=metrics.hit_rate,
                popular_hit_rate=metrics.popular_hit_rate,
                delta=run.delta,
                secure_sum=self.order.plan.secure_sum,
                history=run.history,
                **measured,
            ),
        )


def filled_store(task: Task, records: Records) -> Store:
    """A throw-away device's, in memory."""
    store = Store.create(None)
    store.imported.add(task, records, row_numbers(records))
    return store


def row_numbers(records: Records) -> Fingerprints:
    """Fingerprints for a throw-away device, which imports once."""
    return np.arange(len(records), dtype=np.uint64)
