"""Prints the bytes that some installed packages take, with all that they require."""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def with_requirements(names):
    found, waiting = {}, [(name, "") for name in names]
    while waiting:
        name, extra = waiting.pop()
        extras = found.setdefault(canonicalize_name(name), set())
        if extra not in extras:
            extras.add(extra)
            for needed in map(Requirement, metadata.requires(name) or ()):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    waiting += [(needed.name, each) for each in ("", *needed.extras)]
    return list(found)


def size(names):
    files = {file.locate() for name in names for file in metadata.files(name)}
    return sum(file.stat().st_size for file in files if file.exists())


if __name__ == "__main__":
    print(size(with_requirements(sys.argv[1:])))
