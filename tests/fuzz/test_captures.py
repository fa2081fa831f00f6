"""Capture files, and the frames in them, through to the rows that `covey flows` prints."""

import gzip
import io
import struct

import pytest

from covey_device.sources.network.files import is_capture, read_flows
from covey_device.sources.network.rows import write_flows
from tests.fuzz.harness import damage_bytes, fuzz
from tests.network import wire
from tests.network.wire import ACK, CLIENT, CLIENT6, SERVER, SERVER6, START, SYN

_EXTENDED = b"\x2c\0" + bytes(6) + b"\x11\0\0\1\0\0\0\7" + wire.datagram(5000, 53, 8)
PACKETS = [
    wire.tcp(CLIENT, 40000, SERVER, 80, SYN),
    wire.tcp(SERVER6, 80, CLIENT6, 40000, ACK, 9),
    wire.udp(CLIENT, 1, SERVER, 2, 8, identifier=5, fragment=0x2000, options=bytes(4)),
    wire.udp(CLIENT, 1, SERVER, 2, 8, identifier=5, fragment=2),
    wire.ip(CLIENT6, SERVER6, 0, _EXTENDED),
    wire.icmp(CLIENT, SERVER, 8),
    wire.arp(2, 7, CLIENT, SERVER),
]
TALK = list(enumerate(PACKETS))
FRAME = wire.ethernet(PACKETS[0])
SECTIONS = b"".join(
    [
        wire.section() + wire.interface(resolution=9) + wire.interface(101, resolution=0x8A),
        wire.packet_block(FRAME, START * 10**9) + wire.block(5, bytes(12)),
        wire.packet_block(PACKETS[1], START * 1024, number=1),
        wire.block(3, struct.pack("<I", len(FRAME)) + FRAME),
        wire.section(">") + wire.interface(1, ">", resolution=3, offset=START),
        wire.block(2, struct.pack(">HH4I", 0, 0, 0, 9, len(FRAME), len(FRAME)) + FRAME, ">"),
    ]
)
FILES = {
    "pcap": [wire.capture(TALK), wire.capture(TALK, order=">", nano=True, snap=40)],
    "pcapng": [wire.pcapng(TALK), SECTIONS],
    "gzip": [gzip.compress(content, mtime=0) for content in (wire.capture(TALK), SECTIONS)],
}
LINKS = {
    0: lambda packet: b"\2\0\0\0" + packet,
    1: lambda packet: wire.ethernet(packet, b"\x81\0\0\1" * 2),
    101: lambda packet: packet,
    113: lambda packet: bytes(14) + wire.ether_type(packet) + packet,
    276: lambda packet: wire.ether_type(packet) + bytes(18) + packet,
}


@pytest.fixture
def flows(tmp_path):
    def print_flows(content):
        (path := tmp_path / "capture").write_bytes(content)
        is_capture(path)
        write_flows(read_flows(path, len), printed := io.BytesIO())
        assert b"-" not in printed.getvalue()

    return print_flows


@pytest.mark.parametrize("form", FILES)
def test_a_damaged_file_is_read_or_refused(flows, form):
    outcomes = fuzz(flows, FILES[form], cases=40)
    assert outcomes["parsed"] and outcomes["refused"]


def test_no_frame_makes_a_file_unreadable(flows):
    def damage_frames(_, rng):
        link = rng.choice(list(LINKS))
        frames = [damage_bytes(LINKS[link](rng.choice(PACKETS)), rng) for _ in range(100)]
        times = sorted(rng.uniform(0, rng.choice([1, 1000])) for _ in frames)
        return wire.pcap(zip(times, frames, strict=True), link, snap=rng.choice([30, 60, 9999]))

    assert not fuzz(flows, FILES["pcap"], cases=20, damage=damage_frames)["refused"]
