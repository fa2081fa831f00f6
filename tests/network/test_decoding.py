import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_device.sources.network.decoding import decode
from covey_device.sources.network.frames import Frames
from covey_device.sources.network.packets import Role
from tests.network import wire
from tests.network.wire import ACK, CLIENT, CLIENT6, FIN, PSH, RST, SERVER, SERVER6, SYN, URG

VLAN, OUTER_VLAN = b"\x81\x00\x00\x05", b"\x88\xa8\x00\x06"
LINKS = {
    "ethernet": (1, wire.ethernet),
    "padded": (1, lambda packet: wire.ethernet(packet) + bytes(9)),
    "vlan": (1, lambda packet: wire.ethernet(packet, VLAN)),
    "two vlans": (1, lambda packet: wire.ethernet(packet, OUTER_VLAN + VLAN)),
    "cooked": (113, lambda packet: bytes(14) + wire.ether_type(packet) + packet),
    "cooked vlan": (113, lambda packet: bytes(14) + VLAN + wire.ether_type(packet) + packet),
    "cooked 2": (276, lambda packet: wire.ether_type(packet) + bytes(18) + packet),
    "raw": (101, bytes),
    "loopback": (0, lambda packet: b"\x02\0\0\0" + packet),
    "openbsd loopback": (108, lambda packet: b"\0\0\0\x02" + packet),
}
HOP_BY_HOP = bytes([44, 1]) + bytes(14)


def fragment6(offset, more, body):
    header = struct.pack(">BxHI", 17, offset | more, 77)
    return wire.ip(CLIENT6, SERVER6, 0, HOP_BY_HOP + header + body)


@pytest.mark.parametrize("name", LINKS)
def test_every_link_type_gives_the_same_features(read, name):
    link, wrap = LINKS[name]
    packets = [
        wire.udp(CLIENT, 9, SERVER, 53, 5, options=b"\x01" * 8),
        wire.tcp(CLIENT6, 9, SERVER6, 22, ACK, 70),
    ]
    expected = read(wire.capture(enumerate(packets)))
    assert [(row["ends"], row["mean_payload_sent"]) for row in expected] == [
        ((CLIENT, 9, SERVER, 53, 17), 5),
        ((CLIENT6, 9, SERVER6, 22, 6), 70),
    ]
    frames = list(map(wrap, packets))
    rows = read(wire.pcap(enumerate(frames), link))
    assert rows == [{**row, "bytes": len(f)} for row, f in zip(expected, frames, strict=True)]


