"""What a gateway keeps across a crash: key trees and, at the root, the run, models and alerts."""

import contextlib
import sqlite3
from pathlib import Path
from typing import TypeVar

import msgspec

from covey_gateway.root.alert_log import AlertLog
from covey_models.errors import CoveyError
from covey_protocol.database import Format, is_out_of_reach, open_database, transaction

FILE_NAME = "gateway.db"

FORMAT = Format(
    application_id=0x43765967,
    version=1,
    journal="wal",
    tables="""
    CREATE TABLE state (kind TEXT, name TEXT, content BLOB, PRIMARY KEY (kind, name));
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, queue TEXT, number INTEGER,
        model INTEGER, content BLOB, UNIQUE (device, queue, number)
    );
    CREATE INDEX alerts_by_device ON alerts (device, id);
    CREATE INDEX alerts_by_model ON alerts (model)
    """,
)

T = TypeVar("T")


class Store:
    """Typed values by kind and name. Each write is durable, alone or with its transaction."""

    def __init__(self, folder: Path | None) -> None:
        path = folder / FILE_NAME if folder else None
        try:
            self._database = open_database(path, FORMAT, create=True)
        except (sqlite3.DatabaseError, ValueError) as error:
            remedy = (
                "check that its disk has room and can be written"
                if is_out_of_reach(error)
                else "restore it, or move it away to start afresh"
            )
            raise CoveyError(f"{path} cannot be used ({error}); {remedy}") from None
        self.alerts = AlertLog(self._database)

    def close(self) -> None:
        self._database.close()

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        return transaction(self._database)

    def put(self, kind: str, name: object, value: object) -> None:
        content = msgspec.msgpack.encode(value)
        key = (kind, str(name))
        # An update of the same length reuses the row's pages, where a replace would free them.
        self._database.execute(
            "INSERT INTO state VALUES (?, ?, ?) "
            "ON CONFLICT (kind, name) DO UPDATE SET content = excluded.content",
            (*key, content),
        )

    def get(self, kind: str, name: object, shape: type[T]) -> T | None:
        sql = "SELECT content FROM state WHERE kind = ? AND name = ?"
        row = self._database.execute(sql, (kind, str(name))).fetchone()
        return msgspec.msgpack.decode(row[0], type=shape) if row else None

    def all(self, kind: str, shape: type[T]) -> dict[str, T]:
        """In the order of first writing."""
        sql = "SELECT name, content FROM state WHERE kind = ? ORDER BY rowid"
        rows = self._database.execute(sql, (kind,))
        return {name: msgspec.msgpack.decode(content, type=shape) for name, content in rows}

    def names(self, kind: str) -> list[str]:
        sql = "SELECT name FROM state WHERE kind = ? ORDER BY rowid"
        return [name for (name,) in self._database.execute(sql, (kind,))]

    def delete(self, kind: str, name: str) -> None:
        self._database.execute("DELETE FROM state WHERE kind = ? AND name = ?", (kind, name))

    def clear(self, kind: str) -> None:
        self._database.execute("DELETE FROM state WHERE kind = ?", (kind,))
