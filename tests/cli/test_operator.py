"""docs/operating.md from start to end, command by command, on real Mosquitto."""

import functools
import json
import shutil

import pytest

from tests.hosts import Services, free_port, wait_until
from tests.samples import covey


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
