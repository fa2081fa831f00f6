"""Drafts a task from a sample. Ranges, knots and categories of the sample become public."""

import ipaddress
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covey_models.arrays import Doubles
from covey_models.errors import CoveyError, shorten
from covey_models.spelling import category_key, column_key, label_key
from covey_models.tables.cells import parse_number
from covey_models.tables.layout import Layout, NoHeaderError, find_layout
from covey_models.tables.reader import locate
from covey_models.tables.table import Table, number_shortcut
from covey_models.tasks.encoder import warp
from covey_models.tasks.loading import built_in_names, revalidate
from covey_models.tasks.schema import MAX_CLASSES, Category, Column, Label, Network, Number, Task

_BINS = 8
# Noise leaves an anomaly detector few directions, which coarse bins make the most of.
_ANOMALY_BINS = 2
_MAX_VALUES = 64
_HIDDEN = (8,)
_NORMAL_NAMES = ("normal", "benign", "clean", "ok", "false", "no", "0")
_IDENTIFIER = re.compile(r"(.*[_.])?(id|uid|index|ts|time|timestamp)|unnamed.*")
_MAC = re.compile(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}")
_DATE_NAME = re.compile(r"(.*[_.])?(date|datetime|timestamp)")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_TIME = re.compile(
    rf"\b((\d{{4}}|\d\d?)[-/.]\d\d?[-/.]\d{{2,4}}\b|\d\d?:\d\d|\d\d?\W+{_MONTH}\W+\d|{_MONTH} \d)"
)


@dataclass(frozen=True)
class Draft:
    task: Task
    notes: list[str]


class _LeftOutError(Exception):
    """The column is of no use, for the reason given."""


def draft_task(
    sample: Path,
    label: str | None,
    *,
    drop: Sequence[str] = (),
    header: Sequence[str] = (),
    anomaly: bool = False,
    normal: str | None = None,
) -> Draft:
    """`header` names the columns of a file that has none; or `label` can be a position.

    With no label, the task finds anomalies, and the whole sample counts as normal.
    """
    anomaly = anomaly or not label
    layout, label = _find_table(sample, label, drop, header)
    dropped = locate(layout, [*filter(None, [label]), *drop])
    table = Table(layout)
    if not table.rows:
        raise CoveyError(f"{sample} has a header but no rows")
    classes, labels, rows = None, np.zeros(table.rows), np.ones(table.rows, np.bool_)
    if label:
        classes, labels = _draft_label(table, dropped[0], normal, anomaly)
        rows = labels == 0 if anomaly else rows
    kept = [at for at, name in enumerate(layout.names) if name and at not in dropped]
    locate(layout, [layout.names[at] for at in kept])
    numeric = [at for at in kept if _mostly_numbers(table.counts(at))]
    mark = table.decimal_mark(numeric)
    columns: list[Column] = []
    notes: list[str] = []
    for at in kept:
        name = layout.names[at]
        try:
            if _DATE_NAME.fullmatch(column_key(name)):
                raise _LeftOutError("it holds dates or times")
            if at in numeric:
                values = table.convert(
                    at,
                    lambda text: parse_number(text, mark),
                    "is not a number, unlike most of its column; correct it, or --drop the column",
                    number_shortcut(f"c{at}", mark),
                )
                columns.append(_draft_number(name, values[rows], anomaly))
            else:
                category, values = _draft_category(table, at, anomaly)
                columns.append(category)
        except _LeftOutError as reason:
            notes.append(f"Left out {name!r}: {reason}.")
        else:
            if _gives_away(values, labels):
                notes.append(f"{name!r} alone gives the label away; --drop it if it is no input.")
    if not columns:
        raise CoveyError(f"{sample} has no column to learn from. {' '.join(notes)}")
    try:
        task = Task(
            1,
            name_after(sample),
            "anomaly" if anomaly else "classify",
            classes,
            tuple(columns),
            header=layout.names if header or layout.headless else (),
            model=Network() if anomaly else Network(_HIDDEN),
        )
    except ValueError as error:
        raise CoveyError(f"{sample} makes too large a task: {error}; --drop columns") from None
    return Draft(revalidate(task), notes)


