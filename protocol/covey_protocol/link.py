"""The MQTT connection. It reconnects for ever, and its threads do nothing but move bytes.

Everything goes at QoS 0 on a clean session: the protocol retries by itself, so the broker need
remember nothing. Work happens on the thread that calls `next_event`, so however long training
takes, the keepalive is answered.
"""

import contextlib
import enum
import logging
import queue
import random
import secrets
import socket
import threading
import time
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from covey_models.errors import CoveyError
from covey_protocol.endpoint import Endpoint
from covey_protocol.membership import (
    CERTIFICATE,
    NEXT_CERTIFICATE,
    Membership,
    certificate_end,
    tls_context,
)
from covey_protocol.packets import MAX_PACKET_BYTES, Packet
from covey_protocol.sealing import derive
from covey_protocol.supervision import Pulse

KEEPALIVE_SECONDS = 30
MAX_RETRY_SECONDS = 2.5
# Past this, reading pauses and the broker holds the rest, so our memory does not follow the fleet.
MAX_WAITING_BYTES = 2 << 20
_PAUSE_SECONDS = 5.0
_JAM_SECONDS = 30.0
_CONNECT_SECONDS = 15
# Above the slowest way to fail: a name lookup, a connection and a handshake, each timing out.
_STALL_SECONDS = 120.0
# Charged to each waiting packet, so that a flood of empty ones is bounded too.
_PACKET_OVERHEAD = 1024
# More than the largest packet with the longest topic.
_MOST_READ_BYTES = MAX_PACKET_BYTES + (1 << 17)

_log = logging.getLogger(__name__)


class Event(enum.Enum):
    CONNECTED = enum.auto()


def _send_without_delay(_client: mqtt.Client, _data: Any, stream: Any) -> None:
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _Client(mqtt.Client):
    pulse: Pulse
    drained_at: float

    def loop_misc(self) -> MQTTErrorCode:
        """paho's thread comes through here at least once a second."""
        self.pulse.beat()
        if not self.want_write():
            self.drained_at = self.pulse.last
        return super().loop_misc()

    def _packet_read(self) -> MQTTErrorCode:
        """paho keeps all 256 MiB that MQTT allows. What is left is still dropped as oversized."""
        del self._in_packet["packet"][_MOST_READ_BYTES:]
        return super()._packet_read()


