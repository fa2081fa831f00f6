"""What keeping watch costs: python -m benchmarks.watching [verdict|idle|memory|writes|alert]...

All but the first run a real agent on a test host, with Mosquitto, live capture and MAVLink.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

import covey
from covey.demo.replay import lab_records
from covey_device.cart.settings import CartSettings, PairingSettings
from covey_device.service import opened_store
from covey_device.settings import RecordSettings, load_settings, save_settings
from covey_device.shelf import ModelShelf
from covey_device.sources.flight.files import read_flight_log
from covey_device.sources.flight.settings import FlightSettings
from covey_device.sources.network.settings import NetworkSettings
from covey_device.sources.source import ENDS
from covey_device.storage.sensed import Slice
from covey_device.watch.watch import SLICE_SECONDS
from covey_models.learning.packing import pack_floats
from covey_models.model import Model
from covey_models.model_file import starter_model
from covey_models.privacy.accountant import Spend
from covey_models.tasks.loading import load_task
from covey_protocol.errands import Labelling, Mark
from tests.cart import shop
from tests.flight.cable import Cable
from tests.flight.vehicle import Vehicle, tlog
from tests.hosts import peak_memory, wait_until
from tests.watch.airfield import Airfield

WEEK_MINUTES = 7 * 24 * 60
WRITING_MINUTES = 5
SCANS = 10
IDLE_SECONDS = 60

# Forty steady flows, which give a little more than the 200 records a minute that are kept.
_CHATTER = """
import random, socket, sys, time
flows = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(40)]
if len(sys.argv) == 2:
    flows[0].bind(("", 5000))
    flows[0].settimeout(30)
end = time.monotonic() + float(sys.argv[1])
for count in range(1, 10**6):
    if len(sys.argv) == 2:
        flows[0].sendto(*flows[0].recvfrom(2000))
    else:
        for flow in flows[:count]:
            flow.sendto(bytes(random.randint(50, 300)), (sys.argv[2], 5000))
        time.sleep(0.5)
    if time.monotonic() > end:
        break
"""


def sample_values(scratch):
    """Normal records of each source."""
    (log := scratch / "flight.tlog").write_bytes(tlog(Vehicle(600).frames()))
    flows = lab_records("train", load_task("network"))
    flight = np.hstack([batch.values for batch in read_flight_log(log, print)])
    return {"network": flows.values[:, flows.labels == 0], "flight": flight}


def verdict(scratch):
    """`Detector.detect` on one row at a time. An anomaly model's time is that of any weights."""
    values, rng = sample_values(scratch), np.random.default_rng(0)
    for task in map(load_task, ("network", "network-anomaly", "flight")):
        weights = pack_floats(rng.normal(0, 0.05, task.shape.size))
        detector = covey.Detector(starter_model(task.name) or Model(task, 1, weights))
        records = values[task.source_name].T[:500].tolist()
        rows, passes = [dict(zip(detector.columns, row, strict=True)) for row in records], []
        for _ in range(21):
            start = time.thread_time()
            for row in rows:
                detector.detect([row])[0]
            passes.append((time.thread_time() - start) / len(rows))
        what = f"One raw record to a verdict, {task.name}, on {detector.runtime}"
        yield what, f"{1e6 * statistics.median(passes):.0f} µs"


def fill_store(folder, values):
    """A week of records at the default rates, all labelled as normal."""
    rng, rates = np.random.default_rng(0), {"network": RecordSettings().a_minute, "flight": 60}
    tasks, began = {name: load_task(name) for name in rates}, time.time() - 60 * WEEK_MINUTES
    with opened_store(folder) as store:
        store._database.execute("PRAGMA synchronous = OFF")
        store.sensed.label(Labelling(0, "", [Mark("normal", began, time.time())]))
        for start in range(0, 60 * WEEK_MINUTES, 60):
            slices = []
            for name, count in rates.items():
                chosen = values[name][:, rng.integers(values[name].shape[1], size=count)]
                ends = np.zeros(count, ENDS) if name == "network" else None
                held = (chosen, start + 60 * rng.random(count), ends)
                slices.append(Slice(tasks[name], start, start + 60, count, Spend(1, None), *held))
            store.sensed.add(slices, "earlier", began, RecordSettings())


@contextlib.contextmanager
def busy_drone(scratch, seconds, *, full):
    """It hears a disarmed autopilot and steady traffic for that long."""
    with Airfield(scratch, flight=FlightSettings()) as field:
        field.enrol()
        if full:
            fill_store(scratch / "drone", sample_values(scratch))
        field.open()
        drone = field.lab.host("drone")
        field.fly("drone", 1, seconds=seconds, ground=seconds)
        drone.spawn(sys.executable, "-c", _CHATTER, seconds)
        field.lab.host("ground").spawn(sys.executable, "-c", _CHATTER, seconds, drone.address)
        wait_until(lambda: "may train" in field.log("drone"), 60)
        yield field


