"""What a flow says of itself. Every feature is a whole number, so text carries it exactly."""

import numpy as np
from numpy.typing import NDArray

from covey_device.sources.network.codes import CODES
from covey_device.sources.network.flow import DESTINATION, Field, unpack_header
from covey_device.sources.network.packets import ARP, ICMP, ICMPV6, TCP, UDP, Role
from covey_models.arrays import Integers

_transport, _service, _answer = (CODES[name].index for name in ("transport", "service", "answer"))

_TRANSPORTS = np.full(ARP + 1, _transport("other"), np.uint8)
_TRANSPORTS[[TCP, UDP, ARP]] = _transport("tcp"), _transport("udp"), _transport("arp")
_TRANSPORTS[[ICMP, ICMPV6]] = _transport("icmp")

_SERVICES = np.full(1 << 16, _service("other"), np.uint8)
_SERVICES[[53, 67, 68, 123, 137, 138, 546, 547, 1900, 5353, 5355]] = _service("lookup")
_SERVICES[[80, 443, 8000, 8080, 8443]] = _service("web")
_SERVICES[[21, 22, 23, 1883, 3389, 5900, 8883]] = _service("login")

_SYSTEM_PORTS = 1024
_TRACEROUTE_PORTS = 33434, 33534


def _to_group(flows: Integers) -> NDArray[np.bool_]:
    """Multicast, or an IPv4 address that ends in 255."""
    high, low = flows[:, DESTINATION].T
    ipv4 = (high == 0) & (low & 0xFFFF_FFFF == 0xFFFF_0000)
    group: NDArray[np.bool_] = np.where(
        ipv4, (low >> 36 & 0xF == 0xE) | (low >> 56 == -1), high & 0xFF == 0xFF
    )
    return group


def is_attempt(flows: Integers) -> NDArray[np.bool_]:
    """Whether a flow opened by trying one host's service, and not as a reply."""
    roles, protocols, source_ports, ports = unpack_header(flows)
    from_server = (source_ports > 0) & (source_ports < _SYSTEM_PORTS) & (ports >= _SYSTEM_PORTS)
    tcp, bare = protocols == TCP, roles == Role.BARE
    # A server sends these too, to a client whose first packets were not captured.
    doubtful = (roles == Role.DATA) | tcp & (bare | (roles == Role.CLOSE))
    probe = (roles == Role.ASK) | (roles == Role.ODD) | bare & ~tcp
    tracing = (protocols == UDP) & (ports >= _TRACEROUTE_PORTS[0]) & (ports <= _TRACEROUTE_PORTS[1])
    attempts: NDArray[np.bool_] = (probe | doubtful & ~from_server) & ~tracing & ~_to_group(flows)
    return attempts


def flow_features(flows: Integers) -> dict[str, NDArray[np.generic]]:
    roles, protocols, _, ports = unpack_header(flows)
    sent, received = flows[:, Field.SENT], flows[:, Field.RECEIVED]
    signs = [flows[:, Field.PAYLOAD_RECEIVED], flows[:, Field.ACCEPTS], flows[:, Field.REFUSALS]]
    return {
        "transport": _TRANSPORTS[protocols],
        "service": _SERVICES[ports],
        "to_group": _to_group(flows),
        "opening": roles,
        "answer": np.select(
            [count > 0 for count in (*signs, received)],
            list(map(_answer, ("data", "accepted", "refused", "acknowledged"))),
            _answer("silence"),
        ),
        "closed": flows[:, Field.CLOSES] > 0,
        "duration_ms": (flows[:, Field.LATEST] - flows[:, Field.BORN]) // 1000,
        "packets_sent": sent,
        "packets_received": received,
        "mean_payload_sent": flows[:, Field.PAYLOAD_SENT] // sent,
        "mean_payload_received": flows[:, Field.PAYLOAD_RECEIVED] // np.maximum(received, 1),
    }
