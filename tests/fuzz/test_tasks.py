"""A damaged task is refused, or else it works: it encodes, and it can be written and read again."""

import msgspec
import numpy as np
import pytest
import tomli_w

from covey_models.records import Records
from covey_models.tables.cells import cell_reader
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.loading import load_task, task_to_toml
from tests.fuzz.harness import damage_bytes, damage_value, fuzz
from tests.samples import TASK

TASKS = [TASK, *map(load_task, ("edge-iiot", "cart", "flight"))]
WORDS = [b"a." * 20_000, b"{a=" * 2000, b'"""', b"[[columns]]\n", b'\n"a\\nb" = 1\n', b"1979-05-27"]
EXTREMES = [0, 1, -1, 0.5, 1e-320, 1e308, -1e308, np.inf, -np.inf, np.nan]


def use(task):
    examples = Encoder(task).encode(Records(np.tile(EXTREMES, (task.width, 1)), np.zeros(10, int)))
    inputs = np.empty((task.shape.inputs, len(examples)), np.float32)
    examples.fill(inputs, 0)
    assert np.abs(inputs).max() <= 8
    assert len({task.schema, task.model_space, task.feed}) == 3
    for column in task.columns:
        assert cell_reader(column)("1") is not None


def damage_text(task, rng):
    text = task_to_toml(task).encode()
    return damage_bytes(text, rng, WORDS)


def damage_fields(task, rng):
    """TOML has no null, so a damaged copy that holds one is made again."""
    while True:
        try:
            fields = msgspec.json.decode(msgspec.json.encode(task))
            return tomli_w.dumps(damage_value(fields, rng)).encode()
        except (TypeError, AttributeError):
            continue


@pytest.mark.parametrize("damage", [damage_text, damage_fields])
def test_a_task_file(damage, tmp_path):
    path = tmp_path / "task.toml"

    def parse(case):
        path.write_bytes(case if isinstance(case, bytes) else task_to_toml(case).encode())
        use(task := load_task(path))
        path.write_bytes(task_to_toml(task).encode())
        assert load_task(path) == task

    outcomes = fuzz(parse, TASKS, cases=50, damage=damage)
    assert outcomes["parsed"] and outcomes["refused"]
