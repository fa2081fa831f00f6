"""The store of sensed records: labels, segments, retention and purging."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from covey_device.release import RefusedError
from covey_device.settings import RecordSettings
from covey_device.sources.source import pack_address
from covey_device.storage import labels, sensed
from covey_device.storage.store import Store
from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget
from covey_models.tasks.schema import Number
from covey_protocol.errands import Flow, Labelling, Mark
from covey_protocol.messages import Refusal
from tests.samples import stream
from tests.watch.sensing import DRONE, ODD, PROBE, STRANGER, scan, seen
from tests.watch.stored import COUNTING, HOUR, add, label, spends, train


def learnable(store, task=PROBE):
    """How many records of each class."""
    examples = store.load_shuffled(task, [*store.holding(task)], stream())
    return np.bincount(examples.labels, minlength=len(task.classes)).tolist()


@pytest.fixture
def store():
    return Store.create(None)


def test_only_labelled_records_are_offered_whichever_came_first(store):
    add(store, 0)
    assert not store.holding(PROBE)
    label(store, "normal", 0, 30)
    label(store, "scan", 1000, 1030)
    label(store, "flood", source="flight")
    add(store, 500)
    add(store, 1000)
    assert learnable(store) == [10, 10, 0]
    assert learnable(store, ODD) == [10, 0]


def test_a_label_picks_a_host_or_one_flow_in_either_direction(store):
    add(store, 0, seen(10, 1).followed_by(scan(5, 1)))
    label(store, "scan", host=pack_address(STRANGER))
    label(store, "flood", flow=Flow(pack_address(DRONE), pack_address(STRANGER), 80, 3, 6))
    assert learnable(store) == [0, 4, 1]


@pytest.mark.parametrize("incident", ["scan", "a class of another task"])
def test_an_incident_is_never_learned_as_normal_until_it_is_cleared(store, incident):
    add(store, 0, seen(10, 1).followed_by(scan(5, 1)))
    label(store, incident, host=pack_address(STRANGER))
    label(store, "normal")
    assert learnable(store)[0] == learnable(store, ODD)[0] == 10
    label(store, "")
    assert learnable(store) == [0, 0, 0]
    label(store, "normal")
    assert learnable(store, ODD) == [15, 0]


def test_labellings_count_in_the_order_of_issue_however_often_they_arrive(store):
    add(store, 0)
    first, second = (
        Labelling(n, "", [Mark(name, 0, 9)]) for n, name in [(1, "scan"), (2, "flood")]
    )
    for labelling in (second, first, first):
        store.sensed.label(labelling)
    assert learnable(store) == [0, 0, 10]
    assert store.sensed.labels.revision() == 2


def test_relabelling_buys_no_budget_but_new_records_have_their_own(store):
    add(store, 0)
    label(store, "normal")
    train(store, "a")
    label(store, "")
    label(store, "normal")
    [first] = spends(store)
    # Each further run gets only what the last one left, until that is not worth having.
    for run in "bc":
        train(store, run)
    with pytest.raises(RefusedError) as refused:
        train(store, "d")
    assert refused.value.refusal is Refusal.BUDGET
    [spent] = spends(store)
    assert first < spent <= Budget().cap
    add(store, 60)
    assert spends(store) == [spent, COUNTING.rho]
    train(store, "f")
    assert spends(store) == [spent, first]


@given(st.lists(st.tuples(st.sampled_from(["slice", "label", "train"]), st.integers(0, 9))))
def test_the_ledger_is_the_same_whatever_was_sensed(steps):
    keep, ledgers = RecordSettings(200, 0.1, 0.02), []
    for records in (0, 7):
        store, now = Store.create(None), 0
        for number, (step, size) in enumerate(steps[:20]):
            if step == "slice":
                add(store, now, seen(records, now), seconds=100 * size + 1, keep=keep)
                now += 100 * size + 1
            elif step == "label":
                label(store, "normal", now - 100 * size, now + 50)
            elif store.holding(ODD):
                train(store, f"{number % 16:x}", share=0.04)
        ledgers.append((store.ledger.read(), store.has_normal_period(ODD)))
    assert ledgers[0] == ledgers[1]


def test_segments_open_and_expire_by_running_time_whatever_the_clock_says(store):
    keep = RecordSettings(200, segment_hours=2, retention_days=4 / 24)
    label(store, "normal")
    for hour in range(7):
        add(store, 0, seconds=HOUR, boot=str(hour), offset=(-1) ** hour * 1e8, keep=keep)
    assert [store.count(number) for number in range(4)] == [20, 20, 20, 10]
    add(store, 0, seconds=HOUR, keep=keep)
    assert [store.count(number) for number in range(4)] == [0, 20, 20, 20]
    assert [*store.holding(PROBE)] == [1, 2, 3]


def test_a_label_goes_with_the_last_of_its_records(store):
    label(store, "scan", 0, 10)
    label(store, "normal", 0, 9 * HOUR)
    for hour in range(4):
        add(store, hour * HOUR, seconds=HOUR, keep=RecordSettings(200, 1, 0))
    assert store.sensed.labels.count() == 1
    assert learnable(store) == [20, 0, 0]


def test_setting_the_clock_brings_this_boots_records_under_their_label(store):
    add(store, 0, boot="earlier")
    add(store, 0, seen(4, 1))
    label(store, "normal", 1.8e9, 1.8e9 + 60)
    assert not store.holding(PROBE)
    store.sensed.set_offset("one", 1.8e9)
    assert learnable(store) == [4, 0, 0]


def test_a_long_quiet_spell_is_thinned_and_a_short_drill_is_not(store, monkeypatch):
    monkeypatch.setattr(sensed, "TRAINING_RECORDS", 1000)
    monkeypatch.setattr(sensed, "_SLICES_READ", 30)
    for minute in range(40):
        add(store, 60 * minute, seen(200, 60 * minute + 1))
    add(store, 9000, scan(100, 9001))
    label(store, "normal", 0, 2400)
    label(store, "scan", 9000, 9060)
    assert learnable(store) == [pytest.approx(500, abs=120), 100, 0]


def test_a_wide_task_cannot_fill_the_boards_memory(store):
    add(store, 0, seen(2000, 1))
    label(store, "normal")
    columns = tuple(Number(f"c{n}", (0, 1), bins=(1,) * 8) for n in range(1000))
    wide = replace(PROBE, columns=columns)
    assert 0 < store.load_shuffled(wide, [0], stream()).nbytes < 12 << 20


def test_a_stored_record_is_encoded_as_it_was_when_judged(store):
    task = replace(PROBE, columns=(Number("ports", exact=(0.7, 2**24 + 1)),))
    for value in task.columns[0].exact:
        add(store, 0, seen(1, 1, ports=value))
    label(store, "normal")
    assert sorted(store.load_shuffled(task, [0], stream()).positions[0]) == [0, 1]


def test_too_many_labels_are_refused_whole(store, monkeypatch):
    monkeypatch.setattr(labels, "MAX_LABELS", 2)
    label(store, "normal")
    with pytest.raises(CoveyError, match="at most 2 labels"):
        store.sensed.label(Labelling(0, "", [Mark("scan", 0, 1)] * 2))
    assert store.sensed.labels.count() == 1


def test_no_address_is_stored_and_a_purge_leaves_only_the_ledger(tmp_path):
    def on_card():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    store, when = Store.create(tmp_path), np.float32(12.345)
    add(store, 0, scan(50, when))
    label(store, "normal", host=pack_address(STRANGER))
    train(store, "a")
    (tmp_path / "damaged-1.db").write_bytes(on_card())
    before, trace = spends(store), when.tobytes() * 50
    assert trace in on_card() and pack_address(STRANGER)[-4:] not in on_card()
    assert store.purge() == 50
    assert trace not in on_card()
    assert spends(Store.open(tmp_path)) == before
    assert not store.holding(ODD) and store.sensed.labels.count() == 0
