"""docs/operating.md from start to end, command by command, on real Mosquitto."""

import functools
import json
import shutil

import pytest
from msgspec.structs import replace

from covey.proposal import propose
from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget, Spend
from covey_protocol.reports import DeviceReport, FleetStatus
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, covey


def test_from_an_empty_folder_to_a_rollback(disk, flows, flows_task):
    run, port = functools.partial(covey, cwd=disk), free_port()

    def status():
        return json.loads(run("train", "status", "--json").stdout)

    assert "covey fleet init" in run("train", "status", fails=True).stderr
    run("fleet", "init", "--port", port)
    assert "already holds" in run("fleet", "init", fails=True).stderr
    for role, name in (
        ("broker", "broker"),
        ("gateway", "gateway"),
        ("device", "one"),
        ("device", "two"),
    ):
        run("enrol", role, name)
    run("fleet", "add", "broker", "gateway", "one")
    assert "has not joined" in run("device", "run", "--dir", "two", fails=True).stderr
    # As from another machine: only the request travels, and only public files come back.
    (disk / "two").rename(disk / "elsewhere")
    run("fleet", "add", shutil.copy(disk / "elsewhere" / "request", disk / "two.request"))
    (disk / "elsewhere").rename(disk / "two")
    shutil.copytree(disk / "fleet" / "members" / "two", disk / "two", dirs_exist_ok=True)
    run("enrol", "device", "one", "--dir", "twin")
    assert "with other keys" in run("fleet", "add", "twin", fails=True).stderr

    bring = functools.partial(run, "device", "import", "--task", flows_task, "--dir")
    (disk / "bad.csv").write_text(flows.read_text() + "1,2,3,4,tcp,worm\n")
    assert "row 6002" in bring("one", "bad.csv", fails=True).stderr
    for name in ("one", "two"):
        assert "Stored 6,000" in bring(name, flows).stdout
    assert "Skipped 6,000" in bring("one", flows).stdout

    with Services(disk, port) as services:
        for name in ("broker", "gateway", "one", "two"):
            services.start(name)
        wait_until(lambda: [device["online"] for device in status()["devices"]] == [True, True])
        assert "already at work" in run("device", "run", "--dir", "one", fails=True).stderr
        start = functools.partial(run, "train", "start", "--task", flows_task, "--rounds", 10)
        declined = start(input="n\n", fails=True).stderr
        assert "spends at most ε=0.686" in declined and status()["run"] is None
        assert "can afford ε=2" in start("--epsilon", 2, "--yes", fails=True).stderr
        assert "model 1 is in use" in start("--validation", flows, "--wait", input="y\n").stdout
        budget = json.loads(run("device", "budget", "--dir", "one", "--json").stdout)
        assert budget["segments"][0]["fraction_used"] == pytest.approx(0.5)
        assert "0.686" in run("device", "budget", "--dir", "two").stdout

        assert "model 2 is in use" in start("--yes", "--wait").stdout
        assert "model 1" in run("model", "rollback").stdout
        assert "in use" in run("model", "list").stdout.splitlines()[1]
        wait_until(lambda: all(device["models"] == {"flows": 1} for device in status()["devices"]))
        run("model", "export", "--out", "exported")
        on_board = disk / "one" / "models" / "flows"
        assert (disk / "exported/model.tflite").read_bytes() == (
            on_board / "model.tflite"
        ).read_bytes()
        assert len(run("detect", "--model", on_board, flows).stdout.splitlines()) == 6001
        assert "no model 9" in run("model", "rollback", 9, fails=True).stderr

        services.running["two"].terminate()
        assert services.running["two"].wait(20) == 0
        start("--yes")
        assert "waits for a quorum" in run("train", "status").stdout
        assert "is stopped" in run("train", "stop").stdout


def proposal(*devices, task=TASK, **choices):
    reports = [
        DeviceReport(
            f"d{n}", "", True, "", budget, {} if spent is None else {TASK.schema: spent}, {}, 0
        )
        for n, (budget, spent) in enumerate(devices)
    ]
    defaults = dict.fromkeys(["epsilon", "rounds", "min_devices", "validation", "sample"])
    defaults |= {"mechanism": "gaussian", "algorithm": "gradient", "deadline": 30.0, "fresh": False}
    return propose(task, FleetStatus(None, reports, 0, {}), **defaults | choices)


def test_the_default_is_half_of_what_a_typical_device_has_left():
    cap = Budget().cap
    devices = [(Budget(), Spend(cap // 2, None))] * 3 + [
        (Budget(), Spend(cap, None)),
        (Budget(), None),
    ]
    order = proposal(*devices).order
    assert order.plan.total_cost == pytest.approx(cap / 4)
    assert order.settings.min_devices == 2


def test_fedavg_is_warned_of_before_it_starts():
    assert "large fleet or a large ε" in proposal((None, None), algorithm="fedavg").explanation[-1]


@pytest.mark.parametrize(
    ("device", "choices", "cause"),
    [
        ((Budget(), Spend(Budget().cap, None)), {}, "spent their budgets"),
        ((Budget(), None), {}, "covey device import"),
        ((Budget(1, 0), Spend()), {}, "pure-laplace"),
        ((Budget(), Spend()), {"task": replace(TASK, source="flight")}, "no column 'size'"),
        ((Budget(), Spend()), {"min_devices": 2}, "a round needs 2"),
        ((Budget(), Spend()), {"epsilon": float("nan")}, "epsilon"),
        ((Budget(), Spend()), {"deadline": -1.0}, "deadline"),
        ((Budget(), Spend()), {"epsilon": 0.01, "rounds": 9999}, "too small"),
    ],
)
def test_a_run_that_cannot_work_is_refused_with_its_cause(device, choices, cause):
    with pytest.raises(CoveyError, match=cause):
        proposal(device, **choices)
