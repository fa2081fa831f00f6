"""What a release stored, halfway through its second run. Every later one must carry on from it.

To keep a release's, run in its checkout: python -m tests.released.state VERSION.zip
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from covey.experiment import row_numbers
from covey.planning import make_order
from covey_device.shelf import ModelShelf
from covey_device.storage.store import Store as DeviceStore
from covey_gateway.store import Store as GatewayStore
from covey_models.privacy.accountant import Budget
from covey_models.tables.reader import read_for_import
from covey_models.tasks.encoder import Encoder
from covey_protocol.messages import RunSettings
from tests import samples
from tests.released import peers
from tests.released.keys import FleetWithKnownKeys

DEVICES, BUDGET = ["d0", "d1"], Budget(3)
_ROWS = """size,rate,proto,note,seen,verdict
10,0.5,tcp,plain,2024-01-02,normal
1e3,-1.250,UDP,"two, words",2024-01-03 10:00,port-scan
0x10,,icmp, Café ,,flood
007,NaN,,12345678901234567890,true,Normal
10,0.5,tcp,plain,2024-01-02,normal
3.0,2,udp,1.50,N/A,scan
"""


class StoredFleet(FleetWithKnownKeys):
    def __init__(self, root):
        super().__init__(DEVICES)
        self.gateway_store = GatewayStore(root)
        self.stores = {name: DeviceStore.open(root / name) for name in DEVICES}
        self.shelves = {name: ModelShelf(root / name) for name in DEVICES}
        self.start_gateway(self.gateway_store)
        for name, store in self.stores.items():
            self.start_device(name, BUDGET, lambda store=store: store, self.shelves[name])

    def facts(self):
        model, ledger = self.shelves["d0"].fleet["sample"], self.stores["d0"].ledger.read()
        outputs = model.outputs(Encoder(model.task).encode(samples.records(5, 9)))
        return {
            "rho": [segment.spent.rho for segment in ledger.segments],
            "records": self.stores["d0"].count(0),
            "model": model.digest,
            "outputs": outputs.ravel().tolist(),
        }


def import_records(store, number):
    records = samples.records(300, number)
    return store.imported.add(samples.TASK, records, row_numbers(records))


def import_file(root):
    """A row is known again by a fingerprint of all its cells, as they were read."""
    with contextlib.closing(DeviceStore.open(root / "file")) as store:
        return store.imported.add(samples.TASK, *read_for_import(root / "rows.csv", samples.TASK))


def keep(archive):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number, name in enumerate(DEVICES):
            (root / name).mkdir()
            import_records(DeviceStore.create(root / name), number)
        (root / "file").mkdir()
        (root / "rows.csv").write_text(_ROWS, "utf-8")
        DeviceStore.create(root / "file").close()
        assert import_file(root).new == 6
        fleet = StoredFleet(root)
        fleet.operator.start(make_order(samples.plan(20, 3), RunSettings(2), None))
        fleet.operator.follow(lambda status: None)
        fleet.operator.start(make_order(samples.plan(20, 3), RunSettings(2), None))
        while fleet.operator.status().run.rounds_done < 8:
            fleet.bus.step()
        (root / "facts.json").write_text(json.dumps(fleet.facts()))
        for store in (fleet.gateway_store, *fleet.stores.values()):
            store.close()
        peers.keep_carts(root / "carts")
        peers.keep_drones(root / "drones")
        shutil.make_archive(str(Path(archive).with_suffix("")), "zip", root)


if __name__ == "__main__":
    keep(sys.argv[1])
