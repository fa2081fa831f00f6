"""The cart paper's comparison: python -m benchmarks.among_peers DATA [--validation]

Real peers and a real gateway train Edge-IIoTset in memory. With --clusters, time by cluster size.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import dataclasses
import functools
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from covey.experiment import Experiment, filled_store
from covey.loopback import LoopbackFleet, MemoryModels
from covey.peer_simulation import Circle, peer_settings
from covey_gateway.store import Store as GatewayStore
from covey_models.records import Records
from covey_models.tables.reader import read_records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.loading import load_task

TASK, EPSILON, SEEDS = load_task("edge-iiot"), 3, 3
SETTINGS = peer_settings(1, None, "gaussian")
# The accuracy at which the cart paper converges.
CONVERGED = 0.9112
CASES = {
    "clean": ("iid", None),
    "a third poor": ("iid", lambda labels, rng: rng.permutation(labels)),
    "a third poisoned": ("iid", lambda labels, rng: (labels + 1) % len(TASK.classes)),
    "clean, dirichlet:0.5": ("dirichlet:0.5", None),
}


def prepare(train, test, peers, case, seed, task=TASK, rounds=None):
    """The experiment, and its honest devices."""
    split, spoil = CASES[case]
    recipe = {"delta": 1e-5, "rounds": rounds, "mechanism": "gaussian", "algorithm": "gradient"}
    experiment = Experiment.prepare(
        task, train, test=test, devices=peers, split=split, epsilon=EPSILON, seed=seed, **recipe
    )
    shares, rng = dict(experiment.shares), np.random.default_rng(seed)
    false = list(shares)[2::3] if spoil else []
    for name in false:
        shares[name] = Records(shares[name].values, spoil(shares[name].labels, rng))
    return dataclasses.replace(experiment, shares=shares), [n for n in shares if n not in false]


def among_peers(experiment, honest, **choices):
    """The honest peers' mean accuracy after each exchange, and their final accuracy and F1."""
    circle = Circle(experiment, replace(SETTINGS, **choices))
    test, curves = Encoder(TASK).encode(experiment.test), defaultdict(dict)
    for _ in circle.run():
        for name in honest:
            work = circle.peers[name].work
            done = work.standing().exchanges
            if 0 < done <= SETTINGS.exchanges and name not in curves[done] and work.latest():
                curves[done][name] = work.latest().evaluate(test).accuracy
    final = [circle.models()[name].evaluate(test) for name in honest]
    curve = [np.mean([*scores.values()]) for _, scores in sorted(curves.items()) if scores]
    return curve, np.mean([(each.accuracy, each.f1) for each in final], axis=0)


def under_gateway(experiment):
    fleet, task = (
        LoopbackFleet(list(experiment.shares), experiment.seed),
        experiment.order.plan.task,
    )
    fleet.start_gateway(GatewayStore(None))
    for name, records in experiment.shares.items():
        store = functools.partial(filled_store, task, records)
        fleet.start_device(name, experiment.budget, store, MemoryModels())
    report = experiment.conduct(fleet.operator, lambda status: None).report
    curve = {row.round: row.accuracy for row in report.history if row.accuracy is not None}
    filled = np.interp(range(1, report.rounds + 1), [*curve], [*curve.values()])
    return filled, (report.accuracy, report.f1)


def cell(runs):
    """Exchanges until the mean curve stays converged, then the final accuracy and F1."""
    curve = np.mean([curve for curve, _ in runs], axis=0)
    accuracy, f1 = 100 * np.mean([final for _, final in runs], axis=0)
    last_below = max((n for n, value in enumerate(curve, 1) if value < CONVERGED), default=0)
    steps = f"over {len(curve)}" if last_below == len(curve) else last_below + 1
    return f"{steps}: {accuracy:.1f} / {f1:.1f}"


def compare(train, test):
    stepping = replace(TASK, gradient=replace(TASK.gradient, local_steps=SETTINGS.steps))
    print("| Peers | Case | By accuracy | Plain mean | Gateway, local steps | Gateway |")
    print("|---|---|---|---|---|---|")
    for peers in (6, 12):
        for case in CASES:
            made = functools.partial(prepare, train, test, peers, case)
            ways = (
                lambda seed, made=made: among_peers(*made(seed)),
                lambda seed, made=made: among_peers(*made(seed), merge="plain"),
                lambda seed, made=made: under_gateway(made(seed, stepping, SETTINGS.exchanges)[0]),
                lambda seed, made=made: under_gateway(made(seed)[0]),
            )
            cells = (cell([way(seed) for seed in range(SEEDS)]) for way in ways)
            print(f"| {peers} | {case} | {' | '.join(cells)} |", flush=True)


def clusters(train, test):
    """One KERNEL's processor time, from asking to storing the merged model."""
    print("| Cluster | Receiving | Scoring and merging | Training |\n|---|---|---|---|")
    for size in (1, 2, 4, 8, 11):
        experiment, _ = prepare(train, test, 12, "clean", 0)
        circle = Circle(experiment, replace(SETTINGS, cluster=size))
        samples = defaultdict(list)
        for name, peer in circle.peers.items():
            _time_exchanges(circle.fleet.bus.nodes[name], peer.work, size, samples)
        for _ in circle.run():
            pass
        parts = (1000 * np.median(samples[part]) for part in ("receiving", "merging", "training"))
        print(f"| {size} | {' | '.join(f'{ms:.1f} ms' for ms in parts)} |", flush=True)


def _time_exchanges(agent, work, size, samples):
    """Only exchanges whose cluster was full count."""
    spent, advance, open_packet = defaultdict(float), work.advance, agent.endpoint.open

    def timed_open(packet, now):
        began, opened = time.process_time(), open_packet(packet, now)
        if type(getattr(opened, "message", None)).__name__ == "Offer":
            spent["receiving"] += time.process_time() - began
        return opened

    def timed_advance(now):
        began, before = time.process_time(), work.standing()
        part = "merging" if work.cluster else "training"
        advance(now)
        after = work.standing()
        spent[part] += (time.process_time() - began) * ("kernel" in (before.role, after.role))
        if after.exchanges > before.exchanges:
            if after.training and len(after.cluster) == size and spent["receiving"]:
                for name, seconds in spent.items():
                    samples[name].append(seconds)
            spent.clear()

    agent.endpoint.open, work.advance = timed_open, timed_advance


def load(folder, *, validation):
    names = ("train", "validation" if validation else "test")
    return [read_records(Path(folder, "edge-iiotset", f"{name}.csv.gz"), TASK) for name in names]


if __name__ == "__main__":
    data = load(sys.argv[1], validation="--validation" in sys.argv)
    (clusters if "--clusters" in sys.argv else compare)(*data)
