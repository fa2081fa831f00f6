import json
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from covey_device.sources.network.dialled import Dialled
from covey_device.sources.network.files import read_packets
from covey_device.sources.network.ring import SLOTS
from covey_device.sources.network.settings import NetworkSettings
from tests.hosts import wait_until
from tests.lab.hosts import Lab
from tests.network import wire

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
SEND = """
import socket, sys
sender = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
sender.bind(("", 5000))
for _ in range(int(sys.argv[3])):
    sender.sendto(bytes(int(sys.argv[4])), (sys.argv[1], int(sys.argv[2])))
"""
SERVE = """
import socket, sys
server = socket.create_server(("", int(sys.argv[1])), reuse_port=True)
print(flush=True)
sys.stdin.read()
"""
DIAL = """
import socket, sys
client = socket.socket()
client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
client.bind(("", int(sys.argv[1])))
if not client.connect_ex((sys.argv[2], int(sys.argv[3]))):
    client.send(b"hello")
"""


class Listener:
    def __init__(self, host, *arguments, rights="+net_raw"):
        only = "setpriv", "--inh-caps=-all", f"--bounding-set=-all,{rights}"
        script = Path(__file__).with_name("listener.py")
        self.process = host.spawn(*only, sys.executable, script, *arguments, **PIPES)
        self.report()

    def report(self):
        self.process.stdin.write("\n")
        return json.loads(self.process.stdout.readline())

    def flows(self, port):
        """The latest look at each flow, once there is one at a flow to that port."""
        wait_until(lambda: any(look["ends"][3] == port for look in self.report()["looks"]))
        return {tuple(look.pop("ends")): look for look in self.report()["looks"]}


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


def send(host, address, port, count=1, size=10):
    host.run(sys.executable, "-Sc", SEND, address, port, count, size)


def test_live_capture_and_a_recording_of_it_give_the_same_features(lab, read):
    drone, ground = lab.host("drone"), lab.host("ground")
    recorder = drone.spawn(
        *("dumpcap", "-q", "-i", drone.interface, "-p", "-w", "-"),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    start = recorder.stdout.read(4)
    listener = Listener(drone, drone.interface)
    assert "promiscuity 0" in drone.run("ip", "-d", "link", "show", drone.interface).stdout
    send(ground, drone.address, 7, count=3, size=4000)
    send(ground, drone.address6, 8, count=2, size=4000)
    ground.run(sys.executable, "-Sc", DIAL, 5000, drone.address, 9)
    live = listener.flows(9)
    recorder.terminate()
    recorded = [row for row in read(start + recorder.stdout.read()) if row["ends"][1] == 5000]
    assert [row["packets"] for row in recorded] == [9, 6, 2]
    names = [name for name in wire.COLUMNS if name != "duration_ms"]
    for row in recorded:
        assert [live[row["ends"]][name] for name in names] == [row[name] for name in names]
        assert 0 < live[row["ends"]]["age"] < 100


@pytest.mark.parametrize("interface", ["lo", "any"])
def test_loopback_packets_count_once(lab, interface):
    listener = Listener(lab.host("drone"), interface)
    send(lab.host("drone"), "127.0.0.1", 7, count=5)
    assert listener.flows(7)["127.0.0.1", 5000, "127.0.0.1", 7, 17]["packets_sent"] == 5


def test_only_connections_dialled_from_here_are_left_out(lab):
    drone, broker = lab.host("drone"), lab.host("broker")
    for host, port in ((broker, 8883), (drone, 22), (drone, 8883)):
        host.spawn(sys.executable, "-Sc", SERVE, port, **PIPES).stdout.readline()
    listener = Listener(drone, drone.interface, broker.address, 8883)
    drone.run(sys.executable, "-Sc", DIAL, 6000, broker.address, 8883)
    broker.run(sys.executable, "-Sc", DIAL, 8883, drone.address, 22)
    broker.run(sys.executable, "-Sc", DIAL, 6001, drone.address, 8883)
    broker.run(sys.executable, "-Sc", DIAL, 8883, drone.address, 23)
    flows = {ends[:4]: look for ends, look in listener.flows(23).items() if ends[4] == 6}
    assert set(flows) == {
        (broker.address, 8883, drone.address, 22),
        (broker.address, 6001, drone.address, 8883),
        (broker.address, 8883, drone.address, 23),
    }
    assert all(look["packets_received"] for look in flows.values())


def test_of_33_connections_to_a_broker_the_oldest_is_judged_like_other_traffic(read):
    ends = [(wire.CLIENT, 40_000 + n, wire.SERVER, 8883) for n in range(33)]
    sent = [wire.tcp(*each, flags) for flags in (wire.SYN, wire.ACK) for each in ends]
    read.path.write_bytes(wire.capture(enumerate(sent)))
    [packets], dialled = read_packets(read.path, print), Dialled(lambda: [(wire.SERVER, 8883)])
    left_out = dialled.marks(packets, sent_here=np.ones(packets.size, bool))
    assert left_out.tolist() == [True] * 33 + [False] + [True] * 32


def test_what_the_kernel_drops_is_counted(lab):
    listener = Listener(lab.host("drone"), "lo")
    listener.process.send_signal(signal.SIGSTOP)
    send(lab.host("drone"), "127.0.0.1", 5000, count=SLOTS)
    listener.process.send_signal(signal.SIGCONT)
    (look,) = listener.flows(5000).values()
    # The kernel offers each loopback packet twice.
    assert 2 * look["packets_sent"] + listener.report()["dropped"]["packets"] == 2 * SLOTS
    assert look["packets_sent"] < SLOTS


def test_a_missing_right_names_its_fix(lab):
    assert "CAP_NET_RAW" in Listener(lab.host("drone"), "lo", rights="-net_raw").report()["problem"]


def test_capture_follows_an_interface_that_comes_and_goes(lab):
    drone = lab.host("drone")
    listener = Listener(drone, "radio")
    assert "there is no interface radio" in listener.report()["problem"]
    for port in (7, 8):
        drone.ip("link add radio type veth peer name air", "address add 10.78.0.1/24 dev radio")
        wait_until(lambda: "ip link set radio up" in listener.report()["problem"])
        drone.ip("link set air up", "link set radio up")
        drone.ip("neighbour add 10.78.0.2 lladdr 02:00:00:00:00:01 dev radio")
        wait_until(lambda: not listener.report()["problem"])
        send(drone, "10.78.0.2", port)
        assert ("10.78.0.1", 5000, "10.78.0.2", port, 17) in listener.flows(port)
        drone.ip("link delete radio")
        wait_until(lambda: "there is no interface" in listener.report()["problem"])


@pytest.mark.parametrize(
    "table",
    [
        {},
        {"interface": "a" * 16},
        {"interface": "eth 0"},
        {"interface": "eth0", "max_flows": 10**9},
        {"interface": "eth0", "promiscuous": True},
    ],
)
def test_bad_settings_are_refused(table):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(table, NetworkSettings)
