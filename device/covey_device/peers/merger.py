"""Classifiers among peers: in each exchange a KERNEL trains, fetches models, scores and merges.

A turn opens with a review, an exchange with no training, of what other turns have finished. More
reviews may follow it. Outside a turn, a peer can only follow.
"""

import functools
import hashlib
import logging
from collections.abc import Sequence

from msgspec.structs import replace

from covey_device.peers import apprentice, follower
from covey_device.peers.backoff import rests
from covey_device.peers.cluster import Cluster
from covey_device.peers.exchange import Outcome, conclude
from covey_device.peers.journal import Journal, Progress
from covey_device.peers.turns import REVIEWS, Turn
from covey_device.peers.work import Bench, Standing
from covey_device.release import OwnAsk, Participation, RefusedError
from covey_models.arrays import Floats
from covey_models.learning.learner import Learner
from covey_models.learning.merging import ENOUGH_FOR_A_MEDIAN
from covey_models.learning.packing import dequantise, pack_floats, quantise
from covey_models.learning.queries import Hits
from covey_models.learning.scoring import Accuracies, read_hits
from covey_models.model import Model
from covey_protocol.messages import Fetch, Offer
from covey_protocol.messages.peers import MAX_CLUSTER

# So that no one peer can use up our reviews.
_REVIEWS_A_PEER = 2
_MOST_STRIKES = 8

_log = logging.getLogger(__name__)


