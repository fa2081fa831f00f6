"""Alerts as they leave the dashboard: in JSON, and in a file for a spreadsheet."""

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from covey_gateway.dashboard.alert_book import AlertBook, Selection, State, Stored
from covey_models.errors import printable
from covey_models.spreadsheet import csv_cell
from covey_protocol.alerts import Details, Severity, open_details

_ROWS_A_CHUNK = 500
_COLUMNS = (
    "id,time,time_confirmed,device,task,class,severity,count,model,shadow,state,"
    "score,hosts,features,note"
)


class AlertView(msgspec.Struct, frozen=True):
    """`details` is None where they stay sealed."""

    id: int
    time: float
    time_confirmed: bool
    received: float
    device: str
    task: str
    kind: str = msgspec.field(name="class")
    severity: Severity
    count: int
    model: int | None
    shadow: bool
    state: State
    details: Details | None


def view(stored: Stored, key: X25519PrivateKey | None) -> AlertView:
    facts: dict[str, Any] = {
        **msgspec.structs.asdict(stored.alert),
        **stored._asdict(),
        "details": open_details(key, stored.alert.details) if key else None,
    }
    return AlertView(**{name: facts[name] for name in AlertView.__struct_fields__})


def _line(alert: AlertView) -> str:
    details = alert.details or Details({}, {}, None, "")
    time = datetime.fromtimestamp(max(0, alert.time), timezone.utc).isoformat(timespec="seconds")
    cells = (
        *(alert.id, time, alert.time_confirmed, alert.device, alert.task, alert.kind),
        *(alert.severity, alert.count, alert.model, alert.shadow, alert.state, details.score),
        " ".join(details.hosts),
        " ".join(f"{name}={'' if v is None else v}" for name, v in details.features.items()),
        details.note,
    )
    return ",".join("" if cell in (None, "") else _cell(cell) for cell in cells) + "\r\n"


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    if not value.isprintable():
        value = printable(value)
    return csv_cell(value)


def as_csv(book: AlertBook, selection: Selection, key: X25519PrivateKey | None) -> Iterator[str]:
    """In pieces, so that memory does not follow the number of alerts."""
    # Without the mark, Excel reads UTF-8 as a local code page.
    yield f"\ufeff{_COLUMNS}\r\n"
    while alerts := book.find(selection, _ROWS_A_CHUNK):
        yield "".join(_line(view(stored, key)) for stored in alerts)
        selection = replace(selection, through=alerts[-1].id - 1)
