import json
import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest
from msgspec.structs import replace

from covey.demo.fleet import admit, create_fleet
from covey.doctor import credentials
from covey.doctor.examination import examine
from covey.doctor.sources import check_port_is_free
from covey.doctor.unit import Unit, check_limits, check_service
from covey_device.service import prepare_device
from covey_device.settings import DeviceSettings
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import task_to_toml
from covey_protocol.membership import locked
from covey_protocol.workstation.authority import Authority
from tests.cart import shop
from tests.flash.stand_ins import write_tree
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, covey, records

NOW = datetime.now(timezone.utc)


@pytest.fixture
def services(disk):
    with Services(disk, free_port()) as services:
        create_fleet(disk, services.port, TASK, {"drone": records(10)}, Budget())
        yield services


def failures(folder):
    return {found.check: found.detail for found in examine(folder) if found.state == "failed"}


def test_a_sound_device_passes_and_its_agent_is_not_disturbed(services, disk):
    assert "nothing listens there" in failures(disk / "drone")["broker"]
    services.start("broker")
    services.start("drone")
    wait_until(lambda: "connected" in services.log("drone"))
    [findings] = json.loads(covey("doctor", "--dir", disk / "drone", "--json").stdout).values()
    assert {found["check"] for found in findings if found["state"] == "ok"} == {
        *("configuration", "clock", "certificates", "broker", "storage", "runtime")
    }
    assert "no link" not in services.log("drone")
    assert not failures(disk / "broker") and not failures(disk / "fleet")


def test_a_revoked_certificate_is_told_from_a_dead_broker(services, disk):
    authority = Authority(disk / "fleet")
    with authority.amend() as roster:
        roster.revoke("drone")
    authority.issue("broker")
    services.start("broker")
    assert "refuses this certificate" in failures(disk / "drone")["broker"]


@pytest.mark.parametrize(
    ("check", "damage", "advice"),
    [
        ("configuration", lambda d: (d / "device.toml").write_text("format = 1"), "privacy"),
        ("configuration", lambda d: (d / "member.crt").unlink(), "covey fleet add"),
        ("certificates", lambda d: (d / "signing.key").chmod(0o644), "chmod 600"),
        ("certificates", lambda d: shutil.copy(d / "../gateway/member.crt", d), "another member"),
        ("storage", lambda d: (d / "records.db").write_bytes(b"x" * 5000), "covey device recover"),
    ],
)
def test_damage_is_named_with_its_fix(services, disk, check, damage, advice):
    damage(disk / "drone")
    assert advice in failures(disk / "drone")[check]


def test_sources_are_tried_unless_an_agent_has_them(services, disk, monkeypatch):
    monkeypatch.setattr("covey.doctor.sources._LISTEN_SECONDS", 0.1)
    with (disk / "drone/device.toml").open("a") as settings:
        settings.write('[network]\ninterface = "absent0"\n[flight]\nport = "/dev/absent"\n')
    found = failures(disk / "drone")
    assert "plug it in" in found["autopilot"]
    assert ("no interface absent0" if os.geteuid() == 0 else "CAP_NET_RAW") in found["capture"]
    with locked(disk / "drone"):
        assert set(failures(disk / "drone")) == {"broker"}


def test_a_carts_task_catalogue_and_scanner_are_examined(services, disk):
    def found(check):
        return next((f.state, f.detail) for f in examine(cart) if f.check == check)

    cart, (far, near) = disk / "drone", os.openpty()
    with (cart / "device.toml").open("a") as settings:
        settings.write(f'[peers]\ntask = "shop.toml"\n[cart]\nscanner = "{os.ttyname(near)}"\n')
    os.close(near)
    broken = failures(cart)
    assert "shop.toml" in broken["peers"] and "catalogue.csv" in broken["catalogue"]
    assert "scanner" not in broken
    os.close(far)
    (cart / "shop.toml").write_text(task_to_toml(replace(shop.TASK, name="shop")))
    shop.write_catalogue(cart, [("1", "Tea")])
    broken = failures(cart)
    assert "covers none" in broken["catalogue"] and "peers" not in broken
    assert found("scanner")[0] == "failed"
    shop.write_catalogue(cart, [("1", "Tea"), next(iter(shop.TASK.baskets.items.items()))])
    assert found("catalogue") == ("ok", "catalogue.csv has 2 items, and task shop covers 1")


def test_with_no_gateway_a_device_must_be_a_peer_and_any_broker_will_do(disk):
    with Services(disk, free_port()) as services:
        authority = Authority.create(disk / "fleet", "127.0.0.1", services.port)
        away = f"127.0.0.1:{free_port()}"
        places = {"broker": ("broker", ""), "west": ("broker", away), "cart": ("device", "west")}
        admit(authority, disk, places)
        prepare_device(disk / "cart", DeviceSettings(1, Budget()))
        services.start("broker")
        found = {finding.check: finding for finding in examine(disk / "cart")}
    assert found["broker"].state == "warning" and f"but not {away}" in found["broker"].detail
    assert found["peers"].state == "failed"


def test_the_clock_and_the_certificates_age(services, disk):
    def states(now):
        checks = credentials.check_clock, credentials.check_certificates
        return [check(disk / "drone", now).state for check in checks]

    assert states(datetime(1970, 1, 2, tzinfo=timezone.utc)) == ["failed", "ok"]
    assert states(NOW + timedelta(days=5 * 365 - 30)) == ["ok", "warning"]
    assert states(NOW + timedelta(days=6 * 365)) == ["ok", "failed"]


def test_a_folder_in_memory_fails(services, disk):
    with Services(disk, 0) as cleanup:
        copy = shutil.copytree(disk / "drone", f"/dev/shm/{disk.name}")
        cleanup.callback(shutil.rmtree, copy)
        assert "a reboot wipes" in failures(disk / copy)["storage"]


def test_a_port_in_use_is_named(services):
    far, near = os.openpty()
    name = os.ttyname(near)
    assert check_port_is_free(name).state == "ok"
    services.spawn("holder", ["sleep", "60"], stdin=near)
    wait_until(lambda: "in use by sleep" in check_port_is_free(name).detail)
    os.close(far)
    os.close(near)


V2 = "0::/s/u\n"
V1 = "5:memory:/s/u\n4:cpu,cpuacct:/s/u\n0::/s/u\n"
CPU_V1 = {"cpu/s/u/cpu.cfs_quota_us": "50000"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (V2, {"s/u/memory.max": "314572800", "s/u/cpu.max": "50000 100000"}, "300 MiB"),
        (V2, {"s/u/cpu.max": "50000 100000"}, "cgroup_enable=memory"),
        (V2, {"s/u/memory.max": "314572800", "s/u/cpu.max": "max 100000"}, "no cpu limit"),
        (V1, {"memory/s/u/memory.limit_in_bytes": "314572800", **CPU_V1}, "300 MiB"),
        (V1, {"memory/s/u/memory.limit_in_bytes": "9223372036854771712", **CPU_V1}, "no memory"),
    ],
)
def test_limits_are_read_from_the_kernel(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    write_tree(tmp_path, {**files, "proc/7/cgroup": groups})
    finding = check_limits(Unit("covey-device", "active", 7, ""), tmp_path)
    assert expected in finding.detail
    assert (finding.state == "ok") == expected.endswith("MiB")


def test_a_service_must_be_running_and_online():
    def state(active, status):
        return check_service(Unit("covey-device", active, 7, status)).state

    assert state("active", "online, armed: linked | flight: a problem") == "ok"
    assert state("active", "offline: refused") == state("failed", "") == "failed"
