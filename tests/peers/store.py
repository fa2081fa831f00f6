"""A store of real peer processes and real Mosquitto bridges, on test hosts."""

import getpass
import re
import sys

from covey.demo.fleet import admit
from covey.experiment import row_numbers
from covey_device.peers.settings import PeerSettings
from covey_device.service import opened_store, prepare_device
from covey_device.settings import DeviceSettings, TrainingSettings
from covey_models.model_file import load_model
from covey_models.tasks.loading import task_to_toml
from covey_protocol.workstation.authority import Authority
from tests.hosts import MOSQUITTO, Services, wait_until

PORT = 8883


class Store(Services):
    """Each member has a host and a folder of its name. The first bridge is the hub.

    No two children can reach each other, as behind NAT.
    """

    def __init__(self, root, lab, bridges, task, budget, **settings):
        super().__init__(root, PORT)
        self.lab, self.bridges, self.children, self.task = lab, bridges, [], task
        self._settings = DeviceSettings(
            1,
            budget,
            training=TrainingSettings(1000, 0, 0),
            peers=PeerSettings("task.toml", **settings),
        )
        addresses = [lab.host(name).address for name in bridges]
        self.authority = Authority.create(root / "fleet", addresses[0], PORT)
        places = ["", *(f"{address}:{PORT}" for address in addresses[1:])]
        admit(
            self.authority, root, {n: ("broker", p) for n, p in zip(bridges, places, strict=True)}
        )

    def enrol(self, shares, homes=None):
        """`shares` has each child's records, or None."""
        admit(self.authority, self.root, {n: ("device", (homes or {}).get(n, "")) for n in shares})
        for name, records in shares.items():
            prepare_device(self.root / name, self._settings)
            (self.root / name / "task.toml").write_text(task_to_toml(self.task))
            self.children.append(name)
            if records:
                self.give(name, records)
        for name in self.children:
            others = ", ".join(self.lab.host(n).address for n in self.children if n != name)
            rule = f"ip saddr {{ {others} }} drop" if others else ""
            chain = f"chain incoming {{\ntype filter hook input priority 0\n{rule}\n}}"
            script = f"flush ruleset\ntable ip nat_like {{\n{chain}\n}}\n"
            self.lab.host(name).run("nft", "-f", "-", input=script)

    def give(self, name, records):
        with opened_store(self.root / name) as store:
            store.imported.add(self.task, records, row_numbers(records))

    def start(self, name):
        prefix, folder = self.lab.host(name).prefix, self.root / name
        if name not in self.bridges:
            return self.spawn(
                name, [*prefix, sys.executable, "-m", "covey", "device", "run", "--dir", folder]
            )
        configuration = self.root / f"{name}.conf"
        generated = (folder / "mosquitto.conf").read_text()
        configuration.write_text(f"user {getpass.getuser()}\n{generated}")
        process = self.spawn(name, [*prefix, MOSQUITTO, "-c", configuration])
        wait_until(lambda: f":{PORT} " in self.lab.host(name).run("ss", "-ltn").stdout)
        return process

    def covey(self, *arguments, **options):
        """Runs on the operator's host."""
        command = sys.executable, "-m", "covey", *arguments
        return self.lab.host("operator").run(*command, cwd=self.root, timeout=60, **options)

    def model(self, name):
        folder = self.root / name / "models" / self.task.name
        return load_model(folder) if (folder / "model.tflite").exists() else None

    def bridge_of(self, name):
        """The one that it last connected to."""
        found = re.findall(r"connected to the broker at ([\d.]+)", self.log(name))
        return next((b for b in self.bridges if [self.lab.host(b).address] == found[-1:]), None)
