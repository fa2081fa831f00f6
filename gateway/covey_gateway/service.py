"""The gateway wired to its folder and to the broker."""

import contextlib
import threading
from pathlib import Path

from covey_gateway.gateway import Gateway
from covey_gateway.store import Store
from covey_models.privacy.randomness import RandomStream
from covey_protocol.endpoint import Endpoint
from covey_protocol.membership import Membership, locked
from covey_protocol.serving import serve


def run_gateway(folder: Path, stop: threading.Event) -> None:
    membership = Membership.load(folder, "gateway")
    endpoint = Endpoint(membership.identity, membership.roster)
    with locked(folder), contextlib.closing(Store(folder)) as store:
        serve(Gateway(endpoint, store, RandomStream()), membership, stop)
