"""The operator's commands, on real Mosquitto and a real gateway. The agents share this process."""

import json

from covey.demo.fleet import create_fleet
from covey.remote import connect
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import create_member
from tests.dashboard.crowd import Crowd
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK
from tests.watch.eve import event


def life(stopwatch, scale):
    folder, port, names = stopwatch.folder, free_port(), [f"d{n}" for n in range(20 * scale)]
    create_fleet(folder, port, TASK, {}, Budget())
    (folder / "task.toml").write_text(task_to_toml(TASK))
    crowd, time = Crowd(folder, port, names, rows=500), stopwatch.about("20 devices")
    with Services(folder, port) as services:
        services.start("broker")
        services.start("gateway")
        with crowd:
            for name in names:
                crowd.start(name)
            with connect(folder / "fleet") as operator:
                wait_until(lambda: sum(d.online for d in operator.status().devices) == len(names))
            _training(time)
            _alerts(stopwatch, crowd, names, 2000 * scale)
            _members(stopwatch, time, len(names))
    _labels(stopwatch, 1000 * scale)
    time = stopwatch.about("2,000 alerts")
    time("gateway backup", "--dir gateway gateway.backup")
    stopwatch.covey("enrol gateway gateway --dir spare")
    time("gateway restore", "--dir spare gateway.backup")
    if scale == 1:
        stopwatch.about("")("fleet init", "--fleet other")
        stopwatch.about("")("enrol", "device another")


def _training(time):
    time("fleet status")
    start = "--task task.toml --rounds 10 --epsilon 0.3 --yes"
    time("train start --wait", start)
    time("train start --wait", start)
    time("train start", f"{start} --rounds 500")
    time("train stop")
    for name in ("train status", "model list"):
        time(name)
    time("model export", "--out exported")
    time("model shadow", "1")
    time("model promote", "1")
    time("model rollback", "2")


def _alerts(stopwatch, crowd, names, count):
    def latest():
        stopwatch.covey("alerts list --limit 1 --json")
        return max((each["id"] for each in json.loads(output.read_text())), default=0)

    output = stopwatch.folder / "output"
    for name in names:
        crowd.alert(name, count // len(names))
    wait_until(lambda: latest() >= count, 120)
    stopwatch.about("200 of 2,000 alerts")("alerts list", f"--limit {count // 10}")


def _labels(stopwatch, count):
    """On a board: the agents here have no sensors, so they would never answer."""
    events = (event(src_port=1024 + n, src_ip=f"10.0.1.{n % 20}") for n in range(count))
    (stopwatch.folder / "eve.json").write_text("".join(events))
    stopwatch.covey("enrol device board")
    stopwatch.about("1,000 alerts")("label --eve", "eve.json scan --dir board")


def _members(stopwatch, time, count):
    joining = [f"new{n}" for n in range(count)]
    for name in joining:
        create_member(stopwatch.folder / name, name, "device")
    time("fleet add", " ".join(joining))
    time("fleet renew", " ".join(joining))
    create_member(stopwatch.folder / "card", "new1", "device")
    time("fleet replace", "card")
    time("fleet revoke", "new0")
    time("doctor", "--dir fleet")
    time("fleet backup", "fleet.backup")
    time("fleet restore", "fleet.backup --fleet restored --latest")
    time("fleet encrypt")
