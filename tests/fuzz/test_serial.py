"""What comes down a wire, or lies in a flight log: MAVLink, NMEA, sensors' lines and barcodes.

Checksums are made right again after most damage, or it would stop at the first check.
"""

import contextlib
import gzip
from collections import Counter

import msgspec
import numpy as np
import pytest

from covey_device.cart.scanner import Barcodes
from covey_device.sources.flight.files import is_flight_log, read_flight_log
from covey_device.sources.flight.frames import Framer
from covey_device.sources.flight.mavlink import MavlinkMonitor
from covey_device.sources.flight.nmea import NmeaMonitor
from covey_device.sources.flight.requests import Requester
from covey_device.sources.flight.settings import FlightSettings
from covey_device.sources.sensor.lines import LineSplitter
from covey_device.sources.sensor.parser import LineParser, RefusedLineError
from covey_device.sources.sensor.settings import SensorSettings
from covey_models.baskets.record import code_number
from tests.flight.test_sensor import TASK
from tests.flight.vehicle import Vehicle, mavlink, sentence, stream, tlog
from tests.fuzz.harness import damage_bytes, fuzz

FLIGHTS = [
    Vehicle(seconds=4, ground=1, **kind).frames()
    for kind in ({"version": 1}, {"px4": True}, {"signed": True})
]
SENTENCES = [
    body.format(f"12000{second}.00").encode()
    for second in range(4)
    for body in (
        "GNRMC,{},A,4724.0000,N,00830.0000,E,1.5,84.4,310127,,,A",
        "GNGGA,{},4724.0000,N,00830.0000,E,1,08,0.9,545.4,M,46.9,M,,",
        "GNGNS,{},4724.0000,N,00830.0000,E,AANN,08,0.9,545.4,46.9,,",
        "GNGLL,4724.0000,N,00830.0000,E,{},A,A",
        "GNVTG,84.4,T,,M,1.5,N,2.8,K,A",
        "GNGSA,A,3,04,05,,,,,,,,,,,2.5,1.3,2.1",
    )
]
NMEA = b"".join(sentence(body.decode()) for body in SENTENCES)
LINES = [
    b"heat (C),air.pressure,state\r\n21.5,1013,idle\r\n",
    b'21,5;"1.013,2";busy\n',
    b"\x1b[32mheat=21.5 air.pressure: 0x3f5 state=idle\n",
    b'{"heat": 21.5, "air": {"pressure": "1013"}, "state": "idle", "more": [1]}\n',
]


def check(observations):
    assert not np.isinf(observations.values).any() and np.isfinite(observations.times).all()
    for finding in observations.findings:
        assert b"null" not in msgspec.json.encode(finding) and finding.note.isprintable()


def pieces(data):
    size = 1 + len(data) % 500
    return (data[start : start + size] for start in range(0, len(data), size))


def damage_messages(sample, rng):
    frames = []
    for frame in Framer(Counter()).feed(sample):
        if frame.layout:
            payload = (
                frame.payload if rng.random() < 0.7 else damage_bytes(frame.payload, rng)[:255]
            )
            sender = frame.sender if rng.random() < 0.9 else rng.randbytes(2)
            head = bytes([len(payload), 0, 0, frame.sequence, *sender, frame.layout.number, 0, 0])
            checksum = mavlink.x25crc(head + payload + bytes([frame.layout.crc_extra])).crc
            frames.append(b"\xfd" + head + payload + checksum.to_bytes(2, "little"))
    return b"".join(frames)


def damage_sentences(_, rng):
    bodies = (body if rng.random() < 0.6 else damage_bytes(body, rng) for body in SENTENCES)
    return b"".join(sentence(body.decode("ascii", "ignore")) for body in bodies)


@pytest.mark.parametrize("damage", [damage_bytes, damage_messages])
def test_mavlink(damage):
    def listen(data):
        requester = Requester(monitor := MavlinkMonitor(FlightSettings()), 97)
        for piece in pieces(data):
            monitor.feed(piece)
            requester.requests(0)
        monitor.feed(b"", last=True)
        monitor.problem()
        check(monitor.readings.take())

    fuzz(listen, list(map(stream, FLIGHTS)), cases=30, damage=damage, own=())


@pytest.mark.parametrize("damage", [damage_bytes, damage_sentences])
def test_nmea(damage):
    def listen(data):
        monitor = NmeaMonitor(own_times=len(data) % 2 == 0)
        for piece in pieces(data):
            monitor.feed(piece)
        monitor.feed(b"", last=True)
        check(monitor.readings.take())

    fuzz(listen, [NMEA], cases=60, damage=damage, own=())


def test_flight_logs(tmp_path):
    def read(content):
        (path := tmp_path / "log").write_bytes(content)
        is_flight_log(path)
        for observations in read_flight_log(path, len):
            check(observations)

    logs = [tlog(FLIGHTS[0]), NMEA]
    outcomes = fuzz(read, [*logs, *(gzip.compress(log, mtime=0) for log in logs)], cases=40)
    assert outcomes["parsed"] and outcomes["refused"]


def test_sensor_lines():
    def listen(data):
        parser = LineParser(SensorSettings("/dev/null", "pump"), TASK)
        for line in LineSplitter(Counter()).feed(data + b"\n"):
            with contextlib.suppress(RefusedLineError):
                record = parser.parse(line, maybe_partial=len(data) % 4 == 0)
                assert record is None or len(record) == len(TASK.columns)

    fuzz(listen, [*LINES, b"".join(LINES)], cases=300, own=())


def test_barcodes():
    def scan(data):
        barcodes = Barcodes()
        for piece in (*pieces(data), b""):
            for code in barcodes.feed(piece):
                assert code[0] > " " < code[-1] and np.isfinite(code_number(code))

    fuzz(scan, [b"\x02]E04006381333931\x03", b"0012345\r\nABC-1\r\n"], own=())
