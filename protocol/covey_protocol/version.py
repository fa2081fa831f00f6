"""Covey's version. Reading it from the package's metadata would cost an agent megabytes."""

VERSION = "0.2.1"
