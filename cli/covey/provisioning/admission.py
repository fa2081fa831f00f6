"""Signing the requests that boards have made, each judged alone, in one new roster.

A board is trusted for its keys only. Its name and role are the inventory's, and other keys under a
known name are taken only on the operator's word.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from covey_models.errors import CoveyError
from covey_protocol.identity import Member, Role
from covey_protocol.membership import SETTINGS, parse_request
from covey_protocol.workstation.amendment import Amendment
from covey_protocol.workstation.authority import Authority, check_address


@dataclass(frozen=True)
class Applicant:
    """`place` is a device's gateway or broker, a gateway's broker, or a broker's address."""

    name: str
    role: Role
    request: str
    place: str = ""
    replaces: bool = False


@dataclass(frozen=True)
class Admission:
    changed: bool
    refusals: dict[str, str]


def joining_order(role: Role) -> tuple[bool, bool]:
    """Brokers, then gateways, so that a whole region can be added at once."""
    return role != "broker", role != "gateway"


def resolve_place(roster: Amendment, member: Member, place: str) -> str:
    if member.role == "broker":
        return check_address(place)
    if member.role == "device":
        known = roster.members.get(place)
        return roster.find(place, "broker" if known and known.role == "broker" else "gateway").name
    found = roster.find(place, "broker")
    return found.name if found.place else ""


def _admit(roster: Amendment, applicant: Applicant, hub: str) -> None:
    name = applicant.name
    member = parse_request(applicant.request.encode(), f"the request of {name}").member
    if (member.name, member.role) != (name, applicant.role):
        raise CoveyError(
            f"this board is enrolled as the {member.role} {member.name!r}, not as the "
            f"{applicant.role} {name!r}; correct the inventory"
        )
    known = roster.members.get(name)
    if any(member.has_keys_of(old) for old in roster.revoked):
        raise CoveyError(f"{name} is revoked; take it out of the inventory, or flash it again")
    if not member.has_keys_of(known) and (known or any(m.name == name for m in roster.revoked)):
        if not applicant.replaces:
            raise CoveyError(
                f"{name} has other keys than before; if you gave it a new card, "
                "run this again with --replace and its host's name"
            )
        if known:
            roster.replace(member)
    if known and member.role == "broker" and not (roster.root or applicant.place):
        # Peers do without a lost hub, so the next broker stays where they know it.
        roster.admit(member, "" if known.place == hub else None)
        return
    # A region whose gateway has yet to be reached is given to its devices on a later run.
    placed = applicant.place and (member.role == "broker" or applicant.place in roster.members)
    roster.admit(member, resolve_place(roster, member, applicant.place) if placed else "")


def admit(authority: Authority, applicants: Sequence[Applicant], *, dry_run: bool) -> Admission:
    """Leaves each member's files in FLEET/members/NAME."""
    if authority.settings.broker == "localhost":
        raise CoveyError(
            f"boards cannot dial localhost; set `broker` in {authority.folder / SETTINGS} to the "
            "name or address of the first broker"
        )
    before, refusals = authority.roster, {}
    hub = f"{authority.settings.broker}:{authority.settings.port}"
    with contextlib.nullcontext(Amendment(before, 0)) if dry_run else authority.amend() as roster:
        for applicant in sorted(applicants, key=lambda applicant: joining_order(applicant.role)):
            try:
                _admit(roster, applicant, hub)
            except CoveyError as error:
                refusals[applicant.name] = str(error)
    for applicant in () if dry_run else applicants:
        if applicant.name not in refusals:
            authority.issue_for_delivery(applicant.name, applicant.request.encode())
    return Admission(roster.members != before.members, refusals)
