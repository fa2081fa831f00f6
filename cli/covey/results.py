"""What a simulation or a demo leaves in its folder: the model, a report and a plot."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from covey_models.files import write_durably
from covey_models.model import Model
from covey_models.model_file import save_model
from covey_models.tasks.loading import task_to_toml
from covey_protocol.reports import RoundReport


class Report(msgspec.Struct, frozen=True):
    """`report.json`. Scores are fractions, on the test records; docs/api.md has each field."""

    format: Literal[1]
    task: str
    algorithm: str
    mechanism: str
    devices: int
    split: str
    seed: int | None
    rounds: int
    parameters: int
    training_records: int
    test_records: int
    accuracy: float
    precision: float
    recall: float
    f1: float
    class_recall: dict[str, float | None]
    false_alarm_rate: float | None
    auc: float | None
    hit_rate: float | None
    popular_hit_rate: float | None
    epsilon: float
    delta: float
    secure_sum: bool
    bytes_up: int
    bytes_down: int
    seconds: float
    history: list[RoundReport]
    topology: Literal["gateway", "peers"] = "gateway"
    peer_scores: dict[str, float] = {}


def export_model(model: Model, folder: Path) -> None:
    save_model(model, folder)
    # A copy to read, named so as not to replace the task file that a user keeps here.
    write_durably(folder / "model-task.toml", task_to_toml(model.task).encode())


@dataclass(frozen=True)
class Result:
    model: Model
    report: Report

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        export_model(self.model, folder)
        content = msgspec.json.format(msgspec.json.encode(self.report))
        write_durably(folder / "report.json", content + b"\n")
        write_durably(folder / "training.png", _plot(self.report))


def _plot(report: Report) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(7.5, 5.5))
    quality, privacy = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    figure.subplots_adjust(left=0.11, right=0.97, top=0.92, bottom=0.1, hspace=0.1)
    scored = [row for row in report.history if row.accuracy is not None]
    lines = {"accuracy": "Accuracy", "f1": "Macro-F1"} if report.auc is None else {"auc": "AUC"}
    lines = lines if report.hit_rate is None else {"hit_rate": "Hit@10"}
    for name, label in lines.items():
        quality.plot(
            [row.round for row in scored],
            [getattr(row, name) for row in scored],
            marker=".",
            label=f"{label}, final {getattr(report, name):.1%}",
        )
    quality.yaxis.set_major_formatter(PercentFormatter(1))
    quality.set_ylabel("On test records")
    quality.legend(loc="lower right", frameon=False)
    who, step = ("peers", "Exchange") if report.topology == "peers" else ("devices", "Round")
    quality.set_title(
        f"{report.task}: {report.devices} {who}, {report.algorithm}, {report.mechanism} noise"
    )
    rounds, spent = zip(*((row.round, row.epsilon) for row in report.history), strict=True)
    privacy.plot(rounds, spent, marker=".", color="tab:green")
    privacy.set(xlabel=step, ylabel=f"ε spent (δ={report.delta:g})", ylim=(0, 1.1 * report.epsilon))
    privacy.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in (quality, privacy):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
