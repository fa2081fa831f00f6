"""The dashboard's alerts, and what people did about them. None of that reaches the fleet.

An alert comes from its device, from the root's log, or both, and is stored once. Its details stay
sealed on disk.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta, field

from covey_gateway.dashboard.history import History
from covey_models.errors import CoveyError
from covey_models.tasks.schema import Strict, Text
from covey_protocol.alerts import Alert, Count, Severity

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# Twice the root's limit, and for each device, so that none can push another's alerts out.
MAX_ALERTS_A_DEVICE = 20_000
MAX_MUTES = 200
MOST_COUNTED = 10_000

State = Literal["open", "acknowledged", "muted"]


class Heard(NamedTuple):
    device: str
    queue: str
    alert: Alert


class Stored(NamedTuple):
    id: int
    device: str
    received: float
    state: State
    alert: Alert


class Selection(Strict, frozen=True):
    """`severity` is the least that is wanted. Ids lie above `after`, up to `through`."""

    state: State | None = None
    severity: Severity = "info"
    device: Text = ""
    search: Text = ""
    after: Count = 0
    through: Count = 2**53 - 1

    def condition(self) -> tuple[str, dict[str, object]]:
        values = msgspec.structs.asdict(self) | {"rank": SEVERITIES.index(self.severity)}
        parts = {
            "id > :after AND id <= :through AND rank >= :rank": True,
            # The device's index is the narrower; the plus keeps SQLite off the other.
            f"{'+' * bool(self.device)}state = :state": self.state,
            "device = :device": self.device,
            "instr(lower(device || ' ' || kind || ' ' || task), lower(trim(:search)))": self.search,
        }
        return " AND ".join(part for part, wanted in parts.items() if wanted), values


class MuteOrder(Strict, frozen=True):
    """None stands for every device, or every class."""

    seconds: Annotated[float, Meta(ge=1, le=7 * 86_400)]
    device: Text | None = None
    kind: Text | None = field(default=None, name="class")


class Mute(msgspec.Struct, frozen=True):
    id: int
    device: str | None
    kind: str | None = field(name="class")
    until: float


class Threat(msgspec.Struct, frozen=True):
    kind: str = field(name="class")
    severity: Severity
    devices: int
    alerts: int


class Tally(msgspec.Struct, frozen=True):
    """`threats` sum up the recent open alerts. `hours` count all, by hour and severity."""

    revision: int
    any_stored: bool
    open: dict[Severity, int]
    threats: list[Threat]
    hours: list[tuple[int, Severity, int]]
    mutes: list[Mute]


_RECENT_SECONDS = 600
_COVERS = "coalesce(mutes.device = {0}, 1) AND coalesce(mutes.kind = {1}, 1)"


class AlertBook:
    """`revision` rises with every change."""

    def __init__(self, history: History) -> None:
        self._history, self.revision = history, 0
        self._found_at_start = self.latest_id()

    def add(self, heard: Sequence[Heard], now: float) -> list[Stored]:
        """Returns those that are new."""
        with self._history.writing() as database:
            new = [stored for each in heard if (stored := self._insert(database, each, now))]
            database.executemany(
                "DELETE FROM alerts WHERE device = :device AND id <= (SELECT id FROM alerts "
                "WHERE device = :device ORDER BY id DESC LIMIT 1 OFFSET :most)",
                ({"device": name, "most": MAX_ALERTS_A_DEVICE} for name in {s.device for s in new}),
            )
            self.revision += bool(new)
        return new

    def _insert(self, database: sqlite3.Connection, heard: Heard, now: float) -> Stored | None:
        device, queue, alert = heard
        key = {"device": device, "queue": queue, "number": alert.number}
        known = database.execute(
            "SELECT 1 FROM alerts WHERE (device, queue, number) = (:device, :queue, :number) "
            "UNION ALL SELECT 1 FROM forgotten "
            "WHERE (device, queue) = (:device, :queue) AND through >= :number",
            key,
        )
        if known.fetchone():
            return None
        sql = f"SELECT 1 FROM mutes WHERE until > ? AND {_COVERS.format('?', '?')}"
        muted = database.execute(sql, (now, device, alert.kind)).fetchone()
        state: State = "muted" if muted else "open"
        # A time that cannot be believed counts as now, so that the alert is not overlooked.
        time = min(alert.time, now) if alert.time_confirmed else now
        facts = (alert.kind, alert.task, SEVERITIES.index(alert.severity), state)
        row = (*key.values(), now, time, *facts, msgspec.msgpack.encode(alert))
        id = database.execute(f"INSERT INTO alerts VALUES (NULL{', ?' * len(row)})", row).lastrowid
        return Stored(id or 0, device, now, state, alert)

    def find(self, selection: Selection, limit: int) -> list[Stored]:
        """The latest to arrive come first."""
        condition, values = selection.condition()
        rows = self._history.query(
            f"SELECT id, device, received, state, content FROM alerts WHERE {condition} "
            f"ORDER BY id DESC LIMIT {limit:d}",
            values,
        )
        return [
            Stored._make([*row[:4], msgspec.msgpack.decode(row[4], type=Alert)]) for row in rows
        ]

    def count(self, selection: Selection) -> int:
        """Stops just past MOST_COUNTED."""
        condition, values = selection.condition()
        some = f"SELECT 1 FROM alerts WHERE {condition} LIMIT {MOST_COUNTED + 1}"
        return int(self._history.query(f"SELECT count(*) FROM ({some})", values)[0][0])

    def latest_id(self) -> int:
        return int(self._history.query("SELECT coalesce(max(id), 0) FROM alerts")[0][0])

    def mark(self, selection: Selection, state: State) -> int:
        condition, values = selection.condition()
        sql = f"UPDATE alerts SET state = :new WHERE {condition} AND state != :new"
        with self._history.writing() as database:
            self.revision += 1
            return database.execute(sql, values | {"new": state}).rowcount

    def mute(self, order: MuteOrder, now: float) -> None:
        """Covers the alerts that are open now, and those that arrive before it ends."""
        with self._history.writing() as database:
            scope = (order.device, order.kind)
            sql = "DELETE FROM mutes WHERE until < ? OR (device IS ? AND kind IS ?)"
            database.execute(sql, (now, *scope))
            if len(self.mutes(now)) >= MAX_MUTES:
                raise CoveyError(f"there are {MAX_MUTES} mutes already; end one, or mute a class")
            sql = "INSERT INTO mutes VALUES (NULL, ?, ?, ?)"
            id = database.execute(sql, (*scope, now + order.seconds)).lastrowid
            database.execute(
                "UPDATE alerts SET state = 'muted' WHERE state = 'open' AND EXISTS (SELECT 1 FROM "
                f"mutes WHERE mutes.id = ? AND {_COVERS.format('alerts.device', 'alerts.kind')})",
                (id,),
            )
            self.revision += 1

    def unmute(self, id: int) -> None:
        with self._history.writing() as database:
            database.execute("DELETE FROM mutes WHERE id = ?", (id,))
            self.revision += 1

    def mutes(self, now: float) -> list[Mute]:
        rows = self._history.query("SELECT * FROM mutes WHERE until > ? ORDER BY until", (now,))
        return [Mute(*row) for row in rows]

    def prune(self, now: float, *, uptime: float) -> None:
        """Alerts age from their arrival, since a board's clock may be anywhere.

        So may ours, until it is set; but what came since we started is no older than `uptime`.
        """
        retention = self._history.retention
        through = self.latest_id() if uptime > retention else self._found_at_start
        with self._history.writing() as database:
            sql = "DELETE FROM alerts WHERE received < ? AND +id <= ?"
            database.execute(sql, (now - retention, through))
            self.revision += 1
        self._history.prune(now)

    def open_by_device(self) -> Counter[str]:
        """Those of models in shadow are left out: they accuse nobody yet."""
        sql = "SELECT device, sum(n) FROM open_counts WHERE rank > 0 AND n GROUP BY device"
        return Counter(dict(self._history.query(sql)))

    def tally(self, now: float) -> Tally:
        query, revision = self._history.query, self.revision
        counts = dict(query("SELECT rank, sum(n) FROM open_counts GROUP BY rank"))
        threats = query(
            "SELECT kind, max(rank), count(DISTINCT device), count(*) FROM ("
            "SELECT kind, rank, device FROM alerts INDEXED BY open_alerts_by_time "
            "WHERE state = 'open' AND rank > 0 AND time > ? ORDER BY time DESC LIMIT ?"
            ") GROUP BY kind ORDER BY 2 DESC, 4 DESC LIMIT 8",
            (now - _RECENT_SECONDS, MOST_COUNTED),
        )
        hours = query("SELECT * FROM hours WHERE hour > ?", (now // 3600 - 24,))
        return Tally(
            revision,
            self.latest_id() > 0,
            {severity: counts.get(rank, 0) for rank, severity in enumerate(SEVERITIES)},
            [Threat(kind, SEVERITIES[rank], *numbers) for kind, rank, *numbers in threats],
            [(hour * 3600, SEVERITIES[rank], n) for hour, rank, n in hours],
            self.mutes(now),
        )
