from pathlib import Path
from threading import Event

import click

from covey.commands import options
from covey.commands.services import run_until_stopped

_folder = options.member_folder("device")


@click.group()
def device() -> None:
    """Run the agent on a board, and look after its records.

    \b
    Example:
      covey device budget --dir /var/lib/covey
    """


def _run_agent(folder: Path, stop: Event) -> None:
    """Imports once garbage is being collected again, which keeps the agent's peak down."""
    from covey_device.service import run_device

    run_device(folder, stop)


@device.command()
@_folder
def run(folder: Path) -> None:
    """Sense, detect, alert and take part in training, until stopped.

    \b
    Example:
      covey device run --dir /var/lib/covey
    """
    run_until_stopped(_run_agent, folder)


@device.command("import")
@_folder
@options.task()
@click.argument("file", type=options.FILE)
@click.option("--never-used", is_flag=True, help="State that rows it is unsure of are new.")
@options.as_json
def import_(folder: Path, task: str, file: Path, never_used: bool, as_json: bool) -> None:
    """Store the labelled records of FILE: all of them, or none.

    A row that was imported before is not stored twice, and gets no new budget.

    \b
    Example:
      covey device import --dir /var/lib/covey --task edge-iiot packets.csv
    """
    from covey import display
    from covey.inputs import require_table
    from covey_device.service import opened_store, stands_in
    from covey_models.tables.reader import read_for_import
    from covey_models.tasks.loading import load_task

    chosen = load_task(task)
    require_table(file)
    with opened_store(folder) as store, display.working(f"Importing {file}"):
        imported = store.imported.add(
            chosen,
            *read_for_import(file, chosen),
            never_used=never_used,
            after_loss=stands_in(folder),
        )
    if as_json:
        display.print_json(imported)
        return
    click.echo(f"Stored {imported.new + imported.known:,} records for task {chosen.name}.")
    if imported.known:
        click.echo(f"{imported.known:,} were known from another task, and keep what they spent.")
    if imported.skipped:
        click.echo(f"Skipped {imported.skipped:,} rows that were imported before.")


@device.command()
@_folder
@options.as_json
def budget(folder: Path, as_json: bool) -> None:
    """Show what each segment of records has spent, and what it has left.

    \b
    Example:
      covey device budget --dir /var/lib/covey
    """
    from covey import display
    from covey_device.statement import make_statement

    statement = make_statement(folder)
    if as_json:
        display.print_json(statement)
        return
    click.echo(
        f"Each record may lose ε={statement.epsilon:g} (δ={statement.delta:g}) in its life. "
        f"Releases so far: {statement.releases:,}."
    )
    if terms := statement.secure_sum:
        click.echo(f"Secure sum is on: threshold {terms.threshold:g}, colluders {terms.colluders}.")
    if statement.volatile:
        click.echo("Training is off: this folder is on storage that a reboot wipes.")
    if not statement.segments:
        click.echo("No records yet; a source in device.toml or `covey device import` stores some.")
        return
    shown = [row for row in statement.segments if row.records or row.source == "imported"]
    if empty := len(statement.segments) - len(shown):
        click.echo(f"Empty or expired segments, not shown: {empty:,}. --json lists them.")
    display.print_table(
        ["Segment", "From", "Records", "ε spent", "Budget used", "Largest run left"],
        [
            [
                row.number,
                row.source,
                f"{row.records:,}" + ", unlabelled" * bool(row.records and not row.labelled),
                "not pure" if row.epsilon_spent is None else f"{row.epsilon_spent:.3f}",
                f"{row.fraction_used:.0%}",
                f"ε={row.epsilon_left:.3f}",
            ]
            for row in shown
        ],
    )
    if pooled := [row for row in shown if row.rho_in_secure_sums]:
        click.echo(
            "What went into secure sums rests on other devices' noise. "
            "The last column holds even if they all helped the gateway."
        )
        display.print_table(
            ["Segment", "Spend in secure sums", "ε spent, trusting nobody"],
            [
                [
                    row.number,
                    f"{row.rho_in_secure_sums / row.rho_spent:.0%}",
                    f"{row.epsilon_if_betrayed:.3f}" if row.epsilon_if_betrayed else "not pure",
                ]
                for row in pooled
            ],
        )


@device.command()
@_folder
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def purge(folder: Path, yes: bool) -> None:
    """Delete every record, label and piece of evidence. The ledger stays. Stop the agent first.

    \b
    Example:
      covey device purge --dir /var/lib/covey
    """
    from covey_device import service
    from covey_models.errors import CoveyError

    if not yes and not options.confirmed(f"Delete all records in {folder} for good?"):
        raise CoveyError("nothing was deleted; --yes deletes without asking")
    click.echo(f"Deleted {service.purge(folder):,} records. What they spent stays spent.")


@device.command()
@_folder
def recover(folder: Path) -> None:
    """Start a new ledger in place of a damaged or missing one. Old records count as spent.

    \b
    Example:
      covey device recover --dir /var/lib/covey
    """
    from covey_device.storage.store import Store
    from covey_protocol.membership import enrolled_as

    enrolled_as(folder, "device")
    kept = Store.recover(folder)
    click.echo("Started a new ledger." + (f" The damaged file is now {kept}." if kept else ""))
