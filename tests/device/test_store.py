"""The ledger and the records: nothing refreshes a budget, and damage never passes for health."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from covey_device.release import Participation, RefusedError
from covey_device.storage.imported import Imported, ImportedRecords
from covey_device.storage.ledger import LedgerError
from covey_device.storage.store import Store
from covey_device.storage.volatility import Mount, is_volatile
from covey_models.errors import CoveyError
from covey_models.learning.packing import pack_floats, quantise
from covey_models.learning.queries import Gradient, Moments
from covey_models.privacy.accountant import Budget, Spend
from covey_models.privacy.mechanisms import MIN_COST, Mechanism
from covey_models.privacy.randomness import RandomStream
from covey_models.records import Records
from covey_models.tables.reader import read_for_import
from covey_protocol.messages import Ask, Refusal
from tests.hosts import execute
from tests.samples import TASK, plan, records
from tests.watch.stored import spends

OTHER_TASK = replace(TASK, columns=TASK.columns[:2], crosses=())
POOL = records(100)


def add(store, rows, task=TASK, **options):
    chosen = POOL.take(np.array(rows))
    chosen = Records(chosen.values[: len(task.columns)], chosen.labels)
    return store.imported.add(task, chosen, np.array(rows, np.uint64), **options)


def join(store, run="a", share=0.5, budget=None, **options):
    return Participation(
        store, budget or Budget(), run * 16, plan(5, share, **options), RandomStream()
    )


def ask(cost, round=0, run="a", query=None):
    return Ask(run * 16, round, cost, query or Moments(), b"")


def refusal(action):
    with pytest.raises(RefusedError) as caught:
        action()
    return caught.value.refusal


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store.create(tmp_path)) as store:
        add(store, range(20))
        yield store


def test_a_release_is_on_disk_before_it_is_returned_and_a_retry_is_free(store, tmp_path):
    first = join(store).release(ask(10**6))
    reopened = Store.open(tmp_path)
    assert spends(reopened) == [10**6]
    assert join(reopened).release(ask(10**6)) == first
    assert spends(reopened) == [10**6]
    assert join(reopened).release(ask(10**6, round=1)) != first
    assert spends(reopened) == [2 * 10**6]


def test_nothing_is_released_if_the_charge_cannot_be_written(store):
    participation = join(store)
    store._database.execute("PRAGMA query_only = true")
    with pytest.raises(sqlite3.OperationalError):
        participation.release(ask(10**6))
    assert spends(store) == [0]


def test_a_gateway_that_asks_too_much_is_refused(store):
    assert join(store, share=2.01).share < 0.5
    assert refusal(lambda: join(store, share=101)) is Refusal.BUDGET
    assert refusal(lambda: join(store).release(ask(int(Budget().cap * 0.51)))) is Refusal.OVERCHARGE
    assert spends(store) == [0]


@pytest.mark.parametrize("scale", [0, 1e-20, 3e38, np.nan])
def test_a_query_out_of_range_is_refused_for_free(store, scale):
    scales = pack_floats(np.full(TASK.shape.inputs + 1, scale))
    query = Gradient(quantise(np.zeros(TASK.shape.size)), scales)
    assert refusal(lambda: join(store).release(ask(10**6, query=query))) is Refusal.BAD_QUERY
    assert spends(store) == [0]


def test_a_pure_device_refuses_all_but_pure_runs_and_adds_up_epsilon(store):
    pure = Budget(1, 0)
    for mechanism in (Mechanism.GAUSSIAN, Mechanism.LAPLACE):
        assert (
            refusal(lambda m=mechanism: join(store, budget=pure, mechanism=m)) is Refusal.NEEDS_PURE
        )
    participation = join(store, budget=pure, mechanism=Mechanism.PURE_LAPLACE)
    for round in (1, 2):
        participation.release(ask(10**11, round))
    assert store.ledger.read().segments[0].spent.epsilon(0) == 0.2
    assert 0.79 < join(store, "b", 1, pure, mechanism=Mechanism.PURE_LAPLACE).share <= 0.8


def test_only_new_rows_get_a_new_budget_whatever_the_task(store):
    join(store, share=1).release(ask(plan(5, 1).spend.rho))
    assert add(store, range(20)) == Imported(0, 0, 20)
    assert add(store, range(20), OTHER_TASK) == Imported(0, 20, 0)
    assert len(join(store, "b", task=OTHER_TASK)._examples) == 0
    assert add(store, range(10, 35)) == Imported(15, 0, 10)
    spent = spends(store)[0]
    participation = join(store, "c")
    participation.release(ask(10**6, run="c"))
    assert (len(participation._examples), spends(store)) == (15, [spent, 10**6])


def test_a_file_saved_again_is_known_and_repeated_rows_are_kept(tmp_path):
    store = Store.create(None)

    def bring(header, rows, **options):
        (tmp_path / "rows.csv").write_text("\n".join([header, *rows]))
        return store.imported.add(TASK, *read_for_import(tmp_path / "rows.csv", TASK), **options)

    header, rows = "size,rate,proto,verdict", ["1,1,tcp,normal", "1,1,tcp,normal", "2,5,udp,scan"]
    assert bring(header, rows) == Imported(3, 0, 0)
    assert bring(header, rows[::-1]) == Imported(0, 0, 3)
    assert bring(header, [row.replace("normal", "flood") for row in rows]) == Imported(0, 0, 3)
    numbered = [f"{n},{row}" for n, row in enumerate([*rows, "9,9,tcp,scan"])]
    assert bring("n," + header, numbered) == Imported(1, 0, 3)
    assert bring("day," + header, ["2,1,1,tcp,normal", "2,7,7,tcp,scan"]) == Imported(2, 0, 0)
    assert bring("day," + header, ["3,1,1,tcp,normal"], never_used=True) == Imported(1, 0, 0)


def test_a_device_holds_only_so_many_sets_of_columns(store, monkeypatch):
    monkeypatch.setattr("covey_device.storage.imported.MAX_TASKS", 1)
    with pytest.raises(CoveyError, match="at most 1 sets of columns"):
        add(store, range(20), OTHER_TASK)
    assert add(store, range(20, 30)).new == 10


def test_an_import_that_fails_midway_stores_nothing(store, monkeypatch):
    insert = ImportedRecords._insert
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ImportedRecords, "_insert", lambda *arguments: (insert(*arguments), 1 / 0))
        add(store, range(20, 40))
    assert add(store, range(20, 40)) == Imported(20, 0, 0)
    assert store.count(0) == 40


STEP = st.tuples(
    st.just("import"), st.integers(0, 30), st.sampled_from([TASK, OTHER_TASK])
) | st.tuples(st.sampled_from("abc"), st.floats(0.01, 1), st.sampled_from([TASK, OTHER_TASK]))


@given(st.lists(STEP, max_size=25))
def test_no_history_takes_a_record_past_its_cap(steps):
    store, paid = Store.create(None), np.zeros(len(POOL), int)
    # The second input is a record's rate, which is enough to tell the records apart.
    rates = POOL.values[1].clip(-5, 5).astype(np.float32)
    for round, (what, amount, task) in enumerate(steps):
        if what == "import":
            add(store, range(amount, amount + 10), task)
            continue
        with contextlib.suppress(RefusedError):
            participation = join(store, what, amount, task=task)
            cost = max(MIN_COST, int(Budget().cap * amount * 0.6))
            participation.release(ask(cost, round, what))
            cost = int(cost * participation.share)
            paid += cost * (rates[:, None] == participation._examples.linear[1]).sum(axis=1)
    assert paid.max() <= min(Budget().cap, max(spends(store), default=0))


DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "overwritten": lambda path: path.write_bytes(b"x" * 50_000),
    "schema garbled": lambda path: path.write_bytes(
        path.read_bytes().replace(b"TABLE l", b"TAB\xffE l")
    ),
    "row removed": lambda path: execute(path, "DELETE FROM ledger"),
    "table dropped": lambda path: execute(path, "DROP TABLE ledger"),
    "spend lowered": lambda path: path.write_bytes(
        path.read_bytes().replace((10**6).to_bytes(4, "big"), bytes(4))
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_ledger_is_never_a_fresh_budget(store, tmp_path, damage):
    join(store).release(ask(10**6))
    store.close()
    DAMAGE[damage](tmp_path / "records.db")
    with pytest.raises(LedgerError, match="covey device recover"):
        Store.open(tmp_path)
    kept = Store.recover(tmp_path)
    assert damage == "deleted" or kept.exists()
    recovered = Store.open(tmp_path)
    assert refusal(lambda: join(recovered)) is Refusal.NO_RECORDS
    with pytest.raises(CoveyError, match="--never-used"):
        add(recovered, range(20))
    assert add(recovered, range(50, 60), never_used=True).new == 10


def test_a_sound_or_later_ledger_is_not_replaced(store, tmp_path):
    with pytest.raises(LedgerError, match="is sound"):
        Store.recover(tmp_path)
    with pytest.raises(LedgerError, match="already holds"):
        Store.create(tmp_path)
    execute(tmp_path / "records.db", "PRAGMA user_version = 3")
    with pytest.raises(LedgerError, match="upgrade Covey"):
        Store.recover(tmp_path)


def test_reading_leaves_the_file_as_it_was(store, tmp_path):
    before = (tmp_path / "records.db").read_bytes()
    assert Store.open(tmp_path).ledger.read().least_spent() == {TASK.schema: Spend()}
    join(store)
    assert (tmp_path / "records.db").read_bytes() == before


CARD = Mount("/dev/mmcblk0p2", "/", "ext4", "rw")
RAM_LAYER = Mount("tmpfs", "/media/root-rw", "tmpfs", "rw")


@pytest.mark.parametrize(
    ("mounts", "volatile"),
    [
        ([CARD, Mount("tmpfs", "/srv/cov", "tmpfs", "")], False),
        ([CARD, Mount("tmpfs", "/srv", "tmpfs", "")], True),
        ([CARD, Mount("/dev/zram1", "/srv", "ext4", "")], True),
        ([RAM_LAYER, Mount("overlay", "/", "overlay", "upperdir=/media/root-rw/overlay,x")], True),
        ([Mount("overlay", "/", "overlay", "upperdir=/upper/data")], True),
        (
            [Mount("overlay", "/", "overlay", "upperdir=/upper/data"), CARD._replace(point="/srv")],
            False,
        ),
        ([Mount("overlay", "/", "overlay", "upperdir=/var/lib/docker/overlay2/a/diff")], False),
    ],
)
def test_storage_that_a_reboot_wipes_is_recognised(mounts, volatile):
    assert is_volatile(Path("/srv/covey"), mounts) is volatile
