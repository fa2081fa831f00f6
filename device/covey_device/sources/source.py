"""What every source gives the agent. Addresses travel beside the values, never among them."""

import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from covey_models.arrays import Doubles, Integers
from covey_models.tasks.schema import Task

# The two ends of a flow. The source sent its first packet. IPv4 is mapped into IPv6.
ENDS = np.dtype(
    [
        ("source", "V16"),
        ("destination", "V16"),
        ("source_port", "<u2"),
        ("destination_port", "<u2"),
        ("protocol", "u1"),
    ]
)
_IPV4_PREFIX = bytes(10) + b"\xff\xff"


def pack_address(text: str) -> bytes:
    """Raises ValueError if `text` is no IP address."""
    packed = ipaddress.ip_address(text).packed
    return packed if len(packed) == 16 else _IPV4_PREFIX + packed


def address_text(packed: bytes) -> str:
    if packed.startswith(_IPV4_PREFIX):
        return socket.inet_ntoa(packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)


class Finding(NamedTuple):
    """What a plain check caught. `features` are the readings behind it, never coordinates."""

    kind: str
    time: float
    features: dict[str, float]
    note: str


@dataclass(frozen=True)
class Observations:
    """`values[column, record]` follows the source's task, with NaN for a missing value.

    `times` are `time.monotonic()` from a live source, and the file's own from a file.
    """

    values: Doubles
    times: Doubles
    ends: NDArray[np.void] | None = None
    findings: Sequence[Finding] = ()

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Integers) -> "Observations":
        ends = None if self.ends is None else self.ends[rows]
        return Observations(self.values[:, rows], self.times[rows], ends)

    def followed_by(self, later: "Observations") -> "Observations":
        if not (len(self) and len(later)):
            return self if len(self) else later
        ends = [part.ends for part in (self, later) if part.ends is not None]
        return Observations(
            np.hstack([self.values, later.values]),
            np.concatenate([self.times, later.times]),
            np.concatenate(ends) if ends else None,
        )

    @classmethod
    def none(cls, task: Task) -> "Observations":
        return cls(np.empty((len(task.columns), 0)), np.empty(0))


class Health(NamedTuple):
    """`problem` names a cause and its fix, or is empty. `dropped` counts by reason, since start.

    Gateways read `problem`, so it quotes no data. `detail` may, and goes to the journal alone.
    """

    problem: str
    dropped: dict[str, int]
    detail: str = ""


class Source(Protocol):
    """Read on one thread. `health` may be called from any."""

    @property
    def task(self) -> Task: ...

    def read(self) -> Observations:
        """Waits at most half a second. Trouble outside is retried, and shows in `health`."""

    def health(self) -> Health: ...

    def close(self) -> None: ...
