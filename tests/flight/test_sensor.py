import math
import random
from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_device.sources.sensor.lines import MAX_LINE_BYTES, TOO_LONG, LineSplitter
from covey_device.sources.sensor.live import MAX_BURST_LINES, TOO_FAST, SensorSource
from covey_device.sources.sensor.parser import LineParser, RefusedLineError
from covey_device.sources.sensor.settings import SensorSettings
from covey_models.errors import CoveyError
from covey_models.tasks.schema import Category, Number, Task
from tests.flight.cable import Heard

COLUMNS = (
    Number("heat", (-40, 120), bins=(4,)),
    Number("air.pressure", (0, 2000), bins=(4,)),
    Category("state", ("idle", "busy")),
)
TASK = Task(1, "pump", "anomaly", None, COLUMNS)
HEADER = b"heat,air.pressure,state\n"


def parse(data, **settings):
    parser = LineParser(SensorSettings("/dev/null", "pump", **settings), TASK)
    return [row for line in data.splitlines() if (row := parser.parse(line))]


@pytest.fixture
def sense(cable, clock):
    with ExitStack() as stack:

        def open_source(**settings):
            source = SensorSource(SensorSettings(cable.port, "pump", **settings), TASK, clock)
            return stack.enter_context(closing(source))

        yield open_source


def rows(batches):
    return Heard(batches).values.T.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "-3.5,1013.25,busy",
        "-3.5, 1013.25, BUSY,",
        "-3.5 1013.25 busy",
        "-3.5\t1013.25\tbusy",
        "-3,5;1.013,25;busy",
        '"-3.5","1,013.25","busy"',
        "\ufeffTime,State,Heat (°C),Air.Pressure [hPa]\n10:00:01,busy,-3.5,1.01325e3",
        '# heat,note,air.pressure,state\n-3.5,"a;b\tc",1013.25,busy',
        "state=busy heat=-3.5 air.pressure=1013.25",
        "heat : -3.5 air.pressure : 1013.25 state : busy",
        "Heat: -3.5, Air.Pressure: 1013.25, State: busy",
        '{"state": "busy", "heat": -3.5, "air": {"pressure": 1013.25}, "other": [1]}',
        '\x1b[0;32mI (52) main: {"heat": "-3.5", "air.pressure": 1013.25, "state": "busy"},\x1b[0m',
    ],
)
def test_the_ways_that_sensors_print_give_one_record(text):
    assert parse(text.encode()) == [[-3.5, 1013.25, 1]]


@pytest.mark.parametrize("line", [b"nan,5,idle", b",5,idle", b'{"air.pressure":5,"state":"idle"}'])
def test_a_missing_value_is_missing(line):
    np.testing.assert_array_equal(parse(line), [[math.nan, 5, 0]])


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"1,2", "3 values are expected"),
        (b"21C,2,idle", "heat is not a number"),
        (b"1,234;2;idle", "set `decimal_mark`"),
        (b"1.5;2;idle\n1,5;2;idle", "set `decimal_mark`"),
        (b"heat=1 heat=2", "named twice"),
        (b"heat,state,wind\n1,idle,3", "has no air.pressure"),
        (b"1,2,id\xf3le", "baud rate"),
        (b"1,\x022,idle", "baud rate"),
        (b"1,2," + b"x" * 257, "garbled"),
        (b",,", "no value"),
        (b",,Pump report", "no value"),
        (b'{"heat": 1, "air.pressure": 10', "whole on one line"),
        (b'  "heat": 21.5,', "whole on one line"),
        (b"{'heat': 21.5}", "double quotes"),
        (b'{"a":' * 800 + b"}", "whole on one line"),
    ],
)
def test_a_line_that_cannot_be_trusted_is_refused_with_advice(data, advice):
    with pytest.raises(RefusedLineError, match=advice):
        parse(data)


def test_settings_settle_what_a_line_leaves_open():
    assert parse(b"1,234;2;idle", decimal_mark=",") == [[1.234, 2, 0]]
    assert parse(b"idle,9,2,1", header=("state", "x", "air.pressure", "heat")) == [[1, 2, 0]]
    with pytest.raises(CoveyError, match="lacks state"):
        parse(b"", header=("heat", "air.pressure"))


PIECES = [*',;\t |"{}[]:=#.-e1 ', "heat", "state", "air.pressure", "idle", "null", "9" * 400]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(), st.binary())
def test_any_line_is_read_or_refused_and_the_next_record_is_right(text, noise):
    parser = LineParser(SensorSettings("/dev/null", "pump"), TASK)
    for line in LineSplitter(Counter()).feed(text.encode() + b"\n" + noise + b"\n"):
        try:
            assert len(parser.parse(line) or COLUMNS) == 3
        except RefusedLineError as error:
            assert str(error)
    assert parser.parse(b"heat=1 air.pressure=2 state=busy") == [1, 2, 1]


@given(st.integers(1, 9000), st.sampled_from([b"\n", b"\r", b"\r\n"]))
def test_lines_do_not_depend_on_how_the_bytes_are_cut(size, ending):
    data = ending.join([b"one", b"x" * (MAX_LINE_BYTES + 1), b"", b"two", b"half"])
    splitter = LineSplitter(dropped := Counter())
    lines = [x for at in range(0, len(data), size) for x in splitter.feed(data[at : at + size])]
    assert (lines, dropped) == ([b"one", b"two"], {TOO_LONG: 1})


def test_records_come_through_noise_and_nothing_is_written(cable, sense):
    chance, source = random.Random(0), sense()
    lines = (chance.randbytes(40) + b"\r\n%d.5,1000,idle\r\n" % n for n in range(100))
    assert rows(cable.play(HEADER + b"".join(lines), source)) == [
        [n + 0.5, 1000, 0] for n in range(100)
    ]
    assert source.health().problem == "" and cable.written() == b""


def test_halves_of_lines_around_an_unplugging_give_no_record(cable, sense, clock):
    source = sense(header=("heat", "air.pressure", "state"))
    assert rows(cable.play(b"1.5,1000,idle\n21.5,1000,idle\n2", source)) == [[21.5, 1000, 0]]
    cable.unplug()
    source.read()
    assert "check the cable" in source.health().problem
    cable.plug()
    clock.time += 3
    source.read()
    assert rows(cable.play(b"22.5,1000,busy\n", source)) == [[22.5, 1000, 1]]


def test_hints_name_the_fix_and_keep_readings_on_the_board(cable, sense, clock):
    source = sense()

    def hint(data):
        clock.time += 11
        cable.play(data, source)
        return source.health().problem

    assert "nothing arrives" in hint(b"")
    assert "baud rate, now 115200" in hint(b"\x80\x01\xf8" * 50)
    problem = hint(b"\n47.3977N,1000,idle\n")
    assert "heat is not a number" in problem and "47.39" not in problem
    assert "47.3977N" in source.health().detail
    assert "print them on one line" in hint(b"heat: 20\nair.pressure: 1000\n")
    assert "gave no header" in hint(b"1,2,idle\n")
    assert hint(HEADER + b"1,2,idle\n") == "" == source.health().detail


def test_lines_over_the_rate_limit_are_counted(cable, sense):
    source = sense()
    heard = Heard(cable.play(HEADER + b"1,2,idle\n" * (MAX_BURST_LINES + 99), source))
    assert len(heard) == MAX_BURST_LINES - 1 and source.health().dropped == {TOO_FAST: 100}
    assert "at most 1,000 a second" in source.health().problem
