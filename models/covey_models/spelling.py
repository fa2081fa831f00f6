"""When two spellings of a name, a number or a category are the same thing."""

import re
import unicodedata

MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "(empty)"})

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?")
_HEX = re.compile(r"0x[0-9a-f]{1,16}")


def fold(text: str) -> str:
    """Drop letter case, outer spaces and Unicode's several ways to write one letter."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", fold(name))


def plain_number(folded: str) -> float | None:
    """A decimal or hexadecimal number with no grouping, or None."""
    if _NUMBER.fullmatch(folded):
        return float(folded)
    return float(int(folded, 16)) if _HEX.fullmatch(folded) else None


def label_key(text: str) -> str:
    """`0`, `0.0` and `0x00` are one value: which of them a file uses can leak its label."""
    folded = fold(text).removesuffix(".")
    number = plain_number(re.sub(r"^([+-]?\d+),(\d{1,2})$", r"\1.\2", folded))
    return folded if number is None else repr(number + 0.0).removesuffix(".0")


def category_key(text: str) -> str:
    return "" if fold(text) in MISSING else label_key(text)
