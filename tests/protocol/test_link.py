"""What the link needs of paho, or must make up for, on a real Mosquitto."""

import gc
import signal
import socket
import threading
import time

import paho.mqtt.client as mqtt
import psutil
import pytest

from covey_protocol import link
from covey_protocol.endpoint import Endpoint
from covey_protocol.link import Event, Link
from covey_protocol.membership import Membership
from covey_protocol.packets import Packet
from covey_protocol.topics import Reach
from tests.hosts import Services, free_port, wait_until
from tests.protocol.brokers import make_fleet


class Line:
    def __init__(self, connection, endpoint, broker):
        self.link, self.dropped, self.broker = connection, endpoint.dropped, broker
        self.note = Packet(endpoint.topics.make("gateway", Reach.LOCAL, "to/gateway"), b"hello")

    def connects(self):
        assert self.link.next_event(20) is Event.CONNECTED
        self.link.subscribe([self.note.topic])
        self.echoes()

    def echoes(self):
        self.link.publish([self.note])
        assert self.link.next_event(20) == self.note


@pytest.fixture
def line(tmp_path):
    make_fleet(tmp_path, port := free_port())
    membership = Membership.load(tmp_path / "gateway", "gateway")
    endpoint = Endpoint(membership.identity, membership.roster)
    with Services(tmp_path, port) as services:
        broker = services.start("broker")
        with Link(membership, endpoint) as connection:
            (line := Line(connection, endpoint, broker)).connects()
            yield line


def test_a_redial_leaves_no_descriptor_for_the_garbage_collector(line, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    before = psutil.Process().num_fds()
    line.link.redial()
    line.connects()
    wait_until(lambda: psutil.Process().num_fds() <= before)


def test_a_broker_that_keeps_sending_need_not_answer_a_ping_in_time(line, monkeypatch):
    """The answer may wait behind minutes of a large packet on a slow link."""
    monkeypatch.setattr(mqtt.Client, "_handle_pingresp", lambda _: mqtt.MQTT_ERR_SUCCESS)
    line.link._client._send_pingreq()
    for ahead in (20, 40, 60):
        monkeypatch.setattr(mqtt, "time_func", lambda ahead=ahead: time.monotonic() + ahead)
        line.echoes()


def test_the_link_is_kept_alive_while_its_owner_is_busy(line, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(mqtt.Client, "_handle_pingresp", lambda _: answered.set() or 0)
    monkeypatch.setattr(mqtt, "time_func", lambda: time.monotonic() + link.KEEPALIVE_SECONDS)
    assert answered.wait(30)
    line.echoes()


def test_a_dead_broker_is_tried_every_few_seconds_and_logged_once(tmp_path, monkeypatch, caplog):
    """A line for each try would wear a board's card out."""
    # Any console that was opened in this process has silenced it.
    caplog.set_level("WARNING", link.__name__)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        make_fleet(tmp_path, deaf.getsockname()[1])
        membership, longest_pauses = Membership.load(tmp_path / "one", "device"), []
        monkeypatch.setattr(
            link.random, "uniform", lambda _, most: longest_pauses.append(most) or 0
        )
        with Link(membership, Endpoint(membership.identity, membership.roster)):
            wait_until(lambda: len(longest_pauses) > 10)
    assert max(longest_pauses) == 2.5
    assert caplog.text.count("no link to the broker") == 1


def test_nothing_more_is_queued_on_a_jammed_link_until_it_has_drained(line, monkeypatch):
    line.broker.send_signal(signal.SIGSTOP)
    line.link.publish([Packet(f"{line.note.topic}-nobody", bytes(10 << 20))] * 3)
    with monkeypatch.context() as patch:
        patch.setattr(link, "_JAM_SECONDS", 0)
        line.link.publish([line.note._replace(payload=b"late")])
    assert line.dropped["backlog"] == 1
    line.broker.send_signal(signal.SIGCONT)
    line.echoes()
