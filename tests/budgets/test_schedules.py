"""Runs that repeat on fresh records, on devices that come and go."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from covey_models.errors import CoveyError
from covey_models.learning.survey import Survey
from covey_models.privacy.accountant import Budget
from covey_models.tasks.encoder import Encoder
from tests.fleet.memory import Fleet, propose_run
from tests.samples import TASK, plan, records

HOUR = 3600
TEST = Encoder(TASK).encode(records(1000, 99))


class Calendared(Fleet):
    def __init__(self, *arguments, **options):
        self.date, self._rows = 1e9, itertools.count(10**6, 10**6)
        super().__init__(*arguments, **options)

    def start_gateway(self, store, name="gateway"):
        self.calendar = lambda: self.date + self.bus.now
        return super().start_gateway(store, name)

    def record(self, count=400, classes=(0, 1, 2)):
        for name in self.names:
            new = records(count, first := next(self._rows))
            new = new.take(np.flatnonzero(np.isin(new.labels, classes)))
            self.stores[name].imported.add(TASK, new, first + np.arange(len(new), dtype=np.uint64))
        self.run_for(11)

    def propose(self, **choices):
        return propose_run(self.operator.status(), **choices).order

    @property
    def schedules(self):
        return self.operator.status().schedules


def test_a_schedule_waits_for_its_time_and_for_fresh_records_and_outlives_the_gateway():
    fleet = Calendared(2)
    fleet.operator.start(fleet.propose(rounds=2, every="1h"))
    runs = [fleet.finish().id]
    fleet.date += 2 * HOUR
    fleet.run_for(11)
    assert (fleet.run.id, fleet.schedules[0].devices_lacking) == (runs[0], 2)
    for _ in range(3):
        fleet.record()
        runs.append(fleet.finish().id)
        fleet.restart("gateway")
        fleet.record(1)
        assert (fleet.run.id, fleet.schedules[0].runs) == (runs[-1], len(runs))
        # Whichever way the clock jumps, the schedule goes on.
        fleet.date += HOUR * (-50 if len(runs) == 2 else 1)
    assert len(set(runs)) == len(fleet.operator.models()) == 4
    # The first records were in three runs, and had nothing left for the fourth.
    assert fleet.spent("d0") == pytest.approx(0.98 * Budget().cap, rel=1e-3)


@pytest.mark.parametrize("between_runs", [False, True])
def test_stopping_ends_the_schedule_for_good(between_runs):
    fleet = Calendared(2)
    fleet.operator.start(fleet.propose(rounds=2, every="1h"))
    first = (fleet.finish() if between_runs else fleet.run).id
    fleet.operator.stop()
    fleet.restart("gateway")
    fleet.date += 2 * HOUR
    fleet.record()
    assert (fleet.run.id, fleet.schedules) == (first, [])


def test_a_stalled_run_makes_way_for_the_next():
    fleet = Calendared(2)
    fleet.operator.start(fleet.propose(rounds=20, every="1m"))
    fleet.run_until(lambda: fleet.run.rounds_done == 2)
    first = fleet.run.id
    fleet.bus.detach("d0")
    fleet.record()
    fleet.run_until(lambda: fleet.run.id != first, seconds=150)
    assert [info.accepted for info in fleet.operator.models()] == [False]


def test_a_patient_run_finishes_on_devices_that_never_meet_and_no_restart_loses_an_answer():
    fleet = Calendared(6, seed=0)
    order = fleet.propose(patient=True, rounds=6)
    assert (order.settings.min_devices, order.plan.turns) == (3, 4)
    for name in fleet.names:
        fleet.bus.detach(name)
    fleet.operator.start(order)
    for name in itertools.islice(itertools.cycle(fleet.names), 40):
        if not fleet.run.ended:
            fleet.restart(name)
            fleet.run_for(6)
            fleet.bus.detach(name)
            fleet.bus.now += HOUR
            fleet.restart("gateway")
    assert (fleet.run.state, {row.devices for row in fleet.run.history}) == ("finished", {3})
    assert sum(map(len, fleet.sent.values())) == 3 * 8
    assert fleet.operator.model(1).evaluate(TEST).accuracy > 0.85
    assert max(map(fleet.spent, fleet.names)) <= order.plan.spend.rho <= Budget().cap / 2
    assert fleet.run.epsilon_spent == pytest.approx(fleet.run.epsilon)


def test_a_patient_round_drops_the_answer_of_a_device_revoked_while_the_root_was_down():
    fleet = Calendared(3)
    order = fleet.propose(patient=True, min_devices=2)
    for name in ("d1", "d2"):
        fleet.bus.detach(name)
    fleet.operator.start(order)
    fleet.run_until(lambda: fleet.root._run.round.answered)
    fleet.bus.detach("gateway")
    fleet.revoke("d0")
    fleet.cards["gateway"].roster = fleet.roster
    fleet.restart("gateway")
    assert not fleet.root._run.round.answered


def test_a_class_that_thins_is_trained_at_its_old_odds():
    shape = TASK.shape
    moments = np.ones(shape.inputs + 1)
    earlier, now = (
        Survey.of(shape, np.append(moments, counts), 10, 1)
        for counts in ([5000, 5000, 0], [8990, 990, 20])
    )
    assert (now.lacks(earlier), np.exp(now.offsets(earlier))) == ((), pytest.approx([1, 0.2, 1]))


def test_a_patient_run_on_devices_that_are_all_there_does_not_use_their_turns_up():
    fleet = Calendared(6)
    fleet.operator.start(fleet.propose(patient=True))
    assert fleet.finish().state == "finished"


def drilled():
    """The first records, with every class, have no budget left."""
    fleet = Calendared(2, rows=1500, seed=0)
    fleet.start(plan(10, 1))
    fleet.finish()
    return fleet


def flood_recall_after_runs_without_it():
    fleet = drilled()
    for _ in range(2):
        fleet.record(4000, classes=(0, 1))
        fleet.start(plan(10, 1))
        run = fleet.finish()
    return run.resting, fleet.operator.model(3).evaluate(TEST).class_recall["flood"]


def test_a_class_that_fresh_records_lack_is_not_forgotten(monkeypatch):
    resting, recall = flood_recall_after_runs_without_it()
    assert (resting, recall > 0.9) == (("flood",), True)
    monkeypatch.setattr(Survey, "lacks", lambda *_: ())
    monkeypatch.setattr(Survey, "offsets", lambda *_: np.zeros(3))
    assert flood_recall_after_runs_without_it()[1] < recall - 0.1


def test_records_of_one_class_cost_only_the_first_round_and_change_no_model():
    fleet = drilled()
    fleet.record(4000, classes=(0,))
    fleet.start(replace(plan(10, 1), evaluate=True))
    assert "fewer than two classes" in fleet.finish().detail
    assert len(fleet.operator.models()) == 1
    assert fleet.stores["d0"].ledger.read().segments[1].spent.rho == fleet.plan.cost(0)


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"every": "soon"}, "no length of time"),
        ({"every": "5s"}, "every"),
        ({"sensitivity": ["gateway"]}, "GATEWAY=N"),
        ({"sensitivity": ["gateway=nan"]}, "GATEWAY=N"),
        ({"sensitivity": ["gateway=0.5"]}, "GATEWAY=N"),
        ({"sensitivity": ["gateway=5.1"]}, "GATEWAY=N"),
        ({"density": 0.0}, "density"),
        ({"density": 0.5, "algorithm": "fedavg"}, "gradient algorithm"),
        ({"adaptive": True, "patient": True}, "--patient"),
        ({"secure_sum": True, "patient": True}, "online together"),
        ({"epsilon": 2.0}, "can afford ε=2"),
    ],
)
def test_choices_that_cannot_work_are_refused_with_their_cause(choices, cause):
    with pytest.raises(CoveyError, match=cause):
        Calendared(1, rows=5).propose(**choices)


def test_noise_alone_does_not_show_that_a_class_has_gone():
    def survey(counts):
        return Survey.of(TASK.shape, np.r_[np.ones(TASK.shape.inputs + 1), counts], 100, 1)

    earlier, faint, clear = map(survey, ([500, 500, 500], [280, 20, 0], [3000, 20, 0]))
    assert faint.lacks(earlier) == clear.lacks(earlier) == (1, 2)
    assert (faint.surely_lacks(earlier), clear.surely_lacks(earlier)) == ([], [1, 2])


def test_a_scheduled_model_that_the_devices_find_far_worse_is_held_back():
    fleet = Calendared(2, 4000, seed=0)
    fleet.operator.start(fleet.propose(rounds=6, every="1h"))
    fleet.finish()
    fleet.date += HOUR
    fleet.record(4000)
    fleet.finish()
    for number, name in enumerate(fleet.names):
        muddled = records(12_000, number)
        np.random.default_rng(0).shuffle(muddled.labels)
        fleet.stores[name].imported.add(TASK, muddled, 10**9 + np.arange(12_000, dtype=np.uint64))
    fleet.date += HOUR
    fleet.run_for(11)
    assert "far worse than model 2" in fleet.finish().detail
    assert [info.accepted for info in fleet.operator.models()] == [True, True, False]
