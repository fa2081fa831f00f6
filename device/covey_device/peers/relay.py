"""One-release tasks: a KERNEL releases once, and every peer gathers all releases and fits."""

import math

import msgspec
from msgspec.structs import replace

from covey_device.peers.backoff import Backoff
from covey_device.peers.cluster import Cluster
from covey_device.peers.releases import Releases
from covey_device.peers.turns import Turn
from covey_device.peers.work import Bench, Standing
from covey_device.release import OwnAsk, RefusedError
from covey_models.learning import pooling, queries
from covey_models.learning.packing import quantise
from covey_models.learning.pooling import Evidence
from covey_models.model import Model
from covey_protocol.messages import Fetch, Offer
from covey_protocol.messages.peers import MAX_CLUSTER

# A fit waits this long for releases that are still coming in.
_GATHERING_SECONDS = 60.0


class _Progress(msgspec.Struct, frozen=True):
    """`released` is true once `turn` has made its first release.

    `fitted` names the releases in the model, and `doubted` the makers of any that were held back.
    `base` is the digest of the gateway's model, and `base_evidence` the sum that it carried.
    """

    turn: Turn | None = None
    released: bool = False
    fitted: str | None = None
    doubted: list[str] = []
    base: str = ""
    base_evidence: bytes = b""


class Relay:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._pause = bench, bench.settings.pause_seconds
        self._progress, self.releases = bench.notebook.read("relay", _Progress), Releases(bench)
        self.cluster: Cluster | None = None
        self._last_cluster: tuple[str, ...] = ()
        self._caught_up = False
        self._scores_at = self._ask_at = -math.inf
        self._fit_at = math.inf
        self._fits = Backoff(self._pause, _GATHERING_SECONDS, calm=2 * self._pause)

    def roster_changed(self) -> None:
        self.releases.follow_roster()

    def standing(self) -> Standing:
        return Standing(
            "kernel" if self._progress.turn else "shell",
            self.releases.digest,
            training=self._fit_at < math.inf,
            releases=len(self.releases),
            cluster=self._last_cluster,
            dropped=tuple(self._progress.doubted[:MAX_CLUSTER]),
        )

    def latest(self) -> Model | None:
        return self._bench.model

    def interrupt(self) -> None:
        self.cluster = None

    def build_on(self, model: Model) -> None:
        if model.digest != self._progress.base:
            self._note(base=model.digest, base_evidence=model.evidence)

    def _note(self, own: Evidence | None = None, **changes: object) -> None:
        progress = replace(self._progress, **changes)
        if own:
            self.releases.publish(own, relay=progress)
        else:
            self._bench.notebook.write(relay=progress)
        self._progress = progress

    def request(self) -> Fetch:
        return self.releases.request()

    def answer(self, fetch: Fetch) -> Offer | None:
        return self.releases.answer(fetch)

    def advance(self, now: float) -> None:
        self._gather(now)
        try:
            self._take_turn(now)
        except RefusedError:
            self._note(turn=None)
            raise
        self._fit_when_due(now)

    def _gather(self, now: float) -> None:
        releases = self.releases
        releases.end_rests(now)
        if self.cluster and self.cluster.complete:
            offers, self.cluster, more = self.cluster.offers, None, False
            # Whoever announces news and has none, or is silent, cannot keep us busy.
            self._ask_at = now + (self._pause / 10 if offers else self._pause)
            for name, offer in offers.items():
                if news := releases.keep(offer, now):
                    self._ask_at, self._last_cluster = now, (name,)
                if not (more := news and offer.more):
                    releases.seen[name] = offer.offer
            self._caught_up |= not more
        if not self.cluster and now >= self._ask_at:
            names = [
                name
                for name, each in self._bench.neighbours.offering().items()
                if each.offer not in (releases.digest, releases.seen.get(name))
            ]
            self.cluster = self._bench.cluster(names, 1) if names else None

    def _take_turn(self, now: float) -> None:
        bench, turn = self._bench, self._progress.turn
        if not turn:
            # If this board has lost its earlier release, that should come back first.
            if (self._caught_up or not self.cluster) and (turn := bench.next_turn(now)):
                self._note(turn=turn, released=False)
            return
        if self._progress.released and now < self._scores_at:
            return
        plan, own = (
            bench.turns.plan(turn.cost),
            self.releases.evidence(bench.endpoint.identity.name),
        )
        if not self._progress.released:
            first = queries.Cooccurrence() if bench.task.baskets else queries.Covariance()
            release = bench.turns.join(turn).release(OwnAsk(turn.run, 1, plan.cost(1), first))
            own = pooling.with_release(own, plan, release, turn.records)
            self._note(own, turn=turn if plan.rounds > 1 else None, released=True)
            self._scores_at = now + 2 * self._pause
        elif own:
            second = queries.Scores(quantise(self._fit()[0].weights))
            release = bench.turns.join(turn).release(OwnAsk(turn.run, 2, plan.cost(2), second))
            self._note(pooling.with_scores(own, plan, release), turn=None)
        else:
            self._note(turn=None)

    def _fit(self) -> tuple[Model, list[str]]:
        releases = self.releases
        return pooling.fit(releases.plan, releases.all_evidence(), self._progress.base_evidence)

    def _fit_when_due(self, now: float) -> None:
        bench, progress, held = self._bench, self._progress, self.releases.digest
        # A gateway's anomaly model carries no sum to add to, so it takes most peers to replace it.
        few = 2 * len(self.releases) <= len(bench.endpoint.roster.devices)
        replaced = bench.model and not bench.model.version
        outranked = progress.base and not progress.base_evidence and few and not replaced
        if not held or outranked or (held == progress.fitted and bench.model):
            self._fit_at = math.inf
        elif self._fit_at == math.inf:
            self._fit_at = self._fits.start(now)
        elif now >= self._fit_at + (_GATHERING_SECONDS if self.cluster else 0):
            self._fit_at, (model, doubted) = math.inf, self._fit()
            if self.releases.digest and bench.use(model):
                self._note(fitted=self.releases.digest, doubted=doubted)
