"""`peers.db`: a peer's progress, and the releases that it relays.

It holds noised values only, and nothing in it can give budget back, so a damaged one is replaced.
"""

import logging
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from covey_protocol.database import Format, is_out_of_reach, open_database, transaction

FILE_NAME = "peers.db"

_FORMAT = Format(
    application_id=0x43765970,
    version=1,
    journal="persist",
    tables="""
    CREATE TABLE notes (name TEXT PRIMARY KEY, content BLOB);
    CREATE TABLE releases (maker TEXT PRIMARY KEY, serial INTEGER, signer BLOB, signed BLOB)
    """,
)

T = TypeVar("T")
_log = logging.getLogger(__name__)


def _open(path: Path | None) -> sqlite3.Connection:
    try:
        return open_database(path, _FORMAT, create=True)
    except (sqlite3.Error, ValueError) as error:
        if not path or is_out_of_reach(error):
            raise
        _log.warning("%s is damaged (%s); other peers will send what it held", path, error)
    for file in (path, path.with_name(f"{path.name}-journal")):
        file.unlink(missing_ok=True)
    return open_database(path, _FORMAT, create=True)


class Notebook:
    """What it holds is for one `circle`, and goes when that changes."""

    def __init__(self, folder: Path | None, circle: str) -> None:
        self._database = _open(folder / FILE_NAME if folder else None)
        if self.read("circle", str) != circle:
            with transaction(self._database):
                self._database.execute("DELETE FROM notes")
                self._database.execute("DELETE FROM releases")
                self._note({"circle": circle})

    def read(self, name: str, kind: type[T]) -> T:
        """A note, or an empty one of its kind."""
        sql = "SELECT content FROM notes WHERE name = ?"
        row = self._database.execute(sql, (name,)).fetchone()
        try:
            return msgspec.msgpack.decode(row[0], type=kind) if row else kind()
        except ValueError:
            return kind()

    def _note(self, notes: dict[str, object]) -> None:
        rows = [(name, msgspec.msgpack.encode(note)) for name, note in notes.items()]
        self._database.executemany("REPLACE INTO notes VALUES (?, ?)", rows)

    def write(
        self, releases: dict[str, tuple[int, bytes, bytes]] | None = None, **notes: object
    ) -> None:
        """All or nothing. `releases` has each maker's serial, signing key and signed release."""
        rows = [(maker, *release) for maker, release in (releases or {}).items()]
        with transaction(self._database):
            self._note(notes)
            self._database.executemany("REPLACE INTO releases VALUES (?, ?, ?, ?)", rows)

    def serials(self) -> dict[str, tuple[int, bytes]]:
        """Each maker's serial and signing key."""
        rows = self._database.execute("SELECT maker, serial, signer FROM releases")
        return {maker: (serial, signer) for maker, serial, signer in rows}

    def forget(self, makers: Iterable[str]) -> None:
        for maker in makers:
            self._database.execute("DELETE FROM releases WHERE maker = ?", (maker,))

    def release(self, maker: str) -> bytes:
        sql = "SELECT signed FROM releases WHERE maker = ?"
        return bytes(self._database.execute(sql, (maker,)).fetchone()[0])

    def close(self) -> None:
        self._database.close()
