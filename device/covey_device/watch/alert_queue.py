"""`alerts.db`: alerts until the root has them, their evidence, and this board's thresholds.

It is apart from the records, so that a damaged ledger silences nothing.
"""

import contextlib
import itertools
import logging
import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from covey_device.watch.clock import Clock
from covey_device.watch.sentry import Raised
from covey_models.errors import CoveyError
from covey_protocol.alerts import Alert, seal_for_operator
from covey_protocol.database import Format, open_database, shrink, transaction

FILE_NAME = "alerts.db"
MAX_ALERTS, MAX_WITH_EVIDENCE = 10_000, 200
# Numbers leap at each start. Else a card restored from a backup would use some of them again, and
# the root would take its new alerts for copies.
_LONGEST_LEAP = 2**32

_FORMAT = Format(
    application_id=0x43765961,
    version=1,
    journal="persist",
    tables="""
    CREATE TABLE notes (name TEXT PRIMARY KEY, value);
    CREATE TABLE waiting (
        number INTEGER PRIMARY KEY AUTOINCREMENT, boot TEXT, offset REAL, confirmed INTEGER,
        content BLOB
    );
    CREATE TABLE evidence (number INTEGER PRIMARY KEY, sealed BLOB)
    """,
)

_log = logging.getLogger(__name__)


class AlertQueue:
    """With no folder, it lives in memory. `latest` is the highest number that may be waiting."""

    def __init__(self, folder: Path | None) -> None:
        self._database = open_database(folder / FILE_NAME if folder else None, _FORMAT, create=True)
        # The file, while its disk is full and a copy in memory stands in for it.
        self._card: sqlite3.Connection | None = None
        execute = self._database.execute
        if not (found := execute("SELECT value FROM notes WHERE name = 'id'").fetchone()):
            execute("INSERT INTO notes VALUES ('id', ?)", found := (secrets.token_hex(8),))
        self.id: str = found[0]
        [(latest,)] = execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")
        self.latest: int = latest
        self._drop_unreadable()
        self._numbers = itertools.count(self.latest + 1 + secrets.randbelow(_LONGEST_LEAP))

    def _drop_unreadable(self) -> None:
        """SQLite checks no row's content, and one bad alert would hold up all that follow it."""
        unreadable = []
        for number, content in self._database.execute("SELECT number, content FROM waiting"):
            try:
                msgspec.msgpack.decode(content, type=Alert)
            except (ValueError, TypeError):
                unreadable.append(number)
        if unreadable:
            _log.error("%d waiting alerts are damaged, and were dropped", len(unreadable))
            self.delivered(unreadable)

    @classmethod
    def open(cls, folder: Path) -> "AlertQueue":
        """Never fails: alerts that cannot be stored must still be sent."""
        path = folder / FILE_NAME
        try:
            try:
                return cls(folder)
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):
                    raise
                _log.error("%s is damaged (%s); starting a new one", path, error)
                path.replace(folder / f"damaged-{FILE_NAME}")
                return cls(folder)
        except (sqlite3.Error, OSError, CoveyError) as error:
            _log.error("cannot use %s (%s); alerts now wait in memory only", path, error)
            return cls(None)

    def add(self, alerts: Sequence[Raised], clock: Clock, alert_key: bytes) -> None:
        try:
            self._add(alerts, clock, alert_key)
        except sqlite3.OperationalError as error:
            if self._card:
                raise
            _log.error("cannot store alerts (%s); for now they wait in memory", error)
            self._database.backup(copy := sqlite3.connect(":memory:", isolation_level=None))
            self._card, self._database = self._database, copy
            self._add(alerts, clock, alert_key)

    def return_to_card(self) -> None:
        """Stores what has waited in memory, if there is room for it again."""
        if self._card:
            with contextlib.suppress(sqlite3.OperationalError):
                self._database.backup(self._card)
                self._database.close()
                self._database = self._card
                self._card = None
                _log.info("alerts are stored again")

    def _add(self, alerts: Sequence[Raised], clock: Clock, alert_key: bytes) -> None:
        execute, number = self._database.execute, self.latest
        with transaction(self._database):
            for raised in alerts:
                (task, kind, model, shadow), time = raised.cause, raised.time
                details = seal_for_operator(alert_key, raised.details)
                facts = (task, kind, raised.severity, raised.count, time, False, model, shadow)
                content = msgspec.msgpack.encode(Alert(0, *facts, details))
                number = next(self._numbers)
                row = (number, clock.boot, clock.offset, clock.heard is not None, content)
                execute("INSERT INTO waiting VALUES (?,?,?,?,?)", row)
                evidence = seal_for_operator(alert_key, raised.evidence)
                execute("INSERT INTO evidence VALUES (?, ?)", (number, evidence))
            self._keep_latest("evidence", MAX_WITH_EVIDENCE)
            if self._keep_latest("waiting", MAX_ALERTS):
                _log.error("over %d alerts are waiting; the oldest was dropped", MAX_ALERTS)
        self.latest = number

    def _keep_latest(self, table: str, count: int) -> int:
        last_gone = f"SELECT number FROM {table} ORDER BY number DESC LIMIT 1 OFFSET ?"
        sql = f"DELETE FROM {table} WHERE number <= ({last_gone})"
        return self._database.execute(sql, (count,)).rowcount

    def waiting(self, after: int, limit: int) -> list[Alert]:
        sql = (
            "SELECT number, offset, confirmed, content FROM waiting WHERE number > ? "
            "ORDER BY number LIMIT ?"
        )
        alerts = []
        for number, offset, confirmed, content in self._database.execute(sql, (after, limit)):
            alert = msgspec.msgpack.decode(content, type=Alert)
            alerts.append(
                replace(
                    alert, number=number, time=alert.time + offset, time_confirmed=confirmed > 0
                )
            )
        return alerts

    def delivered(self, numbers: Sequence[int]) -> None:
        with transaction(self._database):
            self._database.executemany("DELETE FROM waiting WHERE number = ?", zip(numbers))

    def follow(self, clock: Clock) -> None:
        sql = "UPDATE waiting SET offset = ?, confirmed = ? WHERE boot = ?"
        self._database.execute(sql, (clock.offset, clock.heard is not None, clock.boot))

    def evidence(self, number: int) -> bytes | None:
        sql = "SELECT sealed FROM evidence WHERE number = ?"
        row = self._database.execute(sql, (number,)).fetchone()
        return row[0] if row else None

    def recall(self, name: str) -> float | None:
        row = self._database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def remember(self, notes: Mapping[str, float], *, replacing: str = "") -> None:
        """Notes whose names begin with `replacing` are forgotten."""
        with transaction(self._database):
            if replacing:
                self._database.execute("DELETE FROM notes WHERE instr(name, ?) = 1", (replacing,))
            self._database.executemany("REPLACE INTO notes VALUES (?, ?)", notes.items())

    def purge(self) -> None:
        """Evidence goes. Alerts still wait to be delivered."""
        self._database.execute("DELETE FROM evidence")
        shrink(self._database)

    def close(self) -> None:
        self._database.close()
        if self._card:
            self._card.close()
