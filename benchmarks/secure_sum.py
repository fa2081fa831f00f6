"""Secure sum: python -m benchmarks.secure_sum DATA [accuracy|dropouts|cost]

Only `accuracy` reads DATA. The rest runs 15 devices as processes on Mosquitto.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

from benchmarks import workload
from benchmarks.accuracy import scores
from benchmarks.rounds import services_on_disk
from covey.planning import make_order, make_plan
from covey.remote import connect
from covey_models.privacy.accountant import Budget
from covey_models.records import Records
from covey_models.tasks.loading import load_task
from covey_protocol.messages import RunSettings
from tests.hosts import wait_until
from tests.secure.dropouts import STEPS, drop_at, start_opted_in, start_witnessed

DEVICES, DROPPED = 15, 4
PAIRS, ROUNDS = 5, 30


def accuracy(data):
    files = (data / "edge-iiotset/train.csv.gz", data / "edge-iiotset/test.csv.gz")
    print("| Devices | ε | Secure sum | Seeds | Accuracy | Macro-F1 |\n|---|---|---|---|---|---|")
    for devices, epsilon, secure in (
        (15, 0.5, True),
        (15, 0.1, True),
        (15, 0.1, False),
        (100, 0.5, True),
        (100, 0.1, True),
    ):
        choices = {"devices": devices, "epsilon": epsilon, "secure_sum": secure}
        cells = scores("edge-iiot", *files, seeds=10 if devices == 15 else 3, **choices)
        print(f"| {devices} | {epsilon} | {'yes' if secure else 'no'} | {cells} |", flush=True)


def dropouts(_data):
    print(f"\n| {DROPPED} of {DEVICES} killed at | Run | Devices in the sum | Largest error |")
    print("|---|---|---|---|")
    with services_on_disk() as services:
        victims = start_witnessed(services, DEVICES)[::DROPPED]
        with connect(services.root / "fleet") as operator:
            for step in STEPS:
                run, _, error = drop_at(step, victims, services, operator, deadline=5)
                print(f"| `{step}` | {run.state} | {run.history[-1].devices} | {error} |")


def _round_seconds(services, operator, task, secure):
    """On the clock, and on the processors of all the members together."""
    plan = make_plan(task, Budget(0.2), ROUNDS, "gaussian", "gradient")
    operator.start(make_order(replace(plan, secure_sum=secure), RunSettings(DEVICES), None))

    def reach(goal):
        done = wait_until(lambda: (n := operator.status().run.rounds_done) >= goal and n, 120)
        processes = [psutil.Process(process.pid) for process in services.running.values()]
        return done, np.array([time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in processes)])

    (first, began), (last, ended) = reach(2), reach(ROUNDS)
    wait_until(lambda: operator.status().run.ended)
    return (ended - began) / (last - first)


def _random_records(task, count):
    rng = np.random.default_rng(0)
    return Records(rng.random((task.width, count)), rng.integers(len(task.classes), size=count))


def cost(_data):
    """With one record a device, the gradients take next to no time. Noise is always drawn."""
    print("\n| Model | Records a device | Plain round | Secure round | Ratio | In CPU time |")
    print("|---|---|---|---|---|---|")
    for task in (load_task("edge-iiot"), workload.TASK):
        for rows in (workload.ROWS, 1):
            shares = {f"device-{n}": _random_records(task, rows) for n in range(DEVICES)}
            with services_on_disk() as services:
                start_opted_in(services, task, shares)
                with connect(services.root / "fleet") as operator:
                    pairs = [
                        [
                            _round_seconds(services, operator, task, secure)
                            for secure in (False, True)
                        ]
                        for _ in range(PAIRS)
                    ]
            plain, secure = 1000 * np.median(pairs, axis=0)[:, 0]
            clock, processor = np.median([secure / plain for plain, secure in pairs], axis=0)
            print(
                f"| {task.shape.size:,} parameters | {rows:,} | {plain:.0f} ms | {secure:.0f} ms "
                f"| {clock:.1f}× | {processor:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "dropouts": dropouts, "cost": cost}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
