"""Headless Chromium on a real dashboard, with Mosquitto, a gateway and running agents.

The tests share one fleet. Each harms only a device of its own, or mends what it broke. Peers
have a fleet in memory.
"""

import contextlib
import csv
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from covey.demo.fleet import create_fleet
from covey.planning import make_order
from covey.remote import connect
from covey_models.privacy.accountant import Budget
from covey_protocol.messages import RunSettings
from covey_protocol.version import VERSION
from tests.dashboard.scripted import MARKUP, start_scripted
from tests.dashboard.store import WatchedStore
from tests.dashboard.viewing import chromium, fetch, start_dashboard, state_of, webhook_receiver
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, covey, plan, records

DEVICES = ["scout", "mortal", "stolen"]


@pytest.fixture(scope="module")
def fleet():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        Services(Path(folder), free_port()) as services,
        webhook_receiver() as services.receiver,
    ):
        shares = {name: records(1000, seed) for seed, name in enumerate(DEVICES)}
        create_fleet(
            services.root, services.port, TASK, shares, Budget(), {"laptop": ("monitor", "")}
        )
        for name in ("broker", "gateway", *DEVICES[1:]):
            services.start(name)
        settings = f'[webhook]\nurl = "{services.receiver.url}"'
        (services.root / "fleet" / "dashboard.toml").write_text(settings)
        services.raise_alert = start_scripted(services, "scout")
        services.address = start_dashboard(services, port=free_port())
        wait_until(
            lambda: all(row["subgroup"] for row in state_of(services.address)["devices"]), 60, 0.2
        )
        yield services


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def checked_page(browser, address):
    """Fails its test on a script's error, a breach of the policy, a reload or a foreign request."""
    with browser.new_context(base_url=address) as context:
        page, faults, loads = context.new_page(), [], []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("load", loads.append)
        page.on("console", lambda m: m.type != "error" or "net::" in m.text or faults.append(m))
        page.on("request", lambda r: r.url.startswith(address) or faults.append(r))
        yield page
    assert (faults, len(loads)) == ([], 1)


@pytest.fixture
def page(fleet, browser):
    with checked_page(browser, fleet.address) as page:
        yield page


def row(page, name):
    return page.get_by_role("row").filter(has_text=name)


def test_a_killed_device_turns_offline_in_the_page_the_terminal_and_the_topics(fleet, page):
    page.goto("#/fleet")
    expect(row(page, "mortal")).to_contain_text(re.compile(rf"Online.*{VERSION}.*\d+%\d+%"))
    laptop = fleet.root / "laptop"
    watch = [sys.executable, "-m", "covey", "fleet", "status", "--watch", "--fleet", laptop]
    fleet.spawn("watch", watch)
    wait_until(lambda: re.search(r"mortal +device +online", fleet.log("watch")))

    fleet.kill("mortal")
    expect(row(page, "mortal")).to_contain_text("Offline")
    expect(row(page, "scout")).to_contain_text("Online")
    wait_until(lambda: re.search(r"mortal +device +offline", fleet.log("watch")))
    fleet.kill("watch")
    families = text_string_to_metric_families(fetch(f"{fleet.address}metrics").decode())
    up = {s.labels["device"]: s.value for f in families for s in f.samples if "device_up" in s.name}
    assert (up["mortal"], up["scout"]) == (0, 1)
    files = {"--cafile": "ca.crt", "--cert": "member.crt", "--key": "signing.key"}
    read = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(fleet.port), "-C", "1", "-W", "20"]
    read += [f"{part}" for option, name in files.items() for part in (option, laptop / name)]
    read += ["-t", "covey/+/operator/devices/mortal.json"]
    wait_until(lambda: json.loads(subprocess.check_output(read))["state"] == "offline")
    page.get_by_role("link", name="mortal").click()
    expect(page.locator(".timeline")).to_contain_text("Went offline")


