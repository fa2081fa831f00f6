"""Passes our roster to peers that show an older one, so that revocation needs no gateway."""

import math

from covey_device.peers.backoff import Backoff
from covey_device.peers.neighbours import Neighbours
from covey_models.privacy.randomness import RandomStream
from covey_protocol.endpoint import Endpoint
from covey_protocol.packets import Packet

_SECONDS_A_PEER = 0.2


class RosterGossip:
    """Make a new one for each roster."""

    def __init__(self, endpoint: Endpoint, neighbours: Neighbours, stream: RandomStream) -> None:
        self._endpoint, self._neighbours, self._stream = endpoint, neighbours, stream
        self._due, self._offers = math.inf, Backoff(10.0, 300.0, calm=300.0)
        self._retained_in = b""

    def hear(self, version: int, now: float) -> None:
        ours, neighbours = self._endpoint.roster.version, self._neighbours
        if version < ours:
            # One offer reaches everyone, so each waits a while for another to make it.
            wait = float(self._stream.uniform(1)[0]) * _SECONDS_A_PEER * len(neighbours)
            self._due = min(self._due, max(now + wait, self._offers.until))
        elif not any(each.presence.roster_version < ours for each in neighbours.values()):
            self._due = math.inf

    def tick(self, now: float, *, settled: bool) -> list[Packet]:
        """With no root, the first peer by name leaves it on the broker, for whoever comes later."""
        endpoint = self._endpoint
        first = settled and all(endpoint.identity.name < name for name in self._neighbours)
        retain = first and not endpoint.roster.root and self._retained_in != endpoint.session
        if retain:
            self._retained_in = endpoint.session
        elif now >= self._due:
            self._offers.start(now)
        else:
            return []
        self._due = math.inf
        return [endpoint.offer_roster()._replace(retain=retain)]
