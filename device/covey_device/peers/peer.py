"""A device as a peer: its presence, the roster that it passes on, and its part in clusters.

Like the agent that drives it, it touches no socket and reads no clock.
"""

import hashlib
import logging
import math
from collections.abc import Callable
from pathlib import Path

from covey_device.peers.merger import Merger
from covey_device.peers.neighbours import PRESENCE_SECONDS, Neighbours
from covey_device.peers.notebook import Notebook
from covey_device.peers.relay import Relay
from covey_device.peers.roster_gossip import RosterGossip
from covey_device.peers.settings import PeerSettings
from covey_device.peers.turns import Turns, mechanism_for
from covey_device.peers.work import RETRY_SECONDS, Bench, Models, Work
from covey_device.trainee import STORE_TROUBLE, Trainee
from covey_models.errors import CoveyError
from covey_models.model_file import starter_model
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.schema import Task
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.messages import Fetch, Message, Offer, PeerPresence, Refusal
from covey_protocol.messages.peers import MAX_PEERS, PEER_FAULT
from covey_protocol.packets import Packet
from covey_protocol.replay import DroppedError, RateLimit
from covey_protocol.topics import Reach, direct_channel

_FETCHES_A_SECOND = 5
# A fetch beyond the other's limit is dropped, and would cost us the whole wait for an answer.
_FETCH_GAP_SECONDS = 1 / (_FETCHES_A_SECOND - 1)
# News goes to every peer, so it is held back for longer the more of them there are.
_HOLD_SECONDS_A_PEER = 0.05
# Damaged notes raise ValueError. None of these may stop detection.
_TROUBLE = (*STORE_TROUBLE, OSError, ValueError)

_log = logging.getLogger(__name__)


