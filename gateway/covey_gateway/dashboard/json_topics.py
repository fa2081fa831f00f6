"""Plain JSON on the broker, for mosquitto_sub and Node-RED.

Every member and the broker can read these topics. So by default they say of a device only what its
own public topics do, and they never hold an alert's details.
"""

import math
from collections.abc import Iterable, Mapping

import msgspec

from covey_gateway.dashboard.alert_book import Stored
from covey_gateway.dashboard.alert_views import view
from covey_gateway.dashboard.board import Picture
from covey_gateway.dashboard.devices import LINKED, DeviceRow
from covey_gateway.dashboard.peers import PeerRow
from covey_gateway.dashboard.settings import Publication
from covey_gateway.dashboard.sighting import IN_REACH
from covey_protocol.endpoint import Endpoint
from covey_protocol.packets import Packet

FORMAT = 1
_STATUS_SECONDS = 10.0
_HEALTH_SECONDS = 60.0


def _encode(content: Mapping[str, object]) -> bytes:
    return msgspec.json.encode({"format": FORMAT, **content})


def brief(picture: Picture) -> dict[str, object]:
    summary, run = picture.summary, picture.training.run
    last = run.history[-1] if run and run.history else None
    return {
        "feed": summary.feed,
        "devices": summary.totals.devices,
        "in_reach": summary.totals.in_reach,
        "unwell": summary.totals.unwell,
        "open_alerts": picture.alerts.open,
        "median_budget_left": summary.totals.median_budget_left,
        "roster_version": picture.keys.roster_version,
        "circles": picture.peers.circles,
        "bridges": picture.peers.bridges,
        "run": run
        and {
            "id": run.id,
            "task": run.task,
            "state": run.state,
            "rounds": run.rounds,
            "validation_records": run.validation_records,
            "latest": last,
            "evaluation": run.evaluation,
        },
    }


class JsonTopics:
    def __init__(self, endpoint: Endpoint, publish: Publication) -> None:
        self._name, self._topics, self._publish = endpoint.identity.name, endpoint.topics, publish
        self.start_over()

    def start_over(self) -> None:
        """A restarted broker has lost what it retained."""
        self._sent: dict[str, tuple[object, float]] = {}
        self._status: tuple[object, float] = None, -math.inf
        self._peers_sent: dict[str, PeerRow] = {}
        self._cleared: set[str] = set()

    def _retained(self, group: str, name: str, payload: bytes) -> Packet:
        return Packet(self._topics.json(self._name, group, name), payload, retain=True)

    def alerts(self, new: Iterable[Stored]) -> list[Packet]:
        topic = self._topics.json(self._name, "fleet", "alert")
        alerts = (msgspec.to_builtins(view(stored, None)) for stored in new)
        return [Packet(topic, _encode(alert)) for alert in alerts if self._publish != "nothing"]

    def status(self, picture: Picture, rows: Mapping[str, DeviceRow], now: float) -> list[Packet]:
        if self._publish == "nothing" or picture.summary.feed not in LINKED:
            return []
        packets, stamp = [], {"time": round(picture.summary.time, 3)}
        status, (last, sent_at) = brief(picture), self._status
        if now - sent_at >= (1 if status != last else _STATUS_SECONDS):
            self._status = status, now
            packets.append(self._retained("fleet", "status", _encode(stamp | status)))
        for name in {name for name, _ in picture.keys.revoked} - rows.keys() - self._cleared:
            self._cleared.add(name)
            packets += [self._retained(group, name, b"") for group in ("devices", "peers")]
        for peer in picture.peers.peers:
            if peer != self._peers_sent.get(peer.name):
                self._peers_sent[peer.name], content = peer, msgspec.to_builtins(peer)
                packets.append(self._retained("peers", peer.name, _encode(stamp | content)))
        health = self._publish == "health"
        for name, row in rows.items():
            state = "online" if row.state in IN_REACH and not health else row.state
            last, sent_at = self._sent.get(name, (None, -math.inf))
            if (state, row.gateway) != last or (health and now - sent_at >= _HEALTH_SECONDS):
                self._sent[name] = (state, row.gateway), now
                public = {"name": name, "state": state, "gateway": row.gateway}
                content = msgspec.to_builtins(row) if health else public
                packets.append(self._retained("devices", name, _encode(stamp | content)))
        return packets
