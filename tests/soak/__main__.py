"""Soak fleets on test hosts in random faults, then check that nothing was lost. Needs root.

It runs in namespaces of its own, so its mounts, links and processes end with it.
"""

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.lab.hosts import Lab, program
from tests.soak import broken, card
from tests.soak.checks import CHECKS, judge
from tests.soak.course import Course, join_lab
from tests.soak.fleet import Site
from tests.soak.gateways import GatewayFleet
from tests.soak.peers import PeerFleet

FLEETS = {kind.name: kind for kind in (GatewayFleet, PeerFleet)}
_INSIDE = "COVEY_SOAK_INSIDE"


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fleets", nargs="+", choices=FLEETS, default=[*FLEETS])
    parser.add_argument("--out", type=Path, default=Path("build/soak"), help="for members' logs")
    parser.add_argument(
        "--broken",
        action="store_const",
        const=[*broken.FLAWS],
        default=[],
        help="run a product with flaws put in, and succeed only if the checks find each",
    )
    return parser.parse_args()


def soak(arguments):
    began = time.monotonic()

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    logs, root = (arguments.out.resolve() / name for name in ("logs", "members"))
    shutil.rmtree(logs, ignore_errors=True)
    for folder in (logs, root):
        folder.mkdir(parents=True, exist_ok=True)
    # libfaketime leaves a file in /dev/shm for each process that is killed.
    for folder in (root, "/dev/shm"):
        card.run("mount", "-t", "tmpfs", "soak", folder)
    os.environ["COVEY_FLAWS"] = " ".join(arguments.broken)
    failed = set()
    with Lab() as lab:
        join_lab(lab)
        fleets = [FLEETS[name](Site(lab, root, logs)) for name in arguments.fleets]
        course = Course(fleets, say)
        course.run(arguments.seed, arguments.faults)
    say(", ".join(f"{count} {kind}" for kind, count in sorted(course.happened.items())))
    usages = {board.name: board.usages for fleet in fleets for board in fleet.boards}
    (logs / "usage.json").write_text(json.dumps(usages))
    for fleet in fleets:
        print(f"\nWith {fleet.name}:")
        for check in CHECKS:
            complaints, evidence = judge(check, fleet)
            name = check.__name__.replace("_", " ")
            print(f"  {'FAILED' if complaints else 'ok':6}  {name}: {evidence}")
            print(*(f"            {each}\n" for each in complaints[:6]), sep="", end="")
            failed |= {check.__name__} if complaints else set()
    if missed := [flaw for flaw in arguments.broken if broken.FLAWS[flaw].checks - failed]:
        return f"The checks missed: {', '.join(missed)}"
    if failed and not arguments.broken:
        return f"The soak failed with --seed {arguments.seed}; the members' logs are in {logs}"
    return None


if __name__ == "__main__":
    arguments = parse_arguments()
    if os.geteuid():
        sys.exit("The soak mounts file systems, so it needs root.")
    if os.environ.get(_INSIDE) and os.getpid() == 1:
        sys.exit(soak(arguments))
    apart = ["--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
    command = [program("unshare"), *apart, sys.executable, "-m", "tests.soak", *sys.argv[1:]]
    os.execve(command[0], command, {**os.environ, _INSIDE: "1"})