@pytest.mark.parametrize(
    ("packet", "role"),
    [
        *(
            (wire.tcp(CLIENT, 1, SERVER, 2, flags), role)
            for flags, role in {
                SYN: Role.ASK,
                SYN | 0xC0: Role.ASK,
                SYN | ACK: Role.ACCEPT,
                RST | ACK: Role.REFUSE,
                ACK: Role.BARE,
                FIN | ACK: Role.CLOSE,
                **dict.fromkeys((0, FIN, FIN | PSH | URG, SYN | FIN), Role.ODD),
            }.items()
        ),
        (wire.tcp(CLIENT, 1, SERVER, 2, ACK, 1), Role.DATA),
        (wire.udp(CLIENT, 1, SERVER, 2), Role.BARE),
        (wire.icmp(CLIENT, SERVER, 8), Role.ASK),
        (wire.icmp(CLIENT, SERVER, 3), Role.REFUSE),
        (wire.icmp(CLIENT6, SERVER6, 129), Role.ACCEPT),
        (wire.icmp(CLIENT6, SERVER6, 135), Role.NOTICE),
        (wire.arp(2, 1, CLIENT, SERVER), Role.ACCEPT),
        (wire.arp(1, 1, CLIENT, CLIENT), Role.NOTICE),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_packet_has_its_role(read, packet, role):
    assert [row["opening"] for row in read(wire.capture([(0, packet)]))] == [role]


def test_fragments_join_the_flow_of_their_first(read):
    first, rest = wire.datagram(7, 9, 16), b"\xff" * 24
    packets = [
        wire.ip(CLIENT, SERVER, 17, first, identifier=5, fragment=0x2000),
        wire.ip(CLIENT, SERVER, 17, rest, identifier=6, fragment=3),
        wire.ip(CLIENT, SERVER, 17, rest, identifier=5, fragment=3),
        fragment6(0, 1, first),
        fragment6(24, 0, rest),
    ]
    rows = read(wire.capture(enumerate(packets)))
    assert [(row["ends"], row["packets"], row["mean_payload_sent"]) for row in rows] == [
        ((CLIENT, 7, SERVER, 9, 17), 2, 20),
        ((CLIENT, 0, SERVER, 0, 17), 1, 24),
        ((CLIENT6, 7, SERVER6, 9, 17), 2, 20),
    ]


def test_an_ipv6_length_of_zero_is_taken_from_the_wire_unless_nothing_follows(read):
    large = wire.tcp(CLIENT6, 1, SERVER6, 2, ACK, 9000)
    packets = [large[:4] + bytes(2) + large[6:], wire.ip(CLIENT6, SERVER6, 59, b"") + bytes(6)]
    rows = read(wire.capture(enumerate(packets)))
    assert [(row["ends"][3], row["mean_payload_sent"]) for row in rows] == [(2, 9000), (0, 0)]


def test_a_length_left_at_zero_by_offloading_is_taken_from_the_wire(read):
    packet = wire.tcp(CLIENT, 1, SERVER, 2, ACK, 9000)
    (row,) = read(wire.capture([(0, packet[:2] + bytes(2) + packet[4:])], snap=96))
    assert row["mean_payload_sent"] == 9000


@pytest.mark.parametrize(("tags", "extensions", "ports"), [(4, 8, [2]), (4, 9, [0]), (5, 0, [])])
def test_tags_and_extension_headers_are_followed_up_to_a_limit(read, tags, extensions, ports):
    body, protocol = wire.datagram(1, 2), 17
    for _ in range(extensions):
        body, protocol = bytes([protocol]) + bytes(7) + body, 60
    frame = wire.ethernet(wire.ip(CLIENT6, SERVER6, protocol, body), VLAN * tags)
    assert [row["ends"][3] for row in read(wire.pcap([(0, frame)]))] == ports


@pytest.mark.parametrize(("others", "port"), [(1023, 9), (1024, 0)])
def test_the_ports_of_only_so_many_split_datagrams_are_remembered(read, others, port):
    firsts = [
        wire.udp(CLIENT, 7, SERVER, 9 + bool(n), identifier=n, fragment=0x2000)
        for n in range(others + 1)
    ]
    last = wire.ip(CLIENT, SERVER, 17, bytes(8), fragment=1)
    rows = read(wire.capture([*((0, first) for first in firsts), (1, last)]))
    assert [row["ends"][3] for row in rows if row["time"] == 1] == [port]


def test_frames_that_are_not_understood_are_counted_aloud(read):
    cut = wire.ethernet(wire.udp(CLIENT, 1, SERVER, 2))[:30]
    assert not read(wire.pcap(enumerate([bytes(12) + b"\x88\xcc" + bytes(40), cut, b""])))
    assert "skipped 3 of 3 frames" in read.warnings[0]


SAMPLES = [
    wire.tcp(CLIENT, 1, SERVER, 2, SYN),
    wire.icmp(CLIENT, SERVER, 8),
    wire.arp(1, 1, CLIENT, SERVER),
    fragment6(0, 1, wire.datagram(7, 9)),
]


@given(
    st.sampled_from(list(LINKS.values())),
    st.sampled_from(SAMPLES),
    st.dictionaries(st.integers(0, 95), st.integers(0, 255), max_size=5),
)
def test_no_byte_past_a_frame_is_used(link, packet, changes):
    frame = bytes(changes.get(place, byte) for place, byte in enumerate(link[1](packet)))
    sizes = np.arange(len(frame) + 1)
    starts, same = sizes * 200, np.ones_like(sizes)

    def decoded(filler):
        buffer = b"".join(frame[:size].ljust(200, filler) for size in sizes)
        packets, rows = decode(
            Frames(buffer, starts, starts + sizes, same * 99, same, same * link[0])
        )
        return [field.tolist() for field in (*packets, rows)]

    assert decoded(b"\x00") == decoded(b"\x45") == decoded(b"\x81") == decoded(b"\xff")
