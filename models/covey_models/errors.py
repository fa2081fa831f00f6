"""The one error that users are meant to read."""


class CoveyError(Exception):
    """Something the user can put right. The message is one line: the cause, then the fix."""

    def __str__(self) -> str:
        # A file's name or a library's complaint may carry line breaks and escapes.
        return printable(super().__str__())


def shorten(text: str, limit: int = 40) -> str:
    """Quote users' text for a message, on one line and at a readable length."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def printable(text: str) -> str:
    """Text from a device must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
