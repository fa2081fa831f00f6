"""Each device's state, from two witnesses: its own presence topic, and the root. No I/O.

A last will tells of a death at once. The root tells whether a gateway still hears the device. With
no gateway, its presence as a peer does. Times here are on the dashboard's calendar.
"""

import functools
import math
from typing import Literal

import msgspec

from covey_gateway.dashboard.history import Reading
from covey_gateway.dashboard.peers import SPEAKING, PeerRow
from covey_gateway.dashboard.sighting import IN_REACH, STATUS_SECONDS, Sighting, State
from covey_models.privacy.accountant import Budget, Spend
from covey_protocol.identity import Member
from covey_protocol.messages import Presence, Pulse, Refusal, Standing, Vitals
from covey_protocol.messages.peers import PEER_FAULT

Feed = Literal["connecting", "live", "no-root", "no-broker", "revoked"]
LINKED: tuple[Feed, ...] = ("live", "no-root")

HOT_CELSIUS, FULL_MEMORY_PERCENT, LOW_BATTERY_PERCENT = 75, 90, 20
_DROPPING_SECONDS = 300.0
_GREETING_SECONDS = 15.0
_FAULTS = (Refusal.LEDGER, Refusal.VOLATILE, Refusal.BAD_QUERY, Refusal.OVERCHARGE)
# A peer tells of its troubles only in words.
_PEER_WARNINGS = {
    Refusal.HOT.explanation: "hot",
    Refusal.MEMORY.explanation: "memory",
    Refusal.BATTERY.explanation: "battery",
    PEER_FAULT: "fault",
} | {refusal.explanation: "fault" for refusal in _FAULTS}


class BudgetLeft(msgspec.Struct, frozen=True):
    """`share` is the part of the budget that is left; `run` is the ε of a run that takes it all."""

    share: float
    epsilon: float
    spent: float
    run: float


class DeviceRow(msgspec.Struct, frozen=True):
    """`measured` is false where the vitals are only the last that were heard."""

    name: str
    state: State
    last_contact: int | None
    certificate_ends: int
    alerts: int
    warnings: list[str]
    gateway: str = ""
    subgroup: str = ""
    version: str = ""
    models: dict[str, int] = {}
    reason: str = ""
    problems: tuple[str, ...] = ()
    suspicion: str = ""
    rounds: int = 0
    budget: BudgetLeft | None = None
    measured: bool = False
    cpu: int | None = None
    memory: int | None = None
    celsius: int | None = None
    battery: int | None = None
    dropped: int | None = None


@functools.lru_cache(maxsize=4096)
def _left(budget: Budget, spent: Spend) -> BudgetLeft:
    share = min(1, max(0, budget.left_after(spent) / max(1, budget.cap)))
    figures = (share, budget.epsilon, spent.epsilon(budget.delta), budget.epsilon_left_after(spent))
    return BudgetLeft(*(round(figure, 4) for figure in figures))


class Known(msgspec.Struct, array_like=True):
    """What outlasts a restart of the dashboard, or of the root."""

    standing: Standing | None = None
    pulse: Pulse | None = None
    vitals: Vitals | None = None
    heard_at: float | None = None


def with_peer_warnings(row: DeviceRow, peer: PeerRow | None) -> DeviceRow:
    if not (peer and peer.state in SPEAKING):
        return row
    found = [*row.warnings, _PEER_WARNINGS.get(peer.activity), "doubted" * peer.suspect]
    return msgspec.structs.replace(row, warnings=[*dict.fromkeys(filter(None, found))])


