"""A store with no gateway, through the real playbooks. Each test builds on the one before."""

import csv
import json

import numpy as np
import pytest
from msgspec.structs import replace

from covey_models.tasks.loading import task_to_toml
from tests.cart import shop
from tests.provisioning.boards import wait_for
from tests.provisioning.workstation import own_wheel_in

pytestmark = pytest.mark.timeout(1500)

PARENTS, CHILDREN = ["east", "west"], ["cart-1", "cart-2"]
FOLDER = "/var/lib/covey/device"
CURL = ["curl", "--noproxy", "*", "--silent", "--fail"]
PAIR = [shop.CODES[name] for name in sorted(shop.CODES)[:2]]


def peers(workstation):
    survey = workstation.ask("fleet", "status") or {"members": []}
    return {member["name"]: member["peer"] for member in survey["members"] if member["peer"]}


def agreed_model(workstation, names, releases):
    """Waits until those peers have one model, of that many releases."""

    def agreed():
        heard = peers(workstation)
        found = {
            (peer["model"], peer["releases"], peer["training"]) if peer else None
            for peer in map(heard.get, names)
        }
        model, *rest = (len(found) == 1 and found.pop()) or [None]
        return rest == [releases, False] and model

    return wait_for(agreed)


def sell(board, seed):
    """Baskets at random, but half of them have both of `PAIR`."""
    rng, codes = np.random.default_rng(seed), list(shop.CODES.values())
    baskets = [[*rng.choice(codes, 3), *PAIR * (number % 2)] for number in range(1500)]
    with (board.root / "srv/baskets.csv").open("w", newline="") as file:
        csv.writer(file).writerows(baskets)
    board.run(
        f"cd {FOLDER} && runuser -u covey-device -- "
        "covey device import --dir . --task shop.toml /srv/baskets.csv"
    )


def dashboard(boards):
    return json.loads(boards["west"].host.run(*CURL, "http://127.0.0.1:8480/api/state").stdout)


@pytest.fixture(scope="module")
def boards(workstation):
    hosts = {
        name: {"ansible_host": workstation.new_board(name).host.address}
        for name in PARENTS + CHILDREN
    }
    workstation.lab.cut(*CHILDREN)
    workstation.covey("fleet", "init", "--broker", hosts["east"]["ansible_host"])
    workstation.fetch_wheels(("base", "device", "web"))
    hosts["cart-1"] |= {"covey_parent": "west", "covey_serial_port": "/dev/ttyACM9"}
    with workstation.inventory() as inventory:
        for group in ("gateways", "brokers", "drones"):
            inventory[group] = {"hosts": {}}
        inventory["dashboards"]["hosts"] = {"west": None}
        inventory["parent_carts"]["hosts"] = {name: hosts[name] for name in PARENTS}
        inventory["child_carts"]["hosts"] = {name: hosts[name] for name in CHILDREN}
        inventory["boards"]["vars"] |= {
            "covey_trial_seconds": 2,
            "covey_privacy_class": "relaxed",
            "covey_catalogue": "catalogue.csv",
            "covey_peer_task": "shop.toml",
            "covey_peer_settings": {"pause_seconds": 1},
        }
    shop.write_catalogue(workstation.fleet, shop.TASK.baskets.items.items())
    (workstation.fleet / "shop.toml").write_text(task_to_toml(replace(shop.TASK, name="shop")))
    return workstation.boards


def test_site_makes_a_store_and_a_second_changes_nothing(workstation, boards):
    workstation.play("site")
    wait_for(lambda: set(peers(workstation)) == set(boards))
    brokers = {name: peer["broker"] for name, peer in peers(workstation).items()}
    assert brokers.items() >= {"east": "", "west": "west-mqtt", "cart-1": "west-mqtt"}.items()
    assert not workstation.play("site").those("changed")


def test_only_parents_listen_beyond_loopback(boards):
    for name, board in boards.items():
        sockets = {line.split()[4] for line in board.run("ss -Hltun").stdout.splitlines()}
        ports = {each.rpartition(":")[2] for each in sockets if not each.startswith("127.")}
        assert ports == ({"22", "8883"} if name in PARENTS else {"22"})
        assert "127.0.0.1:8470" in sockets


def test_a_cart_with_no_baskets_suggests_what_the_others_sold(workstation, boards):
    for seed, name in enumerate(["east", "west", "cart-2"]):
        sell(boards[name], seed)
    model = agreed_model(workstation, boards, releases=3)
    scan = [*CURL, "--json", json.dumps({"code": PAIR[0]}), "http://127.0.0.1:8470/api/scan"]
    wait_for(
        lambda: (
            [
                item["code"]
                for item in json.loads(boards["cart-1"].host.run(*scan).stdout)["suggestions"]
            ][:1]
            == PAIR[1:]
        )
    )
    wait_for(lambda: {peer["model"] for peer in dashboard(boards)["peers"]["peers"]} == {model})
    assert dashboard(boards)["summary"]["feed"] == "live"


def test_the_doctor_examines_a_cart(boards):
    [findings] = json.loads(
        boards["cart-1"].run("covey doctor --json", check=False).stdout
    ).values()
    found = {finding["check"]: finding for finding in findings if finding["check"] != "limits"}
    assert "plug it in" in found.pop("scanner")["detail"]
    assert {finding["state"] for finding in found.values()} == {"ok"}, findings
    assert {"peers", "catalogue", "broker", "service"} <= set(found)


def test_a_revoked_cart_is_cut_off_and_its_baskets_leave_the_model(workstation, boards):
    before = agreed_model(workstation, boards, releases=3)
    workstation.play("revoke", "--name", "cart-2")
    assert agreed_model(workstation, [*PARENTS, "cart-1"], releases=2) != before
    # It fails only if both parents refuse it.
    said = boards["cart-2"].run("covey doctor", check=False).stdout
    assert "failed  broker" in said or "it may be revoked" in said
    wait_for(lambda: boards["cart-2"].show("device", "StatusText").startswith("offline"))
    wait_for(lambda: dashboard(boards)["keys"]["revoked"] == [["cart-2", "device"]])


def test_the_other_playbooks_need_no_gateway(workstation, boards, tmp_path):
    west = boards["west"]

    def issued():
        return west.run("head -qn1 /var/lib/covey/*/member.crt; readlink /opt/covey/proven").stdout

    def add_a_failing_check(tree):
        """It did not pass before, so it is no reason to return."""
        with (tree / "covey/doctor/examination.py").open("a") as source:
            source.write(
                "examine = lambda f, old=examine: [*old(f), Finding('new', 'failed', '?')]"
            )

    before, wheel = issued(), own_wheel_in(tmp_path, add_a_failing_check)
    workstation.play("upgrade", "--limit=west", "-e", f"covey_wheel={wheel}")
    workstation.play("renew", "--name", "west,west-mqtt,west-dashboard", "--limit=west")
    assert set(before.splitlines()).isdisjoint(issued().splitlines())
    assert "no board needs a backup" in workstation.play("backup").output
    workstation.play("uninstall", "--limit=east")
    assert not (boards["east"].root / "opt/covey").exists()
    # That was the hub.
    sell(boards["cart-1"], 9)
    model = agreed_model(workstation, ["west", "cart-1"], releases=3)
    wait_for(lambda: model in {peer["model"] for peer in dashboard(boards)["peers"]["peers"]})
