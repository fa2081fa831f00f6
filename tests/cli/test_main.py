"""What every command has in common."""

import click
import pytest

from covey.main import covey as root_command
from tests.samples import covey


def test_every_command_has_help_with_an_example():
    def check(command):
        assert "Example:" in command.help, command.name
        for name in command.list_commands(None) if isinstance(command, click.Group) else ():
            check(command.get_command(None, name))

    assert "train" in root_command.list_commands(None)
    check(root_command)


@pytest.mark.parametrize(
    "arguments",
    [
        ["detect", "--model", "absent", "x.csv"],
        ["simulate"],
        ["demo", "--task", "edge-iiot"],
        ["nonsense"],
    ],
)
def test_an_error_is_one_line(arguments):
    assert len(covey(*arguments, fails=True).stderr.splitlines()) == 1
