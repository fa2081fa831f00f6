"""The fleet's alerts, each stored once however often it is sent."""

import sqlite3

import msgspec

from covey_protocol.alerts import Alert
from covey_protocol.database import transaction
from covey_protocol.messages import ALERTS_A_LOOK, Alerts, Bookmark, ListAlerts
from covey_protocol.reports import AlertEntry

# A limit for each device, so that none can push another's alerts out.
MAX_ALERTS_A_DEVICE = 10_000


class AlertLog:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def keep(self, device: str, message: Alerts) -> list[Alert]:
        """Returns those that are new."""
        execute, new = self._database.execute, []
        with transaction(self._database):
            for alert in message.alerts:
                key = (device, message.queue, alert.number)
                sql = "SELECT 1 FROM alerts WHERE (device, queue, number) = (?, ?, ?)"
                if not execute(sql, key).fetchone():
                    row = (*key, alert.model, msgspec.msgpack.encode(alert))
                    execute("INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?)", row)
                    new.append(alert)
            execute(
                "DELETE FROM alerts WHERE device = ?1 AND id <= "
                "(SELECT id FROM alerts WHERE device = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                (device, MAX_ALERTS_A_DEVICE),
            )
        return new

    def listing(self, wanted: ListAlerts) -> list[AlertEntry]:
        """In the order of arrival."""
        where = (
            "id = :id" if wanted.id is not None else "device = :device" if wanted.device else "1"
        )
        choice = f"{where} ORDER BY id DESC LIMIT :limit"
        return self._select(choice, **msgspec.structs.asdict(wanted))[::-1]

    def after(self, mark: Bookmark | None) -> list[AlertEntry]:
        """The next few. From the start if the marked one is not here, as in another root's log."""
        sql = "SELECT id FROM alerts WHERE (id, device, queue, number) = (?, ?, ?, ?)"
        found = mark and self._database.execute(sql, msgspec.structs.astuple(mark)).fetchone()
        last = found[0] if found else 0
        return self._select("id > :last ORDER BY id LIMIT :limit", last=last, limit=ALERTS_A_LOOK)

    def _select(self, choice: str, **values: object) -> list[AlertEntry]:
        sql = f"SELECT id, device, queue, content FROM alerts WHERE {choice}"
        return [
            AlertEntry(id, device, queue, msgspec.msgpack.decode(content, type=Alert))
            for id, device, queue, content in self._database.execute(sql, values)
        ]

    def counts_by_model(self) -> dict[int, int]:
        return dict(self._database.execute("SELECT model, count(*) FROM alerts GROUP BY model"))
