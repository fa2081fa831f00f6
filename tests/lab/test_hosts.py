import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts import has_ended, wait_until
from tests.lab.hosts import Lab, LabError, program

ECHO = """
import socket
server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
server.bind(("::", 7))
print(flush=True)
while True:
    server.sendto(*server.recvfrom(9))
"""
ASK = """
import socket, sys, time
client = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, socket.SOCK_DGRAM)
client.settimeout(float(sys.argv[3]))
for _ in range(int(sys.argv[2])):
    start = time.monotonic()
    client.sendto(b"?", (sys.argv[1], 7))
    try:
        client.recv(9)
        print(time.monotonic() - start)
    except TimeoutError:
        pass
"""
ABANDON = """
import time
from tests.lab.hosts import Lab
with Lab() as lab:
    sleeper = lab.host("drone").spawn("sleep", 60, start_new_session=True)
    print(lab.switch.pid, lab.host("drone").pid, sleeper.pid, flush=True)
    time.sleep(60)
"""


@pytest.fixture
def lab():
    with Lab() as lab:
        lab.host("drone").spawn(sys.executable, "-c", ECHO, stdout=subprocess.PIPE).stdout.read(1)
        yield lab


def round_trips(host, address, count=1, patience=5):
    output = host.run(sys.executable, "-c", ASK, address, count, patience).stdout
    return [float(line) for line in output.split()]


def test_hosts_reach_each_other_and_have_no_route_out(lab):
    drone, ground = lab.host("drone"), lab.host("ground")
    assert round_trips(ground, drone.address)
    assert round_trips(ground, drone.address6)
    routes = ground.run("ip", "-4", "route").stdout + ground.run("ip", "-6", "route").stdout
    networks = {line.split()[0] for line in routes.splitlines()}
    assert networks - {"fe80::/64"} == {"10.77.0.0/16", "fd77::/64"}
    assert not lab.switch.run("ip", "-4", "route").stdout


def test_a_cut_parts_only_its_two_hosts_until_restored(lab):
    drone, ground = lab.host("drone"), lab.host("ground")
    assert round_trips(ground, drone.address)
    lab.cut(drone, ground)
    assert not round_trips(ground, drone.address, count=2, patience=0.2)
    assert round_trips(lab.host("other"), drone.address)
    lab.restore("ground", "drone")
    assert round_trips(ground, drone.address)


def test_loss_drops_some_frames_and_delay_holds_the_rest(lab):
    drone, ground = lab.host("drone"), lab.host("ground")
    assert round_trips(ground, drone.address)
    lab.lose(drone, ground, percent=20)
    assert 0 < len(round_trips(ground, drone.address, count=60, patience=0.02)) < 60
    lab.restore(drone, ground)
    lab.delay(ground, milliseconds=50)
    assert min(round_trips(ground, drone.address, count=2)) >= 0.1
    lab.cut(drone, ground)
    assert not round_trips(ground, drone.address, patience=0.3)


def test_a_failed_or_missing_program_is_named(lab):
    with pytest.raises(LabError, match=r"On drone.*exited with 3: why"):
        lab.host("drone").run("sh", "-c", "echo why; exit 3")
    with pytest.raises(LabError, match="no-such-program is not installed"):
        lab.host("drone").run("no-such-program")


def test_the_machine_is_untouched_and_nothing_outlives_the_lab():
    def links():
        return subprocess.check_output([program("ip"), "-brief", "link"])

    before = links()
    with Lab() as lab:
        drone = lab.host("drone")
        orphan = int(drone.run("sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!").stdout)
        assert links() == before
        assert not has_ended(orphan)
    wait_until(lambda: all(map(has_ended, (lab.switch.pid, drone.pid, orphan))))


def test_nothing_outlives_a_killed_test():
    options = {"stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen(
        [sys.executable, "-c", ABANDON], start_new_session=True, **options
    ) as test:
        made = [int(pid) for pid in test.stdout.readline().split()]
        assert [has_ended(pid) for pid in made] == [False] * 3
        os.killpg(test.pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, made)))
