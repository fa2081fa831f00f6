"""A fleet in one process: the real agents and gateway, with a queue in place of the broker."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from covey.bus import Bus
from covey.remote import Operator
from covey_device.agent import Agent
from covey_device.peers.peer import Peer
from covey_device.peers.settings import PeerSettings
from covey_device.storage.store import Store as DeviceStore
from covey_device.trainee import Trainee
from covey_gateway.gateway import Gateway
from covey_gateway.store import Store as GatewayStore
from covey_models.model import Model
from covey_models.privacy.accountant import Budget
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.schema import Task
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint, Received
from covey_protocol.identity import Identity, Member
from covey_protocol.packets import Packet
from covey_protocol.roster import Roster
from covey_protocol.secure.terms import Terms
from covey_protocol.topics import direct_channel


@dataclass
class MemoryModels:
    digests: dict[str, str] = field(default_factory=dict)

    def install(self, model: Model) -> None:
        self.digests[model.task.name] = model.digest


@dataclass
class PeerModels(MemoryModels):
    """A peer goes on from its models, so it keeps more than their digests."""

    fleet: dict[str, Model] = field(default_factory=dict)

    def install(self, model: Model) -> None:
        super().install(model)
        self.fleet[model.task.name] = model


class _Desk:
    """The operator's seat on the bus."""

    tick_seconds = 1.0

    def __init__(self, endpoint: Endpoint, bus: Bus) -> None:
        self.endpoint, self._bus = endpoint, bus
        self._reply: messages.Reply | None = None

    def subscriptions(self) -> list[str]:
        return [self.endpoint.topics.filter("+", direct_channel("operator"))]

    def tick(self, now: float) -> list[Packet]:
        return []

    connected = roster_changed = tick

    def receive(self, received: Received, now: float) -> list[Packet]:
        if isinstance(received.message, messages.Reply):
            self._reply = received.message
        return []

    def call(self, command: messages.Command) -> messages.Reply:
        name, self._reply = self.endpoint.roster.root, None
        session = self._bus.nodes[name].endpoint.session
        self._bus.publish([self.endpoint.to_member(name, session, command)])
        while self._reply is None and self._bus.deliver():
            pass
        assert self._reply
        return self._reply


class LoopbackFleet:
    """The first gateway, if there is any, is the root."""

    def __init__(
        self,
        device_names: list[str],
        seed: int | None = None,
        gateway_names: Sequence[str] = ("gateway",),
    ) -> None:
        self.bus = Bus()
        self._seed = seed
        self.calendar: Callable[[], float] = time.time
        self.identities = {
            "operator": Identity("operator", "operator"),
            **{name: Identity(name, "gateway") for name in gateway_names},
            **{name: Identity(name, "device") for name in device_names},
        }
        self._authority = Ed25519PrivateKey.generate()
        self._listed: list[Member] = []
        self.roster = self.sign_roster(1, next(iter(gateway_names), ""))
        self.desk = _Desk(Endpoint(self.identities["operator"], self.roster), self.bus)
        self.bus.attach(self.desk)
        self.operator = Operator(self.desk.endpoint, self.desk.call, self.bus.step)

    def sign_roster(self, version: int, root: str) -> Roster:
        members = [identity.public for identity in self.identities.values()]
        tags = {member.tag for member in members}
        revoked = [member for member in self._listed if member.tag not in tags]
        self._listed = revoked + members
        return Roster.issue(
            self._authority, version, members, root=root, alert_key=bytes(32), revoked=revoked
        )

    def endpoint(self, name: str) -> Endpoint:
        return Endpoint(self.identities[name], self.roster)

    def _stream(self, name: str) -> RandomStream:
        return RandomStream(simulation_seed=None if self._seed is None else f"{self._seed} {name}")

    def start_gateway(self, store: GatewayStore, name: str = "gateway") -> Gateway:
        gateway = Gateway(self.endpoint(name), store, self._stream(name), self.calendar)
        self.bus.attach(gateway)
        return gateway

    def start_device(
        self,
        name: str,
        budget: Budget,
        open_store: Callable[[], DeviceStore],
        models: MemoryModels,
        home: str = "",
        terms: Terms | None = None,
    ) -> Agent:
        agent = Agent(
            self.endpoint(name),
            Trainee(budget, open_store, self._stream(name), terms),
            models,
            home,
        )
        self.bus.attach(agent)
        return agent

    def start_peer(
        self,
        name: str,
        budget: Budget,
        open_store: Callable[[], DeviceStore],
        models: PeerModels,
        task: Task,
        settings: PeerSettings,
        folder: Path | None = None,
    ) -> Peer:
        endpoint, stream = self.endpoint(name), self._stream(name)
        trainee = Trainee(budget, open_store, stream)
        peer = Peer(endpoint, task, settings, trainee, models, stream, folder)
        self.bus.attach(Agent(endpoint, trainee, models, peer=peer))
        return peer
