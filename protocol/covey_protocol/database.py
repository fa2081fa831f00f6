"""SQLite files whose commits survive a pulled battery, each with a kind and a format version."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from covey_models.errors import CoveyError


class LaterFormatError(CoveyError):
    pass


@dataclass(frozen=True)
class Format:
    """A file of an earlier version opens as it is."""

    application_id: int
    version: int
    journal: Literal["wal", "persist"]
    tables: str


def is_out_of_reach(error: Exception) -> bool:
    """Whether the failure says nothing of what the file holds. Python 3.10 gives no error code."""
    return bool(re.search("is locked|unable to open|readonly|I/O error|is full", str(error)))


def _check(database: sqlite3.Connection, path: Path | None, layout: Format) -> None:
    [(kind, version)] = database.execute("SELECT * FROM pragma_application_id, pragma_user_version")
    if kind != layout.application_id:
        raise sqlite3.DatabaseError("it is empty, or is some other database")
    if version > layout.version:
        raise LaterFormatError(f"{path} has format {version}; upgrade Covey to open it")
    [(verdict,)] = database.execute("PRAGMA quick_check(1)")
    if verdict != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))


def open_database(
    path: Path | None, layout: Format, *, create: bool, shared: bool = False
) -> sqlite3.Connection:
    """With no path, the database lives in memory. Raises sqlite3.Error if the file is damaged.

    Threads may take turns with one that is `shared`.
    """
    if path and create:
        path.touch(mode=0o600)
    address = f"{path.resolve().as_uri()}?mode=rw" if path else ":memory:"
    database = sqlite3.connect(
        address, uri=True, timeout=60, isolation_level=None, check_same_thread=not shared
    )
    try:
        database.execute("PRAGMA cache_size = -256")
        new = create and not database.execute("SELECT 1 FROM sqlite_master").fetchone()
        # Checked first, since a change of journal mode rewrites the file's header.
        if not new:
            _check(database, path, layout)
        database.execute(f"PRAGMA journal_mode = {layout.journal}")
        database.execute("PRAGMA journal_size_limit = 8388608")
        database.execute("PRAGMA synchronous = FULL")
        # Whether deleted records and keys stay in free pages otherwise depends on SQLite's build.
        database.execute("PRAGMA secure_delete = ON")
        if new:
            database.executescript(
                f"BEGIN IMMEDIATE; {layout.tables}; PRAGMA user_version = {layout.version};"
                f"PRAGMA application_id = {layout.application_id}; COMMIT"
            )
    except BaseException:
        database.close()
        raise
    return database


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, *, write: bool = True) -> Iterator[None]:
    """A write takes the lock first, so that what it reads still holds when it commits."""
    database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with database:
        yield


def shrink(database: sqlite3.Connection) -> None:
    """Leave nothing of deleted rows in the file or its journal."""
    [(limit,)] = database.execute("PRAGMA journal_size_limit")
    database.execute("PRAGMA journal_size_limit = 0")
    database.execute("VACUUM")
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    database.execute(f"PRAGMA journal_size_limit = {limit}")
