"""The live network source. It listens, and keeps trying for as long as it cannot."""

import errno
import secrets
import socket
import time
from collections.abc import Iterator

import numpy as np

from covey_device.sources.network.decoding import decode
from covey_device.sources.network.dialled import Brokers, Dialled
from covey_device.sources.network.extractor import Extractor, Looks
from covey_device.sources.network.frames import SECOND
from covey_device.sources.network.ring import SLOTS, Ring, monotonic_stamp
from covey_device.sources.network.settings import NetworkSettings
from covey_device.sources.source import ENDS, Health, Observations
from covey_models.tasks.schema import Task

# Small batches bound the memory that a flood can take.
_BATCH = SLOTS // 4
_LONGEST_WAIT_SECONDS = 0.45
_NAP_SECONDS = 0.025
# A packet is stamped a moment before it reaches the ring.
_SETTLING = SECOND // 200


def _explain(error: OSError, interface: str) -> str:
    if error.errno in (errno.EPERM, errno.EACCES):
        return "capture needs CAP_NET_RAW; give the service AmbientCapabilities=CAP_NET_RAW"
    if error.errno == errno.EAFNOSUPPORT:
        return (
            "packet sockets are forbidden; add AF_PACKET to the service's RestrictAddressFamilies"
        )
    if error.errno in (errno.ENODEV, errno.ENXIO):
        return f"there is no interface {interface}; set [network] interface to one in `ip link`"
    if error.errno == errno.ENETDOWN:
        return f"interface {interface} is down; bring it up with `ip link set {interface} up`"
    return f"cannot capture on {interface} ({error}); check it with `tcpdump -i {interface}`"


class NetworkSource:
    """`brokers` gives the address and port of each broker that Covey dials."""

    def __init__(self, settings: NetworkSettings, brokers: Brokers) -> None:
        self._interface, self._dialled = settings.interface, Dialled(brokers)
        self._extractor = Extractor(
            settings.max_flows, secret=secrets.randbits(63), most_looks=_BATCH
        )
        self._looks: Iterator[Looks] = iter(())
        self._ring: Ring | None = None
        self._problem, self._lost_packets = "", 0
        self._open()

    @property
    def task(self) -> Task:
        return self._extractor.task

    def read(self) -> Observations:
        if (looks := next(self._looks, None)) is None:
            self._wait()
            self._looks = self._capture()
            looks = next(self._looks, None)
        if looks is None:
            return Observations(
                np.empty((len(self.task.columns), 0)), np.empty(0), np.empty(0, ENDS)
            )
        return looks.observations()

    def health(self) -> Health:
        dropped = {
            "packets": self._lost_packets,
            "flows": self._extractor.evicted_flows,
            "window events": self._extractor.forgotten_events,
        }
        return Health(self._problem, dropped)

    def close(self) -> None:
        if self._ring:
            self._ring.close()
        self._ring = None

    def _open(self) -> None:
        if not hasattr(socket, "AF_PACKET"):
            self._problem = "live capture needs Linux; use `covey detect` on a capture file"
            return
        try:
            self._ring, self._problem = Ring(self._interface), ""
        except OSError as error:
            self._problem = _explain(error, self._interface)
        self._dialled.restart()

    def _wait(self) -> None:
        """Until the next tick, which is when looks fall, or until a batch is ready."""
        ring = self._ring
        if ring and ring.behind:
            return
        if ring and not ring.holds(1) and not self._extractor.table.awaits_looks():
            ring.wait(_LONGEST_WAIT_SECONDS)
            return
        pause = self._extractor.clock.until_tick(monotonic_stamp() - _SETTLING) / SECOND
        end = time.monotonic() + pause
        while (left := end - time.monotonic()) > 0 and not (ring and ring.holds(_BATCH)):
            time.sleep(min(left, _NAP_SECONDS) if ring else left)

    def _capture(self) -> Iterator[Looks]:
        now = monotonic_stamp() - _SETTLING
        if not (ring := self._ring):
            self._open()
        elif ring.holds(1):
            frames, sent_here, lost = ring.take(_BATCH)
            self._lost_packets += lost
            packets, rows = decode(frames)
            del frames
            yield from self._extractor.add(
                packets.take(~self._dialled.marks(packets, sent_here[rows]))
            )
            if ring.behind:  # Time must not pass the packets that are still in the ring.
                return
        else:
            try:
                ring.check()
            except OSError:
                self.close()
                self._open()
        yield from self._extractor.wait_until(now)
