"""Stored alerts: their counts, mutes and export, and the pages that they cause."""

import csv
import io
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_gateway.dashboard import alert_book
from covey_gateway.dashboard.alert_book import SEVERITIES, AlertBook, Heard, MuteOrder, Selection
from covey_gateway.dashboard.alert_views import as_csv, view
from covey_gateway.dashboard.history import History
from covey_gateway.dashboard.settings import WebhookSettings
from covey_gateway.dashboard.webhook import MOST_ALERTS, Webhook
from covey_protocol.alerts import Details, seal_for_operator
from tests.dashboard.crowd import DETAILS, QUEUE, make_alert
from tests.dashboard.viewing import webhook_receiver
from tests.dashboard.watching import ALERT_KEY

NOW = 1.8e9


def heard(device, number, details=None, **facts):
    public = ALERT_KEY.public_key().public_bytes_raw()
    sealed = seal_for_operator(public, details) if details else b""
    return Heard(device, QUEUE, make_alert(number, sealed, **({"time": NOW} | facts)))


@pytest.fixture
def history():
    return History(None, 30)


@pytest.fixture
def book(history):
    return AlertBook(history)


DEVICES, KINDS = st.sampled_from("abc"), st.sampled_from(["scan", "flood"])
STEPS = st.one_of(
    st.tuples(st.just("add"), DEVICES, st.integers(1, 9), KINDS, st.sampled_from(SEVERITIES)),
    st.tuples(st.just("mark"), DEVICES, st.sampled_from(["open", "acknowledged"])),
    st.tuples(st.just("mute"), st.none() | DEVICES, st.none() | KINDS),
    st.tuples(st.just("wait"), st.sampled_from([30, 500])),
)


@given(st.lists(STEPS, max_size=30))
def test_the_running_counts_always_match_the_alerts(steps):
    book, now = AlertBook(History(None, 0.01)), NOW
    for action, *given_ in steps:
        if action == "add":
            book.add([heard(*given_[:2], kind=given_[2], severity=given_[3])], now)
        elif action == "mark":
            book.mark(Selection(device=given_[0]), given_[1])
        elif action == "mute":
            book.mute(MuteOrder(60, *given_), now)
        else:
            now += given_[0]
            book.prune(now, uptime=now - NOW)
        still_open = [each for each in book.find(Selection(), 99) if each.state == "open"]
        assert +Counter(book.tally(now).open) == Counter(e.alert.severity for e in still_open)
        assert book.open_by_device() == Counter(
            each.device for each in still_open if each.alert.severity != "info"
        )


def test_a_mute_covers_its_class_until_it_ends(book):
    book.add([heard("a", 1), heard("a", 2, kind="flood")], NOW)
    book.mute(MuteOrder(60, "a", "scan"), NOW)
    book.add([heard("a", 3), heard("b", 4)], NOW + 59)
    book.add([heard("a", 5)], NOW + 61)
    muted = [each.alert.number for each in book.find(Selection("muted"), 9)]
    assert (muted, book.mutes(NOW + 61)) == ([3, 1], [])


def test_only_recent_open_alerts_are_a_threat(book):
    old, shadow = heard("a", 1, time=NOW - 700), heard("a", 2, severity="info", kind="tried")
    undated = heard("b", 1, time=5, time_confirmed=False, kind="flood")
    book.add([old, shadow, undated], NOW)
    assert [threat.kind for threat in book.tally(NOW).threats] == ["flood"]
    book.mark(Selection(search=" FLOOD"), "acknowledged")
    assert book.tally(NOW).threats == []


def test_a_flooding_device_pushes_out_only_its_own(book, monkeypatch):
    monkeypatch.setattr(alert_book, "MAX_ALERTS_A_DEVICE", 5)
    book.add([heard("quiet", 1), *(heard("loud", number) for number in range(20))], NOW)
    assert book.open_by_device() == {"quiet": 1, "loud": 5}


