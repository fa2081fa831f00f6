import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from covey.commands import options
from covey.commands.fleet.safekeeping import passphrase
from covey_models.errors import CoveyError

if TYPE_CHECKING:
    from covey_protocol.identity import Member
    from covey_protocol.workstation.authority import Authority

_YEAR_SECONDS = 365 * 86_400
_FETCHING_ROLES = ("device", "gateway")


@click.command()
@options.fleet
@click.option("--broker", default="localhost", help="The name or address that members dial.")
@click.option("--port", type=click.IntRange(1, 65535), default=8883, help="The broker's port.")
def init(fleet: Path, broker: str, port: int) -> None:
    """Make the fleet's certificate authority, its roster, the operator's keys and an inventory.

    \b
    Example:
      covey fleet init --broker base.local
    """
    from covey.provisioning.playbooks import write_inventory
    from covey_protocol.workstation.authority import Authority

    inventory = write_inventory(fleet, Authority.create(fleet, broker, port).settings.broker)
    click.echo(
        f"Made a fleet in {fleet}. `covey fleet encrypt` and `covey fleet backup` guard its keys.\n"
        f"Next: list your boards in {inventory}, then `covey fleet play flash` and `… play site`.\n"
        "Without Ansible: `covey enrol` a broker, a gateway and devices, then `covey fleet add`."
    )


def request_file(path: Path) -> Path:
    from covey_protocol.membership import REQUEST

    return path / REQUEST if path.is_dir() else path


def hand_over(authority: "Authority", name: str) -> str:
    """Write a member's files, and say what remains to be done with them."""
    destination, home = authority.issue(name), authority.home_of(name)
    here = destination == home
    return "" if here else f"Copy {destination}/* to {home or 'its folder'} on its machine. "


def start_hint(authority: "Authority", member: "Member") -> str:
    home = authority.home_of(member.name)
    return {
        "broker": f"Start it with: mosquitto -c {home}/mosquitto.conf",
        "monitor": f"Try it with: covey fleet status --fleet {home}",
    }.get(member.role, f"Start it with: covey {member.role} run --dir {home}")


@click.command()
@options.fleet
@click.argument("requests", nargs=-1, required=True, type=options.PATH)
@click.option("--region", metavar="GATEWAY", help="The devices' home.  [default: spread evenly]")
@click.option(
    "--broker",
    metavar="BROKER",
    help="The one that gateways, or peers, dial first.  [default: the hub; for peers, spread]",
)
@click.option(
    "--address", metavar="HOST[:PORT]", help="Makes a broker regional, bridged to the hub."
)
def add(
    fleet: Path,
    requests: tuple[Path, ...],
    region: str | None,
    broker: str | None,
    address: str | None,
) -> None:
    """Sign requests made by `covey enrol`, and put their members on the roster.

    Each member gets its certificate and the roster; a broker gets a Mosquitto configuration and
    ACL. They go beside the member's keys if those are here, and otherwise to FLEET/members/NAME.
    The first gateway is the root.

    \b
    Example:
      covey fleet add north.request drone-1.request --region north
    """
    from covey.provisioning.admission import joining_order, resolve_place
    from covey_protocol.membership import read_request
    from covey_protocol.workstation.authority import Authority

    authority, paths = Authority(fleet, passphrase()), list(map(request_file, requests))
    members = [read_request(path).member for path in paths]
    roles = {member.role for member in members}
    # Beside a gateway, --broker is the gateway's alone: its devices follow it there.
    peers_broker = None if "gateway" in roles else broker
    places = {"device": region or peers_broker, "gateway": broker, "broker": address}
    for option, given, able in (
        ("--region", region, ("device",)),
        ("--broker", broker, ("gateway", "device")),
        ("--address", address, ("broker",)),
    ):
        if given and roles.isdisjoint(able):
            raise CoveyError(
                f"{option} is for a {' or '.join(able)}, and none of these requests is from one"
            )
    if region and peers_broker:
        raise CoveyError("a device dials its gateway's broker; give --region or --broker, not both")
    with authority.amend() as roster:
        for member in sorted(members, key=lambda member: joining_order(member.role)):
            place = places.get(member.role)
            roster.admit(member, place and resolve_place(roster, member, place))
    for path, member in zip(paths, members, strict=True):
        authority.remember(member.name, path)
        copy = hand_over(authority, member.name)
        click.echo(f"Added the {member.role} {member.name}. {copy}{start_hint(authority, member)}")


@click.command()
@options.fleet
@click.argument("names", nargs=-1)
def renew(fleet: Path, names: tuple[str, ...]) -> None:
    """Issue new certificates to NAMES, or to all whose own end within a year.

    Devices and gateways fetch theirs from the broker. A board that is shelved past its expiry
    cannot connect: copy its member.crt onto it, and it joins with no restart.

    \b
    Example:
      covey fleet renew drone-1
    """
    from covey.commands.fleet.status import spread
    from covey_protocol.workstation.authority import Authority

    authority = Authority(fleet, passphrase())
    with authority.amend() as roster:
        soon = time.time() + _YEAR_SECONDS
        due = list(dict.fromkeys(names)) or [
            m.name for m in roster.members.values() if m.expiries[-1] < soon
        ]
        for name in due:
            roster.renew(name)
    if not due:
        click.echo("No certificate ends within a year.")
    members = authority.roster.members
    for name in due:
        role, copy = members[name].role, hand_over(authority, name)
        copy = f"If it cannot connect: {copy}" if copy and role in _FETCHING_ROLES else copy
        restart = "Restart it to apply that." * (role == "broker")
        click.echo(f"Renewed the {role} {name}. {copy}{restart}".strip())
    # Earlier renewals go out again too, since a broker forgets them when it restarts.
    renewed = [
        m.name for m in members.values() if m.role in _FETCHING_ROLES and len(m.expiries) > 1
    ]
    if due or renewed:
        spread(fleet, {name: authority.certificate(name) for name in renewed})
