"""What the operator's workstation reads: Suricata's log, times, and what boards sealed."""

import gzip
import json
import zlib

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from covey.alert_reader import evidence_text, summary
from covey.labelling import make_labelling
from covey_protocol.alerts import Details, Evidence, open_details, open_evidence
from covey_protocol.sealing import seal
from tests.fuzz.harness import capped, damage_bytes, damage_value, fuzz
from tests.watch.eve import event

KEY = X25519PrivateKey.from_private_bytes(bytes(range(32)))
USUAL = dict.fromkeys(("task", "host", "eve", "start", "end", "last", "length"))
USUAL |= {"match": "", "clear": False}
EVENTS = event() + event(event_type="dns") + event(flow={"start": "2027-01-31T14:00:00.1+0100"})
DETAILS = Details({"ports": 95.0, "state": "idle", "gap": None}, {"10.0.0.66": 5}, 0.9, "")
EVIDENCE = Evidence(["seconds", "source"], [[-1.5, "10.0.0.66"], [0, None]])


def damage_events(sample, rng):
    lines = map(json.loads, sample.splitlines())
    return "".join(json.dumps(damage_value(line, rng)) + "\n" for line in lines).encode()


@pytest.mark.parametrize(
    ("sample", "damage"),
    [
        (EVENTS.encode(), damage_bytes),
        (EVENTS.encode(), damage_events),
        (gzip.compress(EVENTS.encode(), mtime=0), damage_bytes),
    ],
    ids=["bytes", "values", "gzip"],
)
def test_suricatas_log(tmp_path, sample, damage):
    def label(content):
        (path := tmp_path / "eve.json").write_bytes(content)
        make_labelling(None, **USUAL | {"eve": path})

    assert fuzz(label, [sample], cases=100, damage=damage)["refused"]


def test_times_and_hosts():
    def label(typed):
        words = typed.decode(errors="surrogateescape").split("|")
        make_labelling(
            "scan", **USUAL | dict(zip(("start", "length", "host"), words, strict=False))
        )

    samples = [b"2999-12-30 2:05:07.5 pm +01:00|1h 30m|10.0.0.9", b"1.5d ago", b"14:05|9s|::1"]
    outcomes = fuzz(label, samples)
    assert outcomes["parsed"] and outcomes["refused"]


def sealed(packed):
    """As a captured board could: a sound seal around anything."""
    public = KEY.public_key().public_bytes_raw()
    return public + seal(KEY.exchange(KEY.public_key()), public * 2, packed)


def damage_sealed(value, rng):
    layers = [msgspec.to_builtins, msgspec.msgpack.encode, zlib.compress, sealed]
    damaged = rng.choice([0, 0, 1, 1, 2, 3])
    for depth, wrap in enumerate(layers):
        value = wrap(value)
        if depth == damaged:
            value = (damage_bytes if depth else damage_value)(value, rng)
    return value


def read_details(content):
    return summary(open_details(KEY, content))


def read_evidence(content):
    return evidence_text(open_evidence(KEY, content))


@pytest.mark.parametrize(
    ("value", "read", "own"), [(DETAILS, read_details, ()), (EVIDENCE, read_evidence, ValueError)]
)
def test_what_a_board_sealed(value, read, own):
    sample = sealed(zlib.compress(msgspec.msgpack.encode(value)))
    assert "10.0.0.66" in read(sample)
    outcomes = fuzz(read, [sample], damage=lambda _, rng: damage_sealed(value, rng), own=own)
    assert outcomes["parsed"] and bool(outcomes["refused"]) == bool(own)


@pytest.mark.parametrize(("size", "opens"), [(16_000, True), (17_000, False), (4_000_000, False)])
def test_a_small_seal_cannot_swell_into_great_details(size, opens):
    content = sealed(zlib.compress(msgspec.msgpack.encode(Details({}, {}, None, "x" * size))))
    with capped(3, mb=1):
        assert bool(open_details(KEY, content)) == opens


@pytest.mark.parametrize(("length", "width"), [(2_000_000, 0), (1, 2_000_000)])
def test_a_small_seal_cannot_swell_into_a_great_table(length, width):
    rows = [[None] * width] * length
    content = sealed(zlib.compress(msgspec.msgpack.encode(Evidence([], rows)), 1))
    with capped(3, mb=16), pytest.raises(ValueError, match="length"):
        open_evidence(KEY, content)
