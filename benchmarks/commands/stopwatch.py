"""Time and peak memory of whole processes."""

import os
import subprocess
import sys
from typing import NamedTuple

# A child's peak starts at its parent's size, so a bare interpreter starts each one.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - began
print("\\n", seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)
"""
COVEY = (sys.executable, "-m", "covey")


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float


class Stopwatch:
    def __init__(self, folder):
        self.folder, self.results = folder, {}

    def run(self, *command, out="output"):
        with (self.folder / out).open("wb") as output:
            done = subprocess.run(
                [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
                cwd=self.folder,
                env=os.environ | {"COVEY_PASSPHRASE": "only for a benchmark"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )
        assert not done.returncode, (command, done.stderr)
        return Usage(*map(float, done.stderr.split()[-3:]))

    def covey(self, words, name="", size="", *, out="output"):
        """A run with no `name` only prepares for others."""
        usage = self.run(*COVEY, *words.split(), out=out)
        if name:
            self.results[f"`{name}`", size] = usage

    def about(self, size):
        """A way to time commands that all work on one size; each is named by its first words."""

        def time(name, rest="", **options):
            self.covey(f"{name} {rest}", name, size, **options)

        return time


def print_growth(usual, large):
    """What has no size to grow is measured once."""
    for (name, size), first in usual.items():
        cells = [name, size, f"{first.seconds:.2f} s", f"{first.mib:.0f} MiB"]
        if then := large.get((name, size)):
            growth = then.seconds / first.seconds, then.cpu_seconds / first.cpu_seconds
            cells += [
                f"{then.seconds:.2f} s",
                f"{then.mib:.0f} MiB",
                *map("{:.1f}×".format, growth),
            ]
        print("| " + " | ".join([*cells, *[""] * (8 - len(cells))]) + " |", flush=True)
