"""What each segment of records has spent. A spend only ever grows, and reading changes nothing.

A record lies in one segment, so a release costs each segment that it used the same, once.
The ledger is one checksummed value, because SQLite notices neither a flipped bit nor a lost row.
"""

import hashlib
import itertools
import sqlite3
from collections.abc import Container

import msgspec

from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget, Spend
from covey_protocol.database import transaction

# Format 2 may have a count in place of segments that are gone.
FORMAT_VERSION = 2
# A run may still hold the records of a segment that has lately expired.
_EXPIRED_KEPT = 64


class LedgerError(CoveyError):
    """`lost` tells a damaged or missing ledger from one that cannot be reached just now."""

    def __init__(self, message: str, *, lost: bool = False) -> None:
        super().__init__(message)
        self.lost = lost


class Segment(msgspec.Struct, omit_defaults=True):
    """`run_spent` is the part of `spent` that went to the latest `run`.

    `secure_rho` is the part of it that went into secure sums, and so rests on other devices' noise.
    `betrayed_rho` is what that part would have cost had they all been working with the gateway.

    `schemas` names what it offers to learn from. A segment of sensed records has its `source` and
    the running time at which it was `opened`, and offers nothing until a label covers some of it.
    """

    schemas: list[str]
    spent: Spend = Spend()
    run: str = ""
    run_spent: Spend = Spend()
    source: str = ""
    opened: float = 0.0
    secure_rho: int = 0
    betrayed_rho: int = 0

    def spent_on(self, run: str) -> Spend:
        return self.run_spent if run == self.run else Spend()

    def affords(self, budget: Budget, run: str, whole_run: Spend) -> bool:
        """Whether the whole run fits, counting once what has been paid towards it."""
        paid = budget.cap - budget.left_after(self.spent_on(run))
        return budget.left_after(self.spent + whole_run) + paid >= 0 and (
            budget.left_after(self.spent) >= 0
        )


# It keeps a forgotten segment's number from being used again, and can never be charged.
GONE = Segment([], Spend(2**63 - 1, None))


class Entries(msgspec.Struct):
    """A segment's number is its place in the list, for good."""

    segments: list[Segment]
    releases: int = 0
    after_loss: bool = False
    latest_round: tuple[str, int] = ("", 0)

    def kept(self) -> dict[int, Segment]:
        return {n: segment for n, segment in enumerate(self.segments) if segment is not GONE}

    def least_spent(self) -> dict[str, Spend]:
        offered = (segment for segment in self.segments if segment.schemas)
        by_spend = sorted(offered, key=lambda segment: -segment.spent.rho)
        return {schema: segment.spent for segment in by_spend for schema in segment.schemas}

    def forget_expired(self, source: str, stored: Container[int] = ()) -> None:
        """What a source sensed cannot come again once deleted. Imported rows can, so theirs stay.

        `stored` has the segments that hold records but offer none.
        """
        ours = [(n, segment) for n, segment in self.kept().items() if segment.source == source]
        expired = [(n, each) for n, each in ours if not (each.schemas or n in stored)]
        for number, segment in expired[:-_EXPIRED_KEPT]:
            if not segment.run or segment.run != self.latest_round[0]:
                self.segments[number] = GONE


class _Stored(msgspec.Struct):
    """A number among the segments stands for so many that are gone."""

    segments: list[Segment | int]
    releases: int = 0
    after_loss: bool = False
    latest_round: tuple[str, int] = ("", 0)


class Bill(msgspec.Struct, frozen=True):
    """One release's cost, with the two limits on it: the device's budget and the run's plan.

    In a secure sum, `noise_shares` devices' noise must add up for it to cost only that.
    """

    segments: list[int]
    spend: Spend
    budget: Budget
    run: str
    round: int
    run_limit: Spend
    noise_shares: int = 0

    def post(self, entries: Entries) -> bool:
        """Add the spend to `entries`, which must be thrown away if that breaks a limit."""
        entries.releases += 1
        entries.latest_round = self.run, self.round
        for segment in (entries.segments[number] for number in self.segments):
            if segment is GONE:
                return False
            segment.run_spent = segment.spent_on(self.run) + self.spend
            segment.run = self.run
            segment.spent += self.spend
            if self.noise_shares:
                segment.secure_rho += self.spend.rho
                segment.betrayed_rho += self.spend.rho * self.noise_shares
            if (
                self.budget.left_after(segment.spent) < 0
                or segment.run_spent.rho > self.run_limit.rho
            ):
                return False
        return True


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def start(self, *, after_loss: bool) -> None:
        if self._database.execute("SELECT 1 FROM ledger").fetchone():
            raise LedgerError("this folder already holds a ledger; choose another folder")
        self.write(Entries([], after_loss=after_loss))

    def read(self) -> Entries:
        row = self._database.execute(
            "SELECT checksum, CAST(content AS BLOB) FROM ledger"
        ).fetchone()
        if row is None or row[0] != hashlib.sha256(row[1] or b"").digest():
            raise LedgerError("its entries do not match their checksum", lost=True)
        stored, *rest = msgspec.structs.astuple(msgspec.msgpack.decode(row[1], type=_Stored))
        segments: list[Segment] = []
        for each in stored:
            segments += [GONE] * each if isinstance(each, int) else [each]
        return Entries(segments, *rest)

    def write(self, entries: Entries) -> None:
        """Call inside the transaction in which `entries` was read."""
        stored: list[Segment | int] = []
        for gone, group in itertools.groupby(entries.segments, lambda segment: segment is GONE):
            row = list(group)
            stored += [len(row)] if gone else row
            if gone:
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        content = msgspec.msgpack.encode(_Stored(stored, *msgspec.structs.astuple(entries)[1:]))
        self._database.execute(
            "REPLACE INTO ledger VALUES (1, ?, ?)", (hashlib.sha256(content).digest(), content)
        )

    def already_released(self, request: bytes) -> bytes | None:
        sql = "SELECT content FROM last_release WHERE request = ?"
        row = self._database.execute(sql, (request,)).fetchone()
        return bytes(row[0]) if row else None

    def allows(self, bill: Bill) -> bool:
        return bill.post(self.read())

    def charge(self, bill: Bill, request: bytes, release: bytes) -> bool:
        """Durably charge for a release and keep its bytes, or change nothing and return False."""
        with transaction(self._database):
            entries = self.read()
            if not bill.post(entries):
                return False
            self.write(entries)
            # An update of the same length reuses the row's pages, where a replace would free them.
            self._database.execute(
                "INSERT INTO last_release VALUES (1, ?, ?) ON CONFLICT (id) "
                "DO UPDATE SET request = excluded.request, content = excluded.content",
                (request, release),
            )
        return True
