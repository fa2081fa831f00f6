"""The fleet's authority, on the operator's workstation: it signs certificates and the roster.

Its folder is also the operator's own member folder. Its key never leaves that folder unencrypted.
"""

import contextlib
import ipaddress
import re
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from covey_models.errors import CoveyError, shorten
from covey_models.files import read_toml, write_durably
from covey_protocol import membership
from covey_protocol.membership import AUTHORITY, CERTIFICATE, REQUEST, SETTINGS, FleetSettings
from covey_protocol.roster import Roster
from covey_protocol.workstation import certificates, vault
from covey_protocol.workstation.amendment import Amendment
from covey_protocol.workstation.broker import broker_address, broker_files

OPERATOR = "operator"


def check_host(host: str) -> str:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if not re.fullmatch(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63}){0,8}", host.lower()):
            raise CoveyError(f"{shorten(host)} is not a host name or an address") from None
    return host.lower()


def check_address(address: str) -> str:
    """HOST or HOST:PORT, as HOST:PORT."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        host, port = address, "8883"
    return f"{check_host(host)}:{int(port)}"


def _expiry() -> int:
    return int(time.time() + certificates.MEMBER_LIFE.total_seconds())


def _update(path: Path, content: bytes) -> None:
    """A fleet's files are issued again on every run of a playbook, and few have changed."""
    if not path.exists() or path.read_bytes() != content:
        write_durably(path, content)


def _no_passphrase() -> str:
    raise CoveyError("the fleet's keys are encrypted, and no passphrase was given")


class Authority:
    def __init__(self, folder: Path, passphrase: vault.Passphrase = _no_passphrase) -> None:
        self.folder, path = folder, vault.authority_key(folder)
        self._key = membership.parse_signing_key(vault.read_secret(path, passphrase), path)
        self.settings = read_toml(folder / SETTINGS, FleetSettings)
        self.roster = membership.load_roster(folder, self.settings)

    @classmethod
    def create(cls, folder: Path, broker: str, port: int) -> "Authority":
        broker = check_host(broker)
        if (folder / vault.AUTHORITY_KEY).exists():
            raise CoveyError(f"{folder} already holds a fleet; choose another folder")
        membership.create_member(folder, OPERATOR, "operator")
        operator = msgspec.structs.replace(
            membership.enrolled_as(folder, "operator"), expiries=(_expiry(),)
        )
        key, alert_key = Ed25519PrivateKey.generate(), X25519PrivateKey.generate()
        settings = FleetSettings(1, key.public_key().public_bytes_raw(), broker, port)
        write_durably(folder / SETTINGS, msgspec.toml.encode(settings))
        write_durably(folder / AUTHORITY, certificates.authority_certificate(key))
        write_durably(folder / CERTIFICATE, certificates.client_certificate(key, operator))
        alerts = alert_key.public_key().public_bytes_raw()
        membership.save_roster(folder, Roster.issue(key, 1, [operator], root="", alert_key=alerts))
        membership.save_key(folder / vault.ALERT_KEY, alert_key)
        membership.save_key(folder / vault.AUTHORITY_KEY, key)
        return cls(folder)

    @contextlib.contextmanager
    def amend(self) -> Iterator[Amendment]:
        """Signs the next roster, if the block changes anything and raises nothing."""
        with membership.locked(self.folder):
            old = self.roster = membership.load_roster(self.folder, self.settings)
            draft = Amendment(old, _expiry())
            yield draft
            draft.check()
            if (draft.members, draft.root) != (old.members, old.root):
                with vault.next_version(self.folder, old.version) as version:
                    self.roster = Roster.issue(
                        self._key,
                        version,
                        draft.members.values(),
                        root=draft.root,
                        alert_key=old.alert_key,
                        revoked=draft.revoked,
                    )
                    membership.save_roster(self.folder, self.roster)

    def remember(self, name: str, request: Path) -> None:
        """A request says where the member keeps its keys, which later issues need."""
        _update(self.folder / "members" / name / REQUEST, request.read_bytes())

    def home_of(self, name: str) -> Path | None:
        """The member's folder on its own machine."""
        if name == OPERATOR:
            return self.folder
        kept = self.folder / "members" / name / REQUEST
        return Path(membership.read_request(kept).folder) if kept.exists() else None

    def _destination(self, name: str) -> Path:
        """The member's own folder if that is on this machine, and otherwise one to copy from."""
        home = self.home_of(name)
        with contextlib.suppress(CoveyError, OSError):
            if home and membership.read_request(home / REQUEST).member.has_keys_of(
                self.roster.members[name]
            ):
                return home
        return self.folder / "members" / name

    def certificate(self, name: str) -> bytes:
        member = self.roster.members[name]
        if member.role != "broker":
            return certificates.client_certificate(self._key, member)
        return certificates.server_certificate(
            self._key, member, broker_address(member, self.settings)[0]
        )

    def issue_for_delivery(self, name: str, request: bytes) -> None:
        """Always to FLEET/members/NAME, from where a playbook copies."""
        _update(self.folder / "members" / name / REQUEST, request)
        self.issue(name, self.folder / "members" / name)

    def issue(self, name: str, destination: Path | None = None) -> Path:
        """Write what a member needs beside its keys, none of it secret, and say where."""
        member, own = self.roster.members[name], (self.folder / AUTHORITY).read_bytes()
        files = {AUTHORITY: own, CERTIFICATE: self.certificate(name)}
        if member.role == "broker":
            home = str(self.home_of(name) or ".")
            files |= broker_files(member, self.settings, self.roster, home)
            files[membership.REVOCATIONS] = certificates.revocation_list(
                self._key, own, self.roster.revoked
            )
            if member.place:
                files[membership.BRIDGE_CERTIFICATE] = certificates.client_certificate(
                    self._key, member
                )
        elif name != OPERATOR:
            settings = self.settings
            if member.role == "device":
                replaces = any(old.name == name for old in self.roster.revoked)
                settings = msgspec.structs.replace(
                    settings, gateway=member.place, replaces=replaces
                )
            files |= {
                membership.ROSTER: self.roster.signed,
                SETTINGS: msgspec.toml.encode(settings),
            }
        destination = destination or self._destination(name)
        for file_name, content in files.items():
            _update(destination / file_name, content)
        return destination
