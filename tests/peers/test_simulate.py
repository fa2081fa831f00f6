import json

import pytest

import covey
from tests import samples


def test_the_command_trains_peers_and_a_seed_repeats_it(flows, flows_task, tmp_path):
    options = ["--task", flows_task, "--data", flows, "--devices", 4, "--epsilon", 3, "--seed", 1]
    options += ["--topology", "peers", "--rounds", 5]
    report = json.loads(samples.covey("simulate", *options, "--json", "--out", tmp_path).stdout)
    assert (report["topology"], report["rounds"], len(report["peer_scores"])) == ("peers", 5, 4)
    assert min(report["peer_scores"].values()) > 0.9
    assert report["accuracy"] == report["peer_scores"]["device-1"]
    assert [row["round"] for row in report["history"]] == [1, 2, 3, 4, 5]
    assert 2.7 < report["epsilon"] <= 3
    again = covey.simulate(
        flows_task, flows, devices=4, epsilon=3, seed=1, topology="peers", rounds=5
    )
    assert again.report.peer_scores == report["peer_scores"]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"secure_sum": True}, "need a gateway"),
        ({"algorithm": "fedavg"}, "need a gateway"),
        ({"devices": 257}, "at most 256"),
        ({"rounds": 201}, "exchanges"),
        ({"epsilon": 0.003, "rounds": 1, "devices": 2}, "learned nothing"),
        ({"topology": "ring"}, "no topology"),
    ],
)
def test_what_peers_cannot_do_is_refused_by_name(flows, flows_task, choice, cause):
    with pytest.raises(covey.CoveyError, match=cause):
        covey.simulate(flows_task, flows, **{"topology": "peers"} | choice)
