"""Times and spans as people type them, and as Suricata writes them."""

import re
from datetime import date, datetime

from covey_models.errors import CoveyError, shorten

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_YEAR_3000 = 32_503_680_000
_PART = r"(\d+(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?) ?"
_MOMENT = re.compile(
    r"(?:(\d{4})[-/.](\d\d?)[-/.](\d\d?)[t ]+)?(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?"
    r" ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?"
)


def parse_duration(text: str) -> float:
    folded = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", folded):
        raise CoveyError(f"{shorten(text)} is no length of time; write one such as 90s, 15m or 2h")
    return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, folded))


def parse_moment(text: str, now: float) -> float:
    """Seconds since 1970. With no zone it is local time, and with no date it is today."""
    if not 0 <= (seconds := _read_moment(text, now)) < _YEAR_3000:
        raise CoveyError(f"{shorten(text)} is not between the years 1970 and 3000")
    return seconds


def _read_moment(text: str, now: float) -> float:
    folded = text.strip().lower()
    if folded == "now":
        return now
    if folded.endswith(" ago"):
        return now - parse_duration(folded.removesuffix(" ago"))
    if not (found := _MOMENT.fullmatch(folded)):
        raise CoveyError(
            f"{shorten(text)} is no time; write 14:05, 2027-01-31 14:05 (year first), "
            "'10m ago' or now"
        )
    *day, hour, minute, second, fraction, half, zone = found.groups()
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + 12 * (half == "pm"))
    try:
        today = date(*map(int, day)) if day[0] else datetime.fromtimestamp(now).date()
        zone = re.sub(r"(\d\d):?(\d\d)", r"\1:\2", "+0000" if zone in ("z", "utc") else zone or "")
        moment = datetime.fromisoformat(f"{today}T{hour:0>2}:{minute}:{second or '00'}{zone}")
        return moment.timestamp() + float(f"0.{fraction or 0}")
    except (ValueError, OverflowError) as error:
        raise CoveyError(f"{shorten(text)} is no time: {error}") from None


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(max(0, seconds)):%Y-%m-%d %H:%M:%S}"
