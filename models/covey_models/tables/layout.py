"""Finds a table in a text file: its separator, its header, and where its rows begin."""

import contextlib
import csv
import functools
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from covey_models.errors import CoveyError, shorten
from covey_models.spelling import column_key
from covey_models.tables.cells import parse_number

MAX_LINE_BYTES = 2_000_000
MAX_FILE_COLUMNS = 4096
MAX_UNPACKED_BYTES = 8_000_000_000
SEPARATORS = "\t;|,"
HEAD_ROWS = 100

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class NoHeaderError(CoveyError):
    pass


@dataclass(frozen=True)
class Layout:
    path: Path
    gzipped: bool
    separator: str
    names: tuple[str, ...]
    rows_before_data: int
    zeek: bool = False
    # IoT-23 appends fields to a Zeek line with spaces in place of tabs.
    fields_in_last_cell: int = 1
    headless: bool = False

    def __post_init__(self) -> None:
        _limit_width(self.path, len(self.names))

    @property
    def width(self) -> int:
        return len(self.names) - self.fields_in_last_cell + 1

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Every line that is not empty, with its number. Far slower than a Table."""
        lines = text_lines(self.path, self.gzipped)
        return _rows(self.path, lines, self.separator, quoted=not self.zeek, strict=True)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def text_lines(path: Path, gzipped: bool) -> Iterator[str]:
    opener = gzip.open if gzipped else open
    with _naming_damage(path), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        while line := file.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES:
                raise CoveyError(f"{path} has a line longer than {MAX_LINE_BYTES:,} bytes")
            if "\0" in line:
                raise UnicodeError
            yield line


def first_lines(path: Path, gzipped: bool) -> list[str]:
    """Enough to judge a file by, and little even if its lines are long."""
    lines, room = [], 2 * MAX_LINE_BYTES
    for line in islice(text_lines(path, gzipped), 10 * HEAD_ROWS):
        lines.append(line)
        if (room := room - len(line)) < 0:
            break
    return lines


def check_gzip(layout: Layout, limit: int = MAX_UNPACKED_BYTES) -> None:
    """DuckDB ignores the checksum and, before version 2, a missing end."""
    if layout.gzipped:
        with _naming_damage(layout.path), gzip.open(layout.path) as file:
            if file.seek(limit + 1) > limit:
                raise CoveyError(f"{layout.path} unpacks to over {limit:,} bytes")


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise CoveyError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise CoveyError(f"{path} is a damaged or cut-off gzip file; copy it again") from None


def _rows(
    path: Path, lines: Iterable[str], separator: str, *, quoted: bool = True, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise CoveyError(
                f"{path}, row {line}: a quotation mark is misplaced or not closed"
            ) from None


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def find_layout(
    path: Path, wanted: Sequence[str], header: Sequence[str] = (), *, any_header: bool = False
) -> Layout:
    """The header is the row that names most of `wanted`, so titles above it do no harm.

    If no row does, `header` gives the names. With neither, columns are named by their position.
    With `any_header` and nothing wanted, the table's first row is its header if it is all text.
    """
    if not path.is_file():
        cause = "is not a regular file; save it first" if path.exists() else "does not exist"
        raise CoveyError(f"{path} {cause}")
    gzipped = is_gzipped(path)
    lines = first_lines(path, gzipped)
    heads = {
        separator: [cells for _, cells in islice(_rows(path, lines, separator), HEAD_ROWS)]
        for separator in SEPARATORS
    }
    if not any(_trimmed(cells) for cells in heads[","]):
        raise CoveyError(f"{path} is empty")
    for index, cells in enumerate(heads["\t"]):
        if cells[0] == "#fields" and len(cells) > 1:
            last = re.split(" {2,}", cells[-1].strip())
            return Layout(path, gzipped, "\t", (*cells[1:-1], *last), index + 1, True, len(last))

    usual = {separator: _usual_width(rows) for separator, rows in heads.items()}
    if any_header and not wanted:
        wanted = _likeliest_names(heads[_likeliest_separator(usual)])
    keys, key_of = set(map(column_key, wanted)), functools.cache(column_key)
    matches, _, index, separator = max(
        (len(keys.intersection(map(key_of, cells))), len(cells) >= usual[sep] > 1, -index, sep)
        for sep, rows in heads.items()
        for index, cells in enumerate(rows)
    )
    # In a file with no header, a stray value may equal one column's name, but not most of them.
    if matches and (not header or 2 * matches > len(keys)):
        return Layout(path, gzipped, separator, _trimmed(heads[separator][-index]), 1 - index)
    _limit_width(path, usual[_likeliest_separator(usual)])
    if wanted and not header:
        separator = _likeliest_separator(usual)
        first = next(cells for cells in heads[separator] if len(cells) == usual[separator])
        raise NoHeaderError(
            f"{path} has no column {wanted[0]!r}: its table begins "
            f"{shorten(separator.join(first), 100)}"
        )
    return _without_header(path, gzipped, heads, usual, header)


def _limit_width(path: Path, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise CoveyError(f"{path} has more than {MAX_FILE_COLUMNS:,} columns")


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if _trimmed(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _likeliest_separator(usual: dict[str, int]) -> str:
    # The comma comes last, since it also turns up inside numbers and text.
    return next((separator for separator in SEPARATORS if usual[separator] > 1), ",")


def _likeliest_names(rows: list[list[str]]) -> list[str]:
    width = _usual_width([list(_trimmed(cells)) for cells in rows])
    first = next(_trimmed(cells) for cells in rows if 2 * len(_trimmed(cells)) > width)
    numbers = any(parse_number(cell, mark) is not None for cell in first if cell for mark in ".,")
    return [] if numbers else [cell for cell in first if cell]


def _without_header(
    path: Path,
    gzipped: bool,
    heads: dict[str, list[list[str]]],
    usual: dict[str, int],
    header: Sequence[str],
) -> Layout:
    separator = _likeliest_separator(usual)
    rows = heads[separator]
    width = max(len(_trimmed(cells)) for cells in rows if len(cells) == usual[separator])
    names = tuple(header) or tuple(f"column{number + 1}" for number in range(width))
    if not width <= len(names) <= usual[separator]:
        raise NoHeaderError(
            f"{path} has no header and {width} columns, but {len(names)} are named for it"
        )
    # Only a line with one cell is taken for a title: anything wider may be a damaged record.
    titles = next(i for i, cells in enumerate(rows) if len(_trimmed(cells)) > 1 or width == 1)
    return Layout(path, gzipped, separator, names, titles, headless=True)
