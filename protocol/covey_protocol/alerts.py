"""An alert, and the parts of it that only the operator's alert key opens."""

import zlib
from typing import Annotated, Literal, TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from msgspec import Meta

from covey_models.tasks.schema import MAX_COLUMNS, TaskName, Text
from covey_protocol.errands import Seconds
from covey_protocol.sealing import seal, unseal

MAX_DETAILS_BYTES = 4096
MAX_EVIDENCE_BYTES = 1 << 20
# A small seal can unpack into a thousand times its size, and each byte of that into an object.
_MAX_OPENED_DETAILS, _MAX_OPENED_EVIDENCE = 16 << 10, 16 << 20
_MAX_ROWS, _MAX_CELLS = 1000, MAX_COLUMNS + 16

Severity = Literal["info", "medium", "high", "critical"]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
_Row = Annotated[list[float | int | str | None], Meta(max_length=_MAX_CELLS)]

T = TypeVar("T")


class Alert(msgspec.Struct, frozen=True):
    """`count` records of one `kind`, the first at `time`. `model` is None for a plain check.

    `time_confirmed` is false if the board never met a gateway in the boot that raised it.
    """

    number: Count
    task: TaskName
    kind: Text
    severity: Severity
    count: Count
    time: Seconds
    time_confirmed: bool
    model: Count | None
    shadow: bool
    details: Annotated[bytes, Meta(max_length=MAX_DETAILS_BYTES)]


class Details(msgspec.Struct, frozen=True):
    """`features` are the readings behind the alert; `hosts` count its flows by who began them."""

    features: dict[str, float | str | None]
    hosts: dict[str, int]
    score: float | None
    note: str


class Evidence(msgspec.Struct, frozen=True):
    """The records before an alert. The first column is seconds since the alert's time."""

    columns: Annotated[list[str], Meta(max_length=_MAX_CELLS)]
    rows: Annotated[list[_Row], Meta(max_length=_MAX_ROWS)]


def seal_for_operator(alert_key: bytes, value: Details | Evidence) -> bytes:
    """Under a key that is thrown away, so that not even the board can read it again."""
    once = X25519PrivateKey.generate()
    public = once.public_key().public_bytes_raw()
    secret = once.exchange(X25519PublicKey.from_public_bytes(alert_key))
    return public + seal(secret, public + alert_key, zlib.compress(msgspec.msgpack.encode(value)))


def open_details(key: X25519PrivateKey, sealed: bytes) -> Details | None:
    """None unless they were sealed for this key, and are sound."""
    try:
        return _open(key, sealed, Details, _MAX_OPENED_DETAILS)
    except ValueError:
        return None


def open_evidence(key: X25519PrivateKey, sealed: bytes) -> Evidence:
    """Raises ValueError unless it was sealed for this key, and is sound."""
    return _open(key, sealed, Evidence, _MAX_OPENED_EVIDENCE)


def _open(key: X25519PrivateKey, sealed: bytes, kind: type[T], most_bytes: int) -> T:
    public = sealed[:32]
    secret = key.exchange(X25519PublicKey.from_public_bytes(public))
    packed = unseal(secret, public + key.public_key().public_bytes_raw(), sealed[32:])
    try:
        content = zlib.decompressobj().decompress(packed, most_bytes)
        return msgspec.msgpack.decode(content, type=kind)
    except (zlib.error, RecursionError) as error:
        raise ValueError(error) from None
