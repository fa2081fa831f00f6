"""A device's part in training: the run that it was offered, and why it may be sitting out.

Nothing here touches a record. A failing ledger stops training and nothing else.
"""

import logging
import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING

from covey_device.release import Participation, RefusedError
from covey_device.storage.ledger import LedgerError
from covey_device.storage.store import Store
from covey_models.privacy.accountant import Budget, Spend
from covey_models.privacy.randomness import RandomStream
from covey_protocol.endpoint import Endpoint
from covey_protocol.messages import MAX_TASKS, Answer, Ask, Refusal, RollCall, Step, StepReply
from covey_protocol.secure.terms import Pledge, Terms

if TYPE_CHECKING:
    from covey_device.cohorts import Cohorts

STORE_TROUBLE = (RefusedError, LedgerError, sqlite3.Error)

_log = logging.getLogger(__name__)


class Trainee:
    def __init__(
        self,
        budget: Budget,
        open_store: Callable[[], Store],
        stream: RandomStream,
        terms: Terms | None = None,
    ) -> None:
        self.budget, self.terms = budget, terms
        self._cohorts: Cohorts | None = None
        self.refusal: Refusal | None = None
        self._open_store, self._stream = open_store, stream
        self._store: Store | None = None
        self._call: RollCall | None = None
        self._participation: Participation | None = None

    @property
    def run(self) -> str | None:
        return self._call.run if self._call else None

    @property
    def share(self) -> float:
        return self._participation.share if self._participation else 1.0

    def spent(self) -> dict[str, Spend]:
        try:
            spent = self.store().ledger.read().least_spent()
        except STORE_TROUBLE as error:
            self.refuse(error)
            return {}
        if not self._call:
            self.refusal = None
        # Sources may add to a full list of imports, and a longer Status would not be read.
        return dict(list(spent.items())[:MAX_TASKS])

    def offer(self, call: RollCall | None) -> None:
        if call != self._call:
            self._call, self._participation, self.refusal = call, None, None
            self._cohorts = None
        self._join()

    def reconsider(self) -> None:
        """Records may have been imported, or a disk freed, since we refused."""
        if self.refusal not in (Refusal.BAD_QUERY, Refusal.OVERCHARGE):
            self._join()

    def is_past(self, ask: Ask) -> bool:
        """Only the latest release is kept, so an overtaken round would be paid for again."""
        part = self._participation
        return part is not None and ask.run == self.run and ask.round < part.latest_round

    def answer(self, ask: Ask) -> Answer | None:
        if not (self._participation and ask.run == self.run):
            return None
        try:
            return Answer(ask.run, ask.round, self._participation.release(ask))
        except STORE_TROUBLE as error:
            self.refuse(error)
            return None

    def pledge(self, endpoint: Endpoint) -> Pledge | None:
        """Our key for this run's cohorts, if both the run and the board's owner want them."""
        call, part = self._call, self._participation
        if not self._cohorts and self.terms and part and call and call.plan.secure_sum:
            from covey_device.cohorts import Cohorts

            self._cohorts = Cohorts(endpoint, self.terms, call, part)
        return self._cohorts.pledge if self._cohorts else None

    def take_step(self, step: Step) -> StepReply | None:
        """Raises ValueError if the step breaks the protocol or our terms."""
        if not self._cohorts:
            raise ValueError("this device is in no run with secure sums")
        try:
            return self._cohorts.reply(step)
        except STORE_TROUBLE as error:
            self.refuse(error)
            return None

    def store(self) -> Store:
        self._store = self._store or self._open_store()
        return self._store

    def _join(self) -> None:
        if self._call and not self._participation:
            run, plan = self._call.run, self._call.plan
            try:
                store = self.store()
                self._participation = Participation(store, self.budget, run, plan, self._stream)
            except STORE_TROUBLE as error:
                self.refuse(error)
            else:
                self.refusal = None
                _log.info("joined run %s of task %s", run, plan.task.name)

    def refuse(self, error: Exception) -> None:
        refusal = error.refusal if isinstance(error, RefusedError) else Refusal.LEDGER
        if refusal is not self.refusal:
            _log.warning("not training: %s", error)
        if refusal is Refusal.LEDGER and self._store:
            self._store.close()
            self._store = None
        self.refusal, self._participation, self._cohorts = refusal, None, None
