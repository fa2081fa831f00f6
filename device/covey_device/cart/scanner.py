"""A barcode scanner on a serial port, which sends each code on a line. It is never written to."""

import math
import re
import time
from collections import Counter

from covey_device.sources.ports import Port
from covey_device.sources.sensor.lines import LineSplitter

# Scanners may frame a code with control characters, and name its symbology first, as in `]E0`.
_FRAMING = bytes(range(ord(" ") + 1))
_SYMBOLOGY = re.compile(rb"^\][A-Za-z][0-9A-Za-z]")
_MOST_AT_ONCE = 32


class Barcodes:
    """Cuts a scanner's bytes into codes."""

    def __init__(self) -> None:
        self._lines = LineSplitter(Counter())

    def feed(self, chunk: bytes) -> list[str]:
        """An empty chunk is a silence, which ends the code of a scanner that sends no line end."""
        lines = self._lines.feed(chunk.replace(b"\x03", b"\n") or b"\n")[:_MOST_AT_ONCE]
        codes = (_SYMBOLOGY.sub(b"", line.lstrip(_FRAMING)).strip(_FRAMING) for line in lines)
        return [code.decode("latin-1") for code in codes if code]


class Scanner:
    def __init__(self, port: str, baud: int) -> None:
        self._port = Port(port, baud, time.monotonic, prompt=True)
        self._opening, self._barcodes = 0, Barcodes()

    def read(self) -> list[str]:
        """Waits under half a second."""
        chunk = b"".join(part.data for part in self._port.read())
        if self._opening != self._port.openings:
            self._opening, self._barcodes = self._port.openings, Barcodes()
        return self._barcodes.feed(chunk)

    def problem(self) -> str:
        """Only a failure of the port: silence would tell the gateway that nobody shops."""
        return self._port.problem("barcode", 0, math.inf)

    def close(self) -> None:
        self._port.close()
