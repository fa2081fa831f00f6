"""A device's folder, and the agent wired to it."""

import contextlib
import functools
import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from covey_device.agent import Agent
from covey_device.peers.settings import PeerSettings
from covey_device.release import RefusedError
from covey_device.settings import FILE_NAME, DeviceSettings, load_settings, save_settings
from covey_device.shelf import ModelShelf
from covey_device.sources.source import Source
from covey_device.storage.store import Store
from covey_device.storage.volatility import is_volatile
from covey_device.trainee import Trainee
from covey_device.watch.alert_queue import AlertQueue
from covey_device.watch.clock import Clock, this_boot
from covey_device.watch.watch import Station, Watch
from covey_models.errors import CoveyError
from covey_models.files import read_toml
from covey_models.privacy.randomness import RandomStream
from covey_models.tasks.loading import built_in_names, load_task
from covey_models.tasks.schema import CART, Task
from covey_models.tasks.sources import check_source
from covey_protocol import membership
from covey_protocol.beside import beside
from covey_protocol.endpoint import Endpoint
from covey_protocol.membership import Membership, enrolled_as, locked
from covey_protocol.messages import Refusal
from covey_protocol.serving import serve
from covey_protocol.supervision import Condition, Pulse

if TYPE_CHECKING:
    from covey_device.sources.flight.live import FlightSource
    from covey_device.sources.network.dialled import Brokers

# A source is read, and its records judged, at least twice a second.
_SENSING_SECONDS = 10.0

_log = logging.getLogger(__name__)


def prepare_device(folder: Path, settings: DeviceSettings) -> None:
    Store.create(folder).close()
    save_settings(folder, settings)


@contextlib.contextmanager
def opened_store(folder: Path) -> Iterator[Store]:
    enrolled_as(folder, "device")
    with contextlib.closing(Store.open(folder)) as store:
        try:
            yield store
        except sqlite3.Error as error:
            raise CoveyError(f"the records in {folder} are unchanged: {error}") from None


def stands_in(folder: Path) -> bool:
    """Whether this card replaced another, whose ledger was lost with it."""
    path = folder / membership.SETTINGS
    return path.exists() and read_toml(path, membership.FleetSettings).replaces


def purge(folder: Path) -> int:
    """Returns how many records went. The agent holds some in memory, so it must not be running."""
    with opened_store(folder) as store, locked(folder):
        with contextlib.closing(AlertQueue.open(folder)) as queue:
            queue.purge()
        return store.purge()


def open_sources(
    folder: Path, settings: DeviceSettings, brokers: "Brokers", stack: contextlib.ExitStack
) -> tuple[list[Source], "FlightSource | None"]:
    """Each kind is imported only if it is used, to spare the board's memory."""
    sources: list[Source] = []
    vehicle = None

    def add(source: Source) -> None:
        stack.callback(source.close)
        if source.task.source_name == CART:
            raise CoveyError(f"only a cart's baskets may be named {CART}; rename the sensor's task")
        if any(other.task.feed == source.task.feed for other in sources):
            raise CoveyError(
                f"two sources are named {source.task.source_name}; rename a sensor's task"
            )
        sources.append(source)

    if settings.flight:
        from covey_device.sources.flight.live import FlightSource

        add(vehicle := FlightSource(settings.flight))
    if settings.network:
        from covey_device.sources.network.live import NetworkSource

        add(NetworkSource(settings.network, brokers))
    for sensor in settings.sensors:
        from covey_device.sources.sensor.live import SensorSource

        add(SensorSource(sensor, load_task(folder / sensor.task)))
    return sources, vehicle


def peer_task(folder: Path, settings: PeerSettings) -> Task:
    name = settings.task
    task = load_task(name if name in built_in_names() else folder / name)
    check_source(task)
    return task


@contextlib.contextmanager
def _sensing(watch: Watch, stop: threading.Event) -> Iterator[list[Pulse]]:
    def sense(station: Station, pulse: Pulse) -> None:
        while not stop.is_set():
            watch.observe(station, station.source.read(), time.monotonic())
            pulse.beat()

    pulses = [Pulse(station.source.task.name, _SENSING_SECONDS) for station in watch.stations]
    jobs = [functools.partial(sense, *pair) for pair in zip(watch.stations, pulses, strict=True)]
    with beside("sense", jobs, stop):
        yield pulses


def run_device(folder: Path, stop: threading.Event, extra: Sequence[Source] = ()) -> None:
    member, settings = Membership.load(folder, "device"), load_settings(folder)
    volatile = is_volatile(folder)
    if not (member.roster.gateways or settings.peers):
        _log.warning(
            "the fleet has no gateway yet; `covey fleet add` one, or add [peers] to %s",
            folder / FILE_NAME,
        )

    def open_store() -> Store:
        if volatile:
            raise RefusedError(Refusal.VOLATILE)
        return Store.open(folder)

    def brokers() -> list[tuple[str, int]]:
        return [address for found in list(member.dialled.values()) for address in found]

    endpoint = Endpoint(member.identity, member.roster)
    trainee = Trainee(settings.privacy, open_store, RandomStream(), settings.secure_sum)
    with locked(folder), contextlib.ExitStack() as stack:
        sources, vehicle = open_sources(folder, settings, brokers, stack)
        shelf, queue, clock = ModelShelf(folder), AlertQueue.open(folder), Clock(this_boot())
        watched, now = [*sources, *extra], time.monotonic()
        watch = Watch(settings, watched, vehicle, shelf, queue, trainee.store, clock, now)
        stack.callback(lambda: watch.close(endpoint.roster.alert_key, time.monotonic()))
        if settings.cart:
            from covey_device.cart.service import Cart

            cart = stack.enter_context(Cart(folder, settings.cart, shelf, open_store))
            stack.enter_context(cart.running(stop))
            watch.other_problems = cart.problems
        peer = None
        if settings.peers:
            from covey_device.peers.peer import Peer

            task, stream = peer_task(folder, settings.peers), RandomStream()
            peer = Peer(
                endpoint, task, settings.peers, trainee, shelf, stream, folder, lambda: watch.armed
            )
            stack.callback(peer.close)
        agent = Agent(endpoint, trainee, shelf, member.settings.gateway, watch, peer)

        def condition() -> Condition:
            return Condition(vehicle.arming if vehicle else "", watch.problems())

        with _sensing(watch, stop) as pulses:
            serve(agent, member, stop, pulses, condition)
