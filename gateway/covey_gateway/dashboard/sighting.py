"""Whether a peer is there, from its presence and its last will. No I/O.

The first message on a topic was retained, so it may be of any age. Only a later one shows life.
"""

import math
from typing import Literal

from covey_protocol.messages import PeerPresence

State = Literal["online", "training", "armed", "silent", "offline", "never", "unknown"]
IN_REACH: tuple[State, ...] = ("online", "training", "armed")

# A peer speaks every 15 s, and the others forget it after this long.
_SILENCE_SECONDS = 52.0
_OVERDUE_SECONDS = 20.0
# Two missed statuses, and some slack.
STATUS_SECONDS = 150.0
# After connecting, a peer sends its status first.
_GREETING_SECONDS = 3.0


class Sighting:
    """`alive_at` is when a message last showed life."""

    def __init__(self) -> None:
        self.presence: PeerPresence | None = None
        self.alive_at = -math.inf
        self.start_over(-math.inf)

    def start_over(self, now: float) -> None:
        """The dashboard has a new link, and will be sent what is retained."""
        self._heard_at = now if self.presence else -math.inf
        self._heard = 0
        self._online: bool | None = None
        self._status_at, self._armed_from = -math.inf, math.inf

    def on_presence(self, presence: PeerPresence, now: float) -> None:
        self.presence, self._heard_at, self._armed_from = presence, now, math.inf
        self._heard += 1
        if self._heard > 1:
            self.alive_at = now
            # A will can come late, from a broker that the peer has left.
            self._online = self._online or None

    def on_status(self, now: float, *, online: bool) -> None:
        if online and self._online is not None:
            self.alive_at = now
            # Only while it is armed does a peer go on with its status alone.
            if now - self._heard_at > _OVERDUE_SECONDS:
                self._armed_from = min(self._armed_from, now + _GREETING_SECONDS)
        self._online, self._status_at = online, now

    def state(self, now: float) -> State:
        quiet = now - self._heard_at
        if self._online is False:
            return "offline"
        if now >= self._armed_from and now - self._status_at < STATUS_SECONDS:
            return "armed"
        if self.presence and quiet < _SILENCE_SECONDS:
            vouched = self._heard and self._online and quiet < _OVERDUE_SECONDS
            if self._heard > 1 or vouched:
                return "training" if self.presence.training else "online"
            return "unknown"
        if self.presence:
            return "silent"
        if self._online:
            return "unknown" if now - self._status_at < STATUS_SECONDS else "silent"
        return "never"
