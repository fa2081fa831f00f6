"""Tells systemd that a service is ready, how it fares, and that every part of it still moves.

The watchdog is fed from a thread of its own, so long work does not starve it; but only while each
part has shown life within its own patience.
"""

import importlib
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

_REPORT_SECONDS = 1.0
# systemd ignores a whole message of over 4,096 bytes, and with it the word to the watchdog.
_STATUS_CHARACTERS = 1000

_log = logging.getLogger(__name__)


@dataclass
class Pulse:
    """A part of a service. Its own thread calls `beat` whenever it has made progress."""

    name: str
    patience_seconds: float
    last: float = field(default_factory=time.monotonic)

    def beat(self) -> None:
        self.last = time.monotonic()


class Condition(NamedTuple):
    """`arming` is empty where there is no vehicle."""

    arming: str = ""
    problems: Sequence[str] = ()


class Status(NamedTuple):
    """The line in `systemctl status`. The playbooks read its words up to the colon."""

    online: bool
    link: str
    condition: Condition

    def text(self) -> str:
        words = filter(None, ["online" if self.online else "offline", self.condition.arming])
        return " | ".join([f"{', '.join(words)}: {self.link}", *self.condition.problems])

    @classmethod
    def parse(cls, text: str) -> "Status":
        head, *problems = text.split(" | ")
        words, _, link = head.partition(": ")
        state, _, arming = words.partition(", ")
        return cls(state == "online", link, Condition(arming, problems))


def systemd_module(name: str) -> ModuleType | None:
    """systemd-python has no wheel, so only boards have it."""
    try:
        return importlib.import_module(f"systemd.{name}")
    except ImportError:
        return None


def report(pulses: Sequence[Pulse], status: str, now: float) -> str:
    stalled = [pulse.name for pulse in pulses if now - pulse.last > pulse.patience_seconds]
    if stalled:
        return f"STATUS=stalled: {', '.join(stalled)}"
    line = "".join(filter(str.isprintable, " ".join(status.split())))
    return f"WATCHDOG=1\nSTATUS={line[:_STATUS_CHARACTERS]}"


class Supervisor:
    """A context manager, which does nothing outside systemd. `status` is called on its thread."""

    def __init__(self, pulses: Sequence[Pulse], status: Callable[[], str]) -> None:
        self._pulses, self._status = pulses, status
        self._leaving = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        if "NOTIFY_SOCKET" not in os.environ:
            return
        if not (daemon := systemd_module("daemon")):
            _log.warning("systemd-python is not installed, so systemd will not hear from us")
            return
        self._thread = threading.Thread(target=self._run, args=[daemon.notify], name="supervisor")
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        if self._thread:
            self._thread.join()

    def _run(self, notify: Callable[[str], object]) -> None:
        notify(f"READY=1\n{report(self._pulses, self._status(), time.monotonic())}")
        while not self._leaving.wait(_REPORT_SECONDS):
            notify(report(self._pulses, self._status(), time.monotonic()))
        notify("STOPPING=1\nSTATUS=stopping")
