"""The pcapng format (draft-ietf-opsawg-pcapng): sections of blocks, each with its own length."""

import struct
from collections.abc import Iterator

import numpy as np

from covey_device.sources.network.frames import (
    SECOND,
    Frames,
    gather,
    is_supported,
    require_supported,
)
from covey_device.sources.network.stream import BATCH_FRAMES, MAX_RECORD_BYTES, Stream, damaged

MAGIC = b"\n\r\r\n"

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_PACKETS = (_PACKET, _SIMPLE_PACKET, _OLD_PACKET)
_SHORTEST = {_SECTION: 28, _INTERFACE: 20, _OLD_PACKET: 32, _SIMPLE_PACKET: 16, _PACKET: 32}
_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_RESOLUTION, _OFFSET = 9, 14
_WORDS = ("kind", "length", "interface", "high", "low", "kept", "wire")
_MOST_INTERFACES = 4096
_MAJOR_VERSION = 1
_LATEST_SECOND = 1 << 36
_UNEQUAL = "the lengths at a block's two ends differ"


class _Section:
    """Once it has `begun`, a section header is the next one's."""

    def __init__(self, order: str, *, begun: bool = False) -> None:
        self.order = order
        self._block_at = struct.Struct(f"{order}II").unpack_from
        self._layout = np.dtype([(name, f"{order}u4") for name in _WORDS])
        # For each interface: link type, snap length, time units in a second, offset in seconds.
        self._interfaces: list[tuple[int, int, int, int]] = []
        self._latest_time, self._begun = 0, begun

    def walk(self, buffer: bytes, place: int, size: int, packets: list[int]) -> int:
        """Notes where packets lie, until a batch is full or the section or the bytes end."""
        block_at = self._block_at
        for _ in range(BATCH_FRAMES):
            kind, length = block_at(buffer, place)
            # The only work done for each packet in Python.
            if kind in _PACKETS and place + length <= size and length >= 16 and not length & 3:
                packets.append(place)
            elif place + 12 > size or (kind == _SECTION and self._begun):
                break
            elif not _SHORTEST.get(kind, 12) <= length <= MAX_RECORD_BYTES or length & 3:
                raise damaged(f"a block claims {length:,} bytes")
            elif place + length > size:
                break
            elif buffer[place + 4 : place + 8] != buffer[place + length - 4 : place + length]:
                raise damaged(_UNEQUAL)
            else:
                self._begun = True
                if kind == _INTERFACE:
                    self._add_interface(buffer[place : place + length])
            place += length
        return place

    def _add_interface(self, block: bytes) -> None:
        if len(self._interfaces) == _MOST_INTERFACES:
            raise damaged(f"a section has over {_MOST_INTERFACES:,} interfaces")
        link, snap = struct.unpack_from(f"{self.order}H2xI", block, 8)
        units, offset, place = SECOND, 0, 16
        while place + 8 <= len(block):
            code, length = struct.unpack_from(f"{self.order}HH", block, place)
            value = block[place + 4 : place + 4 + length]
            if not code:
                break
            if code == _RESOLUTION and value:
                units = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
            elif code == _OFFSET and len(value) == 8:
                (offset,) = struct.unpack(f"{self.order}q", value)
            place += 4 + length + -length % 4
        if units >= 2**63 or abs(offset) > _LATEST_SECOND:
            raise damaged("an interface has an impossible clock")
        self._interfaces.append((link, snap or MAX_RECORD_BYTES, units, offset))

    def frames(self, buffer: bytes, places: list[int]) -> Iterator[Frames]:
        """One batch at most: the packets before the first bad one, which is then refused."""
        if not places:
            return
        starts = np.array(places, np.int64)
        blocks = gather(buffer, starts, self._layout)
        kind, length, interface, kept, wire = (
            blocks[name].astype(np.int64)
            for name in ("kind", "length", "interface", "kept", "wire")
        )
        old, simple = kind == _OLD_PACKET, kind == _SIMPLE_PACKET
        interface[old] = gather(buffer, starts[old] + 8, f"{self.order}u2")
        wire[simple], interface[simple] = interface[simple], 0
        described = np.array([*self._interfaces, (0, 0, 1, 0)]).T
        links, snaps, units, offsets = described.take(interface, axis=1, mode="clip")
        header = np.where(simple, 12, 28)
        kept[simple] = np.minimum(wire, snaps)[simple]
        faults = {
            _UNEQUAL: gather(buffer, starts + length - 4, f"{self.order}u4") != length,
            "a packet names an interface that is not described": interface >= len(self._interfaces),
            "a packet is longer than its block": header + kept + 4 > length,
        }
        if (bad := np.logical_or.reduce([*faults.values(), ~is_supported(links)])).any():
            first = int(bad.argmax())
            yield from self.frames(buffer, places[:first])
            for cause in (cause for cause, marks in faults.items() if marks[first]):
                raise damaged(cause)
            require_supported(int(links[first]))
        counts = blocks["high"].astype(np.uint64) << np.uint64(32) | blocks["low"]
        seconds, rest = np.divmod(counts, units.astype(np.uint64))
        times = (np.minimum(seconds, _LATEST_SECOND).astype(np.int64) + offsets) * SECOND
        times += (rest * float(SECOND) / units).astype(np.int64)
        # A simple block has no time, so it takes that of the packet before.
        timed = np.maximum.accumulate(np.where(simple, 0, np.arange(1, len(times) + 1)))
        times = np.append(self._latest_time, times)[timed]
        self._latest_time = int(times[-1])
        starts += header
        yield Frames(buffer, starts, starts + kept, np.maximum(wire, kept), times, links)


def _begin_section(buffer: bytes, place: int) -> _Section:
    if not (order := _ORDERS.get(buffer[place + 8 : place + 12])):
        raise damaged("a section has no byte-order mark")
    if (major := struct.unpack_from(f"{order}H", buffer, place + 12)[0]) != _MAJOR_VERSION:
        raise damaged(f"a section claims pcapng version {major}")
    return _Section(order)


def read_pcapng(stream: Stream) -> Iterator[Frames]:
    section, place = _Section("<", begun=True), 0
    while True:
        buffer, size = stream.buffer, stream.size
        if place + _SHORTEST[_SECTION] <= size and buffer.startswith(MAGIC, place):
            section = _begin_section(buffer, place)
        first, places = place, list[int]()
        try:
            place = section.walk(buffer, place, size, places)
        finally:  # The packets that come before any damage are sound.
            yield from section.frames(buffer, places)
        if place == first:
            if not stream.refill(place):
                return
            place = 0
