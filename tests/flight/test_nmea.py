import calendar
import math
import random
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_device.sources.flight.nmea import UNREADABLE, NmeaMonitor
from tests.flight.cable import Heard
from tests.flight.vehicle import METRES_A_DEGREE, sentence

# Ten seconds before a new year.
START = calendar.timegm((2023, 12, 31, 23, 59, 50))
SPEED = 20


def epoch(at, *, off=0, late=0, talker="GN", kinds=("RMC", "GGA"), fix=True):
    """A receiver that heads south at SPEED, `off` metres from its track."""
    moment = time.gmtime(START + at + late)
    clock = time.strftime("%H%M%S", moment) + f"{at % 1:.2f}"[1:]
    minutes = 10 + 60 * (SPEED * at + off) / METRES_A_DEGREE
    place = f"33{minutes:08.5f},S,07040.00000,W" if fix else ",,,"
    valid, date = "A" if fix else "V", time.strftime("%d%m%y", moment)
    bodies = {
        "RMC": f"{clock},{valid},{place},{SPEED * 3600 / 1852:.3f},180,{date},,,A",
        "GGA": f"{clock},{place},{int(fix)},09,1.10,520.0,M,30.0,M,,",
        "GNS": f"{clock},{place},AN,09,1.10,520.0,30.0,,",
        "GLL": f"{place},{clock},{valid},A",
    }
    return b"".join(sentence(f"{talker}{kind},{bodies[kind]}") for kind in kinds)


def hear(data, size=1 << 20):
    monitor = NmeaMonitor(own_times=True)
    for at in range(0, len(data), size):
        monitor.feed(data[at : at + size])
    monitor.feed(b"", last=True)
    return Heard([monitor.readings.take()])


def drive(seconds=20, rate=1, **options):
    return b"".join(epoch(tick / rate, **options) for tick in range(seconds * rate))


@pytest.mark.parametrize("rate", [1, 5, 10])
@pytest.mark.parametrize("talker", ["GP", "GN"])
def test_a_record_each_second_across_midnight(rate, talker):
    heard = hear(drive(rate=rate, talker=talker))
    assert heard.times.tolist() == list(range(START, START + 20)) and not heard.findings
    assert heard.values[:3, -1].tolist() == [3, 9, 1.1]
    assert heard["gps_step_error"][1:].max() < 0.05


@pytest.mark.parametrize("kinds", [("GGA",), ("RMC",), ("GNS",), ("GLL",), ("GGA", "RMC", "GLL")])
def test_any_sentence_with_a_position_shows_a_jump(kinds):
    assert not hear(drive(kinds=kinds)).findings
    heard = hear(drive(kinds=kinds) + epoch(20, off=400, kinds=kinds))
    assert (len(heard), heard.kinds) == (21, {"gps-jump"})


@pytest.mark.parametrize("late", [-86_400 * 400, 3600])
def test_a_jump_is_found_though_the_time_jumps_with_it(late, cable, listen):
    spoofed = drive() + epoch(20, off=2000, late=late) + epoch(21, off=2000, late=late)
    assert Heard(cable.play(spoofed, listen(protocol="nmea"))).kinds == {"gps-jump"}
    assert cable.written() == b""


def test_a_tunnel_or_a_pulled_cable_is_no_jump(cable, listen, clock):
    source = listen(protocol="nmea")
    tunnel = b"".join(epoch(at, fix=not 10 < at < 100) for at in range(110))
    batches = cable.play(tunnel, source)
    clock.time += 300
    heard = Heard(batches + cable.play(epoch(410) + epoch(411) + epoch(412), source))
    assert set(heard["gps_fix"]) == {1, 3} and not heard.findings


def test_a_receiver_that_has_no_time_yet_gives_records():
    heard = hear((sentence("GPRMC,,V,,,,,,,,,,N") + sentence("GPGGA,,,,,,0,00,99.99,,,,,,")) * 10)
    assert len(heard) >= 7 and set(heard["gps_fix"]) == {1}


def test_two_lost_digits_that_keep_the_checksum_are_no_jump():
    lines = drive(5) + epoch(5).replace(b",3310.", b",10.") + epoch(6)
    assert not hear(lines).findings


@pytest.mark.parametrize(("mode", "fix"), [("", 3), ("D", 3), ("E", 1), ("M", 1), ("N", 1)])
def test_a_position_that_was_not_measured_is_no_fix(mode, fix):
    place = "3310.0,S,07040.0,W"
    for body in (f"GPRMC,120000,A,{place},0,0,311223,,,{mode}", f"GPGLL,{place},120000,A,{mode}"):
        assert hear(sentence(body))["gps_fix"].tolist() == [fix]


@pytest.mark.parametrize(("length", "records"), [(201, 1), (202, 0)])
def test_a_sentence_has_at_most_201_characters(length, records):
    body = "GPGGA,120000,3310.0,S,07040.0,W,1,09,1.1,400,M,,,,"
    assert len(hear(sentence(body.ljust(length, "0")))) == records


def test_a_wrong_checksum_is_counted_and_ignored():
    monitor = NmeaMonitor()
    monitor.feed(drive(5) + epoch(5).replace(b",S,", b",N,") + epoch(6), last=True)
    assert monitor.dropped == {UNREADABLE: 2} and not monitor.readings.take().findings


@given(st.integers(0, 1 << 32), st.integers(1, 300), st.sampled_from([b"\r\n", b"\n", b"\r"]))
def test_binary_messages_between_sentences_change_nothing(seed, size, ending):
    chance = random.Random(seed)
    noisy = b"".join(chance.randbytes(30) + line + ending for line in drive().splitlines())
    np.testing.assert_array_equal(hear(noisy, size).values, hear(drive()).values)


CELLS = ["", "A", "N", "W", "1", "2", "-1", "nan", "1e400", "235960", "4760.0", "4759.9", "310299"]


@given(
    st.sampled_from(["GGA", "RMC", "GNS", "GLL", "VTG", "GSA"]), st.lists(st.sampled_from(CELLS))
)
def test_any_cells_under_a_sound_checksum_are_survived(kind, cells):
    heard = hear(sentence(",".join([f"GP{kind}", *cells[:20]])) + drive(5))
    assert len(heard) >= 4 and math.isfinite(heard.times.sum())


def test_a_receiver_that_sends_no_position_gets_a_hint(cable, listen, clock):
    source = listen(protocol="nmea")
    clock.time += 5
    cable.play(sentence("GPGSV,1,1,00") * 101, source)
    assert "turn on its GGA and RMC" in source.health().problem
