"""A device's capture, autopilot, sensors and scanner."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from covey.doctor.finding import Finding
from covey_device.cart.scanner import Scanner
from covey_device.service import open_sources
from covey_device.settings import DeviceSettings
from covey_device.sources.port_users import user_of
from covey_models.tasks.loading import load_task
from covey_protocol.supervision import Condition

# A little longer than an autopilot may be silent.
_LISTEN_SECONDS = 4.0


def check_port_is_free(port: str) -> Finding:
    """Only root sees every program."""
    with contextlib.suppress(FileNotFoundError):
        if user := user_of(port):
            fix = "share it through a router such as mavlink-router, or name another port"
            return Finding("port", "failed", f"{port} is in use by {user}; {fix}")
    return Finding("port", "ok", f"no program is seen to use {port}")


def listen(folder: Path, settings: DeviceSettings) -> Condition:
    """Opens the sources as an agent would, but never writes to a port."""
    if settings.flight:
        quiet = msgspec.structs.replace(settings.flight, request_messages=False)
        settings = msgspec.structs.replace(settings, flight=quiet)
    with contextlib.ExitStack() as stack:
        sources, vehicle = open_sources(folder, settings, list, stack)
        end = time.monotonic() + _LISTEN_SECONDS * bool(settings.flight or settings.sensors)
        while time.monotonic() < end:
            for source in sources:
                source.read()
        problems = [(source.task.name, source.health().problem) for source in sources]
        if settings.cart and settings.cart.scanner:
            with contextlib.closing(Scanner(settings.cart.scanner, settings.cart.baud)) as scanner:
                problems.append(("cart", scanner.problem()))
        return Condition(
            vehicle.arming if vehicle else "",
            [f"{name}: {text}" for name, text in problems if text],
        )


def source_names(folder: Path, settings: DeviceSettings) -> dict[str, tuple[str, str]]:
    """Each source's check and what it listens to, by how its problems begin."""
    names = {load_task(folder / s.task).name: ("sensor", s.port) for s in settings.sensors}
    if settings.network:
        names["network"] = "capture", settings.network.interface
    if settings.flight:
        names["flight"] = "autopilot", settings.flight.port
    if settings.cart and settings.cart.scanner:
        names[f"cart: {settings.cart.scanner}"] = "scanner", settings.cart.scanner
    return names


def judge(names: dict[str, tuple[str, str]], condition: Condition) -> Iterator[Finding]:
    problems = condition.problems
    for name, (check, heard_on) in names.items():
        own = [text.removeprefix(f"{name}: ") for text in problems if text.startswith(f"{name}: ")]
        if name == "flight" and condition.arming == "unknown" and not own:
            own = [f"no heartbeat on {heard_on} says whether it is armed; check the autopilot"]
        if own:
            yield Finding(check, "failed", own[0])
        else:
            state = f"; {condition.arming}" if name == "flight" else ""
            yield Finding(check, "ok", f"listening on {heard_on}{state}")
