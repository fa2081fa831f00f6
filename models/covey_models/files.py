"""Small files that survive a pulled battery, and TOML files checked against a type."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from covey_models.errors import CoveyError

MAX_TOML_BYTES = 1 << 20
MAX_KEY_PARTS = 200
# The TOML parser's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(
    rf"""(\.[ \t]*([\w-]+|"([^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_KEY_PARTS}}}"""
)
_DRAFT = ".covey-draft"
# A draft younger than this may still have a writer.
_WRITING_SECONDS = 600

T = TypeVar("T")


@contextlib.contextmanager
def replacing(path: Path, *, mode: int = 0o644) -> Iterator[BinaryIO]:
    """Leave either the old file or the whole new one, whenever power fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(_DRAFT, f".{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            Path(draft).chmod(mode)
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_durably(path: Path, content: bytes, *, mode: int = 0o644) -> None:
    with replacing(path, mode=mode) as file:
        file.write(content)


def sweep_drafts(folder: Path) -> None:
    """Remove what a killed writer left. A board may boot in the past, so age counts either way."""
    for draft in folder.rglob(f".*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if abs(time.time() - draft.stat().st_mtime) > _WRITING_SECONDS:
                draft.unlink()


def read_limited(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise CoveyError(f"{path} is larger than the limit of {limit:,} bytes")
    return content


def read_toml(path: Path, kind: type[T]) -> T:
    try:
        text = read_limited(path, MAX_TOML_BYTES).decode("utf-8-sig")
        if _LONG_KEY.search(text):
            raise CoveyError(f"{path} has a key of more than {MAX_KEY_PARTS} dotted parts")
        return msgspec.toml.decode(text, type=kind, strict=False)
    except UnicodeDecodeError:
        raise CoveyError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise CoveyError(f"{path} is nested too deeply") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise CoveyError(f"{path}: {error}") from None
