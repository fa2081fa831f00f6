"""The ledger of a device that senses for years stays small, and gives no budget back."""

import msgspec
import pytest

from covey_device.release import Participation, RefusedError
from covey_device.settings import RecordSettings
from covey_device.storage.ledger import GONE, Entries
from covey_device.storage.store import Store
from covey_models.learning.queries import Covariance, Moments
from covey_models.privacy.accountant import Budget
from covey_protocol.messages import Ask
from tests.hosts import execute
from tests.samples import TASK, plan, records, stream
from tests.watch.sensing import ODD
from tests.watch.stored import HOUR, add, label, train

BRIEFLY = RecordSettings(segment_hours=1, retention_days=0.1)


def sense(store, hours):
    for hour in hours:
        add(store, hour * HOUR, seconds=HOUR, keep=BRIEFLY)


def test_expired_segments_leave_the_ledger_and_nothing_else_does(tmp_path):
    store, rows = Store.create(tmp_path), records(20)
    store._database.execute("PRAGMA synchronous = OFF")
    sense(store, range(5))
    store.imported.add(TASK, rows, prints := stream().permutation(20).astype("u8"))
    whole = plan(1, 0.9)
    Participation(store, Budget(), "a" * 16, whole, stream()).release(
        Ask("a" * 16, 0, whole.cost(0), Moments())
    )
    imported = store.holding(TASK)
    store.purge()
    sizes = []
    for start in (5, 105, 205):
        sense(store, range(start, start + 100))
        sizes += execute(tmp_path / "records.db", "SELECT length(content) FROM ledger")
    assert sizes[2] <= sizes[0] + 8
    assert len(store.ledger.read().segments) == 306

    label(store, "normal")
    assert [store.count(number) for number in store.holding(ODD)] == [10] * 4
    store.imported.add(TASK, rows, prints)
    assert imported.items() <= Store.open(tmp_path).holding(TASK).items()


def test_records_that_a_run_still_holds_get_no_new_budget_once_they_are_forgotten():
    store, whole = Store.create(None), plan(2, 0.9, task=ODD, algorithm="covariance")
    label(store, "normal")
    sense(store, [0])
    participation = Participation(store, Budget(), "a" * 16, whole, stream())
    sense(store, range(1, 100))
    assert store.ledger.read().segments[0] is GONE
    with pytest.raises(RefusedError):
        participation.release(Ask("a" * 16, 1, whole.cost(1), Covariance()))
    assert (GONE.run, store.ledger.read().releases) == ("", 0)


def test_the_segments_of_the_latest_run_stay():
    store = Store.create(None)
    label(store, "normal")
    sense(store, [0])
    train(store, "a")
    charged = store.ledger.read().segments[0].spent
    sense(store, range(1, 100))
    first, second, *_ = store.ledger.read().segments
    assert first.spent == charged and second is GONE


def test_a_ledger_of_format_1_keeps_its_format_until_a_segment_is_forgotten(tmp_path):
    Store.create(tmp_path).close()
    execute(tmp_path / "records.db", "PRAGMA user_version = 1")
    store = Store.open(tmp_path)
    store._database.execute("PRAGMA synchronous = OFF")
    sense(store, range(60))
    [content] = execute(tmp_path / "records.db", "SELECT content FROM ledger")
    assert msgspec.msgpack.decode(content, type=Entries) == store.ledger.read()
    assert execute(tmp_path / "records.db", "PRAGMA user_version") == (1,)
    sense(store, range(60, 80))
    assert execute(tmp_path / "records.db", "PRAGMA user_version") == (2,)
