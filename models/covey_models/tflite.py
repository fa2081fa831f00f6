"""The corner of TFLite's flatbuffer schema (version 3) that a dense network needs.

The generated bindings are 200 modules, which cost an agent 4 MB and every command 0.15 s.
"""

import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.table import Table

from covey_models.arrays import Floats

RELU = 1

_OFFSET = "UOffsetTRelative"
# Each table's fields, as name: (slot, type).
_TABLES: dict[str, dict[str, tuple[int, str]]] = {
    "model": {
        "version": (0, "Uint32"),
        "operator_codes": (1, _OFFSET),
        "subgraphs": (2, _OFFSET),
        "buffers": (4, _OFFSET),
        "metadata": (6, _OFFSET),
    },
    "subgraph": {
        "tensors": (0, _OFFSET),
        "inputs": (1, _OFFSET),
        "outputs": (2, _OFFSET),
        "operators": (3, _OFFSET),
    },
    "tensor": {
        "shape": (0, _OFFSET),
        "buffer": (2, "Uint32"),
        "name": (3, _OFFSET),
        "shape_signature": (7, _OFFSET),
    },
    "operator": {
        "opcode_index": (0, "Uint32"),
        "inputs": (1, _OFFSET),
        "outputs": (2, _OFFSET),
        "builtin_options_type": (3, "Uint8"),
        "builtin_options": (4, _OFFSET),
    },
    "operator_code": {"deprecated_builtin_code": (0, "Int8"), "builtin_code": (3, "Int32")},
    "buffer": {"data": (0, _OFFSET)},
    "metadata": {"name": (0, _OFFSET), "buffer": (1, "Uint32")},
    "fully_connected": {"fused_activation_function": (0, "Int8")},
    "concatenation": {"axis": (0, "Int32")},
    "softmax": {"beta": (0, "Float32")},
    "l2_normalization": {"fused_activation_function": (0, "Int8")},
    "mul": {"fused_activation_function": (0, "Int8")},
}
# Each operator's builtin code, and the type of its options.
_OPERATORS = {
    "fully_connected": (9, 8),
    "concatenation": (2, 10),
    "softmax": (25, 9),
    "l2_normalization": (11, 12),
    "mul": (18, 21),
}


class Graph:
    """Builds a file. Buffer 0 is TFLite's empty one; constants follow, and the metadata is last."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._tensors: list[int] = []
        self._operators: list[int] = []
        self._buffers = [self._table("buffer")]

    def _table(self, kind: str, **values: Any) -> int:
        fields = _TABLES[kind]
        self._builder.StartObject(1 + max(slot for slot, _ in fields.values()))
        for name, value in values.items():
            slot, scalar = fields[name]
            getattr(self._builder, f"Prepend{scalar}Slot")(slot, value, 0)
        return int(self._builder.EndObject())

    def _integers(self, values: Sequence[int]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, "<i4")))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _buffer(self, content: bytes) -> int:
        self._builder.Prep(16, len(content))  # The schema asks for 16-byte alignment.
        self._buffers.append(self._table("buffer", data=self._builder.CreateByteVector(content)))
        return len(self._buffers) - 1

    def _tensor(self, name: str, **fields: int) -> int:
        self._tensors.append(self._table("tensor", name=self._builder.CreateString(name), **fields))
        return len(self._tensors) - 1

    def constant(self, name: str, values: Floats) -> int:
        buffer = self._buffer(values.astype("<f4").tobytes())
        return self._tensor(name, shape=self._integers(values.shape), buffer=buffer)

    def variable(self, name: str, width: int) -> int:
        shape, signature = self._integers([1, width]), self._integers([-1, width])
        return self._tensor(name, shape=shape, shape_signature=signature)

    def apply(self, operator: str, reads: list[int], name: str, width: int, **options: Any) -> int:
        result = self.variable(name, width)
        self._operators.append(
            self._table(
                "operator",
                opcode_index=list(_OPERATORS).index(operator),
                inputs=self._integers(reads),
                outputs=self._integers([result]),
                builtin_options_type=_OPERATORS[operator][1],
                builtin_options=self._table(operator, **options),
            )
        )
        return result

    def finish(self, source: int, result: int, metadata_name: str, metadata: bytes) -> bytes:
        name = self._builder.CreateString(metadata_name)
        note = self._table("metadata", name=name, buffer=self._buffer(metadata))
        graph = self._table(
            "subgraph",
            tensors=self._tables(self._tensors),
            inputs=self._integers([source]),
            outputs=self._integers([result]),
            operators=self._tables(self._operators),
        )
        codes = [
            self._table("operator_code", deprecated_builtin_code=code, builtin_code=code)
            for code, _ in _OPERATORS.values()
        ]
        model = self._table(
            "model",
            version=3,
            operator_codes=self._tables(codes),
            subgraphs=self._tables([graph]),
            buffers=self._tables(self._buffers),
            metadata=self._tables([note]),
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())


def _field(table: Table, kind: str, name: str) -> int:
    offset = int(table.Offset(4 + 2 * _TABLES[kind][name][0]))
    if not offset:
        raise ValueError(f"a {kind} has no {name}")
    return offset


def _bytes(table: Table, kind: str, name: str) -> memoryview:
    field = _field(table, kind, name)
    return memoryview(table.Bytes)[table.Vector(field) :][: table.VectorLen(field)]


def _listed(model: Table, name: str, limit: int) -> list[Table]:
    field = _field(model, "model", name)
    places = (model.Vector(field) + 4 * n for n in range(min(limit, model.VectorLen(field))))
    return [Table(model.Bytes, model.Indirect(place)) for place in places]


def read_buffers(content: bytes, metadata_name: str, limit: int) -> list[memoryview]:
    """The constants, then the named metadata; other tools may have added theirs after it.

    Raises ValueError, TypeError or struct.error on damage.
    """
    if content[4:8] != b"TFL3":
        raise ValueError("it is no TFLite file")
    model = Table(content, int.from_bytes(content[:4], "little"))
    for entry in _listed(model, "metadata", limit):
        if _bytes(entry, "metadata", "name") == metadata_name.encode():
            (last,) = struct.unpack_from(
                "<I", content, entry.Pos + _field(entry, "metadata", "buffer")
            )
            buffers = _listed(model, "buffers", limit)[1 : last + 1]
            return [_bytes(buffer, "buffer", "data") for buffer in buffers]
    raise ValueError("it carries no task")
