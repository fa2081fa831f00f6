"""Feed a parser damaged copies of valid samples: it must parse each or give its own error.

Cases are seeded, so a failure comes back. COVEY_FUZZ_CASES sets how many each test tries and
COVEY_FUZZ_SEED chooses others. Time is counted on the CPU, so a busy machine fails nothing.
"""

import contextlib
import copy
import os
import random
import re
import resource
import signal
import tracemalloc
from collections import Counter

import psutil

from covey_models.errors import CoveyError

EDGES = [0, 1, 2, 3, 4, 12, *(2**bits + step for bits in (7, 8, 15, 16, 31) for step in (-1, 0))]
EDGES += [2**32 - 4, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
NUMBERS = [b"", b"0", b"-1", b"nan", b"inf", b"-inf", b"1e39", b"1e308", b"1e999", b"1e-320"]
NUMBERS += [b"4294967296", b"9" * 20, b"9" * 400, b"9" * 5000, "٣".encode(), "²".encode()]
WORDS = [b"\0", b"\xff", b"\n", b"\r", b'"', b",", b" ", b"\xef\xbb\xbf", b"\\ud800", b"\x1b[2J"]
WORDS += [b"[" * 5000, b"null", b"\xff\xff\xff\x7f", b"\0\0\xc0\x7f", b"\0\0\x80\x7f"]
VALUES = [None, True, -1, *EDGES, 0.5, 1e39, 1e308, float("nan"), float("inf"), [], {}, [[]]]
VALUES += ["", " ", "\0", "../x", "x" * 70_000]
_NATIVE_ROOM = 2**31
"""Address space for what tracemalloc cannot see, such as a database's buffers and threads."""


class TooSlow(BaseException):
    """Not an Exception, so that no parser can swallow it."""


def damage_bytes(sample, rng, words=()):
    """Make one to eight changes. `words` are bytes with a meaning in the format."""
    data = bytearray(sample)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        # Headers come first, and decide how the rest is read.
        start = rng.randint(0, min(len(data), rng.choice([64, len(data), len(data)])))
        end = start + rng.choice([1, 2, 4, 8, 64])
        match rng.randrange(8):
            case 0 if start < len(data):
                data[start] ^= 1 << rng.randrange(8)
            case 1:
                width = rng.choice([1, 2, 4, 8])
                edge = rng.choice(EDGES) % 256**width
                data[start : start + width] = edge.to_bytes(width, rng.choice(["big", "little"]))
            case 2:
                del data[start : rng.choice([end, end, len(data)])]
            case 3:
                data[start:start] = data[start:end] * rng.choice([1, 2, 300])
            case 4:
                word = rng.choice([*WORDS, *words])
                data[start : start + rng.choice([0, len(word)])] = word
            case 5 if number := re.compile(rb"-?[0-9][0-9.]*").search(data, start):
                data[number.start() : number.end()] = rng.choice(NUMBERS)
            case 6:
                source = rng.randint(0, len(data))
                data[start:end] = data[source : source + end - start]
            case _:
                data[start:end] = rng.randbytes(end - start)
    return bytes(data)


def damage_value(sample, rng):
    """Replace, drop or repeat one part of nested lists and dicts, leaving the syntax valid."""
    if not isinstance(sample, dict | list) or not sample or rng.random() < 0.05:
        return copy.deepcopy(rng.choice(VALUES))
    changed = sample.copy()
    key = rng.choice(list(sample) if isinstance(sample, dict) else range(len(sample)))
    match rng.randrange(8):
        case 0:
            del changed[key]
        case 1 if isinstance(changed, list):
            changed += [changed[key]] * rng.choice([1, 300])
        case _:
            changed[key] = damage_value(changed[key], rng)
    return changed


def fuzz(parse, samples, *, cases=200, damage=damage_bytes, own=CoveyError, seconds=3, mb=64):
    """Call `parse(damage(sample, rng))`; return how many cases were "parsed" and "refused".

    Each sample must parse as it is. `own` is the error, or tuple of errors, that `parse` may give.
    """
    for sample in samples:
        parse(sample)
    seed = os.environ.get("COVEY_FUZZ_SEED", "0")
    outcomes = Counter()
    for number in range(int(os.environ.get("COVEY_FUZZ_CASES", cases))):
        rng = random.Random(f"{seed}/{number}")
        case = damage(rng.choice(samples), rng)
        try:
            with capped(seconds, mb):
                parse(case)
            outcomes["parsed"] += 1
        except (Exception, TooSlow) as error:
            if not isinstance(error, own):
                raise AssertionError(f"case {number} of seed {seed}: {case!r:.2000}") from error
            outcomes["refused"] += 1
    return outcomes


@contextlib.contextmanager
def capped(seconds, mb):
    """Raise TooSlow after that much CPU time, and MemoryError if more was allocated at once."""

    def interrupt(*_):
        raise TooSlow(f"over {seconds} s of CPU")

    limits = resource.getrlimit(resource.RLIMIT_AS)
    room = psutil.Process().memory_info().vms + _NATIVE_ROOM
    handler = signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
    tracemalloc.start()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGPROF, handler)
        if peak > mb * 1e6:
            raise MemoryError(f"{peak / 1e6:.0f} MB at once, over the cap of {mb}")
