"""Follows a GPS receiver that speaks NMEA 0183, from any constellation. It does no I/O.

Sentences with one time describe one fix, which is complete when a later time comes.
"""

import functools
import math
import operator
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timezone

from covey_device.sources.flight.gps import FIX_3D, LONGEST_GAP, Fix, GpsWatch, Place, place_of
from covey_device.sources.flight.readings import Readings
from covey_device.sources.sensor.lines import LineSplitter

UNREADABLE = "unreadable lines"

# The standard allows 82 characters, and precise receivers use more.
_SENTENCE = re.compile(rb"\$([A-Z][ -#%-)+-~]{3,200})\*([0-9A-Fa-f]{2})")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-6]\d(?:\.\d*)?)")
_TIME_FIELD = {"GGA": 1, "RMC": 1, "GNS": 1, "GLL": 5}
# Two equal digits lost together leave the checksum as it was, so the width is checked too.
_LATITUDE, _LONGITUDE = (re.compile(rf"\d{{{n - 1},{n}}}[0-5]\d(\.\d*)?") for n in (2, 3))
_NO_FIX, _FIX_2D = 1, 2
# GGA's quality as MAVLink's fix type. Dead reckoning and manual input are no fix.
_KINDS = {"1": 3, "2": 4, "3": 3, "4": 6, "5": 5, "8": 3, "9": 4}
# The same for the mode of RMC and GLL, which older receivers leave out.
_UNMEASURED = ("E", "M", "N")
_KNOT, _DAY = 1852 / 3600, 86_400


def sentences_in(line: bytes) -> list[str]:
    """Those whose checksum is right. Receivers mix binary messages in between."""
    return [
        body.decode()
        for body, checksum in _SENTENCE.findall(line)
        if functools.reduce(operator.xor, body) == int(checksum, 16)
    ]


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if abs(value) < 1e9 else math.nan


def _place(latitude: str, north: str, longitude: str, east: str) -> Place | None:
    def degrees(text: str, side: str, sides: tuple[str, str]) -> float:
        whole, minutes = divmod(_number(text), 100)
        sign = {sides[0]: 1, sides[1]: -1}.get(side, math.nan)
        return sign * (whole + minutes / 60)

    if not (_LATITUDE.fullmatch(latitude) and _LONGITUDE.fullmatch(longitude)):
        return None
    return place_of(degrees(latitude, north, ("N", "S")), degrees(longitude, east, ("E", "W")))


@dataclass
class _Epoch:
    """The cells of each kind of sentence, at one time of day, and when they arrived."""

    seconds: float | None = None
    arrived: float = math.nan
    cells: dict[str, list[str]] = field(default_factory=dict)

    def fix(self, stamp: float) -> Fix:
        gga, gns, rmc, gll, vtg, gsa = map(
            self.cells.get, ("GGA", "GNS", "RMC", "GLL", "VTG", "GSA")
        )
        fix = Fix(stamp, _NO_FIX, None)
        if full := gga or gns:
            kind = FIX_3D if set(full[6]) & set("ADPRF") else _KINDS.get(full[6], _NO_FIX)
            satellites, hdop, altitude = map(_number, full[7:10])
            fix = Fix(stamp, kind, _place(*full[2:6]), altitude, satellites=satellites, hdop=hdop)
        elif rmc and rmc[2] == "A" and rmc[12] not in _UNMEASURED:
            fix = Fix(stamp, FIX_3D, _place(*rmc[3:7]))
        elif gll and gll[6] == "A" and gll[7] not in _UNMEASURED:
            fix = Fix(stamp, FIX_3D, _place(*gll[1:5]))
        if gsa and gsa[2] == "2":
            fix = fix._replace(kind=min(fix.kind, _FIX_2D))
        knots = rmc[7] if rmc else vtg[5] if vtg else ""
        return fix._replace(speed=abs(_number(knots)) * _KNOT)

    def midnight(self) -> float | None:
        """The start of its day in Unix time, if it has a date."""
        try:
            day = datetime.strptime(self.cells["RMC"][9], "%d%m%y")
        except (KeyError, ValueError):
            return None
        return day.replace(tzinfo=timezone.utc).timestamp()


class NmeaMonitor:
    """With `own_times`, records carry the receiver's time: Unix time once it has given a date."""

    def __init__(self, *, own_times: bool = False) -> None:
        self.readings = Readings()
        self.dropped: Counter[str] = Counter()
        self.understood_at = -math.inf
        self._own_times = own_times
        self._lines, self._gps = LineSplitter(self.dropped), GpsWatch(self.readings)
        self._epoch = _Epoch()
        self._midnight = self._last_seconds = self._uptime = 0.0
        self._previous = math.nan, math.nan
        self._sentences_since_position = 0

    def feed(self, chunk: bytes, *, last: bool = False) -> None:
        for line in self._lines.feed(chunk + b"\n" * last):
            sentences = sentences_in(line)
            if not sentences and not line.startswith(b"#"):
                self.dropped[UNREADABLE] += 1
            for sentence in sentences:
                self.understood_at = self.readings.time
                self._add(sentence.split(",") + [""] * 12)
        if last:
            self._close_epoch()

    def _add(self, cells: list[str]) -> None:
        # A maker's own sentences start with P, and Garmin's PGRMC is no RMC.
        kind = "" if cells[0].startswith("P") else cells[0][2:]
        self._sentences_since_position += 1
        if kind in _TIME_FIELD:
            self._sentences_since_position = 0
            time = _TIME.fullmatch(cells[_TIME_FIELD[kind]])
            seconds = 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3]) if time else None
            # Before its first fix a receiver has no time, and only repetition marks a new epoch.
            if seconds != self._epoch.seconds or (seconds is None and kind in self._epoch.cells):
                self._close_epoch()
            self._epoch.seconds, self._epoch.arrived = seconds, self.readings.time
        if kind in _TIME_FIELD or kind in ("VTG", "GSA"):
            self._epoch.cells.setdefault(kind, cells)

    def _close_epoch(self) -> None:
        epoch, self._epoch, readings = self._epoch, _Epoch(), self.readings
        if epoch.cells.keys().isdisjoint(_TIME_FIELD):
            return
        stamp = math.nan
        if epoch.seconds is not None:
            self._midnight += _DAY * (epoch.seconds < self._last_seconds - _DAY / 2)
            self._midnight, self._last_seconds = epoch.midnight() or self._midnight, epoch.seconds
            stamp = self._midnight + epoch.seconds
            if self._own_times:
                readings.time = stamp
        before = readings.clock.now
        if not math.isnan(stamp):
            readings.clock.stamp("fix", stamp)
        if readings.clock.now == before:
            readings.clock.beat()
        self._gps.add(epoch.fix(stamp))
        self._uptime += self._seconds_passed(stamp, epoch.arrived)
        self._gps.uptime(self._uptime)
        if readings.due:
            readings.close_record()

    def _seconds_passed(self, stamp: float, arrived: float) -> float:
        """A spoofer can move the receiver's time too, so a leap in it is not taken on trust."""
        (last_stamp, last_arrived), self._previous = self._previous, (stamp, arrived)
        claimed = stamp - last_stamp
        if 0 <= claimed <= LONGEST_GAP:
            return claimed
        # A file has no other time, but cannot go back. NaN loses the comparison.
        return max(1.0, claimed if self._own_times else arrived - last_arrived)

    def problem(self) -> str:
        if self._sentences_since_position > 100:
            return "the receiver sends no position; turn on its GGA and RMC sentences"
        return ""
