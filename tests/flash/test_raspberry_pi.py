import json
import lzma

import pytest
import yaml

from covey.flashing.board import Board, make_wifi
from covey.flashing.first_boot import WIFI_PROFILE
from covey.flashing.image import flash_image
from covey_models.errors import CoveyError
from tests.flash import consumers
from tests.flash.conftest import PASSWORD, SSID, WIFI
from tests.flash.stand_ins import (
    BOOKWORM,
    BOOT_START,
    DEBIAN,
    KERNEL_ARGUMENTS,
    MIB,
    ROOT_START,
    TRIXIE,
    make_image,
    read_boot,
    sha256,
    write_tree,
)

WIFI_KEY = make_wifi(SSID, "GB", PASSWORD).key
# The image's placeholder account, its radio switched off, and the part of userconf that renames.
PI_ROOT = DEBIAN | {
    "etc/passwd": DEBIAN["etc/passwd"] + "pi:x:1000:1000::/home/pi:/usr/sbin/nologin\n",
    "etc/shadow": DEBIAN["etc/shadow"] + "pi:!:19000:0:99999:7:::\n",
    "etc/group": DEBIAN["etc/group"] + "pi:x:1000:\n",
    "home/pi/.profile": "",
    "var/lib/NetworkManager/NetworkManager.state": "[main]\nWirelessEnabled=false\n",
    "var/lib/systemd/rfkill/platform-fe300000.mmcnr:wlan": "1\n",
    "usr/lib/userconf-pi/userconf": '#!/bin/sh\nusermod -l "$1" -m -d "/home/$1" pi\n',
}


def test_a_cloud_init_image_reads_back_and_passes_the_boards_own_checks(
    flash, trixie, key, tmp_path
):
    packed, out = tmp_path / "raspios.img.xz", tmp_path / "drone 1@@é.img"
    packed.write_bytes(lzma.compress(trixie.read_bytes(), preset=0))
    listing = tmp_path / "raspios.img.xz.sha256"
    listing.write_text(f"{sha256(packed)}  {packed.name}\n")
    done = flash(packed, "--to", out, "--checksum", listing, *WIFI, "--uart", "--json")

    report = json.loads(done.stdout)
    assert (report["method"], report["address"]) == ("cloud-init", "drone-1.local")
    assert (report["sha256"], report["serial_port"]) == (sha256(out), "/dev/ttyAMA0")
    assert "Writing: 50%" in done.stderr and "Verifying: 100%" in done.stderr
    before, after = trixie.read_bytes(), out.read_bytes()
    assert after[:BOOT_START] == before[:BOOT_START] and after[ROOT_START:] == before[ROOT_START:]
    assert PASSWORD.encode() not in after and b"laptop" not in after
    assert out.stat().st_blocks * 512 < 4 * MIB and out.stat().st_mode & 0o077 == 0

    boot = read_boot(out)
    assert boot.keys() == TRIXIE.keys()
    assert boot["user-data"].startswith("#cloud-config\n")
    assert consumers.cloud_init_objections(boot["user-data"]) == ""
    misspelt = boot["user-data"].replace("lock_passwd", "lock_password")
    assert "users" in consumers.cloud_init_objections(misspelt)
    assert consumers.netplan_joins(boot["network-config"]) == (SSID, WIFI_KEY)
    settings = yaml.safe_load(boot["user-data"])
    (user,) = settings["users"]
    assert settings["manage_etc_hosts"] == "localhost"
    assert (settings["hostname"], settings["ssh_pwauth"]) == ("drone-1", False)
    assert (user["name"], user["ssh_authorized_keys"], user["lock_passwd"]) == (
        "pilot",
        [key],
        True,
    )
    assert yaml.safe_load(boot["meta-data"])["local-hostname"] == "drone-1"
    assert boot["cmdline.txt"] == (
        "console=tty1 root=PARTUUID=0c07e700-02 rootwait cgroup_enable=memory "
        "cfg80211.ieee80211_regdom=GB\n"
    )
    assert boot["config.txt"].startswith(TRIXIE["config.txt"] + "\n")
    assert "[pi4]\nenable_uart=1\ndtoverlay=disable-bt\n" in boot["config.txt"]
    assert boot["config.txt"].endswith("[pi5]\ndtparam=uart0=on\n[all]\n")


