"""Covey's own MAVLink reader, against pymavlink."""

import random
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_device.sources.flight.frames import NOISE, Framer, build_frame
from covey_device.sources.flight.messages import COMMAND_LONG, LAYOUTS
from tests.flight.vehicle import Talker, Vehicle, heartbeat, mavlink

FLIGHTS = [
    [frame for _, frame in Vehicle(seconds=3, **kind).frames()]
    for kind in ({"version": 1}, {"version": 2}, {"signed": True})
]


def read(data, size=1 << 20):
    framer = Framer(dropped := Counter())
    frames = [f for at in range(0, len(data), size) for f in framer.feed(data[at : at + size])]
    return frames + framer.feed(b"", last=True), dropped[NOISE]


def known(frames):
    return [frame for frame in frames if frame.layout]


@pytest.mark.parametrize("layout", [LAYOUTS[n] for n in sorted(LAYOUTS)], ids=lambda n: n.name)
def test_each_field_is_read_as_pymavlink_wrote_it(layout):
    chance, kind = random.Random(layout.number), mavlink.mavlink_map[layout.number]
    assert (kind.msgname, kind.crc_extra) == (layout.name, layout.crc_extra)
    talkers = [Talker((7, 9)), Talker((7, 9), signed=True)]
    talkers += [Talker((7, 9), 1)] * (layout.number < 256)
    lengths = dict(zip(kind.ordered_fieldnames, kind.array_lengths, strict=True))
    scalars = [name for name in kind.fieldnames if not lengths[name]]
    for talker in talkers:
        # Zeros at the end are cut from a MAVLink 2 payload.
        for share in (1, 0.5, 0):
            fields = {name: chance.randint(1, 127) for name in scalars if chance.random() < share}
            data = talker.say(layout.name, **fields)
            theirs = mavlink.MAVLink(None).decode(bytearray(data))
            [frame], noise = read(data)
            assert (frame.sender, frame.layout, noise) == ((7, 9), layout, 0)
            ours = layout.decode(frame.payload)
            if layout.name == "MANUAL_CONTROL":
                theirs.target_system = theirs.target
            assert ours == {name: getattr(theirs, name) for name in ours}


@pytest.mark.parametrize("version", [1, 2])
def test_a_built_frame_is_pymavlinks_byte_for_byte(version):
    fields = {"command": 511, "param1": 24, "param2": 5e5, "target_system": 3}
    ours = build_frame(COMMAND_LONG, fields, (3, 97), 0, version)
    assert ours == Talker((3, 97), version).say("command_long", **fields)


@given(st.sampled_from(FLIGHTS), st.integers(1, 400))
def test_every_frame_is_found_however_the_bytes_are_cut(sent, size):
    frames, noise = read(b"".join(sent), size)
    assert (len(frames), noise) == (len(sent), 0)


@given(st.sampled_from(FLIGHTS), st.integers(1, 400), st.integers(0, 1 << 32))
def test_noise_between_frames_costs_no_frame_and_is_counted(sent, size, seed):
    chance = random.Random(seed)
    # Rich in the bytes that start a frame.
    bursts = [bytes(chance.choices(b"\xfd\xfe\0\1\x1e\xff", k=chance.randrange(9))) for _ in sent]
    frames, noise = read(b"".join(map(bytes.__add__, bursts, sent)), size)
    assert frames == read(b"".join(sent))[0]
    assert noise == sum(map(len, bursts))


@given(st.sampled_from(FLIGHTS[:2]), st.data())
def test_a_damaged_or_cut_frame_is_dropped_and_the_next_is_read(sent, data):
    index = data.draw(st.integers(2, len(sent) - 1))
    frame = bytearray(sent[index])
    place = data.draw(st.integers(0, len(frame) - 1))
    if data.draw(st.booleans()):
        frame[place] ^= data.draw(st.integers(1, 255))
    else:
        del frame[place:]
    before, after = b"".join(sent[:index]), b"".join(sent[index + 1 :])
    assert known(read(before + frame + after)[0]) == known(read(before + after)[0])


def test_a_board_never_imports_pymavlink():
    """Its dialect takes over 100 MB until it has been compiled."""
    modules = "sys, covey_device.service, covey_device.sources.flight.live"
    check = f"import {modules}; sys.exit('pymavlink' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_megabyte_of_noise_holds_no_frame():
    noise = random.Random(0).randbytes(1 << 20) + b"\xfe" * 5000 + b"\xfd\0" * 5000
    frames, counted = read(noise + heartbeat(), 4096)
    assert ([frame.layout.name for frame in frames], counted) == (["HEARTBEAT"], len(noise))


def test_a_frame_carried_inside_another_is_not_taken_for_one():
    inner = Talker((66, 1)).say("command_long", command=21, target_system=1)
    outer = Talker((1, 1)).say("log_data", count=len(inner), data=list(inner.ljust(90, b"\1")))
    assert [frame.sender for frame in read(heartbeat() + outer)[0]] == [(1, 1), (1, 1)]
