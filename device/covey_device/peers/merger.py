"""Classifiers among peers: in each exchange a KERNEL trains, fetches models, scores and merges.

A turn opens with a review, an exchange with no training, of what other turns have finished. More
reviews may follow it. A peer that cannot score takes the median of the others' finished models.
"""

import functools
import hashlib
import logging
from collections.abc import Sequence

import msgspec

from covey_device.peers import apprentice
from covey_device.peers.cluster import Cluster
from covey_device.peers.exchange import Outcome, conclude, unpack
from covey_device.peers.turns import REVIEWS, Turn
from covey_device.peers.work import Bench, Standing
from covey_device.release import OwnAsk, Participation, RefusedError
from covey_models.arrays import Floats
from covey_models.learning.learner import Checkpoint, Learner
from covey_models.learning.merging import consensus
from covey_models.learning.packing import dequantise, pack_floats, quantise
from covey_models.learning.queries import Hits
from covey_models.learning.scoring import Accuracies, read_hits
from covey_models.model import Model
from covey_protocol.messages import Fetch, Offer
from covey_protocol.messages.peers import MAX_CLUSTER

# A median of this many outvotes three false peers.
_WITNESSES = 7

_log = logging.getLogger(__name__)


class _Progress(msgspec.Struct, frozen=True):
    """`cache` is our model, packed as it is sent, and `offer` names the training that went into it.

    `done` counts the turn's exchanges with training, and `reviews` the others. `seen` has each
    peer's offer when we last took it. A `dropped` peer has its strikes, and the exchange from
    which it may be asked again. `base` is the digest of the gateway's model that we last built on.
    """

    turn: Turn | None = None
    training: bool = False
    checkpoint: Checkpoint | None = None
    done: int = 0
    reviews: int = 0
    cache: bytes = b""
    survey: bytes = b""
    offer: str | None = None
    in_use: bool = True
    exchanges: int = 0
    accuracy: float | None = None
    seen: dict[str, str] = {}
    dropped: dict[str, tuple[int, int]] = {}
    base: str = ""


