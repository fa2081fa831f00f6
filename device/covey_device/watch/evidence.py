"""The latest records of a source, of which an alert pins a copy."""

import math

import numpy as np

from covey_device.sources.source import Observations, address_text
from covey_models.tasks.schema import Category, Column, Task
from covey_protocol.alerts import Evidence

WINDOW_SECONDS = 60.0
MAX_RECORDS = 500
# Keeps a wide sensor's evidence within one message.
_MAX_CELLS = 30_000
_ENDS = ["source", "destination", "source_port", "destination_port", "ip_protocol"]


def readable(column: Column, value: float) -> float | str | None:
    if not math.isfinite(value):
        return None
    if isinstance(column, Category):
        return column.values[int(value)][:64] if value < len(column.values) else "(other)"
    return float(f"{value:.6g}")


class RecentRecords:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._room = min(MAX_RECORDS, _MAX_CELLS // len(task.columns))
        self._recent = Observations.none(task)

    def add(self, observations: Observations) -> None:
        latest = observations.take(np.arange(len(observations))[-self._room :])
        joined = self._recent.followed_by(latest)
        self._recent = joined.take(np.arange(len(joined))[-self._room :])

    def pin(self, flagged: Observations, alert_time: float, now: float) -> Evidence:
        """Some of the alert's own records, marked, among those of the last minute."""
        around = self._recent.take(np.flatnonzero(self._recent.times >= now - WINDOW_SECONDS))
        flagged = flagged.take(np.arange(min(len(flagged), self._room)))
        marks = dict.fromkeys(self._rows(around, alert_time), 0)
        marks |= dict.fromkeys(self._rows(flagged, alert_time), 1)
        ends = _ENDS * (around.followed_by(flagged).ends is not None)
        rows = sorted(marks.items(), key=lambda item: item[0][0])
        return Evidence(
            ["seconds", "flagged", *ends, *self._task.column_names()],
            [[seconds, mark, *cells] for (seconds, cells), mark in rows],
        )

    def _rows(
        self, records: Observations, alert_time: float
    ) -> list[tuple[float, tuple[float | str | None, ...]]]:
        ends: list[tuple[str | int, ...]] = [()] * len(records)
        if records.ends is not None:
            ends = [
                (address_text(a), address_text(b), *rest) for a, b, *rest in records.ends.tolist()
            ]
        times, values = (records.times - alert_time).round(3).tolist(), records.values.T.tolist()
        return [
            (time, (*end, *map(readable, self._task.columns, row)))
            for time, end, row in zip(times, ends, values, strict=True)
        ]
