import json
import shutil
from pathlib import Path

import pytest

from tests import samples
from tests.released.state import StoredFleet, import_file, import_records


@pytest.mark.parametrize("release", ["0.1.0"])
def test_records_ledgers_models_and_a_run_carry_on_from_a_release(release, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), tmp_path)
    fleet, kept = StoredFleet(tmp_path), json.loads((tmp_path / "facts.json").read_text())
    assert fleet.facts() == kept | {"outputs": pytest.approx(kept["outputs"], abs=1e-5)}

    run = fleet.operator.follow(lambda status: None).run
    assert (run.state, [row.round for row in run.history]) == ("finished", list(range(21)))
    assert [model.version for model in fleet.operator.models()] == [1, 2]
    assert fleet.shelves["d0"].fleet["sample"].version == 2
    # No round was paid for twice, and the same rows buy no new budget.
    import_records(fleet.stores["d0"], 0)
    assert sum(fleet.facts()["rho"]) == 2 * samples.plan(20, 3).spend.rho
    assert sum(map(fleet.stores["d0"].count, range(len(fleet.facts()["rho"])))) == 300


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_file_that_a_release_imported_is_known_again_row_by_row(release, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), tmp_path)
    rows = tmp_path / "rows.csv"
    header, _, *rest = rows.read_text("utf-8").splitlines()
    # Neither file now holds the other, so only the rows' own fingerprints can tell.
    rows.write_text("\n".join([header, *rest[:3], rest[4], "1,1,tcp,new,,normal"]), "utf-8")
    assert import_file(tmp_path).new == 1
