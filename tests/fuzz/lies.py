"""Has every member on a bus send damaged copies of its messages, duly signed and sealed."""

from collections import Counter, defaultdict

import msgspec

from covey_protocol import packets
from covey_protocol.endpoint import Endpoint
from tests.fuzz.harness import damage_bytes, damage_value

NAMES = ["gateway", "g1", "d0", "d1", "d4", "p0", "p1", "operator", "sample", "probe", "0" * 16]
FLOATS = [b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"\xff\xff\x7f\x7f", bytes(4), b"\xff" * 4]


def near_miss(value, rng):
    """Changes one part to another of its type, which the decoder will mostly let through."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        changed = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if isinstance(value, dict) and rng.random() < 0.05:
            changed[near_miss(key, rng)] = changed.pop(key)
        else:
            changed[key] = near_miss(value[key], rng)
        return changed
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([0, -1, value - 1, value + 1, 199, 2**53 - 1, 2**62 - 1, 2**63 - 1])
        case float():
            return rng.choice(
                [0.0, -1.0, 1e-300, 1e-3, 1.0, 1e6, 1e300, *map(float, ["inf", "nan"])]
            )
        case str():
            return rng.choice([*NAMES, "", "#", "a/+"])
        case bytes() if value and rng.random() < 0.6:
            at = rng.choice([0, rng.randrange(len(value)) & ~3])
            return (value[:at] + rng.choice(FLOATS) * rng.choice([1, 99]) + value[at + 4 :])[
                : len(value)
            ]
        case bytes():
            return rng.choice([b"", bytes(len(value)), damage_bytes(value, rng)])
        case list():
            return rng.choice([[], value[1:], value * 2, value[::-1]])
    return damage_value(value, rng)


def damage_msgpack(content, rng):
    if (how := rng.choice([near_miss] * 8 + [damage_value, damage_bytes])) is damage_bytes:
        return damage_bytes(content, rng)
    try:
        return msgspec.msgpack.encode(how(msgspec.msgpack.decode(content), rng))
    except OverflowError:
        return b""


class Lies:
    """`copies` follow a genuine message or, for some kinds, come first, just when it is awaited.

    `kinds` counts the messages that were so treated.
    """

    def __init__(self, bus, rng, patch, copies):
        self.kinds = Counter()
        make, pack = Endpoint._packet, packets.pack
        first = defaultdict(lambda: rng.random() < 0.25)

        def pack_damaged(identity, header, body, secret):
            return pack(identity, header, damage_msgpack(body, rng), secret)

        def send(endpoint, message, *route):
            kind = type(message).__name__
            # Kinds that are sent all the time must not crowd the rare ones out.
            chosen = rng.random() < 3 / (self.kinds[kind] + 1)
            self.kinds[kind] += chosen
            packers = [pack, *[pack_damaged] * (copies * chosen)]
            for packer in packers[::-1] if first[kind] else packers:
                packets.pack = packer
                bus.publish([make(endpoint, message, *route)])
            packets.pack = pack
            return packets.Packet("to/no/one/at/all", b"")

        patch.setattr(Endpoint, "_packet", send)
        patch.setattr(packets, "pack", pack)
