"""Learning among devices, with no gateway. docs/peers.md describes it."""
