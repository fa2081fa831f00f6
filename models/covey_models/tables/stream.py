"""Reads a regular table in one pass, without ever holding it.

Most large files are regular: every row has every cell, and the first rows show the decimal mark.
At any doubt this gives up. A `Table` then reads the file, or names what is wrong with it.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import duckdb
import numpy as np

from covey_models.arrays import Doubles
from covey_models.errors import CoveyError
from covey_models.tables import engine, table
from covey_models.tables.cells import EITHER_WAY, PROVES_COMMA, PROVES_POINT, cell_reader
from covey_models.tables.engine import Meaning, Reading
from covey_models.tables.layout import HEAD_ROWS, Layout, check_gzip
from covey_models.tasks.schema import Column, Number

T = TypeVar("T")

_CELLS_AT_ONCE = 1 << 18
_PLAIN = re.compile(r" *(-?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?)?")


class IrregularError(Exception):
    pass


def stream_through(
    layout: Layout,
    columns: Sequence[tuple[int, Column | Meaning]],
    work: Callable[[Doubles], T],
) -> list[T]:
    """What `work` makes of each batch of (columns, rows). Each column comes with its position."""
    head = list(islice(layout.rows(), layout.rows_before_data, layout.rows_before_data + HEAD_ROWS))
    # DuckDB skips lines, not rows; they differ under an empty line or a quoted line break.
    if layout.zeek or not head or head[0][0] != layout.rows_before_data + 1:
        raise IrregularError
    rows = [cells for _, cells in head]
    if any(len(cells) < layout.width for cells in rows):
        raise IrregularError
    check_gzip(layout)
    numbers = {at: column for at, column in columns if isinstance(column, Number)}
    mark = _decimal_mark([cells[at] for cells in rows for at in numbers], layout.separator)
    plain = {
        at
        for at, column in numbers.items()
        if not column.missing and all(_PLAIN.fullmatch(cells[at]) for cells in rows)
    }
    # The parser is quickest at numbers, but stops at a word that the first rows did not show.
    for typed in dict.fromkeys([frozenset(plain), frozenset()]):
        try:
            return [work(values) for values in _batches(layout, columns, mark, typed)]
        except (duckdb.Error, RuntimeError):  # The second is how an Arrow stream passes it on.
            continue
        except engine.UnreadableError:
            break
    raise IrregularError


def _decimal_mark(cells: list[str], separator: str) -> str:
    """As a Table judges it, provided that no later cell has the other mark."""
    clear = [cell for cell in cells if not re.fullmatch(EITHER_WAY, cell, re.ASCII)]
    if any(re.fullmatch(PROVES_COMMA, cell, re.ASCII) for cell in clear if "," in cell):
        return ","
    if separator == ";" and not any(re.fullmatch(PROVES_POINT, c, re.ASCII) for c in clear):
        raise IrregularError
    return "."


def _reading(at: int, column: Column | Meaning, mark: str, *, typed: bool) -> Reading:
    cell = f"coalesce(f{at}, '')"
    if typed:
        return Reading(f"f{at}")
    if not isinstance(column, Column):
        return Reading("", cell, column)
    read = cell_reader(column, mark)
    if not isinstance(column, Number):
        return Reading("", cell, read)
    other = "," if mark == "." else "."
    shortcut = table.number_shortcut(f"f{at}", mark, column.missing)
    return Reading(shortcut, cell, lambda text: None if other in text else read(text))


def _batches(
    layout: Layout,
    columns: Sequence[tuple[int, Column | Meaning]],
    mark: str,
    typed: frozenset[int],
) -> Iterator[Doubles]:
    kinds = ["DOUBLE" if at in typed else "VARCHAR" for at in range(layout.width)]
    options = f"skip = {layout.rows_before_data}, decimal_separator = '{mark}'"
    # A row with nothing in these columns may be a record or empty; only the others can tell.
    filled = [f"f{at} IS NOT NULL" for at in sorted(typed)]
    filled += [f"f{at} > '$' OR trim(f{at}) <> ''" for at, _ in columns if at not in typed]
    empty = f"CASE {' '.join(f'WHEN {test} THEN 0' for test in filled)} ELSE 1 END::DOUBLE"
    readings = [_reading(at, column, mark, typed=at in typed) for at, column in columns]
    readings.append(Reading(empty))
    rows, step = 0, math.ceil(_CELLS_AT_ONCE / len(columns))
    with engine.connect() as database:
        source = engine.csv_source(layout, kinds, options)
        for *batch, empties in engine.batches(database, source, readings):
            if empties.any():
                raise IrregularError
            if (rows := rows + len(empties)) > table.MAX_ROWS:
                raise CoveyError(f"{layout.path} has more than {table.MAX_ROWS:,} rows; split it")
            for start in range(0, len(empties), step):
                yield np.array([values[start : start + step] for values in batch])
