from pathlib import Path
from typing import Any

import click

from covey.commands import options
from covey_models.errors import CoveyError


@click.group()
def train() -> None:
    """Start, watch and stop training, from the operator's workstation.

    \b
    Example:
      covey train start --task edge-iiot
    """


@train.command()
@options.fleet
@options.task()
@click.option("--epsilon", type=float, help="ε for this run.  [default: half the budget left]")
@options.recipe
@options.secure_sum
@options.pacing
@click.option("--min-devices", type=options.COUNT, help="The quorum.  [default: a majority]")
@click.option("--deadline", default=30.0, help="Seconds that a round waits for slow devices.")
@click.option("--sample", type=options.COUNT, help="Ask only this many devices a round.")
@click.option(
    "--selection",
    type=click.Choice(["random", "merit"]),
    default="random",
    help="merit prefers more records, more budget and an unstrained board.",
)
@click.option("--patient", is_flag=True, help="For devices that are seldom online together.")
@click.option("--every", metavar="SPAN", help="Repeat on fresh records, such as every 3d.")
@click.option(
    "--sensitivity",
    multiple=True,
    metavar="GATEWAY=N",
    help="That region's devices spend about 1/N of the run's ε.",
)
@click.option(
    "--evaluate/--no-evaluate",
    default=None,
    help="Estimate accuracy from the devices' noised counts.  [default: with no --validation]",
)
@click.option("--validation", type=options.FILE, help="Public records that judge the new model.")
@click.option("--fresh", is_flag=True, help="Do not build on the task's current model.")
@click.option("--hold", is_flag=True, help="Leave the new model for `covey model promote`.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--wait", is_flag=True, help="Show progress until the run ends.")
@options.as_json
def start(fleet: Path, task: str, yes: bool, wait: bool, as_json: bool, **choices: Any) -> None:
    """Show what a run will spend, ask, and start it.

    \b
    Example:
      covey train start --task edge-iiot --validation public.csv --wait
    """
    from covey import display
    from covey.proposal import propose
    from covey.remote import connect
    from covey_models.tasks.loading import load_task

    chosen = load_task(task)
    with connect(fleet) as operator:
        proposal = propose(chosen, operator.status(), **choices)
        for line in proposal.explanation:
            display.note(line)
        if not yes and not options.confirmed("Spent privacy never comes back. Start?"):
            raise CoveyError("not started, and nothing was spent; --yes starts without asking")
        status = operator.start(proposal.order)
        if wait:
            with display.RunProgress() as progress:
                status = operator.follow(progress.show)
    display.show_status(status, as_json=as_json, devices=wait)


@train.command()
@options.fleet
@options.as_json
def stop(fleet: Path, as_json: bool) -> None:
    """End the run. What it has learned is kept as a model, but devices do not switch to it.

    A scheduled run takes its schedule with it. Between runs, this ends every schedule.

    \b
    Example:
      covey train stop
    """
    from covey import display
    from covey.remote import connect

    with connect(fleet) as operator:
        before = {schedule.task for schedule in operator.status().schedules}
        status = operator.stop()
    for task in sorted(before - {schedule.task for schedule in status.schedules}):
        display.note(f"The schedule of task {task} has ended.")
    display.show_status(status, as_json=as_json, devices=False)


@train.command()
@options.fleet
@options.as_json
def status(fleet: Path, as_json: bool) -> None:
    """Show the run, and what each device is doing or waiting for.

    \b
    Example:
      covey train status --json
    """
    from covey import display
    from covey.remote import connect

    with connect(fleet) as operator:
        display.show_status(operator.status(), as_json=as_json)
