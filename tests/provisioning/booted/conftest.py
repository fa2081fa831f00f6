import os
import tempfile
from pathlib import Path

import pytest

from tests.lab.hosts import Lab
from tests.provisioning import debian
from tests.provisioning.workstation import Workstation


@pytest.fixture(scope="module")
def workstation():
    assert os.geteuid() == 0, "booting test hosts needs root"
    # Beside the cache, which boards link to. Devices refuse to train on a disk in memory.
    debian.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=debian.CACHE) as folder, Lab() as lab:
        yield Workstation(lab, Path(folder))
