import sys
import threading
import types

from hypothesis import given
from hypothesis import strategies as st

from covey_protocol import supervision
from covey_protocol.supervision import Condition, Pulse, Status, Supervisor, report
from tests.hosts import wait_until

words = st.text("abc :,/`", min_size=1, max_size=20)


@given(st.booleans(), words, st.sampled_from(["", "armed", "unknown"]), st.lists(words, max_size=3))
def test_a_status_reads_back(online, link, arming, problems):
    status = Status(online, link, Condition(arming, problems))
    assert Status.parse(status.text()) == status


def test_any_stalled_part_stops_the_feeding_and_is_named():
    pulses = [Pulse("the main thread", 600, last=0), Pulse("network", 10, last=0)]
    assert report(pulses, "online", now=9) == "WATCHDOG=1\nSTATUS=online"
    assert report(pulses, "online", now=11) == "STATUS=stalled: network"


def test_a_problem_cannot_add_a_line_for_systemd():
    assert report([], "no port\nMAINPID=1", now=0) == "WATCHDOG=1\nSTATUS=no port MAINPID=1"


def test_systemd_hears_of_the_start_a_stall_and_the_stop(monkeypatch):
    heard, pulse = [], Pulse("flight", 60)
    monkeypatch.setenv("NOTIFY_SOCKET", "unused")
    monkeypatch.setitem(sys.modules, "systemd.daemon", types.SimpleNamespace(notify=heard.append))
    monkeypatch.setattr(supervision, "_REPORT_SECONDS", 0.01)
    with Supervisor([pulse], lambda: "online"):
        wait_until(lambda: len(heard) > 1)
        pulse.last -= 61
        wait_until(lambda: heard[-1] == "STATUS=stalled: flight")
    assert heard[0].startswith("READY=1\nWATCHDOG=1")
    assert heard[-1].startswith("STOPPING=1")
    assert "supervisor" not in {thread.name for thread in threading.enumerate()}


def test_no_status_keeps_the_watchdog_from_being_fed():
    message = report([], "\0\udc80" + "🛩" * 5000, now=0)
    assert len(f"READY=1\n{message}".encode()) < 4096 and "\0" not in message
