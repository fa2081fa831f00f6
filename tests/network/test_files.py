import csv
import gzip
import io
import struct
import subprocess
import sys
import zlib

import pytest

from covey.demo.recorded import recordings
from covey_device.sources.network.files import is_capture, read_capture, read_flows, read_packets
from covey_device.sources.network.stream import Stream
from covey_models.errors import CoveyError
from tests.network import wire
from tests.network.tshark import covey_flows, tshark_flows
from tests.network.wire import ACK, CLIENT, CLIENT6, SERVER, SERVER6, START, SYN

TALK = [
    (0.0, wire.tcp(CLIENT, 40000, SERVER, 80, SYN)),
    (0.25, wire.tcp(SERVER, 80, CLIENT, 40000, SYN | ACK)),
    (0.5, wire.tcp(CLIENT, 40000, SERVER, 80, ACK, 300)),
    (1.125, wire.udp(CLIENT6, 5000, SERVER6, 53, 31)),
    (1.5, wire.arp(1, 7, CLIENT, SERVER)),
]
FORMS = {
    "big-endian": wire.capture(TALK, order=">"),
    "nanoseconds": wire.capture(TALK, nano=True),
    "big-endian nanoseconds": wire.capture(TALK, order=">", nano=True),
    "snap length": wire.capture(TALK, snap=64),
    "pcapng": wire.pcapng(TALK),
    "big-endian pcapng": wire.pcapng(TALK, ">"),
    "gzip": gzip.compress(wire.capture(TALK)),
    "gzip in members": b"".join(gzip.compress(bytes([byte])) for byte in wire.pcapng(TALK)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_capture_gives_the_same_flows(read, form):
    expected = read(wire.capture(TALK))
    assert [(row["packets"], row["bytes"]) for row in expected] == [(3, 474), (1, 93), (1, 42)]
    assert read(FORMS[form]) == expected
    assert is_capture(read.path)
    assert not read.warnings


def test_sections_and_interfaces_keep_their_own_order_link_and_clock(read):
    packet = wire.udp(CLIENT, 1, SERVER, 2)
    frame = wire.ethernet(packet)
    old_header = struct.pack(">HH4I", 0, 9, 0, 4000, len(packet), len(packet))
    content = b"".join(
        [
            wire.section() + wire.interface(resolution=9) + wire.interface(105),
            wire.packet_block(frame, START * 10**9),
            wire.interface(101, resolution=0x80 | 10) + wire.block(5, bytes(12)),
            wire.packet_block(packet, (START + 1) * 1024 + 512, number=2),
            wire.block(3, struct.pack("<I", len(frame)) + frame),
            wire.section(">") + wire.interface(101, ">", resolution=3, offset=START),
            wire.block(2, old_header + packet, ">"),
        ]
    )
    (row,) = read(content)
    assert (row["packets"], row["bytes"], row["duration_ms"], row["time"]) == (4, 140, 4000, 4)


@pytest.mark.parametrize("write", [wire.capture, wire.pcapng])
def test_a_truncated_file_gives_its_whole_packets_and_a_message(read, write):
    content, boundaries = write(TALK), [len(write(TALK[:n])) for n in range(len(TALK) + 1)]
    for size in (5, *(end + step for end in boundaries for step in (-1, 0, 1, 13))):
        if size <= len(content):
            whole = sum(end <= size for end in boundaries[1:])
            assert sum(row["packets"] for row in read(content[:size])) == whole
            assert any("truncated" in said for said in read.warnings) == (size not in boundaries)


def test_a_truncated_gzip_file_loses_nothing_that_can_be_unpacked(read):
    packer = zlib.compressobj(wbits=31)
    rows = read(packer.compress(wire.capture(TALK)) + packer.flush(zlib.Z_SYNC_FLUSH))
    assert sum(row["packets"] for row in rows) == len(TALK)
    assert "truncated; read its 5 whole packets" in read.warnings[0]


@pytest.mark.parametrize("write", [wire.capture, wire.pcapng])
def test_packets_that_straddle_blocks_of_the_file_are_read(read, write):
    packet = wire.udp(CLIENT, 1, SERVER, 2, 333)
    (row,) = read(write([(n / 1000, packet) for n in range(12_000)]))
    assert (row["packets"], row["bytes"]) == (12_000, 12_000 * 375)


@pytest.mark.parametrize(
    ("write", "damage"),
    [
        (wire.capture, b"\xff" * 40),
        (wire.pcapng, b"\xff" * 40),
        (wire.pcapng, wire.packet_block(b"", 0, number=1)),
        (wire.pcapng, wire.packet_block(b"", 0)[:-4] + bytes(4)),
        (wire.pcapng, wire.section()[:12] + b"\2" + wire.section()[13:]),
    ],
    ids=["pcap", "block", "interface", "closing length", "version"],
)
def test_flows_before_the_damage_come_ahead_of_the_error(read, write, damage):
    expected = read(write(TALK))
    read.path.write_bytes(write(TALK) + damage)
    flows = read_flows(read.path, print)
    assert wire.rows_of([next(flows)]) == expected
    with pytest.raises(CoveyError, match="damaged"):
        next(flows)


def test_other_blocks_between_packets_do_not_split_a_batch(read):
    packet = wire.packet_block(wire.ethernet(TALK[0][1]), 0)
    read.path.write_bytes(NG_START + (packet + wire.block(4, bytes(4)) + wire.interface()) * 500)
    assert [packets.size for packets in read_packets(read.path, print)] == [500]


def test_sections_of_either_order_may_straddle_blocks_of_the_file(read, monkeypatch):
    content = wire.pcapng(TALK) + wire.pcapng(TALK, ">") + wire.pcapng(TALK)
    expected = read(content)
    for size in (1, 5, 12):
        monkeypatch.setattr(Stream.refill, "__defaults__", (size,))
        assert read(content) == expected and not read.warnings


def test_a_large_table_gives_each_flow_once(read):
    sent = [(n / 1e4, wire.udp(CLIENT, n % 17_000, SERVER, 2)) for n in range(34_000)]
    rows = read(wire.capture(sent), max_flows=1 << 15)
    assert [(row["ends"][1], row["packets"]) for row in rows] == [(n, 2) for n in range(17_000)]


def test_counts_agree_with_tshark_on_real_traffic_that_is_cut_short(tmp_path):
    (capture, _), said = recordings("test")[0], []
    (cut := tmp_path / "cut.pcap").write_bytes(gzip.decompress(capture.read_bytes())[:-5])
    flows = covey_flows(cut, said.append)
    assert flows == tshark_flows(cut, said.append)
    assert {key[0] for key, _, _ in flows} == {"tcp", "udp", "icmp", "icmpv6", "arp"}
    assert ["truncated" in message for message in said] == [True, True]


NG_START = wire.section() + wire.interface()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (wire.pcap([], link=105), r"link type 105 \(IEEE 802.11\) is not supported"),
        (wire.pcap([], link=4000), "link type 4000 is not supported"),
        (wire.section() + wire.interface(9) + wire.packet_block(b"", 0), r"9 \(PPP\)"),
        (wire.pcap([]) + struct.pack("<4I", 0, 0, 2**32 - 1, 0), "claims 4,294,967,295 bytes"),
        (NG_START + struct.pack("<3I", 6, 2**31, 0), "claims 2,147,483,648 bytes"),
        (wire.pcap([]).replace(b"\2\0\4", b"\3\0\4"), "pcap version 3"),
        (NG_START + wire.block(5, bytes(12))[:-4] + bytes(4), "two ends differ"),
        (NG_START + bytes(40), "claims 0 bytes"),
        (NG_START + wire.packet_block(b"", 0, number=1), "not described"),
        (NG_START + wire.block(6, struct.pack("<5I", 0, 0, 0, 99, 99)), "longer than its block"),
        (wire.section() + wire.interface(resolution=99), "impossible clock"),
        (wire.section() + wire.interface() * 4097, "over 4,096 interfaces"),
        (gzip.compress(wire.capture(TALK))[:-8] + bytes(8), "gzip data is damaged"),
        (b"a,b\n1,2\n", "not a pcap or pcapng"),
        (b"", "not a pcap or pcapng"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(CoveyError, match=f"capture.txt: .*{message}"):
        read(content)


@pytest.mark.parametrize("content", [b"", b"a,b\n", gzip.compress(b"a,b\n"), b"\x1f\x8b" * 20])
def test_other_files_are_not_captures(tmp_path, content):
    (tmp_path / "flows.pcap").write_bytes(content)
    assert not is_capture(tmp_path / "flows.pcap")


def test_the_command_prints_what_detection_reads(read):
    expected = read(wire.capture(TALK) + b"cut")
    command = [sys.executable, "-m", "covey", "flows", read.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "truncated" in done.stderr
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [list(row.values())[:8] for row in rows] == [
        [f"{START}.500000", CLIENT, "40000", SERVER, "80", "tcp", "3", "474"],
        [f"{START + 1}.125000", CLIENT6, "5000", SERVER6, "53", "udp", "1", "93"],
        [f"{START + 1}.500000", CLIENT, "0", SERVER, "0", "arp", "1", "42"],
    ]
    (observations,) = read_capture(read.path, print)
    assert len(observations) == len(expected)
    printed = [[float(row[name]) for row in rows] for name in wire.COLUMNS]
    assert printed == observations.values.tolist()


def test_the_command_refuses_in_one_line(tmp_path):
    (tmp_path / "radio").write_bytes(wire.pcap([], link=127))
    command = [sys.executable, "-m", "covey", "flows", tmp_path / "radio"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "radiotap" in done.stderr
