"""`simulate` and `detect`, from the command line and from Python."""

import csv
import io
import json

import numpy as np
import pytest
from msgspec.structs import replace

import covey as api
from covey.demo.recorded import recordings
from covey.detection import Detections
from covey.experiment import deal
from covey.results import export_model
from covey_models.tasks.loading import load_task
from covey_models.tasks.schema import FedAvg, Network, Training
from tests.flight.vehicle import Vehicle, tlog
from tests.samples import covey


@pytest.fixture(scope="module")
def result(flows, flows_task):
    return api.simulate(flows_task, flows, test=flows, devices=3, rounds=20, seed=1)


def test_init_simulate_and_detect_agree_with_each_other(flows, tmp_path):
    drafted = covey("task", "init", flows, "--label", "LABEL")
    assert "public" in drafted.stderr
    (tmp_path / "task.toml").write_text(drafted.stdout)
    inputs = ["--task", tmp_path / "task.toml", "--data", flows, "--test", flows]
    printed = covey(
        "simulate", *inputs, "--devices", 3, "--epsilon", 0.5, "--out", tmp_path, "--json"
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert json.loads(printed.stdout) == report
    assert report["accuracy"] > 0.9 and 0.4999 < report["epsilon"] <= 0.5
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "task.toml").read_text() == drafted.stdout

    detected = covey("detect", "--model", tmp_path, flows)
    rows = zip(
        *map(csv.DictReader, (detected.stdout.split(), flows.read_text().split())), strict=True
    )
    hits = [ours["prediction"] == truth["label"] for ours, truth in rows]
    assert np.mean(hits) == pytest.approx(report["accuracy"], abs=1e-3)
    assert not detected.stderr


def test_a_seed_repeats_a_run_and_no_seed_does_not(result, flows, flows_task):
    def weights(seed):
        again = api.simulate(flows_task, flows, test=flows, devices=3, rounds=20, seed=seed)
        return again.model.packed_weights

    assert weights(1) == result.model.packed_weights
    assert weights(None) != weights(None)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"mechanism": "laplace"}),
        ({}, {"split": "dirichlet:0.5"}),
        ({}, {"mechanism": "laplace", "delta": 0, "epsilon": 8, "rounds": 10}),
        ({"gradient": Training(local_steps=5)}, {"rounds": 5}),
        (
            {"gradient": Training(weight_decay=0.05), "model": Network((128, 128), False)},
            {"epsilon": 3},
        ),
        (
            {"fedavg": FedAvg(learning_rate=0.01, clip=3)},
            {"algorithm": "fedavg", "epsilon": 1000, "rounds": 4, "devices": 20},
        ),
    ],
)
def test_each_recipe_learns_within_its_budget(flows, flows_task, changes, options):
    task, warnings = replace(load_task(flows_task), **changes), []
    report = api.simulate(
        task, flows, seed=0, warn=warnings.append, **{"devices": 3} | options
    ).report
    assert report.accuracy > 0.85
    assert report.epsilon == pytest.approx(options.get("epsilon", 1), rel=1e-4)
    assert report.epsilon <= options.get("epsilon", 1) * (1 + 1e-12)
    assert len(warnings) == (options.get("algorithm") == "fedavg")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": float("inf")}, "epsilon"),
        ({"delta": 0}, "Gaussian noise cannot"),
        ({"devices": 0}, "devices"),
        ({"devices": 9000}, "too few"),
        ({"devices": 10_001}, "between 1 and 10,000"),
        ({"rounds": 0}, "rounds"),
        ({"mechanism": "none"}, "mechanism"),
        ({"split": "dirichlet"}, "is no split"),
        ({"seed": -1}, "seed"),
        ({"test": "absent.csv"}, "does not exist"),
    ],
)
def test_bad_arguments_are_named(flows, flows_task, options, cause):
    with pytest.raises(api.CoveyError, match=cause):
        api.simulate(flows_task, flows, **options)


def test_a_dirichlet_split_is_uneven_and_loses_no_row():
    labels = np.arange(6000) % 3
    shares = deal(labels, 10, "dirichlet:0.1", np.random.default_rng(0))
    assert sorted(np.concatenate(shares)) == list(range(6000))
    assert np.mean([np.bincount(labels[s]).max() / len(s) for s in shares if len(s)]) > 0.7


def test_rows_in_memory_get_the_same_verdicts_as_a_file(result, flows):
    detector = api.Detector(result.model)
    rows = list(csv.DictReader(flows.read_text().split()))[::50]
    expected = detector.detect_file(flows)[::50]
    typed = [{k.upper(): v if v.isalpha() else float(v) for k, v in row.items()} for row in rows]
    for found in (detector.detect(rows), detector.detect(typed)):
        assert [d.prediction for d in found] == [d.prediction for d in expected]
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert len(detector.detect([])) == 0
    assert detector.detect([dict.fromkeys(detector.columns)])[0].prediction in detector.classes
    with pytest.raises(api.CoveyError, match="row 2, column 'packets': 'many'"):
        detector.detect([rows[0], {**rows[0], "packets": "many"}])
    with pytest.raises(api.CoveyError, match="row 1 has no column 'packets'"):
        detector.detect([{}])


def test_class_names_stay_text_in_a_spreadsheet():
    output = io.BytesIO()
    Detections(["=1+1", "a,b", "-1"], np.arange(3), np.array([1, 0.5, 0.33333])).write_csv(output)
    assert output.getvalue() == b'prediction,score\n\'=1+1,1.0000\n"a,b",0.5000\n-1,0.3333\n'


def test_an_anomaly_task_from_a_sample_to_a_threshold_of_ones_own(flows, tmp_path):
    (sample := tmp_path / "network.csv").write_text(flows.read_text())
    drafted = covey("task", "init", sample, "--label", "label", "--anomaly").stdout
    assert 'name = "network-table"' in drafted
    (task := tmp_path / "task.toml").write_text(drafted)
    result = api.simulate(task, flows, test=flows, devices=3, seed=1)
    assert result.report.auc > 0.9 and result.report.training_records == 3600
    export_model(result.model, tmp_path)

    detect = ("detect", "--model", tmp_path, "--false-alarm-rate", 0.02)
    assert "needs --normal" in covey(*detect, flows, fails=True).stderr
    # The file's attacks are labelled as such, so they must not raise the threshold.
    verdicts = covey(*detect, "--normal", flows, flows).stdout.split()[1:]
    flagged = np.char.startswith(verdicts, "anomaly")
    assert flagged[:3600].mean() == pytest.approx(0.02, abs=0.002) and flagged[3600:].mean() > 0.5


def test_a_capture_is_judged_flow_by_flow_and_only_by_a_model_of_flows(result):
    capture = recordings("test")[0][0]
    rows = covey("detect", "--model", "network", capture).stdout.splitlines()
    assert len(rows) == len(covey("flows", capture).stdout.splitlines())
    assert {"normal", "scan"} <= {row.split(",")[0] for row in rows}
    with pytest.raises(api.CoveyError, match="is a packet capture, which has no"):
        api.Detector(result.model).detect_file(capture)


def test_a_flight_log_trains_a_task_with_no_label_and_too_few_records_are_told(tmp_path):
    (log := tmp_path / "flight.tlog").write_bytes(tlog(Vehicle(50).frames()))
    notes = []
    report = api.simulate("flight", log, devices=2, seed=1, warn=notes.append).report
    assert f"normal records; there are {report.training_records}." in notes[-1]
    assert report.training_records + report.test_records == pytest.approx(50, abs=2)
    with pytest.raises(api.CoveyError, match="not a table; `covey readings`"):
        api.simulate("network", log)
