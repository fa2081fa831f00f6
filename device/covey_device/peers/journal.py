"""What a peer remembers of a classifier, and of whose models it has had."""

import msgspec

from covey_device.peers.turns import Turn
from covey_device.peers.work import Bench
from covey_models.arrays import Floats
from covey_models.learning.learner import Checkpoint
from covey_models.learning.packing import dequantise, pack_floats
from covey_models.model import Model


class Progress(msgspec.Struct, frozen=True):
    """`cache` is our model, packed as it is sent, and `offer` names the training that went into it.

    `done` counts the turn's exchanges with training, and `reviews` lists who was in each other one.
    `seen` has each peer's offer when we last took it. A `dropped` peer has its strikes, and the
    exchange from which it may be asked again. `base` is the digest of the gateway's model that we
    last built on. `agreed` says that we have followed a majority before.
    """

    turn: Turn | None = None
    training: bool = False
    checkpoint: Checkpoint | None = None
    done: int = 0
    reviews: tuple[tuple[str, ...], ...] = ()
    cache: bytes = b""
    survey: bytes = b""
    offer: str | None = None
    in_use: bool = True
    exchanges: int = 0
    accuracy: float | None = None
    seen: dict[str, str] = {}
    dropped: dict[str, tuple[int, int]] = {}
    base: str = ""
    agreed: bool = False


class Journal:
    def __init__(self, bench: Bench) -> None:
        self._bench, self.progress = bench, bench.notebook.read("merger", Progress)

    def write(self, progress: Progress) -> None:
        self._bench.notebook.write(merger=progress)
        self.progress = progress

    def note(self, **changes: object) -> None:
        self.write(msgspec.structs.replace(self.progress, **changes))

    def cached(self) -> Floats | None:
        cache = self.progress.cache
        return dequantise(cache, self._bench.task.shape.size) if cache else None

    def model(self, weights: Floats) -> Model:
        return Model(self._bench.task, 0, pack_floats(weights), evidence=self.progress.survey)

    def shunned(self) -> list[str]:
        progress = self.progress
        return [name for name, (_, until) in progress.dropped.items() if until > progress.exchanges]

    def on_offer(self, *, finished: bool) -> dict[str, str | None]:
        """The offers of the peers that we would ask."""
        shunned = self.shunned()
        return {
            name: each.offer
            for name, each in self._bench.neighbours.offering().items()
            if name not in shunned and not (finished and each.presence.training)
        }

    def news(self, *, finished: bool) -> list[str]:
        """Those whose models we have yet to take."""
        offers = self.on_offer(finished=finished).items()
        return [name for name, offer in offers if offer != self.progress.seen.get(name)]
