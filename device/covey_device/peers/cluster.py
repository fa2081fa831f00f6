"""The peers that are asked in one exchange. One that stays silent is replaced. No I/O."""

from collections import deque
from collections.abc import Collection

from covey_device.peers.neighbours import Neighbours
from covey_models.privacy.randomness import RandomStream
from covey_protocol.messages import Offer

# However many are silent, an exchange waits for this many in a row at the most.
_TRIES = 3


class Cluster:
    """It is drawn at random from `names`, SHELLs first, and those that were silent last."""

    def __init__(
        self,
        neighbours: Neighbours,
        names: Collection[str],
        size: int,
        patience: float,
        stream: RandomStream,
    ) -> None:
        def reluctance(name: str) -> tuple[bool, bool]:
            return neighbours[name].silent, neighbours[name].presence.role == "kernel"

        listed = sorted(names)
        drawn = sorted((listed[n] for n in stream.permutation(len(listed))), key=reluctance)
        self._neighbours, self._size, self._patience = neighbours, size, patience
        self._reserves = deque(drawn[: _TRIES * size])
        self.asked: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._offers: dict[str, Offer] = {}

    @property
    def offers(self) -> dict[str, Offer]:
        """A peer that was revoked meanwhile no longer counts."""
        return {name: o for name, o in sorted(self._offers.items()) if name in self._neighbours}

    def to_ask(self, now: float) -> list[str]:
        for name in [name for name, deadline in self._deadlines.items() if now >= deadline]:
            del self._deadlines[name]
            if neighbour := self._neighbours.get(name):
                neighbour.silent = True
        names = []
        while self._reserves and len(self._offers) + len(self._deadlines) < self._size:
            if (name := self._reserves.popleft()) in self._neighbours:
                self._deadlines[name] = now + self._patience
                names.append(name)
        self.asked.update(names)
        return names

    def take(self, name: str, offer: Offer) -> None:
        """A late answer counts too, while there is room."""
        if name in self.asked and not self.complete:
            self._deadlines.pop(name, None)
            self._offers[name] = offer

    @property
    def complete(self) -> bool:
        return len(self._offers) >= self._size or not (self._reserves or self._deadlines)
