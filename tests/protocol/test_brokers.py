"""The generated certificates and rules, on real Mosquitto and on the demo's broker."""

import socket
import ssl

import paho.mqtt.client as mqtt
import pytest
from cryptography import x509

from covey.demo.fleet import Processes
from covey_protocol import link
from covey_protocol.endpoint import Endpoint
from covey_protocol.link import Event, Link
from covey_protocol.membership import Membership, tls_context
from covey_protocol.packets import Packet
from covey_protocol.topics import Reach, Topics
from tests.hosts import Services, free_port, wait_until
from tests.protocol.brokers import accepted, client, make_fleet


@pytest.fixture(params=["mosquitto", "amqtt"])
def port(request, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        make_fleet(tmp_path, port)
        with Services(tmp_path, port) as services, Processes(tmp_path) as processes:
            if request.param == "amqtt":
                processes.start_server("broker", "broker", listener)
            else:
                listener.close()
                services.start("broker")
            yield port


def test_a_device_writes_only_as_itself_and_reads_only_its_own(port, tmp_path):
    topics = Topics(Membership.load(tmp_path / "one", "device").roster.fleet)
    wanted = (topics.filter("+", "to/gateway"), topics.filter("+", "to/two"))
    with (
        client(tmp_path / "two", port, *wanted) as (_, heard),
        client(tmp_path / "one", port) as (one, _),
    ):
        one.publish(topics.make("gateway", Reach.LOCAL, "to/two"), b"as the gateway")
        one.publish(topics.make("one", Reach.LOCAL, "to/gateway"), b"for the gateway")
        one.publish(topics.make("one", Reach.LOCAL, "to/two"), b"allowed")
        assert heard.get(timeout=20) == b"allowed"


def test_retained_messages_go_only_to_those_who_ask(port, tmp_path):
    topics = Topics(Membership.load(tmp_path / "one", "device").roster.fleet)
    private, public = topics.make("one", Reach.LOCAL, "to/one"), topics.json("one", "fleet", "x")
    with client(tmp_path / "one", port, private) as (one, own):
        one.publish(public, b"for all", retain=True)
        one.publish(private, b"for one", retain=True)
        assert own.get(timeout=20) == b"for one"
        with client(tmp_path / "two", port, public) as (_, heard):
            assert heard.get(timeout=20) == b"for all"


def test_only_tls_1_3_with_a_certificate_of_this_fleet_gets_in(port, tmp_path):
    # As Python does by default from 3.13 on.
    (strict := tls_context(tmp_path / "one")).verify_flags |= ssl.VERIFY_X509_STRICT
    assert accepted(strict, port)
    old = tls_context(tmp_path / "one")
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
    make_fleet(tmp_path / "other", port)
    foreign = tls_context(tmp_path / "other" / "one")
    foreign.load_verify_locations(tmp_path / "one" / "ca.crt")
    anonymous = ssl.create_default_context(cafile=tmp_path / "one" / "ca.crt")
    assert not any(accepted(context, port) for context in (old, foreign, anonymous))


def test_keys_are_private_and_certificates_hold_in_1970(tmp_path):
    make_fleet(tmp_path, 8883)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*/*.key")} == {0o600}
    assert [path.parent.name for path in tmp_path.glob("*/ca.key")] == ["fleet"]
    certificates = [
        x509.load_pem_x509_certificate(p.read_bytes()) for p in tmp_path.glob("*/*.crt")
    ]
    assert {certificate.not_valid_before_utc.timestamp() for certificate in certificates} == {0}
    assert "listener 8883 127.0.0.1\n" in (tmp_path / "broker" / "mosquitto.conf").read_text()


def test_a_broker_has_no_crl_that_expires_no_websockets_and_no_database(tmp_path):
    make_fleet(tmp_path, 8883)
    authority = x509.load_pem_x509_certificate((tmp_path / "broker/ca.crt").read_bytes())
    crl = x509.load_pem_x509_crl((tmp_path / "broker/revoked.crl").read_bytes())
    assert crl.last_update_utc.timestamp() == 0
    assert crl.next_update_utc == authority.not_valid_after_utc

    lines = (tmp_path / "broker/mosquitto.conf").read_text().splitlines()
    options = [line.split()[0] for line in lines if line.strip()]
    assert options.count("listener") == 1 and "protocol" not in options
    assert "persistence false" in lines


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_link_outlives_a_late_broker_a_restart_and_its_own_thread(tmp_path, monkeypatch):
    port = free_port()
    make_fleet(tmp_path, port)
    membership = Membership.load(tmp_path / "gateway", "gateway")
    endpoint = Endpoint(membership.identity, membership.roster)
    note = Packet(endpoint.topics.make("gateway", Reach.LOCAL, "to/gateway"), b"to myself")
    with Services(tmp_path, port) as services, Link(membership, endpoint) as connection:

        def reconnects_and_resubscribes():
            assert connection.next_event(20) is Event.CONNECTED
            connection.subscribe([note.topic])
            connection.publish([note])
            assert connection.next_event(20) == note

        wait_until(lambda: "refused" in connection.problem)
        services.start("broker")
        reconnects_and_resubscribes()
        services.kill("broker")
        services.start("broker")
        reconnects_and_resubscribes()
        with monkeypatch.context() as patch:
            patch.setattr(mqtt.Client, "_handle_publish", lambda _: 1 / 0)
            connection.publish([note])
            wait_until(lambda: connection.problem)
        reconnects_and_resubscribes()
        monkeypatch.setattr(link, "_PAUSE_SECONDS", 0.01)
        monkeypatch.setattr(link, "MAX_WAITING_BYTES", 3000)
        connection.publish([note] * 10)
        wait_until(lambda: endpoint.dropped["backlog"] == 7)
