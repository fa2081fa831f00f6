"""A file's cells, held as text in DuckDB and handed out a column at a time.

The whole file is read and checked before anything is returned. An error names the row as an editor
or a spreadsheet numbers it.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NoReturn

import duckdb
import numpy as np

from covey_models.arrays import Doubles
from covey_models.errors import CoveyError, shorten
from covey_models.spelling import fold
from covey_models.tables import engine
from covey_models.tables.cells import EITHER_WAY, PROVES_COMMA, PROVES_POINT
from covey_models.tables.layout import Layout, check_gzip

MAX_ROWS = 20_000_000


def number_shortcut(cell: str, decimal_mark: str, missing: Sequence[str] = ()) -> str:
    """SQL that reads the common spellings of a number, and gives NULL for the rest."""
    number, doubts = cell, []
    if decimal_mark == ",":
        number, doubts = f"replace({cell}, ',', '.')", [f"contains({cell}, '.')"]
    for pattern in map(fold, missing):
        # Any cell that holds the pattern's longest word, and is long enough, may match it.
        start = pattern.partition("[")[0]
        word = engine.literal(max(re.split(r"[*?]", start), key=len))
        least = len(start.replace("*", ""))
        doubts.append(f"strlen({cell}) >= {least} AND contains(lower({cell}), {word})")
    cast = f"try_cast({number} AS DOUBLE)"
    return f"CASE WHEN NOT ({' OR '.join(doubts)}) THEN {cast} END" if doubts else cast


class Table:
    def __init__(self, layout: Layout, kept: Sequence[int] | None = None) -> None:
        """`kept` lists the positions of the columns that will be asked for; None keeps all."""
        self.layout = layout
        self._kept = list(range(len(layout.names)) if kept is None else kept)
        self._database = engine.connect()
        check_gzip(layout)
        try:
            self._load(fast=True)
        except duckdb.OutOfMemoryException:
            raise CoveyError(f"{layout.path} does not fit in memory; split it") from None
        except duckdb.Error:
            # Either the file is broken, which the slow reader names, or it only needs the
            # serial parser, as mixed line ends and quoted line breaks do.
            self._check_slowly()
            self._load_leniently()
        self._check_rows()

    def _query(self, sql: str, **parameters: Any) -> list[Any]:
        return list(self._database.execute(sql, parameters).fetchall())

    def _load(self, *, fast: bool) -> None:
        layout = self.layout
        last = layout.width - 1
        cells = [f"f{index}" for index in range(layout.width)]
        whole = f"f{last} IS NOT NULL AND coalesce(trim(f{last + 1}), '') = ''"
        if layout.fields_in_last_cell > 1:
            parts = f"regexp_split_to_array(trim(f{last}), ' {{2,}}')"
            cells[-1:] = [f"{parts}[{n + 1}]" for n in range(layout.fields_in_last_cell)]
            whole += f" AND len({parts}) = {layout.fields_in_last_cell}"
        blank = " AND ".join(f"coalesce(trim(f{n}), '') = ''" for n in range(layout.width + 1))
        comment = "starts_with(f0, '#')" + ("" if layout.zeek else f" AND f{last} IS NULL")
        # No cell reads as NULL, so NULL means that the line ended early.
        options = f"strict_mode = {fast}, parallel = {fast}, null_padding = true, nullstr = chr(1)"
        self._query(
            f"""CREATE TABLE lines AS SELECT
                {", ".join(f"{cells[index]} AS c{index}" for index in self._kept)},
                CASE WHEN f0 > '$' THEN false ELSE ({comment}) OR ({blank}) END AS skipped,
                {whole} AS whole
            FROM {engine.csv_source(layout, ["VARCHAR"] * (layout.width + 1), options)}
            LIMIT {layout.rows_before_data + MAX_ROWS + 1}"""
        )

    def _records(self, *columns: int) -> str:
        """SQL for the rows that hold records. Naming every column would slow each query."""
        return f"""(SELECT rowid AS line, whole {"".join(f", c{n}" for n in columns)} FROM lines
            WHERE rowid >= {self.layout.rows_before_data} AND NOT skipped)"""

    def _check_slowly(self) -> None:
        for line, cells in islice(self.layout.rows(), self.layout.rows_before_data, None):
            if any(cell.strip() for cell in cells[self.layout.width :]) and cells[0][:1] != "#":
                self._fail_on_width(line)

    def _load_leniently(self) -> None:
        try:
            self._load(fast=False)
        except duckdb.Error as error:
            raise CoveyError(f"{self.layout.path}: {str(error).splitlines()[0]}") from None

    def _check_rows(self) -> None:
        [(self.rows, ragged)] = self._query(
            f"SELECT count(*), min(line) FILTER (NOT whole) FROM {self._records()}"
        )
        # Loading stops at the limit, so empty rows must count too.
        if (
            self._query("SELECT count(*) FROM lines")[0][0]
            > self.layout.rows_before_data + MAX_ROWS
        ):
            raise CoveyError(f"{self.layout.path} has more than {MAX_ROWS:,} rows; split it")
        if ragged is not None:
            self._fail_on_width(self._line_number(ragged))

    def _fail_on_width(self, line: int) -> NoReturn:
        raise CoveyError(
            f"{self.layout.path}, row {line}: expected {len(self.layout.names)} cells; "
            f"look for a missing or unquoted {self.layout.separator!r}"
        )

    def _line_number(self, index: int) -> int:
        return next(islice(self.layout.rows(), index, None), (index + 1, None))[0]

    def reject(self, column: int, condition: str, problem: str, **parameters: Any) -> NoReturn:
        """Raise for the first cell of `column` that meets the SQL `condition`."""
        [(index, text)] = self._query(
            f"SELECT line, c{column} FROM {self._records(column)} WHERE {condition} "
            "ORDER BY line LIMIT 1",
            **parameters,
        )
        raise CoveyError(
            f"{self.layout.path}, row {self._line_number(index)}, "
            f"column {self.layout.names[column]!r}: {shorten(text.strip())} {problem}"
        )

    def reject_row(self, row: int, problem: str) -> NoReturn:
        [(index,)] = self._query(
            f"SELECT line FROM {self._records()} ORDER BY 1 LIMIT 1 OFFSET {row}"
        )
        raise CoveyError(f"{self.layout.path}, row {self._line_number(index)}: {problem}")

    def counts(self, column: int) -> list[tuple[str, int]]:
        """Each distinct text in a column, with how often it occurs."""
        rows = self._records(column)
        return self._query(f"SELECT c{column}, count(*) FROM {rows} GROUP BY 1 ORDER BY 1")

    def convert(
        self, column: int, meaning: engine.Meaning, problem: str = "", shortcut: str = ""
    ) -> Doubles:
        """A column as numbers. `meaning` is asked once about each text that `shortcut` leaves."""
        rows, reading = self._records(column), engine.Reading(shortcut, f"c{column}", meaning)
        try:
            parts = [part for [part] in engine.batches(self._database, rows, [reading])]
        except engine.UnreadableError as error:
            self.reject(column, f"c{column} = $text", problem, text=error.args[0])
        return np.concatenate([np.empty(0), *parts])

    def decimal_mark(self, columns: Sequence[int]) -> str:
        """Judged from all the number columns together, and never guessed."""
        if not columns:
            return "."
        commas = " OR ".join(f"contains(c{column}, ',')" for column in columns)
        has_commas = bool(
            self._query(f"SELECT 1 FROM {self._records(*columns)} WHERE {commas} LIMIT 1")
        )
        if not has_commas and self.layout.separator != ";":
            return "."

        def first_with(pattern: str, but_not: str = "") -> int | None:
            for column in columns:
                sql = f"""SELECT 1 FROM {self._records(column)}
                    WHERE regexp_full_match(c{column}, $pattern)
                    AND NOT regexp_full_match(c{column}, $other) LIMIT 1"""
                if self._query(sql, pattern=pattern, other=but_not):
                    return column
            return None

        point = first_with(PROVES_POINT, EITHER_WAY) is not None
        comma = first_with(PROVES_COMMA, EITHER_WAY) is not None
        if point == comma and (column := first_with(EITHER_WAY)) is not None:
            self.reject(
                column,
                f"regexp_full_match(c{column}, $pattern)",
                "can be a decimal or thousands; save the file comma-separated, with decimal points "
                "and no thousands separators",
                pattern=EITHER_WAY,
            )
        return "," if comma else "."
