"""A broker in memory, with a clock of its own."""

from collections import defaultdict, deque
from collections.abc import Callable

from covey_gateway.gateway import Gateway
from covey_protocol.node import Keeper, Node, deliver
from covey_protocol.packets import Packet
from covey_protocol.roster import Roster


class _Forgetful:
    def keep_roster(self, roster: Roster) -> None:
        pass

    def keep_certificate(self, certificate: bytes) -> None:
        pass


class Bus:
    """`passes` lets a test lose packets."""

    def __init__(self) -> None:
        self.now = 0.0
        self.bytes_published = self.bytes_delivered = 0
        self.nodes: dict[str, Node] = {}
        self.keepers: dict[str, Keeper] = defaultdict(_Forgetful)
        self.passes: Callable[[Packet, str], bool] = lambda packet, recipient: True
        self._subscribed: dict[str, list[str]] = {}
        self._subscribers: dict[str, dict[str, None]] = defaultdict(dict)
        self._retained: dict[str, dict[str, Packet]] = defaultdict(dict)
        self._queue: deque[tuple[str, Packet]] = deque()

    @staticmethod
    def _filters(topic: str) -> list[str]:
        """Members subscribe to a channel of one sender or of all."""
        root, fleet, sender, _, channel = topic.split("/", 4)
        return [f"{root}/{fleet}/{source}/+/{channel}" for source in (sender, "+")]

    def _subscribe(self, name: str, wanted: list[str]) -> None:
        before, self._subscribed[name] = self._subscribed.get(name, []), wanted
        if wanted is not before:
            for topic in set(before) - set(wanted):
                del self._subscribers[topic][name]
            for topic in (topic for topic in wanted if topic not in before):
                self._subscribers[topic][name] = None
                self._queue.extend((name, packet) for packet in self._retained[topic].values())

    def _act(self, name: str, packets: list[Packet]) -> None:
        self._subscribe(name, self.nodes[name].subscriptions())
        self.publish(packets)

    def attach(self, node: Node) -> None:
        name = node.endpoint.identity.name
        self.detach(name)
        self.nodes[name] = node
        self._act(name, node.connected(self.now))

    def detach(self, name: str, *, last_will: bool = True) -> None:
        if node := self.nodes.pop(name, None):
            self._queue = deque(item for item in self._queue if item[0] != name)
            self._subscribe(name, [])
            if last_will and (will := node.endpoint.last_will()):
                self.publish([will])

    def publish(self, packets: list[Packet]) -> None:
        for packet in packets:
            self.bytes_published += len(packet.payload)
            for topic in self._filters(packet.topic):
                if packet.retain:
                    self._retained[topic][packet.topic] = packet
                self._queue.extend((name, packet) for name in self._subscribers.get(topic, ()))

    def deliver(self) -> bool:
        """Hand over what is waiting now, but not the replies. False if nothing was."""
        waiting = len(self._queue)
        for _ in range(waiting):
            if self._queue:
                name, packet = self._queue.popleft()
                if self.passes(packet, name):
                    self.bytes_delivered += len(packet.payload)
                    self._act(name, deliver(self.nodes[name], self.keepers[name], packet, self.now))
        return waiting > 0

    def step(self) -> None:
        self.deliver()
        self.now += Gateway.tick_seconds
        for name, node in list(self.nodes.items()):
            self._act(name, node.tick(self.now))
