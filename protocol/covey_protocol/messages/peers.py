"""Between devices that learn from each other. A circle is all who can share one model."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from covey_models.privacy.accountant import MAX_EPSILON
from covey_models.tasks.schema import TaskName
from covey_protocol.identity import Name
from covey_protocol.messages.base import Digest, Message, Route
from covey_protocol.messages.devices import Problem
from covey_protocol.topics import Reach

MAX_PEERS = 256
MAX_CLUSTER = 16
MAX_SERIAL = 2**31 - 1
# The dashboard knows a fault by this `activity`, so its wording is part of the wire format.
PEER_FAULT = "cannot go on; its log says why"

Serial = Annotated[int, Meta(ge=1, le=MAX_SERIAL)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Epsilon = Annotated[float, Meta(ge=0, le=MAX_EPSILON)]
_Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_CLUSTER)]


class PeerPresence(Message, frozen=True):
    """Its header announces the session. `offer` changes whenever there is more to fetch.

    `broker` is empty on the hub. A peer is `training` until the last exchange of its turn. The
    rest is for the operator: `accuracy` is the peer's noised score of its latest cluster's models,
    `releases` counts the peers in its sum, and `epsilon_spent` is of its latest records.
    """

    sender = "device"
    routes = (Route.PUBLIC,)
    reach: ClassVar[Reach] = Reach.WIDE
    channel: ClassVar[str] = "peer"

    roster_version: int
    broker: Annotated[str, Meta(max_length=48)]
    task: TaskName
    circle: Digest
    role: Literal["kernel", "shell"]
    offer: Digest | None = None
    training: bool = False
    activity: Problem = ""
    model: Digest | None = None
    exchanges: _Count = 0
    accuracy: Annotated[float, Meta(ge=0, le=1)] | None = None
    releases: _Count = 0
    cluster: _Names = ()
    dropped: _Names = ()
    epsilon: _Epsilon = 0.0
    epsilon_spent: _Epsilon = 0.0


class Fetch(Message, frozen=True):
    """`held` gives the serial of each peer's release that the asker has already."""

    sender = "device"
    circle: Digest
    held: Annotated[dict[Name, Serial], Meta(max_length=MAX_PEERS)] = field(default_factory=dict)


class Offer(Message, frozen=True):
    """A classifier's packed `weights`, or `releases` that their makers signed; `more` may wait."""

    sender = "device"
    circle: Digest
    offer: Digest
    weights: bytes = b""
    releases: Annotated[dict[Name, bytes], Meta(max_length=MAX_PEERS)] = field(default_factory=dict)
    more: bool = False
