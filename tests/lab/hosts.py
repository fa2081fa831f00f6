"""Test hosts: network namespaces on one bridge, which has a namespace of its own.

No host has a route out, and nothing changes in the machine's own namespace. Each namespace lives
only as long as its holder process, which ends when the process that made the lab ends.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin:/usr/local/sbin"

# Waits for its input to close, then ends every other process in its own new namespace.
_HOLDER = """
echo ready; read -r _
for sweep in 1 2 3; do for process in /proc/[0-9]*; do
    [ $process != /proc/$$ ] && [ $process/ns/net -ef /proc/$$/ns/net ] && kill -9 ${process#/proc/}
done; done 2>/dev/null
"""


class LabError(Exception):
    """The lab could not be made, or a program in it failed."""


def program(name):
    if not (path := shutil.which(name, path=SEARCH_PATH)):
        raise LabError(f"{name} is not installed; see scripts/install-test-programs")
    return path


class Namespace:
    """`prefix` runs a program here in place of itself, so the process id is the program's."""

    def __init__(self, lab, name, within=None):
        self.name, self._spawned = name, []
        as_user = os.geteuid() != 0
        unshare = [program("unshare"), "--net", "--uts"]
        if as_user:
            unshare = [*within.prefix, *unshare] if within else [*unshare, "--map-root-user"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # In its own session the holder outlives a signal to the test's group, and can clean up.
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", _HOLDER], start_new_session=True, text=True, **pipes
        )
        if not self._holder.stdout.readline():
            raise LabError(
                "Test hosts need root, or a system that allows user namespaces: "
                + self._holder.communicate()[1].strip()
            )
        lab.callback(self._close)
        self.pid = self._holder.pid
        self.prefix = [program("nsenter"), f"--target={self.pid}", "--net", "--uts"]
        self.prefix += ["--user", "--preserve-credentials"] if as_user else []
        self.run("hostname", name)

    def _command(self, name, *arguments):
        return [*self.prefix, program(str(name)), *map(str, arguments)]

    def run(self, *command, check=True, timeout=30, **options):
        """Runs a program to its end, and gives the `CompletedProcess` with its output as text."""
        options = {"capture_output": True, "text": True, "errors": "replace", **options}
        done = subprocess.run(self._command(*command), timeout=timeout, check=False, **options)
        if check and done.returncode:
            said = f"{done.stdout[-500:]}{done.stderr[-500:]}"
            raise LabError(f"On {self.name}, {command} exited with {done.returncode}: {said}")
        return done

    def spawn(self, *command, **options):
        """Starts a program, which ends with the lab at the latest. Options are `Popen`'s."""
        self._spawned.append(process := subprocess.Popen(self._command(*command), **options))
        return process

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands))

    def _close(self):
        self._holder.communicate()
        for process in self._spawned:
            with process:
                process.kill()


class Host(Namespace):
    interface = "eth0"

    def __init__(self, lab, name, number):
        super().__init__(lab, name, within=lab.switch)
        self.address, self.address6 = f"10.77.0.{number}", f"fd77::{number}"
        self.mac, self.port = f"02:77:00:00:00:{number:02x}", f"h{number}-"
        # One segment a packet, as on a wire; a veth would otherwise carry 64 kB at once.
        lab.switch.ip(
            f"link add name {self.port}wire up master switch type veth"
            f" peer name {self.interface} address {self.mac} gso_max_segs 1 netns {self.pid}"
        )
        self.ip(
            "link set dev lo up",
            f"address add {self.address}/16 dev {self.interface}",
            f"address add {self.address6}/64 dev {self.interface} nodad",
            f"link set dev {self.interface} up",
        )


class Lab(contextlib.ExitStack):
    """`with Lab() as lab:` gives hosts by name. Links are named by hosts or by their names."""

    def __enter__(self):
        self.hosts, self._losses, self._delay_lines = {}, {}, {}
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            self.switch = Namespace(self, "switch")
            self.switch.ip(
                "link add name switch type bridge mcast_snooping 0",
                "link set dev switch addrgenmode none",
                "link set dev switch up",
            )
            undo.pop_all()
        return self

    def host(self, name):
        """The host of that name, made when first asked for."""
        name = getattr(name, "name", name)
        if name not in self.hosts:
            self.hosts[name] = Host(self, name, len(self.hosts) + 2)
        return self.hosts[name]

    def cut(self, one, other):
        """Frames between the two vanish, as when a radio goes out of range."""
        self.lose(one, other, percent=100)

    def restore(self, one, other):
        self.lose(one, other, percent=0)

    def lose(self, one, other, percent):
        """Drops that share of the frames between the two, each way, at random."""
        ports = self.host(one).port, self.host(other).port
        self._losses |= {ports: percent, ports[::-1]: percent}
        rules = "".join(
            f'iifname "{source}*" oifname "{target}*" numgen random mod 100 <= {share - 1} drop\n'
            for (source, target), share in self._losses.items()
            if share
        )
        chain = f"chain links {{\ntype filter hook forward priority 0\n{rules}}}"
        script = f"flush ruleset\ntable bridge lab {{\n{chain}\n}}\n"
        self.switch.run("nft", "-f", "-", input=script)

    def throttle(self, host, kilobits):
        """Limits the host's link to so many kilobits a second each way; None lifts the limit."""
        host = self.host(host)
        limit = f"tbf rate {kilobits}kbit burst 4k latency 2s".split() if kilobits else []
        for side, interface in ((host, host.interface), (self.switch, f"{host.port}wire")):
            side.run("tc", "qdisc", "replace" if limit else "del", "dev", interface, "root", *limit)

    def delay(self, host, milliseconds):
        """Holds every frame to or from the host for that long, so a round trip gains twice that."""
        port = self.host(host).port
        if port not in self._delay_lines:
            self.switch.ip(
                f"link add name {port}near up master switch type veth peer name {port}far",
                f"link set dev {port}far up",
                f"link set dev {port}wire nomaster",
            )
            script = Path(__file__).with_name("delay_line.py")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            self._delay_lines[port] = self.switch.spawn(
                sys.executable, "-I", script, f"{port}wire", f"{port}far", **pipes
            )
        line = self._delay_lines[port]
        line.stdin.write(f"{milliseconds / 1000}\n".encode())
        if not line.stdout.readline():
            raise LabError(f"The delay line of {self.host(host).name} has stopped")
