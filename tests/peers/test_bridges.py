"""A store set up by the documented commands, on three real Mosquittos on loopback."""

import json

import numpy as np
from msgspec.structs import replace

from covey.experiment import row_numbers
from covey_device.service import opened_store
from covey_device.settings import TrainingSettings, load_settings, save_settings
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import Membership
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


def test_a_device_with_neither_a_gateway_nor_peers_says_so(tmp_path):
    def run(*arguments, **options):
        return covey(*arguments, cwd=tmp_path, **options)

    run("fleet", "init")
    assert "made-up items" in run("enrol", "device", "x", "--peers", "cart", fails=True).stderr
    run("enrol", "device", "x")
    run("fleet", "add", "x")
    assert "add [peers]" in run("device", "run", "--dir", "x", fails=True).stderr
