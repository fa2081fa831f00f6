"""A cart's listeners, scanner and keeper, run beside the agent."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import uvicorn

from covey_device.cart.keeper import Keeper
from covey_device.cart.scanner import Scanner
from covey_device.cart.settings import CartSettings, PairingSettings
from covey_device.cart.site import Site
from covey_device.cart.trolley import Trolley
from covey_device.shelf import ModelShelf
from covey_device.storage.store import Store
from covey_models.arrays import Doubles
from covey_protocol.beside import beside
from covey_protocol.web import OwnSiteOnly, listen, tls_context, web_server

_TICK_SECONDS = 0.25

_log = logging.getLogger(__name__)


def _listen(address: str, port: int, table: str) -> socket.socket:
    return listen(address, port, f"change it under [{table}] in device.toml")


def _phone_url(settings: PairingSettings, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        # Looked up each time, since a cart's address changes as it roams. Wi-Fi comes first.
        interfaces = sorted(psutil.net_if_addrs().items(), key=lambda pair: pair[0][0] != "w")
        own = (a.address for _, found in interfaces for a in found if a.family == socket.AF_INET)
        host = next((address for address in own if not address.startswith("127.")), "127.0.0.1")
    host = settings.host or (f"[{host}]" if ":" in host else host)
    return f"http{'s' * bool(settings.certificate)}://{host}:{port}/"


class Cart(contextlib.ExitStack):
    def __init__(
        self, folder: Path, settings: CartSettings, shelf: ModelShelf, store: Callable[[], Store]
    ) -> None:
        super().__init__()
        self._keeper = Keeper(folder, settings, shelf, store)
        self._slow = self.enter_context(ThreadPoolExecutor(1, "keeper"))
        self.callback(self._slow.submit, self._keeper.close)
        self._scanner = Scanner(settings.scanner, settings.baud) if settings.scanner else None
        if self._scanner:
            self.callback(self._scanner.close)
        pairing, trolley = settings.pairing, Trolley(60 * settings.idle_minutes)
        screen = self.enter_context(_listen("127.0.0.1", settings.port, "cart"))
        self.url = f"http://127.0.0.1:{screen.getsockname()[1]}/"
        self._servers: dict[uvicorn.Server, socket.socket] = {}
        if pairing:
            phones = self.enter_context(_listen(pairing.address, pairing.port, "cart.pairing"))
            self._site = Site(trolley, self._keep, lambda: _phone_url(pairing, phones))
            files = folder / pairing.certificate, folder / pairing.key
            app = OwnSiteOnly(self._site.phones(), [pairing.host], "Use the cart's own address.")
            self._servers[web_server(app, tls_context(*files) if pairing.key else None)] = phones
        else:
            self._site = Site(trolley, self._keep, None)
        app = OwnSiteOnly(self._site.screen(), ["localhost"], "Use 127.0.0.1.")
        self._servers[web_server(app, None)] = screen

    def problems(self) -> list[str]:
        found = [*self._keeper.problems.values(), self._scanner.problem() if self._scanner else ""]
        return [f"cart: {problem}" for problem in found if problem]

    async def _keep(self, record: Doubles) -> bool:
        return await asyncio.shield(
            asyncio.wrap_future(self._slow.submit(self._keeper.keep, record))
        )

    async def _follow_keeper(self) -> None:
        await asyncio.wrap_future(self._slow.submit(self._keeper.tick, time.monotonic()))
        trolley = self._site.trolley
        trolley.catalogue, trolley.suggester = self._keeper.catalogue, self._keeper.suggester

    async def _tick(self, stop: threading.Event) -> None:
        while not stop.is_set():
            await self._follow_keeper()
            self._site.trolley.tick(time.monotonic())
            self._site.publish()
            await asyncio.sleep(_TICK_SECONDS)
        for server in self._servers:
            server.should_exit = True
        self._site.publish(always=True)

    async def _scan(self, stop: threading.Event) -> None:
        while self._scanner and not stop.is_set():
            for code in await asyncio.to_thread(self._scanner.read):
                self._site.scanned(code)

    async def _serve(self, stop: threading.Event) -> None:
        await self._follow_keeper()
        _log.info("the cart's screen is at %s", self.url)
        serving = (server.serve([listener]) for server, listener in self._servers.items())
        await asyncio.gather(self._tick(stop), self._scan(stop), *serving)

    def running(self, stop: threading.Event) -> contextlib.AbstractContextManager[None]:
        return beside("cart", [lambda: asyncio.run(self._serve(stop))], stop)
