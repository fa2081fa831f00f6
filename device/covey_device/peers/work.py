"""What the two ways of learning among peers have in common: merging models, and relaying sums."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, Protocol

from covey_device.peers.cluster import Cluster
from covey_device.peers.neighbours import Neighbours
from covey_device.peers.notebook import Notebook
from covey_device.peers.settings import PeerSettings
from covey_device.peers.turns import Turn, Turns
from covey_device.trainee import STORE_TROUBLE
from covey_models.model import Model
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.schema import Task
from covey_protocol.endpoint import Endpoint
from covey_protocol.messages import Fetch, Offer

# How often the ledger is searched for new records.
_LOOK_SECONDS = 5.0
RETRY_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Models(Protocol):
    @property
    def fleet(self) -> dict[str, Model]: ...

    def install(self, model: Model) -> None: ...


@dataclass
class Bench:
    """What a peer works with."""

    task: Task
    circle: str
    settings: PeerSettings
    endpoint: Endpoint
    notebook: Notebook
    turns: Turns
    neighbours: Neighbours
    stream: RandomStream
    models: Models
    armed: Callable[[], bool]
    next_look: float = 0.0

    @property
    def model(self) -> Model | None:
        """The one in use, unless it is for other columns or items."""
        model = self.models.fleet.get(self.task.name)
        return model if model and model.task.shares_model_with(self.task) else None

    def use(self, model: Model) -> bool:
        """False if the vehicle was armed while we worked."""
        if self.armed():
            return False
        self.models.install(model)
        _log.info("now using the peers' model %s of task %s", model.digest, self.task.name)
        return True

    @property
    def has_company(self) -> bool:
        """Budget that is spent alone teaches less, so a peer keeps it through an outage."""
        return bool(self.neighbours) or len(self.endpoint.roster.devices) == 1

    def next_turn(self, now: float) -> Turn | None:
        if now < self.next_look or not self.has_company:
            return None
        self.next_look = now + _LOOK_SECONDS
        usual = 0.5 if self.endpoint.roster.gateways else 1.0
        try:
            return self.turns.next_turn(self.settings.portion or usual)
        except STORE_TROUBLE as error:
            # Without a ledger, a peer still takes the others' models.
            self.turns.trainee.refuse(error)
            self.next_look = now + RETRY_SECONDS
            return None

    def cluster(self, names: Collection[str], size: int) -> Cluster:
        return Cluster(self.neighbours, names, size, self.settings.answer_seconds, self.stream)


@dataclass
class Standing:
    """A peer's part of its presence. `PeerPresence` has the meanings."""

    role: Literal["kernel", "shell"] = "shell"
    offer: str | None = None
    training: bool = False
    exchanges: int = 0
    accuracy: float | None = None
    releases: int = 0
    cluster: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()


class Work(Protocol):
    """`cluster` is whom to ask now. Any call may fail on the ledger, the notes or the card."""

    cluster: Cluster | None

    def standing(self) -> Standing: ...

    def latest(self) -> Model | None:
        """What has been learned so far, in use or not."""

    def advance(self, now: float) -> None:
        """One short piece of work."""

    def interrupt(self) -> None:
        """Drop the exchange that is under way, and the records in memory."""

    def build_on(self, model: Model) -> None:
        """It came from a gateway, or shipped with Covey. Safe to repeat."""

    def roster_changed(self) -> None: ...

    def request(self) -> Fetch: ...

    def answer(self, fetch: Fetch) -> Offer | None: ...
