"""Many agents in this process, behind one bridge connection to a real hub.

They speak the whole protocol with their own keys. Their vitals and alerts are made up.
"""

import contextlib
import functools
import itertools
import queue
import random
import threading
import time

import paho.mqtt.client as mqtt

from covey.bus import Bus
from covey.demo.fleet import admit
from covey.experiment import row_numbers
from covey.loopback import MemoryModels
from covey_device.agent import Agent
from covey_device.storage.store import Store
from covey_device.trainee import Trainee
from covey_models.privacy.accountant import Budget
from covey_models.privacy.randomness import RandomStream
from covey_protocol.alerts import Alert, Details, seal_for_operator
from covey_protocol.endpoint import Endpoint
from covey_protocol.identity import Identity
from covey_protocol.membership import BRIDGE_CERTIFICATE, tls_context
from covey_protocol.messages import MAX_ALERTS_A_MESSAGE, Alerts, Vitals
from covey_protocol.packets import Packet
from covey_protocol.topics import Reach
from covey_protocol.workstation.authority import Authority
from tests import samples

QUEUE = "0123456789abcdef"
DETAILS = Details(
    {"syn_share": 0.98, "distinct_ports": 412.0, "protocol": "tcp"}, {"10.0.0.66": 412}, 0.997, ""
)


def make_alert(number, sealed=b"", **facts):
    usual = {"task": "network", "kind": "scan", "severity": "high", "count": 12, "model": 1}
    usual |= {"time": time.time(), "time_confirmed": True, "shadow": False}
    return Alert(number=number, details=sealed, **(usual | facts))


class MadeUpVitals:
    def __init__(self, name):
        self._chance = chance = random.Random(name)
        self.cpu, self.memory = chance.randint(8, 35), chance.randint(22, 48)
        self.celsius, self.battery, self.dropped = chance.randint(44, 62), chance.randint(45, 99), 0

    def read(self, now):
        cpu, celsius = (
            self.cpu + self._chance.randint(0, 9),
            self.celsius + self._chance.randint(0, 2),
        )
        return Vitals(cpu, self.memory, celsius, self.battery, self.dropped)


class _Bridged(Bus):
    def __init__(self, client):
        super().__init__()
        self._client = client

    def publish(self, packets):
        for packet in packets:
            self._client.publish(packet.topic, packet.payload, retain=packet.retain)

    def hear(self, packet):
        super().publish([packet])


class Crowd(contextlib.ExitStack):
    """Adds its devices to the fleet under `root`. Enter it once the hub is up."""

    def __init__(self, root, port, names, rows=0):
        super().__init__()
        self._root, self._port, self._rows = root, port, rows
        self._identities = {name: Identity(name, "device") for name in names}
        authority = Authority(root / "fleet")
        admit(authority, root, {"bridge": ("broker", "127.0.0.1:1")})
        with authority.amend() as roster:
            for identity in self._identities.values():
                roster.admit(identity.public)
        for name in authority.roster.gateways:
            authority.issue(name)
        self.roster, self.agents = authority.roster, {}
        self.vitals = {name: MadeUpVitals(name) for name in names}
        self._work, self._numbers = queue.SimpleQueue(), itertools.count(1)

    def __enter__(self):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.tls_set_context(tls_context(self._root / "bridge", certificate=BRIDGE_CERTIFICATE))
        self._bus = _Bridged(client)
        client.on_message = lambda _client, _data, heard: self._work.put(
            functools.partial(self._bus.hear, Packet(heard.topic, heard.payload, heard.retain))
        )
        wide = f"covey/{self.roster.fleet}/+/{Reach.WIDE.value}/#"
        client.on_connect = lambda *_: client.subscribe(wide)
        client.connect("127.0.0.1", self._port)
        client.loop_start()
        self.callback(client.loop_stop)
        self.callback(client.disconnect)
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop])
        thread.start()
        self.callback(thread.join)
        self.callback(stop.set)
        return self

    def _run(self, stop):
        next_tick = 0
        while not stop.is_set():
            self._bus.now = time.monotonic()
            with contextlib.suppress(queue.Empty):
                self._work.get(timeout=0.1)()
            self._bus.deliver()
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + 1
                self._bus.step()

    def start(self, name, home="", budget=None):
        def attach():
            store, endpoint = Store.create(None), Endpoint(self._identities[name], self.roster)
            if self._rows:
                records = samples.records(self._rows, len(self.agents))
                store.imported.add(samples.TASK, records, row_numbers(records))
            endpoint.broker = "bridge"
            trainee = Trainee(budget or Budget(), lambda: store, RandomStream())
            self.agents[name] = agent = Agent(endpoint, trainee, MemoryModels(), home)
            agent._vitals = self.vitals[name]
            self._bus.attach(agent)

        self._work.put(attach)

    def kill(self, name, *, last_will=True):
        self._work.put(lambda: self._bus.detach(name, last_will=last_will))

    def alert(self, name, times=1, details=DETAILS, **facts):
        def send():
            sealed = seal_for_operator(self.roster.alert_key, details)
            alerts = [make_alert(next(self._numbers), sealed, **facts) for _ in range(times)]
            while batch := alerts[:MAX_ALERTS_A_MESSAGE]:
                self._bus.publish([self.agents[name].endpoint.announce(Alerts(QUEUE, batch))])
                del alerts[:MAX_ALERTS_A_MESSAGE]

        self._work.put(send)
