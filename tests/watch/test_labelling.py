"""What `covey label` makes of the times that people type, and of Suricata's log."""

import gzip
import os
import time

import pytest

from covey import suricata
from covey.labelling import make_labelling
from covey.moments import parse_duration, parse_moment
from covey.suricata import read_eve
from covey_device.sources.source import pack_address
from covey_models.errors import CoveyError
from covey_protocol.errands import Flow, Mark
from tests.watch.eve import event

# 2027-01-31 13:05:00 UTC, which is 14:05 in Berlin.
MOMENT = 1_801_400_700
FLOW = Flow(pack_address("10.0.0.66"), pack_address("10.0.0.1"), 40_000, 22, 6)


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def eve(tmp_path):
    def write(*lines):
        (path := tmp_path / "eve.json").write_text("".join(lines))
        return path

    return write


def labelling(name="normal", **given):
    absent = dict.fromkeys(("task", "host", "eve", "start", "end", "last", "length"))
    return make_labelling(name, **absent | {"match": "", "clear": False} | given)[0]


@pytest.mark.parametrize(
    "text",
    [
        *("14:05", " 14:05:00 ", "2:05 PM", "13:05 UTC", "1h 30min ago", "2027/1/31 14:05"),
        *("2027-01-31T13:05:00Z", "2027-01-31T08:05:00.000-0500", "2027-01-31 18:35+05:30"),
    ],
)
def test_a_time_is_read_however_it_is_written(berlin, text):
    assert parse_moment(text, MOMENT + 5400) == MOMENT


@pytest.mark.parametrize("text", ["", "01/02/2027 14:05", "25:00", "2027-02-30 10:00", "1405"])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(CoveyError, match="is no time"):
        parse_moment(text, MOMENT)


@pytest.mark.parametrize("text", ["1969-12-31 23:59 UTC", "3000-01-01 00:00 UTC"])
def test_a_time_before_1970_or_from_3000_on_is_refused(text):
    with pytest.raises(CoveyError, match="between the years 1970 and 3000"):
        parse_moment(text, MOMENT)


def test_each_way_to_give_a_span():
    assert [parse_duration(text) for text in ("90s", "1.5 hours", "1d2h")] == [90, 5400, 93_600]
    for given, offsets in (
        ({"last": "10m"}, [-600, 0]),
        ({"length": "10m"}, [0, 600]),
        ({"start": "1h ago"}, [-3600, 0]),
        ({"start": "1h ago", "length": "5m"}, [-3600, -3300]),
        ({"start": "1h ago", "end": "10m ago"}, [-3600, -600]),
    ):
        made = labelling(**given)
        [mark], now = made.marks, made.issued / 1e9
        assert [mark.start - now, mark.end - now] == pytest.approx(offsets, abs=30)


def test_a_label_names_the_source_and_class_that_it_is_for():
    made = [
        labelling("Normal", last="1m"),
        labelling("SCAN", host=" fd77::2", last="1m"),
        labelling("anomaly", task="flight", last="1m"),
        labelling(None, clear=True, task="network-anomaly", last="1m"),
    ]
    assert [(each.source, each.marks[0].name, each.marks[0].host) for each in made] == [
        ("", "normal", None),
        ("network", "scan", pack_address("fd77::2")),
        ("flight", "anomaly", None),
        ("network", "", None),
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"name": "nromal"}, "no class 'nromal'"),
        ({"name": "nromal", "task": "flight"}, "no class 'nromal'"),
        ({"name": None}, "give a class"),
        ({"clear": True}, "with no class"),
        ({"last": None}, "give the time"),
        ({"start": "14:05"}, "give the time"),
        ({"last": "90"}, "no length of time"),
        ({"last": "400d"}, "at most a year"),
        ({"last": None, "start": "1m ago", "end": "2m ago"}, "end after it starts"),
        ({"host": "10.0.0.0/8"}, "no IP address"),
        ({"host": "10.0.0.1", "task": "flight"}, "only network records"),
        ({"match": "scan"}, "needs --eve"),
    ],
)
def test_a_doubtful_label_is_refused_with_its_cause(given, cause):
    with pytest.raises(CoveyError, match=cause):
        labelling(**{"last": "1m"} | given)


def test_alerts_of_one_flow_join_and_other_events_are_passed_over(eve):
    began = {"start": "2027-01-31T14:00:00.250000+0100"}
    later = event(timestamp="2027-01-31T14:06:00.250000+0100")
    others = (event(event_type="flow", alert=None), '{"event_type":"stats","stats":{}}\n', "\n")
    found = read_eve(eve(event(flow=began), *others, later), None)
    assert found.marks == [Mark("scan", MOMENT + 0.25 - 360, MOMENT + 0.25 + 120, flow=FLOW)]


def test_the_class_comes_from_the_rule_unless_it_is_given(eve):
    ipv6 = {"src_ip": "fd77:0000:0000:0000:0000:0000:0000:0002", "dest_ip": "fd77::3"}
    path = eve(
        event("LOCAL SCAN SSH BruteForce tool"),
        event("LOCAL many pings", "Attempted Denial of Service", proto="IPv6-ICMP", **ipv6),
        event("LOCAL odd user agent", dest_port=80),
        event("LOCAL SCAN truncated packet", src_ip=None, dest_ip=None, proto=None),
    )
    guessed = read_eve(path, None)
    assert ([mark.name for mark in guessed.marks], guessed.skipped) == (
        ["login-attack", "flood"],
        2,
    )
    assert (guessed.marks[1].flow.source, guessed.marks[1].flow.protocol) == (
        pack_address("fd77::2"),
        58,
    )
    [chosen] = labelling("spoofing", eve=path, match="USER AGENT").marks
    assert (chosen.name, chosen.flow.destination_port) == ("spoofing", 80)
    with pytest.raises(CoveyError, match="no alert to label"):
        labelling(None, eve=path, match="user agent")


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"),
        lambda content: content.rstrip(),
        lambda content: content + content[:50],
    ],
)
def test_a_log_reads_the_same_rotated_edited_half_written_or_piped(eve, save):
    path = eve(event(), event(dest_port=23))
    clean, (outlet, inlet) = read_eve(path, None), os.pipe()
    with os.fdopen(outlet, "rb"), os.fdopen(inlet, "wb") as pipe:
        pipe.write(save(path.read_bytes()))
        pipe.close()
        assert read_eve(path.parent / f"/dev/fd/{outlet}", None) == clean


@pytest.mark.parametrize(
    "line",
    [
        "01/31/2027-14:05:00.25  [**] [1:1:1] a line of fast.log [**]\n",
        event(src_ip="drone.local"),
        event(dest_port=70_000),
        event(timestamp="yesterday"),
        "[" * 100_000 + "\n",
        event(src_ip="9" * 100_000),
        event(payload="x" * suricata.MAX_LINE_BYTES),
        event(timestamp="9999-01-31T14:05:00+0000"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named(eve, line):
    with pytest.raises(CoveyError, match=r"line 2: .{,300}$"):
        read_eve(eve(event(), line, event()), None)


def test_too_many_flows_are_refused(eve, monkeypatch):
    monkeypatch.setattr(suricata, "MAX_MARKS", 2)
    with pytest.raises(CoveyError, match="over 2 flows"):
        read_eve(eve(*(event(dest_port=port) for port in range(3))), None)
