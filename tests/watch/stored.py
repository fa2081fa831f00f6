"""Fills a device's store with sensed records, labels them and trains on them."""

import itertools

from covey_device.release import Participation
from covey_device.settings import RecordSettings
from covey_device.storage.sensed import Slice
from covey_models.learning.queries import Covariance
from covey_models.privacy.accountant import Budget, Spend
from covey_protocol.errands import Labelling, Mark
from covey_protocol.messages import Ask
from tests.samples import plan, stream
from tests.watch.sensing import ODD, PROBE, seen

COUNTING = Spend(10**8, None)
HOUR = 3600
_issued = itertools.count()


def add(store, start, records=None, *, seconds=60, offset=0.0, boot="one", keep=None):
    held = seen(10, start + 1) if records is None else records
    facts = (PROBE, start, start + seconds, len(held), COUNTING, held.values, held.times, held.ends)
    store.sensed.add([Slice(*facts)], boot, offset, keep or RecordSettings())


def label(store, name, start=-1e9, end=1e10, source="", **which):
    store.sensed.label(Labelling(next(_issued), source, [Mark(name, start, end, **which)]))


def train(store, run, share=0.9):
    whole = plan(2, share, task=ODD, algorithm="covariance")
    participation = Participation(store, Budget(), run * 16, whole, stream())
    participation.release(Ask(run * 16, 1, whole.cost(1), Covariance(), b""))


def spends(store):
    return [segment.spent.rho for segment in store.ledger.read().segments]
