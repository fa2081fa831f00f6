"""Real Mosquitto and real `covey` processes on loopback, for tests and benchmarks."""

import contextlib
import getpass
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import psutil

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=30, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def peak_memory(pid):
    """The most bytes that a running process has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Services(contextlib.ExitStack):
    """Starts the members whose folders lie under `root`, each by its folder's name."""

    def __init__(self, root, port):
        super().__init__()
        self.root, self.port = root, port
        self.running = {}

    def spawn(self, name, command, **options):
        with (self.root / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)), **{"stdout": log, "stderr": log, **options}
            )
        self.running[name] = self.enter_context(process)
        self.callback(process.kill)
        return process

    def start(self, name, module="covey", wrapper=()):
        if name.startswith("broker"):
            return self._start_broker(name)
        role = "gateway" if name.startswith("gateway") else "device"
        return self.spawn(
            name, [*wrapper, sys.executable, "-m", module, role, "run", "--dir", self.root / name]
        )

    def _start_broker(self, name):
        assert MOSQUITTO, "Mosquitto is not installed; `make test` installs it"
        # As root, Mosquitto would switch to a user who cannot enter a private temporary folder.
        configuration = self.root / f"{name}.conf"
        generated = (self.root / name / "mosquitto.conf").read_text()
        configuration.write_text(f"user {getpass.getuser()}\n{generated}")
        process = self.spawn(name, [MOSQUITTO, "-c", configuration])
        wait_until(lambda: is_listening(int(re.search(r"listener (\d+)", generated)[1])))
        return process

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()

    def log(self, name):
        return (self.root / f"{name}.log").read_text()


def execute(path, sql):
    """Runs one statement on a member's SQLite file, and gives its first row."""
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(sql).fetchone()
