"""The signed releases that a peer holds: the latest of each maker, by whatever way it came."""

import hashlib
import math
from typing import Literal

import msgspec

from covey_device.peers.backoff import rests
from covey_device.peers.work import Bench
from covey_models.learning import pooling
from covey_models.learning.pooling import Evidence
from covey_protocol.identity import SIGNATURE_BYTES, is_signed_by, sign
from covey_protocol.messages import Fetch, Offer
from covey_protocol.messages.peers import MAX_PEERS, MAX_SERIAL, Serial

# Unless one release is larger, so that a poor link gets through an offer in time.
_OFFER_BYTES = 256 << 10
# What a release holds beside its vectors.
_WRAPPING_BYTES = 256
# An answer that was asked for during a rest may come after it, and pass for all that there is.
_RECHECK_SECONDS = 20.0


class _Release(msgspec.Struct, frozen=True):
    format: Literal[1]
    circle: str
    serial: Serial
    evidence: Evidence


class Releases:
    """`digest` names what is held. `seen` has the digests of others that hold nothing more."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._notebook, self._endpoint = bench, bench.notebook, bench.endpoint
        self.plan = pooling.common_plan(bench.task, bench.turns.mechanism)
        # A maker whose releases keep changing is heard ever more rarely, to spare the card.
        self._rests = rests(bench.settings.pause_seconds)
        self._resting: set[str] = set()
        self._recheck_at = math.inf
        self.follow_roster()

    def __len__(self) -> int:
        return len(self._serials)

    def follow_roster(self) -> None:
        """A revoked peer's release leaves the sum, and a newcomer's can now be checked."""
        roster, held = self._endpoint.roster, self._notebook.serials()
        keys = {n: each.signing_key for n, each in roster.devices.items()} if roster.whole else {}
        self._hold({name: serial for name, (serial, key) in held.items() if keys.get(name) == key})
        self.seen: dict[str, str] = {}

    def _hold(self, serials: dict[str, int]) -> None:
        self._serials, listing = serials, msgspec.msgpack.encode(sorted(serials.items()))
        self.digest = hashlib.sha256(listing).hexdigest()[:16] if serials else None

    def end_rests(self, now: float) -> None:
        """After each release of a maker, its next is not taken for a while."""
        if rested := {name for name in self._resting if now >= self._rests[name].until}:
            self._resting -= rested
            patience = max(_RECHECK_SECONDS, 2 * self._bench.settings.answer_seconds)
            self.seen, self._recheck_at = {}, now + patience
        elif now >= self._recheck_at:
            self.seen, self._recheck_at = {}, math.inf

    def request(self) -> Fetch:
        resting = {name: MAX_SERIAL for name in self._resting if name in self._serials}
        return Fetch(self._bench.circle, self._serials | resting)

    def answer(self, fetch: Fetch) -> Offer | None:
        if not self.digest:
            return None
        lacking = [name for name, own in self._serials.items() if own > fetch.held.get(name, 0)]
        count = max(1, _OFFER_BYTES // len(self._notebook.release(lacking[0]))) if lacking else 0
        releases = {name: self._notebook.release(name) for name in lacking[:count]}
        return Offer(self._bench.circle, self.digest, releases=releases, more=count < len(lacking))

    def _open(self, maker: str, signed: bytes) -> _Release:
        """Raises ValueError unless that peer signed it, for this circle."""
        member = self._endpoint.roster.devices.get(maker)
        if not member or not is_signed_by(member.signing_key, "release", signed):
            raise ValueError("its maker did not sign it")
        release = msgspec.msgpack.decode(signed[SIGNATURE_BYTES:], type=_Release)
        evidence = release.evidence
        padding = len(signed) - len(evidence.statistic) - len(evidence.scores)
        if release.circle != self._bench.circle or padding > _WRAPPING_BYTES:
            raise ValueError("it does not fit the task")
        pooling.check(evidence, self.plan)
        return release

    def keep(self, offer: Offer, now: float) -> bool:
        """True if it had anything new."""
        news: dict[str, tuple[int, bytes]] = {}
        # One place is kept for our own.
        makers = {self._endpoint.identity.name, *self._serials}
        for maker, signed in offer.releases.items():
            if maker in self._resting or len(makers | {maker, *news}) > MAX_PEERS:
                continue
            try:
                serial = self._open(maker, signed).serial
            except (ValueError, RecursionError):
                self._endpoint.dropped["false-release"] += 1
                continue
            if serial > self._serials.get(maker, 0):
                news[maker] = serial, signed
        if news:
            self._store(news)
        for maker in news:
            self._rests[maker].start(now)
            self._resting.add(maker)
        return bool(news)

    def publish(self, evidence: Evidence, **notes: object) -> None:
        """Stored together with the notes, so that no crash can add one release twice."""
        identity = self._endpoint.identity
        serial = self._serials.get(identity.name, 0) + 1
        content = msgspec.msgpack.encode(_Release(1, self._bench.circle, serial, evidence))
        signed = sign(identity.signing_key, "release", content)
        self._store({identity.name: (serial, signed)}, **notes)

    def _store(self, news: dict[str, tuple[int, bytes]], **notes: object) -> None:
        devices = self._endpoint.roster.devices
        rows = {n: (serial, devices[n].signing_key, signed) for n, (serial, signed) in news.items()}
        self._notebook.forget(self._notebook.serials().keys() - self._serials.keys())
        self._notebook.write(rows, **notes)
        self._hold(self._serials | {name: serial for name, (serial, _) in news.items()})

    def evidence(self, maker: str) -> Evidence | None:
        """Checked again, since SQLite would not notice a flipped bit."""
        if maker not in self._serials:
            return None
        try:
            return self._open(maker, self._notebook.release(maker)).evidence
        except ValueError:
            self._hold({name: each for name, each in self._serials.items() if name != maker})
            self.seen = {}
            return None

    def all_evidence(self) -> dict[str, Evidence]:
        return {maker: found for maker in [*self._serials] if (found := self.evidence(maker))}
