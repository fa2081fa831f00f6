"""Test hosts that boot systemd and answer over SSH, on a lab network with no route out."""

import contextlib
import functools
import os
import shlex
import signal
import subprocess
from pathlib import Path

from tests.hosts import wait_until
from tests.lab.hosts import program
from tests.provisioning import debian

_CONTROL_GROUPS = Path("/sys/fs/cgroup")


wait_for = functools.partial(wait_until, seconds=90, pause=0.3)


class Board:
    """A fresh Debian, whose user `pilot` has sudo and trusts `key`."""

    def __init__(self, host, workstation, root, key):
        self.host, self.root, self._workstation, self._key = host, root, workstation, key
        self._process, self._label = None, f"covey-test-{os.getpid()}-{root.name}"
        subprocess.run(["cp", "--archive", debian.bootable(), root], check=True)
        subprocess.run([program("chroot"), root, "useradd", "-m", "-p*", "pilot"], check=True)
        (root / "etc/sudoers.d/pilot").write_text("pilot ALL=(ALL) NOPASSWD: ALL\n")
        (root / "etc/hostname").write_text(f"{host.name}\n")
        (root / "etc/hosts").write_text(f"127.0.0.1 localhost {host.name}\n")
        (root / "etc/resolv.conf").write_text("")
        (root / "home/pilot/.ssh").mkdir()
        (root / "home/pilot/.ssh/authorized_keys").write_text(key.with_suffix(".pub").read_text())
        # A container shares the machine's clock, so its timers for apt would be due at once.
        for timer in ("apt-daily", "apt-daily-upgrade"):
            (root / f"etc/systemd/system/{timer}.timer").symlink_to("/dev/null")

    def _groups(self):
        """Without systemd on the machine, nspawn needs a control group made for it."""
        hybrid = [_CONTROL_GROUPS / name for name in ("systemd", "unified")]
        return [path / self._label for path in filter(Path.exists, hybrid)] or [
            _CONTROL_GROUPS / self._label
        ]

    def boot(self):
        for group in self._groups():
            group.mkdir(exist_ok=True)
        join = "".join(f"echo $$ > {group}/cgroup.procs; " for group in self._groups())
        nspawn = [program("systemd-nspawn"), "--quiet", "--boot", f"--directory={self.root}"]
        nspawn += [f"--machine={self._label}", "--register=no", "--keep-unit", "--resolv-conf=off"]
        nspawn += ["--link-journal=no", "--console=passive"]
        nspawn += [f"--network-namespace-path=/proc/{self.host.pid}/ns/net"]
        self._process = subprocess.Popen(
            ["sh", "-c", f"{join}exec {shlex.join(nspawn)}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: self.run("systemctl is-system-running --wait", check=False).stdout)

    def pull_the_battery(self):
        """Every process dies at once, with no chance to clean up."""
        if not self._process:
            return
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        with contextlib.suppress(OSError):
            for init in children.read_text().split():
                os.kill(int(init), signal.SIGKILL)
        self._process.wait(30)
        self._process = None
        with contextlib.suppress(OSError):
            Path("/run/systemd/nspawn/propagate", self._label).rmdir()
        for group in self._groups():
            for folder, _, _ in os.walk(group, topdown=False):
                Path(folder).rmdir()

    def run(self, command, check=True, **options):
        """Runs a shell command as root."""
        ssh = ["ssh", "-F", self._key.with_name("ssh_config"), f"pilot@{self.host.address}"]
        remote = shlex.join(["sudo", "sh", "-c", command])
        return self._workstation.run(*ssh, remote, check=check, timeout=120, **options)

    def show(self, service, property):
        return self.run(f"systemctl show --value -p {property} covey-{service}").stdout.strip()
