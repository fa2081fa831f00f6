"""Two endpoints joined in memory: what gets through, and how the rest is counted."""

from types import SimpleNamespace

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from covey_protocol import endpoint, messages, packets, replay
from covey_protocol.endpoint import Endpoint
from covey_protocol.identity import SIGNATURE_BYTES, Identity, sign
from covey_protocol.keys.tree import KeyTree
from covey_protocol.packets import GroupKey, Packet
from covey_protocol.roster import Roster
from covey_protocol.sealing import seal, unseal
from covey_protocol.topics import Reach

ANSWER = messages.Answer("0" * 16, 1, b"a private update")
ROLES = {
    "gateway": "gateway",
    "north": "gateway",
    "one": "device",
    "two": "device",
    "operator": "operator",
}


def issue(key, version, members):
    return Roster.issue(key, version, members, root="gateway", alert_key=bytes(32))


def make_fleet():
    authority = Ed25519PrivateKey.generate()
    identities = [Identity(name, role) for name, role in ROLES.items()]
    roster = issue(authority, 5, [identity.public for identity in identities])
    fleet = SimpleNamespace(
        authority=authority, **{i.name: Endpoint(i, roster) for i in identities}
    )
    fleet.tree = KeyTree("group")
    fleet.tree.change(7, ["one", "two"])
    return fleet


@pytest.fixture
def fleet():
    return make_fleet()


def direct(sender, recipient, message):
    return sender.to_member(recipient.identity.name, recipient.session, message)


def welcome(fleet, device):
    return direct(
        fleet.gateway, device, messages.Welcome(fleet.tree.path(device.identity.name), 0, 0, 0)
    )


def join(device, packet):
    received = device.open(packet, 0)
    return device.join(received.header, received.message.path)


def broadcast(fleet, sender, message=None, channel="group"):
    key = GroupKey("group", fleet.tree.epoch, fleet.tree.group_key)
    return sender.to_groups(message or messages.RunEnded(), [key], Reach.LOCAL, channel)


def reason(recipient, packet, now=0):
    before = recipient.dropped.copy()
    assert recipient.open(packet, now) is None
    [why] = (recipient.dropped - before).elements()
    return why


def test_an_upload_is_for_its_gateway_alone_and_counts_once(fleet):
    packet = direct(fleet.one, fleet.gateway, ANSWER)
    assert ANSWER.release not in packet.payload
    assert reason(fleet.north, packet) == "stale"
    assert fleet.gateway.open(packet, 0).message == ANSWER
    assert reason(fleet.gateway, packet) == "replayed"


def test_nothing_replays_across_a_restart(fleet):
    packet = direct(fleet.one, fleet.gateway, ANSWER)
    assert reason(Endpoint(fleet.gateway.identity, fleet.gateway.roster), packet) == "stale"


def test_a_restarted_sender_is_heard_and_its_old_messages_still_are_not(fleet):
    old = direct(fleet.one, fleet.gateway, ANSWER)
    assert fleet.gateway.open(old, 0)
    restarted = Endpoint(fleet.one.identity, fleet.one.roster)
    assert fleet.gateway.open(direct(restarted, fleet.gateway, ANSWER), 0)
    assert reason(fleet.gateway, old) == "replayed"


def test_group_messages_count_only_from_the_welcome_on(fleet):
    earlier = broadcast(fleet, fleet.gateway)
    assert reason(fleet.one, earlier) == "stale"
    assert join(fleet.one, welcome(fleet, fleet.one))
    assert reason(fleet.one, earlier) == "replayed"
    assert fleet.one.open(broadcast(fleet, fleet.gateway), 0)


def test_a_withheld_welcome_cannot_take_a_device_back_to_an_old_key(fleet):
    withheld = welcome(fleet, fleet.one)
    fleet.gateway.new_session()
    fleet.tree.change(8)
    assert join(fleet.one, welcome(fleet, fleet.one))
    assert not join(fleet.one, withheld)
    assert fleet.one.group.key.epoch == 8


