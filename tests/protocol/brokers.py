"""A small fleet's files, and plain clients with which to try a real broker."""

import contextlib
import queue
import socket
import ssl

import paho.mqtt.client as mqtt

from covey.demo.fleet import create_fleet
from covey_models.privacy.accountant import Budget
from covey_protocol.membership import tls_context
from tests.samples import TASK, records


def make_fleet(root, port):
    create_fleet(root, port, TASK, {"one": records(1), "two": records(1)}, Budget())


@contextlib.contextmanager
def client(folder, port, *topics):
    heard, connection = queue.Queue(), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    connection.username_pw_set("gateway")  # Must count for nothing beside the certificate.
    connection.tls_set_context(tls_context(folder))
    connection.on_subscribe = lambda *_: heard.put("subscribed")
    connection.on_message = lambda _client, _data, message: heard.put(message.payload)
    connection.connect("127.0.0.1", port)
    connection.loop_start()
    try:
        for topic in topics:
            connection.subscribe(topic)
            assert heard.get(timeout=20) == "subscribed"
        yield connection, heard
    finally:
        connection.disconnect()
        connection.loop_stop()


def accepted(context, port):
    try:
        with context.wrap_socket(
            socket.create_connection(("127.0.0.1", port), 20), server_hostname="127.0.0.1"
        ) as stream:
            stream.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01x")
            return stream.recv(4) == b"\x20\x02\x00\x00"
    except (ssl.SSLError, ConnectionError):
        return False
