"""A capture file's bytes, a block at a time, through gzip if need be."""

import gzip
import io
import zlib

from covey_device.sources.network.frames import PADDING
from covey_models.errors import CoveyError

MAX_RECORD_BYTES = 16 << 20
BATCH_FRAMES = 8192

_GZIP = b"\x1f\x8b"
_BLOCK_BYTES = 2 << 20


def damaged(cause: str) -> CoveyError:
    return CoveyError(f"the capture is damaged: {cause}; `pcapfix` may repair it")


class Stream:
    """`buffer[:size]` holds the bytes that are read and not yet used."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        self._gzip_ended_early = False
        self.buffer, self.size = PADDING, 0

    @property
    def truncated(self) -> bool:
        """Meaningful once `refill` has found no more."""
        return self._gzip_ended_early or self.size > 0

    def refill(self, used: int, wanted: int = _BLOCK_BYTES) -> bool:
        """Drops the first `used` bytes. Tells whether any more came."""
        parts, got = [self.buffer[used : self.size]], 0
        try:
            # A plain read would lose what it had unpacked when it met the end of a cut file.
            while got < wanted and (part := self._file.read1(wanted - got)):
                parts.append(part)
                got += len(part)
        except EOFError:
            self._gzip_ended_early = True
        except (zlib.error, gzip.BadGzipFile) as error:
            raise CoveyError(f"its gzip data is damaged ({error}); copy the file again") from None
        self.buffer, self.size = b"".join([*parts, PADDING]), self.size - used + got
        return got > 0