class Link:
    """A context manager. `problem` says why the link is down, or is empty."""

    def __init__(self, membership: Membership, endpoint: Endpoint) -> None:
        self._membership, self._endpoint = membership, endpoint
        tls_context(membership.folder)  # Fails at once on damaged certificates.
        self._events: queue.SimpleQueue[Packet | _Client] = queue.SimpleQueue()
        # Each total has one writer, so neither needs a lock.
        self._bytes_queued = self._bytes_taken = 0
        self._client: _Client | None = None
        self._subscribed: list[str] = []
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_connected, name="link", daemon=True)
        self.address, self.problem = "", "no answer yet"
        self.pulse = Pulse("the network thread", _STALL_SECONDS)

    def __enter__(self) -> "Link":
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        # A clean disconnection cancels the last will, so we send it ourselves.
        if will := self._endpoint.last_will():
            self.publish([will])
        if self._client and not self.problem:
            self.redial()
            self._keeper.join(1)

    def redial(self) -> None:
        if self._client:
            self._client.disconnect()

    def subscribe(self, topics: list[str]) -> None:
        """The broker handles this before whatever we publish next, so no reply is missed."""
        if self._client and topics != self._subscribed:
            if added := [(topic, 0) for topic in topics if topic not in self._subscribed]:
                self._client.subscribe(added)
            if dropped := [topic for topic in self._subscribed if topic not in topics]:
                self._client.unsubscribe(dropped)
            self._subscribed = topics

    def publish(self, packets: list[Packet]) -> None:
        if not (packets and self._client) or self.problem:
            return
        # paho queues without limit at QoS 0, so retries would pile up on a link that is too slow.
        if self._client.want_write() and time.monotonic() - self._client.drained_at > _JAM_SECONDS:
            self._endpoint.dropped["backlog"] += len(packets)
            return
        for packet in packets:
            self._client.publish(packet.topic, packet.payload, retain=packet.retain)

    def next_event(self, timeout: float) -> Packet | Event | None:
        try:
            event = self._events.get(timeout=max(0, timeout))
        except queue.Empty:
            return None
        if isinstance(event, Packet):
            self._bytes_taken += len(event.payload) + _PACKET_OVERHEAD
            return event
        self._client, self._subscribed = event, []
        self._endpoint.broker, self._endpoint.certified_until = event.user_data_get()
        return Event.CONNECTED

    def _on_message(self, _client: mqtt.Client, _data: Any, message: mqtt.MQTTMessage) -> None:
        give_up = time.monotonic() + _PAUSE_SECONDS
        while self._bytes_queued - self._bytes_taken > MAX_WAITING_BYTES:
            if time.monotonic() > give_up or self._closing.wait(0.002):
                self._endpoint.dropped["backlog"] += 1
                return
        self._bytes_queued += len(message.payload) + _PACKET_OVERHEAD
        self._events.put(Packet(message.topic, bytes(message.payload)))

    def _keep_connected(self) -> None:
        delay, failures, logged = 0.1, 0, set[tuple[str, str]]()
        while not self._closing.is_set():
            self.pulse.beat()
            began = time.monotonic()
            brokers = list(self._membership.brokers(self._endpoint.roster).items())
            # Every other try is for the best broker, which may only be restarting.
            name, (host, port) = brokers[(failures + 1) // 2 % len(brokers) if failures % 2 else 0]
            self.address = f"{host}:{port}"
            try:
                problem = self._hold_connection(name, host, port, failures)
            except (OSError, ValueError, CoveyError) as error:
                problem = str(error)
            failures = failures + 1 if self.problem else 0
            logged = logged if self.problem else set()
            if not self._closing.is_set() and (name, problem) not in logged:
                _log.warning("no link to the broker at %s: %s; retrying", self.address, problem)
            logged.add((name, problem))
            self.problem = problem
            lasted = time.monotonic() - began > MAX_RETRY_SECONDS
            delay = 0.2 if lasted else min(2 * delay, MAX_RETRY_SECONDS)
            # Jitter keeps a whole fleet from returning at the same instant.
            self._closing.wait(random.uniform(delay / 2, delay))

    def _new_client(self, broker: str, certificate: str) -> _Client:
        """A fresh client carries no half-sent packets over."""
        folder = self._membership.folder
        identity, will = self._endpoint.identity, self._endpoint.last_will()
        # Nobody can guess a service's id to evict it. It stays the same, so that a new connection
        # ends a half-open one, whose will would otherwise come later and call us offline.
        secret = derive(identity.sealing_key.private_bytes_raw(), b"", b"client id")
        suffix = secret[:8].hex() if will else secrets.token_hex(8)
        client = _Client(
            CallbackAPIVersion.VERSION2,
            f"{identity.name}-{suffix}",
            userdata=(broker, certificate_end((folder / certificate).read_bytes())),
            reconnect_on_failure=False,
        )
        if will:
            client.will_set(will.topic, will.payload, retain=True)
        client.tls_set_context(tls_context(folder, certificate=certificate))
        client.pulse, client.drained_at = self.pulse, time.monotonic()
        client.on_message = self._on_message
        client.on_socket_open = _send_without_delay
        return client

    def _hold_connection(self, broker: str, host: str, port: int, failures: int) -> str:
        """Connect, and return the reason once the connection has ended."""
        folder = self._membership.folder
        # Read for each try, so that a certificate copied onto a shelved board takes effect.
        trial = (folder / NEXT_CERTIFICATE).exists() and failures % 3 == 0
        client = self._new_client(broker, NEXT_CERTIFICATE if trial else CERTIFICATE)
        answered = threading.Event()
        network_threads: list[threading.Thread] = []
        reason = "it refused our certificate, which may be expired, revoked or another fleet's"

        # paho closes a pair of sockets only when the client is freed, so this must not hold it.
        def on_connect(connected: Any, _data: Any, _flags: Any, code: Any, _more: Any) -> None:
            nonlocal reason
            reason = f"it refused us ({code})" if code.is_failure else "connection lost"
            if not code.is_failure:
                self.problem = ""
                self._events.put(connected)
                network_threads.append(threading.current_thread())
            answered.set()

        client.on_connect = on_connect
        client.on_disconnect = lambda *_: answered.set()
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        self._membership.dialled[broker] = [(str(address[0]), port) for *_, address in found]
        client.connect(host, port, KEEPALIVE_SECONDS)
        client.loop_start()
        try:
            answered.wait(_CONNECT_SECONDS)
            for thread in network_threads:
                _log.info("connected to the broker at %s", self.address)
                if trial:
                    (folder / NEXT_CERTIFICATE).replace(folder / CERTIFICATE)
                    _log.info("now using a renewed certificate")
                # Waiting on the thread itself also catches its death by an exception inside paho.
                if not self._closing.is_set():
                    thread.join()
        finally:
            client.disconnect()
            # paho's thread erases its own handle as it ends, even while this is looking at it.
            with contextlib.suppress(AttributeError):
                client.loop_stop()
            if stream := client.socket():
                with contextlib.suppress(OSError):
                    stream.close()
        return reason
