"""A member's folder: the keys made there, its request to join, and the authority's answer."""

import base64
import contextlib
import logging
import re
import sqlite3
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from covey_models.errors import CoveyError
from covey_models.files import read_limited, read_toml, write_durably
from covey_protocol.identity import (
    SIGNATURE_BYTES,
    Identity,
    Key,
    Member,
    Role,
    check_name,
    is_signed_by,
    sign,
)
from covey_protocol.roster import MAX_ROSTER_BYTES, Roster, by_preference, home_broker

SIGNING_KEY, SEALING_KEY, REQUEST = "signing.key", "sealing.key", "request"
AUTHORITY, CERTIFICATE, ROSTER, SETTINGS = "ca.crt", "member.crt", "roster", "fleet.toml"
NEXT_CERTIFICATE, REVOCATIONS, BRIDGE_CERTIFICATE = "member.next.crt", "revoked.crl", "bridge.crt"

_log = logging.getLogger(__name__)


class FleetSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`broker` is the hub, and `gateway` a device's home: a gateway, or a peer's broker.

    `replaces` marks a lost card's successor.
    """

    format: Literal[1]
    authority: Key
    broker: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    gateway: str = ""
    replaces: bool = False


class Request(msgspec.Struct, frozen=True):
    """`folder` is where the keys are, which a broker's configuration has to say."""

    format: Literal[1]
    member: Member
    folder: Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]*\Z")]


def save_key(path: Path, key: Ed25519PrivateKey | X25519PrivateKey) -> None:
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_durably(path, pem, mode=0o600)


def _parse_key(pem: bytes) -> object:
    try:
        return serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        return None


def parse_signing_key(pem: bytes, source: Path) -> Ed25519PrivateKey:
    if isinstance(key := _parse_key(pem), Ed25519PrivateKey):
        return key
    raise CoveyError(f"{source} is damaged, or is not a signing key")


def parse_sealing_key(pem: bytes, source: Path) -> X25519PrivateKey:
    if isinstance(key := _parse_key(pem), X25519PrivateKey):
        return key
    raise CoveyError(f"{source} is damaged, or is not a sealing key")


def require_fleet(folder: Path) -> None:
    if not (folder / SETTINGS).exists():
        raise CoveyError(f"no fleet in {folder}; run `covey fleet init`, or give --fleet DIR")


def create_member(folder: Path, name: str, role: Role) -> None:
    """Make keys, and a request that proves we hold them. The request is written last."""
    identity = Identity(check_name(name), role)
    if (folder / REQUEST).exists():
        raise CoveyError(f"{folder} already holds a member's keys; choose another folder")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    save_key(folder / SIGNING_KEY, identity.signing_key)
    save_key(folder / SEALING_KEY, identity.sealing_key)
    content = msgspec.msgpack.encode(Request(1, identity.public, str(folder.resolve())))
    write_durably(
        folder / REQUEST, base64.encodebytes(sign(identity.signing_key, "request", content))
    )


def read_request(path: Path) -> Request:
    if not path.is_file():
        raise CoveyError(f"{path} does not exist; `covey enrol` makes it, on the member's machine")
    return parse_request(read_limited(path, 16_384), str(path))


def parse_request(content: bytes, source: str) -> Request:
    try:
        signed = base64.b64decode(content)
        request = msgspec.msgpack.decode(signed[SIGNATURE_BYTES:], type=Request)
        if is_signed_by(request.member.signing_key, "request", signed):
            return request
    except (ValueError, RecursionError):
        pass
    raise CoveyError(f"{source} is damaged, or is not a request made by `covey enrol`")


def load_roster(folder: Path, settings: FleetSettings) -> Roster:
    try:
        return Roster.verify(settings.authority, read_limited(folder / ROSTER, MAX_ROSTER_BYTES))
    except ValueError as error:
        raise CoveyError(f"{folder / ROSTER}: {error}") from None


def save_roster(folder: Path, roster: Roster) -> None:
    write_durably(folder / ROSTER, roster.signed)


def enrolled_as(folder: Path, role: Role) -> Member:
    member = read_request(folder / REQUEST).member
    if member.role != role:
        raise CoveyError(
            f"{folder} belongs to the {member.role} {member.name!r}, not to any {role}"
        )
    return member


