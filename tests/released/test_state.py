import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from covey_device.storage.store import Store
from covey_models.baskets.record import basket_record, code_number
from covey_models.tasks.encoder import Encoder
from tests import samples
from tests.released.peers import (
    BUDGET,
    NAMES,
    SETTINGS,
    SHOP,
    StoredPeers,
    days_baskets,
    trade_for_a_day,
)
from tests.released.state import StoredFleet, import_file, import_records

RELEASES = ["0.1.0", "0.2.0"]
every_release = pytest.mark.parametrize("release", RELEASES)
every_release_with_peers = pytest.mark.parametrize("release", RELEASES[1:])


def unpack(release, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), folder)


def kept_facts(folder):
    return json.loads((folder / "facts.json").read_text())


@every_release
def test_records_ledgers_models_and_a_run_carry_on_from_a_release(release, tmp_path):
    unpack(release, tmp_path)
    fleet, kept = StoredFleet(tmp_path), kept_facts(tmp_path)
    assert fleet.facts() == kept | {"outputs": pytest.approx(kept["outputs"], abs=1e-5)}

    run = fleet.operator.follow(lambda status: None).run
    assert (run.state, [row.round for row in run.history]) == ("finished", list(range(21)))
    assert [model.version for model in fleet.operator.models()] == [1, 2]
    assert fleet.shelves["d0"].fleet["sample"].version == 2
    # No round was paid for twice, and the same rows buy no new budget.
    import_records(fleet.stores["d0"], 0)
    assert sum(fleet.facts()["rho"]) == 2 * samples.plan(20, 3).spend.rho
    assert sum(map(fleet.stores["d0"].count, range(len(fleet.facts()["rho"])))) == 300


@every_release
def test_a_file_that_a_release_imported_is_known_again_row_by_row(release, tmp_path):
    unpack(release, tmp_path)
    rows = tmp_path / "rows.csv"
    header, _, *rest = rows.read_text("utf-8").splitlines()
    # Neither file now holds the other, so only the rows' own fingerprints can tell.
    rows.write_text("\n".join([header, *rest[:3], rest[4], "1,1,tcp,new,,normal"]), "utf-8")
    assert import_file(tmp_path).new == 1


@every_release_with_peers
def test_a_carts_baskets_and_its_shortened_ledger_open_whole(release, tmp_path):
    unpack(release, tmp_path)
    carts, kept = StoredPeers(tmp_path / "carts", SHOP), kept_facts(tmp_path / "carts")
    assert carts.facts() == kept and kept["forgotten"]

    store = carts.stores["p0"]
    *_, (full, *_), (latest, *_) = kept["segments"]
    store.baskets.advance(60, retention_days=90)
    sold, [waiting] = (
        np.hstack([chunk.load().values for chunk in store.baskets.chunks(number)]).T
        for number in (full, latest)
    )
    np.testing.assert_array_equal(sold, days_baskets())
    np.testing.assert_array_equal(waiting, basket_record([code_number("1")], None))


@every_release_with_peers
def test_carts_relay_the_releases_that_they_held_and_add_to_them(release, tmp_path):
    unpack(release, tmp_path)
    carts, kept = StoredPeers(tmp_path / "carts", SHOP), kept_facts(tmp_path / "carts")
    carts.start("newcomer", Store.create(None))
    carts.settle()
    assert carts.facts() == kept
    assert carts.standing("newcomer").offer == kept["standing"]["offer"]
    old = carts.model("p0")
    assert old.weights.any() and carts.model("newcomer").weights == pytest.approx(
        old.weights, abs=1e-4
    )

    trade_for_a_day(carts.stores["p1"])
    carts.settle()
    assert carts.peers["p0"].work.request().held == {"p0": 1, "p1": 2}
    assert carts.model("p0").digest == carts.model("p1").digest != old.digest


@every_release_with_peers
def test_drones_finish_the_turn_that_they_were_in(release, tmp_path):
    unpack(release, tmp_path)
    drones, kept = StoredPeers(tmp_path / "drones", samples.TASK), kept_facts(tmp_path / "drones")
    assert drones.facts() == kept and kept["standing"]["training"]

    drones.settle()
    [(_, before, turn, _)], [segment] = kept["segments"], drones.ledger("p0").segments
    assert segment.run == turn and before < segment.spent.rho <= BUDGET.cap
    assert drones.standing("p0").exchanges >= SETTINGS.exchanges
    unseen = Encoder(samples.TASK).encode(samples.records(500, 9))
    assert all(drones.model(name).evaluate(unseen).accuracy > 0.85 for name in NAMES)
