"""DuckDB as a CSV parser: a connection that keeps to itself, and results a batch at a time."""

import glob
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import nanoarrow
import numpy as np
from numpy.typing import NDArray

from covey_models.arrays import Doubles, Integers
from covey_models.tables.layout import MAX_LINE_BYTES, Layout

# Private rows must not spill to disk, and no file name may make DuckDB fetch an extension.
_SETTINGS: dict[str, Any] = {
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "arrow_large_buffer_size": True,
}
_REMEMBERED = 1 << 14
# DuckDB's own is eight times this: its first rows come later, and its memory is touched afresh.
_BUFFER_BYTES = 2 * MAX_LINE_BYTES

# What a cell's text is stored as, or None if it cannot be.
Meaning = Callable[[str], float | None]


class UnreadableError(Exception):
    """Its argument is the first text that has no meaning."""


@dataclass(frozen=True)
class Reading:
    """How a column becomes numbers: by the SQL `shortcut`, or by the `meaning` of its `text`.

    With both, `meaning` is asked where the shortcut gives NULL.
    """

    shortcut: str = ""
    text: str = ""
    meaning: Meaning = lambda _: None


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_SETTINGS)
    # Room for a whole batch of a wide table, so that parsing goes on while the last is worked on.
    database.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")
    return database


def literal(text: str) -> str:
    """As SQL. With parameters in its place, DuckDB holds a whole result before it gives any."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def csv_source(layout: Layout, kinds: Sequence[str], options: str) -> str:
    """SQL for a file's rows, as columns f0, f1… of the given types. Nothing is sniffed."""
    columns = {f"f{index}": kind for index, kind in enumerate(kinds)}
    quote = literal("" if layout.zeek else '"')
    return f"""read_csv({literal(glob.escape(str(layout.path.resolve())))}, columns = {columns},
        delim = {literal(layout.separator)}, quote = {quote}, escape = {quote},
        compression = {"gzip" if layout.gzipped else "none"}, max_line_size = {MAX_LINE_BYTES},
        buffer_size = {_BUFFER_BYTES}, auto_detect = false, header = false,
        hive_partitioning = false, {options})"""


def batches(
    database: duckdb.DuckDBPyConnection, rows: str, readings: Sequence[Reading]
) -> Iterator[list[Doubles]]:
    """Each reading of `rows`, in order. DuckDB parses ahead while the caller works on a batch."""
    inner, outer = [], []
    for n, each in enumerate(readings):
        text = f"CASE WHEN v{n} IS NULL THEN t{n} END" if each.shortcut else f"t{n}"
        inner += [f"{each.shortcut or 'NULL'} AS v{n}", f"{each.text or 'NULL'} AS t{n}"]
        outer += [f"v{n}" if each.text else f"coalesce(v{n}, 'nan')"] * bool(each.shortcut)
        outer += [text, f"hash({text})"] * bool(each.text)
    query = f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM {rows})"
    readers = [_Glossary(each).read if each.text else _numbers for each in readings]
    with nanoarrow.c_array_stream(database.sql(query)) as stream:
        for batch in stream:
            arrays = batch.children
            yield [read(arrays) for read in readers]


def _numbers(arrays: Iterator[Any]) -> Doubles:
    return _buffer(next(arrays), 1, np.float64)


def _buffer(array: Any, number: int, kind: type) -> NDArray[Any]:
    return np.frombuffer(array.view().buffer(number), kind)


class _Glossary:
    """Knows a text by its 64-bit hash, so that one seen before never becomes a Python string."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._known: dict[int, float] = {}
        # A quick copy of what is known, by the hash's last bits. No hash starts in its own place.
        self._hashes = np.arange(1, _REMEMBERED + 1, dtype=np.uint64)
        self._values = np.empty(_REMEMBERED)

    def read(self, arrays: Iterator[Any]) -> Doubles:
        quick = next(arrays) if self._reading.shortcut else None
        texts, keys = next(arrays), _buffer(next(arrays), 1, np.uint64)
        if quick is None:
            return self._look_up(keys, range(len(keys)), texts)
        values = _buffer(quick, 1, np.float64)
        if quick.null_count:
            valid = np.unpackbits(_buffer(quick, 0, np.uint8), count=len(keys), bitorder="little")
            values, rows = values.copy(), np.flatnonzero(valid == 0)
            values[rows] = self._look_up(keys[rows], rows, texts)
        return values

    def _look_up(self, keys: NDArray[np.uint64], rows: range | Integers, texts: Any) -> Doubles:
        places = keys.view(np.int64) & (_REMEMBERED - 1)
        values = self._values.take(places)
        missed = np.flatnonzero(self._hashes.take(places) != keys)
        if len(missed):
            new, firsts, which = np.unique(keys[missed], return_index=True, return_inverse=True)
            ends, letters = _buffer(texts, 1, np.int64), bytes(texts.view().buffer(2))
            for at in np.sort(missed[firsts]).tolist():
                if (key := keys.item(at)) not in self._known:
                    text = letters[ends[rows[at]] : ends[rows[at] + 1]].decode()
                    if (value := self._reading.meaning(text)) is None:
                        raise UnreadableError(text)
                    self._known[key] = value
            values[missed] = np.array([self._known[key] for key in new.tolist()])[which]
            self._hashes[places[missed]] = keys[missed]
            self._values[places[missed]] = values[missed]
        return values
