"""A fleet's life on hosts with real systemd, through the real playbooks. Each test builds on the
one before.
"""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest

from covey_models.tasks.loading import load_task
from tests.flight.vehicle import heartbeat
from tests.generated import write_generated_rows
from tests.provisioning.boards import wait_for
from tests.provisioning.workstation import PASSPHRASE, own_wheel_in

pytestmark = pytest.mark.timeout(1500)

DEVICES, ALL = {"drone-1", "cart-1"}, {"base", "drone-1", "cart-1"}
PASSWORD, TOKEN = "the dashboard's $ecret {word", "Bearer webhook-secret"
FOLDER = "/var/lib/covey/device"
AS_DEVICE = "cd / && runuser -u covey-device -- covey device"
# What `site` must leave as it found it.
UNTOUCHED = (
    "cat /proc/sys/kernel/random/boot_id; ip -4 address; ip route; dpkg-query -W '*python*';"
    "find /usr/lib/python3* /usr/local/lib /etc/systemd/network /boot"
    " -name __pycache__ -prune -o -type f -print | sort | md5sum"
)


def arm(board, *, armed):
    (board.root / "etc/heartbeat").write_bytes(heartbeat(armed=armed))
    word = ", armed" if armed else ", disarmed"
    wait_for(lambda: word in board.show("device", "StatusText"))


