import operator

import numpy as np
import pytest

from benchmarks import starter
from covey.demo.recorded import recordings
from covey.detection import Detector
from covey_models.judge import Judge
from covey_models.model_file import starter_model
from covey_models.tasks.loading import load_task
from tests.network import wire
from tests.network.situations import ATTACKS, ORDINARY
from tests.samples import covey


@pytest.fixture(scope="module")
def flagged(tmp_path_factory):
    detector, path = Detector("network"), tmp_path_factory.mktemp("starter") / "capture"

    def share(packets):
        path.write_bytes(wire.capture(sorted(packets, key=operator.itemgetter(0)), snap=80))
        return np.mean([verdict.prediction != "normal" for verdict in detector.detect_file(path)])

    return share


def test_the_model_reads_the_task_as_it_is_today():
    assert starter_model("network").task == load_task("network")


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_flagged(flagged, name):
    assert flagged(ATTACKS[name]()) >= 0.9


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_traffic_is_not(flagged, name):
    assert flagged(ORDINARY[name]()) <= 0.02


def test_each_class_is_named_in_a_recording_that_was_not_trained_on():
    model = starter_model("network")
    counts = starter.confusion(Judge(model), recordings("test"), every_look=True)
    for name in model.task.classes:
        total = sum(counts[name, judged] for judged in model.task.classes)
        assert counts[name, name] / total > (0.98 if name == "normal" else 0.85)


def test_training_records_hold_every_class_and_follow_from_the_seed(monkeypatch):
    monkeypatch.setattr(starter, "MIXTURES", 1)
    first, again = starter.training_records(0), starter.training_records(0)
    assert np.bincount(first.labels, minlength=len(starter.TASK.classes)).min() > 100
    assert np.array_equal(first.values, again.values)


def test_a_capture_and_its_table_of_flows_get_the_same_verdicts(tmp_path):
    capture, _ = recordings("test")[0]
    (table := tmp_path / "flows.csv").write_text(covey("flows", capture).stdout)
    verdicts = covey("detect", "--model", "network", capture).stdout
    assert verdicts == covey("detect", "--model", "network", table).stdout
    assert {row.split(",")[0] for row in verdicts.split()[1:]} == set(starter.TASK.classes)
