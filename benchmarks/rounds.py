"""Whole rounds between processes: Covey on Mosquitto with all security on, Flower with none."""

import contextlib
import re
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import workload
from benchmarks.relay import Relay
from covey.demo.fleet import create_fleet
from covey.planning import make_order, make_plan
from covey.remote import connect
from covey_models.privacy.accountant import Budget
from covey_protocol.messages import RunSettings
from tests.hosts import Services, free_port, is_listening, peak_memory, wait_until

FLOWER = Path(__file__).parent / "peers" / "flower.py"
UNIT = Path(__file__).parents[1] / "deploy" / "covey_deploy" / "systemd" / "covey-device.service"
TIMED_ROUNDS = 110
WEIGHED_ROUNDS = 50


@contextlib.contextmanager
def services_on_disk():
    # Not /tmp, which may be in memory: the ledger's writes must reach a disk.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as root,
        Services(Path(root), free_port()) as services,
    ):
        yield services


def send_through(relay, services, name):
    settings = services.root / name / "fleet.toml"
    text = settings.read_text()
    settings.write_text(text.replace(f"port = {services.port}", f"port = {relay.port}"))


def _covey_fleet(services, devices, rows):
    shares = {f"device-{number}": workload.records(rows) for number in range(devices)}
    create_fleet(services.root, services.port, workload.TASK, shares, Budget())
    services.start("broker")
    services.start("gateway")
    return list(shares)


def _train(services, devices, rounds, watch=lambda status: None):
    plan = make_plan(workload.TASK, Budget(), rounds, "gaussian", "gradient")
    with connect(services.root / "fleet") as operator:
        operator.start(make_order(plan, RunSettings(devices), None))
        operator.follow(watch)


def covey_round_seconds(devices):
    seen = []

    def watch(status):
        if status.run.rounds_done >= 10 and not status.run.ended:
            seen.append((status.run.rounds_done, time.perf_counter()))

    with services_on_disk() as services:
        for name in _covey_fleet(services, devices, rows=1):
            services.start(name, "benchmarks.idle_device")
        _train(services, devices, 2 * TIMED_ROUNDS, watch)
    (first, began), (last, ended) = seen[0], seen[-1]
    return (ended - began) / (last - first)


def covey_weight():
    """Bytes up and down for each round, set-up and final model included, and peak memory."""
    with services_on_disk() as services, Relay(services.port) as relay:
        [name] = _covey_fleet(services, 1, workload.ROWS)
        send_through(relay, services, name)
        as_deployed = re.findall(r"^Environment=(.*)", UNIT.read_text(), re.MULTILINE)
        device = services.start(name, wrapper=["env", *" ".join(as_deployed).split()])
        _train(services, 1, WEIGHED_ROUNDS)
        wait_until((services.root / name / "models" / "paper" / "model.tflite").exists)
        return relay.up / WEIGHED_ROUNDS, relay.down / WEIGHED_ROUNDS, peak_memory(device.pid)


def covey_recovery_seconds(victim, outage):
    """From restarting a killed process until a new round has closed. Every device is needed."""
    with services_on_disk() as services:
        for name in _covey_fleet(services, 3, workload.ROWS):
            services.start(name)
        plan = make_plan(workload.TASK, Budget(), 10_000, "gaussian", "gradient")
        seconds = []
        with connect(services.root / "fleet") as operator:
            operator.start(make_order(plan, RunSettings(3), None))
            for _ in range(5):
                goal = operator.status().run.rounds_done + 5
                wait_until(lambda goal=goal: operator.status().run.rounds_done >= goal)
                services.kill(victim)
                time.sleep(outage)
                began = time.perf_counter()
                services.start(victim)
                goal = operator.status().run.rounds_done + 2
                wait_until(lambda goal=goal: operator.status().run.rounds_done >= goal)
                seconds.append(time.perf_counter() - began)
        return max(seconds)


def _flower_server(services, python, devices, rounds):
    command = [python, FLOWER, "server", f"127.0.0.1:{services.port}", devices, rounds]
    server = services.spawn("server", command, stdout=subprocess.PIPE)
    wait_until(lambda: is_listening(services.port))
    return server


def flower_round_seconds(python, devices):
    with services_on_disk() as services:
        server = _flower_server(services, python, devices, TIMED_ROUNDS)
        for number in range(devices):
            services.spawn(
                f"client-{number}", [python, FLOWER, "echo", f"127.0.0.1:{services.port}"]
            )
        return float(server.communicate(timeout=300)[0].split()[-1])


def flower_weight(python, client_kind):
    with services_on_disk() as services, Relay(services.port) as relay:
        _flower_server(services, python, 1, WEIGHED_ROUNDS)
        client = services.spawn("client", [python, FLOWER, client_kind, f"127.0.0.1:{relay.port}"])
        memory = 0

        def has_ended():
            nonlocal memory
            # A process that has just ended has no memory line.
            with contextlib.suppress(TypeError):
                memory = peak_memory(client.pid)
            return client.poll() is not None

        wait_until(has_ended, 300)
        return relay.up / WEIGHED_ROUNDS, relay.down / WEIGHED_ROUNDS, memory


def flower_recovery_seconds(python):
    """As `covey_recovery_seconds`, for a client. The server logs each round that it closes."""
    with services_on_disk() as services:
        _flower_server(services, python, 3, 100_000)
        command, seconds = [python, FLOWER, "training", f"127.0.0.1:{services.port}"], []

        def wait_for_rounds(count):
            def closed():
                return services.log("server").count("received 3 results")

            goal = closed() + count
            wait_until(lambda: closed() >= goal, 120)

        for number in range(3):
            services.spawn(f"client-{number}", command)
        for _ in range(5):
            wait_for_rounds(5)
            services.kill("client-0")
            began = time.perf_counter()
            services.spawn("client-0", command)
            wait_for_rounds(2)
            seconds.append(time.perf_counter() - began)
        return max(seconds)
