import dataclasses
import tempfile
from pathlib import Path

import pytest

from covey.provisioning.admission import Applicant, admit
from covey_models.errors import CoveyError
from covey_protocol.membership import create_member
from covey_protocol.workstation.authority import Authority


@pytest.fixture
def applicant(tmp_path):
    def make(name, role="device", *, posing_as=None, **details):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        create_member(folder, *posing_as or (name, role))
        return Applicant(name, role, (folder / "request").read_text(), **details)

    return make


@pytest.fixture
def authority(tmp_path, applicant):
    authority = Authority.create(tmp_path / "fleet", "base.local", 8883)
    admit(authority, [applicant("base", "gateway"), applicant("drone")], dry_run=False)
    return authority


def test_a_whole_region_joins_in_one_roster_and_a_second_time_changes_nothing(authority, applicant):
    region = [
        applicant("far", place="north"),
        applicant("early", place="south"),
        applicant("north", "gateway", place="north-mqtt"),
        applicant("north-mqtt", "broker", place="north.local"),
    ]
    assert admit(authority, region, dry_run=True).changed
    assert authority.roster.version == 2
    assert admit(authority, region, dry_run=False).changed
    assert not admit(authority, region, dry_run=False).changed
    places = [authority.roster.members[each.name].place for each in region]
    assert (authority.roster.version, places) == (
        3,
        ["north", "", "north-mqtt", "north.local:8883"],
    )
    assert (authority.folder / "members/far/member.crt").exists()


def test_a_board_cannot_choose_its_name_or_role_and_spoils_nobody_else(authority, applicant):
    applicants = [
        applicant("a", posing_as=("a", "gateway")),
        applicant("b", posing_as=("base", "device")),
        Applicant("c", "device", "not a request"),
        applicant("d"),
    ]
    assert set(admit(authority, applicants, dry_run=False).refusals) == {"a", "b", "c"}
    assert set(authority.roster.members) == {"operator", "base", "drone", "d"}


@pytest.mark.parametrize("revoked", [False, True])
def test_new_keys_under_a_known_name_need_the_operators_word(authority, applicant, revoked):
    if revoked:
        with authority.amend() as roster:
            roster.revoke("drone")
    before = (authority.folder / "members/drone/member.crt").read_bytes()
    assert "--replace" in admit(authority, [applicant("drone")], dry_run=False).refusals["drone"]
    assert (authority.folder / "members/drone/member.crt").read_bytes() == before
    assert not admit(authority, [applicant("drone", replaces=True)], dry_run=False).refusals
    assert [member.name for member in authority.roster.revoked] == ["drone"]
    assert "replaces = true" in (authority.folder / "members/drone/fleet.toml").read_text()


def test_a_new_device_changes_none_of_a_brokers_files(authority, applicant):
    def files():
        return {path: path.read_bytes() for path in authority.folder.glob("members/hub/*")}

    admit(authority, [broker := applicant("hub", "broker")], dry_run=False)
    before = files()
    admit(authority, [broker, applicant("another")], dry_run=False)
    assert files() == before
    assert len(before) == 6


def test_a_fleet_on_localhost_is_refused(tmp_path, applicant):
    authority = Authority.create(tmp_path / "fleet", "localhost", 8883)
    with pytest.raises(CoveyError, match="cannot dial localhost"):
        admit(authority, [applicant("base", "gateway")], dry_run=False)


def test_a_store_that_loses_its_hub_keeps_its_other_brokers_where_they_are(tmp_path, applicant):
    authority = Authority.create(tmp_path / "store", "east.local", 8883)
    east, west = applicant("east", "broker"), applicant("west", "broker", place="west.local")
    admit(authority, [applicant("cart", place="west"), west, east], dry_run=False)
    assert 'gateway = "west"' in (authority.folder / "members/cart/fleet.toml").read_text()
    with authority.amend() as roster:
        roster.revoke("east")
    # It is now the inventory's first broker.
    first = dataclasses.replace(west, place="")
    assert not admit(authority, [first], dry_run=False).changed
    settings = authority.folder / "fleet.toml"
    settings.write_text(settings.read_text().replace("east.local", "west.local"))
    admit(authority := Authority(authority.folder), [first], dry_run=False)
    assert authority.roster.members["west"].place == ""
