"""The command and its web server, as an operator sets them up. Few tests need a broker."""

import base64
import contextlib
import http.client
import json
import ssl
from urllib.parse import urlsplit

import pytest

from covey.demo.fleet import admit, create_fleet
from covey_device.peers.settings import PeerSettings
from covey_device.service import prepare_device
from covey_device.settings import DeviceSettings
from covey_gateway.dashboard.https import https_context
from covey_gateway.dashboard.service import _Keeper
from covey_gateway.dashboard.settings import DashboardSettings, load_settings
from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget
from covey_protocol.membership import Membership
from covey_protocol.workstation import vault
from covey_protocol.workstation.authority import Authority
from tests.dashboard.viewing import start_dashboard, state_of
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, covey

PASSWORD = "correct hörse battery"
JSON = {"Content-Type": "application/json"}


@contextlib.contextmanager
def new_fleet(folder):
    with Services(folder, free_port()) as services:
        create_fleet(folder, services.port, TASK, {}, Budget(), {"laptop": ("monitor", "")})
        yield services


@pytest.fixture
def services(tmp_path):
    with new_fleet(tmp_path) as services:
        yield services


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with new_fleet(tmp_path_factory.mktemp("fleet")) as services:
        yield start_dashboard(services)


def ask(address, path, headers=None, body=None, context=None):
    port = urlsplit(address).port
    if context:
        connection = http.client.HTTPSConnection("localhost", port, context=context)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port)
    with contextlib.closing(connection):
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def test_it_listens_on_loopback_and_allows_only_its_own_files(address):
    page = ask(address, "/")
    assert address.startswith("http://127.0.0.1:") and page.status == 200
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy


MUTE = '{"seconds": 60}'


@pytest.mark.parametrize(
    ("path", "headers", "body", "status"),
    [
        ("/api/state", {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, None, 200),
        ("/api/state", {"Host": "[::1]:8480"}, None, 200),
        ("/api/state", {"Host": "other.example"}, None, 421),
        ("/api/state", {"Host": "127.0.0.1.other.example"}, None, 421),
        ("/api/state", {"Origin": "http://other.example"}, None, 403),
        ("/api/alerts.csv", {"Sec-Fetch-Site": "cross-site"}, None, 403),
        ("/", {"Sec-Fetch-Site": "cross-site"}, None, 200),
        ("/api/mute", {**JSON, "Origin": "http://127.0.0.1:1"}, MUTE, 403),
        ("/api/mute", {**JSON, "Origin": "null"}, MUTE, 403),
        ("/api/mute", {"Content-Type": "text/plain"}, MUTE, 415),
        ("/api/mute", JSON, MUTE, 200),
        ("/api/mute", JSON, '{"seconds": 604800}', 200),
        ("/api/mute", JSON, '{"seconds": 604801}', 400),
        ("/api/mute", JSON, b'{"seconds": 5, "device": "\xff"}', 400),
        ("/api/mute", JSON, "[" * 8000, 400),
        ("/api/mute", JSON, " " * 9000, 413),
        ("/api/alerts?limit=9999", {}, None, 400),
        ("/api/alerts?through=99999999999999999999", {}, None, 400),
        ("/api/alerts?search=%27%00%25", {}, None, 200),
        ("/api/devices/nobody?seconds=nan", {}, None, 400),
        ("/../settings.py", {}, None, 404),
    ],
    ids=lambda value: str(value)[:40],
)
def test_hosts_origins_and_bad_requests(address, path, headers, body, status):
    assert ask(address, path, headers, body).status == status


def test_another_address_needs_a_login_and_gets_tls(services):
    folder = services.root / "laptop"
    refused = covey("dashboard", "--dir", folder, "--address", "0.0.0.0", fails=True)
    assert "--set-login" in refused.stderr
    setting = ("dashboard", "--dir", folder, "--set-login", "ana")
    covey(*setting, input=f"{PASSWORD}\r\n")
    assert covey(*setting, input=PASSWORD).stdout == "unchanged\n"
    assert (folder / "dashboard/login").stat().st_mode & 0o077 == 0

    address = start_dashboard(services, "--dir", folder, "--address", "0.0.0.0")
    context = ssl.create_default_context(cafile=folder / "dashboard/https.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def visit(path, login=""):
        header = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        return ask(address, path, header if login else {}, context=context)

    assert address.startswith("https://")
    assert [visit(path).status for path in ("/", "/metrics", "/api/stream")] == [401] * 3
    assert [visit("/", login).status for login in ("ana:wrong", f"bo:{PASSWORD}")] == [401] * 2
    assert list(json.loads(visit("/healthz").text)) == ["feed"]
    about = json.loads(visit("/api/state", f"ana:{PASSWORD}").text)["about"]
    assert "stays on the workstation" in about["sealed"]
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        ask(address, "/healthz")
    assert "already at work" in covey("dashboard", "--dir", folder, "--port", 0, fails=True).stderr
    services.running["dashboard"].terminate()
    assert services.running["dashboard"].wait() == 0
    assert "Traceback" not in services.log("dashboard")


def test_a_roster_signed_meanwhile_is_not_overwritten(services):
    fleet = services.root / "fleet"
    keeper, authority = _Keeper(Membership.load(fleet, "operator")), Authority(fleet)
    with authority.amend() as roster:
        roster.renew("laptop")
    heard = authority.roster
    with authority.amend() as roster:
        roster.revoke("laptop")
    keeper.keep_roster(heard)
    assert "laptop" not in Authority(fleet).roster.members


def test_a_fleets_backup_leaves_out_the_dashboards_folder(services):
    fleet = services.root / "fleet"
    https_context(fleet, DashboardSettings(), ["localhost"])
    assert any((fleet / "dashboard").iterdir())
    vault.back_up(fleet, services.root / "backup", lambda: PASSWORD)
    vault.restore(services.root / "backup", services.root / "restored", lambda: PASSWORD)
    assert not (services.root / "restored/dashboard").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "prot"),
        ("retention_days = 0", "retention_days"),
        ('certificate = "a.pem"', "together"),
        ('[webhook]\nurl = "file:///x"', "http://"),
        ('[webhook]\nurl = "https://pager.example:port/"', "port"),
        ('[webhook]\nurl = "http://pager.example/"\ndetails = true', "https://"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, text, cause):
    (tmp_path / "dashboard.toml").write_text(text)
    with pytest.raises(CoveyError, match=f"dashboard.toml: .*{cause}"):
        load_settings(tmp_path)


def test_with_no_gateway_it_runs_on_any_broker_and_returns_to_the_hub(disk):
    with Services(disk, free_port()) as services:
        authority = Authority.create(disk / "fleet", "127.0.0.1", services.port)
        west = f"127.0.0.1:{free_port()}"
        places = {
            "broker": ("broker", ""),
            "broker-2": ("broker", west),
            "cart": ("device", "broker"),
        }
        admit(authority, disk, places)
        prepare_device(disk / "cart", DeviceSettings(1, Budget(), peers=PeerSettings("network")))
        services.start("broker-2")
        address = start_dashboard(services)

        def heard():
            state = state_of(address)
            return [bridge["name"] for bridge in state["peers"]["bridges"] if bridge["heard"]]

        wait_until(lambda: heard() == ["broker-2"], 60, 0.1)
        services.start("broker")
        services.start("cart")
        wait_until(lambda: heard() == ["broker"], 60, 0.1)
        assert state_of(address)["summary"]["problem"] == ""
