"""`simulate --topology peers`: real peers on the in-memory bus, with no gateway."""

import functools
import time
from collections.abc import Callable, Iterator

from covey.experiment import Experiment, filled_store
from covey.loopback import LoopbackFleet, PeerModels
from covey.planning import checked
from covey.results import Result
from covey_device.peers.settings import PeerSettings
from covey_models.errors import CoveyError
from covey_models.metrics import Metrics
from covey_models.model import Model
from covey_models.tasks.encoder import Encoder
from covey_protocol.messages.peers import MAX_PEERS
from covey_protocol.reports import FleetStatus, RoundReport, RunReport, RunState

# The peers have finished once none has been at work for this many pauses.
_QUIET_PAUSES = 4


def peer_settings(devices: int, exchanges: int | None, mechanism: str) -> PeerSettings:
    if devices > MAX_PEERS:
        raise CoveyError(f"devices: at most {MAX_PEERS} can be peers")
    return checked(
        PeerSettings,
        task="",
        min_records=1,
        mechanism=mechanism.removeprefix("pure-"),
        **({} if exchanges is None else {"exchanges": exchanges}),
    )


class Circle:
    """An experiment's devices, as peers."""

    def __init__(self, experiment: Experiment, settings: PeerSettings) -> None:
        self.task, self._settings = experiment.order.plan.task, settings
        self.fleet = LoopbackFleet(list(experiment.shares), experiment.seed, gateway_names=())
        self.shelves = {name: PeerModels() for name in experiment.shares}
        self.peers = {
            name: self.fleet.start_peer(
                name,
                experiment.budget,
                functools.partial(filled_store, self.task, records),
                self.shelves[name],
                self.task,
                settings,
            )
            for name, records in experiment.shares.items()
        }

    def run(self) -> Iterator[None]:
        """Yields after every step of the bus."""
        bus, busy_at = self.fleet.bus, 0.0
        while bus.now - busy_at < _QUIET_PAUSES * self._settings.pause_seconds:
            bus.step()
            if any(peer.busy or peer.work.standing().training for peer in self.peers.values()):
                busy_at = bus.now
            yield

    def models(self) -> dict[str, Model]:
        return {name: m for name, shelf in self.shelves.items() for m in shelf.fleet.values()}


def _headline(metrics: Metrics) -> float:
    return next(s for s in (metrics.hit_rate, metrics.auc, metrics.accuracy) if s is not None)


def simulate_peers(
    experiment: Experiment, settings: PeerSettings, watch: Callable[[FleetStatus], None]
) -> Result:
    """The model and the history are the first device's."""
    began, circle, plan = time.monotonic(), Circle(experiment, settings), experiment.order.plan
    name, first = next(iter(circle.peers.items()))
    test, delta = Encoder(plan.task).encode(experiment.test), experiment.budget.delta
    rounds = settings.exchanges if plan.task.kind == "classify" else 1
    history: dict[int, RoundReport] = {}

    def note(round: int, model: Model, state: RunState) -> RunReport:
        found, standing = model.evaluate(test), first.work.standing()
        scores = found.accuracy, found.f1, found.auc, found.hit_rate
        heard = standing.releases or len(standing.cluster) + 1
        history[round] = RoundReport(round, heard, first.epsilon_spent(), *scores)
        facts = plan.task.name, plan.algorithm, plan.mechanism, state, "", rounds
        run = RunReport("", *facts, experiment.budget.epsilon, delta, [*history.values()], None)
        watch(FleetStatus(run, [], 0, {}))
        return run

    for _ in circle.run():
        done = first.work.standing().exchanges
        if 0 < done < rounds and done not in history and (model := first.work.latest()):
            note(done, model, "running")
    models = circle.models()
    if name not in models:
        raise CoveyError("the peers learned nothing: give them more records, or a larger ε")
    scored = {model.digest: model for model in models.values()}
    scores = {digest: _headline(model.evaluate(test)) for digest, model in scored.items()}
    return experiment.result(
        models[name],
        note(rounds, models[name], "finished"),
        epsilon=max(peer.epsilon_spent() for peer in circle.peers.values()),
        bytes_up=circle.fleet.bus.bytes_published,
        bytes_down=circle.fleet.bus.bytes_delivered,
        seconds=time.monotonic() - began,
        topology="peers",
        peer_scores={name: scores[model.digest] for name, model in models.items()},
    )
