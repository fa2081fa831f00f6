"""The course of a soak: faults of every kind, then those that a process outlives, then a calm.

The second part is what shows a leak, since the same processes are measured throughout.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.soak import card, faults
from tests.soak.fleet import PORT

_FATAL_SHARE = 0.7
_WARM_SECONDS, _SETTLE_SECONDS = 4, 120
_DESK = "10.77.1.1/16"


def join_lab(lab):
    """Plug this process's own, empty network namespace into the lab's switch."""
    lab.switch.ip(
        f"link add name desk up master switch type veth peer name eth0 netns {os.getpid()}"
    )
    card.run("ip", "address", "add", _DESK, "dev", "eth0")
    for interface in ("eth0", "lo"):
        card.run("ip", "link", "set", "dev", interface, "up")


class Course:
    def __init__(self, fleets, say):
        self._fleets, self._say = fleets, say
        self._boards = [board for fleet in fleets for board in fleet.boards]
        self._devices = [device for fleet in fleets for device in fleet.devices]
        self._senders = [d for fleet in fleets if fleet.delivers_alerts for d in fleet.devices]
        self._members = [*(broker for fleet in fleets for broker in fleet.brokers), *self._boards]
        self._stop, self._quiet, self._measuring = (threading.Event() for _ in range(3))
        self._threads, self._jobs = ThreadPoolExecutor(200), []
        self.happened, self._began = Counter(), time.monotonic()

    def run(self, seed, count):
        with self._threads, contextlib.ExitStack() as stack:
            stack.callback(self._stop.set)
            self._begin()
            first = round(count * _FATAL_SHARE)
            kinds = [*faults.FATAL, faults.power_cut, *faults.SURVIVABLE]
            self._inflict(faults.schedule(seed, self._fleets, kinds, first))
            self._pause(_WARM_SECONDS)
            self._measuring.set()
            self._inflict(faults.schedule(seed, self._fleets, faults.SURVIVABLE, count - first))
            self._settle()
            self._measuring.clear()
            self._end()
        for job in self._jobs:
            job.result()

    def _begin(self):
        for board in self._boards:
            board.card.sync()
        for member in self._members:
            member.start()
        for fleet in self._fleets:
            for broker in fleet.brokers:
                self._spawn(fleet.tap.listen, (broker.host.address, PORT), self._stop)
            for job in fleet.work():
                self._spawn(job, self._stop)
        self._spawn(self._tend)
        self._wait(lambda: all(fleet.releases for fleet in self._fleets))

    def _spawn(self, *job):
        self._jobs.append(future := self._threads.submit(*job))
        return future

    def _tend(self):
        while not self._stop.wait(0.25):
            for member in self._members:
                member.supervise()
            for board in self._boards if self._measuring.is_set() else ():
                board.measure()
            for device in self._devices:
                device.feed.look_at_alerts()
                if not self._quiet.is_set():
                    device.feed.step()

    def _pause(self, seconds):
        """A thread of the soak's own that has failed ends it."""
        time.sleep(max(0, seconds))
        for job in [job for job in self._jobs if job.done()]:
            self._jobs.remove(job)
            job.result()

    def _wait(self, condition):
        """What is still not so by the end is for the checks to say."""
        now = time.monotonic()
        # Peers take each other's releases at gaps that double, so they lag more the longer it ran.
        give_up = now + _SETTLE_SECONDS + (now - self._began) / 3
        while not condition() and time.monotonic() < give_up:
            self._pause(0.3)

    def _inflict(self, schedule):
        start, under_way = time.monotonic(), []
        for fault in schedule:
            self._pause(start + fault.at - time.monotonic())
            under_way.append(self._spawn(fault.happen))
            self.happened[fault.kind.__name__] += 1
            if not (count := self.happened.total()) % 50:
                self._say(f"{count} faults, {sum(len(f.runs) for f in self._fleets)} runs")
        for future in under_way:
            future.result()

    def _delivered(self):
        return all(device.feed.look_at_alerts() == 0 for device in self._senders)

    def _settle(self):
        self._say("the faults are over")
        for fleet in self._fleets:
            fleet.winding_down.set()
        self._quiet.set()
        self._wait(lambda: not any(f.unfinished() for f in self._fleets) and self._delivered())
        for fleet in self._fleets:
            fleet.left_undone = fleet.unfinished()
        for device in self._senders:
            device.feed.undelivered = device.feed.look_at_alerts()

    def _end(self):
        """A clean stop writes out what a device still holds, and one more start delivers it."""

        def restart(device):
            with device.lock:
                device.stop()
                device.start()

        list(self._threads.map(restart, self._devices))
        self._wait(self._delivered)
        # The locks are kept, so that nothing is started again.
        for member in self._members:
            member.lock.acquire()
            member.kill()
