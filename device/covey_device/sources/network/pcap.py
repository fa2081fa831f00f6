"""The pcap format (draft-ietf-opsawg-pcap): a file header, then a header before each frame."""

import struct
from collections.abc import Iterator

import numpy as np

from covey_device.sources.network.frames import SECOND, Frames, gather, require_supported
from covey_device.sources.network.stream import BATCH_FRAMES, MAX_RECORD_BYTES, Stream, damaged

# By its first bytes: a file's byte order, fractions in a microsecond and record header's length.
MAGICS = {
    struct.pack(f"{order}I", magic): (order, fractions, header)
    for order in "<>"
    for magic, fractions, header in (
        (0xA1B2C3D4, 1, 16),
        (0xA1B23C4D, 1000, 16),
        (0xA1B2CD34, 1, 24),
    )
}
_FILE_HEADER, _MAJOR_VERSION = 24, 2


def read_pcap(stream: Stream) -> Iterator[Frames]:
    if stream.size < _FILE_HEADER:
        return
    order, fractions, header = MAGICS[stream.buffer[:4]]
    major, link = struct.unpack_from(f"{order}4xH14xI", stream.buffer)
    if major != _MAJOR_VERSION:
        raise damaged(f"it claims pcap version {major}")
    link &= 0xFFFF  # The upper bits tell of a frame check sequence.
    require_supported(link)
    layout = np.dtype([(name, f"{order}u4") for name in ("seconds", "fraction", "kept", "wire")])
    kept_at = struct.Struct(f"{order}8xI").unpack_from
    place = _FILE_HEADER
    while True:
        buffer, size, places = stream.buffer, stream.size, []
        # The only work done for each packet in Python.
        for _ in range(BATCH_FRAMES):
            following = place + header + kept_at(buffer, place)[0]
            if following > size:
                break
            places.append(place)
            place = following
        if places:
            starts = np.array(places, np.int64)
            records = gather(buffer, starts, layout)
            starts += header
            times = records["seconds"].astype(np.int64) * SECOND + records["fraction"] // fractions
            wire = np.maximum(records["wire"], records["kept"]).astype(np.int64)
            links = np.full(len(starts), link)
            yield Frames(buffer, starts, starts + records["kept"], wire, times, links)
        if following - place > MAX_RECORD_BYTES:
            raise damaged(f"a packet claims {following - place - header:,} bytes")
        if following > size:
            if not stream.refill(place):
                return
            place = 0
