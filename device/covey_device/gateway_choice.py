"""Which gateway a device reports to: its home if that is alive, else the next that is. No I/O.

Moving costs two rekeys, so a device waits out a restart, and stays put when it hears nobody.
"""

import math
from dataclasses import dataclass

from covey_protocol.roster import Roster, by_preference

# Two missed beacons.
_SILENCE_SECONDS = 25.0
_GRACE_SECONDS = 3.0
# A gateway that is heard but does not answer is passed over for a while.
_UNANSWERED_SECONDS = 15.0
_SHUN_SECONDS = 60.0


@dataclass
class _Gateway:
    session: bytes = b""
    heard_at: float = -math.inf
    shunned_until: float = -math.inf


class GatewayChoice:
    """`current` is empty in a fleet with no gateway."""

    def __init__(self, device: str, home: str, roster: Roster) -> None:
        self._device, self._home = device, home
        self._gateways: dict[str, _Gateway] = {}
        self._restless_since = self._unanswered_since = math.inf
        self.current, self.last_heard = "", -math.inf
        self.adopt(roster, -math.inf)

    def adopt(self, roster: Roster, now: float) -> None:
        order = by_preference(roster.gateways, self._device, self._home)
        self._gateways = {name: self._gateways.get(name, _Gateway()) for name in order}
        if self.current not in self._gateways:
            self.current = (self._alive(now) or order or [""])[0]

    @property
    def session(self) -> bytes:
        """The current gateway's, as last announced."""
        return self._gateways[self.current].session if self.current else b""

    def heard(self, name: str, session: bytes, now: float) -> None:
        self._gateways[name].session, self._gateways[name].heard_at = session, now
        self.last_heard = now

    def lost(self, name: str) -> None:
        self._gateways[name].heard_at = -math.inf

    def reconnected(self) -> None:
        self._restless_since = self._unanswered_since = math.inf

    def _alive(self, now: float) -> list[str]:
        return [
            name
            for name, gateway in self._gateways.items()
            if now - gateway.heard_at < _SILENCE_SECONDS and now >= gateway.shunned_until
        ]

    def review(self, now: float, *, welcomed: bool) -> bool:
        """True if we have moved."""
        self._unanswered_since = math.inf if welcomed else min(self._unanswered_since, now)
        if now - self._unanswered_since > _UNANSWERED_SECONDS and self.current in self._alive(now):
            self._gateways[self.current].shunned_until = now + _SHUN_SECONDS
        alive, home = self._alive(now), next(iter(self._gateways), "")
        if not alive or (self.current in alive and alive[0] != home) or self.current == alive[0]:
            self._restless_since = math.inf
            return False
        self._restless_since = min(self._restless_since, now)
        if now - self._restless_since < _GRACE_SECONDS:
            return False
        self.current = alive[0]
        self.reconnected()
        return True
