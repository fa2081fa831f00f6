"""A copy of what a gateway has learned, with none of its keys.

Only listed kinds of state are copied, into a new file, so no key can come along in a free page.
"""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

from covey_gateway.root.catalogue import Catalogue
from covey_gateway.root.run import Run
from covey_gateway.store import FILE_NAME, FORMAT, Store
from covey_models.errors import CoveyError
from covey_models.files import replacing
from covey_protocol.database import open_database, transaction
from covey_protocol.membership import enrolled_as, locked

_KINDS = (
    *("model", "model-info", "model-digest", "current", "trial", "count"),
    *("run", "round", "status", "errand", "schedule", "withdrawn"),
)


def _copy_rows(source: Path, destination: Path) -> None:
    kinds = ", ".join("?" * len(_KINDS))
    try:
        with contextlib.closing(open_database(source, FORMAT, create=False)) as database:
            database.execute("ATTACH ? AS copy", (str(destination),))
            with transaction(database, write=False):
                database.execute(
                    "INSERT INTO copy.state "
                    f"SELECT * FROM main.state WHERE kind IN ({kinds}) ORDER BY rowid",
                    _KINDS,
                )
                database.execute("INSERT INTO copy.alerts SELECT * FROM main.alerts")
    except sqlite3.DatabaseError as error:
        raise CoveyError(f"cannot copy a gateway's state from {source}: {error}") from None


def _copy(source: Path, destination: Path, *, ending_run: bool) -> int:
    """Returns the number of models."""
    if destination.exists():
        raise CoveyError(f"{destination} exists, and was left as it is")
    if not source.is_file():
        raise CoveyError(f"{source} does not exist")
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        with contextlib.closing(Store(Path(scratch))) as store:
            _copy_rows(source, Path(scratch) / FILE_NAME)
            catalogue = Catalogue(store)
            if ending_run and (run := Run.resume(store, catalogue)) and run.active:
                run.stop()
        with (
            Path(scratch, FILE_NAME).open("rb") as copy,
            replacing(destination, mode=0o600) as file,
        ):
            shutil.copyfileobj(copy, file)
    return len(catalogue.versions)


def back_up(folder: Path, backup: Path) -> int:
    """The gateway may be running."""
    enrolled_as(folder, "gateway")
    return _copy(folder / FILE_NAME, backup, ending_run=False)


def restore(backup: Path, folder: Path) -> int:
    """An unfinished run is stopped: devices may have paid for rounds that the backup lacks."""
    enrolled_as(folder, "gateway")
    with locked(folder):
        return _copy(backup, folder / FILE_NAME, ending_run=True)