def name_after(sample: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", sample.name.split(".")[0].lower())[:48].strip("-") or "task"
    # Under a built-in name, it would train on that source's records and replace its model.
    return name + "-table" * (name in built_in_names())


def _find_table(
    sample: Path, label: str | None, drop: Sequence[str], header: Sequence[str]
) -> tuple[Layout, str | None]:
    if header:
        return find_layout(sample, header, header), label
    if not label:
        return find_layout(sample, drop, any_header=True), None
    try:
        layout = find_layout(sample, [label])
    except NoHeaderError as error:
        if not label.isdecimal():
            raise CoveyError(
                f"{error}. If it has no header, give --header, or the label's position as --label"
            ) from None
    else:
        # A number is a position, unless the header itself counts the columns, as pandas' does.
        if not label.isdecimal() or layout.names == tuple(map(str, range(len(layout.names)))):
            return layout, label
    return find_layout(sample, ()), f"column{int(label)}"


def _draft_label(table: Table, at: int, normal: str | None, anomaly: bool) -> tuple[Label, Doubles]:
    name = table.layout.names[at]
    spellings: dict[str, str] = {}
    for text, _ in sorted(table.counts(at), key=lambda pair: -pair[1]):
        key = label_key(text)
        is_number = parse_number(key) is not None
        spellings.setdefault(key, key if is_number else text.strip().removesuffix("."))
    spellings.pop("", None)
    if not 2 - anomaly <= len(spellings) <= MAX_CLASSES:
        raise CoveyError(
            f"column {name!r} has {len(spellings):,} distinct values; "
            f"a label needs between 2 and {MAX_CLASSES}"
        )
    keys = sorted(spellings)
    guesses = [key for key in _NORMAL_NAMES if key != "0" or len(keys) <= 2]
    normal_key = next((k for k in ([label_key(normal)] if normal else guesses) if k in keys), None)
    if normal_key is None and (normal or anomaly):
        raise CoveyError(
            f"say which value of column {name!r} is normal, with --normal: it has "
            + ", ".join(shorten(spellings[key]) for key in keys[:8])
        )
    order = {key: int(key != normal_key) if anomaly else n for n, key in enumerate(keys)}
    labels = table.convert(at, lambda text: order.get(label_key(text)), "is an empty label")
    classes = {spellings[key]: () for key in keys if key == normal_key or not anomaly}
    return Label(name, dict(classes), spellings.get(normal_key or "")), labels


def _mostly_numbers(counts: list[tuple[str, int]]) -> bool:
    """A few distinct numbers beside text, such as 0, 1 and "many", are categories."""
    sample = counts[:: max(1, len(counts) // 2000)]
    numbers = texts = distinct = 0
    for text, count in sample:
        value = parse_number(text, ".")
        value = parse_number(text, ",") if value is None else value
        if value is None:
            texts += count
        elif not np.isnan(value):
            numbers, distinct = numbers + count, distinct + 1
    return not texts or (distinct > 2 and numbers > texts * (9 if distinct > 10 else 99))


def _rounded(value: float, resolution: float) -> float:
    """Short enough to read, and not exactly any one record's value."""
    return round(float(value), 1 - int(np.floor(np.log10(resolution)))) + 0.0


def _skew(values: Doubles) -> float:
    if not (spread := values.std()):
        return 0.0
    # NumPy's power function takes about ten times as long as these products.
    standard = (values - values.mean()) / spread
    return abs(float((standard * standard * standard).mean()))


def _draft_number(name: str, column: Doubles, anomaly: bool) -> Number:
    values = column[np.abs(column) < 1e100]
    distinct = np.unique(values)
    if anomaly and len(distinct) == 1:
        # That it never changes is just what makes a change an anomaly.
        return Number(name, exact=(float(distinct[0]),))
    if len(distinct) < 2:
        raise _LeftOutError("it never changes")
    rises = np.diff(values)
    if len(values) > 20 and (
        (rises == 1).all() or (_IDENTIFIER.fullmatch(column_key(name)) and _rising(rises, values))
    ):
        raise _LeftOutError("it numbers or times the rows")
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = distinct[0], distinct[-1]
    values = values.clip(low, high)
    inner = values[(values > low) & (values < high)]
    bins = _ANOMALY_BINS if anomaly else _BINS
    fractions = np.arange(1, bins) / bins
    cuts = np.quantile(inner, fractions, method="nearest") if len(inner) else []
    points = np.unique([low, *cuts, high])
    gaps = np.diff(points)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    knots = tuple(_rounded(point, gap) for point, gap in zip(points, nearest, strict=True))
    log = _skew(values) > 2 and _skew(warp(values, True)) < 0.7 * _skew(values)
    if anomaly:
        # Knots beyond the usual values give the unusual ones inputs of their own.
        reach = (knots[-1] - knots[0]) / 2
        knots = (_rounded(knots[0] - reach, reach), *knots, _rounded(knots[-1] + reach, reach))
        return Number(name, (knots[0], knots[-1]), log, knots=knots)
    warped = warp(values, log)
    spread = float(warped.std()) or float(high - low)
    return Number(
        name,
        (knots[0], knots[-1]),
        log,
        _rounded(float(warped.mean()), spread),
        _rounded(spread, spread),
        knots=knots if len(knots) > 2 else (),
    )


def _rising(rises: Doubles, values: Doubles) -> bool:
    """Mostly increasing and seldom repeated, as a clock or a counter is."""
    return bool((rises > 0).mean() > 0.8 and len(np.unique(values)) > 0.9 * len(values))


def _is_address(key: str) -> bool:
    try:
        ipaddress.ip_address(key)
    except ValueError:
        return bool(_MAC.fullmatch(key))
    return True


def _draft_category(table: Table, at: int, anomaly: bool) -> tuple[Category, Doubles]:
    counts: Counter[str] = Counter()
    for text, count in table.counts(at):
        counts[category_key(text)] += count
    if len(counts) < 2 and not anomaly:
        raise _LeftOutError("it never changes")
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:_MAX_VALUES]
    if 2 * sum(map(_is_address, commonest)) >= len(commonest):
        raise _LeftOutError("it holds addresses, which training records never do")
    if 2 * sum(bool(_DATE_OR_TIME.search(key)) for key in commonest) > len(commonest):
        raise _LeftOutError("it holds dates or times")
    # A rare value teaches nothing under noise, and may name somebody.
    enough = max(2, table.rows // 5000)
    values = sorted(key for key in commonest if counts[key] >= enough and len(key) <= 256)
    if sum(counts[key] for key in values) < table.rows / 5:
        text = next((key for key in commonest if parse_number(key) is None), commonest[0])
        raise _LeftOutError(f"it holds text that seldom repeats, such as {shorten(text)}")
    order = {key: index for index, key in enumerate(counts)}
    codes = table.convert(at, lambda text: order[category_key(text)])
    return Category(table.layout.names[at], tuple(values)), codes


def _gives_away(values: Doubles, labels: Doubles) -> bool:
    """Whether a column with few values fixes the label in nearly every row."""
    distinct, codes = np.unique(values, return_inverse=True)
    if 20 * len(distinct) > len(values) or len(distinct) > 1000:
        return False
    together = np.zeros((len(distinct), int(labels.max()) + 1))
    np.add.at(together, (codes, labels.astype(np.int64)), 1)
    mistakes = len(values) - together.max(axis=1).sum()
    return bool(mistakes < 0.002 * (len(values) - together.sum(axis=0).max()))
