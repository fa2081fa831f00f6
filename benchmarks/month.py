"""A month of a fleet that is seldom online together: python -m benchmarks.month DATA

Real agents, stores and ledgers, and a real gateway, under one `train start --patient --every 3d`.
Edge-IIoTset's training rows stand in for what the drones sense. The gateway has no public data.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import contextlib
import functools
from pathlib import Path
from unittest import mock

import numpy as np

from covey.loopback import LoopbackFleet, MemoryModels
from covey.proposal import propose
from covey_device.settings import RecordSettings
from covey_device.sources.source import Observations
from covey_device.storage.store import Store as DeviceStore
from covey_device.watch.gatherer import Gatherer
from covey_gateway.store import Store as GatewayStore
from covey_models.learning.survey import Survey
from covey_models.privacy.accountant import Budget
from covey_models.privacy.randomness import RandomStream
from covey_models.tables.reader import read_records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.loading import load_task
from covey_protocol.errands import Labelling, Mark

DRONES, TOGETHER, DAYS, DAY = 40, 6, 30, 86_400
WINDOWS_A_DAY, WINDOW_SECONDS = 12, 600
RECORDS_A_DAY, DRILL_RECORDS = 300, 6000
RECORDS_A_MINUTE, RESTART_DAY = 150, 14
TASK, BUDGET, KEEP = load_task("edge-iiot"), Budget(), RecordSettings()


class Month(LoopbackFleet):
    def __init__(self, records, drill, drilled, seed):
        self.names = [f"drone-{number}" for number in range(DRONES)]
        super().__init__(self.names, seed)
        self.records, self.drill, self.rng = records, drill, np.random.default_rng(seed)
        self.drilled = self.rng.choice(self.names, drilled, replace=False).tolist()
        self.noise = RandomStream(simulation_seed=f"{seed} counts")
        self.calendar = lambda: self.bus.now
        self.stores = {name: DeviceStore.create(None) for name in self.names}
        self.models = {name: MemoryModels() for name in self.names}
        # Some drones come by three times as often as others.
        self.habits = np.linspace(1, 3, DRONES) / (2 * DRONES)
        self.gateway_store, self.refusals, self.resting = GatewayStore(None), set(), {}
        self.gateway = self.start_gateway(self.gateway_store)

    def fly(self, name, day):
        """A labelled spell of each class, through the same thinning as a board's sources."""
        labels, marks = self.records.labels, []
        rows = self.rng.choice(np.flatnonzero(labels != self.drill), RECORDS_A_DAY)
        if day == 0 and name in self.drilled:
            count = DRILL_RECORDS // len(self.drilled)
            drill = self.rng.choice(np.flatnonzero(labels == self.drill), count)
            rows = np.append(rows, drill)
        sensed = self.stores[name].sensed
        for label in np.unique(labels[rows]):
            start, mine = day * DAY + 3600.0 * label, rows[labels[rows] == label]
            minutes = np.array_split(mine, -(-len(mine) // RECORDS_A_MINUTE))
            gatherer = Gatherer(TASK, BUDGET, KEEP.a_minute, self.noise, start)
            for minute, seen in enumerate(minutes):
                times = np.full(len(seen), start + 60 * minute + 30)
                gatherer.offer(Observations(self.records.values[:, seen], times))
                sensed.add([gatherer.close(start + 60 * minute + 60)], "boot", 0, KEEP)
            marks.append(Mark(TASK.classes[label], start, start + 60 * len(minutes)))
        sensed.label(Labelling(day, "", marks))

    def window(self, start):
        bus, root = self.bus, self.gateway.root
        bus.now = max(bus.now, start)
        names = self.rng.choice(self.names, TOGETHER, replace=False, p=self.habits).tolist()
        for name in names:
            store = functools.partial(self.stores.get, name)
            self.start_device(name, BUDGET, store, self.models[name])
        # Once nothing has happened for a while, the rest of the window is skipped.
        last, quiet_since = None, bus.now
        while bus.now < min(start + WINDOW_SECONDS, quiet_since + 12):
            for _ in range(10):
                bus.step()
            if run := root.status().run:
                self.resting[run.id] = run.resting
            if (state := run and (run.id, run.detail)) != last:
                last, quiet_since = state, bus.now
        statuses = [root.regions.devices[name].status for name in names]
        self.refusals |= {status.refusal.value for status in statuses if status.refusal}
        for name in names:
            bus.detach(name)

    def schedule(self):
        choices = {"epsilon": None, "rounds": None, "min_devices": None, "validation": None}
        choices |= {"mechanism": "gaussian", "algorithm": "gradient", "sample": None}
        proposal = propose(TASK, self.operator.status(), patient=True, every="3d", **choices)
        self.operator.start(proposal.order)

    def live(self, day):
        for name in self.names:
            self.fly(name, day)
        if day == RESTART_DAY:
            self.gateway = self.start_gateway(self.gateway_store)
        for number in range(WINDOWS_A_DAY):
            self.window(day * DAY + (number + 1) * DAY / (WINDOWS_A_DAY + 1))
        if day == 0:
            self.schedule()

    def most_spent(self):
        ledgers = (store.ledger.read() for store in self.stores.values())
        return max(s.spent.epsilon(BUDGET.delta) for ledger in ledgers for s in ledger.segments)


def report(data, scored_on, drill_name, drilled, seed):
    records = read_records(data / "edge-iiotset/train.csv.gz", TASK)
    test = Encoder(TASK).encode(read_records(data / f"edge-iiotset/{scored_on}.csv.gz", TASK))
    month, shown = Month(records, TASK.classes.index(drill_name), drilled, seed), 0
    print("| Day | Model | Accuracy | Macro-F1 | Drill's recall | Devices' estimate | Resting |")
    print("|---|---|---|---|---|---|---|")
    for day in range(DAYS):
        month.live(day)
        for info in month.operator.models()[shown:]:
            shown, own = shown + 1, info.metrics
            metrics = month.operator.model(info.version).evaluate(test)
            scores = (metrics.accuracy, metrics.f1, metrics.class_recall[drill_name])
            cells = [
                day + 1,
                f"{info.version}{'' if info.accepted else ', held back'}",
                *(f"{100 * score:.1f}" for score in scores),
                f"{100 * own.accuracy:.1f} ± {100 * own.margin:.1f}" if own else "",
                ", ".join(month.resting[info.run]),
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"\nThe most that any record spent: ε={month.most_spent():.3f} of {BUDGET.epsilon:g}.")
    print(f"Reasons that drones gave for sitting out: {', '.join(month.refusals) or 'none'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--drill", choices=TASK.classes, default="information-gathering")
    parser.add_argument("--drilled", type=int, default=20, help="The drones in the drill.")
    parser.add_argument("--score-on", choices=["test", "validation"], default="test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--forgetful", action="store_true", help="Protect no class.")
    given = parser.parse_args()
    forgetful = mock.patch.multiple(
        Survey, lacks=lambda *_: (), offsets=lambda survey, _: 0 * survey.counts
    )
    with forgetful if given.forgetful else contextlib.nullcontext():
        report(given.data, given.score_on, given.drill, given.drilled, given.seed)
