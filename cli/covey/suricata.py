"""Labels from Suricata's EVE log: each alert marks the one flow that raised it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from covey.moments import parse_moment
from covey_device.sources.source import pack_address
from covey_models.errors import CoveyError
from covey_models.spelling import fold
from covey_protocol.errands import MAX_MARKS, Flow, Mark, Port

MAX_LINE_BYTES = 4 << 20
# The flow's other packets lie either side of the one that matched.
_MARGIN_SECONDS = 60.0
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "ipv6-icmp": 58, "sctp": 132}
# Tried in this order on the rule's message and category.
_CLASSES = {
    "login-attack": re.compile(r"brute[ -]?force|failed login|login (attempt|fail)|default user"),
    "spoofing": re.compile(r"spoof|poison"),
    "flood": re.compile(r"denial of service|\bd?dos\b|flood"),
    "scan": re.compile(r"\bscan|\bnmap\b"),
}


class _Kind(msgspec.Struct):
    event_type: str


class _Rule(msgspec.Struct):
    signature: str = ""
    category: str = ""


class _Flow(msgspec.Struct):
    start: str = ""


class _Alert(msgspec.Struct):
    timestamp: str
    alert: _Rule
    src_ip: str = ""
    dest_ip: str = ""
    proto: str = ""
    src_port: Port = 0
    dest_port: Port = 0
    flow: _Flow | None = None

    def mark(self, name: str) -> Mark | None:
        number = int(self.proto) if self.proto.isdecimal() else _PROTOCOLS.get(fold(self.proto))
        if number is None or number > 255 or not (self.src_ip and self.dest_ip):
            return None
        time = parse_moment(self.timestamp, 0)
        start = parse_moment(self.flow.start, 0) if self.flow and self.flow.start else time
        ends = (pack_address(self.src_ip), pack_address(self.dest_ip))
        flow = Flow(*ends, self.src_port, self.dest_port, number)
        return Mark(name, min(start, time) - _MARGIN_SECONDS, time + _MARGIN_SECONDS, flow=flow)


@dataclass(frozen=True)
class EveLabels:
    """`skipped` counts the alerts that fit no class, or name no flow."""

    marks: list[Mark]
    skipped: int


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The file is opened once, so it may be a pipe."""
    try:
        with path.open("rb") as raw:
            content = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
            with io.TextIOWrapper(content, "utf-8-sig") as file:
                yield from enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1)
    except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise CoveyError(f"{path} is damaged, or is not UTF-8 text") from None


def read_eve(path: Path, name: str | None, match: str = "") -> EveLabels:
    """With no `name`, each alert's class is guessed from its rule. `match` picks rules by text."""
    marks: dict[tuple[str, Flow | None], list[Mark]] = {}
    skipped = count = 0
    for number, line in _lines(path):
        try:
            kind = line.strip() and msgspec.json.decode(line, type=_Kind).event_type
            if fold(kind) != "alert":
                continue
            alert = msgspec.json.decode(line, type=_Alert)
            rule = f"{alert.alert.signature} {alert.alert.category}".casefold()
            if match.casefold() not in rule:
                continue
            guesses = (guess for guess, words in _CLASSES.items() if words.search(rule))
            chosen = next(guesses, None) if name is None else name
            mark = None if chosen is None else alert.mark(chosen)
        except (ValueError, RecursionError, CoveyError) as error:
            if not line.endswith("\n") and len(line) < MAX_LINE_BYTES and number > 1:
                break  # Suricata is still writing it.
            cause = f"not a one-line EVE record ({error!s:.200})"
            raise CoveyError(f"{path}, line {number}: {cause}") from None
        if mark is None:
            skipped += 1
            continue
        same = marks.setdefault((mark.name, mark.flow), [])
        if same and same[-1].start <= mark.end and mark.start <= same[-1].end:
            start, end = min(same[-1].start, mark.start), max(same[-1].end, mark.end)
            same[-1] = Mark(mark.name, start, end, flow=mark.flow)
        elif (count := count + 1) > MAX_MARKS:
            raise CoveyError(
                f"{path} marks over {MAX_MARKS:,} flows; pick some with --match, "
                "or label a span and a --host"
            )
        else:
            same.append(mark)
    return EveLabels([mark for same in marks.values() for mark in same], skipped)
