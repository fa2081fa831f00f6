"""Running a service in the foreground until it is told to stop."""

import gc
import os
import signal
from collections.abc import Callable
from pathlib import Path
from threading import Event


def _start_logging(folder: Path) -> None:
    """Where standard error leads to the journal, entries go there directly, with their fields."""
    import logging

    from covey_protocol.membership import REQUEST, read_request
    from covey_protocol.supervision import systemd_module

    errors = os.fstat(2)
    to_journal = os.environ.get("JOURNAL_STREAM") == f"{errors.st_dev}:{errors.st_ino}"
    if to_journal and (journal := systemd_module("journal")):
        member = read_request(folder / REQUEST).member
        handler = journal.JournalHandler(
            SYSLOG_IDENTIFIER="covey", COVEY_MEMBER=member.name, COVEY_ROLE=member.role
        )
        logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[handler])
    else:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")


def run_until_stopped(service: Callable[[Path, Event], None], folder: Path) -> None:
    import sqlite3

    from covey_models.errors import CoveyError
    from covey_models.files import sweep_drafts

    # A service lives long, and a board has no memory to spare for garbage.
    gc.set_threshold(700)
    _start_logging(folder)
    sweep_drafts(folder)
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        service(folder, stop)
    except sqlite3.Error as error:
        raise CoveyError(f"cannot write to {folder} ({error}); fix that and start again") from None