def test_an_alert_appears_within_a_second_and_pages_somebody(fleet, page):
    page.goto("#/")
    expect(page.get_by_role("status")).to_have_text("Live")

    def seconds_until_shown(kind):
        began = time.monotonic()
        fleet.raise_alert(kind)
        page.wait_for_function(
            "kind => document.querySelector('.lines')?.textContent.includes(kind)", arg=kind
        )
        return time.monotonic() - began

    # One quick alert shows that nothing waits for a slow poll. A busy machine may delay others.
    assert any(seconds_until_shown(f"quick-{attempt}") < 1 for attempt in range(10))
    expect(page.locator(".answer").first).to_contain_text("Under attack")
    expect(page).to_have_title(re.compile(r"^\(\d+\) "))
    wait_until(lambda: "quick-0" in str(fleet.receiver.pages))


def test_markup_is_text_on_the_page_and_a_formula_is_text_in_the_export(fleet, page):
    fleet.raise_alert(f"={MARKUP}")
    page.goto("#/alerts?search=onerror")
    page.get_by_role("button", name=f"={MARKUP}").click()
    expect(page.locator(".opened > p")).to_have_text(MARKUP)
    expect(page.locator(".pairs dt").last).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    [alert] = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (alert["class"], alert["note"]) == (f"'={MARKUP}", MARKUP)
    for view in ("#/fleet/scout", "#/"):
        page.goto(view)
        expect(page.get_by_text(f"={MARKUP}").first).to_be_visible()
        assert page.locator("main img").count() == page.get_by_text("bold", exact=True).count() == 0
    page.goto("#/fleet/scout")
    expect(page.locator(".remarks")).to_contain_text(MARKUP)


def test_alerts_are_acknowledged_and_muted_by_keyboard(fleet, page):
    page.goto("#/alerts")
    for kind in ("keyed-1", "keyed-2"):
        fleet.raise_alert(kind)
        expect(page.locator(".alert").first).to_contain_text(kind)
    page.keyboard.press("/")
    page.keyboard.type("keyed")
    expect(page.locator(".alert")).to_have_count(2)
    page.locator(".summary").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="keyed-1")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Mute", exact=True).press("Enter")
    expect(page.get_by_role("list", name="Mutes")).to_contain_text("keyed-1 on scout, for 1 h")
    expect(page.get_by_text("No alert matches")).to_be_visible()
    page.get_by_role("button", name="End").press("Enter")
    page.get_by_role("button", name="All", exact=True).press("Enter")
    expect(page.locator(".gist .badge")).to_have_text(["Acknowledged", "Muted"])
    expect(page.get_by_role("list", name="Mutes")).to_be_hidden()


def test_the_curve_grows(fleet, page):
    page.goto("#/training")
    expect(page.get_by_text("No run yet")).to_be_visible()
    curve = page.get_by_role("group", name="Score by round").locator(".line").first
    with connect(fleet.root / "fleet") as operator:
        operator.start(make_order(plan(10_000), RunSettings(1, deadline=1), records(200, 9)))
        before = curve.get_attribute("d").count("L")
        wait_until(lambda: curve.get_attribute("d").count("L") > before)
        operator.stop()
        run = operator.status().run
    expect(page.locator(".run")).to_contain_text("Stopped")
    expect(page.locator(".run")).to_contain_text(f"{run.rounds_done:,} of 10,000")
    expect(page.locator(".run")).to_contain_text(f"{run.history[-1].accuracy:.1%}")
    expect(page.get_by_text("on 200 public validation records")).to_be_visible()
    expect(row(page, "sample v1")).to_contain_text("Held back")
    page.get_by_role("group", name="Score by round").press("ArrowLeft")
    expect(page.locator(".tip")).to_contain_text(f"Round {run.rounds_done:,}")


def test_a_revocation_redraws_the_tree(fleet, page):
    page.goto("#/keys")
    subgroup = page.locator(".node.subgroup")
    expect(subgroup).to_contain_text("3 members")
    epoch = subgroup.locator(".badge").inner_text()
    covey("fleet", "revoke", "stolen", "--fleet", fleet.root / "fleet", input="y\n")
    expect(subgroup).to_contain_text("2 members")
    expect(subgroup.locator(".badge")).not_to_have_text(epoch)
    expect(subgroup.locator(".cells a")).to_have_count(2)
    expect(page.locator(".revoked")).to_contain_text("stolen")
    expect(page.locator(".timeline")).to_contain_text("from 3 to 2 members")


