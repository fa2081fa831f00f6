"""The demo, and that the built wheel holds all that it needs."""

import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from covey.provisioning.playbooks import FOLDER as PLAYBOOKS
from tests.dashboard.viewing import state_of
from tests.hosts import has_ended, wait_until
from tests.samples import covey


def test_the_wheel_has_the_playbooks_and_the_demo_runs_from_it_alone(disk):
    root = Path(__file__).parents[2]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", disk, root]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(disk.glob("*.whl"))) as wheel:
        wheel.extractall(disk / "site")
        names = wheel.namelist()
    assert len(names) == len(set(names))
    wanted = [path for path in PLAYBOOKS.rglob("*.yml") if ".ansible" not in path.parts]
    assert {f"covey_deploy/ansible/{path.relative_to(PLAYBOOKS)}" for path in wanted} <= set(names)
    assert (disk / "site/covey_models/tasks/builtin/edge-iiot.toml").exists()
    assert (disk / "site/covey_gateway/dashboard/static/views/overview.js").exists()
    environment = {**os.environ, "PYTHONPATH": str(disk / "site")}
    done = covey(
        "demo", "--exit", "--devices", 3, "--rounds", 10, "--out", "out", cwd=disk, env=environment
    )
    assert "lab traffic" in done.stderr
    assert re.search(r"device-1 +scan +high +\d+ +from (10\.77\.|fd77:)", done.stdout)
    assert all(word in done.stdout for word in ("Accuracy", "F1", "ε=1.000", "Bytes sent"))
    assert json.loads((disk / "out" / "report.json").read_text())["accuracy"] > 0.9


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_however_it_ends_nothing_is_left_running(ending, disk, flows, flows_task):
    arguments = [
        "demo",
        "--task",
        flows_task,
        "--data",
        flows,
        "--devices",
        "2",
        "--rounds",
        "5000",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "covey", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(disk)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as demo:
        address = re.fullmatch(r"Dashboard: (\S+)\n", demo.stderr.readline())[1]
        assert any(line.startswith("Round") for line in demo.stderr)
        wait_until(lambda: state_of(address)["summary"]["totals"]["states"]["training"] == 2)
        children = psutil.Process(demo.pid).children()
        listening = [
            c.laddr.ip for p in children for c in p.net_connections() if c.status == "LISTEN"
        ]
        demo.send_signal(ending)
        assert "Traceback" not in demo.stderr.read()
    assert (len(children), listening) == (5, ["127.0.0.1"] * 2)
    wait_until(lambda: all(has_ended(child.pid) for child in children))
    assert ending == signal.SIGKILL or not list(disk.iterdir())
