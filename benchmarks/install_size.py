"""What a device installs, and what a Flower client with PyTorch does, in bytes of files."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PINS = ROOT / "deploy" / "covey_deploy" / "requirements"


def covey_bytes():
    """A device's pinned packages and Covey, with bytecode. systemd's bindings are the system's."""
    with tempfile.TemporaryDirectory() as scratch:
        target, wanted = Path(scratch, "target"), Path(scratch, "wanted.txt")
        lines = (PINS / "base.txt").read_text() + (PINS / "device.txt").read_text()
        pins = [line.rstrip(" \\") for line in lines.splitlines() if "==" in line]
        wanted.write_text("\n".join(pin for pin in pins if not pin.startswith("systemd-python")))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
        subprocess.run([*pip, "--disable-pip-version-check", "-r", wanted, ROOT], check=True)
        return sum(file.stat().st_size for file in target.rglob("*") if file.is_file())


def flower_bytes(python):
    script = Path(__file__).parent / "peers" / "installed_size.py"
    return int(subprocess.check_output([python, script, "flwr", "torch"]))