class Peer:
    """With no `folder`, its notebook is in memory."""

    def __init__(
        self,
        endpoint: Endpoint,
        task: Task,
        settings: PeerSettings,
        trainee: Trainee,
        models: Models,
        stream: RandomStream,
        folder: Path | None = None,
        armed: Callable[[], bool] = bool,
    ) -> None:
        endpoint.hears_devices = True
        self._endpoint, self._trainee, self.settings = endpoint, trainee, settings
        # Statistics that were bounded in different norms cannot be added.
        norm = 0 if task.kind == "classify" else mechanism_for(settings, trainee).norm
        named = f"{task.name} {task.model_space} {norm}"
        circle = hashlib.sha256(named.encode()).hexdigest()[:16]
        try:
            self._notebook = notebook = Notebook(folder, circle)
        except _TROUBLE as error:
            raise CoveyError(f"cannot keep the peer's notes in {folder}: {error}") from None
        turns = Turns(task, settings, circle, trainee, notebook, stream)
        self._neighbours = Neighbours()
        self._bench = Bench(
            task,
            circle,
            settings,
            endpoint,
            notebook,
            turns,
            self._neighbours,
            stream,
            models,
            armed,
        )
        self.work: Work = Merger(self._bench) if task.kind == "classify" else Relay(self._bench)
        starter = starter_model(task.name)
        self._starter = starter if starter and starter.task.shares_model_with(task) else None
        self._fetches = RateLimit(_FETCHES_A_SECOND)
        self._said: PeerPresence | None = None
        self._said_at = self._work_from = self._fetch_from = -math.inf
        self._gossip = RosterGossip(endpoint, self._neighbours, stream)
        self._spent, self._problem, self._revoked = 0.0, "", False

    def close(self) -> None:
        self._notebook.close()

    @property
    def busy(self) -> bool:
        return bool(self.work.cluster or self.work.standing().role == "kernel")

    def epsilon_spent(self) -> float:
        return self._bench.turns.epsilon_spent()

    def subscriptions(self) -> list[str]:
        name, topics = self._endpoint.identity.name, self._endpoint.topics
        return [topics.filter("+", channel) for channel in ("peer", direct_channel(name))]

    def connected(self, now: float) -> None:
        """Whoever is there has a moment to show before anything is spent."""
        self._said, self._work_from = None, now + min(self.settings.pause_seconds, PRESENCE_SECONDS)
        self.work.interrupt()

    def roster_changed(self, now: float) -> None:
        roster, own = self._endpoint.roster, self._endpoint.identity.public
        self._revoked = not own.has_keys_of(roster.devices.get(own.name))
        if self._revoked:
            _log.warning("roster %d does not list this device; it stops learning", roster.version)
        self._neighbours.forget(roster, now)
        self.work.roster_changed()
        # A newcomer dropped whatever we said before it was on our roster, and we its.
        self._said = None
        self._gossip = RosterGossip(self._endpoint, self._neighbours, self._bench.stream)

    def receive(self, received: Received, now: float) -> list[Packet]:
        header, message, endpoint = received.header, received.message, self._endpoint
        name, neighbour = header.sender, self._neighbours.get(header.sender)
        if not isinstance(message, PeerPresence | Fetch | Offer):
            endpoint.dropped["not-allowed"] += 1
        elif isinstance(message, PeerPresence):
            self._hear(name, header.session, message, now)
        elif message.circle != self._bench.circle:
            endpoint.dropped["other-task"] += 1
        elif isinstance(message, Fetch):
            return self._answer(received, message, now)
        elif neighbour and self.work.cluster:
            neighbour.offer = message.offer
            self.work.cluster.take(name, message)
        else:
            endpoint.dropped["late"] += 1
        return []

    def _hear(self, name: str, session: bytes, presence: PeerPresence, now: float) -> None:
        roster, neighbours = self._endpoint.roster, self._neighbours
        if presence.circle == self._bench.circle and len({name, *neighbours}) < MAX_PEERS:
            neighbours.hear(name, roster.members[name].signing_key, session, presence, now)
        else:
            neighbours.pop(name, None)
        self._gossip.hear(presence.roster_version, now)

    def _answer(self, received: Received, fetch: Fetch, now: float) -> list[Packet]:
        header = received.header
        try:
            self._fetches.admit(header.sender, now)
            offer = self.work.answer(fetch)
        except DroppedError as reason:
            self._endpoint.dropped[str(reason)] += 1
            return []
        except _TROUBLE as error:
            self._fail(error, now)
            return []
        if not offer:
            return []
        return [self._endpoint.to_member(header.sender, header.session, offer, received.reach)]

    def _send(self, name: str, message: Message) -> Packet:
        neighbour = self._neighbours[name]
        reach = Reach.LOCAL if neighbour.presence.broker == self._endpoint.broker else Reach.WIDE
        return self._endpoint.to_member(name, neighbour.session, message, reach)

    def tick(self, now: float, pause: Refusal | None, *, under_gateway: bool) -> list[Packet]:
        endpoint, work = self._endpoint, self.work
        if pause or under_gateway or self._revoked:
            work.interrupt()
        if pause is Refusal.ARMED or self._revoked:
            return []
        packets = []
        if endpoint.roster.whole:
            self._neighbours.forget(endpoint.roster, now)
            packets += self._gossip.tick(now, settled=now >= self._work_from)
            if not (pause or under_gateway) and now >= self._work_from:
                packets += self._advance(now)
        resting = pause.explanation if pause else "leaves training to its gateway" * under_gateway
        return [] if self._bench.armed() else packets + self._presence(resting, now)

    def _advance(self, now: float) -> list[Packet]:
        work, model = self.work, self._bench.model or self._starter
        try:
            # Only a gateway numbers its models.
            if model and (model.version or model is self._starter):
                work.build_on(model)
            work.advance(now)
        except _TROUBLE as error:
            self._fail(error, now)
            return []
        self._problem = ""
        asked = work.cluster.to_ask(now) if work.cluster and now >= self._fetch_from else []
        if asked:
            self._fetch_from = now + _FETCH_GAP_SECONDS
        return [self._send(name, work.request()) for name in asked]

    def _fail(self, error: Exception, now: float) -> None:
        if str(error) != self._problem:
            _log.warning("not learning with peers: %s", error)
        self.work.interrupt()
        self._problem, self._work_from = str(error), now + RETRY_SECONDS

    def _activity(self, *, training: bool) -> str:
        bench, refusal = self._bench, self._trainee.refusal
        if self._problem:
            return PEER_FAULT
        if not (self._endpoint.roster.whole and bench.has_company):
            return "waits for another peer with the same task"
        if training:
            return "is learning"
        if refusal:
            return refusal.explanation
        have = min(max(0, bench.turns.records), self.settings.min_records)
        return f"waits for new records: about {have:,.0f} of {self.settings.min_records:,}"

    def _presence(self, resting: str, now: float) -> list[Packet]:
        endpoint, bench, said = self._endpoint, self._bench, self._said
        waited = now - self._said_at
        if said and waited < _HOLD_SECONDS_A_PEER * len(self._neighbours):
            return []
        standing, model = self.work.standing(), bench.model
        if not said or standing.offer != said.offer or waited >= PRESENCE_SECONDS:
            self._spent = self.epsilon_spent()
        presence = PeerPresence(
            endpoint.roster.version - (not endpoint.roster.whole),
            endpoint.broker,
            bench.task.name,
            bench.circle,
            activity=resting or self._activity(training=standing.training or self.busy),
            model=model.digest if model else None,
            epsilon=self._trainee.budget.epsilon,
            epsilon_spent=self._spent,
            **vars(standing),
        )
        if presence == said and waited < PRESENCE_SECONDS:
            return []
        self._said, self._said_at = presence, now
        return [endpoint.announce(presence)]