def test_the_export_is_whole_and_a_spreadsheet_runs_none_of_it(book):
    formula = '=HYPERLINK("x"),\r\n<b>é'
    details = Details({"@SUM(1)": None}, {"+1+1": 1}, 0.5, "\t-2+3")
    book.add([heard("a", n) for n in range(1, 1201)], NOW)
    book.add([heard("a", 0, details, kind=formula, count=0)], NOW)
    text = "".join(as_csv(book, Selection(), ALERT_KEY)).removeprefix("\ufeff")
    first, *rest = csv.DictReader(io.StringIO(text))
    assert [int(row["id"]) for row in rest] == list(range(1200, 0, -1))
    assert first["class"] == '\'=HYPERLINK("x"),  <b>é'
    assert [first[name][0] for name in ("hosts", "features", "note")] == ["'"] * 3
    assert (first["count"], first["shadow"], first["score"]) == ("0", "false", "0.5")


def test_details_stay_sealed_on_disk_and_without_the_key(tmp_path):
    book = AlertBook(History(tmp_path, 30))
    swollen = Details({}, {}, None, "x" * 1_000_000)
    usual, large = book.add([heard("a", 1, DETAILS), heard("a", 2, swollen)], NOW)
    assert (view(usual, ALERT_KEY).details, view(usual, None).details) == (DETAILS, None)
    assert view(large, ALERT_KEY).details is None
    assert not any(b"10.0.0.66" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.fixture
def receiver():
    with webhook_receiver() as server:
        yield server


def test_a_storm_is_one_page_led_by_the_gravest(history, book, receiver):
    book.add([heard("earlier", 1)], NOW)
    settings = WebhookSettings(receiver.url, "high", authorization="Bearer k")
    webhook = Webhook(settings, "f", history, book, ALERT_KEY)
    book.mute(MuteOrder(60, "muted"), NOW)
    grave = heard("a", 0, DETAILS, severity="critical", kind="<!channel> @all [x](y)")
    lesser = [heard("b", 0, severity="medium"), heard("muted", 1)]
    book.add([grave, *lesser, *(heard("a", number) for number in range(1, 200))], NOW)
    assert (webhook.page(), webhook.page()) == (True, False)
    [(path, authorization, body)] = receiver.pages
    assert (path, authorization) == ("/hook?token=secret", "Bearer k")
    assert (body["count"], len(body["alerts"])) == (200, MOST_ALERTS)
    assert (body["alerts"][0]["severity"], body["alerts"][0]["details"]) == ("critical", None)
    assert not set(body["text"]) & set("<>!@[]()") and "199 more" in body["text"]


def test_a_page_counts_only_so_far_and_is_followed_by_ten_quiet_seconds(
    history, book, receiver, monkeypatch
):
    monkeypatch.setattr(alert_book, "MOST_COUNTED", 5)
    webhook, pauses = Webhook(WebhookSettings(receiver.url), "f", history, book, None), []
    book.add([heard("a", number) for number in range(9)], NOW)
    webhook.run(SimpleNamespace(wait=lambda pause: pauses.append(pause) or len(pauses) > 1))
    [(*_, body)] = receiver.pages
    assert (body["count"], pauses) == (6, [0, 10])


@pytest.mark.parametrize("status", [302, 500])
def test_a_page_that_fails_is_shown_and_outlives_a_restart(history, book, receiver, status):
    settings, receiver.status = WebhookSettings(receiver.url, details=True), status
    webhook = Webhook(settings, "f", history, book, ALERT_KEY)
    book.add([heard("a", 1, DETAILS)], NOW)
    assert not webhook.page()
    assert str(status) in webhook.problem and "secret" not in webhook.problem
    receiver.status = 200
    assert [Webhook(settings, "f", history, book, ALERT_KEY).page() for _ in "12"] == [True, False]
    assert [body["alerts"][0]["details"]["hosts"] for *_, body in receiver.pages] == [
        DETAILS.hosts
    ] * 2
    book.mark(Selection(), "acknowledged")
    assert not webhook.page() and webhook.problem
