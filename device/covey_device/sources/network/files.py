"""Flows from a capture file, streamed in bounded memory. Its content tells its format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from covey_device.sources.network import pcap, pcapng
from covey_device.sources.network.decoding import decode
from covey_device.sources.network.extractor import Extractor, Looks, join
from covey_device.sources.network.frames import Frames
from covey_device.sources.network.keys import run_starts
from covey_device.sources.network.packets import Packets
from covey_device.sources.network.settings import DEFAULT_MAX_FLOWS
from covey_device.sources.network.stream import Stream
from covey_device.sources.source import Observations
from covey_models.arrays import Integers
from covey_models.errors import CoveyError

Warn = Callable[[str], None]

_READERS = {**dict.fromkeys(pcap.MAGICS, pcap.read_pcap), pcapng.MAGIC: pcapng.read_pcapng}


def _reader(stream: Stream) -> Callable[[Stream], Iterator[Frames]] | None:
    stream.refill(0, 24)
    return _READERS.get(stream.buffer[: min(stream.size, 4)])


def is_capture(path: Path) -> bool:
    """False for a pipe, which looking would use up."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            return _reader(Stream(file)) is not None
        except CoveyError:
            return False


def read_packets(path: Path, warn: Warn) -> Iterator[Packets]:
    count = skipped = 0
    with path.open("rb") as file:
        try:
            if not (reader := _reader(stream := Stream(file))):
                raise CoveyError("not a pcap or pcapng file; `tcpdump -w FILE` makes one")
            for frames in reader(stream):
                packets, _ = decode(frames)
                count += len(frames.times)
                skipped += len(frames.times) - packets.size
                yield packets
        except CoveyError as error:
            raise CoveyError(f"{path}: {error}") from None
    if stream.truncated:
        warn(f"{path} is truncated; read its {count:,} whole packets")
    if skipped:
        warn(f"{path}: skipped {skipped:,} of {count:,} frames, which hold no IP or ARP header")


def all_looks(batches: Iterable[Packets], extractor: Extractor) -> Iterator[Looks]:
    for packets in batches:
        yield from extractor.add(packets)
    yield from extractor.finish()


def _release(held: list[Looks], in_progress: Integers) -> Iterator[Looks]:
    """Gives the last look of each flow that has ended, and leaves those of the others held."""
    if held:
        looks = join(held)
        latest_first = len(looks.serials) - 1 - looks.serials[::-1].argsort(kind="stable")
        rows = latest_first[run_starts(looks.serials[latest_first])]
        ended = ~np.isin(looks.serials[rows], in_progress)
        held[:] = [looks.take(rows[~ended])]
        if ended.any():
            yield looks.take(rows[ended])


def last_looks(batches: Iterable[Packets], extractor: Extractor) -> Iterator[Looks]:
    """One look for each flow. Flows that are released together come as they began."""
    held: list[Looks] = []
    waiting: list[Packets] = []
    count = released_at = 0
    for packets in batches:
        waiting.append(packets)
        count += packets.size
        # Full batches cost the least for each packet.
        while count - extractor.packets >= (room := extractor.until_checkpoint):
            joined = join(waiting)
            held += extractor.add(joined.take(slice(room)))
            waiting = [joined.take(slice(room, None))]
            # A release goes through every open flow, so a large table has them less often.
            if extractor.packets - released_at >= len(extractor.table):
                released_at = extractor.packets
                yield from _release(held, extractor.table.serials())
    held += all_looks([join(waiting)] if waiting else [], extractor)
    yield from _release(held, np.empty(0, np.int64))


def read_flows(path: Path, warn: Warn, max_flows: int = DEFAULT_MAX_FLOWS) -> Iterator[Looks]:
    """A damaged file gives the flows that come before the damage, and then its error."""
    extractor, errors = Extractor(max_flows), []

    def sound_packets() -> Iterator[Packets]:
        try:
            yield from read_packets(path, warn)
        except CoveyError as error:
            errors.append(error)

    yield from last_looks(sound_packets(), extractor)
    if errors:
        raise errors[0]
    if extractor.evicted_flows:
        warn(
            f"{path}: over {max_flows:,} flows were open at once, so the quietest "
            f"{extractor.evicted_flows:,} were ended early; any that resumed has a second row"
        )


def read_capture(path: Path, warn: Warn, *, every_look: bool = False) -> Iterator[Observations]:
    """A record for each flow or, with `every_look`, those that live capture would have given."""
    looks = (
        all_looks(read_packets(path, warn), Extractor()) if every_look else read_flows(path, warn)
    )
    return map(Looks.observations, looks)
