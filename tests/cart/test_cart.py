"""A running cart, through its scanner, its API and a browser."""

import contextlib
import os
import pty
import re
import socket
from urllib.parse import urlsplit

from playwright.sync_api import expect

from covey_protocol.web import MAX_CONNECTIONS
from tests.cart.shop import (
    CODES,
    PAIRING,
    TASK,
    call,
    model,
    names,
    running_cart,
    stored,
    write_catalogue,
)
from tests.dashboard.viewing import chromium
from tests.hosts import wait_until

FETA, OLIVES = CODES["Feta"], CODES["Olives"]


def test_a_serial_scanner_fills_the_basket_but_not_with_a_loyalty_card(tmp_path):
    ours, theirs = pty.openpty()
    port = os.ttyname(theirs)
    os.close(theirs)
    with running_cart(tmp_path, scanner=port) as cart:
        os.write(ours, f"\x02]E0{FETA}\x03\r\n9990001\r0{OLIVES}\r{FETA}".encode())

        def basket():
            return [(i["name"], i["quantity"]) for i in call(f"{cart.url}api/basket")["basket"]]

        wait_until(lambda: basket() == [("Feta", 2), ("Olives", 1)])
        assert cart.problems() == []
        os.close(ours)
        assert port in wait_until(cart.problems)[0]


def test_the_cart_follows_its_catalogue_and_its_model(tmp_path):
    with running_cart(tmp_path, trained=None) as cart:

        def suggested():
            return names(call(f"{cart.url}api/basket")["suggestions"])

        assert call(f"{cart.url}api/scan", {"code": FETA})["suggestions"] == []
        cart.shelf.install(model())
        assert {"Olives", "Cucumber", "Pitta bread"} <= {*wait_until(suggested)}
        rows = [(OLIVES, "Olives", "yes"), (CODES["Cucumber"], "Gurke"), ("77", "New")]
        write_catalogue(tmp_path, rows)
        wait_until(lambda: suggested() == ["Gurke"])
        write_catalogue(tmp_path, [("5.01E+12", "Spoilt")])
        assert "row 2" in wait_until(cart.problems)[0]
        assert names(call(f"{cart.url}api/scan", {"code": 77})["basket"]) == ["New", "Feta"]


def test_the_api_refuses_other_sites_and_bad_input(tmp_path):
    with running_cart(tmp_path) as cart:
        scan, good = f"{cart.url}api/scan", {"code": FETA}
        assert call(scan, good, host="shop.example") == 421
        assert call(scan, good, origin="http://shop.example") == 403
        assert call(scan, good, **{"content-type": "text/plain"}) == 415
        assert call(scan, {"code": "9" * 9000}) == 413
        assert call(scan, {"code": None}) == call(f"{cart.url}api/unscan", good) == 400
        assert call(f"{cart.url}api/pairing", {}) == 405
        assert call(f"{cart.url}api/checkout", {}) == {"stored": False}
    assert stored(tmp_path) == 0


def test_a_crowd_of_connections_from_phones_is_turned_away_and_spares_the_screen(tmp_path):
    with running_cart(tmp_path, pairing=PAIRING) as cart, contextlib.ExitStack() as crowd:
        address = call(f"{cart.url}api/pairing", {})["pairing"]["url"]

        def status_beside(more):
            for _ in range(more):
                crowd.enter_context(socket.create_connection(("127.0.0.1", urlsplit(address).port)))
            return call(f"{address}api/basket")

        assert status_beside(MAX_CONNECTIONS - 10) == 401
        assert status_beside(10) == 503
        assert names(call(f"{cart.url}api/scan", {"code": FETA})["basket"]) == ["Feta"]
        crowd.close()
        wait_until(lambda: status_beside(0) == 401)


def test_a_wait_for_a_change_ends_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("covey_device.cart.site._POLL_SECONDS", 0.01)
    with running_cart(tmp_path) as cart:
        state = call(f"{cart.url}api/scan", {"code": FETA})
        assert call(f"{cart.url}api/basket?after={state['revision']}")["basket"] == state["basket"]


def test_an_abandoned_basket_is_cleared_and_not_stored(tmp_path):
    with running_cart(tmp_path, idle_minutes=0.001) as cart:
        assert call(f"{cart.url}api/scan", {"code": FETA})["basket"]
        wait_until(lambda: not call(f"{cart.url}api/basket")["basket"])
    assert stored(tmp_path) == 0


def test_a_trip_in_the_browser_with_a_phone(tmp_path):
    markup = "<img src=x onerror=alert(1)> & Feta"
    products = (TASK.baskets.items | {FETA: markup}).items()
    with running_cart(tmp_path, products=products, pairing=PAIRING) as cart, chromium() as browser:
        screen, phone, fetched = browser.new_page(), browser.new_page(), []
        screen.on("request", lambda request: fetched.append(request.url))
        screen.goto(cart.url)
        screen.get_by_role("button", name="Use my phone").click()
        expect(screen.locator("#offer-code")).to_have_text(re.compile(r"\d{3} \d{3}"))
        address, code = (screen.text_content(f"#offer-{part}") for part in ("url", "code"))
        assert call(f"{address}api/basket") == call(f"{address}api/scan", {"code": FETA}) == 401
        phone.goto(address)
        phone.get_by_label("Code", exact=True).fill(code)
        phone.get_by_role("button", name="Pair", exact=True).click()
        expect(screen.get_by_text("Unpair phone")).to_be_visible()
        token = phone.evaluate("sessionStorage.token")
        assert call(f"{address}api/checkout", {}, authorization=f"Bearer {token}") == 405

        screen.keyboard.type(f"{FETA}\n")
        expect(phone.locator("#basket .name")).to_have_text([markup])
        screen.locator("#suggestions").get_by_text("Olives").click()
        screen.locator("#suggestions").get_by_text("Cucumber").click()
        phone.get_by_label("Remove one: Olives").click()
        expect(screen.locator("#basket .name")).to_have_text(["Cucumber", markup])
        screen.get_by_text("Check out").click()
        expect(screen.locator("#basket li")).to_have_count(0)
        expect(phone.get_by_text("Pair with a cart")).to_be_visible()
        assert call(f"{address}api/basket", authorization=f"Bearer {token}") == 401
        wait_until(lambda: stored(tmp_path))

        screen.locator("#suggestions button").first.click()
        screen.get_by_role("switch").click()
        expect(screen.get_by_text("will not be kept")).to_be_visible()
        screen.get_by_text("Check out").click()
        expect(screen.get_by_role("switch")).to_be_checked()
        assert all(url.startswith(cart.url) for url in fetched)
    assert stored(tmp_path) == 1
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.rglob("*.db*"))
