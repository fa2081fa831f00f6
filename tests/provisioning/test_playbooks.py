"""What the playbooks do without a board. tests/provisioning/booted has the rest."""

import os
import runpy
import subprocess
import sys

import pytest
import yaml
from ansible.errors import AnsibleFilterError

from covey.provisioning.bundles import Target, pins, release_name
from covey.provisioning.playbooks import FOLDER
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import create_member
from tests.flash import stand_ins
from tests.provisioning.workstation import Played, own_wheel_in
from tests.samples import TASK, covey


def play(folder, *arguments, **variables):
    command = [sys.executable, "-m", "covey", "fleet", "play", *arguments]
    environment = os.environ | {"ANSIBLE_HOME": str(folder / "ansible"), **variables}
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return Played(subprocess.run(command, cwd=folder, env=environment, **options))


@pytest.fixture
def inventory(tmp_path):
    covey("fleet", "init", "--fleet", tmp_path / "fleet", "--broker", "hub.local")
    return tmp_path / "fleet/inventory.yml"


def test_flash_makes_every_boards_image_once_and_prints_no_password(inventory, tmp_path):
    stand_ins.make_image(image := tmp_path / "vendor.img", stand_ins.TRIXIE)
    (tmp_path / "key.pub").write_text(stand_ins.public_key())
    settings = yaml.safe_load(inventory.read_text())
    assert settings["gateways"]["hosts"]["base"]["ansible_host"] == "hub.local"
    for group in ("parent_carts", "child_carts"):  # An inventory need not have these.
        del settings[group], settings["boards"]["children"][group]
    settings["drones"]["hosts"]["drone-2"]["covey_board"] = "other"
    settings["boards"]["vars"] |= {
        "covey_image": image.name,
        "covey_image_checksum": stand_ins.sha256(image),
        "covey_ssh_key": str(tmp_path / "key.pub"),
        "covey_wifi": "Hangar $HOME",
        "covey_wifi_country": "GB",
    }
    inventory.write_text(yaml.safe_dump(settings))
    played = play(tmp_path, "flash", "-vvv", COVEY_WIFI_PASSWORD="hunter {{ 22 }}")
    assert played.status == 0, played.output
    assert "hunter" not in played.output and "Could not match" not in played.output
    boots = {path.stem: stand_ins.read_boot(path) for path in tmp_path.glob("fleet/images/*")}
    assert set(boots) == {"base", "drone-1"}
    for name, boot in boots.items():
        assert yaml.safe_load(boot["user-data"])["hostname"] == name
        assert "Hangar $HOME" in boot["network-config"]
        assert ("enable_uart" in boot["config.txt"]) == (name == "drone-1")
    again = play(tmp_path, "flash", "--limit=base", COVEY_WIFI_PASSWORD="hunter {{ 22 }}")
    assert (again.status, again.those("changed")) == (0, set())


BOOKWORM = {
    "name": "Debian 12",
    "distribution": "debian",
    "release": "12",
    "model": "",
    "architecture": "arm64",
    "systemd": "yes",
    "python": "3.11",
    "system_python": "yes",
}
BOARDS = {
    "pi-32": ({"architecture": "armhf", "model": "Raspberry Pi 3"}, "Pi 3, Debian 12, is not"),
    "nano": ({"distribution": "ubuntu", "release": "18.04"}, "JetPack from 5"),
    "xavier": ({"distribution": "ubuntu", "release": "20.04", "python": "3.8"}, "covey_python"),
    "fedora": ({"distribution": "fedora", "release": "41"}, "Covey needs Raspberry Pi OS"),
    "orin": ({"distribution": "ubuntu", "release": "22.04", "python": "3.10"}, None),
    "trixie": ({"release": "13", "python": "3.13"}, None),
}


