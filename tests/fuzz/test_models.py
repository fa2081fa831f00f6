"""A damaged model.tflite is refused, or is still the same model."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from covey_models import model_file
from covey_models.judge import Judge
from covey_models.learning.packing import pack_floats
from covey_models.model import Model
from covey_models.tasks.schema import Baskets, Task
from covey_models.tflite import Graph
from tests.fuzz.harness import damage_bytes, damage_value, fuzz
from tests.samples import TASK

TASKS = [
    TASK,
    replace(TASK, kind="anomaly"),
    Task(1, "shop", "recommend", baskets=Baskets(items={"1": "tea", "2": "jam"})),
]
MODELS = [Model(task, 3, pack_floats(np.linspace(-1, 1, task.shape.size)), 0.5) for task in TASKS]


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "model.tflite").write_bytes(content)
        return model_file.load_model(tmp_path)

    return load


def test_damaged_bytes_never_give_another_model(load):
    def parse(content):
        assert load(content) in MODELS

    outcomes = fuzz(parse, [*map(model_file.to_tflite, MODELS)], cases=300, damage=damage_bytes)
    assert outcomes["parsed"] and outcomes["refused"]


def test_a_model_with_odd_metadata_is_refused_or_runs(load, monkeypatch):
    """As the first release wrote it, with no checksum to stop the damage early."""
    finish = Graph.finish

    def damage(model, rng):
        def finish_badly(graph, source, result, name, metadata):
            fields = msgspec.json.decode(metadata)
            del fields["settings_crc32"]
            metadata = msgspec.json.encode(damage_value(fields, rng))
            return finish(graph, source, result, name, metadata)

        monkeypatch.setattr(Graph, "finish", finish_badly)
        content = model_file.to_tflite(model)
        monkeypatch.undo()
        return content

    def parse(case):
        model = case if isinstance(case, Model) else load(case)
        assert 0 <= model.version < 2**31
        _, scores = Judge(model).verdicts(np.ones((model.task.width, 2)))
        assert np.isfinite(scores).all()

    outcomes = fuzz(parse, MODELS, cases=150, damage=damage)
    assert outcomes["parsed"] and outcomes["refused"]
