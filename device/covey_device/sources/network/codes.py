"""The features that are codes, and the word for each of their values, in order."""

CODES = {
    "transport": ("tcp", "udp", "icmp", "arp", "other"),
    "service": ("other", "lookup", "web", "login"),
    "to_group": ("no", "yes"),
    "opening": (
        "data",
        "request",
        "reply",
        "refusal",
        "empty",
        "fin",
        "impossible-flags",
        "notice",
    ),
    "answer": ("silence", "refused", "accepted", "data", "acknowledged"),
    "closed": ("no", "yes"),
}
