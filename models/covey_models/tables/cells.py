"""What the text of one cell means: numbers as people write them, and categories."""

import fnmatch
import math
import re
from collections.abc import Callable

from covey_models.spelling import MISSING, category_key, fold, plain_number
from covey_models.tasks.schema import Category, Column

# Patterns are shared with DuckDB, so they keep to what both engines understand.
# `1,234` and `1.234` prove nothing: each can be read two ways.
EITHER_WAY = r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*"
PROVES_COMMA = r"\s*[+-]?((\d*|\d{1,3}([. \xa0]\d{3})+),\d+([eE][+-]?\d+)?|\d{1,3}(\.\d{3}){2,})\s*"
PROVES_POINT = r"\s*[+-]?((\d*|\d{1,3}([, \xa0]\d{3})+)\.\d+([eE][+-]?\d+)?|\d{1,3}(,\d{3}){2,})\s*"

_ORDINARY = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}


def parse_number(text: str, decimal_mark: str = ".") -> float | None:
    """NaN for the usual ways to say "missing", and None for text that is no number."""
    if decimal_mark == "." and _ORDINARY.fullmatch(text):
        return float(text)
    folded = fold(text).replace("−", "-")
    if folded in MISSING or folded == "none":
        return math.nan
    if _GROUPED[decimal_mark].fullmatch(folded):
        folded = re.sub("[, ']" if decimal_mark == "." else "[. ']", "", folded)
    return plain_number(folded.replace(decimal_mark, "."))


def cell_reader(column: Column, decimal_mark: str = ".") -> Callable[[str], float | None]:
    """What a cell's text is stored as; None if it is text in a number column."""
    if isinstance(column, Category):
        known = {category_key(value): index for index, value in enumerate(column.values)}
        return lambda text: known.get(category_key(text), len(known))

    patterns = [fold(pattern) for pattern in column.missing]

    def read(text: str) -> float | None:
        if any(fnmatch.fnmatchcase(fold(text), pattern) for pattern in patterns):
            return math.nan
        return parse_number(text, decimal_mark)

    return read