def test_the_fleet_is_searched_and_sorted_and_every_view_fits_a_phone(page):
    page.goto("#/fleet")
    page.get_by_role("searchbox").fill("T")
    page.get_by_role("button", name="Device").click(click_count=2)
    expect(page.locator("td .name").last).to_have_text("mortal")
    page.get_by_role("searchbox").fill("SCO gateway")
    expect(page.locator("td .name")).to_have_text(["scout"])
    page.get_by_role("button", name="Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 23)")
    page.set_viewport_size({"width": 340, "height": 700})
    for view in ("overview", "fleet", "fleet/scout", "fleet/nobody", "alerts", "training", "keys"):
        page.goto(f"#/{view}")
        expect(page).to_have_title(re.compile(view.split("/")[-1], re.IGNORECASE))
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_lost_broker_and_a_lost_dashboard_show_and_mend(fleet, page):
    page.goto("#/")
    feed, health = page.get_by_role("status"), page.locator(".answer").nth(1)
    expect(feed).to_have_text("Live")
    fleet.kill("broker")
    expect(page.get_by_role("alert")).to_contain_text("The broker is out of reach")
    expect(health).to_contain_text("Unknown")
    fleet.kill("dashboard")
    fleet.raise_alert("unseen")
    fleet.start("broker")
    expect(feed).to_have_text("Disconnected")
    wait_until(lambda: "'unseen'" in fleet.log("gateway"))
    start_dashboard(fleet, port=urlsplit(fleet.address).port)
    expect(feed).to_have_text("Live")
    expect(page.get_by_role("link", name="unseen", exact=True)).to_have_count(1)
    expect(health).not_to_contain_text("Unknown")


def test_a_store_shows_its_peers_and_nothing_of_gateways(browser):
    store = WatchedStore()
    store.run_for(12)
    with store.served() as address, checked_page(browser, address) as page:
        page.goto("#/training")
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.get_by_role("navigation")).to_have_text("OverviewFleetPeersKeys")
        headlines = ["2 of 2 up", "All 4 are well", "All 4 agree", "ε 3.00 of 3"]
        expect(page.locator(".headline")).to_have_text(headlines)
        expect(page.get_by_role("alert")).to_be_empty()
        expect(page.locator(".bridges > li").last.locator(".tile b")).to_have_text(
            ["cart-2", "cart-4"]
        )

        store.say("cart-2", activity=MARKUP, broker=MARKUP, model="ab" * 8, dropped=("cart-3",))
        store.bus.detach("cart-4")
        store.alert("cart-1", 1)
        store.run_for(16)
        expect(page.locator(".headline").first).to_have_text("Under attack")
        expect(page.locator(".headline").nth(2)).to_have_text("2 of 3 agree")
        expect(page.locator(".bridges > li").nth(1)).to_contain_text("Not heard")
        page.get_by_role("navigation").get_by_text("Peers").click()
        expect(row(page, "cart-3Doubted by 1")).to_contain_text("3 releases")
        expect(row(page, "Offline")).to_contain_text("cart-4")
        page.get_by_role("searchbox").fill("onerror")
        expect(page.locator("tbody tr")).to_have_text([re.compile(f"{re.escape(MARKUP)}.*Differs")])
        page.set_viewport_size({"width": 340, "height": 700})
        for view in ("overview", "fleet", "keys", "peers", "fleet/cart-2"):
            page.goto(f"#/{view}")
            expect(page).to_have_title(re.compile(view.split("/")[-1], re.IGNORECASE))
            assert page.evaluate("document.documentElement.scrollWidth") <= 340
            assert page.locator("main img").count() == 0
        expect(page.locator(".peer")).to_contain_text(f"cart-2 {MARKUP}.")


def test_peers_lead_the_overview_while_their_gateway_is_away(browser):
    fleet = WatchedStore(3, TASK, ["gateway"], gateway_minutes=0.5, exchanges=2)
    with fleet.served() as address, checked_page(browser, address) as page:
        page.goto("#/")
        expect(page.locator(".headline").nth(2)).to_have_text("No run yet")
        expect(page.get_by_role("navigation")).to_contain_text("AlertsTrainingPeers")
        fleet.bus.detach("gateway")
        fleet.run_for(50)
        page.get_by_role("link", name="What have the peers learned?").click()
        score = rf"\d exchanges, about {fleet.peer('cart-1').accuracy:.0%} right"
        expect(page.locator("tbody tr").first).to_contain_text(re.compile(score))
