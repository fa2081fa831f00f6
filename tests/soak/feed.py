"""A device's sensor. It numbers its readings, and keeps account of which must have been stored.

The kernel's queue tells that the agent has taken a reading. It is owed once the agent has then
stopped cleanly, acknowledged a label or run for over a minute, unless it was killed or its card
was full in between.
"""

import contextlib
import ctypes
import os
import socket
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.soak.tasks import CLASSES

PORT = 14_600
_BURST = 6
_STORED_SECONDS = 70.0
_READINGS_TO_A_BURST = 4


def _socket_on(host):
    def make():
        with Path(f"/proc/{host.pid}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(type=socket.SOCK_DGRAM)

    # Only this short-lived thread moves there.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Feed:
    """`fed` gives each serial number's class. `stored_alerts` were seen waiting on the card."""

    def __init__(self, board):
        self._board, self._socket, self._lock = board, _socket_on(board.host), threading.Lock()
        self.fed, self.owed_records, self.owed_hits = [], set(), Counter()
        self.stored_alerts, self.undelivered = set(), 0
        self._turns, self._due, self._due_at = 0, set(), 0.0
        self.write_off()

    def write_off(self):
        with self._lock:
            self._sent, self._read, self._taken = [], [], set()

    def _unread_bytes(self):
        """None while nobody listens."""
        for row in Path(f"/proc/{self._board.host.pid}/net/udp").read_text().splitlines():
            _, address, _, _, queues, *_ = row.split()
            if address.endswith(f":{PORT:04X}"):
                return int(queues.split(":")[1], 16)
        return None

    def step(self):
        with self._lock:
            if self._unread_bytes() != 0 or self._board.card.full:
                return
            # The agent has come back for more, so it is done with what it read before.
            self._taken.update(self._read)
            if time.monotonic() > self._due_at:
                self.owed_records |= self._due & self._taken
                self._due, self._due_at = set(self._taken), time.monotonic() + _STORED_SECONDS
            self._turns += 1
            burst, rest = divmod(self._turns, _READINGS_TO_A_BURST)
            kinds = ["normal"] if rest else [CLASSES[1 + burst % (len(CLASSES) - 1)]] * _BURST
            serials = range(len(self.fed), len(self.fed) + len(kinds))
            lines = [f"probe_kind={k},serial={n}\n" for k, n in zip(kinds, serials, strict=True)]
            self._socket.sendto("".join(lines).encode(), ("127.0.0.1", PORT))
            self.fed += kinds
            self._read, self._sent = self._sent, serials

    def taken(self):
        with self._lock:
            return set(self._taken)

    def acknowledged(self, taken_before):
        with self._lock:
            self.owed_records |= taken_before & self._taken

    def stopped_cleanly(self):
        with self._lock:
            self.owed_records |= self._taken
            self.owed_hits.update(self.fed[n] for n in self._taken if self.fed[n] != "normal")

    def look_at_alerts(self):
        """How many wait, if that can be read. Read-only, so recovery is left to the agent."""
        address = f"{(self._board.folder / 'alerts.db').as_uri()}?mode=ro"
        with (
            self._board.card.lock,
            contextlib.suppress(sqlite3.Error, ValueError),
            contextlib.closing(sqlite3.connect(address, uri=True, timeout=0)) as database,
        ):
            [(queue,)] = database.execute("SELECT value FROM notes WHERE name = 'id'")
            waiting = database.execute("SELECT number FROM waiting").fetchall()
            self.stored_alerts.update((queue, number) for (number,) in waiting)
            return len(waiting)
        return None
