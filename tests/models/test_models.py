"""Model files, the two runtimes, and metrics."""

import sys

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn import metrics as reference

from covey import Detector
from covey_models.errors import CoveyError
from covey_models.learning.packing import pack_floats
from covey_models.metrics import measure
from covey_models.model import Model
from covey_models.model_file import load_model, save_model, to_tflite
from covey_models.runtime import Runtime
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import Network
from tests.samples import TASK, records

NETWORKS = [Network(), Network((4,)), Network((6, 5)), Network((128, 128), skip=False)]


def random_model(network=TASK.model):
    task = replace(TASK, model=network)
    return Model(task, 3, pack_floats(np.random.default_rng(0).normal(0, 0.2, task.shape.size)))


@pytest.mark.parametrize("network", NETWORKS)
def test_the_file_runs_in_a_stock_interpreter_as_it_does_on_numpy(network, tmp_path):
    model, example = random_model(network), Encoder(TASK).encode(records(1))
    save_model(model, tmp_path)
    assert load_model(tmp_path) == model
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    interpreter.allocate_tensors()
    block = np.empty((TASK.shape.inputs, 1), np.float32)
    example.fill(block, 0)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], block.T)
    interpreter.invoke()
    found = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(found.T, model.outputs(example), atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 256, 700, 3000])
def test_litert_is_used_when_installed_and_numpy_agrees(count, monkeypatch):
    model, examples = random_model(), Encoder(TASK).encode(records(count))
    litert = Runtime(model)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    numpy = Runtime(model)
    assert (litert.name, numpy.name) == ("ai_edge_litert", "numpy")
    np.testing.assert_allclose(litert.outputs(examples), numpy.outputs(examples), atol=1e-5)


def test_the_file_is_what_the_official_schema_reads_and_survives_its_tools(tmp_path):
    model = random_model()
    parsed = schema.ModelT.InitFromPackedBuf(to_tflite(model))
    codes = [parsed.operatorCodes[step.opcodeIndex] for step in parsed.subgraphs[0].operators]
    known = schema.BuiltinOperator
    assert [code.builtinCode for code in codes] == [
        *(known.FULLY_CONNECTED, known.CONCATENATION, known.FULLY_CONNECTED, known.SOFTMAX)
    ]
    # As a tool that adds metadata of its own writes it back.
    parsed.metadata.append(entry := schema.MetadataT())
    entry.name, entry.buffer = "TFLITE_METADATA", len(parsed.buffers)
    parsed.buffers.append(buffer := schema.BufferT())
    buffer.data = list(b"another tool's")
    builder = flatbuffers.Builder()
    builder.Finish(parsed.Pack(builder), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    assert load_model(tmp_path) == model


@pytest.mark.parametrize(
    "change", [(b'"centre":5', b'"centre":7'), (b'"version":3', b'"version":2')]
)
def test_a_changed_setting_is_noticed(change, tmp_path):
    (tmp_path / "model.tflite").write_bytes(to_tflite(random_model()).replace(*change))
    with pytest.raises(CoveyError, match="checksum"):
        load_model(tmp_path)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_metrics_match_scikit_learn(pairs):
    labels, predicted = np.array(pairs).T
    found = measure(TASK, labels, predicted, np.ones(len(labels)))
    expected = reference.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])
    assert found.accuracy == pytest.approx(reference.accuracy_score(labels, predicted))
    for name, value, hit in (
        ("scan", found.class_recall["scan"], 1),
        ("normal", found.false_alarm_rate, 0),
    ):
        chosen = predicted[labels == TASK.classes.index(name)]
        rate = (chosen == 1) if hit else (chosen != 0)
        assert value == (pytest.approx(rate.mean()) if len(chosen) else None)


@pytest.mark.parametrize(
    ("row", "cause"),
    [([1, 2, "tcp"], "must map"), ({"size": 10**400, "rate": 1, "proto": "tcp"}, "too large")],
)
def test_a_row_that_is_no_record_is_named(row, cause):
    with pytest.raises(CoveyError, match=cause):
        Detector(random_model()).detect([row])
