"""Two regions with a real Mosquitto each, bridged: failover, revocation and certificates."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
import time

import pytest

from covey.console import open_console
from covey.demo.fleet import create_fleet
from covey.planning import make_order
from covey.remote import connect
from covey.survey import take_survey
from covey_models.privacy.accountant import Budget
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint
from covey_protocol.link import Link
from covey_protocol.membership import Membership, read_request, tls_context
from covey_protocol.messages import RunSettings
from covey_protocol.packets import Packet
from covey_protocol.topics import Reach, Topics
from covey_protocol.workstation import authority
from tests.hosts import Services, free_port, wait_until
from tests.protocol.brokers import accepted, client
from tests.samples import TASK, covey, plan, records

DEVICES = {"hub-1": "gateway", "north-1": "gateway-north", "north-2": "gateway-north"}


class Site(Services):
    def covey(self, *arguments, **options):
        return covey(*arguments, cwd=self.root, **options)

    def survey(self):
        with open_console(self.root / "fleet") as console:
            return {member.name: member for member in take_survey(console).members}

    def homes(self):
        with connect(self.root / "fleet") as operator:
            return {d.name: d.gateway for d in operator.status().devices if d.online}

    def train(self, devices, rounds=12, **settings):
        with connect(self.root / "fleet") as operator:
            operator.start(make_order(plan(rounds, 0.1), RunSettings(devices, **settings), None))
            return operator.follow(lambda status: None)

    def has_model(self, name):
        return (self.root / name / "models" / "sample" / "model.tflite").exists()


@pytest.fixture
def site(disk):
    with Site(disk, free_port()) as site:
        site.north_port = free_port()
        others = {
            "broker-north": ("broker", f"127.0.0.1:{site.north_port}"),
            "gateway-north": ("gateway", "broker-north"),
            "watcher": ("monitor", ""),
            **{name: ("device", home) for name, home in DEVICES.items()},
        }
        create_fleet(
            disk, site.port, TASK, {name: records(200) for name in DEVICES}, Budget(), others
        )
        for name in ("broker", "broker-north", "gateway", "gateway-north", *DEVICES):
            site.start(name)
        wait_until(lambda: site.homes() == DEVICES)
        yield site


def test_rounds_stay_in_their_region_and_devices_outlive_their_gateway_and_broker(site):
    topics = Topics(Membership.load(site.root / "hub-1", "device").roster.fleet)
    with client(site.root / "watcher", site.port, topics.filter("gateway-north", "group")) as (
        _,
        heard,
    ):
        assert {row.devices for row in site.train(3).run.history} == {3}
        assert heard.empty()
    wait_until(lambda: all(map(site.has_model, DEVICES)))

    site.kill("gateway-north")
    assert site.survey()["gateway-north"].state == "offline"
    assert site.train(3).run.state == "finished"  # Through the bridge.
    site.kill("broker-north")
    assert site.train(3).run.state == "finished"  # By dialling the hub.
    assert set(site.homes().values()) == {"gateway"}
    for name in ("broker-north", "gateway-north"):
        site.start(name)
    wait_until(lambda: site.homes() == DEVICES)
    site.kill("north-2")
    printed = site.covey("fleet", "status", "--fleet", "watcher").stdout
    assert "the root" in printed and "reports to gateway-north" in printed
    assert site.survey()["north-2"].state == "offline"


def test_a_revoked_device_that_stays_connected_can_neither_read_nor_contribute(site):
    site.kill("north-2")
    membership = Membership.load(site.root / "north-2", "device")
    thief = Endpoint(membership.identity, membership.roster)
    read, sessions, stop = [], {}, threading.Event()
    with Link(membership, thief) as link:

        def listen():
            """Unlike an agent, it ignores new rosters and tries its keys on everything."""
            while not stop.is_set():
                event = link.next_event(0.05)
                link.subscribe([thief.topics.filter("+", name) for name in ("+", "to/north-2")])
                received = (
                    thief.open(event, time.monotonic()) if isinstance(event, Packet) else None
                )
                if isinstance(message := getattr(received, "message", None), messages.Beacon):
                    sessions[received.header.sender] = received.header.session
                elif isinstance(message, messages.Welcome):
                    thief.join(received.header, message.path)
                elif isinstance(message, messages.Rekey):
                    with contextlib.suppress(ValueError):
                        thief.hold(received.header, thief.group.path.follow(message.change))
                elif isinstance(message, messages.Ask | messages.Deploy):
                    read.append(message)

        def send(message):
            link.publish(
                [thief.to_member("gateway-north", sessions["gateway-north"], message, Reach.LOCAL)]
            )

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            wait_until(lambda: "gateway-north" in sessions)
            send(messages.Status(Budget(), {}, {}, 0))
            wait_until(lambda: thief.group)
            # A run waits up to its deadline for members that seem online and never answer.
            site.train(2, rounds=2, deadline=2)
            wait_until(lambda: read)  # While a member, it reads the model.

            site.kill("hub-1")
            printed = site.covey("fleet", "revoke", "north-2").stdout
            assert "among devices: hub-1." in printed and "among gateways" not in printed
            assert "Wi-Fi" in printed and "broker-north has a new CRL" in printed
            read.clear()
            unreadable = thief.dropped["stale"]
            status = site.train(1, rounds=2, deadline=2)
            send(messages.Status(Budget(), {}, {}, 0))
            send(messages.Answer(status.run.id, 1, b""))
            with connect(site.root / "fleet") as operator:
                wait_until(
                    lambda: operator.status().dropped.get("unknown-sender", 0) >= 2, pause=0.3
                )
                latest = ("north-1", {"sample": status.run.model})
                wait_until(
                    lambda: latest in [(d.name, d.models) for d in operator.status().devices]
                )
            assert not link.problem and not read and thief.dropped["stale"] > unreadable
        finally:
            stop.set()
            listener.join()

    site.covey("fleet", "revoke", "watcher")
    assert accepted(tls_context(site.root / "north-2"), site.port)
    site.kill("broker")
    site.start("broker")
    verdicts = [
        accepted(tls_context(site.root / name), site.port)
        for name in ("north-2", "watcher", "hub-1")
    ]
    assert verdicts == [False, False, True]


def test_renewal_reaches_a_running_device_and_a_board_shelved_past_expiry(site, monkeypatch):
    certificate = site.root / "north-1" / "member.crt"
    old = certificate.read_bytes()
    (site.root / "north-1" / "request").rename(site.root / "request")  # As if on another machine.
    assert "If it cannot connect: Copy" in site.covey("fleet", "renew", "north-1").stdout
    wait_until(lambda: certificate.read_bytes() != old)
    assert "now using a renewed certificate" in site.log("north-1")
    wait_until(lambda: not site.survey()["north-1"].renewal_waiting)

    monkeypatch.setattr(authority, "_expiry", lambda: int(time.time()) - 86_400)
    site.covey("enrol", "device", "shelved")
    signer = authority.Authority(site.root / "fleet")
    with signer.amend() as roster:
        roster.admit(read_request(site.root / "shelved" / "request").member, "gateway")
    shutil.copytree(signer.issue("shelved"), site.root / "shelved", dirs_exist_ok=True)
    site.start("shelved")
    wait_until(lambda: "no link" in site.log("shelved"))
    assert "Renewed the device shelved" in site.covey("fleet", "renew").stdout
    shutil.copy(site.root / "fleet" / "members" / "shelved" / "member.crt", site.root / "shelved")
    wait_until(lambda: "shelved" in site.homes())


def test_boards_that_boot_in_1970_or_months_behind_join_and_train(site):
    for name, clock in (("north-1", "@1970-01-01 00:00:30"), ("gateway-north", "-200d")):
        site.kill(name)
        # The library itself, since the wrapper would leave its child behind when killed.
        ask = ["faketime", "-f", clock, "printenv", "LD_PRELOAD"]
        settings = [
            f"LD_PRELOAD={subprocess.check_output(ask, text=True).strip()}",
            f"FAKETIME={clock}",
        ]
        site.start(name, wrapper=["env", "TZ=UTC", "FAKETIME_DONT_FAKE_MONOTONIC=1", *settings])
    assert {row.devices for row in site.train(3).run.history} == {3}
    assert re.search(r"^00:0[0-2]:", site.log("north-1"), re.MULTILINE)


def test_a_replaced_card_joins_under_the_old_name_and_must_vouch_for_its_records(
    site, flows, flows_task
):
    site.kill("north-1")
    (site.root / "north-1").rename(site.root / "dead-card")
    site.covey("enrol", "device", "north-1")
    assert "ledger is gone" in site.covey("fleet", "replace", "north-1").stdout
    assert "revoked or in use" in site.covey("fleet", "add", "dead-card", fails=True).stderr
    bring = ["device", "import", "--dir", "north-1", "--task", flows_task, flows]
    assert "--never-used" in site.covey(*bring, fails=True).stderr
    site.start("north-1")
    wait_until(lambda: site.homes() == DEVICES)
    assert "name its successor" in site.covey("fleet", "revoke", "gateway", fails=True).stderr
    assert "not to a" in site.covey("train", "stop", "--fleet", "watcher", fails=True).stderr


def test_an_old_backup_is_restored_and_catches_up_before_it_may_sign(site):
    secret = {"env": {**os.environ, "COVEY_PASSPHRASE": "correct horse battery"}}
    wrong = {"env": {**os.environ, "COVEY_PASSPHRASE": "another passphrase"}}
    site.covey("fleet", "encrypt", **secret)
    site.covey("fleet", "backup", "copy", **secret)
    for name in ("fleet/ca.key", "fleet/alert.key", "copy"):
        assert b"PRIVATE" not in (site.root / name).read_bytes()
    assert "needs a passphrase" in site.covey("fleet", "revoke", "north-2", fails=True).stderr
    site.covey("fleet", "revoke", "north-2", **secret)

    shutil.rmtree(site.root / "fleet")
    assert (
        "passphrase is wrong" in site.covey("fleet", "restore", "copy", fails=True, **wrong).stderr
    )
    site.covey("fleet", "restore", "copy", **secret)
    assert "out of date" in site.covey("fleet", "revoke", "hub-1", fails=True, **secret).stderr
    assert json.loads(site.covey("fleet", "status", "--json").stdout)["revoked"] == ["north-2"]
    site.covey("fleet", "revoke", "hub-1", **secret)
    assert site.survey()["gateway"].roster_version > 10**9  # Past any that a shelved board holds.
    assert site.homes() == {"north-1": "gateway-north"}
