"""Printing for people. Results go to standard output; notes and progress to standard error."""

from covey.display.fleet import show_models, show_status
from covey.display.plain import follow, note, print_json, print_table, table_text, working
from covey.display.runs import RunProgress, show_report

__all__ = [
    "RunProgress",
    "follow",
    "note",
    "print_json",
    "print_table",
    "show_models",
    "show_report",
    "show_status",
    "table_text",
    "working",
]