@given(st.data())
def test_any_changed_bit_is_a_forgery(data):
    fleet = make_fleet()
    topic, payload, _ = direct(fleet.one, fleet.gateway, ANSWER)
    changed = bytearray(payload)
    changed[data.draw(st.integers(0, len(payload) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert reason(fleet.gateway, Packet(topic, bytes(changed))) == "forged"
    assert (
        reason(fleet.gateway, Packet(topic, payload[: data.draw(st.integers(0, 70))])) == "forged"
    )


def test_nobody_can_speak_for_another(fleet):
    packet = direct(fleet.one, fleet.gateway, ANSWER)
    as_two = packet.topic.replace("/one/", "/two/")
    assert reason(fleet.gateway, Packet(as_two, packet.payload)) == "forged"
    resigned = sign(fleet.two.identity.signing_key, "message", packet.payload[SIGNATURE_BYTES:])
    assert reason(fleet.gateway, Packet(as_two, resigned)) == "forged"
    stranger = Endpoint(Identity("stranger", "device"), fleet.one.roster)
    assert reason(fleet.gateway, direct(stranger, fleet.gateway, ANSWER)) == "unknown-sender"
    assert fleet.gateway.open(fleet.gateway.announce(messages.Beacon(True, 1)), 0) is None


def test_a_message_for_another_fleet_is_refused_even_from_the_same_keys(fleet):
    other = issue(Ed25519PrivateKey.generate(), 1, list(fleet.one.roster.members.values()))
    packet = direct(Endpoint(fleet.one.identity, other), fleet.gateway, ANSWER)
    assert reason(fleet.gateway, packet) == "forged"


def test_each_role_sends_only_its_own_kinds_by_their_own_routes(fleet):
    for device in (fleet.one, fleet.two):
        join(device, welcome(fleet, device))
    assert reason(fleet.two, broadcast(fleet, fleet.north)) == "stale"
    assert (
        reason(fleet.gateway, direct(fleet.north, fleet.gateway, messages.Moved([])))
        == "not-allowed"
    )
    assert reason(fleet.two, broadcast(fleet, fleet.north, channel="fleet")) == "not-allowed"
    assert (
        reason(fleet.gateway, direct(fleet.one, fleet.gateway, messages.Select(1))) == "not-allowed"
    )
    assert (
        reason(fleet.gateway, fleet.operator.to_public(messages.Select(1), Reach.LOCAL, "beacon"))
        == "not-allowed"
    )


def test_sizes_and_rates_are_limited_before_any_signature_is_checked(fleet):
    topic = direct(fleet.one, fleet.gateway, ANSWER).topic
    assert reason(fleet.gateway, Packet(topic, bytes(1_100_001))) == "oversized"
    for _ in range(endpoint.MAX_PACKETS_A_SECOND):
        fleet.gateway.open(Packet(topic, b""), 0)
    assert reason(fleet.gateway, direct(fleet.one, fleet.gateway, ANSWER)) == "too-frequent"
    assert fleet.gateway.open(direct(fleet.two, fleet.gateway, ANSWER), 0)
    assert fleet.gateway.open(direct(fleet.one, fleet.gateway, ANSWER), 1)


def test_a_gateways_packet_may_have_12_mib_and_a_roster_8(fleet):
    from_gateway, roster = direct(fleet.north, fleet.gateway, ANSWER), fleet.north.offer_roster()
    for topic, most in ((from_gateway.topic, 12 << 20), (roster.topic, 8 << 20)):
        assert reason(fleet.gateway, Packet(topic, bytes(most))) == "forged"
        assert reason(fleet.gateway, Packet(topic, bytes(most + 1))) == "oversized"


def test_only_ten_rosters_a_second_from_one_sender_are_checked(fleet):
    false = fleet.one.offer_roster()._replace(payload=b"false")
    assert [reason(fleet.gateway, false) for _ in range(11)] == ["forged"] * 10 + ["too-frequent"]


def test_a_device_with_endless_sessions_resets_the_gateway_only_rarely(fleet, monkeypatch):
    monkeypatch.setattr(replay, "MAX_SESSIONS_A_SENDER", 3)
    resets = 0
    for second in range(100):
        fleet.one.new_session()
        fleet.gateway.open(direct(fleet.one, fleet.gateway, ANSWER), second)
        if fleet.gateway.needs_new_session:
            resets += 1
            fleet.gateway.new_session()
    assert resets == 1


@given(st.binary(max_size=80) | st.just(b"\x01\xff" + b"\x91" * 255))
def test_signed_rubbish_is_dropped(content):
    fleet = make_fleet()
    topic = fleet.one.topics.make("one", Reach.LOCAL, "to/gateway")
    packet = Packet(topic, sign(fleet.one.identity.signing_key, "message", content))
    assert reason(fleet.gateway, packet) in ("malformed", "other-version")


@pytest.mark.parametrize(
    "body",
    [
        msgspec.msgpack.encode({"run": "0" * 16, "round": -1, "release": b""}),
        b"\x81\xa1x" + b"\x91" * 500_000,
        b"\x81\xa7release\xc6\xff\xff\xff\xff",
    ],
    ids=["out of range", "deeply nested", "false length"],
)
def test_a_well_sealed_body_of_the_wrong_shape_is_dropped(fleet, body, monkeypatch):
    monkeypatch.setattr(packets, "seal", lambda secret, context, _: seal(secret, context, body))
    assert reason(fleet.gateway, direct(fleet.one, fleet.gateway, ANSWER)) == "malformed"


def test_only_a_newer_roster_from_our_authority_is_taken(fleet):
    members = list(fleet.one.roster.members.values())

    def offer(key, version):
        fleet.one.roster = issue(key, version, members)
        return fleet.one.offer_roster()

    assert fleet.gateway.open(offer(fleet.authority, 6), 0).version == 6
    assert reason(fleet.gateway, offer(fleet.authority, 4)) == "old-roster"
    whole = offer(fleet.authority, 7)
    assert reason(fleet.gateway, whole._replace(payload=whole.payload[:-1] + b"x")) == "forged"
    assert fleet.gateway.open(fleet.one.offer_roster(charter_only=True), 0) is None
    assert fleet.two.open(fleet.one.offer_roster(charter_only=True), 0).version == 7
    assert reason(fleet.gateway, offer(Ed25519PrivateKey.generate(), 9)) == "forged"


def test_sealing_never_repeats_a_key_stream_and_binds_its_context():
    first, second = (seal(b"s" * 32, b"header", bytes(32)) for _ in range(2))
    assert first[32:64] != second[32:64]
    assert unseal(b"s" * 32, b"header", first) == bytes(32)
    with pytest.raises(ValueError, match="does not open"):
        unseal(b"s" * 32, b"another", first)
