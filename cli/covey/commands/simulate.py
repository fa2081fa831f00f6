from pathlib import Path
from typing import Any

import click

from covey.commands import options


@click.command()
@options.task()
@click.option("--data", type=options.FILE, required=True, help="The records to share out.")
@click.option("--devices", type=options.COUNT, default=15, help="How many devices.")
@click.option(
    "--topology",
    type=click.Choice(["gateway", "peers"]),
    default="gateway",
    help="peers learn from each other with no gateway; --rounds then counts exchanges.",
)
@options.experiment
@options.pacing
@options.secure_sum
@click.option("--seed", type=click.IntRange(min=0), help="Repeats a run exactly, noise included.")
@click.option("--out", type=options.FOLDER, required=True, help="For the model, report and plot.")
def simulate(out: Path, as_json: bool, **settings: Any) -> None:
    """Train with a whole fleet inside this process.

    \b
    Example:
      covey simulate --task edge-iiot --data train.csv.gz --test test.csv.gz --out run
    """
    from covey import display, simulation

    out.mkdir(parents=True, exist_ok=True)
    with display.RunProgress() as progress:
        result = simulation.simulate(**settings, progress=progress.show, warn=display.note)
    result.save(out)
    display.show_report(result.report, out, as_json=as_json)
