"""The device's side of the protocol: it finds a gateway, follows its keys, trains and takes models.

It stores no group key. Whenever it is unsure of anything, it sends its Status, and the gateway's
answer catches it up.
"""

import logging
import math
from typing import TYPE_CHECKING, Protocol

from covey_device.gateway_choice import GatewayChoice
from covey_device.liaison import Liaison
from covey_device.trainee import Trainee
from covey_device.vitals import VitalSigns
from covey_device.watch.watch import Watch
from covey_models.model import Model
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.messages import MAX_PROBLEM_LENGTH, MAX_PROBLEMS, MAX_TASKS, Refusal, Route
from covey_protocol.packets import Header, Packet
from covey_protocol.topics import certificate_channel, direct_channel
from covey_protocol.version import VERSION

if TYPE_CHECKING:
    from covey_device.peers.peer import Peer

HEARTBEAT_SECONDS = 10.0
_GREETING_SECONDS = 2.0
_BUSY_SECONDS = 0.05
# Repairs a retained status that a restarted broker lost, or a late will overwrote.
_PRESENCE_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Models(Protocol):
    @property
    def digests(self) -> dict[str, str]: ...

    def install(self, model: Model) -> None: ...


class Agent:
    def __init__(
        self,
        endpoint: Endpoint,
        trainee: Trainee,
        models: Models,
        home: str = "",
        watch: Watch | None = None,
        peer: "Peer | None" = None,
    ) -> None:
        self.endpoint, self.peer = endpoint, peer
        self.tick_seconds = self._idle_seconds = 0.25 if watch and watch.stations else 1.0
        self._started = math.inf
        self._watch, self._liaison = watch, Liaison(endpoint, watch) if watch else None
        self._vitals = VitalSigns(watch) if watch else None
        self._pause = Refusal.ARMED if watch and watch.armed else None
        self._problems: tuple[str, ...] = ()
        self._trainee, self._models = trainee, models
        self._choice = GatewayChoice(endpoint.identity.name, home, endpoint.roster)
        self._seat = self._deployments = 0
        self._next_status = self._next_presence = math.inf
        self._listen()

    @property
    def gateway(self) -> str:
        return self._choice.current

    def subscriptions(self) -> list[str]:
        return self._subscriptions

    def _listen(self) -> None:
        name, topics, group = self.endpoint.identity.name, self.endpoint.topics, self.endpoint.group
        root, roster = self.endpoint.roster.root, "charter"
        senders = {root, self.gateway} - {""}
        direct = [topics.filter(sender, direct_channel(name)) for sender in senders]
        bulky = [topics.filter(root, "fleet"), topics.filter(self.gateway, "group")] * bool(root)
        if self._pause is Refusal.ARMED:
            # Models and queries would take the link from the flight, so they are not even received.
            bulky = []
        elif self.peer:
            roster = "roster"
            # One filter takes the gateways' direct messages too; with two, each would come twice.
            direct = self.peer.subscriptions()
        self._subscriptions = [
            topics.filter("+", roster),
            topics.filter("+", "beacon"),
            topics.filter("operator", certificate_channel(name)),
            *direct,
            *bulky,
            *([topics.filter(self.gateway, group.key.group)] if group else []),
        ]

    @property
    def _welcomed(self) -> bool:
        group = self.endpoint.group
        return group is not None and (group.manager, group.session) == (
            self.gateway,
            self._choice.session,
        )

    def connected(self, now: float) -> list[Packet]:
        self.endpoint.new_session()
        self._choice.reconnected()
        if self._liaison:
            self._liaison.connected(now)
        if self.peer:
            self.peer.connected(now)
        self._next_status = now + _GREETING_SECONDS
        return self._presence(now)

    def roster_changed(self, now: float) -> list[Packet]:
        before = self.gateway
        self._choice.adopt(self.endpoint.roster, now)
        if self.peer:
            self.peer.roster_changed(now)
        self._listen()
        return self._presence(now) if self.gateway == before else self._moved(now)

    def _moved(self, now: float) -> list[Packet]:
        _log.info("now reporting to gateway %s", self.gateway)
        self.endpoint.group = None
        self._listen()
        return self._presence(now) + self._status(now)

    def _has_news(self, now: float) -> bool:
        """Follows the state of the board. True if the gateway should hear of it at once."""
        if not self._watch:
            return False
        before = self._pause, self._problems
        self._pause = self._watch.reason_to_wait(now)
        problems = self._watch.problems()[:MAX_PROBLEMS]
        self._problems = tuple(problem[:MAX_PROBLEM_LENGTH] for problem in problems)
        for problem in set(self._problems) - set(before[1]):
            _log.warning("%s", problem)
        if self._pause is before[0]:
            return False
        _log.info("this device %s", self._pause.explanation if self._pause else "may train")
        if self._pause:
            self._trainee.offer(None)
        self._listen()
        return True

    def tick(self, now: float) -> list[Packet]:
        packets = self._liaison.tick(now) if self._liaison else []
        news = self._has_news(now)
        packets += self._tick_peer(self.peer, now) if self.peer else []
        if self._choice.review(now, welcomed=self._welcomed):
            return packets + self._moved(now)
        if now >= self._next_presence:
            packets += self._presence(now)
        if now >= self._next_status or self.endpoint.behind or news:
            self._trainee.reconsider()
            packets += self._status(now)
        return packets

    def _tick_peer(self, peer: "Peer", now: float) -> list[Packet]:
        self._started = min(self._started, now)
        silence = now - max(self._started, self._choice.last_heard)
        under_gateway = bool(self.gateway) and silence < 60 * peer.settings.gateway_minutes
        packets = peer.tick(now, self._pause, under_gateway=under_gateway)
        self.tick_seconds = _BUSY_SECONDS if peer.busy else self._idle_seconds
        return packets

    def receive(self, received: Received, now: float) -> list[Packet]:
        news = self._status(now) if self._has_news(now) else []
        return news + self._receive(received, now)

    def _receive(self, received: Received, now: float) -> list[Packet]:
        message, header = received.message, received.header
        if self.peer and message.sender == "device":
            return [] if self._pause is Refusal.ARMED else self.peer.receive(received, now)
        if isinstance(message, messages.AlertsKept):
            return self._liaison.receive(received, now) if self._liaison else []
        if isinstance(message, messages.Errand | messages.Trial):
            return self._liaison.receive(received, now) + self._status(now) if self._liaison else []
        if isinstance(message, messages.Beacon):
            return self._on_beacon(message, header, now)
        if isinstance(message, messages.Welcome) and header.sender == self.gateway:
            return self._on_welcome(message, header, now)
        if not self._is_current(received):
            self.endpoint.dropped["stale"] += 1
            return []
        match message:
            case messages.Ask():
                return self._on_ask(message, now)
            case messages.Step():
                return self._on_step(message, now)
            case messages.Rekey() if self._follow(message, header):
                return []
            case messages.RollCall() if self._pause:
                return []
            case messages.Deploy() if self._pause is Refusal.ARMED:
                return []
            case messages.RollCall():
                self._trainee.offer(message)
            case messages.RunEnded():
                self._trainee.offer(None)
            case messages.Deploy() if not self._install(message):
                return []
        return self._status(now)

    def _is_current(self, received: Received) -> bool:
        header, message = received.header, received.message
        if header.route is Route.FLEET:
            return isinstance(message, messages.Deploy) and message.serial > self._deployments
        return self._welcomed and (header.sender, header.session) == (
            self.gateway,
            self._choice.session,
        )

    def _on_beacon(self, beacon: messages.Beacon, header: Header, now: float) -> list[Packet]:
        if not beacon.online:
            self._choice.lost(header.sender)
            return []
        self._choice.heard(header.sender, header.session, now)
        if self._liaison and header.sender == self.endpoint.roster.root:
            self._liaison.heard_root(now)
        if header.sender != self.gateway or self._welcomed:
            return []
        roster = self.endpoint.roster
        ahead = roster.whole and beacon.roster_version < roster.version
        return ([self.endpoint.offer_roster()] if ahead else []) + self._status(now)

    def _on_welcome(self, welcome: messages.Welcome, header: Header, now: float) -> list[Packet]:
        if self.endpoint.join(header, welcome.path):
            self._choice.heard(header.sender, header.session, now)
            self._listen()
            self._seat, self._deployments = welcome.seat, welcome.deployments
            self._next_status = now + HEARTBEAT_SECONDS
            if self._liaison:
                self._liaison.welcomed(welcome, now)
        return []

    def _follow(self, rekey: messages.Rekey, header: Header) -> bool:
        """False if we must ask to be caught up."""
        assert self.endpoint.group
        path = self.endpoint.group.path
        if rekey.change.group == path.group:
            try:
                self.endpoint.hold(header, path.follow(rekey.change))
            except ValueError:
                return False
        return True

    def _send(self, message: messages.Message) -> list[Packet]:
        reach = self.endpoint.reach_to(self.gateway)
        return [self.endpoint.to_member(self.gateway, self._choice.session, message, reach)]

    def _presence(self, now: float) -> list[Packet]:
        self._next_presence = now + _PRESENCE_SECONDS
        presence = messages.Presence(
            True, self.endpoint.roster.version, self.endpoint.certified_until, self.gateway
        )
        return [self.endpoint.announce(presence)]

    def _status(self, now: float) -> list[Packet]:
        trainee, group = self._trainee, self.endpoint.group
        self.endpoint.behind = False
        self._next_status = now + (HEARTBEAT_SECONDS if self._welcomed else _GREETING_SECONDS)
        if not self._choice.session:
            return []
        spent, epoch = trainee.spent(), group.key.epoch if group and self._welcomed else 0
        trials = self._watch.shelf.trials if self._watch else {}
        armed = self._pause is Refusal.ARMED
        status = messages.Status(
            trainee.budget,
            spent,
            self._models.digests,
            epoch,
            trainee.run,
            self._pause or trainee.refusal,
            {task: (model.digest, live) for task, (model, live) in trials.items()},
            # Why the autopilot is not heard matters most just when it counts as armed.
            self._problems[:1] if armed else self._problems,
            VERSION,
            self._vitals.read(now) if self._vitals and not armed else None,
            secure_sum=trainee.terms,
            share=trainee.share,
            pledge=trainee.pledge(self.endpoint),
        )
        return self._send(status)

    def _on_ask(self, ask: messages.Ask, now: float) -> list[Packet]:
        if not messages.has_seat(ask.seats, self._seat):
            return []
        if self._trainee.is_past(ask):
            self.endpoint.dropped["late"] += 1
            return []
        answer = self._trainee.answer(ask)
        # If we were armed meanwhile, the answer stays in the ledger until it is asked for again.
        return self._send(answer) if answer and not self._has_news(now) else self._status(now)

    def _on_step(self, step: messages.Step, now: float) -> list[Packet]:
        if isinstance(step, messages.Invite) and not messages.has_seat(step.ask.seats, self._seat):
            return []
        try:
            reply = self._trainee.take_step(step)
        except ValueError as error:
            self.endpoint.dropped["refused-step"] += 1
            if not isinstance(step, messages.Invite | messages.Mask):
                return []
            _log.info("not in this secure sum: %s", error)
            # The gateway may hold a key that we no longer have.
            return self._status(now)
        return self._send(reply) if reply and not self._has_news(now) else self._status(now)

    def _install(self, deploy: messages.Deploy) -> bool:
        model, digests = deploy.model, self._models.digests
        name, self._deployments = model.task.name, max(self._deployments, deploy.serial)
        if len({name, *digests}) > MAX_TASKS:
            self.endpoint.dropped["oversized"] += 1
            return False
        if digests.get(name) != model.digest:
            try:
                self._models.install(model)
            except OSError as error:
                _log.error("cannot store model %d of task %s: %s", model.version, name, error)
                return False
            in_use = "no trained model" if model.withdrawn else f"model {model.version}"
            _log.info("now using %s of task %s", in_use, name)
        return True
