"""Each adaptive part against a flat run of the same ε: python -m benchmarks.adaptive DATA [PART...]

Whole runs of the real state machines, scored on validation records, since defaults follow from
them. docs/benchmarks.md says which files DATA must hold.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import functools
import sys
from pathlib import Path

import numpy as np

from covey.experiment import deal, filled_store
from covey.loopback import LoopbackFleet, MemoryModels
from covey.planning import amended, make_order, make_plan
from covey_gateway.store import Store as GatewayStore
from covey_models.learning.tuning import fine_tune
from covey_models.privacy.accountant import Budget
from covey_models.privacy.randomness import RandomStream
from covey_models.tables.reader import read_records
from covey_models.tasks.draft import draft_task
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.loading import load_task
from covey_protocol.messages import RunSettings

DEVICES, SEEDS = 15, 4
# The ε of the run, and of each device that takes part.
EVEN = 0.5, [0.5] * DEVICES
RELAXED_ALONE = 3, [3] * 5
MIXED = 3, [3] * 5 + [0.5] * 10
STANDARD_ALONE = 1, [1] * 10
SOME_STRICT = 1, [1] * 10 + [0.5] * 5

EQUAL, NOISE, SIGNAL = ({"weighting": name} for name in ("equal", "noise", "signal"))
# Rows of a name, the budgets, the split, the plan's fields and the run's settings.
PARTS = {
    "pace": [
        ("Flat", EVEN, "iid", {}, {}),
        ("`--adaptive`", EVEN, "iid", {"adaptive": True}, {}),
        ("`--stop-early`", EVEN, "iid", {"stop_early": True}, {}),
        ("`--density 0.5`", EVEN, "iid", {"density": 0.5}, {}),
        ("`--evaluate`", EVEN, "iid", {"evaluate": True}, {}),
    ],
    "classes": [
        ("5 relaxed alone", RELAXED_ALONE, "iid", {}, NOISE),
        ("and 10 strict, equal weights", MIXED, "iid", {}, EQUAL),
        ("and 10 strict, weighted", MIXED, "iid", {}, {}),
        ("10 standard alone, dirichlet:0.5", STANDARD_ALONE, "dirichlet:0.5", {}, {}),
        ("and 5 strict, equal weights", SOME_STRICT, "dirichlet:0.5", {}, EQUAL),
        ("and 5 strict, weighted", SOME_STRICT, "dirichlet:0.5", {}, {}),
    ],
    "volume": [
        ("Uneven sizes, by noise", EVEN, "uneven", {}, NOISE),
        ("by noise and volume", EVEN, "uneven", {}, SIGNAL),
        ("dirichlet:0.5, by noise", EVEN, "dirichlet:0.5", {}, NOISE),
        ("by noise and volume", EVEN, "dirichlet:0.5", {}, SIGNAL),
    ],
    "selection": [
        (f"5 a round, {split}, {name}", EVEN, split, {}, {"sample": 5, "selection": name})
        for split in ("uneven", "dirichlet:0.5")
        for name in ("random", "merit")
    ],
}


def data_sets(data):
    """Each one's task, training records and validation records."""
    task = load_task("edge-iiot")
    files = (data / f"edge-iiotset/{name}.csv.gz" for name in ("train", "validation"))
    yield task, *(read_records(file, task) for file in files)
    for name, label, drop in (
        ("nsl-kdd/train.csv.gz", "label", ["attack"]),
        ("adult/adult.data.gz", "15", []),
    ):
        task = draft_task(data / name, label, drop=drop).task
        records = read_records(data / name, task)
        rows, cut = np.random.default_rng(0).permutation(len(records)), len(records) // 5
        yield task, records.take(rows[cut:]), records.take(rows[:cut])


def shares(records, split, rng):
    if split != "uneven":
        return deal(records.labels, DEVICES, split, rng)
    sizes = np.geomspace(1, 100, DEVICES)
    ends = (sizes.cumsum() / sizes.sum() * len(records)).astype(int)
    return np.split(rng.permutation(len(records)), ends[:-1])


def trained(task, train, budgets, split, fields, settings, seed):
    """The model, its run's report, and each device's rows."""
    epsilon, caps = budgets
    rows = shares(train, split, np.random.default_rng(seed))
    held = {f"d{n}": (cap, rows[n]) for n, cap in enumerate(caps) if len(rows[n])}
    fleet = LoopbackFleet(list(held), seed)
    fleet.start_gateway(GatewayStore(None))
    for name, (cap, mine) in held.items():
        store = functools.partial(filled_store, task, train.take(mine))
        fleet.start_device(name, Budget(cap), store, MemoryModels())
    plan = amended(make_plan(task, Budget(epsilon), None, "gaussian", "gradient"), **fields)
    quorum = settings.get("sample", len(held))
    fleet.operator.start(make_order(plan, RunSettings(quorum, **settings), None))
    report = fleet.operator.follow(lambda _: None).run
    return fleet.operator.model(report.model), report, [mine for _, mine in held.values()]


def run(task, train, validation, *recipe):
    """Accuracy, macro-F1, the ε spent, and how far the devices' own estimate is off."""
    model, report, _ = trained(task, train, *recipe)
    metrics = model.evaluate(Encoder(task).encode(validation))
    error = abs(report.evaluation.accuracy - metrics.accuracy) if report.evaluation else 0
    return 100 * metrics.accuracy, 100 * metrics.f1, report.epsilon_spent, 100 * error


def cell(data_set, budgets, *rest):
    runs = np.array([run(*data_set, budgets, *rest, seed) for seed in range(SEEDS)])
    accuracy, f1, epsilon, error = runs.mean(axis=0)
    text = f"{accuracy:.2f} ± {runs[:, 0].std(ddof=1) / SEEDS**0.5:.2f} / {f1:.1f}"
    text += f" (ε={epsilon:.2f})" * bool(epsilon < 0.99 * budgets[0])
    return text + f" (off by {error:.1f})" * bool(error)


def tuning(task, train, validation):
    """Mean accuracy before and after: on each device's own mix of classes, then on the fleet's."""
    encoder, scores = Encoder(task), []
    examples = encoder.encode(validation)
    for seed in range(SEEDS):
        model, _, held = trained(task, train, EVEN, "dirichlet:0.5", {}, {}, seed)
        stream = RandomStream(simulation_seed=str(seed))
        for rows in held:
            mix = np.bincount(train.labels[rows], minlength=len(task.classes)) / len(rows)
            tuned = fine_tune(model, encoder.encode(train.take(rows)), stream)
            both = [each.evaluate(examples) for each in (model, tuned)]
            own = [mix @ list(metrics.class_recall.values()) for metrics in both]
            scores.append(own + [metrics.accuracy for metrics in both])
    return "{:.1f} to {:.1f}; {:.1f} to {:.1f}".format(*100 * np.mean(scores, axis=0))


if __name__ == "__main__":
    sets = list(data_sets(Path(sys.argv[1])))
    for part in sys.argv[2:] or [*PARTS, "tuning"]:
        print(f"\n| {part.title()} | Edge-IIoTset | NSL-KDD | Adult |\n|---|---|---|---|")
        if part == "tuning":
            print(f"| Own mix; fleet's mix | {' | '.join(tuning(*each) for each in sets)} |")
            continue
        for name, *row in PARTS[part]:
            print(f"| {name} | {' | '.join(cell(each, *row) for each in sets)} |", flush=True)
