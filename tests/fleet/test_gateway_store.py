"""What a gateway says of a file that it cannot use."""

import pytest

from covey_gateway.store import Store
from covey_models.errors import CoveyError
from tests.hosts import execute


def test_some_other_database_is_refused_and_left_as_it_was(tmp_path):
    execute(path := tmp_path / "gateway.db", "CREATE TABLE other (id)")
    before = path.read_bytes()
    with pytest.raises(CoveyError, match=r"some other database.*move it away"):
        Store(tmp_path)
    assert path.read_bytes() == before


def test_a_gateway_that_cannot_reach_its_file_is_not_told_to_move_it_away(tmp_path):
    Store(tmp_path).close()
    (tmp_path / "gateway.db-wal").mkdir()
    with pytest.raises(CoveyError, match="has room and can be written"):
        Store(tmp_path)
