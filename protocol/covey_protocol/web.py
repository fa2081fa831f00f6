"""What the dashboard and a cart's pages share. Only they import it, since it loads a web stack.

A page on another site can make a browser call us, or point its own name at our address. So a host
must be an address or a name of ours, and a request that another site began gets nothing but the
empty page.
"""

import asyncio
import ipaddress
import logging
import re
import socket
import ssl
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

import h11
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from covey_models.errors import CoveyError, shorten

MAX_BODY_BYTES = 8192
MAX_CONNECTIONS = 200
REQUEST_SECONDS = 15.0

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
}

T = TypeVar("T")


class OwnSiteOnly:
    """`advice` says how to have an unknown host accepted."""

    def __init__(self, app: ASGIApp, names: Collection[str], advice: str) -> None:
        self._app, self._names, self._advice = app, names, advice

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                private = scope["path"].startswith("/api/")
                headers["cache-control"] = "no-store" if private else "no-cache"
            await send(message)

        refusal = self._check_source(scope, Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _is_ours(self, host: str) -> bool:
        if not (found := re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::\d{1,5})?", host)):
            return False
        try:
            ipaddress.ip_address(found[1] or found[2])
        except ValueError:
            return found[2] in self._names
        return True

    def _check_source(self, scope: Scope, headers: Headers) -> Response | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_ours(host):
            return PlainTextResponse(f"Unknown host. {self._advice}\n", 421)
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        linked = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign or (linked and scope["path"] != "/"):
            return PlainTextResponse("Requests from other sites are refused.\n", 403)
        # No form can send this type, so it covers browsers that name no origin.
        if scope["method"] == "POST" and not headers.get("content-type", "").startswith(
            "application/json"
        ):
            return PlainTextResponse("Send application/json.\n", 415)
        return None


def json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def read_query(request: Request, shape: type[T]) -> T:
    return msgspec.convert(dict(request.query_params), shape, strict=False)


async def read_body(request: Request, shape: type[T]) -> T:
    content = b""
    async for chunk in request.stream():
        if len(content := content + chunk) > MAX_BODY_BYTES:
            raise HTTPException(413, f"a request has at most {MAX_BODY_BYTES} bytes")
    return msgspec.json.decode(content, type=shape)


def _bad_request(_request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


def application(routes: Sequence[BaseRoute]) -> Starlette:
    """A caller's mistake is answered with 400 and its cause."""
    mistakes = (msgspec.DecodeError, UnicodeError, RecursionError, CoveyError, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(mistakes, _bad_request))


def listen(address: str, port: int, fix: str) -> socket.socket:
    """`fix` says how to choose another address or port."""
    try:
        host = "127.0.0.1" if address.lower() == "localhost" else address
        family, *_, found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(found, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).split(" (")[0]
        raise CoveyError(
            f"cannot listen on {shorten(address)}, port {port}: {cause}; {fix}"
        ) from None
    # Connections inherit it. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def tls_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CoveyError(
            f"cannot serve HTTPS with {certificate} and {key} ({error.strerror}); "
            "they must be a PEM certificate and its unencrypted key"
        ) from None
    return context


class _Impatient(H11Protocol):
    """Drops a connection that stalls before its request is whole, which uvicorn never does."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check(self, before: object) -> None:
        now = self.cycle, self.conn.their_state
        if now == before and self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(REQUEST_SECONDS, self._check, now)


def web_server(app: ASGIApp, context: ssl.SSLContext | None) -> uvicorn.Server:
    """It logs no request, and so no visitor's address."""
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    configuration = uvicorn.Config(
        app,
        http=_Impatient,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    configuration.load()
    configuration.ssl = context
    return uvicorn.Server(configuration)
