"""`covey detect` on a million rows, beside programs that only read the same file."""

import os
import statistics

from benchmarks.commands.generated import MIXED, NUMERIC, write_table
from benchmarks.commands.stopwatch import COVEY

ROWS, TURNS = 1_000_000, 5
FILES = {"4 numbers": (4, NUMERIC), "41 mixed": (41, MIXED)}
READS = {
    "DuckDB": "import duckdb as db; {}; db.execute(\"CREATE TABLE t AS FROM 'rows.csv'\")",
    "Polars": "import polars; {}; polars.read_csv('rows.csv')",
    "PyArrow": "import pyarrow.csv; {}; pyarrow.csv.read_csv('rows.csv')",
}
_START = "import time; began = time.perf_counter()"
_END = "; print(time.perf_counter() - began)"


def compare(stopwatch, python):
    """Each side is a whole process on all cores. A library's call alone is given in brackets."""
    folder, python = stopwatch.folder, os.path.abspath(python)  # noqa: PTH100 (keeps a venv's link)
    print(f"| Columns | `covey detect` | {' | '.join(READS)} | Ratio | In CPU time | 2× |")
    print("|---" * 8 + "|")
    for name, (columns, kinds) in FILES.items():
        write_table(folder / "sample.csv", 20_000, columns, kinds, seed=1)
        write_table(folder / "rows.csv", ROWS, columns, kinds)
        stopwatch.covey("task init sample.csv --label label", out="task.toml")
        stopwatch.covey("simulate --task task.toml --data sample.csv --rounds 5 --out model")
        ours, theirs, calls = [], {n: [] for n in READS}, {n: [] for n in READS}
        for _ in range(TURNS):
            ours.append(stopwatch.run(*COVEY, "detect", "--model", "model", "rows.csv"))
            assert (folder / "output").read_bytes().count(b"\n") == ROWS + 1
            for library, program in READS.items():
                theirs[library].append(stopwatch.run(python, "-c", program.format(_START) + _END))
                calls[library].append(float((folder / "output").read_text().split()[-1]))
        (seconds, cpu, mib), peers = _medians(ours), [_medians(runs) for runs in theirs.values()]
        cells = [
            f"{peer[0]:.2f} s ({statistics.median(call):.2f}), {peer[2]:.0f} MiB"
            for peer, call in zip(peers, calls.values(), strict=True)
        ]
        ratio, by_cpu = seconds / min(peers)[0], cpu / min(peer[1] for peer in peers)
        print(
            f"| {name} | {seconds:.2f} s, {mib:.0f} MiB | {' | '.join(cells)} | {ratio:.1f}× | "
            f"{by_cpu:.1f}× | {'met' if ratio <= 2 else 'missed'} |",
            flush=True,
        )


def _medians(runs):
    return [statistics.median(values) for values in zip(*runs, strict=True)]