def test_the_preflight_names_unsupported_boards_and_mistakes(inventory, tmp_path):
    """No board is contacted: the two tasks that would do so are left out."""
    tasks = yaml.safe_load((FOLDER / "roles/covey/tasks/main.yml").read_text())
    checks = [task for task in tasks if "ansible.builtin.assert" in task]
    files = [str(FOLDER / "roles/covey/vars/main.yml")]
    defaults = yaml.safe_load((FOLDER / "roles/covey/defaults/main.yml").read_text())
    hosts = {
        name: {"covey_description": {"stdout": "".join(f"{k}={v}\r\n" for k, v in lines.items())}}
        for name, (details, _) in BOARDS.items()
        for lines in [BOOKWORM | details]
    }
    hosts["Upper.Case"] = {}
    peer = hosts["trixie"] | {"covey_peer_task": "shop.toml"}
    carts = {"idle": {}, "orphan": peer | {"covey_parent": "nobody"}, "both": peer, "child": peer}
    groups = {"gateways": {"hosts": hosts | {"both": {}}}, "child_carts": {"hosts": carts}}
    inventory.write_text(yaml.safe_dump(groups | {"all": {"vars": defaults}}))
    book = [{"hosts": "all", "gather_facts": False, "vars_files": files, "tasks": checks}]
    (tmp_path / "preflight.yml").write_text(yaml.safe_dump(book))
    command = [sys.executable, "-m", "ansible", "playbook", "-i", inventory, "preflight.yml"]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    trusting = Played(subprocess.run(command, cwd=tmp_path, **options))
    assert trusting.those("failed") == {*hosts, *carts}
    options["env"] = os.environ | {"ANSIBLE_INJECT_FACT_VARS": "false"}
    played = Played(subprocess.run(command, cwd=tmp_path, **options))
    objections = {name: text for name, (_, text) in BOARDS.items() if text}
    objections |= {"idle": "covey_peer_task", "orphan": "its parent", "both": "only dials out"}
    assert played.those("failed") == {*objections, "Upper.Case"}, played.output
    for name, text in objections.items():
        assert any(f"[{name}]" in line and text in line for line in played.output.splitlines())


def test_revoking_a_board_finds_its_members_in_the_roster(inventory, tmp_path):
    members = {"base": "gateway", "lost": "gateway", "lost-mqtt": "broker", "lost-agent": "device"}
    for name, role in members.items():
        create_member(tmp_path / name, name, role)
    covey("fleet", "add", "--fleet", inventory.parent, *(tmp_path / name for name in members))
    members_of = runpy.run_path(FOLDER / "filter_plugins/covey.py")["covey_members_of"]
    assert members_of("lost", inventory.parent, []) == ["lost", "lost-agent", "lost-mqtt"]
    assert members_of("lost", inventory.parent, ["lost-agent"]) == ["lost", "lost-mqtt"]
    assert members_of("typo", inventory.parent, []) == ["typo"]


def test_a_devices_files_are_read_before_they_are_sent(tmp_path):
    files_of = runpy.run_path(FOLDER / "filter_plugins/covey.py")["covey_device_files"]
    (tmp_path / "t.toml").write_text(task_to_toml(TASK))
    (tmp_path / "c.csv").write_text("barcode,name\n")
    assert files_of(tmp_path, ["t.toml"], "t.toml", "") == [str(tmp_path / "t.toml")]
    assert files_of(tmp_path, [], "network", "") == []
    for task, catalogue, cause in (
        ("cart", "", "made-up"),
        ("no", "", "no task"),
        ("", "c.csv", "no items"),
    ):
        with pytest.raises(AnsibleFilterError, match=cause):
            files_of(tmp_path, [], task, catalogue)


def test_pins_follow_the_boards_python_and_roles(tmp_path):
    wheel = own_wheel_in(tmp_path)

    def pinned(python, *lists):
        lines = pins(wheel, Target("aarch64", python, lists)).splitlines()
        assert all("--hash=sha256:" in line for line in lines)
        versions = dict(line.split()[0].split("==") for line in lines)
        assert len(versions) == len(lines)
        return versions

    old, new = pinned("3.10", "base", "device", "web"), pinned("3.13", "base")
    assert {"tomli", "ai-edge-litert", "starlette"} <= set(old) - set(new)
    assert old["numpy"] != new["numpy"]


def test_the_same_code_is_the_same_release(tmp_path):
    target = Target("aarch64", "3.11", ("base",))
    names = [
        release_name(own_wheel_in(tmp_path / folder, change), target)
        for folder, change in {
            "one": lambda tree: None,
            "same": lambda tree: (tree / "covey/main.py").touch(),
            "other": lambda tree: (tree / "covey/main.py").write_text(""),
        }.items()
    ]
    assert names[0] == names[1] != names[2]
