"""The fleet's status and its models."""

from collections.abc import Iterator

import click

from covey.display.plain import print_json, print_table
from covey.display.runs import standing
from covey.spans import spoken
from covey_models.errors import printable
from covey_protocol.reports import DeviceReport, FleetStatus, ModelInfo, RunReport, ScheduleReport


def _spent(device: DeviceReport) -> str:
    if not device.budget or not device.spent:
        return "-"
    spent = max(spend.epsilon(device.budget.delta) for spend in device.spent.values())
    return f"{spent:.3f} of {device.budget.epsilon:g}"


def _outlook(run: RunReport) -> Iterator[str]:
    if run.validation_records and run.rounds_done:
        yield f"Those scores are exact, on {run.validation_records:,} public validation records."
    if counted := run.evaluation:
        yield (
            f"From the devices' noised counts of about {counted.records:,} training records: "
            f"{counted.summary()}."
        )
    elif run.evaluated:
        yield "The devices' counts were lost in their noise, so the accuracy is not known."
    if run.resting:
        yield f"No records of {', '.join(run.resting)} show, so that is kept as it was learned."
    if forecast := run.forecast:
        line = f"Forecast: {forecast.rounds} more round{'s' * (forecast.rounds != 1)}"
        if forecast.seconds is not None:
            line += f", in about {spoken(max(1, forecast.seconds))}"
        if forecast.affordable_rounds is not None:
            line += f"; a typical device can still pay for {forecast.affordable_rounds:,}"
        yield line + "."


def _next_run(schedule: ScheduleReport) -> str:
    waits = [f"in {spoken(schedule.seconds_left)}"] * (schedule.seconds_left > 0)
    if lacking := schedule.devices_lacking:
        waits.append(f"once {lacking} more {'has' if lacking == 1 else 'have'} fresh records")
    return (
        f"Task {schedule.task} runs every {spoken(schedule.every)} ({schedule.runs} so far). "
        f"Next: {', '.join(waits) or 'once this run has ended'}."
    )


def show_status(status: FleetStatus, *, as_json: bool, devices: bool = True) -> None:
    if as_json:
        print_json(status)
        return
    if run := status.run:
        click.echo(f"Run {run.id} of task {run.task} is {run.state}: {run.detail}.")
        click.echo(
            f"Rounds done: {run.rounds_done} of {run.rounds}. "
            f"Planned: ε={run.epsilon:.3f}. So far: {standing(run)}"
        )
        for line in _outlook(run):
            click.echo(line)
        for suspect in run.suspects:
            click.echo(f"Suspect: {suspect.name} {suspect.explanation}.")
    else:
        click.echo("No run yet; `covey train start` begins one.")
    for schedule in status.schedules:
        click.echo(_next_run(schedule))
    if devices and status.devices:
        click.echo()
        rows = [
            [
                device.name,
                _spent(device),
                ", ".join(str(version or "?") for version in device.models.values()) or "-",
                device.activity + f" (pays {device.share:.0%} of each cost)" * (device.share < 1),
            ]
            for device in status.devices
        ]
        print_table(["Device", "ε spent", "Model", "State"], rows)
        for device in status.devices:
            for problem in device.problems:
                click.echo(f"{device.name}: {printable(problem)}")
    if devices and status.dropped:
        counts = ", ".join(f"{count} {reason}" for reason, count in sorted(status.dropped.items()))
        click.echo(f"\nMessages dropped by gateways: {counts}.")


def show_models(models: list[ModelInfo], *, as_json: bool) -> None:
    if as_json:
        print_json(models)
    elif not models:
        click.echo("No models yet; `covey train start` makes one.")
    else:
        rows = [
            [
                info.version,
                info.task,
                f"{info.epsilon:.3f}",
                _score(info),
                info.alerts,
                _model_state(info),
            ]
            for info in models
        ]
        print_table(["Version", "Task", "Run's ε", "Score", "Alerts", "State"], rows)


def _score(info: ModelInfo) -> str:
    if not info.metrics:
        return "-"
    source = "validation file" if info.metrics.margin is None else "devices' noised counts"
    return f"{info.metrics.summary()} ({source})"


def _model_state(info: ModelInfo) -> str:
    if trial := info.trial:
        shadow = "all" + " others" * bool(trial.live) if trial.shadow is None else ""
        others = [name for name in trial.shadow or () if name not in trial.live]
        places = {"in use on": ", ".join(trial.live), "in shadow on": shadow or ", ".join(others)}
        return "; ".join(f"{mode} {names}" for mode, names in places.items() if names)
    return "in use" if info.current else "" if info.accepted else f"held back: {info.note}"