class Merger:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._settings, self._journal = bench, bench.settings, Journal(bench)
        self.cluster: Cluster | None = None
        # The turn's records stay in memory from one exchange to the next, while it trains.
        self._part: Participation | None = None
        self._kernel = False
        self._excess: dict[str, float] = {}
        self._last_cluster: tuple[str, ...] = ()
        self._resume_at = self._review_at = 0.0
        # A review that nobody answers is not counted, yet it loads the records and wears the card.
        self._rests = rests(bench.settings.pause_seconds)

    def standing(self) -> Standing:
        progress = self._journal.progress
        return Standing(
            "kernel" if self._kernel else "shell",
            progress.offer,
            progress.training,
            progress.exchanges,
            progress.accuracy,
            cluster=self._last_cluster,
            dropped=tuple(self._journal.shunned()[:MAX_CLUSTER]),
        )

    def latest(self) -> Model | None:
        weights = self._journal.cached()
        return None if weights is None else self._journal.model(weights)

    def interrupt(self) -> None:
        self.cluster, self._part, self._kernel = None, None, False

    def roster_changed(self) -> None:
        """A cluster forgets a revoked peer by itself, and what was merged cannot be taken out."""

    def build_on(self, model: Model) -> None:
        """The rest of a turn is given up, since its steps were sized for another model."""
        if model.digest != self._journal.progress.base:
            self.interrupt()
            cache, seen = quantise(model.weights), self._journal.progress.seen
            self._journal.write(
                Progress(cache=cache, survey=model.evidence, seen=seen, base=model.digest)
            )

    def request(self) -> Fetch:
        return Fetch(self._bench.circle)

    def answer(self, fetch: Fetch) -> Offer | None:
        progress = self._journal.progress
        return Offer(self._bench.circle, progress.offer, progress.cache) if progress.offer else None

    def advance(self, now: float) -> None:
        bench, journal, progress = self._bench, self._journal, self._journal.progress
        lost = progress.offer and not bench.model
        waiting = not progress.training and (lost or not progress.in_use)
        try:
            if waiting and (model := self.latest()) and bench.use(model):
                journal.note(in_use=True)
            if self._kernel and self._part and progress.turn:
                self._exchange(self._part, progress.turn, now)
            elif not self.cluster:
                self._begin(now)
            elif self.cluster.complete:
                follower.follow(bench, journal, self.cluster)
                self._rest(tuple(self.cluster.offers), now)
        except RefusedError:
            journal.note(turn=None, training=False, checkpoint=None)
            raise
        except ValueError:
            # SQLite would not notice a flipped bit, and the same notes would fail again.
            journal.write(Progress())
            raise

    def _to_review(self, now: float) -> list[str]:
        journal, reviews = self._journal, self._journal.progress.reviews
        news = journal.news(finished=True) if len(reviews) < REVIEWS else []
        news = [n for n in news if sum(n in review for review in reviews) < _REVIEWS_A_PEER]
        news = [name for name in news if now >= self._rests[name].until]
        # With no model of our own, only a median can tell how long a model should be.
        enough = min(len(news), self._settings.cluster) >= ENOUGH_FOR_A_MEDIAN
        return news if enough or journal.progress.cache else []

    def _begin(self, now: float) -> None:
        bench, journal = self._bench, self._journal
        if now < self._resume_at or not bench.has_company:
            return
        if not journal.progress.training and (turn := bench.next_turn(now)):
            _log.info("KERNEL: about %.0f new records for task %s", turn.records, bench.task.name)
            journal.note(turn=turn, training=True, checkpoint=None, done=0, reviews=())
            self._excess.clear()
        progress = journal.progress
        if not (progress.turn and (progress.training or self._to_review(now))):
            self.cluster = follower.witnesses(bench, journal)
        elif progress.training or now >= self._review_at:
            self._part, self._kernel = self._part or bench.turns.join(progress.turn), True

    def _exchange(self, part: Participation, turn: Turn, now: float) -> None:
        bench, journal, progress = self._bench, self._journal, self._journal.progress
        learner = None
        if progress.checkpoint:
            learner = Learner.restore(bench.turns.plan(turn.cost), progress.checkpoint)
            if learner.round <= (progress.done + 1) * self._settings.steps and not learner.finished:
                # A model that has already learned is refined at its own pace.
                company = 0 if progress.checkpoint.trained else len(bench.neighbours)
                apprentice.take_step(learner, part, turn, company)
                journal.note(checkpoint=learner.checkpoint(), survey=learner.evidence)
                return
        if not self.cluster:
            names = journal.news(finished=False) if learner else self._to_review(now)
            self.cluster = bench.cluster(names, self._settings.cluster)
        if not self.cluster.complete:
            return
        offers, own = self.cluster.offers, learner.weights if learner else journal.cached()
        if not (learner or offers):
            for name in self.cluster.asked:
                self._rests[name].start(now)
        scored = self._settings.merge == "accuracy" and (offers or learner)
        score = functools.partial(self._score, part, turn) if scored else None
        outcome = conclude(offers, own, bench.task.shape, score, self._excess)
        after = _after_merging(progress, outcome, offers, trained=bool(learner))
        journal.write(self._with_next_learner(after, learner, outcome, turn))
        self._rest(tuple(offers), now)

    def _score(self, part: Participation, turn: Turn, models: Sequence[Floats]) -> Accuracies:
        turns = self._bench.turns
        query, cost = Hits(tuple(map(pack_floats, models))), turns.scoring_cost(turn.cost)
        release = part.release(OwnAsk(turn.run, part.latest_round, cost, query))
        return read_hits(dequantise(release, len(models) + 1), turns.mechanism, cost)

    def _with_next_learner(
        self, progress: Progress, learner: Learner | None, outcome: Outcome, turn: Turn
    ) -> Progress:
        bench, weights, target = self._bench, outcome.weights, self._settings.target_accuracy
        if not progress.training:
            return progress
        if not learner or weights is None:
            plan = bench.turns.plan(turn.cost)
            learner = apprentice.new_learner(plan, bench.circle, weights, progress.survey)
            return replace(progress, checkpoint=learner.checkpoint())
        saved = apprentice.moved_to(learner, weights)
        reached = target and outcome.accuracy and outcome.accuracy - outcome.error >= target
        if not (learner.finished or reached):
            return replace(progress, checkpoint=saved)
        # A turn that began from nothing has outgrown what it took early on, so it takes it again.
        seen = progress.seen if saved.trained else {}
        return replace(progress, training=False, checkpoint=None, seen=seen)

    def _rest(self, cluster: tuple[str, ...], now: float) -> None:
        self.cluster, self._kernel = None, False
        self._part = self._part if self._journal.progress.training else None
        self._last_cluster = cluster or self._last_cluster
        # Jitter keeps peers that started together from all being KERNELs at once.
        pause = self._settings.pause_seconds * (0.5 + float(self._bench.stream.uniform(1)[0]))
        self._resume_at = now + pause
        self._review_at = now + pause * 2 ** len(self._journal.progress.reviews)


def _after_merging(
    progress: Progress, outcome: Outcome, offers: dict[str, Offer], *, trained: bool
) -> Progress:
    if not (trained or offers):
        return progress
    cache = b"" if outcome.weights is None else quantise(outcome.weights)
    exchanges = progress.exchanges + 1
    dropped = {name: each for name, each in progress.dropped.items() if name not in offers}
    for name in outcome.rejected:
        strikes = min(progress.dropped.get(name, (0, 0))[0] + 1, _MOST_STRIKES)
        dropped[name] = strikes, exchanges + 2**strikes
    return replace(
        progress,
        done=progress.done + trained,
        reviews=progress.reviews if trained else (*progress.reviews, tuple(offers)),
        cache=cache,
        offer=hashlib.sha256(cache).hexdigest()[:16] if trained else progress.offer,
        in_use=False,
        exchanges=exchanges,
        accuracy=outcome.accuracy or progress.accuracy,
        seen=progress.seen | {name: each.offer for name, each in offers.items()},
        dropped=dropped,
    )
