"""Raspberry Pi OS, set up from its boot partition by the hooks that Raspberry Pi Imager uses."""

import re
import uuid
from typing import Literal

import msgspec

from covey.flashing import first_boot
from covey.flashing.board import GROUPS, SUDO_RULE, Board
from covey.flashing.boot_partition import BootPartition
from covey_models.errors import CoveyError, shorten

SERIAL_PORT = "/dev/ttyAMA0"

_INSTANCE_PREFIX = "covey-"
_SERIAL_CONSOLE = re.compile(r"console=(serial0|ttyAMA0|ttyS0)\b")
# netplan passes a name on as it is, and NetworkManager takes these for escapes or lists of bytes.
_MISREAD_SSID = re.compile(r"\\;|^[0-9 ]*;[0-9; ]*$")
# A 32-bit system carries the 64-bit kernel too, so only these tell it apart.
_32_BIT_KERNELS = {"kernel.img", "kernel7.img", "kernel7l.img"}
# Each could bring another board's account, password or network.
_EARLIER_SETTINGS = {
    "custom.toml",
    "firstrun.sh",
    "userconf",
    "userconf.txt",
    "wpa_supplicant.conf",
}
_RUN_ONCE = (
    "systemd.run=/boot/firmware/firstrun.sh",
    "systemd.run_success_action=reboot",
    "systemd.unit=kernel-command-line.target",
)


def set_up(boot: BootPartition, board: Board) -> Literal["cloud-init", "firstrun"]:
    """Returns the way that the image takes its settings."""
    names = boot.names()
    if found := _unsupported(boot, names):
        raise CoveyError(
            f"the image is {found}; use 64-bit Raspberry Pi OS Lite, bookworm or later, "
            "as downloaded"
        )
    has_cloud_init = "user-data" in names
    # Without the memory controller, which the image turns off, systemd's limits do nothing.
    kernel_arguments = [*boot.read("cmdline.txt").split(), "cgroup_enable=memory"]
    if board.uart:
        kernel_arguments = [word for word in kernel_arguments if not _SERIAL_CONSOLE.match(word)]
        boot.write("config.txt", boot.read("config.txt") + first_boot.template("uart.txt"))
    if board.wifi:
        kernel_arguments.append(f"cfg80211.ieee80211_regdom={board.wifi.country}")
    if has_cloud_init:
        for name, text in cloud_init_files(board).items():
            boot.write(name, text)
    else:
        files = first_boot.system_files(board)
        boot.write("firstrun.sh", first_boot.script(board, "raspberry-pi.sh", files))
        kernel_arguments += _RUN_ONCE
    boot.write("cmdline.txt", " ".join(kernel_arguments) + "\n")
    return "cloud-init" if has_cloud_init else "firstrun"


def _unsupported(boot: BootPartition, names: set[str]) -> str | None:
    if "vmlinuz" in names or not {"cmdline.txt", "config.txt"} <= names:
        return "not Raspberry Pi OS"
    if names & _32_BIT_KERNELS:
        return "32-bit Raspberry Pi OS (armhf)"
    # The boot partition names no release, but bookworm came with a new config.txt.
    config = boot.read("config.txt")
    if "hdmi_safe" in config and "auto_initramfs" not in config:
        return "Raspberry Pi OS bullseye or older"
    if earlier := names & _EARLIER_SETTINGS:
        return f"already set up for a board (it has {min(earlier)})"
    if "meta-data" in names and _INSTANCE_PREFIX in boot.read("meta-data"):
        return "already set up for a board"
    return None


def cloud_init_files(board: Board) -> dict[str, str]:
    commands = [["systemctl", "enable", "--now", "ssh.service"]]
    automatic = {"dhcp4": True, "optional": True}
    network = {"version": 2, "renderer": "NetworkManager", "ethernets": {"eth0": automatic}}
    if wifi := board.wifi:
        if _MISREAD_SSID.search(wifi.ssid):
            raise CoveyError(
                f"this image's netplan would misread the ; in the Wi-Fi name {shorten(wifi.ssid)}; "
                "rename the network"
            )
        access_points = {wifi.ssid: {"password": wifi.key}}
        network["wifis"] = {
            "wlan0": {
                **automatic,
                "regulatory-domain": wifi.country,
                "access-points": access_points,
            }
        }
        # The image keeps the radio off until this has run.
        commands.append(["raspi-config", "nonint", "do_wifi_country", wifi.country])
        # Every user can read the boot partition, and netplan has its own copy of the key by now.
        commands.append(["truncate", "--size=0", "/boot/firmware/network-config"])
    user = {
        "name": board.user,
        "groups": ",".join(GROUPS),
        "shell": "/bin/bash",
        "lock_passwd": True,
        "sudo": SUDO_RULE,
        "ssh_authorized_keys": board.ssh_keys,
    }
    user_data = {
        "hostname": board.hostname,
        # With `true`, every boot would erase the names that an operator has added.
        "manage_etc_hosts": "localhost",
        "users": [user],
        "ssh_pwauth": False,
        # Avahi may have announced the image's own name by now.
        "runcmd": [*commands, ["systemctl", "try-restart", "avahi-daemon.service"]],
    }
    meta_data = {
        "instance-id": f"{_INSTANCE_PREFIX}{uuid.uuid4()}",
        "local-hostname": board.hostname,
        # Apply user-data without waiting for a network.
        "dsmode": "local",
    }
    return {
        "user-data": "#cloud-config\n" + _yaml(user_data),
        "meta-data": _yaml(meta_data),
        "network-config": _yaml({"network": network}),
    }


def _yaml(value: object) -> str:
    return msgspec.yaml.encode(value).decode()
