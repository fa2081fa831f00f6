"""A basket as it is stored: the numbers of its items' codes, then its weekday.

Numbers come from the codes alone, so a stored basket outlasts any change of catalogue or task.
"""

import re
from collections.abc import Collection, Iterable

import numpy as np

from covey_models.arrays import Doubles
from covey_models.spelling import MISSING, fold
from covey_models.tables.fingerprints import text_as_number

MAX_BASKET_ITEMS = 128
RECORD_WIDTH = MAX_BASKET_ITEMS + 1
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_WHOLE_NUMBER = re.compile(r"([0-9]+)([.,]0+)?")
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d\d")
_GROUPED = re.compile(r"\d{1,3}([,.'\s])\d{3}(\1\d{3}){2,}")
_LONGEST_CODE = 120


def code_problem(code: str) -> str:
    if _ROUNDED.fullmatch(fold(code)):
        return "is a code that a spreadsheet has rounded; export its column as text"
    if _GROUPED.fullmatch(code.strip()):
        return "is a barcode with thousands separators; export its column as text"
    return f"is over {_LONGEST_CODE} characters" if len(code.strip()) > _LONGEST_CODE else ""


def code_key(code: str) -> str:
    """Spreadsheets drop a barcode's leading zeros, and scanners add one to make UPC into EAN."""
    folded = " ".join(fold(code).split())
    if number := _WHOLE_NUMBER.fullmatch(folded):
        return number[1].lstrip("0") or "0"
    return "" if folded in MISSING else folded


def code_number(code: str) -> float:
    return text_as_number(code_key(code))


def basket_record(
    numbers: Iterable[float], weekday: int | None, first: Collection[float] = ()
) -> Doubles:
    """It keeps neither order nor quantities. Of too many items, those in `first` are kept."""
    kept = sorted(set(numbers))
    if len(kept) > MAX_BASKET_ITEMS:
        kept = sorted(sorted(kept, key=lambda number: number not in first)[:MAX_BASKET_ITEMS])
    record = np.full(RECORD_WIDTH, np.nan)
    record[: len(kept)] = kept
    record[-1] = np.nan if weekday is None else weekday
    return record
