"""The limits that docs/protocol.md and docs/alerts.md put on what members send a gateway."""

import msgspec
import pytest
from msgspec.structs import replace

from covey_gateway.region.contact import Contact
from covey_gateway.root import alert_log, root
from covey_gateway.store import Store
from covey_models.errors import CoveyError
from covey_protocol import messages
from tests.dashboard.crowd import QUEUE, make_alert
from tests.fleet.memory import Fleet
from tests.samples import TASK, plan


@pytest.fixture
def fleet():
    return Fleet(2)


def dropped_of(fleet, packets):
    """The bus's clock stands still meanwhile."""
    gateway = fleet.bus.nodes["gateway"].endpoint
    before = gateway.dropped.copy()
    fleet.bus.publish(packets)
    fleet.bus.deliver()
    return gateway.dropped - before


def alerts(fleet, name, *listed):
    return fleet.bus.nodes[name].endpoint.announce(messages.Alerts(QUEUE, list(listed)))


def test_a_device_may_send_ten_messages_of_alerts_a_second(fleet):
    sent = [alerts(fleet, "d0", make_alert(number)) for number in range(12)]
    assert dropped_of(fleet, [*sent, alerts(fleet, "d1", make_alert(0))]) == {"too-frequent": 2}
    assert len(fleet.operator.alerts(99)) == 11


def test_a_viewer_may_look_twenty_times_a_second(fleet):
    session = fleet.bus.nodes["gateway"].endpoint.session
    looks = [fleet.desk.endpoint.to_member("gateway", session, messages.Look()) for _ in range(22)]
    assert dropped_of(fleet, looks) == {"too-frequent": 2}


@pytest.mark.parametrize(("count", "size", "kept"), [(64, 4096, 64), (65, 0, 0), (1, 4097, 0)])
def test_a_message_holds_64_alerts_with_4_kib_of_details_each(fleet, count, size, kept):
    packet = alerts(fleet, "d0", *(make_alert(number, bytes(size)) for number in range(count)))
    assert dropped_of(fleet, [packet]) == ({} if kept else {"malformed": 1})
    assert len(fleet.operator.alerts(99)) == kept


def test_a_receipt_holds_a_mebibyte_of_evidence():
    def decoded(size):
        content = msgspec.msgpack.encode(messages.Receipt("0" * 16, evidence=bytes(size)))
        return msgspec.msgpack.decode(content, type=messages.Receipt)

    assert len(decoded(2**20).evidence) == 2**20
    with pytest.raises(msgspec.ValidationError, match="evidence"):
        decoded(2**20 + 1)


def test_the_root_keeps_the_latest_alerts_of_each_device(monkeypatch):
    monkeypatch.setattr(alert_log, "MAX_ALERTS_A_DEVICE", 3)
    log = Store(None).alerts
    for name, count in (("quiet", 1), ("loud", 9)):
        log.keep(name, messages.Alerts(QUEUE, [*map(make_alert, range(count))]))
    kept = [(entry.device, entry.alert.number) for entry in log.listing(messages.ListAlerts(99))]
    assert kept == [("quiet", 0), ("loud", 6), ("loud", 7), ("loud", 8)]


def test_256_errands_wait_for_a_device_and_one_more_goes_to_nobody(fleet):
    def send(number, *names):
        order = messages.SendErrands(f"{number:016x}", dict.fromkeys(names, b"sealed"))
        return fleet.desk.call(order).error

    fleet.bus.detach("d0")
    assert not any(send(number, "d0") for number in range(256))
    assert "256 requests already wait for d0" in send(256, "d1", "d0")
    assert len(fleet.gateway_stores["gateway"].names("errand")) == 256
    assert not send(257, "d1")


def test_a_fleet_with_its_fill_of_tasks_trains_only_those(fleet, monkeypatch):
    monkeypatch.setattr(root, "MAX_TASKS", 1)
    fleet.start(plan(1, 0.1))
    fleet.finish()
    with pytest.raises(CoveyError, match="at most 1 tasks"):
        fleet.start(plan(1, 0.1, task=replace(TASK, name="another")))
    fleet.start(plan(1, 0.1))
    assert fleet.finish().state == "finished"


def test_a_device_may_draw_16_mib_at_once_and_then_100_kb_a_second():
    contact = Contact("d0", "d0", 0)
    contact.use_allowance(2**24 - 1, now=0)
    assert contact.has_allowance(0)
    contact.use_allowance(1_000_000, now=0)
    assert (contact.has_allowance(9.9), contact.has_allowance(10.1)) == (False, True)


def test_a_device_that_has_drawn_too_much_is_not_answered(fleet):
    gateway = fleet.bus.nodes["gateway"]
    gateway.region.members.contacts["d0"].use_allowance(2**25, fleet.bus.now)
    fleet.restart("d0")
    fleet.run_for(2)
    assert gateway.endpoint.dropped["too-frequent"] and not fleet.bus.nodes["d0"].endpoint.group
