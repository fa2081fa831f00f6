"""The `covey` command. Commands import what they need when run, so that help is instant."""

import atexit
import gc
import importlib
import os
import sys
from pathlib import Path
from typing import NoReturn

import click

from covey import commands
from covey_models.errors import CoveyError

_NOT_COMMANDS = ("options", "services")


class _Commands(click.Group):
    """Each module of `covey.commands` holds the command of its name, and is loaded when needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        paths = Path(commands.__file__).parent.glob("[!_.]*")
        return sorted(path.stem for path in paths if path.stem not in _NOT_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        # For a name that is not known, all are loaded, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in names else names:
            self.add_command(getattr(importlib.import_module(f"covey.commands.{name}"), name))
        return self.commands.get(cmd_name)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="covey")
def covey() -> None:
    """Private federated learning for fleets of drones and smart carts.

    \b
    Example:
      covey demo --exit
    """


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"covey: {' '.join(message.split())}", err=True)
    sys.exit(status)


def main() -> None:
    # One thread is faster on matrices this small, and leaves the other cores to flight software.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Searching the libraries for cycles, as they load and again at exit, is a tenth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        covey(prog_name="covey", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "covey"
        _fail(f"{error.format_message()} See `{command} --help`.", error.exit_code)
    except click.Abort:
        _fail("interrupted", 130)
    except CoveyError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory; use a smaller file or task")
