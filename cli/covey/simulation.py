"""`simulate`: a whole run on one file, with no network."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from covey.experiment import Experiment, filled_store
from covey.inputs import task_for
from covey.loopback import LoopbackFleet, MemoryModels
from covey.peer_simulation import peer_settings, simulate_peers
from covey.results import Result
from covey_gateway.store import Store as GatewayStore
from covey_models.errors import CoveyError, shorten
from covey_models.privacy.accountant import DEFAULT_DELTA, DEFAULT_EPSILON
from covey_models.tasks.loading import load_task
from covey_models.tasks.schema import Task
from covey_protocol.reports import FleetStatus
from covey_protocol.secure.terms import Terms


def simulate(
    task: str | Path | Task,
    data: str | Path,
    *,
    test: str | Path | None = None,
    devices: int = 15,
    rounds: int | None = None,
    epsilon: float = DEFAULT_EPSILON,
    delta: float = DEFAULT_DELTA,
    mechanism: str = "gaussian",
    algorithm: str = "gradient",
    split: str = "iid",
    topology: str = "gateway",
    secure_sum: bool = False,
    adaptive: bool = False,
    stop_early: bool = False,
    density: float = 1.0,
    seed: int | None = None,
    progress: Callable[[FleetStatus], None] = lambda status: None,
    warn: Callable[[str], None] = warnings.warn,
) -> Result:
    """Train on `data`, shared among `devices`, and score on `test` or on a fifth of `data`.

    The arguments are those of `covey simulate`. Raises CoveyError on bad input.
    """
    if topology not in ("gateway", "peers"):
        raise CoveyError(f"{shorten(topology)} is no topology; use gateway or peers")
    peers = None
    if topology == "peers":
        if secure_sum or adaptive or stop_early or density != 1 or algorithm != "gradient":
            raise CoveyError(
                "--secure-sum, --adaptive, --stop-early, --density and fedavg need a gateway; "
                "leave them out, or leave out --topology peers"
            )
        peers = peer_settings(devices, rounds, mechanism)
    chosen = task_for(load_task(task), Path(data), warn)
    experiment = Experiment.prepare(
        chosen,
        Path(data),
        test=None if test is None else Path(test),
        devices=devices,
        split=split,
        epsilon=epsilon,
        delta=delta,
        rounds=rounds,
        mechanism=mechanism,
        algorithm=algorithm,
        secure_sum=secure_sum,
        adaptive=adaptive,
        stop_early=stop_early,
        density=density,
        seed=seed,
        warn=warn,
    )
    if experiment.warning:
        warn(experiment.warning)
    if peers:
        with threadpool_limits(1, "blas"):
            return simulate_peers(experiment, peers, progress)
    fleet = LoopbackFleet(list(experiment.shares), seed)
    fleet.start_gateway(GatewayStore(None))
    for name, records in experiment.shares.items():
        open_store = functools.partial(filled_store, chosen, records)
        terms = Terms() if secure_sum else None
        fleet.start_device(name, experiment.budget, open_store, MemoryModels(), terms=terms)
    with threadpool_limits(1, "blas"):
        return experiment.conduct(fleet.operator, progress)
