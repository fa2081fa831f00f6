"""Alerts as the operator reads them, with what the alert key opens."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path

import click
import msgspec

from covey import display
from covey.moments import local_time
from covey.remote import Operator
from covey_models.errors import CoveyError, printable
from covey_models.spreadsheet import csv_cell
from covey_protocol.alerts import Details, Evidence, Severity, open_details, open_evidence
from covey_protocol.errands import FetchEvidence
from covey_protocol.membership import parse_sealing_key
from covey_protocol.reports import AlertEntry
from covey_protocol.workstation import vault


class OpenedAlert(msgspec.Struct, frozen=True):
    """`details` is None if they are damaged, or were not sealed for this fleet's alert key."""

    id: int
    time: datetime
    time_confirmed: bool
    device: str
    task: str
    kind: str = msgspec.field(name="class")
    severity: Severity
    count: int
    model: int | None
    shadow: bool
    details: Details | None


class AlertReader:
    def __init__(self, fleet: Path, passphrase: Callable[[], str]) -> None:
        path = vault.authority_key(fleet).with_name(vault.ALERT_KEY)
        self._key = parse_sealing_key(vault.read_secret(path, passphrase), path)

    def open(self, entry: AlertEntry) -> OpenedAlert:
        alert, details = entry.alert, open_details(self._key, entry.alert.details)
        time = datetime.fromtimestamp(max(0, alert.time), timezone.utc)
        facts = (alert.task, alert.kind, alert.severity, alert.count, alert.model, alert.shadow)
        return OpenedAlert(entry.id, time, alert.time_confirmed, entry.device, *facts, details)

    def evidence_csv(self, operator: Operator, id: int) -> str:
        entry = operator.alert(id)
        request = FetchEvidence(entry.queue, entry.alert.number)
        receipt = operator.ask_devices(request, [entry.device])[entry.device]
        try:
            if not receipt or receipt.error:
                raise ValueError(receipt.error if receipt else "it is out of reach, or armed")
            return evidence_text(open_evidence(self._key, receipt.evidence))
        except ValueError as error:
            cause = printable(str(error))
            raise CoveyError(f"no evidence for alert {id} from {entry.device}: {cause}") from None


def evidence_text(evidence: Evidence) -> str:
    table: list[Sequence[object]] = [evidence.columns, *evidence.rows]
    return "\n".join(",".join(map(_cell, row)) for row in table)


def _cell(value: object) -> str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return "" if value is None else csv_cell(printable(text))


def summary(details: Details | None) -> str:
    if details is None:
        return "(damaged, or not for this alert key)"
    features = (
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value or 'missing'}"
        for name, value in details.features.items()
    )
    hosts = "from " + ", ".join(list(details.hosts)[:2]) if details.hosts else ""
    return "; ".join(filter(None, [hosts, details.note or " ".join(features)]))


def show_alerts(alerts: list[OpenedAlert], *, as_json: bool) -> None:
    if as_json:
        display.print_json(alerts)
    elif not alerts:
        click.echo("No alerts.")
    else:
        rows = [
            [
                alert.id,
                local_time(alert.time.timestamp()) + "?" * (not alert.time_confirmed),
                alert.device,
                alert.kind + f" (shadow of model {alert.model})" * alert.shadow,
                alert.severity,
                alert.count,
                summary(alert.details),
            ]
            for alert in alerts
        ]
        display.print_table(["Id", "Time", "Device", "Class", "Severity", "Count", "Why"], rows)
