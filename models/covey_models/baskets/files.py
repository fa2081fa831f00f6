"""Reads baskets from invoice lines, or from a file with one basket on each line."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from covey_models.baskets.columns import usual_layout
from covey_models.baskets.record import (
    RECORD_WIDTH,
    basket_record,
    code_key,
    code_problem,
)
from covey_models.baskets.weekdays import weekday_reader
from covey_models.errors import CoveyError, shorten
from covey_models.records import Records
from covey_models.spelling import MISSING, fold
from covey_models.tables.cells import parse_number
from covey_models.tables.fingerprints import Fingerprints, fingerprint_rows, text_as_number
from covey_models.tables.layout import SEPARATORS, Layout, find_layout, first_lines, is_gzipped
from covey_models.tables.reader import locate
from covey_models.tables.table import Table
from covey_models.tasks.schema import Baskets, InvoiceColumns

MAX_BASKETS = 500_000
_NOTES = ("#", "sep=")
_NO_DATE = "is no date, or its day and month cannot be told apart; write dates as 2026-12-31"


@dataclass(frozen=True)
class Purchase:
    """`invoice` and `items` are `code_key`s. A basket on a line of its own has no invoice."""

    invoice: str
    items: frozenset[str]
    weekday: int | None = None


def read_purchases(path: Path, columns: InvoiceColumns | None) -> list[Purchase]:
    found = _from_invoices(path, columns) if columns else _from_lines(path)
    purchases = list(islice(found, MAX_BASKETS + 1))
    if len(purchases) > MAX_BASKETS:
        raise CoveyError(f"{path} has more than {MAX_BASKETS:,} baskets; split it")
    if not purchases:
        raise CoveyError(f"{path} holds no basket")
    return purchases


def read_baskets(path: Path, baskets: Baskets) -> tuple[Records, Fingerprints]:
    """A record for each basket, and a fingerprint of its invoice and all of its items."""
    purchases, number = read_purchases(path, baskets.columns), functools.cache(text_as_number)
    values, covered = np.empty((len(purchases), RECORD_WIDTH)), baskets.entry_by_number
    for row, purchase in zip(values, purchases, strict=True):
        row[:] = basket_record(map(number, purchase.items), purchase.weekday, covered)
    if not any(number(item) in covered for purchase in purchases for item in purchase.items):
        raise CoveyError(
            f"{path} has none of the task's items, only such as "
            f"{shorten(min(purchases[0].items))}; `covey task init` drafts a task for it"
        )
    wholes = [text_as_number("\n".join([p.invoice, *sorted(p.items)])) for p in purchases]
    fingerprints = fingerprint_rows([("basket", np.array(wholes))], len(wholes))
    return Records(values.T, np.zeros(len(values), np.int64)), fingerprints


def _codes(table: Table, at: int) -> list[str]:
    places: dict[str, int] = {}
    for text, _ in table.counts(at):
        if problem := code_problem(text):
            table.reject(at, f"c{at} = $text", problem, text=text)
    found = table.convert(at, lambda text: places.setdefault(code_key(text), len(places)))
    keys: list[str] = np.array([*places], object)[found.astype(np.intp)].tolist()
    return keys


def _quantity(text: str, decimal_mark: str) -> float | None:
    """Accounts write a return as (2) or 2-."""
    return parse_number(re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text.strip()), decimal_mark)


def _from_invoices(path: Path, columns: InvoiceColumns) -> Iterator[Purchase]:
    """What was taken back on the same invoice is not in the basket; a credit note is no basket."""
    wanted = [columns.basket, columns.item, *filter(None, [columns.quantity, columns.date])]
    layout = find_layout(path, wanted)
    at = dict(zip(wanted, locate(layout, wanted), strict=True))
    table = Table(layout, sorted(set(at.values())))
    invoices, items = _codes(table, at[columns.basket]), _codes(table, at[columns.item])
    amounts, days = np.ones(table.rows), np.full(table.rows, math.nan)
    if columns.quantity:
        mark = table.decimal_mark([at[columns.quantity]])
        read = functools.partial(_quantity, decimal_mark=mark)
        amounts = np.nan_to_num(table.convert(at[columns.quantity], read, "is no number"), nan=1)
    if columns.date:
        day_of = weekday_reader(text for text, _ in table.counts(at[columns.date]))
        days = table.convert(
            at[columns.date], lambda t: math.nan if fold(t) in MISSING else day_of(t), _NO_DATE
        )
    bought: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    weekdays: dict[str, int] = {}
    rows = zip(invoices, items, amounts.tolist(), days.tolist(), strict=True)
    for row, (invoice, item, amount, day) in enumerate(rows):
        if item and not invoice:
            table.reject_row(row, f"it has an item but no {columns.basket!r}")
        if item:
            bought[invoice][item] += amount
            if not math.isnan(day):
                weekdays[invoice] = min(int(day), weekdays.get(invoice, 7))
    for invoice, net in sorted(bought.items()):
        if kept := frozenset(item for item, amount in net.items() if amount > 0):
            yield Purchase(invoice, kept, weekdays.get(invoice))


def _is_codes(line: str) -> bool:
    return all(re.search(r"\d", word) for word in re.findall(rf'[^\s"{SEPARATORS}]+', line))


def _title(lines: dict[int, str]) -> int:
    """The number of the line with the file's title, or 0.

    A title is a phrase that comes first and never again. Since that may also be a rare item bought
    alone, all the rest must be codes, or the file's only empty row must follow it.
    """
    texts = {number: line.strip(f'{SEPARATORS}" \r\n') for number, line in lines.items()}
    filled = [number for number, text in texts.items() if text]
    if len(filled) < 2:
        return 0
    phrase, rest = texts[filled[0]], [texts[number] for number in filled[1:]]
    cells, *others = (set(map(fold, re.split(f'["{SEPARATORS}]+', t))) for t in [phrase, *rest])
    if " " not in phrase or _is_codes(phrase) or not all(map(cells.isdisjoint, others)):
        return 0
    gaps = [later for earlier, later in pairwise(filled) if later > earlier + 1]
    apart = gaps == filled[1:2] and len(rest) > 1 and len(cells) == 1
    return filled[0] if apart or all(map(_is_codes, rest)) else 0


def _from_lines(path: Path) -> Iterator[Purchase]:
    if usual_layout(path, "basket", "item"):
        raise CoveyError(
            f"{path} has invoice lines, not a basket on each line; "
            "draft its task with --basket and --item"
        )
    gzipped, key = is_gzipped(path), functools.cache(code_key)
    first = enumerate(first_lines(path, gzipped), 1)
    numbered = {number: line for number, line in first if not line.startswith(_NOTES)}
    title = _title(numbered)
    head = [line for number, line in numbered.items() if number > title]
    uses = Counter({mark: sum(mark in line for line in head) for mark in SEPARATORS})
    [(separator, lines)] = uses.most_common(1)
    # Spaces part codes, but not the words of a name.
    if not lines and all(map(_is_codes, head)):
        separator = " "
    for line, cells in Layout(path, gzipped, separator, (), 0).rows():
        is_note = line <= title or cells[0].startswith(_NOTES)
        if not is_note and (items := frozenset(map(key, cells)) - {""}):
            for item in items:
                if problem := code_problem(item):
                    raise CoveyError(f"{path}, row {line}: {shorten(item)} {problem}")
            yield Purchase("", items)
