import sys
from pathlib import Path

import click

from covey.commands import options


@click.command()
@click.option(
    "--model",
    type=options.PATH,
    required=True,
    help="A model's folder, or `network` for the starter.",
)
@click.option("--normal", type=options.FILE, help="Records that set an anomaly model's threshold.")
@click.option(
    "--false-alarm-rate",
    type=float,
    help="The share of those that may exceed it.  [default: 0.001]",
)
@click.argument("file", type=options.FILE)
def detect(model: Path, normal: Path | None, false_alarm_rate: float | None, file: Path) -> None:
    """Judge every record of FILE, in order, as CSV.

    FILE is a table, a packet capture or a flight log. The score is a classifier's probability for
    its prediction, or how anomalous the record is, from 0 to 1.

    \b
    Example:
      covey detect --model network traffic.pcap > verdicts.csv
    """
    from covey.detection import Detector
    from covey_models.subspace import FALSE_ALARM_RATE

    if false_alarm_rate is not None and not normal:
        raise click.UsageError("--false-alarm-rate needs --normal, the records to measure it on.")
    detector = Detector(model, warn=lambda text: click.echo(f"covey: {text}", err=True))
    if normal:
        detector.calibrate(
            normal, FALSE_ALARM_RATE if false_alarm_rate is None else false_alarm_rate
        )
    batches = detector.batches(file)
    next(batches, detector.detect([])).write_csv(sys.stdout.buffer)
    for batch in batches:
        batch.write_csv(sys.stdout.buffer, header=False)
