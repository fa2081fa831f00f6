"""The watch as a whole. Each source is read and judged on its own thread, by `observe`; all else,
every write to the card included, happens on the agent's.
"""

import contextlib
import logging
import math
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from covey_device.settings import DeviceSettings
from covey_device.shelf import ModelShelf
from covey_device.sources.source import Observations, Source
from covey_device.storage.sensed import LabelMarks
from covey_device.storage.store import Store
from covey_device.trainee import STORE_TROUBLE
from covey_device.watch.alert_queue import MAX_WITH_EVIDENCE, AlertQueue
from covey_device.watch.clock import Clock
from covey_device.watch.fitness import Fitness
from covey_device.watch.gatherer import Gatherer, can_gather
from covey_device.watch.posting import Posting
from covey_device.watch.sentry import Raised, Sentry
from covey_models.privacy.randomness import RandomStream
from covey_protocol.errands import Labelling
from covey_protocol.messages import Refusal

SLICE_SECONDS = 60.0
# While a normal period goes on, thresholds follow it at this pace.
_RECALIBRATE_SECONDS = 600.0

_log = logging.getLogger(__name__)


class Vehicle(Protocol):
    @property
    def armed(self) -> bool: ...

    @property
    def battery_percent(self) -> float | None: ...


@dataclass
class Station:
    source: Source
    sentry: Sentry
    gatherer: Gatherer
    problems: list[str] = field(default_factory=list)
    last_problem: str = ""


class Watch:
    def __init__(
        self,
        settings: DeviceSettings,
        sources: Sequence[Source],
        vehicle: Vehicle | None,
        shelf: ModelShelf,
        queue: AlertQueue,
        store: Callable[[], Store],
        clock: Clock,
        now: float,
    ) -> None:
        self.shelf, self.queue, self._clock = shelf, queue, clock
        self._settings, self._vehicle, self._store = settings, vehicle, store
        rate, a_minute = settings.detection.false_alarm_rate, settings.records.a_minute
        self.stations = [
            Station(
                source,
                Sentry(source.task, rate),
                Gatherer(source.task, settings.privacy, a_minute, RandomStream(), now),
            )
            for source in sources
        ]
        self._posting = Posting(shelf, store, settings.detection)
        self._fitness = Fitness(settings.training)
        self._raised: deque[Raised] = deque(maxlen=MAX_WITH_EVIDENCE)
        self._was_armed, self._next_slice = self.armed, now + SLICE_SECONDS
        self._storing_problem = ""
        self.other_problems: Callable[[], list[str]] = list
        self._labelled, self._offset = LabelMarks(0, 0), math.inf
        clock.heard = queue.recall(f"clock {clock.boot}")
        self._post(now)

    @property
    def armed(self) -> bool:
        return self._vehicle is not None and self._vehicle.armed

    @property
    def celsius(self) -> float | None:
        return self._fitness.celsius

    @property
    def battery_percent(self) -> float | None:
        return self._fitness.battery_percent

    def reason_to_wait(self, now: float) -> Refusal | None:
        battery = self._vehicle.battery_percent if self._vehicle else None
        unfit = self._fitness.reason_to_wait(battery, now)
        return Refusal.ARMED if self.armed else unfit

    def problems(self) -> list[str]:
        found = [self._storing_problem, *self.other_problems()]
        for station in self.stations:
            problem, _, detail = station.source.health()
            if problem != station.last_problem and detail:
                _log.warning("%s: %s", station.source.task.name, detail)
            station.last_problem = problem
            found += [problem and f"{station.source.task.name}: {problem}", *station.problems]
        return [problem for problem in found if problem]

    def observe(self, station: Station, observations: Observations, now: float) -> None:
        self._raised.extend(station.sentry.observe(observations, now))
        if len(observations):
            station.gatherer.offer(observations)

    def tick(self, alert_key: bytes, now: float) -> None:
        if abs(self._clock.offset - self._offset) > 1:
            self._follow_clock()
        self._queue_alerts(alert_key)
        # The battery is often pulled right after a landing.
        landed, self._was_armed = self._was_armed and not self.armed, self.armed
        if now >= self._next_slice or landed:
            self._store_slices(now)
        if not self._was_armed and self._posts_are_stale(now):
            self._post(now)

    def close(self, alert_key: bytes, now: float) -> None:
        """Call once the sources' threads have ended."""
        for station in self.stations:
            self._raised.extend(station.sentry.close(now))
        self._queue_alerts(alert_key)
        self._store_slices(now)

    def hear_time(self, gateway_time: float, now: float) -> None:
        clock, heard = self._clock, gateway_time - now
        if self.stations and (clock.heard is None or abs(heard - clock.heard) > 1):
            clock.heard = heard
            with contextlib.suppress(sqlite3.Error):
                self.queue.remember({f"clock {clock.boot}": heard}, replacing="clock ")
            self._follow_clock()

    def label(self, labelling: Labelling, now: float) -> None:
        self._store_slices(now)
        self._store().sensed.label(labelling)
        self._labelled = self._store().sensed.label_marks()

    def _follow_clock(self) -> None:
        self._offset = self._clock.offset
        if self.stations:
            with contextlib.suppress(sqlite3.Error):
                self.queue.follow(self._clock)
            with contextlib.suppress(*STORE_TROUBLE):
                self._store().sensed.set_offset(self._clock.boot, self._offset)

    def _queue_alerts(self, alert_key: bytes) -> None:
        if alerts := [self._raised.popleft() for _ in range(len(self._raised))]:
            try:
                self.queue.add(alerts, self._clock, alert_key)
            except sqlite3.Error as error:
                _log.error("cannot store alerts (%s); until a restart they wait in memory", error)
                self.queue = AlertQueue(None)
                self.queue.add(alerts, self._clock, alert_key)

    def _store_slices(self, now: float) -> None:
        self._next_slice, settings = now + SLICE_SECONDS, self._settings
        self.queue.return_to_card()
        slices = [station.gatherer.close(now) for station in self.stations]
        if slices and not can_gather(settings.privacy):
            self._storing_problem = "no record is stored: this ε is too small to count them"
        elif slices:
            try:
                sensed = self._store().sensed
                sensed.add(slices, self._clock.boot, self._clock.offset, settings.records)
                self._storing_problem, self._labelled = "", sensed.label_marks()
            except STORE_TROUBLE as error:
                self._storing_problem = f"no record is stored: {error}"

    def _posts_are_stale(self, now: float) -> bool:
        revision, labelled = self._posted_for
        if revision != self.shelf.revision or self._posted_armed:
            return True
        if labelled == self._labelled:
            return False
        if labelled.revision != self._labelled.revision or self._posting.unsettled:
            return True
        return now - self._posted_at > _RECALIBRATE_SECONDS

    def _post(self, now: float) -> None:
        self._posted_for, self._posted_at = (self.shelf.revision, self._labelled), now
        self._posted_armed = self._was_armed
        for station in self.stations:
            station.sentry.posts, station.problems = self._posting.posts(
                station.source.task, self.queue, armed=self._was_armed
            )
