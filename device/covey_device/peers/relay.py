"""One-release tasks: a KERNEL releases once, and every peer passes the signed releases on.

A peer holds the latest release of each maker, so each is summed once by whatever way it came.
"""

import hashlib
import math
from typing import Literal

import msgspec

from covey_device.peers.cluster import Cluster
from covey_device.peers.turns import Turn
from covey_device.peers.work import Bench, Standing
from covey_device.release import OwnAsk, RefusedError
from covey_models.learning import pooling, queries
from covey_models.learning.packing import quantise
from covey_models.learning.pooling import Evidence
from covey_models.model import Model
from covey_protocol.identity import SIGNATURE_BYTES, is_signed_by, sign
from covey_protocol.messages import Fetch, Offer
from covey_protocol.messages.peers import MAX_CLUSTER, Serial

# An offer ends with the release that passes this size, so that a poor link gets through it in time.
_OFFER_BYTES = 256 << 10
# While releases keep changing, fits grow rarer, to spare the processor and the card.
_LONGEST_WAIT_SECONDS = 3600.0
# A fit waits this long for releases that are still coming in.
_GATHERING_SECONDS = 60.0


class _Release(msgspec.Struct, frozen=True):
    format: Literal[1]
    circle: str
    serial: Serial
    evidence: Evidence


