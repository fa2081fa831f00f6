"""The other peers of our circle, as their signed presence tells of them. No I/O."""

from dataclasses import dataclass

from covey_protocol.messages import PeerPresence
from covey_protocol.roster import Roster

PRESENCE_SECONDS = 15.0
# A last will does not cross every bridge, so silence decides.
_SILENCE_SECONDS = 3.5 * PRESENCE_SECONDS


@dataclass
class Neighbour:
    """`silent` says that it has not answered us since we last heard of it."""

    presence: PeerPresence
    session: bytes
    signing_key: bytes
    heard_at: float
    offer: str | None
    silent: bool = False


class Neighbours(dict[str, Neighbour]):
    def hear(self, name: str, key: bytes, session: bytes, news: PeerPresence, now: float) -> None:
        self[name] = Neighbour(news, session, key, now, news.offer)

    def forget(self, roster: Roster, now: float) -> None:
        """Those that have gone quiet, or off the roster."""
        for name, each in list(self.items()):
            listed = roster.members.get(name)
            revoked = not listed or listed.signing_key != each.signing_key
            if revoked or now - each.heard_at > _SILENCE_SECONDS:
                del self[name]

    def offering(self) -> dict[str, Neighbour]:
        return {name: each for name, each in self.items() if each.offer}
