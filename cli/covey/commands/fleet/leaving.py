from pathlib import Path
from typing import TYPE_CHECKING

import click

from covey.commands import options
from covey.commands.fleet.joining import hand_over, request_file, start_hint
from covey.commands.fleet.safekeeping import passphrase
from covey.commands.fleet.status import spread

if TYPE_CHECKING:
    from covey_protocol.identity import Member
    from covey_protocol.workstation.authority import Authority

_HELD = {
    "device": "its records, which are not encrypted; the models; any MAVLink signing key",
    "gateway": "the models and the validation records; the key of any broker on the same board",
    "broker": "a certificate that members still trust for its address; any gateway's key there",
    "monitor": "the list of members",
}


def _cut_off(authority: "Authority", member: "Member") -> None:
    for broker in authority.roster.staff_of("broker"):
        copy = hand_over(authority, broker)
        click.echo(f"The broker {broker} has a new CRL. {copy}Restart it to apply that.")
    spread(authority.folder)
    click.echo(
        f"If the board is lost, its finder also has {_HELD[member.role]}; and any Wi-Fi password, "
        "VPN key or SSH key on it. Change or revoke those that you can."
    )


@click.command()
@options.fleet
@click.argument("name")
@click.option("--root", metavar="GATEWAY", help="The new root, if NAME is the present one.")
def revoke(fleet: Path, name: str, root: str | None) -> None:
    """Take a member off the roster for good, and change every group key that it knew.

    Each gateway acts as soon as it has the new roster, even if the member is still connected.

    \b
    Example:
      covey fleet revoke drone-7
    """
    from covey_protocol.workstation.authority import Authority

    authority = Authority(fleet, passphrase())
    with authority.amend() as roster:
        # Saying it again, after a failure to reach the fleet, spreads the same roster.
        earlier = [old for old in roster.revoked if old.name == name and name not in roster.members]
        member = earlier[-1] if earlier else roster.revoke(name)
        if root:
            roster.root = roster.find(root, "gateway").name
    click.echo(f"Revoked the {member.role} {name}, in roster {authority.roster.version}.")
    _cut_off(authority, member)


@click.command()
@options.fleet
@click.argument("request", type=options.PATH)
def replace(fleet: Path, request: Path) -> None:
    """Give a member's name and place to a new card, and revoke the old one.

    Enrol the new card under the old name, and give its request here.

    \b
    Example:
      covey fleet replace drone-7.request
    """
    from covey_protocol.membership import read_request
    from covey_protocol.workstation.authority import Authority

    authority, path = Authority(fleet, passphrase()), request_file(request)
    member = read_request(path).member
    with authority.amend() as roster:
        if not member.has_keys_of(roster.members.get(member.name)):
            roster.replace(member)
    authority.remember(member.name, path)
    copy = hand_over(authority, member.name)
    click.echo(f"Replaced the {member.role} {member.name}. {copy}{start_hint(authority, member)}")
    if member.role == "device":
        click.echo(
            "The old card's ledger is gone, so import only records that it never trained on."
        )
    _cut_off(authority, member)
