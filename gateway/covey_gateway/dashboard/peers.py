"""Peers, their circles and their bridges, as the peers' own presences describe them. No I/O.

Only peers that speak now count towards a circle, a bridge or a doubt.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from covey_gateway.dashboard.sighting import Sighting, State
from covey_protocol.messages import PeerPresence
from covey_protocol.roster import Roster

SPEAKING: tuple[State, ...] = ("online", "training")


class PeerRow(msgspec.Struct, frozen=True):
    """`suspect` says that most of the others in its circle doubt it."""

    name: str
    state: State
    bridge: str
    task: str
    circle: str
    role: Literal["kernel", "shell"]
    activity: str
    model: str | None
    exchanges: int
    accuracy: float | None
    releases: int
    epsilon: float
    epsilon_spent: float
    cluster: tuple[str, ...]
    doubts: tuple[str, ...]
    roster_version: int
    doubted_by: int = 0
    suspect: bool = False


class Circle(msgspec.Struct, frozen=True):
    """`model` is the commonest, and `agreeing` peers use it. `accuracy` is the median.

    Peers that sum `releases` should all agree. Those that merge a classifier each have their own.
    """

    task: str
    circle: str
    peers: int
    learning: int
    with_model: int
    model: str | None
    agreeing: int
    releases: int
    accuracy: float | None


class Bridge(msgspec.Struct, frozen=True):
    """`heard` is false where nothing comes through it: it is down, cut off or has no peer."""

    name: str
    address: str
    hub: bool
    heard: bool
    peers: int


class PeersView(msgspec.Struct, frozen=True):
    peers: list[PeerRow] = []
    circles: list[Circle] = []
    bridges: list[Bridge] = []


def _row(name: str, said: PeerPresence, state: State, hub: str) -> PeerRow:
    facts = msgspec.structs.asdict(said) | {"name": name, "state": state}
    return msgspec.convert(facts | {"bridge": said.broker or hub, "doubts": said.dropped}, PeerRow)


def _circle(rows: list[PeerRow]) -> Circle:
    models = Counter(row.model for row in rows if row.model)
    model = min(models, key=lambda digest: (-models[digest], digest), default=None)
    scores = [row.accuracy for row in rows if row.accuracy is not None]
    return Circle(
        rows[0].task,
        rows[0].circle,
        len(rows),
        sum(row.state == "training" for row in rows),
        models.total(),
        model,
        models[model] if model else 0,
        statistics.median_high(row.releases for row in rows),
        statistics.median(scores) if scores else None,
    )


def peers_view(
    sightings: Mapping[str, Sighting], roster: Roster, dialled: str | None, now: float
) -> PeersView:
    """`dialled` is the dashboard's own broker: "" for the hub, and None with no link."""
    brokers = sorted(roster.staff_of("broker").values(), key=lambda b: (bool(b.place), b.name))
    hub = next((broker.name for broker in brokers if not broker.place), "")
    rows = [
        _row(name, each.presence, "unknown" if dialled is None else each.state(now), hub)
        for name, each in sightings.items()
        if each.presence
    ]
    speaking = [row for row in rows if row.state in SPEAKING]
    circles: dict[tuple[str, str], list[PeerRow]] = defaultdict(list)
    for row in speaking:
        circles[row.task, row.circle].append(row)
    doubts = Counter(
        (row.task, row.circle, name) for row in speaking for name in {*row.doubts} - {row.name}
    )

    def judged(row: PeerRow) -> PeerRow:
        others = len(circles.get((row.task, row.circle), ())) - (row.state in SPEAKING)
        count = doubts[row.task, row.circle, row.name]
        return msgspec.structs.replace(row, doubted_by=count, suspect=2 * count > others)

    hanging = Counter(row.bridge for row in speaking)
    own = None if dialled is None else dialled or hub
    return PeersView(
        [judged(row) for row in rows],
        sorted(map(_circle, circles.values()), key=lambda each: (-each.peers, each.task)),
        [
            Bridge(b.name, b.place, not b.place, b.name in {own, *hanging}, hanging[b.name])
            for b in brokers
        ],
    )


def changes(before: PeerRow, after: PeerRow) -> Iterator[str]:
    if after.bridge != before.bridge:
        yield f"Moved to {after.bridge or 'the hub'}"
    if after.model and after.model != before.model:
        yield f"Took model {after.model[:8]} of {after.task}"
    if after.suspect and not before.suspect and before.state != "unknown":
        yield "Doubted by most of its peers"
