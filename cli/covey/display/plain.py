"""Notes, tables and JSON."""

import contextlib
from collections.abc import Iterable, Sequence

import click
import msgspec
from rich.console import Console
from rich.table import Table

from covey_models.errors import printable

errors = Console(stderr=True, markup=False, highlight=False, emoji=False)


def note(text: str) -> None:
    errors.print(text, soft_wrap=True)


def working(text: str) -> contextlib.AbstractContextManager[object]:
    from rich.text import Text

    return errors.status(Text(text)) if errors.is_terminal else contextlib.nullcontext()


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    click.echo(table_text(headings, rows))


def table_text(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    table = Table(*headings, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    # A pipe has no width, and a wrapped line is hard to grep.
    console.width = console.width if console.is_terminal else 1000
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def follow(screens: Iterable[str]) -> None:
    """On a terminal each takes the place of the last; elsewhere they are printed in turn."""
    from rich.live import Live
    from rich.text import Text

    console = Console()
    if not console.is_terminal:
        for screen in screens:
            click.echo(screen + "\n")
        return
    with Live(console=console, auto_refresh=False) as live:
        for screen in screens:
            live.update(Text.from_ansi(screen, no_wrap=True), refresh=True)