class Merger:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._settings, self._shape = bench, bench.settings, bench.task.shape
        self._progress = bench.notebook.read("merger", _Progress)
        self.cluster: Cluster | None = None
        self._part: Participation | None = None
        self._last_cluster: tuple[str, ...] = ()
        self._resume_at = self._review_at = 0.0

    def _note(self, **changes: object) -> None:
        progress = msgspec.structs.replace(self._progress, **changes)
        self._bench.notebook.write(merger=progress)
        self._progress = progress

    def _shunned(self) -> list[str]:
        progress = self._progress
        return [name for name, (_, until) in progress.dropped.items() if until > progress.exchanges]

    def standing(self) -> Standing:
        progress = self._progress
        return Standing(
            "kernel" if self._part else "shell",
            progress.offer,
            progress.training,
            progress.exchanges,
            progress.accuracy,
            cluster=self._last_cluster,
            dropped=tuple(self._shunned()[:MAX_CLUSTER]),
        )

    def interrupt(self) -> None:
        self.cluster = self._part = None

    def roster_changed(self) -> None:
        pass

    def build_on(self, model: Model) -> None:
        """The rest of a turn is given up, since its steps were sized for another model."""
        if model.digest != self._progress.base:
            self.interrupt()
            fresh = _Progress(
                cache=quantise(model.weights), survey=model.evidence, base=model.digest
            )
            self._note(**msgspec.structs.asdict(fresh) | {"seen": self._progress.seen})

    def request(self) -> Fetch:
        return Fetch(self._bench.circle)

    def answer(self, fetch: Fetch) -> Offer | None:
        offer = self._progress.offer
        return Offer(self._bench.circle, offer, self._progress.cache) if offer else None

    def latest(self) -> Model | None:
        return None if (weights := self._cached()) is None else self._model(weights)

    def _model(self, weights: Floats) -> Model:
        return Model(self._bench.task, 0, pack_floats(weights), evidence=self._progress.survey)

    def _cached(self) -> Floats | None:
        cache = self._progress.cache
        return dequantise(cache, self._shape.size) if cache else None

    def advance(self, now: float) -> None:
        progress = self._progress
        lost = progress.offer and not self._bench.model
        waiting = not progress.training and (lost or not progress.in_use) and self.latest()
        if waiting and self._bench.use(waiting):
            self._note(in_use=True)
        try:
            if self._part and progress.turn:
                self._exchange(self._part, progress.turn, now)
            elif self.cluster:
                self._follow(self.cluster, now)
            elif now >= self._resume_at and self._bench.has_company:
                self._begin(now)
        except RefusedError:
            self._note(turn=None, training=False, checkpoint=None)
            raise

    def _news(self, *, finished: bool) -> list[str]:
        """Whose models we have yet to take."""
        shunned = self._shunned()
        return [
            name
            for name, each in self._bench.neighbours.offering().items()
            if each.offer != self._progress.seen.get(name)
            and name not in shunned
            and not (finished and each.presence.training)
        ]

    def _begin(self, now: float) -> None:
        bench = self._bench
        if not self._progress.training and (turn := bench.next_turn(now)):
            _log.info("KERNEL: about %.0f new records for task %s", turn.records, bench.task.name)
            self._note(turn=turn, training=True, checkpoint=None, done=0, reviews=0)
        progress, news = self._progress, self._news(finished=True)
        if progress.turn and (progress.training or progress.reviews < REVIEWS):
            if progress.training or (news and now >= self._review_at):
                self._part = bench.turns.join(progress.turn)
        elif 2 * len(news) > len(bench.neighbours.offering()):
            offering = bench.neighbours.offering().items()
            finished = [name for name, each in offering if not each.presence.training]
            self.cluster = bench.cluster(finished, _WITNESSES)

    def _follow(self, cluster: Cluster, now: float) -> None:
        if not cluster.complete:
            return
        models, self.cluster = unpack(cluster.offers, self._shape), None
        self._last_cluster = tuple(models)
        self._resume_at = now + self._settings.pause_seconds
        offering = self._bench.neighbours.offering()
        # Those who answer first must not be the only ones heard.
        enough = 2 * len(models) > min(_WITNESSES, len(offering))
        if enough and self._bench.use(self._model(consensus([*models.values()]))):
            self._note(seen={n: e.offer for n, e in offering.items() if not e.presence.training})

    def _exchange(self, part: Participation, turn: Turn, now: float) -> None:
        bench, progress = self._bench, self._progress
        learner = None
        if progress.checkpoint:
            learner = Learner.restore(bench.turns.plan(turn.cost), progress.checkpoint)
            if learner.round <= (progress.done + 1) * self._settings.steps and not learner.finished:
                apprentice.take_step(learner, part, turn)
                self._note(checkpoint=learner.checkpoint(), survey=learner.evidence)
                return
        if not self.cluster:
            self.cluster = bench.cluster(self._news(finished=not learner), self._settings.cluster)
        if self.cluster.complete:
            offers, own = self.cluster.offers, learner.weights if learner else self._cached()
            scored = self._settings.merge == "accuracy" and (offers or learner)
            score = functools.partial(self._score, part, turn) if scored else None
            self._close(conclude(offers, own, self._shape, score), offers, learner, turn, now)

    def _score(self, part: Participation, turn: Turn, models: Sequence[Floats]) -> Accuracies:
        turns = self._bench.turns
        query, cost = Hits(tuple(map(pack_floats, models))), turns.scoring_cost(turn.cost)
        release = part.release(OwnAsk(turn.run, part.latest_round, cost, query))
        return read_hits(dequantise(release, len(models) + 1), turns.mechanism, cost)

    def _close(
        self,
        outcome: Outcome,
        offers: dict[str, Offer],
        learner: Learner | None,
        turn: Turn,
        now: float,
    ) -> None:
        bench, progress, weights = self._bench, self._progress, outcome.weights
        cache = b"" if weights is None else quantise(weights)
        training, offer, reviewed = progress.training, progress.offer, bool(offers and not learner)
        if learner and weights is not None:
            target = self._settings.target_accuracy or 2
            training = not (learner.finished or (outcome.accuracy or 0) - outcome.error >= target)
            learner, offer = apprentice.moved_to(learner, weights), _digest(cache)
        elif training:
            plan = bench.turns.plan(turn.cost)
            learner = apprentice.new_learner(plan, bench.circle, weights, progress.survey)
        trained = bool(progress.checkpoint)
        exchanges = progress.exchanges + (trained or reviewed)
        dropped = {name: each for name, each in progress.dropped.items() if name not in offers}
        for name in outcome.rejected:
            strikes = min(progress.dropped.get(name, (0, 0))[0] + 1, 8)
            dropped[name] = strikes, exchanges + 2**strikes
        self._note(
            training=training,
            checkpoint=learner.checkpoint() if learner and training else None,
            done=progress.done + trained,
            reviews=progress.reviews + reviewed,
            cache=cache,
            offer=offer,
            in_use=progress.in_use and not (trained or reviewed),
            exchanges=exchanges,
            accuracy=outcome.accuracy or progress.accuracy,
            seen=progress.seen | {name: each.offer for name, each in offers.items()},
            dropped=dropped,
        )
        self._last_cluster = tuple(offers) or self._last_cluster
        self.interrupt()
        # Jitter keeps peers that started together from all being KERNELs at once.
        pause = self._settings.pause_seconds * (0.5 + float(bench.stream.uniform(1)[0]))
        self._resume_at = now + pause * trained
        self._review_at = now + pause * 2**self._progress.reviews


def _digest(cache: bytes) -> str:
    return hashlib.sha256(cache).hexdigest()[:16]
