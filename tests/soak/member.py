"""The `covey` command as the soak's boards run it, with any flaws that COVEY_FLAWS names.

A peer's releases never leave it as they are, so each is also noted in the file COVEY_WITNESS,
which lies off its card and outlives a power cut.
"""

import hashlib
import os
import select
import time
from pathlib import Path

import msgspec

from covey.main import main
from tests.soak.broken import FLAWS


def witness_releases(path):
    from covey_device.release import Participation

    release = Participation.release

    def witnessed(part, ask):
        content = release(part, ask)
        query = hashlib.sha256(msgspec.msgpack.encode(ask.query)).hexdigest()
        note = (ask.run, ask.round, query, part._segments, ask.cost, content)
        with path.open("ab") as file:
            file.write(msgspec.json.encode(note) + b"\n")
        return content

    Participation.release = witnessed


# libfaketime 0.9.10 spoils a sleep on the monotonic clock, which then fails with EINVAL.
time.sleep = lambda seconds: select.select([], [], [], seconds)
if witness := os.environ.get("COVEY_WITNESS"):
    witness_releases(Path(witness))
for name in os.environ["COVEY_FLAWS"].split():
    FLAWS[name]()
main()
