"""A run's progress, and the report at its end."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from covey.display.plain import errors, note, print_json, print_table
from covey_protocol.reports import FleetStatus, RunReport

if TYPE_CHECKING:
    from covey.results import Report


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def standing(run: RunReport) -> str:
    if not run.history:
        return "ε=0"
    last = run.history[-1]
    scores = f"  accuracy {_percent(last.accuracy)}  F1 {_percent(last.f1)}"
    if run.algorithm == "covariance":
        scores = "" if last.auc is None else f"  AUC {last.auc:.3f}"
    if last.hit_rate is not None:
        scores = f"  hit@10 {_percent(last.hit_rate)}"
    return f"ε={max(last.epsilon, run.epsilon_spent):.3f}" + (
        "" if last.accuracy is None else scores
    )


class RunProgress(contextlib.ExitStack):
    """A live bar on a terminal; elsewhere, a line at each tenth of the run and when it waits."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._last_line: object = None

    def show(self, status: FleetStatus) -> None:
        run = status.run
        if run is None:
            return
        text = f"waiting: {run.detail}" if run.state == "waiting" else standing(run)
        if errors.is_terminal:
            if self._bar is None:
                columns = (
                    "Round",
                    MofNCompleteColumn(),
                    BarColumn(24),
                    TextColumn("{task.description}"),
                )
                self._bar = self.enter_context(Progress(*columns, console=errors))
                self._bar.add_task("", total=run.rounds)
            self._bar.update(self._bar.task_ids[0], completed=run.rounds_done, description=text)
        elif (
            run.history
            and (key := (10 * run.rounds_done // run.rounds, run.state)) != self._last_line
        ):
            self._last_line = key
            note(f"Round {run.rounds_done}/{run.rounds}  {text}")


def _scores(report: "Report") -> list[list[str]]:
    tested = f"on {report.test_records:,} test records"
    alarms = _percent(report.false_alarm_rate)
    if report.hit_rate is not None:
        return [
            ["Hit@10", f"{_percent(report.hit_rate)} {tested}, each with one item hidden"],
            ["First place", _percent(report.accuracy)],
            ["Best sellers alone", f"hit@10 {_percent(report.popular_hit_rate)}"],
        ]
    if report.algorithm == "covariance":
        if report.auc is None:
            return [["Flagged", f"{alarms} {tested}, which hold no labelled anomaly to find"]]
        found = _percent(report.class_recall["anomaly"])
        return [
            ["AUC", f"{report.auc:.3f} {tested}"],
            ["Found", f"{found}, at {alarms} false alarms"],
        ]
    recalls = ", ".join(f"{name} {_percent(value)}" for name, value in report.class_recall.items())
    parts = f"precision {_percent(report.precision)}, recall {_percent(report.recall)}"
    return [
        ["Accuracy", f"{_percent(report.accuracy)} {tested}"],
        ["Macro-F1", f"{_percent(report.f1)} ({parts})"],
        ["Class recall", recalls],
        *[["False alarms", alarms]] * (report.false_alarm_rate is not None),
    ]


def _under_gateway(report: "Report") -> list[list[str]]:
    each = report.bytes_up // (report.devices * len(report.history))
    return [
        [
            "Bytes sent",
            f"{decimal(report.bytes_up)} by {report.devices} devices "
            f"({decimal(each)} each a round), {decimal(report.bytes_down)} by the gateway",
        ],
        ["Training", f"{report.rounds} round{'s' * (report.rounds > 1)} in {report.seconds:.1f} s"],
    ]


def _among_peers(report: "Report") -> list[list[str]]:
    exchanges = f"{report.rounds} exchanges in " * (report.rounds > 1)
    sent, received = decimal(report.bytes_up), decimal(report.bytes_down)
    rows = [
        ["Bytes", f"{sent} sent by {report.devices} peers, {received} received"],
        ["Training", f"{exchanges}{report.seconds:.1f} s"],
    ]
    if scores := report.peer_scores:
        spread = f"{_percent(min(scores.values()))} to {_percent(max(scores.values()))}"
        rows.insert(0, ["All peers", f"{spread}; the figures above are {next(iter(scores))}'s"])
    return rows


def show_report(report: "Report", out: Path | None, *, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    rows = [
        *_scores(report),
        ["Privacy spent", f"ε={report.epsilon:.3f} in total for each record (δ={report.delta:g})"],
        *[["Secure sum", "ε holds if at most one device helps the gateway"]] * report.secure_sum,
        *(_among_peers if report.topology == "peers" else _under_gateway)(report),
        *[["Written to", f"{out}: model.tflite, report.json, training.png"]] * (out is not None),
    ]
    print_table(["", ""], rows)
