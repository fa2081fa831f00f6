"""From frames to packets, a batch at a time. No byte past a frame's end affects the result."""

import numpy as np

from covey_device.sources.network.frames import (
    ETHER_ARP,
    ETHER_IPV4,
    ETHER_IPV6,
    Frames,
    gather,
    strip_links,
)
from covey_device.sources.network.packets import ARP, ICMP, ICMPV6, SCTP, TCP, UDP, Packets, Role
from covey_models.arrays import Integers


def _layout(size: int, **fields: tuple[int, str]) -> np.dtype[np.void]:
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "offsets": offsets, "formats": formats, "itemsize": size})


_IPV4 = _layout(
    20,
    first=(0, "u1"),
    length=(2, ">u2"),
    identifier=(4, ">u2"),
    fragment=(6, ">u2"),
    protocol=(9, "u1"),
    source=(12, "<u4"),
    destination=(16, "<u4"),
)
_IPV6 = _layout(
    40,
    first=(0, "u1"),
    length=(4, ">u2"),
    protocol=(6, "u1"),
    source=(8, "2<i8"),
    destination=(24, "2<i8"),
)
_EXTENSION = _layout(
    8, protocol=(0, "u1"), length=(1, "u1"), fragment=(2, ">u2"), identifier=(4, ">u4")
)
_ARP = _layout(
    28,
    kind=(2, ">u4"),
    operation=(6, ">u2"),
    claimant=(6, ">u8"),
    source=(14, "<u4"),
    destination=(24, "<u4"),
)
_TRANSPORT = _layout(
    14,
    type=(0, "u1"),
    source=(0, ">u2"),
    destination=(2, ">u2"),
    offset=(12, "u1"),
    flags=(13, "u1"),
)
# IPv4 over hardware addresses of six bytes.
_USUAL_ARP = 0x0800_06_04
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _OPTIONS = 0, 43, 44, 60
_IS_EXTENSION = np.isin(np.arange(256), (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _OPTIONS))
_NO_NEXT_HEADER = 59
_MOST_EXTENSIONS = 8


def _tcp_role(flags: int) -> Role:
    fin, syn, reset, ack = (flags & bit for bit in (0x01, 0x02, 0x04, 0x10))
    if syn:
        return Role.ODD if fin or reset else Role.ACCEPT if ack else Role.ASK
    if reset:
        return Role.REFUSE
    return Role.ODD if not ack else Role.CLOSE if fin else Role.BARE


# By protocol, then by TCP's flags or ICMP's type.
_ROLES = np.full((256, 256), Role.BARE, np.uint8)
_ROLES[TCP] = [_tcp_role(flags) for flags in range(256)]
_ROLES[[ICMP, ICMPV6]] = Role.NOTICE
_ROLES[ICMP, [8, 13, 15, 17]] = _ROLES[ICMPV6, 128] = Role.ASK
_ROLES[ICMP, [0, 14, 16, 18]] = _ROLES[ICMPV6, 129] = Role.ACCEPT
_ROLES[ICMP, 3] = _ROLES[ICMPV6, 1] = Role.REFUSE
_HAS_PORTS = np.isin(np.arange(ARP + 1), (TCP, UDP, SCTP))
_HEADER_BYTES = np.zeros(ARP + 1, np.int64)
_HEADER_BYTES[[UDP, ICMP, ICMPV6, SCTP]] = 8, 8, 8, 12


def _mapped(addresses: Integers) -> Integers:
    """The second word of ::ffff:a.b.c.d."""
    return addresses.astype(np.int64) << 32 | 0xFFFF_0000


