"""Each limit that docs/tasks.md gives is enforced, by name."""

import gzip

import msgspec
import pytest
import tomli_w

from covey_models.baskets import files
from covey_models.baskets.catalogue import read_catalogue
from covey_models.errors import CoveyError
from covey_models.model_file import load_model
from covey_models.tables.layout import check_gzip, find_layout
from covey_models.tasks.loading import load_task
from tests.samples import TASK


def numbers(count, **encoding):
    return [{"type": "number", "name": f"c{n}", "range": [0, 1], **encoding} for n in range(count)]


def task(**changes):
    fields = msgspec.json.decode(msgspec.json.encode(TASK)) | {"crosses": []}
    return tomli_w.dumps(fields | changes).encode()


def recommender(**baskets):
    return tomli_w.dumps(
        {"format": 1, "name": "a", "kind": "recommend", "baskets": baskets}
    ).encode()


def table(path):
    return find_layout(path, ["a"])


def lines(path):
    return files.read_purchases(path, None)


def codes(count):
    return list(map(str, range(count)))


PAST = [
    ("limit of 1,048,576 bytes", load_task, lambda: b"#" * (2**20 + 1)),
    ("200 dotted parts", load_task, lambda: b"a." * 400_000 + b"a = 1"),
    ("200 dotted parts", load_task, lambda: b"x = {" + b'"\\"" . ' * 90_000 + b"a = 1}"),
    ("nested", load_task, lambda: b"a = " + b"[" * 100_000),
    ("1024 - at `..columns`", load_task, lambda: task(columns=numbers(1025, spread=1))),
    (
        "256 - at `..label.classes`",
        load_task,
        lambda: task(label={"column": "y", "classes": {c: [] for c in codes(257)}}),
    ),
    ("256 - at `..header", load_task, lambda: task(header=["x" * 257])),
    ("256 - at `..crosses`", load_task, lambda: task(crosses=[["size", "proto"]] * 257)),
    ("8 - at .*bins`", load_task, lambda: task(columns=numbers(1, bins=[2] * 9))),
    ("1024 - at .*knots`", load_task, lambda: task(columns=numbers(1, knots=[*range(1025)]))),
    (
        "1,024 distinct exact",
        load_task,
        lambda: task(columns=numbers(1, exact=[-1], steps=[*range(1024)])),
    ),
    ("limit of 16,384", load_task, lambda: task(columns=numbers(16, bins=[1024]))),
    ("limit of 1,024", load_task, lambda: task(kind="anomaly", columns=numbers(1, bins=[1024]))),
    ("limit of 1,000,000", load_task, lambda: task(model={"hidden": [1000, 1000]})),
    ("2048 - at", load_task, lambda: task(model={"hidden": [2049]})),
    ("8 - at `..model.hidden`", load_task, lambda: task(model={"hidden": [1] * 9})),
    ("10000 - at", load_task, lambda: task(gradient={"rounds": 10_001})),
    ("500 - at", load_task, lambda: recommender(items=dict.fromkeys(codes(501), ""))),
    (
        "20,000 codes",
        load_task,
        lambda: recommender(items={"a": ""}, categories={"b": codes(20_000)}),
    ),
    ("limit of 8,388,608 bytes", load_model, lambda: bytes(2**23 + 1)),
    ("2,000,000 bytes", table, lambda: "é".encode() * 1_000_001),
    ("4,096 columns", table, lambda: gzip.compress(b"a," * 900_000 + b"\n") * 200),
    ("no column 'a'", table, lambda: b"x,y\n" * 100 + b"a,b\n1,2\n"),
    ("is empty", table, lambda: gzip.compress(b"\n" * 10**6) * 1000),
    (
        "unpacks to over 99 bytes",
        lambda path: check_gzip(table(path), 99),
        lambda: gzip.compress(b"a\n" * 50),
    ),
    ("limit of 16,777,216 bytes", read_catalogue, lambda: bytes(2**24 + 1)),
    (
        "over 16,777,216 bytes",
        read_catalogue,
        lambda: gzip.compress(b"barcode,name\n" + b"1,a\n" * 10**5) * 50,
    ),
    ("20,000 items", read_catalogue, lambda: "\n".join(["barcode,name", *codes(20_001)]).encode()),
    ("over 120 characters", lines, lambda: b"a,b\n" + b"c" * 121),
    ("more than 2 baskets", lines, lambda: b"a,b\n" * 3),
]


@pytest.mark.parametrize(("cause", "read", "content"), PAST, ids=[case[0] for case in PAST])
def test_input_past_a_limit_is_refused(cause, read, content, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BASKETS", 2)
    (tmp_path / "file").write_bytes(content())
    with pytest.raises(CoveyError, match=cause):
        read(tmp_path / "file")
