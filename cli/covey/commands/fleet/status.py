import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from covey.commands import options
from covey_models.errors import printable

if TYPE_CHECKING:
    from covey.console import Console
    from covey.survey import MemberState, Survey
    from covey_protocol.messages import PeerPresence

_MOST_NAMES = 20


def spread(fleet: Path, certificates: Mapping[str, bytes] | None = None) -> None:
    """Put the new roster on the broker, and say who has yet to take it."""
    from covey.console import NoAnswerError, open_console
    from covey.survey import take_survey
    from covey_protocol.messages import Renewal
    from covey_protocol.topics import Reach, certificate_channel

    with open_console(fleet, any_broker=True) as console:
        endpoint = console.endpoint

        def publish() -> None:
            renewals = [
                endpoint.to_public(Renewal(certificate), Reach.WIDE, certificate_channel(name))
                for name, certificate in (certificates or {}).items()
            ]
            console.link.publish(
                [endpoint.offer_roster(), endpoint.offer_roster(charter_only=True), *renewals]
            )

        try:
            behind = take_survey(console, on_connect=publish, wait_for_roster=5).behind()
        except NoAnswerError as error:
            raise NoAnswerError(
                f"signed, but nobody has heard of it yet: {error}. Run this again within reach"
            ) from None
    for role in ("gateway", "device"):
        if names := [member.name for member in behind if member.role == role]:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            click.echo(f"Yet to hear of it, among {role}s: {', '.join(names[:_MOST_NAMES])}{more}.")
    click.echo(
        "They will when they return." if behind else "Every gateway and device has heard of it."
    )


def _as_peer(peer: "PeerPresence") -> str:
    facts = [
        f"{peer.role.upper()} of {peer.task} on {peer.broker or 'the hub'}",
        f"model {peer.model[:8]}" if peer.model else "no model",
        f"{peer.releases} in its sum" if peer.releases else "",
        "" if peer.accuracy is None else f"about {peer.accuracy:.0%} right",
        f"doubts {' and '.join(peer.dropped)}" if peer.dropped else "",
        peer.activity,
    ]
    return printable(", ".join(fact for fact in facts if fact))


def _detail(member: "MemberState", survey: "Survey") -> str:
    if member.role == "broker":
        return f"at {member.place}, bridged" if member.place else "the hub"
    if member.role == "device":
        parts = [f"reports to {member.gateway}"] if member.gateway else []
        return "; ".join(parts + ([_as_peer(member.peer)] if member.peer else []))
    parts = ["the root"] if member.name == survey.root else []
    if member.upper_epoch:
        parts.append(f"upper key {member.upper_epoch}")
    parts += [f"subgroup of {group.members} at epoch {group.epoch}" for group in member.subgroups]
    return ", ".join(parts)


def _table(survey: "Survey", members: "list[MemberState]") -> str:
    from covey.display import table_text

    behind = {member.name for member in survey.behind() if member.roster_version}
    rows = [
        [
            member.name,
            member.role,
            member.state or "-",
            f"{member.roster_version or '-'}{' (old)' * (member.name in behind)}",
            f"{member.certificate_ends:%Y-%m-%d}{' (renewal waiting)' * member.renewal_waiting}",
            _detail(member, survey),
        ]
        for member in members
    ]
    table = table_text(["Name", "Role", "State", "Roster", "Certified until", ""], rows)
    return table + f"\n\nRevoked keys: {', '.join(survey.revoked)}." * bool(survey.revoked)


def _screen(survey: "Survey", problem: str) -> str:
    """A terminal shows only the top, so gateways and those out of reach come first."""
    devices = [member.state for member in survey.members if member.role == "device"]
    standing = problem or f"{devices.count('online'):,} of {len(devices):,} devices are online"
    members = sorted(
        survey.members, key=lambda m: (m.role != "gateway", not m.state, m.state == "online")
    )
    title = f"{time.strftime('%X')}  Fleet {survey.fleet}, roster {survey.roster_version}"
    return f"{title}: {standing}.\n\n{_table(survey, members)}"


def _watch(console: "Console", *, as_json: bool) -> None:
    import msgspec

    from covey import display
    from covey.survey import follow_fleet

    if not as_json:
        display.follow(_screen(*news) for news in follow_fleet(console))
        return
    for survey, problem in follow_fleet(console):
        click.echo(msgspec.json.encode(msgspec.to_builtins(survey) | {"problem": problem or None}))


@click.command()
@options.fleet
@click.option("--watch", is_flag=True, help="Follow changes until Ctrl-C; in JSON, a line each.")
@options.as_json
def status(fleet: Path, watch: bool, as_json: bool) -> None:
    """Show every member: whether it is online, its roster, its keys and its certificate.

    --fleet may also be a monitor's folder.

    \b
    Example:
      covey fleet status --watch
    """
    from covey import display
    from covey.console import open_console
    from covey.survey import take_survey

    with open_console(fleet, monitors_too=True) as console:
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(console, as_json=as_json)
            return
        survey = take_survey(console)
    if as_json:
        display.print_json(survey)
    else:
        click.echo(f"Fleet {survey.fleet}, roster {survey.roster_version}.\n")
        click.echo(_table(survey, survey.members))