class _Decoder:
    """Each step moves `places` past a header, and leaves in `lengths` how many bytes follow it."""

    def __init__(self, frames: Frames) -> None:
        self.buffer, self.ends, count = frames.buffer, frames.ends, len(frames.ends)
        self.kinds, self.places = strip_links(frames)
        self.room = self.ends - self.places
        self.lengths = frames.wire - (self.places - frames.starts)
        self.understood = np.zeros(count, np.bool_)
        addresses, others = np.zeros((2, count, 2), np.int64), np.zeros((7, count), np.int64)
        self.packets = Packets(frames.times, frames.wire, *addresses, *others)

    def _rows(self, kind: int, least: int) -> Integers | slice:
        chosen = (self.kinds == kind) & (self.room >= least)
        return slice(None) if chosen.all() else np.flatnonzero(chosen)

    def _pass(self, rows: Integers | slice, header: Integers | int, stated: Integers) -> None:
        # The stated length is zero where a card segments for its host, and over 64 KiB.
        on_wire = self.lengths[rows]
        self.lengths[rows] = np.where(stated > 0, np.minimum(stated, on_wire), on_wire) - header
        self.places[rows] += header

    def ipv4(self) -> None:
        rows, packets = self._rows(ETHER_IPV4, _IPV4.itemsize), self.packets
        headers = gather(self.buffer, self.places[rows], _IPV4)
        first, fragment = headers["first"].astype(np.int64), headers["fragment"] & 0x3FFF
        self.understood[rows] = (first >= 0x45) & (first <= 0x4F)
        packets.sources[rows, 1] = _mapped(headers["source"])
        packets.destinations[rows, 1] = _mapped(headers["destination"])
        packets.protocols[rows] = headers["protocol"]
        if fragment.any():
            signs = np.where(fragment & 0x1FFF, -1, fragment > 0)
            packets.fragments[rows] = signs * (headers["identifier"].astype(np.int64) + 1)
        self._pass(rows, (first & 15) * 4, headers["length"].astype(np.int64))

    def ipv6(self) -> None:
        rows, packets = self._rows(ETHER_IPV6, _IPV6.itemsize), self.packets
        headers = gather(self.buffer, self.places[rows], _IPV6)
        self.understood[rows] = headers["first"] >> 4 == 6
        packets.sources[rows], packets.destinations[rows] = (
            headers["source"],
            headers["destination"],
        )
        packets.protocols[rows] = headers["protocol"]
        length = headers["length"].astype(np.int64)
        unstated = (length == 0) & (headers["protocol"] != _NO_NEXT_HEADER)
        self._pass(rows, _IPV6.itemsize, np.where(unstated, 0, length + _IPV6.itemsize))
        rows = np.arange(len(self.ends))[rows]
        for _ in range(_MOST_EXTENSIONS):
            whole = self.places[rows] + _EXTENSION.itemsize <= self.ends[rows]
            rows = rows[_IS_EXTENSION[packets.protocols[rows]] & whole]
            rows = rows[packets.fragments[rows] >= 0]
            if not len(rows):
                break
            headers = gather(self.buffer, self.places[rows], _EXTENSION)
            split = packets.protocols[rows] == _FRAGMENT
            signs = np.where(headers["fragment"] >> 3, -1, 1)
            identifiers = signs * (headers["identifier"].astype(np.int64) + 1)
            packets.fragments[rows[split]] = identifiers[split]
            packets.protocols[rows] = headers["protocol"]
            sizes = np.where(split, 8, 8 + 8 * headers["length"].astype(np.int64))
            self._pass(rows, sizes, self.lengths[rows])

    def transport(self) -> None:
        packets, protocols = self.packets, self.packets.protocols
        headers = gather(self.buffer, np.minimum(self.places, self.ends), _TRANSPORT)
        room = np.minimum(self.ends - self.places, self.lengths) * (packets.fragments >= 0)
        ported, tcp = _HAS_PORTS[protocols] & (room >= 4), protocols == TCP
        np.multiply(headers["source"], ported, out=packets.source_ports)
        np.multiply(headers["destination"], ported, out=packets.destination_ports)
        readable = room >= np.where(tcp, _TRANSPORT.itemsize, np.sign(_HEADER_BYTES[protocols]))
        sizes = np.where(tcp, (headers["offset"] >> 4) * 4, _HEADER_BYTES[protocols])
        np.maximum(self.lengths - sizes * readable, 0, out=packets.payloads)
        roles = _ROLES.take(protocols * 256 + np.where(tcp, headers["flags"], headers["type"]))
        roles[(roles == Role.BARE) & (packets.payloads > 0)] = Role.DATA
        packets.roles[:] = np.where(readable, roles, Role.NOTICE)

    def arp(self) -> None:
        rows, packets = self._rows(ETHER_ARP, _ARP.itemsize), self.packets
        headers = gather(self.buffer, self.places[rows], _ARP)
        self.understood[rows] = headers["kind"] == _USUAL_ARP
        packets.sources[rows, 1] = _mapped(headers["source"])
        packets.destinations[rows, 1] = _mapped(headers["destination"])
        packets.protocols[rows], packets.payloads[rows] = ARP, 0
        packets.claimants[rows] = headers["claimant"] & 0xFFFF_FFFF_FFFF
        asks = np.where(headers["source"] == headers["destination"], Role.NOTICE, Role.ASK)
        packets.roles[rows] = np.where(headers["operation"] == 2, Role.ACCEPT, asks)


def decode(frames: Frames) -> tuple[Packets, Integers]:
    """The IP and ARP packets, and which of the frames they are."""
    decoder = _Decoder(frames)
    decoder.ipv4()
    if ETHER_IPV6 in decoder.kinds:
        decoder.ipv6()
    decoder.transport()
    if ETHER_ARP in decoder.kinds:
        decoder.arp()
    rows = np.flatnonzero(decoder.understood)
    return decoder.packets if len(rows) == len(frames.ends) else decoder.packets.take(rows), rows