def test_without_options_the_serial_console_and_the_radio_are_left_alone(flash, trixie, tmp_path):
    done = flash(trixie, "--to", tmp_path / "out.img", "--hostname", "007", "--user", "no")
    assert "ssh no@007.local" in done.stdout
    boot = read_boot(tmp_path / "out.img")
    assert boot["config.txt"] == TRIXIE["config.txt"]
    assert boot["cmdline.txt"] == f"{KERNEL_ARGUMENTS} cgroup_enable=memory\n"
    assert "wifis" not in yaml.safe_load(boot["network-config"])["network"]
    settings = yaml.safe_load(boot["user-data"])
    assert (settings["hostname"], settings["users"][0]["name"]) == ("007", "no")


def test_bookworms_script_sets_the_board_up_once_and_survives_a_failed_try(
    flash, bookworm, key, tmp_path
):
    flash(bookworm, "--to", tmp_path / "out.img", *WIFI)
    boot = read_boot(tmp_path / "out.img")
    assert boot.keys() == {*BOOKWORM, "firstrun.sh"}
    arguments = dict(word.partition("=")[::2] for word in boot["cmdline.txt"].split())
    root, firmware = tmp_path / "root", tmp_path / "root/boot/firmware"
    write_tree(root, PI_ROOT)
    write_tree(firmware, boot)
    start = f"chmod +x {arguments['systemd.run']}; {arguments['systemd.run']}"

    # userconf is not executable yet.
    assert consumers.run_inside(root, f"{start} || echo failed") == "failed\n"
    assert "pilot" in (firmware / "firstrun.log").read_text()
    assert (firmware / "cmdline.txt").read_text() == boot["cmdline.txt"]

    (root / "usr/lib/userconf-pi/userconf").chmod(0o755)
    questions = (
        "id -Gn pilot; systemctl is-enabled ssh; stat -c '%U %a' /home/pilot/.ssh "
        f"/home/pilot/.ssh/authorized_keys /etc/sudoers.d/* /{WIFI_PROFILE}"
    )
    answers = consumers.run_inside(root, f"{start}; {questions}").splitlines()
    assert answers == [
        "pi dialout sudo",
        "enabled",
        "pilot 700",
        "pilot 600",
        "root 440",
        "root 600",
    ]
    assert (root / "home/pilot/.ssh/authorized_keys").read_text() == f"{key}\n"
    assert "pilot:*:" in (root / "etc/shadow").read_text()
    assert ":/home/pilot:/bin/bash" in (root / "etc/passwd").read_text()
    assert (root / "etc/hostname").read_text() == "drone-1\n"
    assert (root / "etc/hosts").read_text() == "127.0.1.1 drone-1\n127.0.0.1\tlocalhost\n"
    assert consumers.network_manager_reads(root / WIFI_PROFILE) == (SSID, WIFI_KEY)
    assert not (root / "var/lib/NetworkManager/NetworkManager.state").exists()
    assert [path.read_text() for path in root.glob("var/lib/systemd/rfkill/*")] == ["0\n"]
    assert {path.name for path in firmware.iterdir()} == BOOKWORM.keys()
    assert (firmware / "cmdline.txt").read_text() == (
        f"{KERNEL_ARGUMENTS} cgroup_enable=memory cfg80211.ieee80211_regdom=GB\n"
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (TRIXIE | {"kernel7l.img": ""}, "32-bit"),
        (BOOKWORM | {"config.txt": "#hdmi_safe=1\n"}, "bullseye"),
        (TRIXIE | {"vmlinuz": ""}, "not Raspberry Pi OS"),
        ({"readme.txt": ""}, "not Raspberry Pi OS"),
        (BOOKWORM | {"userconf.txt": "pi:hash"}, "already set up.*userconf.txt"),
        (TRIXIE | {"meta-data": "instance-id: covey-1"}, "already set up"),
    ],
)
def test_an_image_that_would_not_make_a_sound_board_is_refused(files, cause, key, tmp_path):
    image = make_image(tmp_path / "in.img", files)
    with pytest.raises(CoveyError, match=cause):
        flash_image(image, sha256(image), tmp_path / "out.img", Board("a", "b", (key,)), bool)
    assert list(tmp_path.iterdir()) == [image]