class Device:
    def __init__(self, member: Member, known: Known) -> None:
        self.member, self.known = member, known
        self.presence: Presence | None = None
        self.sighting = Sighting()
        self._presence_at = self._expected_by = self._dropped_at = -math.inf
        # What the poisoning defence holds against it in the latest run.
        self.suspicion = ""

    def on_presence(self, presence: Presence, now: float) -> None:
        if not (self.presence and self.presence.online):
            self.expect(now)
        self.presence, self._presence_at = presence, now
        self.sighting.on_status(now, online=presence.online)

    def expect(self, now: float) -> None:
        """It, or the root, has just connected, so the root may have yet to hear it."""
        self._expected_by = now + _GREETING_SECONDS

    def on_pulse(self, pulse: Pulse, clock_offset: float) -> Reading | None:
        known, vitals = self.known, pulse.vitals
        last, known.pulse = known.pulse, pulse
        if pulse.heard_at is None or pulse == last:
            return None
        known.heard_at = heard_at = pulse.heard_at + clock_offset
        if not vitals:
            return None
        before, known.vitals = (known.vitals or vitals).dropped, vitals
        # The count starts again with the agent.
        lost = vitals.dropped - before if vitals.dropped >= before else vitals.dropped
        self._dropped_at = heard_at if lost else self._dropped_at
        budget = self._budget()
        figures = (vitals.cpu, vitals.memory, vitals.celsius, vitals.battery, min(lost, 2**40))
        left = round(100 * budget.share) if budget else None
        return Reading(int(heard_at), self.member.name, *figures, left)

    def _budget(self) -> BudgetLeft | None:
        standing, pulse = self.known.standing, self.known.pulse
        if not (standing and pulse) or standing.refusal in (Refusal.LEDGER, Refusal.VOLATILE):
            return None
        return _left(standing.budget, pulse.spent or Spend())

    def _state(self, feed: Feed, patience: float, now: float) -> State:
        presence, standing = self.presence, self.known.standing
        heard_at = self.known.heard_at or -math.inf
        if feed not in LINKED:
            return "unknown"
        # A will can come late, after the device is back.
        if presence and not presence.online and heard_at < self._presence_at + 1:
            return "offline"
        if feed == "no-root":
            fresh = presence and presence.online and now - self._presence_at < STATUS_SECONDS
            return "online" if fresh else "unknown"
        if now - heard_at < patience:
            armed = standing and standing.refusal is Refusal.ARMED
            return "armed" if armed else "training" if standing and standing.ready else "online"
        if presence and presence.online:
            return "silent" if now > self._expected_by else "unknown"
        return "offline" if presence or standing else "never"

    def _warnings(self, standing: Standing, vitals: Vitals | None, now: float) -> list[str]:
        refusal = standing.refusal
        celsius, battery = (vitals.celsius, vitals.battery) if vitals else (None, None)
        checks = {
            "hot": refusal is Refusal.HOT or (celsius or 0) >= HOT_CELSIUS,
            "memory": refusal is Refusal.MEMORY
            or (vitals and vitals.memory >= FULL_MEMORY_PERCENT),
            "battery": battery is not None and battery <= LOW_BATTERY_PERCENT,
            "drops": now - self._dropped_at < _DROPPING_SECONDS,
            "fault": refusal in _FAULTS or standing.problems,
        }
        return [name for name, failed in checks.items() if failed]

    @property
    def _certificate_ends(self) -> int:
        held = self.presence and self.presence.certified_until
        return held or max(self.member.expiries, default=0)

    def row_with_no_gateway(self, feed: Feed, alerts: int, now: float) -> DeviceRow:
        known, sighting = self.known, self.sighting
        if sighting.alive_at > -math.inf:
            known.heard_at = sighting.alive_at
        state = sighting.state(now) if feed == "live" else "unknown"
        # A broker that restarts forgets those who are away.
        state = "offline" if state == "never" and known.heard_at else state
        contact = None if known.heard_at is None else int(known.heard_at)
        return DeviceRow(self.member.name, state, contact, self._certificate_ends, alerts, [])

    def row(self, feed: Feed, patience: float, alerts: int, now: float) -> DeviceRow:
        """`patience` is how long a device may go unheard."""
        known, member, presence = self.known, self.member, self.presence
        state, standing, pulse = self._state(feed, patience, now), known.standing, known.pulse
        contact = max(known.heard_at or -math.inf, self.sighting.alive_at)
        ends = self._certificate_ends
        facts = (member.name, state, int(contact) if contact > -math.inf else None, ends, alerts)
        if not (standing and pulse):
            return DeviceRow(*facts, [], presence.gateway if presence else "")
        current = feed == "live" and state in IN_REACH
        warnings = self._warnings(standing, pulse.vitals, now) if current else []
        return DeviceRow(
            *facts,
            warnings + ["suspect"] * bool(self.suspicion),
            standing.gateway,
            standing.subgroup,
            standing.software,
            standing.models,
            standing.refusal.explanation if standing.refusal else "",
            standing.problems,
            self.suspicion,
            pulse.rounds,
            self._budget(),
            current and pulse.vitals is not None,
            **(msgspec.structs.asdict(known.vitals) if known.vitals else {}),
        )
