"""The picture as Prometheus metrics. What is not known now is left out, never repeated."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from covey_gateway.dashboard.board import Board, Picture
from covey_gateway.dashboard.devices import LINKED, DeviceRow
from covey_gateway.dashboard.peers import SPEAKING, PeerRow, PeersView
from covey_gateway.dashboard.sighting import IN_REACH

Sample = tuple[Sequence[str], float | None]


def _ratio(percent: int | None) -> float | None:
    return None if percent is None else percent / 100


_VITALS: dict[str, tuple[str, Callable[[DeviceRow], float | None]]] = {
    "cpu_ratio": ("The board's processor load.", lambda row: _ratio(row.cpu)),
    "memory_ratio": ("The board's memory in use.", lambda row: _ratio(row.memory)),
    "temperature_celsius": ("The board's hottest sensor.", lambda row: row.celsius),
    "battery_ratio": ("The battery's charge.", lambda row: _ratio(row.battery)),
    "dropped_total": ("What its sources have lost since the agent began.", lambda r: r.dropped),
}
_PEERS: dict[str, tuple[str, Callable[[PeerRow], float | None]]] = {
    "kernel": ("Whether it is a KERNEL now.", lambda row: row.role == "kernel"),
    "learning": ("Whether its model is under way.", lambda row: row.state == "training"),
    "exchanges": ("Its exchanges of classifiers.", lambda row: row.exchanges),
    "accuracy": ("Its noised score of its latest cluster.", lambda row: row.accuracy),
    "releases": ("The peers whose releases are in its sum.", lambda row: row.releases),
    "epsilon": ("Each record's total epsilon.", lambda row: row.epsilon),
    "epsilon_spent": ("What its latest records have spent.", lambda row: row.epsilon_spent),
    "doubted_by": ("The peers that doubt it.", lambda row: row.doubted_by),
}


def _family(name: str, text: str, labels: Sequence[str], samples: Iterable[Sample]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"covey_{name}", text, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value)
    return family


def _each(name: str, text: str, label: str, values: Iterable[tuple[str, float | None]]) -> Metric:
    return _family(name, text, [label], (([key], value) for key, value in values))


def _single(name: str, text: str, value: float | None) -> Metric:
    return _family(name, text, [], [([], value)])


def _devices(rows: list[DeviceRow]) -> Iterator[Metric]:
    known = [row for row in rows if row.state != "unknown"]
    up = ((row.name, row.state in IN_REACH) for row in known)
    yield _each("device_up", "Whether the device is in reach.", "device", up)
    contact = ((row.name, row.last_contact) for row in rows)
    yield _each("device_last_contact_timestamp_seconds", "When it was heard.", "device", contact)
    left = ((row.name, row.budget.share) for row in known if row.budget)
    yield _each("device_budget_left_ratio", "The unspent part of its budget.", "device", left)
    suspect = ((row.name, bool(row.suspicion)) for row in known)
    yield _each("device_suspect", "Whether the latest run doubts its answers.", "device", suspect)
    facts = (([row.name, row.gateway, row.version], 1) for row in known)
    yield _family(
        "device_info", "Its gateway and version.", ["device", "gateway", "version"], facts
    )
    for name, (text, read) in _VITALS.items():
        values = ((row.name, read(row)) for row in rows if row.measured)
        yield _each(f"device_{name}", text, "device", values)


def _peers(view: PeersView) -> Iterator[Metric]:
    rows = [row for row in view.peers if row.state in SPEAKING]
    up = ((row.name, row.state in SPEAKING) for row in view.peers if row.state != "unknown")
    yield _each("peer_up", "Whether it announces itself as a peer.", "device", up)
    facts = (([row.name, row.task, row.circle, row.bridge], 1) for row in rows)
    yield _family("peer_info", "Where it learns.", ["device", "task", "circle", "bridge"], facts)
    for name, (text, read) in _PEERS.items():
        yield _each(f"peer_{name}", text, "device", ((row.name, read(row)) for row in rows))
    hanging = ((bridge.name, bridge.peers) for bridge in view.bridges if view.peers)
    yield _each("bridge_peers", "The peers that are heard on a broker.", "bridge", hanging)
    for name, text in (
        ("peers", "Those that can share a model."),
        ("agreeing", "Those of them that use the commonest model."),
    ):
        counts = (([each.task, each.circle], getattr(each, name)) for each in view.circles)
        yield _family(f"circle_{name}", text, ["task", "circle"], counts)


def _fleet(picture: Picture) -> Iterator[Metric]:
    summary, keys, run = picture.summary, picture.keys, picture.training.run
    linked, live = summary.feed in LINKED, summary.feed == "live"
    yield _single("broker_up", "Whether the dashboard reaches the broker.", linked)
    yield _single("root_up", "Whether the root answers.", live if keys.root else None)
    yield _each("devices", "Devices by state.", "state", summary.totals.states.items())
    yield _each(
        "alerts_open", "Alerts that nobody handled.", "severity", picture.alerts.open.items()
    )
    up = ((each.name, each.state == "online") for each in keys.gateways if linked)
    yield _each("gateway_up", "Whether the gateway is in reach.", "gateway", up)
    ends = keys.next_expiry.ends if keys.next_expiry else None
    yield _single("certificate_expiry_timestamp_seconds", "The next certificate's end.", ends)
    dropped = summary.dropped.items() if live else ()
    yield _each("dropped_messages_total", "Messages that gateways dropped.", "reason", dropped)
    if live and run and run.history:
        last, counted = run.history[-1], run.evaluation
        for name, text, value in (
            ("active", "Whether the latest run is under way.", not run.ended),
            ("rounds", "Its planned rounds.", run.rounds),
            ("rounds_done", "Its finished rounds.", last.round),
            ("epsilon", "The epsilon that it has spent.", max(last.epsilon, run.epsilon_spent)),
            ("validation_accuracy", "Accuracy on its public validation file.", last.accuracy),
            ("validation_f1", "Macro-F1 on its public validation file.", last.f1),
            ("validation_auc", "AUC on its public validation file.", last.auc),
            ("validation_hit_rate", "Hit@10 on its public validation file.", last.hit_rate),
            (
                "estimated_accuracy",
                "Accuracy by the devices' noised counts.",
                counted.accuracy if counted else None,
            ),
        ):
            yield _each(f"run_{name}", text, "task", [(run.task, value)])


class Metrics(Collector):
    def __init__(self, board: Board) -> None:
        self._board, self._registry = board, CollectorRegistry()
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield from _fleet(self._board.picture)
        yield from _devices(self._board.rows())
        if self._board.picture.summary.feed in LINKED:
            yield from _peers(self._board.picture.peers)

    def text(self) -> bytes:
        return generate_latest(self._registry)
