"""A wait that doubles while something keeps happening, so that no peer can wear another out."""

import math
from collections import defaultdict

_LONGEST_REST = 3600.0


class Backoff:
    """It is the shortest again once nothing has happened for `calm` seconds after a wait."""

    def __init__(self, shortest: float, longest: float, calm: float) -> None:
        self._shortest, self._longest, self._calm = shortest, max(shortest, longest), calm
        self._wait, self.until = 0.0, -math.inf

    def start(self, now: float) -> float:
        """When this wait ends."""
        busy = now < self.until + self._calm
        self._wait = min(2 * self._wait, self._longest) if busy else self._shortest
        self.until = now + self._wait
        return self.until


def rests(shortest: float) -> dict[str, Backoff]:
    """One for each peer, of up to an hour."""
    return defaultdict(lambda: Backoff(shortest, _LONGEST_REST, calm=_LONGEST_REST))
