"""Who belongs to the fleet. A roster proves itself, so anyone may pass it on.

Its signed head, the charter, lists everyone but the devices and holds a hash of the rest. A device
needs only the charter, so a change costs it the same few bytes in a fleet of any size.
"""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from covey_protocol.identity import SIGNATURE_BYTES, Key, Member, Role, is_signed_by, sign
from covey_protocol.merkle import HashTree, top_from

MAX_MEMBERS = 12_000
MAX_GATEWAYS = 64
MAX_ROSTER_BYTES = 8 << 20


class _Charter(msgspec.Struct, frozen=True):
    format: Literal[1]
    version: int
    root: str
    alert_key: Key
    staff: Annotated[list[Member], msgspec.Meta(max_length=MAX_MEMBERS)]
    rest_hash: Key
    device_tree: Key


class _Rest(msgspec.Struct, frozen=True):
    devices: Annotated[list[Member], msgspec.Meta(max_length=MAX_MEMBERS)]
    revoked: list[Member]


def _leaf(name: str, signing_key: bytes) -> bytes:
    return signing_key + name.encode()


def _device_tree(devices: Iterable[Member]) -> HashTree:
    return HashTree([_leaf(member.name, member.signing_key) for member in devices])


def fleet_id(authority: bytes) -> str:
    """Follows from the authority's public key, so two fleets cannot share one."""
    return hashlib.sha256(authority).hexdigest()[:16]


@dataclass(frozen=True)
class Roster:
    """`signed` is the charter's length, the signed charter, and then the rest, if we have it."""

    authority: bytes
    version: int
    root: str
    alert_key: bytes
    staff: dict[str, Member]
    charter: bytes
    signed: bytes
    device_tree: bytes

    @classmethod
    def issue(
        cls,
        key: Ed25519PrivateKey,
        version: int,
        members: Iterable[Member],
        *,
        root: str,
        alert_key: bytes,
        revoked: Iterable[Member] = (),
    ) -> "Roster":
        members = list(members)
        devices = {member.name: member for member in members if member.role == "device"}
        rest = msgspec.msgpack.encode(_Rest([*devices.values()], [*revoked]))
        staff = [member for member in members if member.role != "device"]
        hashes = hashlib.sha256(rest).digest(), _device_tree(devices.values()).top
        charter = _Charter(1, version, root, alert_key, staff, *hashes)
        head = sign(key, "roster", msgspec.msgpack.encode(charter))
        return cls.verify(
            key.public_key().public_bytes_raw(), len(head).to_bytes(4, "big") + head + rest
        )

    @classmethod
    def verify(cls, authority: bytes, signed: bytes) -> "Roster":
        """Raises ValueError unless `authority` signed it."""
        end = 4 + int.from_bytes(signed[:4], "big")
        if end > len(signed) or not is_signed_by(authority, "roster", signed[4:end]):
            raise ValueError("the roster is not signed by this fleet's authority")
        charter = msgspec.msgpack.decode(signed[4 + SIGNATURE_BYTES : end], type=_Charter)
        if len(signed) > end and hashlib.sha256(signed[end:]).digest() != charter.rest_hash:
            raise ValueError("the roster's list of devices is damaged")
        staff = {member.name: member for member in charter.staff}
        return cls(
            authority,
            charter.version,
            charter.root,
            charter.alert_key,
            staff,
            signed[:end],
            signed,
            charter.device_tree,
        )

    @property
    def whole(self) -> bool:
        return len(self.signed) > len(self.charter)

    def _rest(self) -> _Rest:
        return msgspec.msgpack.decode(self.signed[len(self.charter) :], type=_Rest)

    @functools.cached_property
    def devices(self) -> dict[str, Member]:
        return {member.name: member for member in self._rest().devices}

    @functools.cached_property
    def _tree(self) -> tuple[HashTree, dict[str, int]]:
        return _device_tree(self.devices.values()), {name: n for n, name in enumerate(self.devices)}

    def proof(self, device: str) -> tuple[bytes, ...]:
        """Shows the device's signing key to a member that holds only the charter."""
        tree, places = self._tree
        return tree.proof(places[device])

    def vouches_for(self, device: str, signing_key: bytes, proof: Iterable[bytes]) -> bool:
        return top_from(_leaf(device, signing_key), proof) == self.device_tree

    @functools.cached_property
    def revoked(self) -> list[Member]:
        return self._rest().revoked

    @functools.cached_property
    def members(self) -> dict[str, Member]:
        return self.staff | self.devices

    @functools.cached_property
    def fleet(self) -> str:
        return fleet_id(self.authority)

    def staff_of(self, role: Role) -> dict[str, Member]:
        return {name: member for name, member in self.staff.items() if member.role == role}

    @functools.cached_property
    def gateways(self) -> dict[str, Member]:
        return self.staff_of("gateway")

    def broker_of(self, gateway: str) -> str:
        """The regional broker that a gateway dials, or "" for the hub, where the root always is."""
        broker = self.gateways[gateway].place
        return broker if gateway != self.root and broker in self.staff else ""


def by_preference(names: Iterable[str], device: str, home: str | None) -> list[str]:
    """Home first, then by rendezvous hashing, which spreads a lost one's devices over the rest."""

    def rank(name: str) -> tuple[bool, bytes]:
        return name != home, hashlib.sha256(f"{device} {name}".encode()).digest()

    return sorted(names, key=rank)


def home_gateway(roster: Roster, device: str, home: str) -> str:
    """Empty in a fleet with no gateway."""
    return next(iter(by_preference(roster.gateways, device, home)), "")


def home_broker(roster: Roster, device: str, home: str) -> str | None:
    """The one that `home` names, or else its gateway's. The hub is "", and None is any."""
    if broker := roster.staff_of("broker").get(home):
        return home if broker.place else ""
    return roster.broker_of(home_gateway(roster, device, home)) if roster.gateways else None
