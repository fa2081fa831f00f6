"""A broker with no limit on size cannot make a member hold more than its own."""

import re

from covey_protocol.endpoint import Endpoint
from covey_protocol.link import Event, Link
from covey_protocol.membership import Membership
from covey_protocol.packets import MAX_PACKET_BYTES, Packet
from covey_protocol.topics import Reach
from tests.hosts import Services, free_port
from tests.protocol.brokers import make_fleet


def test_a_huge_packet_is_cut_short_and_the_next_ones_are_whole(tmp_path):
    make_fleet(tmp_path, port := free_port())
    settings = tmp_path / "broker" / "mosquitto.conf"
    settings.write_text(re.sub("max_packet_size.*", "", settings.read_text()))
    membership = Membership.load(tmp_path / "gateway", "gateway")
    endpoint = Endpoint(membership.identity, membership.roster)
    topic = endpoint.topics.make("gateway", Reach.LOCAL, "to/gateway")
    largest = Packet(topic, bytes(range(256)) * (MAX_PACKET_BYTES // 256))
    with Services(tmp_path, port) as services:
        services.start("broker")
        with Link(membership, endpoint) as link:
            assert link.next_event(20) is Event.CONNECTED
            link.subscribe([topic])
            link.publish([Packet(topic, 3 * largest.payload)])
            assert MAX_PACKET_BYTES < len(link.next_event(60).payload) < 1.25 * MAX_PACKET_BYTES
            link.publish([largest])
            is_whole = link.next_event(60) == largest
            assert is_whole
