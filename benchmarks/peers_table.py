"""Every figure of speed and size beside its peer, and then one whole job.

python -m benchmarks.peers_table PEER_PYTHON [GROUP...] [--data DATA]

Timed rows are medians of five pairs, with the two sides taking turns.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import math
import platform
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import compute, install_size, packets, rekeying, rounds, watching, whole_job
from covey.detection import Detector

PAIRS = 5
# Figures from the paper on adaptive budgets and key trees. They were not measured here.
_PAPER = "HAPB-FL, as published"


def alternate(ours, theirs):
    pairs = [(ours(), theirs()) for _ in range(PAIRS)]
    return [statistics.median(side) for side in zip(*pairs, strict=True)]


def row(work, unit, ours, peer="", theirs=None, *, lead=None, most=None):
    """The target is a `lead` over the peer, or `most` of the unit. Of rates, more is better."""
    ratio = theirs and (ours / theirs if unit.endswith("/s") else theirs / ours)
    beside = f"{peer}: {theirs:,.1f} {unit} | {ratio:.2f}×" if theirs else f"{peer} |"
    target, met = (f"{lead}×", ratio >= lead) if lead else (f"{most} {unit}", ours <= most)
    result = "met" if met else "missed"
    print(f"| {work} | {ours:,.1f} {unit} | {beside} | {target} | {result} |", flush=True)


def training_rows(python):
    def peer(kind):
        script = Path(__file__).parent / "peers" / "torch_speed.py"
        return float(subprocess.check_output([python, script, kind]))

    for work, kind, name, lead in (
        ("Private gradients", "private", "Opacus", 4),
        ("Plain training, batch 32", "plain", "PyTorch", 3),
    ):
        ours, theirs = alternate(getattr(compute, kind), partial(peer, kind))
        row(work, "k rows/s", ours / 1e3, name, theirs / 1e3, lead=lead)


def round_rows(python):
    for devices in (8, 15):
        ours, theirs = alternate(
            partial(rounds.covey_round_seconds, devices),
            partial(rounds.flower_round_seconds, python, devices),
        )
        row(f"Round overhead, {devices} devices", "ms", ours * 1e3, "Flower", theirs * 1e3, lead=2)


def weight_rows(python):
    up, down, memory = map(max, *(rounds.covey_weight() for _ in range(3)))
    their_up, their_down, bare = rounds.flower_weight(python, "echo")
    *_, with_torch = rounds.flower_weight(python, "training")
    row("Bytes up, a device and round", "kB", up / 1e3, "Flower", their_up / 1e3, most=35)
    row("Bytes down, a device and round", "kB", down / 1e3, "Flower", their_down / 1e3, most=55)
    for peer, theirs in (("Flower, not training", bare), ("Flower with PyTorch", with_torch)):
        row("Agent memory, 7,000 rows", "MiB", memory / 2**20, peer, theirs / 2**20, most=63)


def install_rows(python):
    ours, theirs = install_size.covey_bytes(), install_size.flower_bytes(python)
    row("Install on a board", "MB", ours / 1e6, "Flower with PyTorch", theirs / 1e6, most=300)


def detection_rows(python):
    detector, name = Detector("network", warn=lambda _: None), "50,000 flows of 5 packets"
    turn, turns, flows = packets.WORKLOADS[name]
    with packets.made_up(turn, turns, flows) as (path, count):
        ours, theirs = alternate(
            lambda: count / 1e3 / packets._covey_seconds(detector, path, flows)[0],
            lambda: count / 1e3 / packets._nfstream_seconds(python, path, count)[0],
        )
    row(f"Packets to verdicts, {name}", "k packets/s", ours, "NFStream", theirs, lead=2)
    with tempfile.TemporaryDirectory() as scratch:
        slowest = max(float(time.split()[0]) for _, time in watching.verdict(Path(scratch)))
    row("One raw record to a verdict", "µs", slowest, _PAPER, 2300, most=50)


def recovery_rows(python):
    for work, victim, outage, *beside in (
        ("device", "device-0", 0, "Flower with PyTorch", rounds.flower_recovery_seconds(python)),
        ("gateway", "gateway", 0, "Flower loses the run"),
        ("broker", "broker", 0),
        ("broker, down 6 s", "broker", 6),
    ):
        seconds = rounds.covey_recovery_seconds(victim, outage)
        row(f"Back after kill -9: {work}", "s", seconds, *beside, most=5)


def rekey_rows(_):
    endpoint, tags = rekeying.gateway_of(200)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        _, wraps, _ = rekeying.leave(endpoint, tags, 1, folder)
        elapsed, *_ = rekeying.leave(endpoint, tags, 50, folder)
    bound = 2 * math.ceil(math.log2(len(tags)))
    row("Rekey, 1 of 200 leaves", "keys", wraps, "A key to each", len(tags) - 1, most=bound)
    row("Rekey, 50 of 200 leave", "ms", elapsed, _PAPER, 18, most=9)


GROUPS = {
    "training": training_rows,
    "rounds": round_rows,
    "weight": weight_rows,
    "install": install_rows,
    "detection": detection_rows,
    "recovery": recovery_rows,
    "rekey": rekey_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("groups", nargs="*", help=f"Some of: {', '.join(GROUPS)}, job.")
    parser.add_argument("--data", type=Path, help="Without it, the job has generated records.")
    given = parser.parse_args()
    if unknown := set(given.groups) - {*GROUPS, "job"}:
        parser.error(f"there is no group {min(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Work | Covey | Peer | Lead | Target | Result |\n|---|---|---|---|---|---|")
    for group, print_rows in GROUPS.items():
        if group in (given.groups or GROUPS):
            print_rows(given.python)
    if "job" in (given.groups or ["job"]):
        whole_job.table(given.python, given.data)
