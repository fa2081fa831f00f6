"""Times every command and API call, at a usual size and at ten times that.

    python -m benchmarks.commands [PART...]            tables, baskets, recordings, api, fleet
    python -m benchmarks.commands reading PEER_PYTHON  `covey detect` beside three CSV libraries

Inputs are generated, and no default was chosen on them.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import api, files, fleet
from benchmarks.commands.reading import compare
from benchmarks.commands.stopwatch import Stopwatch, print_growth

PARTS = {
    "tables": files.tables,
    "baskets": files.baskets,
    "recordings": files.recordings,
    "api": api.calls,
    "fleet": fleet.life,
}


def measure(part, scale):
    # Not /tmp, which may be in memory: a device refuses to keep its ledger there.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        stopwatch = Stopwatch(Path(folder))
        part(stopwatch, scale)
        return stopwatch.results


match sys.argv[1:]:
    case ["reading", python]:
        measure(lambda stopwatch, _: compare(stopwatch, python), 1)
    case names if set(names) <= set(PARTS):
        print(
            "| Work | Usual size | Time | Memory | At ten times | Memory | Growth | In CPU time |"
        )
        print("|---" * 8 + "|")
        for name in names or PARTS:
            print_growth(measure(PARTS[name], 1), measure(PARTS[name], 10))
    case _:
        sys.exit(__doc__)
