"""A simulated fleet in which the first fifth of the devices are false."""

import contextlib
import dataclasses
import functools
import math
from unittest import mock

import numpy as np
from msgspec.structs import replace

from covey.experiment import Experiment, filled_store
from covey.loopback import LoopbackFleet, MemoryModels
from covey_gateway.store import Store as GatewayStore
from covey_models.learning import defence, screening
from covey_models.learning.packing import dequantise, quantise
from covey_models.records import Records

# What each answer is multiplied by, and from which round.
FACTORS = {
    "flip signs": (-1, 0),
    "flip signs after round 0": (-1, 1),
    "scale by 100": (100, 0),
    "scale by -10 after round 0": (-10, 1),
}
RELABELLINGS = {
    "flip labels": lambda labels, classes: (labels + 1) % classes,
    "call everything normal": lambda labels, classes: labels * 0,
}


def make_false(agent, plan, falsify):
    """Its answers are noised and charged as usual, and then go through `falsify`."""
    honest = agent._trainee.answer

    def answer(ask):
        given = honest(ask)
        vector = given and dequantise(given.release, plan.answer_size(ask.round))
        return given and replace(given, release=quantise(falsify(vector, ask.round)))

    agent._trainee.answer = answer


def multiplied(attack):
    factor, first_round = FACTORS[attack]
    return lambda vector, round: vector * (factor if round >= first_round else 1)


@contextlib.contextmanager
def no_defence():
    """Covey has no such setting; this is only to compare with."""
    with (
        mock.patch.object(screening, "BEYOND_NOISE", math.inf),
        mock.patch.multiple(
            defence.Defence,
            _bound=lambda *_: 1e29,
            _convict=lambda *_: False,
            _weigh=lambda *_: None,
        ),
    ):
        yield


def prepare(task, train, test, **options):
    """As `covey simulate` does, but from records, and with only the final model scored."""
    usual = {"devices": 15, "split": "iid", "delta": 1e-5, "rounds": None, "seed": 0}
    usual |= {"mechanism": "gaussian", "algorithm": "gradient"}
    experiment = Experiment.prepare(task, train, test=test, **usual | options)
    return dataclasses.replace(experiment, order=replace(experiment.order, validation=b""))


def conduct(experiment, attack=None, gateways=1):
    """The report, the suspects at the end, and who was really false."""
    plan, names = experiment.order.plan, list(experiment.shares)
    false = names[: len(names) // 5] if attack else []
    regions = ["gateway", *(f"g{number}" for number in range(1, gateways))]
    fleet = LoopbackFleet(names, experiment.seed, regions)
    for name in regions:
        fleet.start_gateway(GatewayStore(None), name)
    for number, (name, records) in enumerate(experiment.shares.items()):
        if name in false and attack in RELABELLINGS:
            labels = RELABELLINGS[attack](records.labels, len(plan.task.classes))
            records = Records(records.values, labels.astype(np.int64))
        # Neighbours share a region, so the false ones can have one to themselves.
        home = regions[::-1][number * gateways // len(names)]
        open_store = functools.partial(filled_store, plan.task, records)
        agent = fleet.start_device(name, experiment.budget, open_store, MemoryModels(), home)
        if name in false and attack in FACTORS:
            make_false(agent, plan, multiplied(attack))
    report = experiment.conduct(fleet.operator, lambda status: None).report
    return report, {s.name: s for s in fleet.operator.status().run.suspects}, false
