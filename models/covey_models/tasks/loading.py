"""Task files: finding, reading and writing them."""

import re
from pathlib import Path

import msgspec
import tomli_w
from msgspec.structs import replace

from covey_models.errors import CoveyError
from covey_models.files import read_toml
from covey_models.tasks.schema import Network, Task

_BUILT_IN = Path(__file__).parent / "builtin"
# It reads whatever `network` reads, so it has no file of its own to fall out of step.
_NETWORK_ANOMALY = "network-anomaly"


def built_in_names() -> list[str]:
    return sorted([_NETWORK_ANOMALY, *(path.stem for path in _BUILT_IN.glob("*.toml"))])


def load_task(source: str | Path | Task) -> Task:
    """A built-in task by its name, or a TOML file by its path."""
    if isinstance(source, Task):
        return source
    if str(source) == _NETWORK_ANOMALY:
        unlabelled = {"kind": "anomaly", "label": None, "model": Network(), "source": "network"}
        return replace(load_task("network"), name=_NETWORK_ANOMALY, **unlabelled)
    path = _BUILT_IN / f"{source}.toml" if str(source) in built_in_names() else Path(source)
    if not path.exists() or path.is_dir():
        raise CoveyError(
            f"no task {str(source)!r}: give a built-in name ({', '.join(built_in_names())}) "
            "or a file made by `covey task init`"
        )
    return read_toml(path, Task)


def revalidate(task: Task) -> Task:
    """Apply the limits to a task built in code, as decoding does to one from a file."""
    try:
        return msgspec.convert(msgspec.to_builtins(task), Task)
    except msgspec.ValidationError as error:
        raise CoveyError(f"the task is not valid: {error}") from None


def task_to_toml(task: Task) -> str:
    fields = msgspec.to_builtins(task)
    columns = fields.pop("columns", ())
    tables = [tomli_w.dumps(fields), *("[[columns]]\n" + tomli_w.dumps(c) for c in columns)]
    # tomli-w gives every item a line of its own, which buries a task in its knots.
    return re.sub(r"= \[\n((?:    [^\[\n].*,\n)+)\]", _on_one_line, "\n".join(tables))


def _on_one_line(array: re.Match[str]) -> str:
    return "= [" + " ".join(item.strip() for item in array[1].split("\n")).rstrip(", ") + "]"