class _Progress(msgspec.Struct):
    """`released` is true once `turn` has made its first release. `fitted` is the model's offer.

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
        self._bench, self._notebook, self._name = (
            bench,
            bench.notebook,
            bench.endpoint.identity.name,
        )
        self._plan = pooling.one_release_plan(bench.task, bench.turns.mechanism)
        self._progress = self._notebook.read("relay", _Progress)
        self.cluster: Cluster | None = None
        self._fit_at, self._scores_at, self._ask_at = math.inf, -math.inf, -math.inf
        self._fitted_at, self._wait = -math.inf, bench.settings.pause_seconds
        self._last_cluster: tuple[str, ...] = ()
        self.roster_changed()

    def roster_changed(self) -> None:
        """A revoked peer's release leaves the sum, and a newcomer's may now be checked."""
        roster, held = self._bench.endpoint.roster, self._notebook.serials()
        keys = {n: each.signing_key for n, each in roster.devices.items()} if roster.whole else {}
        self._hold({name: serial for name, (serial, key) in held.items() if keys.get(name) == key})
        self._seen: dict[str, str] = {}

    def _hold(self, serials: dict[str, int]) -> None:
        self._serials, listing = serials, msgspec.msgpack.encode(sorted(serials.items()))
        self._offer = hashlib.sha256(listing).hexdigest()[:16] if serials else None

    def standing(self) -> Standing:
        return Standing(
            "kernel" if self._progress.turn else "shell",
            self._offer,
            training=self._fit_at < math.inf,
            releases=len(self._serials),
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

    def _note(
        self, releases: dict[str, tuple[int, bytes, bytes]] | None = None, **changes: object
    ) -> None:
        progress = msgspec.structs.replace(self._progress, **changes)
        self._notebook.write(releases, relay=progress)
        self._progress = progress
        self._hold(self._serials | {name: each[0] for name, each in (releases or {}).items()})

    def request(self) -> Fetch:
        return Fetch(self._bench.circle, self._serials)

    def answer(self, fetch: Fetch) -> Offer | None:
        if not self._offer:
            return None
        lacking = [name for name, own in self._serials.items() if own > fetch.held.get(name, 0)]
        releases, size = {}, 0
        while lacking and size < _OFFER_BYTES:
            name = lacking.pop()
            releases[name] = self._notebook.release(name)
            size += len(releases[name])
        return Offer(self._bench.circle, self._offer, releases=releases, more=bool(lacking))

    def advance(self, now: float) -> None:
        self._gather(now)
        try:
            self._take_turn(now)
        except RefusedError:
            self._note(turn=None)
            raise
        self._fit_when_due(now)

    def _gather(self, now: float) -> None:
        if self.cluster and self.cluster.complete:
            offers, self.cluster = self.cluster.offers, None
            for name, offer in offers.items():
                self._last_cluster = (name,)
                news = self._keep(offer)
                if not (news and offer.more):
                    self._seen[name] = offer.offer
                # Whoever keeps announcing news and has none cannot keep us busy.
                self._ask_at = now + (0 if news else self._bench.settings.pause_seconds / 10)
        if not self.cluster and now >= self._ask_at:
            offering = self._bench.neighbours.offering().items()
            names = [n for n, e in offering if e.offer not in (self._offer, self._seen.get(n))]
            self.cluster = self._bench.cluster(names, 1) if names else None

    def _open(self, maker: str, signed: bytes) -> _Release:
        """Raises ValueError unless that peer signed it, for this circle."""
        member = self._bench.endpoint.roster.devices.get(maker)
        if not member or not is_signed_by(member.signing_key, "release", signed):
            raise ValueError("its maker did not sign it")
        release = msgspec.msgpack.decode(signed[SIGNATURE_BYTES:], type=_Release)
        if release.circle != self._bench.circle:
            raise ValueError("it is for another task")
        pooling.check(release.evidence, self._plan)
        return release

    def _keep(self, offer: Offer) -> bool:
        endpoint, news = self._bench.endpoint, {}
        for maker, signed in offer.releases.items():
            try:
                serial = self._open(maker, signed).serial
            except (ValueError, RecursionError):
                endpoint.dropped["false-release"] += 1
                continue
            if serial > self._serials.get(maker, 0):
                news[maker] = serial, endpoint.roster.devices[maker].signing_key, signed
        if news:
            self._note(news)
        return bool(news)

    def _evidence(self, maker: str) -> Evidence | None:
        """Checked again, since SQLite would not notice a flipped bit."""
        if maker not in self._serials:
            return None
        try:
            return self._open(maker, self._notebook.release(maker)).evidence
        except ValueError:
            self._hold({name: each for name, each in self._serials.items() if name != maker})
            self._seen = {}
            return None

    def _take_turn(self, now: float) -> None:
        bench, turn = self._bench, self._progress.turn
        if not turn:
            # Our own earlier release comes back first, if this board has lost it.
            if not self.cluster and (turn := bench.next_turn(now)):
                self._note(turn=turn, released=False)
            return
        plan, own = bench.turns.plan(turn.cost), self._evidence(self._name)
        if not self._progress.released:
            first = queries.Cooccurrence() if bench.task.baskets else queries.Covariance()
            release = bench.turns.join(turn).release(OwnAsk(turn.run, 1, plan.cost(1), first))
            evidence = pooling.with_release(own, plan, release, turn.records)
            self._publish(evidence, turn if plan.rounds > 1 else None)
            self._scores_at = now + 2 * bench.settings.pause_seconds
        elif not own:
            self._note(turn=None)
        elif now >= self._scores_at:
            second = queries.Scores(quantise(self._fit().weights))
            release = bench.turns.join(turn).release(OwnAsk(turn.run, 2, plan.cost(2), second))
            self._publish(pooling.with_scores(own, plan, release), None)

    def _publish(self, evidence: Evidence, turn: Turn | None) -> None:
        identity, serial = self._bench.endpoint.identity, self._serials.get(self._name, 0) + 1
        content = msgspec.msgpack.encode(_Release(1, self._bench.circle, serial, evidence))
        own = serial, identity.public.signing_key, sign(identity.signing_key, "release", content)
        self._note({self._name: own}, turn=turn, released=True)

    def _fit(self) -> Model:
        found = {maker: self._evidence(maker) for maker in list(self._serials)}
        pieces = {maker: evidence for maker, evidence in found.items() if evidence}
        model, self._progress.doubted = pooling.fit(
            self._plan, pieces, self._progress.base_evidence
        )
        return model

    def _fit_when_due(self, now: float) -> None:
        bench, progress = self._bench, self._progress
        # A gateway's anomaly model carries no sum to add to, so it takes most peers to replace it.
        few = 2 * len(self._serials) <= len(bench.endpoint.roster.devices)
        outranked = progress.base and not progress.base_evidence and few
        if not self._offer or outranked or (self._offer == progress.fitted and bench.model):
            self._fit_at = math.inf
        elif self._fit_at == math.inf:
            busy = now - self._fitted_at < 2 * self._wait
            longer = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
            self._wait = longer if busy else bench.settings.pause_seconds
            self._fit_at = now + self._wait
        elif now >= self._fit_at + (_GATHERING_SECONDS if self.cluster else 0):
            self._fitted_at, self._fit_at = now, math.inf
            if bench.use(self._fit()):
                self._note(fitted=self._offer)