def idle(scratch):
    """Agents side by side on one gateway, for a minute, which holds one write of sensed records."""
    cable = Cable(scratch)
    drone, cart = {"flight": FlightSettings()}, CartSettings(scanner=cable.port)
    kinds = {
        "plain": ("no source", {"network": None}),
        "quiet": ("capture, and a silent MAVLink port", drone),
        "parked": ("capture, and a disarmed autopilot's 32 messages a second", drone),
        "down": ("capture of an interface that is absent", {"network": NetworkSettings("absent0")}),
        "cart": (
            "a cart with a model, a scanner and pairing",
            {"network": None, "cart": replace(cart, pairing=PairingSettings())},
        ),
    }
    with cable, Airfield(scratch, tuple(kinds)) as field:
        field.enrol()
        for name, (_, settings) in kinds.items():
            save_settings(scratch / name, replace(load_settings(scratch / name), **settings))
        shop.write_catalogue(scratch / "cart", shop.TASK.baskets.items.items())
        ModelShelf(scratch / "cart").install(shop.model())
        field.open()
        field.fly("parked", 1, seconds=3 * IDLE_SECONDS, ground=3 * IDLE_SECONDS)
        wait_until(lambda: "may train" in field.log("parked"), 60)
        time.sleep(10)
        agents = [psutil.Process(field.running[name].pid) for name in kinds]
        before = [sum(agent.cpu_times()[:2]) for agent in agents]
        time.sleep(IDLE_SECONDS)
        for (what, _), agent, spent in zip(kinds.values(), agents, before, strict=True):
            share = (sum(agent.cpu_times()[:2]) - spent) / IDLE_SECONDS
            yield f"Idle agent, {what}", f"{share:.2%} of a core"


def memory(scratch):
    """Three runs on a full store, and scans of every port during the last."""
    with busy_drone(scratch, 300, full=True) as field:
        agent = field.running["drone"].pid
        yield "A week's store", f"{(scratch / 'drone/records.db').stat().st_size / 1e6:.0f} MB"
        yield "Agent's peak memory, detecting", f"{peak_memory(agent) / 1e6:.0f} MB"
        for task in ("flight", "network-anomaly", "network"):
            if task == "network":
                field.scan("drone", "-p-")
            field.covey("train", "start", "--task", task, "--yes", "--wait")
        wait_until(lambda: len(field.devices()[0]["models"]) == 3 and field.alerts())
        field.scan("drone", "-p-").wait()
        field.covey("label", "normal", "--all", "--from", "2d ago", "--to", "1d ago")
        time.sleep(5)
        assert "litert" in Path(f"/proc/{agent}/maps").read_text()
        yield "With training, three models and scans", f"{peak_memory(agent) / 1e6:.0f} MB"


def writes(scratch):
    """As the kernel counts them for the process: whole pages, without the file system's journal."""
    seconds = WRITING_MINUTES * SLICE_SECONDS
    with busy_drone(scratch, int(seconds) + 100, full=False) as field:
        agent = psutil.Process(field.running["drone"].pid)
        time.sleep(SLICE_SECONDS / 2)
        before, cpu = agent.io_counters().write_bytes, sum(agent.cpu_times()[:2])
        time.sleep(seconds)
        written = agent.io_counters().write_bytes - before
        yield "Written an hour, sensing both sources", f"{written * 3600 / seconds / 1e6:.1f} MB"
        yield "CPU meanwhile", f"{(sum(agent.cpu_times()[:2]) - cpu) / seconds:.1%} of a core"
        assert not field.alerts()


def alert(scratch):
    """From starting nmap until the gateway has had the alert over MQTT, and has stored it."""
    with Airfield(scratch) as field:
        field.enrol()
        field.open()
        for name, pace in (("at full speed", ()), ("at 20 ports a second", ("--max-rate", 20))):
            delays = []
            for _ in range(SCANS):
                # A new agent, since one that has just alerted sums up before it does so again.
                field.kill("drone")
                linked = field.log("drone").count("connected to")
                field.launch("drone")
                wait_until(lambda linked=linked: field.log("drone").count("connected to") > linked)
                time.sleep(3)
                known, start = field.log("gateway").count("'scan'"), time.monotonic()
                scan = field.scan("drone", *pace)
                wait_until(lambda n=known: field.log("gateway").count("'scan'") > n, pause=0.005)
                delays.append(time.monotonic() - start)
                scan.kill()
            spread = f"median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s"
            yield f"Scan {name} to alert", spread


if __name__ == "__main__":
    parts = {part.__name__: part for part in (verdict, idle, memory, writes, alert)}
    print("| Keeping watch | Measured |\n|---|---|")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            for what, figure in parts[name](Path(folder)):
                print(f"| {what} | {figure} |", flush=True)
