import os
import shutil
from pathlib import Path
from typing import Literal

import click

from covey.commands import options

_TASK_FILE = "task.toml"


@click.command()
@click.argument("role", type=click.Choice(["device", "gateway", "broker", "monitor"]))
@click.argument("name")
@click.option("--dir", "folder", type=options.FOLDER, help="Where to keep them.  [default: ./NAME]")
@options.budget
@click.option("--interface", metavar="NAME", help="Watch a device's traffic on this, or on `any`.")
@click.option(
    "--flight", metavar="PORT", help="Its autopilot: udp:127.0.0.1:14551, or a serial port."
)
@click.option(
    "--peers",
    metavar="T",
    help="Learn this task from other devices, with no gateway: a built-in name or a TOML file.",
)
def enrol(
    role: Literal["device", "gateway", "broker", "monitor"],
    name: str,
    folder: Path | None,
    epsilon: float,
    delta: float,
    interface: str | None,
    flight: str | None,
    peers: str | None,
) -> None:
    """Make a member's keys and its request to join. Run it on the member's own machine.

    A device also gets its ledger and its privacy budget, which no gateway can raise.

    \b
    Example:
      covey enrol device drone-1 --dir /var/lib/covey --epsilon 0.5 --interface wlan0
    """
    from covey.planning import checked, make_budget
    from covey_device.service import prepare_device
    from covey_device.settings import DeviceSettings
    from covey_models.files import write_durably
    from covey_models.tasks.loading import built_in_names, load_task, task_to_toml
    from covey_models.tasks.sources import check_source
    from covey_protocol.membership import REQUEST, create_member

    if role != "device" and (interface or flight or peers):
        raise click.UsageError("--interface, --flight and --peers are for a device.")
    task = load_task(peers) if peers else None
    if task:
        check_source(task)
    settings = checked(
        DeviceSettings,
        format=1,
        privacy=make_budget(epsilon, delta),
        network={"interface": interface} if interface else None,
        flight={"port": flight} if flight else None,
        peers={"task": peers if peers in built_in_names() else _TASK_FILE} if peers else None,
    )
    folder = folder or Path(name)
    create_member(folder, name, role)
    if role == "device":
        prepare_device(folder, settings)
    if task and peers not in built_in_names():
        write_durably(folder / _TASK_FILE, task_to_toml(task).encode())
    if role == "broker":
        _hand_to_mosquitto(folder)
    click.echo(f"Made keys for the {role} {name}. Next: covey fleet add {folder / REQUEST}")


def _hand_to_mosquitto(folder: Path) -> None:
    """Started as root, Mosquitto becomes its own user before it reads its key."""
    if os.name == "posix" and os.geteuid() == 0:
        try:
            for path in (folder, folder / "signing.key"):
                shutil.chown(path, "mosquitto")
        except LookupError:
            click.echo(f"Once Mosquitto is installed: chown -R mosquitto {folder}", err=True)
