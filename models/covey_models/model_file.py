"""`model.tflite`: a standard TFLite graph, with the task in its metadata.

The graph maps (records, inputs) to class probabilities, one anomaly score or items' scores. It is
the only stored form of a model on a device or a workstation, so NumPy reads its weights from it.
"""

import struct
import zlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from covey_models.errors import CoveyError
from covey_models.files import read_limited, write_durably
from covey_models.model import Model
from covey_models.tasks.schema import Task
from covey_models.tflite import RELU, Graph, read_buffers

FILE_NAME = "model.tflite"
MAX_BYTES = 8 << 20

_MAX_BUFFERS = 32
_METADATA_NAME = "covey"
_STARTERS = Path(__file__).parent / "starter"


class _Metadata(msgspec.Struct):
    """`task` stays as it was written, to be summed. The earliest files have no `settings_crc32`."""

    format: Literal[1]
    version: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    weights_crc32: int
    task: msgspec.Raw
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    evidence: bytes = b""
    settings_crc32: int | None = None

    def sum_settings(self) -> int:
        return zlib.crc32(struct.pack("<qd", self.version, self.threshold) + bytes(self.task))


def to_tflite(model: Model) -> bytes:
    shape, graph = model.task.shape, Graph()
    source = flow = graph.variable("inputs", shape.inputs)
    anomaly = model.task.kind == "anomaly"
    if anomaly:
        flow = graph.apply("l2_normalization", [source], "direction", shape.inputs)
    for index, matrix in enumerate(shape.split(model.weights)):
        last = index == len(shape.hidden)
        if last and shape.skips:
            flow = graph.apply("concatenation", [flow, source], "skip", matrix.shape[1] - 1, axis=1)
        weights = graph.constant(f"weights{index}", matrix[:, :-1])
        biases = graph.constant(f"biases{index}", matrix[:, -1])
        flow = graph.apply(
            "fully_connected",
            [flow, weights, biases],
            f"layer{index}",
            len(matrix),
            fused_activation_function=0 if last else RELU,
        )
    if anomaly:
        squares = graph.apply("mul", [flow, flow], "squares", shape.classes)
        minus = graph.constant("minus", -np.ones((1, shape.classes), np.float32))
        one = graph.constant("one", np.ones(1, np.float32))
        result = graph.apply("fully_connected", [squares, minus, one], "score", 1)
    elif model.task.baskets:
        result = flow
    else:
        result = graph.apply("softmax", [flow], "probabilities", shape.classes, beta=1.0)
    checksum = zlib.crc32(model.packed_weights + model.evidence)
    task = msgspec.Raw(msgspec.json.encode(model.task))
    metadata = _Metadata(1, model.version, checksum, task, model.threshold, model.evidence)
    metadata.settings_crc32 = metadata.sum_settings()
    return graph.finish(source, result, _METADATA_NAME, msgspec.json.encode(metadata))


def _from_tflite(content: bytes) -> Model:
    *constants, note = read_buffers(content, _METADATA_NAME, _MAX_BUFFERS)
    metadata = msgspec.json.decode(note, type=_Metadata)
    task = msgspec.json.decode(metadata.task, type=Task)
    if task.kind == "anomaly":
        del constants[-2:]
    layers = zip(task.shape.layers, constants[::2], constants[1::2], strict=True)
    matrices = [
        np.hstack([np.frombuffer(part, "<f4").reshape(rows, -1) for part in parts])
        for (rows, _), *parts in layers
    ]
    packed = b"".join(matrix.tobytes() for matrix in matrices)
    whole = metadata.settings_crc32 in (None, metadata.sum_settings())
    if not whole or zlib.crc32(packed + metadata.evidence) != metadata.weights_crc32:
        raise ValueError("its checksum does not match")
    return Model(task, metadata.version, packed, metadata.threshold, metadata.evidence)


def save_model(model: Model, folder: Path) -> None:
    write_durably(folder / FILE_NAME, to_tflite(model))


def load_model(path: Path) -> Model:
    """`path` is a model's folder, or the file itself."""
    file = path / FILE_NAME if path.is_dir() else path
    if not file.exists():
        raise CoveyError(f"no model at {file}; `covey simulate --out DIR` makes one")
    content = read_limited(file, MAX_BYTES)
    try:
        return _from_tflite(content)
    except (ValueError, TypeError, RecursionError, struct.error) as error:
        raise CoveyError(
            f"{file} is damaged, or not made by this version of Covey ({error}); export it again"
        ) from None


def starter_model(task: str) -> Model | None:
    """The model that ships for a built-in task, if it has one."""
    shipped = {path.parent.name: path for path in _STARTERS.glob(f"*/{FILE_NAME}")}
    return load_model(shipped[task]) if task in shipped else None
