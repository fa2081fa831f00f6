"""A writer that is killed leaves the old file, and its draft does not stay for ever."""

import os
import subprocess
import sys
import time

import pytest

from covey.commands.services import run_until_stopped
from covey_models.files import write_durably

KILLED = """
import os, pathlib, sys
from covey_models.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"new")
    file.flush()
    os._exit(9)
"""


@pytest.mark.parametrize(("age", "left"), [(0, 2), (3600, 1), (-(10**8), 1)])
def test_a_service_sweeps_up_after_a_killed_writer(tmp_path, monkeypatch, age, left):
    write_durably(path := tmp_path / "models" / "model.tflite", b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    for file in path.parent.iterdir():
        os.utime(file, (time.time() - age,) * 2)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    run_until_stopped(lambda *_: None, tmp_path)
    assert path.read_bytes() == b"old"
    assert len(list(path.parent.iterdir())) == left
