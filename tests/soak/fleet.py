"""What every fleet under soak has: brokers with a tap on them, and devices with sensors.

A kind of fleet adds its members, `hear`, `work`, `unfinished` and `kept_alerts`.
"""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from covey.demo.fleet import admit
from covey_device.service import opened_store, prepare_device
from covey_device.settings import DeviceSettings, RecordSettings, TrainingSettings
from covey_device.shelf import ModelShelf
from covey_device.sources.sensor.settings import SensorSettings
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import Membership
from covey_protocol.workstation.authority import Authority
from tests.lab.hosts import Lab
from tests.soak import feed, tap, tasks
from tests.soak.boards import Board, Broker

PORT = 8883


@dataclass(frozen=True)
class Site:
    lab: Lab
    root: Path
    logs: Path


@dataclass(frozen=True)
class Release:
    """`rho` is the least that it cost each of `segments`. A masked one has no `size`."""

    device: str
    request: tuple
    content: bytes
    size: int | None
    segments: tuple
    rho: int


class Fleet:
    """`reported` lists, for each device, what it said that its imported records had spent."""

    name: str
    delivers_alerts = True

    def __init__(self, site, brokers, roles):
        """The first broker is the hub. `roles` gives each board's role and place."""
        self.site, self.folder = site, site.root / self.name
        self.brokers = [Broker(site, name) for name in brokers]
        self.boards = [Board(site, name, role) for name, (role, _) in roles.items()]
        self.devices = [board for board in self.boards if board.role == "device"]
        self.budgets, self.releases, self.reported = {}, set(), defaultdict(list)
        self.acknowledged, self.runs, self.left_undone = set(), {}, []
        self.releasing = {device.name: threading.Event() for device in self.devices}
        self.imported, self.winding_down = Counter(), threading.Event()

        hub, *others = self.brokers
        authority = Authority.create(self.folder, hub.host.address, PORT)
        places = {hub.name: ""} | {each.name: f"{each.host.address}:{PORT}" for each in others}
        watcher = f"{tap.NAME}-{self.name}"
        members = {name: ("broker", place) for name, place in places.items()}
        admit(authority, site.root, members | roles | {watcher: ("monitor", "")})
        for broker in self.brokers:
            with (broker.folder / "acl").open("a") as rules:
                rules.write(f"\nuser {watcher}\ntopic read covey/#\n")
            settings = broker.folder / "mosquitto.conf"
            settings.write_text(f"user root\n{settings.read_text()}")
        folders = [(self.folder, "operator"), *((each.folder, each.role) for each in self.boards)]
        identities = [Membership.load(*pair).identity for pair in folders]
        self.tap = tap.Tap(site.root / watcher, {one.name: one for one in identities}, self.hear)

    def equip(self, device, budget, task, **settings):
        self.budgets[device.name] = budget
        (device.folder / "probe.toml").write_text(task_to_toml(tasks.PROBE))
        settings |= {
            "sensors": (SensorSettings(f"udp:127.0.0.1:{feed.PORT}", "probe.toml"),),
            # So many that none is thinned out.
            "records": RecordSettings(a_minute=2000),
            "training": TrainingSettings(1000, 0, 0),
        }
        prepare_device(device.folder, DeviceSettings(1, budget, **settings))
        self.give_records(device, task)
        ModelShelf(device.folder).install(tasks.detector())
        device.feed = feed.Feed(device)

    def give_records(self, device, task):
        records = tasks.rows_from(self.imported[device.name], task)
        with opened_store(device.folder) as store:
            store.imported.add(task, records, records.values[1].astype("u8"))
        self.imported[device.name] += len(records)

    def links(self):
        """Each pair of hosts that may talk."""
        pairs = [(board, broker) for board in self.boards for broker in self.brokers]
        return pairs + [(broker, self.brokers[0]) for broker in self.brokers[1:]]

    def note_release(self, release):
        self.releases.add(release)
        self.releasing[release.device].set()
