"""Captured frames, left where they lie in one buffer, and the link layers that wrap them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey_models.arrays import Integers
from covey_models.errors import CoveyError

SECOND = 1_000_000

# LINKTYPE_ numbers, as both capture formats use them.
NULL, ETHERNET, RAW, LOOP, COOKED, RAW_IPV4, RAW_IPV6, COOKED_2 = 0, 1, 101, 108, 113, 228, 229, 276
ETHER_IPV4, ETHER_ARP, ETHER_IPV6 = 0x0800, 0x0806, 0x86DD

# Each header's length, and the place of its EtherType. With none, IP's version field decides.
_HEADERS = {
    ETHERNET: (14, 12),
    COOKED: (16, 14),
    COOKED_2: (20, 0),
    NULL: (4, None),
    LOOP: (4, None),
    # Some programs write their system's own number for raw IP, 12 or 14.
    **dict.fromkeys((RAW, RAW_IPV4, RAW_IPV6, 12, 14), (0, None)),
}
_OTHER_LINKS = {
    6: "Token Ring",
    8: "SLIP",
    9: "PPP",
    10: "FDDI",
    50: "PPP in HDLC",
    51: "PPPoE",
    104: "Cisco HDLC",
    105: "IEEE 802.11",
    107: "Frame Relay",
    117: "pflog",
    119: "IEEE 802.11 with Prism",
    127: "IEEE 802.11 with radiotap",
    187: "Bluetooth HCI",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    239: "NFLOG",
    249: "USBPcap",
    251: "Bluetooth LE",
    252: "Wireshark PDU export",
    253: "Netlink",
}
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_MOST_TAGS = 4
_ETHER_BY_VERSION = np.zeros(16, np.int64)
_ETHER_BY_VERSION[[4, 6]] = ETHER_IPV4, ETHER_IPV6

# Ends every buffer, so that a whole header can be read at any frame's end and judged afterwards.
PADDING = bytes(64)


class Frames(NamedTuple):
    """`times` are in microseconds. `wire` is each frame's length before any snap length cut it."""

    buffer: bytes
    starts: Integers
    ends: Integers
    wire: Integers
    times: Integers
    links: Integers


def gather(buffer: bytes, places: Integers, layout: np.dtype[Any] | str) -> NDArray[Any]:
    """The value that lies at each place, aligned or not."""
    size = np.dtype(layout).itemsize
    everywhere = np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))
    return everywhere[places].view(layout)


def is_supported(links: Integers) -> NDArray[np.bool_]:
    return np.isin(links, list(_HEADERS))


def require_supported(link: int) -> None:
    if link not in _HEADERS:
        name = f" ({_OTHER_LINKS[link]})" if link in _OTHER_LINKS else ""
        raise CoveyError(
            f"link type {link}{name} is not supported; "
            "capture on an Ethernet, raw IP or loopback interface, or on `any`"
        )


def strip_links(frames: Frames) -> tuple[Integers, Integers]:
    """Each frame's EtherType, and where its network header starts: at the frame's end at most."""
    buffer, ends = frames.buffer, frames.ends
    kinds, places = np.empty_like(ends), np.empty_like(ends)
    links = np.flatnonzero(np.bincount(frames.links)).tolist()
    for link in links:
        rows = np.flatnonzero(frames.links == link) if len(links) > 1 else slice(None)
        length, kind_at = _HEADERS[link]
        places[rows] = frames.starts[rows] + length
        if kind_at is None:
            kinds[rows] = _ETHER_BY_VERSION[gather(buffer, places[rows], "u1") >> 4]
        else:
            kinds[rows] = gather(buffer, frames.starts[rows] + kind_at, ">u2")
    for _ in range(_MOST_TAGS):
        tagged = np.flatnonzero(np.logical_or.reduce([kinds == tag for tag in _VLAN_TAGS]))
        if not len(tagged):
            break
        kinds[tagged] = gather(buffer, places[tagged] + 2, ">u2")
        places[tagged] += 4
    return kinds, np.minimum(places, ends)
