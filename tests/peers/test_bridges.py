"""A store set up by the documented commands, on three real Mosquittos on loopback."""

import json

import numpy as np
from msgspec.structs import replace

from covey.demo.fleet import admit
from covey.experiment import row_numbers
from covey.remote import connect
from covey_device.service import opened_store, prepare_device
from covey_device.settings import DeviceSettings, TrainingSettings, load_settings, save_settings
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import Membership
from covey_protocol.workstation.authority import Authority
from tests.cart import shop
from tests.hosts import Services, free_port, wait_until
from tests.samples import covey

TASK = replace(shop.TASK, name="shop")
HOMES = {"cart-1": "broker-b", "cart-2": "broker-c", "cart-3": "broker-c"}


def set_up(root):
    def run(*arguments, **options):
        return covey(*arguments, cwd=root, **options)

    (root / "shop.toml").write_text(task_to_toml(TASK))
    run("fleet", "init", "--broker", "127.0.0.1", "--port", free_port())
    for name in ("broker-a", "broker-b", "broker-c"):
        run("enrol", "broker", name)
        run("fleet", "add", name, *["--address", f"127.0.0.1:{free_port()}"] * (name != "broker-a"))
    for name, home in HOMES.items():
        run("enrol", "device", name, "--epsilon", 3, "--peers", "shop.toml")
        run("fleet", "add", name, "--broker", home)
        settings = load_settings(root / name)
        peers = replace(settings.peers, pause_seconds=0.3, answer_seconds=1, min_records=100)
        fit = TrainingSettings(1000, 0, 0)
        save_settings(root / name, replace(settings, peers=peers, training=fit))
    return run


def test_brokers_bridge_round_a_dead_hub_and_revocation_needs_no_gateway(disk):
    run = set_up(disk)
    for number, name in enumerate(HOMES):
        records = shop.baskets().take(np.arange(number, 3000, 3))
        with opened_store(disk / name) as store:
            store.imported.add(TASK, records, row_numbers(records))

    def sums(*names):
        members = json.loads(run("fleet", "status", "--json").stdout)["members"]
        peers = [m["peer"] for m in members if m["name"] in names]
        settled = all(peer and peer["model"] and not peer["training"] for peer in peers)
        return settled and {(peer["releases"], peer["broker"]) for peer in peers}

    with Services(disk, 0) as site:
        # The hub is never started. Each cart was given a roster without those added after it.
        for name in ("broker-b", "broker-c", *HOMES):
            site.start(name)
        wait_until(lambda: sums(*HOMES) == {(3, "broker-b"), (3, "broker-c")}, 60)
        assert "SHELL of shop on broker-c, model" in run("fleet", "status").stdout
        suggested = run("recommend", "--model", "cart-1/models/shop", "Spaghetti").stdout
        assert "Parmesan" in suggested

        assert "Revoked" in run("fleet", "revoke", "cart-3").stdout
        wait_until(lambda: sums("cart-1", "cart-2") == {(2, "broker-b"), (2, "broker-c")}, 60)
        assert "cart-3" not in Membership.load(disk / "cart-1", "device").roster.devices
    assert "no gateway to ask" in run("train", "status", fails=True).stderr


def test_a_device_that_was_added_before_any_gateway_says_so_and_joins_the_first(disk):
    refused = covey("enrol", "device", "x", "--peers", "cart", cwd=disk, fails=True)
    assert "made-up items" in refused.stderr
    authority = Authority.create(disk / "fleet", "127.0.0.1", free_port())
    admit(authority, disk, {"broker": ("broker", ""), "x": ("device", "")})
    prepare_device(disk / "x", DeviceSettings(1, Budget()))
    with Services(disk, 0) as site:
        site.start("broker")
        site.start("x")
        wait_until(lambda: "add [peers]" in site.log("x"))
        admit(authority, disk, {"gateway": ("gateway", "")})
        site.start("gateway")
        with connect(disk / "fleet") as operator:
            wait_until(lambda: [device.online for device in operator.status().devices] == [True])
