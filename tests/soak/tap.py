"""Everything that crosses a fleet's brokers, opened with the members' own keys."""

import contextlib
import hashlib
import threading
import time
from collections import defaultdict

import msgspec
import paho.mqtt.client as mqtt
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from covey_protocol import packets
from covey_protocol.membership import tls_context
from covey_protocol.messages import Route

NAME = "tap"
_SALT_BYTES = 32


class Tap:
    """`hear` is given the header and the body of each public or direct message, once.

    `uses` gives, for each salt and each sequence number, the packets that bore it.
    """

    def __init__(self, folder, identities, hear):
        self._folder, self._identities, self._hear = folder, identities, hear
        self.uses, self._heard, self._lock = defaultdict(set), set(), threading.Lock()

    def listen(self, address, stop):
        """It redials far sooner than a member does, so little passes unseen after a restart."""
        context = tls_context(self._folder)
        while not stop.is_set():
            client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
            client.tls_set_context(context)
            client.on_message = lambda _client, _data, message: self._take(message)
            with contextlib.suppress(OSError):
                client.connect(*address)
                client.subscribe("covey/#")
                while not (stop.is_set() or client.loop(0.2)):
                    pass
            time.sleep(0.02)

    def _take(self, message):
        digest = hashlib.sha256(message.payload).digest()[:12]
        with self._lock:
            if digest not in self._heard and not message.topic.endswith(("/roster", "/charter")):
                self._heard.add(digest)
                self._open(packets.unpack(message.payload), digest)

    def _open(self, packet, digest):
        header, sealed = packet.header, []
        self.uses[header.sender, header.session, header.sequence].add(digest)
        if header.route is Route.PUBLIC:
            self._hear(header, packet.body)
        elif header.route is Route.DIRECT:
            sealed = [packet.body]
            theirs = self._identities[header.recipient].public.sealing_key
            ours = self._identities[header.sender].sealing_key
            self._hear(
                header, packet.open(ours.exchange(X25519PublicKey.from_public_bytes(theirs)))
            )
        elif not header.kind.endswith("Rekey"):
            wraps, body = msgspec.msgpack.decode(packet.body)
            sealed = [body, *(wrapped for *_, wrapped in wraps)]
        for place, each in enumerate(sealed):
            self.uses[bytes(each[:_SALT_BYTES])].add((digest, place))
