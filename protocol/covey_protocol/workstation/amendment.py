"""Changes to a roster, each checked before anything is signed. No I/O."""

import difflib
from collections import Counter

from msgspec.structs import replace

from covey_models.errors import CoveyError, shorten
from covey_protocol.identity import Member, Role
from covey_protocol.roster import MAX_GATEWAYS, MAX_MEMBERS, Roster


class Amendment:
    """`expiry` is when the certificates that it calls for will end."""

    def __init__(self, roster: Roster, expiry: int) -> None:
        self.members = dict(roster.members)
        self.revoked = list(roster.revoked)
        self.root = roster.root
        self._expiry = expiry
        self._used_keys = {m.signing_key for m in (*self.members.values(), *self.revoked)}

    def find(self, name: str, role: Role | None = None) -> Member:
        names = [member.name for member in self.members.values() if role in (None, member.role)]
        if name not in names:
            near = difflib.get_close_matches(name, names, 1)
            hint = f"; is it {near[0]!r}?" if near else "; `covey fleet status` lists them"
            raise CoveyError(f"the fleet has no {role or 'member'} {shorten(name)}{hint}")
        return self.members[name]

    def admit(self, member: Member, place: str | None = None) -> None:
        """Admitting the same keys again changes nothing, but for a `place` if one is given."""
        known = self.members.get(member.name)
        if known and member.has_keys_of(known):
            self.members[member.name] = replace(
                known, place=known.place if place is None else place
            )
            return
        if member.role == "operator":
            raise CoveyError("the fleet has its operator; enrol a monitor to watch from elsewhere")
        if member.signing_key in self._used_keys:
            raise CoveyError(f"the keys of {member.name!r} are revoked or in use; enrol it afresh")
        if known:
            raise CoveyError(
                f"the fleet already has a {member.name!r} with other keys; enrol under another "
                "name, or use `covey fleet replace`"
            )
        self._used_keys.add(member.signing_key)
        self.members[member.name] = replace(member, place=place or "", expiries=(self._expiry,))
        if member.role == "gateway":
            self.root = self.root or member.name

    def revoke(self, name: str) -> Member:
        member = self.find(name)
        if member.role == "operator":
            raise CoveyError("the operator cannot be revoked: whoever has its folder has the fleet")
        self.revoked.append(self.members.pop(name))
        return member

    def replace(self, newcomer: Member) -> Member:
        """The newcomer takes over the name, role and place of a member, which is revoked."""
        old = self.find(newcomer.name, newcomer.role)
        self.revoke(old.name)
        self.admit(newcomer, old.place)
        return old

    def renew(self, name: str) -> None:
        member = self.members.get(name) or self.find(name)
        expiry = max(self._expiry, member.expiries[-1] + 1)
        self.members[name] = replace(member, expiries=(*member.expiries, expiry))

    def check(self) -> None:
        roles = Counter(member.role for member in self.members.values())
        addresses = Counter(m.place for m in self.members.values() if m.role == "broker")
        if len(self.members) > MAX_MEMBERS or roles["gateway"] > MAX_GATEWAYS:
            raise CoveyError(
                f"a fleet has at most {MAX_MEMBERS:,} members and {MAX_GATEWAYS} gateways"
            )
        if max(addresses.values(), default=0) > 1:
            raise CoveyError(
                "two brokers would share an address; give a regional one its --address"
            )
        if self.root and self.root not in self.members:
            raise CoveyError(
                f"{self.root!r} is the root; name its successor with --root, or replace it"
            )