@dataclass(frozen=True)
class Membership:
    folder: Path
    identity: Identity
    settings: FleetSettings
    roster: Roster
    # For staff with nothing to ask of the root.
    roams: bool = False
    renewed: threading.Event = field(default_factory=threading.Event)
    # Each broker's addresses as last looked up, so that a capture can leave our traffic out.
    dialled: dict[str, list[tuple[str, int]]] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path, role: Role) -> "Membership":
        identity = Identity(
            enrolled_as(folder, role).name,
            role,
            parse_signing_key((folder / SIGNING_KEY).read_bytes(), folder / SIGNING_KEY),
            parse_sealing_key((folder / SEALING_KEY).read_bytes(), folder / SEALING_KEY),
        )
        if not all((folder / name).exists() for name in (AUTHORITY, CERTIFICATE, ROSTER, SETTINGS)):
            raise CoveyError(
                f"{identity.name} has not joined a fleet: give {folder / REQUEST} to "
                f"`covey fleet add`, and copy the files that it makes into {folder}"
            )
        settings = read_toml(folder / SETTINGS, FleetSettings)
        roster = load_roster(folder, settings)
        listed = roster.members if roster.whole else roster.staff
        if (roster.whole or role != "device") and not identity.public.has_keys_of(
            listed.get(identity.name)
        ):
            raise CoveyError(f"the roster in {folder} does not list this {role}: it may be revoked")
        # Read again, so that a device does not keep the whole list of devices decoded.
        return cls(folder, identity, settings, Roster.verify(roster.authority, roster.signed))

    def brokers(self, roster: Roster) -> dict[str, tuple[str, int]]:
        """The brokers that we may dial, best first. The hub's name is ""."""
        addresses = {"": (self.settings.broker, self.settings.port)}
        for name, broker in roster.staff_of("broker").items():
            if broker.place:
                addresses[name] = split_address(broker.place)
        name, role, home = self.identity.name, self.identity.role, self.settings.gateway
        if role == "gateway":
            first = roster.broker_of(name) if name in roster.gateways else ""
            return {first: addresses[first]}
        if role != "device":
            # Only the hub reaches the root, but any broker reaches peers.
            return addresses if self.roams or not roster.gateways else {"": addresses[""]}
        order = by_preference(addresses, name, home_broker(roster, name, home))
        order = [order[0], *addresses] if roster.gateways else order
        return {broker: addresses[broker] for broker in order}

    def keep_roster(self, roster: Roster) -> None:
        try:
            save_roster(self.folder, roster)
        except OSError as error:
            # A full disk must not hold up a revocation.
            _log.error("cannot store roster %d: %s", roster.version, error)

    def keep_later_roster(self, roster: Roster) -> None:
        """For a folder in which another command may have signed a later one meanwhile."""
        with contextlib.suppress(CoveyError), locked(self.folder):
            if roster.version > load_roster(self.folder, self.settings).version:
                self.keep_roster(roster)

    def keep_certificate(self, certificate: bytes) -> None:
        """Set a later certificate aside, until the link has connected with it."""
        try:
            current = (self.folder / CERTIFICATE).read_bytes()
            if certificate_end(certificate) > certificate_end(current):
                write_durably(self.folder / NEXT_CERTIFICATE, certificate)
                self.renewed.set()
        except OSError as error:
            _log.error("cannot take a new certificate: %s", error)


def certificate_end(certificate: bytes) -> int:
    """From the line that the authority puts first. Parsing X.509 would cost an agent 2 MB."""
    found = re.match(rb"Ends: (\d{1,10})\b", certificate)
    return int(found[1]) if found else 0


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One process at a time. SQLite's lock works on any system, and dies with its holder."""
    with contextlib.closing(sqlite3.connect(folder / ".lock", timeout=1)) as lock:
        try:
            # With a journal to write, a full disk would pass for another holder.
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise CoveyError(f"another Covey is already at work in {folder}") from None
        yield


def is_locked(folder: Path) -> bool:
    """Makes no file, since one made by root would keep the service out."""
    try:
        with locked(folder) if (folder / ".lock").exists() else contextlib.nullcontext():
            return False
    except CoveyError:
        return True


def tls_context(
    folder: Path, *, server: bool = False, certificate: str = CERTIFICATE
) -> ssl.SSLContext:
    """TLS 1.3 with certificates on both sides, trusting the fleet's authority alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        context.load_verify_locations(folder / AUTHORITY)
        context.load_cert_chain(folder / certificate, folder / SIGNING_KEY)
    except ssl.SSLError as error:
        raise CoveyError(
            f"the certificates in {folder} are damaged or another member's ({error.reason}); "
            "run `covey fleet add` for it again"
        ) from None
    return context
