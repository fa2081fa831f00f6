"""Lengths of time, as people say them."""

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def spoken(seconds: float) -> str:
    name, unit = next((each for each in _UNITS if seconds >= 2 * each[1]), ("seconds", 1))
    amount = round(seconds / unit, 1 if unit > 60 else 0)
    return "1 second" if amount == 1 else f"{amount:g} {name}"
