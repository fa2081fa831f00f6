"""A board's SD card: a small ext4 file system of its own, which can fill up or lose power."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
import threading

from tests.lab.hosts import LabError, program

_BYTES = 48 << 20
_LOOP_MAJOR = 7
# EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH: what is not yet on the disk never gets there.
_SHUTDOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


def run(name, *arguments):
    subprocess.run([program(name), *map(str, arguments)], check=True, timeout=60)


class Card:
    """Hold `lock` while a file on it is open, or it could not be unmounted."""

    def __init__(self, folder):
        self.folder, self._image = folder, folder.with_suffix(".img")
        self.lock, self.full = threading.RLock(), False
        folder.mkdir()
        with self._image.open("wb") as image:
            image.truncate(_BYTES)
        run("mkfs.ext4", "-q", "-m", 0, "-b", 4096, self._image)
        self._mount()

    def _mount(self):
        # The journal's timer would otherwise save, within seconds, what a program forgot to sync.
        run("mount", "-o", "loop,commit=600", self._image, self.folder)

    @contextlib.contextmanager
    def _opened(self):
        """With the card unmounted, its folder would lie on some other disk."""
        with self.lock:
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                on_loop = os.major(os.fstat(descriptor).st_dev) == _LOOP_MAJOR
                if not (on_loop and self.folder.is_mount()):
                    raise LabError(f"{self.folder} is not a card")
                yield descriptor
            finally:
                os.close(descriptor)

    def sync(self):
        run("sync", "--file-system", self.folder)

    def lose_power(self):
        """Call while its process is frozen, and `restore_power` once that is dead."""
        with self._opened() as descriptor:
            fcntl.ioctl(descriptor, _SHUTDOWN, _WITHOUT_FLUSHING)

    def restore_power(self):
        with self.lock:
            run("umount", self.folder)
            self._mount()

    def fill(self):
        with self._opened(), (self.folder / "ballast").open("ab") as ballast:
            for size in (1 << 20, 4096):
                try:
                    for _ in range(_BYTES // size):
                        end = os.fstat(ballast.fileno()).st_size
                        os.posix_fallocate(ballast.fileno(), end, size)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

    def free(self):
        with self._opened() as descriptor:
            (self.folder / "ballast").unlink(missing_ok=True)
            os.fsync(descriptor)
