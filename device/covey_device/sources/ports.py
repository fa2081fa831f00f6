"""A serial line or a UDP endpoint that is listened to, and reopened whenever it fails.

Unless it is made writable, a serial line is held through a read-only descriptor.
"""

import contextlib
import errno
import fcntl
import math
import os
import select
import socket
import termios
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import serial

from covey_device.sources.port_names import udp_address
from covey_device.sources.port_users import user_of

MAX_READ_BYTES = 1 << 16
RETRY_SECONDS = 2.0
_WAIT_SECONDS = 0.25
# Waking for every message would cost more than reading it. A port that is filling gets no pause.
_GATHER_SECONDS, _FILLING_BYTES = 0.2, 2048
_INPUT_FLAGS, _CONTROL_FLAGS, _LOCAL_FLAGS = 0, 2, 3
_IN_USE = "share it through a router such as mavlink-router, or name another port"
_FIXES = {
    errno.ENOENT: "plug it in, or name one from /dev/serial/by-id",
    errno.EACCES: "add Covey's user to the group that owns it, usually dialout",
    errno.EBUSY: _IN_USE,
    errno.EADDRINUSE: "give Covey an endpoint of its own",
    errno.EIO: "check the cable",
}


class Chunk(NamedTuple):
    """`origin` is the address that a datagram came from."""

    data: bytes
    origin: Any = None


class _SerialLine:
    def __init__(self, path: str, baud: int, writable: bool) -> None:
        # Opening alone can raise DTR, so look for other users first.
        if user := user_of(path):
            raise OSError(errno.EBUSY, f"in use by {user}")
        access = os.O_RDWR if writable else os.O_RDONLY
        self._descriptor = os.open(path, access | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            self._claim(path, baud)
        except BaseException:
            os.close(self._descriptor)
            raise

    def _claim(self, path: str, baud: int) -> None:
        try:
            fcntl.flock(self, fcntl.LOCK_EX | fcntl.LOCK_NB)
            modes = termios.tcgetattr(self)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "in use by a program that has locked it") from None
        except termios.error:
            raise OSError(errno.ENOTTY, "not a serial port") from None
        # A new terminal echoes what it hears, and dropping DTR on close resets some boards.
        modes[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ECHONL)
        modes[_CONTROL_FLAGS] &= ~termios.HUPCL
        # pyserial leaves this as it finds it, and with it a break empties the input queue.
        modes[_INPUT_FLAGS] &= ~termios.BRKINT
        termios.tcsetattr(self, termios.TCSANOW, modes)
        termios.tcflush(self, termios.TCOFLUSH)
        # The settings that pyserial makes belong to the line, and outlast its descriptor.
        serial.Serial(path, baud).close()
        # On a virtual port this flag would outlive a crash, and keep the next agent out.
        if not os.path.realpath(path).startswith("/dev/pts/"):
            fcntl.ioctl(self, termios.TIOCEXCL)

    def fileno(self) -> int:
        return self._descriptor

    def receive(self, *, first: bool) -> Chunk | None:
        chunk = os.read(self._descriptor, MAX_READ_BYTES)
        # A line that has hung up is always ready and always empty.
        if first and not chunk:
            raise OSError(errno.EIO, "unplugged")
        return Chunk(chunk) if chunk else None

    def send(self, data: bytes, _: Any) -> None:
        os.write(self._descriptor, data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self, termios.TIOCNXCL)
        os.close(self._descriptor)


class _UdpEndpoint:
    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        try:
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            self._socket.bind((host, port))
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self, *, first: bool) -> Chunk | None:
        return Chunk(*self._socket.recvfrom(MAX_READ_BYTES))

    def send(self, data: bytes, origin: Any) -> None:
        self._socket.sendto(data, origin)

    def close(self) -> None:
        self._socket.close()


class Port:
    """`name` is a device's path or `udp:ADDRESS:PORT`. `openings` counts connections.

    A `prompt` port hands over each message as it comes, since somebody is waiting for it.
    """

    def __init__(
        self,
        name: str,
        baud: int,
        now: Callable[[], float],
        *,
        writable: bool = False,
        prompt: bool = False,
    ) -> None:
        self.name, self.openings = name, 0
        self.is_udp = name.startswith("udp:")
        self._baud, self._now, self._writable = baud, now, writable
        self._line: _SerialLine | _UdpEndpoint | None = None
        self._failure = ""
        self._opened_at = self._heard_at = self._retry_at = -math.inf
        self._filling, self._prompt = True, prompt
        self._open()

    def _open(self) -> None:
        try:
            if self.is_udp:
                self._line = _UdpEndpoint(*udp_address(self.name))
            else:
                self._line = _SerialLine(self.name, self._baud, self._writable)
        except (OSError, ValueError, termios.error) as error:
            self._fail(error)
        else:
            self._opened_at, self._failure = self._now(), ""
            self.openings += 1

    def _fail(self, error: Exception) -> None:
        self.close()
        cause = getattr(error, "strerror", None) or error
        usual = "name an address of this board" if self.is_udp else "check `port` and `baud`"
        self._failure = f"{self.name}: {cause}; {_FIXES.get(getattr(error, 'errno', 0), usual)}"
        self._retry_at = self._now() + RETRY_SECONDS

    def read(self) -> list[Chunk]:
        """What has come, after waiting under half a second for it."""
        if self._line is None and self._now() >= self._retry_at:
            self._open()
        if self._line is None:
            time.sleep(_WAIT_SECONDS)
            return []
        if not (self._filling or self._prompt):
            time.sleep(_GATHER_SECONDS)
        chunks: list[Chunk] = []
        size = 0
        try:
            if select.select([self._line], [], [], _WAIT_SECONDS)[0]:
                while size + len(chunks) < MAX_READ_BYTES:
                    if (chunk := self._line.receive(first=not chunks)) is None:
                        break
                    chunks.append(chunk)
                    size += len(chunk.data)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error)
        self._filling = size >= _FILLING_BYTES
        if size:
            self._heard_at = self._now()
        return chunks

    def write(self, data: bytes, origin: Any) -> None:
        """Best effort: a failure of the line shows when it is next read."""
        if self._line and self._writable and self._heard_at >= self._opened_at:
            with contextlib.suppress(OSError):
                self._line.send(data, origin)

    def open_for(self) -> float:
        return self._now() - self._opened_at

    def silent_for(self) -> float:
        return self._now() - self._heard_at

    def problem(self, speech: str, understood_at: float, patience: float) -> str:
        """Why nothing has been understood for `patience` seconds, and what to try."""
        if self._failure or min(self.open_for(), self._now() - understood_at) <= patience:
            return self._failure
        if self.silent_for() > patience:
            fix = "point the sender at it" if self.is_udp else "check the port, wiring and power"
            return f"nothing arrives on {self.name}; {fix}"
        fix = "what is sent there" if self.is_udp else f"the baud rate, now {self._baud}"
        return f"bytes arrive on {self.name} but no {speech}; check {fix}, and the protocol"

    def close(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()
