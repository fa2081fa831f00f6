import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.lab.hosts import Lab, program
from tests.provisioning.workstation import Workstation


@contextlib.contextmanager
def own_disk():
    """Devices refuse a disk in memory. On this one, syncing and deleting installs is quick."""
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        tempfile.NamedTemporaryFile(dir="/var/tmp") as image,
    ):
        image.truncate(8 << 30)
        subprocess.run([program("mkfs.ext4"), "-q", "-O", "^has_journal", image.name], check=True)
        subprocess.run(["mount", "-o", "loop,nobarrier", image.name, folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def workstation():
    assert os.geteuid() == 0, "booting test hosts needs root"
    with own_disk() as folder, Lab() as lab:
        yield Workstation(lab, folder)
