"""One private training job, by Covey and by Flower with Opacus, on real processes.

python -m benchmarks.whole_job PEER_PYTHON [--data DATA] [--runs N] [--score-on validation]

Without DATA the records are generated, and the peer's recipes were not tuned for those.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.dense_rows import covey_rows, usual_rows
from benchmarks.relay import Relay
from benchmarks.rounds import send_through, services_on_disk
from covey.demo.fleet import create_fleet
from covey.remote import connect
from covey_models.tables.reader import read_records
from covey_models.tasks.draft import draft_task
from covey_models.tasks.loading import load_task
from tests.defence.liars import prepare
from tests.generated import LABEL, write_generated_rows
from tests.hosts import is_listening, peak_memory, wait_until

PEER = Path(__file__).parent / "peers" / "flower_opacus.py"
DEVICES, EPSILON = 15, 0.5
# The best found on Edge-IIoTset's validation file. A step samples one record in `batches`.
USUAL = {"hidden": [64], "rounds": 100, "batches": 8, "rate": 0.15, "clip": 4.0}
ENCODED = {"hidden": [], "rounds": 100, "batches": 8, "rate": 0.5, "clip": 1.0}


class Outcome(NamedTuple):
    seconds: float
    training_seconds: float
    device_memory: float
    server_memory: float
    device_bytes: float
    errors: float
    f1: float


_COLUMNS = {
    "Launch to model": lambda seconds: f"{seconds:.1f} s",
    "Training alone": lambda seconds: f"{seconds:.1f} s",
    "A device's memory": lambda size: f"{size / 2**20:.0f} MiB",
    "The server's": lambda size: f"{size / 2**20:.0f} MiB",
    "A device's bytes": lambda size: f"{size / 1e3:,.0f} kB",
    "Errors": lambda share: f"{share:.1%}",
    "Macro-F1": lambda score: f"{100 * score:.1f}",
}


def _memories(services, devices, servers):
    peaks = {name: peak_memory(process.pid) for name, process in services.running.items()}
    return max(peaks[name] for name in devices), sum(peaks[name] for name in servers)


def by_covey(job):
    with services_on_disk() as services, Relay(services.port) as relay:
        create_fleet(services.root, services.port, job.order.plan.task, job.shares, job.budget)
        send_through(relay, services, next(iter(job.shares)))
        began = time.perf_counter()
        for name in ("broker", "gateway", *job.shares):
            services.start(name)
        with connect(services.root / "fleet") as operator:
            wait_until(lambda: all(device.online for device in operator.status().devices), 300)
            start_up = time.perf_counter() - began
            report = job.conduct(operator, lambda _: None).report
        assert report.epsilon <= EPSILON
        return Outcome(
            start_up + report.seconds,
            report.seconds,
            *_memories(services, job.shares, ["broker", "gateway"]),
            relay.up + relay.down,
            1 - report.accuracy,
            report.f1,
        )


def _predictions(model, rows):
    with np.load(model) as stored:
        arrays = list(stored.values())
    for weights, bias in zip(arrays[::2], arrays[1::2], strict=True):
        logits = rows @ weights.T + bias
        rows = np.maximum(logits, 0)
    return logits.argmax(axis=1)


def by_peer(python, settings, encode, job):
    test = encode(job.test)
    with services_on_disk() as services, Relay(services.port) as relay:
        model, ports = services.root / "model.npz", {next(iter(job.shares)): relay.port}
        recipe = settings | {"epsilon": EPSILON, "delta": job.budget.delta, "model": str(model)}
        recipe["widths"] = [test.shape[1], *settings["hidden"], job.order.plan.task.shape.classes]
        recipe["devices"] = len(job.shares)

        def command(role, *arguments):
            return [python, "-W", "ignore", PEER, role, json.dumps(recipe), *arguments]

        recipe["noise"] = float(subprocess.check_output(command("calibrate")))
        for name, records in job.shares.items():
            np.savez(services.root / name, encode(records), records.labels)
        began, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = services.spawn("server", command("server", f"127.0.0.1:{services.port}"), **pipes)
        wait_until(lambda: is_listening(services.port))
        for name in job.shares:
            address = f"127.0.0.1:{ports.get(name, services.port)}"
            services.spawn(name, command("client", address, services.root / f"{name}.npz"))
        processes = services.running.values()
        wait_until(lambda: model.exists() or any(each.poll() for each in processes), 600)
        assert model.exists(), [services.log(name)[-300:] for name in services.running]
        seconds, training = time.perf_counter() - began, float(server.stdout.readline())
        predicted = _predictions(model, test)
        return Outcome(
            seconds,
            training,
            *_memories(services, job.shares, ["server"]),
            relay.up + relay.down,
            np.mean(predicted != job.test.labels),
            f1_score(job.test.labels, predicted, average="macro"),
        )


def _records(data, scored_on):
    """A title, the task, and the records to train on and to score."""
    if data:
        task, folder = load_task("edge-iiot"), data / "edge-iiotset"
        files = (folder / f"{part}.csv.gz" for part in ("train", scored_on))
        return "Edge-IIoTset", task, *(read_records(file, task) for file in files)
    with tempfile.TemporaryDirectory() as folder:
        write_generated_rows(file := Path(folder, "flows.csv"), 130_000)
        task = draft_task(file, LABEL).task
        records = read_records(file, task)
    order = np.random.default_rng(0).permutation(len(records))
    return "Generated records", task, *map(records.take, np.split(order, [105_000]))


def table(python, data=None, runs=1, scored_on="test"):
    title, task, train, test = _records(data, scored_on)
    sides = {
        "Covey": by_covey,
        "Flower and Opacus": partial(by_peer, python, USUAL, partial(usual_rows, task, train)),
        "The same, given Covey's encoding": partial(
            by_peer, python, ENCODED, partial(covey_rows, task)
        ),
    }
    jobs = (
        prepare(task, train, test, devices=DEVICES, epsilon=EPSILON, seed=seed)
        for seed in range(runs)
    )
    means = np.mean([[side(job) for side in sides.values()] for job in jobs], axis=0)
    print(f"\n| {title}, {DEVICES} devices, ε={EPSILON} | {' | '.join(_COLUMNS)} |")
    print("|---" * (1 + len(_COLUMNS)) + "|")
    for name, figures in zip(sides, means, strict=True):
        cells = [show(figure) for show, figure in zip(_COLUMNS.values(), figures, strict=True)]
        if name != "Covey":
            leads = figures / means[0]
            cells[:-1] = [f"{c}, {lead:.1f}×" for c, lead in zip(cells[:-1], leads, strict=False)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--score-on", choices=["test", "validation"], default="test")
    given = parser.parse_args()
    table(given.python, given.data, given.runs, given.score_on)
