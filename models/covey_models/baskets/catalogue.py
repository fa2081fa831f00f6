"""A store's catalogue: each barcode's name and category, and whether it may be suggested."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from covey_models.baskets.columns import usual_column, usual_layout
from covey_models.baskets.record import code_key, code_problem
from covey_models.errors import CoveyError, shorten
from covey_models.spelling import MISSING, fold
from covey_models.tables.layout import Layout, check_gzip
from covey_models.tasks.schema import MAX_CATALOGUE

_MAX_BYTES = 16 << 20
_LONGEST_NAME = 120
_FLAGS = dict.fromkeys(["yes", "y", "true", "1", "x", "blocked"], True)
_FLAGS |= dict.fromkeys(["no", "n", "false", "0", *MISSING], False)


class Product(NamedTuple):
    code: str
    name: str
    category: str = ""
    blocked: bool = False


# By `code_key`.
Catalogue = dict[str, Product]


def read_catalogue(path: Path) -> Catalogue:
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise CoveyError(f"{path} is larger than the limit of {_MAX_BYTES:,} bytes")
    if not (layout := usual_layout(path, "item", "name")):
        raise CoveyError(f"{path} needs a header with the columns `barcode` and `name`")
    check_gzip(layout, _MAX_BYTES)
    catalogue: Catalogue = {}
    for key, product in _products(layout, usual_column(layout.names, "item") or ""):
        # Listed twice, as two sizes of one barcode may be, it is blocked if either says so.
        if product.blocked or key not in catalogue:
            catalogue[key] = product
        if len(catalogue) > MAX_CATALOGUE:
            raise CoveyError(f"{path} has more than {MAX_CATALOGUE:,} items")
    if not catalogue:
        raise CoveyError(f"{path} has a header but no items")
    return catalogue


def catalogue_within(invoices: Layout, item_column: str) -> Catalogue:
    """Invoice lines describe an item many times, and not always alike: the commonest way counts."""
    seen: dict[str, Counter[Product]] = defaultdict(Counter)
    for key, product in _products(invoices, item_column):
        seen[key][product] += 1
    return {key: ways.most_common(1)[0][0] for key, ways in seen.items()}


def _tidy(text: str) -> str:
    printable = re.sub(r"[\0-\x1f\x7f-\x9f]", " ", text)
    return "" if fold(text) in MISSING else " ".join(printable.split())[:_LONGEST_NAME]


def _products(layout: Layout, item_column: str) -> Iterator[tuple[str, Product]]:
    others = (usual_column(layout.names, role) for role in ("name", "category", "blocked"))
    places = [layout.names.index(name) if name else -1 for name in (item_column, *others)]

    @functools.cache
    def read(code: str, name: str, category: str, blocked: str) -> tuple[str, Product]:
        if problem := code_problem(code):
            raise ValueError(f"{shorten(code)} {problem}")
        if fold(blocked) not in _FLAGS:
            raise ValueError(f"`blocked` is yes or no, not {shorten(blocked)}")
        flag = _FLAGS[fold(blocked)]
        return code_key(code), Product(_tidy(code), _tidy(name), _tidy(category), flag)

    for line, cells in islice(layout.rows(), layout.rows_before_data, None):
        try:
            if cells[0].startswith("#") and len(cells) < len(layout.names):
                continue
            if any(cell.strip() for cell in cells[len(layout.names) :]):
                raise ValueError(f"too many cells; look for an unquoted {layout.separator!r}")
            key, product = read(*(cells[at] if 0 <= at < len(cells) else "" for at in places))
        except ValueError as error:
            raise CoveyError(f"{layout.path}, row {line}: {error}") from None
        if key:
            yield key, product
