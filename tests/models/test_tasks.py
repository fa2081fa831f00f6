import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from covey_models.errors import CoveyError
from covey_models.records import Records
from covey_models.tasks.draft import draft_task
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.loading import load_task, task_to_toml
from covey_models.tasks.schema import Category, Network, Number, Task
from tests.samples import TASK, records


def inputs(*values, order="C"):
    examples = Encoder(TASK).encode(
        Records(np.array(values, float).reshape(3, -1), np.zeros(1, int))
    )
    block = np.full((TASK.shape.inputs, 2), np.nan, np.float32, order=order)
    examples.fill(block, 0)
    assert not block[:, 1].any()
    return block[:, 0]


@pytest.mark.parametrize("order", "CF")
def test_inputs_are_as_the_task_declares(order):
    size = np.expm1(np.log1p(1e6) * 3 / 8)
    cross = np.eye(12)[1 * 3 + 1]
    expected = [
        *((np.log1p(size) - 5) / 2, 0.25),
        *(0, 0.5, 0.5, 0, 0),
        *(0, 0.75, 0.25, 0),
        *(0, 1, 0, 0),
        *(0, 1, 0),
        *cross,
    ]
    np.testing.assert_allclose(inputs(size, 0.25, 1, order=order), expected, atol=1e-6)


def test_a_missing_number_has_its_own_level_and_no_bins():
    assert np.flatnonzero(inputs(np.nan, np.nan, 2)).tolist() == [14, 17, 29]


@given(st.floats(), st.floats(), st.floats())
def test_inputs_are_finite_whatever_is_stored(size, rate, proto):
    assert np.abs(inputs(size, rate, proto)).max() <= 8


@pytest.mark.parametrize("low", [0.0, 443.0, -1.0, -1e300, 5e-324])
def test_inputs_are_bounded_whatever_the_task(low):
    highs, steps = (1e300, np.nextafter(low, np.inf)), (1e-9, 1e-300, 5e-324, 1e300)
    for high, step, log in itertools.product(highs, steps, (False, True)):
        knots = tuple(np.unique([low, low + step, min(low + 2 * step, 1e300), high]))
        column = Number("a", (low, high), log, low, step, (16,), knots)
        task = Task(1, "hostile", "anomaly", None, (column,))
        values = np.array([[*(low + step * np.array([0, 0.5, 1, 1.5, 4])), high, np.inf, np.nan]])
        with np.errstate(all="ignore"):
            encoded = Encoder(task).encode(Records(values, np.zeros(values.size, np.int64)))
        assert np.abs(encoded.linear).max() <= 8.01 and np.abs(encoded.weights).max() <= 1.01
        assert encoded.positions.max() < task.shape.inputs


def test_a_records_inputs_do_not_depend_on_the_others():
    together, alone = Encoder(TASK).encode(records(50)), Encoder(TASK).encode(records(50).take([7]))
    for part in ("linear", "positions", "weights"):
        assert (getattr(together, part)[:, [7]] == getattr(alone, part)).all()


@pytest.mark.parametrize("task", [TASK, load_task("edge-iiot")])
def test_a_task_survives_its_file(task, tmp_path):
    (tmp_path / "task.toml").write_text(task_to_toml(task))
    assert load_task(tmp_path / "task.toml") == task


def test_tuning_a_task_keeps_its_records_usable():
    retuned = replace(TASK, model=Network((9, 9)), crosses=(), name="other")
    other_values = replace(TASK, columns=(*TASK.columns[:2], Category("proto", ("udp", "tcp"))))
    assert TASK.schema == retuned.schema != other_values.schema


def test_edge_iiot_reads_no_column_that_identifies_a_capture():
    read = {column.name for column in load_task("edge-iiot").columns}
    assert read.isdisjoint(
        {"frame.time", "ip.src_host", "ip.dst_host", "tcp.payload", "http.request.full_uri"}
        | {"tcp.srcport", "tcp.options", "tcp.ack_raw", "tcp.checksum", "icmp.checksum"}
        | {"icmp.seq_le", "udp.stream", "dns.qry.name", "mqtt.topic", "Attack_label"}
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "format"),
        ("hidden", "hiden", "unknown field `hiden`"),
        ("hidden = [4]", "hidden = [2048, 2048]", "parameters is over the limit"),
        ("bins = [4]", "bins = [999999999]", "bins"),
        ("range = [-5, 5]", "range = [5, -5]", "range of column 'rate' must increase"),
        ("range = [-5, 5]", "range = [-5, nan]", "range"),
        ('"udp"', '"TCP"', "'tcp' is listed twice"),
        ('"port-scan"', '"Normal"', "label 'normal' is listed twice"),
        ('name = "rate"', 'name = "Verdict"', "column 'verdict' is listed twice"),
        ('"size",', '"rate",', "'rate' has none"),
        ('name = "sample"', 'name = "../up"', "name"),
        ("format = 1", "format = " + "[" * 5000, "task.toml"),
        ("format = 1", "#" * 2_000_000, "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_task_file_names_its_fault(old, new, cause, tmp_path):
    text = task_to_toml(TASK)
    assert old in text
    (tmp_path / "task.toml").write_text(text.replace(old, new))
    with pytest.raises(CoveyError, match=cause):
        load_task(tmp_path / "task.toml")


def test_a_draft_keeps_what_informs_and_says_what_it_left_out(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["row,seen,host,note,fixed,bytes,proto,kind,secret,Label"]
    for row in range(400):
        label = rng.choice(["Benign", "attack"])
        proto = "rare-name" if row == 0 else rng.choice(["TCP", "tcp", "udp"])
        lines.append(
            f"{row},{row % 28 + 1} Mar 2024,10.0.0.{row % 3},n{row}x,7,{rng.lognormal(6, 2):.0f},"
            f"{proto},{label}-kind,{rng.random()},{label}"
        )
    (tmp_path / "My Flows.csv").write_text("\n".join(lines))
    draft = draft_task(tmp_path / "My Flows.csv", "label", drop=["Secret"])
    size, proto, kind = draft.task.columns
    assert (draft.task.name, draft.task.label.normal) == ("my-flows", "Benign")
    assert isinstance(size, Number) and size.log and len(size.knots) == 9
    assert (proto.values, kind.name) == (("tcp", "udp"), "kind")
    reasons = ["numbers or times", "dates", "addresses", "seldom repeats", "never changes", "gives"]
    assert all(reason in note for reason, note in zip(reasons, draft.notes, strict=True))


def test_a_draft_keeps_the_64_commonest_values_of_a_column(tmp_path):
    rows = [f"word{n},{copy % 2}" for n in range(70) for copy in range(8 if n < 64 else 4)]
    (tmp_path / "words.csv").write_text("\n".join(["word,label", *rows]))
    [column] = draft_task(tmp_path / "words.csv", "label").task.columns
    assert set(column.values) == {f"word{n}" for n in range(64)}


@given(st.lists(st.floats(), min_size=2, max_size=40))
def test_any_numbers_give_a_valid_draft(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "numbers.tsv"
    rows = [f"{value!r}\t{row % 3}\t{row % 2}" for row, value in enumerate(values)]
    path.write_text("\n".join(["x\tz\ty", *rows]))
    task = draft_task(path, "y").task
    path.write_text(task_to_toml(task))
    assert load_task(path) == task