def fit_autopilot(board):
    shutil.copy(Path(__file__).with_name("autopilot.py"), board.root / "opt")
    (board.root / "etc/heartbeat").write_bytes(heartbeat())
    (board.root / "etc/systemd/system/autopilot.service").write_text(
        "[Service]\nExecStart=/usr/bin/python3 /opt/autopilot.py\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    board.run("systemctl enable --now autopilot")


def release(board):
    return board.run("readlink -f /opt/covey/current").stdout.strip()


def ledger(board):
    statement = json.loads(board.run(f"{AS_DEVICE} budget --dir {FOLDER} --json").stdout)
    # The drone goes on recording into segments of its own.
    return statement["releases"], [s for s in statement["segments"] if s["records"] == 3000]


def online(workstation):
    survey = workstation.ask("fleet", "status") or {"members": []}
    return {member["name"] for member in survey["members"] if member["state"] == "online"}


def train(workstation, task, devices):
    def have_records():
        reports = (workstation.ask("train", "status") or {"devices": []})["devices"]
        ready = [r for r in reports if r["online"] and load_task(task).schema in r["spent"]]
        return {report["name"] for report in ready} >= devices

    wait_for(have_records)
    options = ["--task", task, "--rounds", 5, "--epsilon", 0.2, "--min-devices", len(devices)]
    workstation.covey("train", "start", *options, "--yes", "--wait")
    run = workstation.ask("train", "status")["run"]
    assert run["state"] == "finished"
    assert {entry["devices"] for entry in run["history"]} == {len(devices)}
    return run["model"]


@pytest.fixture(scope="module")
def boards(workstation):
    base, drone, _ = map(workstation.new_board, ["base", "drone-1", "cart-1"])
    fit_autopilot(drone)
    workstation.covey("fleet", "init", "--broker", base.host.address)
    workstation.covey("fleet", "encrypt")
    workstation.fetch_wheels(("base", "web"), ("base", "device"), ("base", "device", "web"))
    with workstation.inventory() as inventory:
        inventory["boards"]["vars"] |= {
            "covey_trial_seconds": 5,
            "covey_dashboard_password": PASSWORD,
            "covey_dashboard_settings": {
                "webhook": {"url": "http://127.0.0.1:9/", "authorization": TOKEN}
            },
        }
        inventory["drones"]["vars"] = {"covey_interface": "eth0", "covey_peer_task": "network"}
        inventory["drones"]["hosts"] = {
            "drone-1": {"ansible_host": drone.host.address, "covey_serial_port": "/dev/autopilot"},
            # This host runs no sshd.
            "drone-2": {"ansible_host": workstation.lab.host("drone-2").address},
        }
        address = workstation.boards["cart-1"].host.address
        inventory["carts"]["hosts"] = {
            "cart-1": {
                "ansible_host": address,
                "covey_privacy_class": "strict",
                "covey_catalogue": "catalogue.csv",
                "covey_secure_sum": True,
            }
        }
    (workstation.fleet / "catalogue.csv").write_text("barcode,name\n1,Tea\n2,Milk\n")
    return workstation.boards


def test_a_dry_run_changes_nothing_and_an_unheard_drone_counts_as_armed(workstation, boards):
    played = workstation.play("site", "--check", "--diff", succeeds=False)
    assert played.those("failed") == {"drone-1"}
    assert "counts as armed" in played.output
    assert played.those("changed") == {"base", "cart-1"}
    for board in boards.values():
        assert (
            board.run("ls -d /*/covey /var/lib/covey /usr/sbin/mosquitto", check=False).stdout == ""
        )
    assert not (workstation.fleet / "members").exists()


def test_site_makes_a_fleet_although_one_board_is_away(workstation, boards):
    before = {name: board.run(UNTOUCHED).stdout for name, board in boards.items()}
    played = workstation.play("site", "--benched", "-vvv", "--diff", succeeds=False)
    assert played.those("unreachable") == {"drone-2"}
    assert not played.those("failed")
    assert online(workstation) >= ALL
    assert before == {name: board.run(UNTOUCHED).stdout for name, board in boards.items()}
    assert boards["base"].run("systemctl is-active mosquitto", check=False).stdout == "inactive\n"
    with workstation.inventory() as inventory:
        del inventory["drones"]["hosts"]["drone-2"]


def test_a_second_site_changes_nothing(workstation, boards):
    assert not workstation.play("site").those("changed")
    assert not workstation.play("site", "--check").those("changed")


def test_the_fleet_trains(workstation, boards, flows_task):
    for name in DEVICES:
        write_generated_rows(boards[name].root / "srv/rows.csv", 3000)
        shutil.copy(flows_task, boards[name].root / "srv/task.toml")
        boards[name].run(f"{AS_DEVICE} import --dir {FOLDER} --task /srv/task.toml /srv/rows.csv")
    assert train(workstation, flows_task, DEVICES) == 1
    assert "epsilon = 0.5" in boards["cart-1"].run(f"cat {FOLDER}/device.toml").stdout


def test_the_dashboard_asks_for_its_login(workstation, boards):
    def status(*options):
        url = f"https://{boards['base'].host.address}:8480/metrics"
        curl = ["curl", "--insecure", "--noproxy", "*", "-so", "/dev/null", "-w", "%{http_code}"]
        return workstation.host.run(*curl, *options, url).stdout

    assert status() == "401"
    assert status("--user", f"operator:{PASSWORD}") == "200"


def test_the_cart_serves_its_screen_on_loopback_alone(workstation, boards):
    cart, curl = boards["cart-1"].host, ["curl", "--noproxy", "*", "--silent", "--fail"]
    assert "<html" in cart.run(*curl, "http://127.0.0.1:8470/").stdout
    assert workstation.host.run(*curl, f"http://{cart.address}:8470/", check=False).returncode


def test_units_are_sandboxed_and_installs_small(boards):
    for name, board in boards.items():
        listing = json.loads(board.run("systemd-analyze security --json=short").stdout)
        units = {row["unit"]: float(row["exposure"]) for row in listing if "covey" in row["unit"]}
        megabytes = int(board.run("du -s --block-size=1MB /opt/covey").stdout.split()[0])
        print(f"{name}: {megabytes} MB, exposure {units}")
        assert len(units) == (3 if name == "base" else 1)
        assert max(units.values()) <= 2.0
        assert megabytes <= 300
    for name, capabilities in ("drone-1", 1 << 13), ("cart-1", 0):
        status = (
            boards[name].run(f"cat /proc/{boards[name].show('device', 'MainPID')}/status").stdout
        )
        assert int(re.search(r"CapEff:\s+(\w+)", status)[1], 16) == capabilities
        assert not re.search(r"Uid:\s+0\s", status)


def test_the_doctor_and_the_journal_tell_how_a_board_is(boards):
    drone = boards["drone-1"]
    # The stand-in autopilot sends nothing but heartbeats.
    wait_for(lambda: "does not send GPS_RAW_INT" in drone.run("covey doctor", check=False).stdout)
    [findings] = json.loads(drone.run("covey doctor --json", check=False).stdout).values()
    states = {finding["check"]: finding["state"] for finding in findings}
    # Whether limits apply in a container depends on the machine, so the kernel is asked.
    capped = drone.run(
        "cd /sys/fs/cgroup/system.slice/covey-device.service && cat memory.max cpu.max", check=False
    )
    assert states.pop("limits") == ("failed" if capped.returncode else "ok")
    assert states.pop("autopilot") == "failed"
    assert set(states.values()) == {"ok"}, findings
    assert {"capture", "runtime", "broker", "storage", "peers"} <= set(states)
    entries = drone.run("journalctl -o cat COVEY_MEMBER=drone-1 COVEY_ROLE=device").stdout
    assert "connected to the broker" in entries


def test_the_agent_keeps_off_a_port_that_flight_software_has(boards):
    drone = boards["drone-1"]
    drone.run("systemctl stop covey-device")
    assert drone.show("device", "Result") == "success"
    drone.run("systemd-run -u flying sh -c 'exec sleep 600 </dev/autopilot'")
    assert drone.run("systemctl start covey-device", check=False).returncode
    assert "in use by sleep" in drone.run("journalctl -o cat -u covey-device").stdout
    drone.run("systemctl stop flying && systemctl restart covey-device")
    arm(drone, armed=False)


def test_a_frozen_agent_is_restarted(workstation, boards):
    cart = boards["cart-1"]
    frozen = cart.show("device", "MainPID")
    cart.run(f"kill -STOP {frozen}")
    wait_for(lambda: cart.show("device", "MainPID") not in (frozen, "0"))
    assert "Watchdog timeout" in cart.run("journalctl -u covey-device").stdout
    wait_for(lambda: cart.show("device", "StatusText").startswith("online"))


def test_a_power_cut_loses_nothing_and_ends_a_trial(workstation, boards):
    ledgers, proven = {name: ledger(boards[name]) for name in DEVICES}, release(boards["cart-1"])
    models = workstation.ask("model", "list")
    boards["cart-1"].run("ln -sfn /opt/covey/releases/on-trial /opt/covey/current")
    for board in boards.values():
        board.pull_the_battery()
    for board in boards.values():
        board.boot()
    wait_for(lambda: online(workstation) >= ALL)
    assert ledgers == {name: ledger(boards[name]) for name in DEVICES}
    assert all(releases >= 6 and segments for releases, segments in ledgers.values())
    assert workstation.ask("model", "list") == models
    assert release(boards["cart-1"]) == proven


def test_no_playbook_changes_an_armed_drone(workstation, boards):
    drone = boards["drone-1"]
    arm(drone, armed=True)
    state = (
        "find /opt/covey /etc/systemd/system /var/lib/covey/*/*.toml -printf '%p %T@\\n' | md5sum"
    )
    before = drone.run(state).stdout, drone.show("device", "InvocationID")
    for playbook in ("site", "upgrade", "uninstall"):
        options = ["--benched", "--limit=drone-1", "-e", "covey_privacy_class=relaxed"]
        assert "is armed" in workstation.play(playbook, *options, succeeds=False).output
    assert before == (drone.run(state).stdout, drone.show("device", "InvocationID"))
    arm(drone, armed=False)
    assert (drone.root / "var/log/autopilot").read_bytes() == b""


def upgrade(workstation, folder, addition, **options):
    def change(tree):
        with (tree / "covey_device/service.py").open("a") as source:
            source.write(addition)

    wheel = own_wheel_in(folder, change)
    return workstation.play("upgrade", "-e", f"covey_wheel={wheel}", **options)


def test_a_broken_upgrade_returns_and_goes_no_further(workstation, boards, tmp_path):
    before = {name: release(board) for name, board in boards.items()}
    spent, cart_run = ledger(boards["drone-1"]), boards["cart-1"].show("device", "InvocationID")
    # It starts well, and dies two seconds later.
    crash = (
        "import os\ntimer = threading.Timer(2, os._exit, [7])\ntimer.daemon = True\ntimer.start()\n"
    )
    played = upgrade(workstation, tmp_path, crash, succeeds=False)
    assert played.those("failed") == {"drone-1"}
    assert "Returned to" in played.output
    assert "since_then: healthy" in played.output
    assert before == {name: release(board) for name, board in boards.items()}
    assert boards["cart-1"].show("device", "InvocationID") == cart_run
    arm(boards["drone-1"], armed=False)
    assert ledger(boards["drone-1"]) == spent


def test_an_upgrade_keeps_records_and_the_ledger(workstation, boards, tmp_path):
    before = {name: release(board) for name, board in boards.items()}
    ledgers = {name: ledger(boards[name]) for name in DEVICES}
    upgrade(workstation, tmp_path, "# A later version.\n")
    for name, board in boards.items():
        assert release(board) != before[name]
        assert board.run("ls -d /opt/covey/releases/*").stdout.split() == [release(board)]
    assert ledgers == {name: ledger(boards[name]) for name in DEVICES}
    assert online(workstation) >= ALL


def test_renewal_reaches_every_kind_of_member(workstation, boards):
    def certificates():
        ends = "head -qn1 /var/lib/covey/*/member.crt"
        return [line for board in boards.values() for line in board.run(ends).stdout.splitlines()]

    before, releases = certificates(), list(map(release, boards.values()))
    workstation.play("renew", "--name", "base,base-mqtt,base-dashboard,drone-1,cart-1")
    assert all(new > old for old, new in zip(before, certificates(), strict=True))
    assert releases == list(map(release, boards.values()))
    wait_for(lambda: online(workstation) >= ALL)


def test_a_gateway_restored_onto_a_new_host_carries_on(workstation, boards, flows_task):
    workstation.play("backup", "-vvv")
    assert "already has a gateway" in (
        workstation.play("restore", "--name", "base", succeeds=False).output
    )
    request = boards["base"].run("cat /var/lib/covey/gateway/request").stdout
    models = workstation.ask("model", "list")
    base = workstation.new_board("base")
    workstation.play("restore", "--name", "base", "-vvv")
    assert base.run("cat /var/lib/covey/gateway/request").stdout != request
    assert workstation.ask("model", "list") == models
    assert train(workstation, flows_task, DEVICES) == 2


def test_a_revoked_board_is_out(workstation, boards, flows_task):
    cart = boards["cart-1"]
    workstation.lab.cut("workstation", "cart-1")
    played = workstation.play("revoke", "--name", "cart-1")
    workstation.lab.restore("workstation", "cart-1")
    assert "Wi-Fi password" in played.output
    assert "refuses this certificate" in cart.run("covey doctor", check=False).stdout
    assert train(workstation, flows_task, {"drone-1"}) == 3
    assert "cart-1 is revoked" in workstation.play("site", "-l", "cart-1", succeeds=False).output


def test_uninstalling_keeps_the_ledger_unless_told(workstation, boards):
    cart, found = boards["cart-1"], "find / -xdev -name '*covey*' -prune -print"
    workstation.play("uninstall", "-l", "cart-1")
    assert cart.run(f"{found}; systemctl list-units -q 'covey*'").stdout == "/var/lib/covey\n"
    assert (cart.root / FOLDER.lstrip("/") / "records.db").exists()
    workstation.play("uninstall", "-l", "cart-1", "-e", "covey_purge=true")
    assert cart.run(f"{found}; grep covey /etc/passwd", check=False).stdout == ""


def test_no_secret_was_printed(workstation, boards):
    keys = [path for board in boards.values() for path in board.root.glob("var/lib/covey/*/*.key")]
    keys += [workstation.fleet / "signing.key", workstation.fleet / "sealing.key"]
    assert len(keys) == 10
    backup_in_base64 = base64.b64encode(b"SQLite format 3").decode()
    output = "".join(workstation.transcript)
    secrets = [PASSPHRASE, "$ecret", TOKEN, "PRIVATE KEY", backup_in_base64]
    for secret in secrets + [key.read_text().splitlines()[1] for key in keys]:
        assert secret not in output
