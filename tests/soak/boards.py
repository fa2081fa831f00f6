"""A member on a test host of its own, with a clock of its own. It restarts as under systemd."""

import contextlib
import functools
import signal
import subprocess
import sys
import threading
import time

import psutil

from tests.hosts import wait_until
from tests.lab.hosts import program
from tests.soak.card import Card

_STOP_SECONDS, _RESTART_SECONDS = 30, 2


@functools.cache
def _libfaketime():
    ask = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return subprocess.check_output(ask, text=True).strip()


class Member:
    """Whoever stops or starts it holds `lock`. `mishaps` are the exits that nobody asked for."""

    def __init__(self, site, name):
        self.name, self.host, self.folder = name, site.lab.host(name), site.root / name
        self.log = site.logs / f"{name}.log"
        self.lock, self.mishaps = threading.Lock(), []
        self.process, self._restart_at = None, None

    def _spawn(self, *command, **options):
        self.note("starting")
        with self.log.open("ab") as log:
            self.process = self.host.spawn(*command, stdout=log, stderr=log, **options)
        self._restart_at = None

    def note(self, text):
        with self.log.open("a") as log:
            log.write(f"{time.strftime('%X')} == {text}\n")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def may_exit(self):
        return False

    def supervise(self):
        if not self.lock.acquire(blocking=False):
            return
        try:
            if self._restart_at is None and (status := self.process.poll()) is not None:
                self._restart_at = time.monotonic() + _RESTART_SECONDS
                if not self.may_exit():
                    self.mishaps.append(f"exited with status {status}")
            if self._restart_at and time.monotonic() > self._restart_at:
                self.start()
        finally:
            self.lock.release()


class Broker(Member):
    def start(self):
        self._spawn("mosquitto", "-c", self.folder / "mosquitto.conf")


class Board(Member):
    """`feed` is a device's sensor."""

    def __init__(self, site, name, role):
        super().__init__(site, name)
        self.role, self.card, self.feed, self.usages = role, Card(self.folder), None, []
        self._clock = site.root / f"{name}.clock"
        self.set_clock(0)
        self.environment = {
            "LD_PRELOAD": _libfaketime(),
            "FAKETIME_TIMESTAMP_FILE": self._clock,
            "FAKETIME_CACHE_DURATION": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        }

    def set_clock(self, seconds_ahead):
        draft = self._clock.with_suffix(".draft")
        draft.write_text(f"{seconds_ahead:+}\n")
        draft.replace(self._clock)

    def start(self):
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        command = [
            sys.executable,
            "-m",
            "tests.soak.member",
            self.role,
            "run",
            "--dir",
            self.folder,
        ]
        self._spawn("env", *settings, *command)

    def may_exit(self):
        """A gateway that cannot write stops, and says why."""
        last = self.log.read_text().splitlines()[-5:]
        said = any(line.startswith("covey: ") and "disk" in line for line in last)
        return self.role == "gateway" and said

    def kill(self):
        super().kill()
        if self.feed:
            self.feed.write_off()

    def stop(self):
        self.process.terminate()
        try:
            status = self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.mishaps.append(f"did not stop within {_STOP_SECONDS} s")
        else:
            if status == 0 and self.feed:
                self.feed.stopped_cleanly()
        self.kill()

    def cut_power(self):
        with self.card.lock:
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGSTOP)
                wait_until(self._is_frozen, pause=0.001)
            self.card.lose_power()
            self.kill()
            self.card.restore_power()

    def _is_frozen(self):
        idle = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        return self.process.poll() is not None or psutil.Process(self.process.pid).status() in idle

    def measure(self):
        """Notes the bytes that it has allocated and touched, and its open descriptors."""
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.process.pid)
            memory = process.memory_info()
            self.usages.append((memory.rss - memory.shared, process.num_fds()))
