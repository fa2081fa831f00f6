"""Connections that stall do not keep others out of a page for long."""

import asyncio
import contextlib
import socket
import threading

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from covey_protocol import web
from tests.hosts import wait_until

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
STALLS = [b"", GET[:-2], b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"]


async def slow_page(request):
    await request.body()
    await asyncio.sleep(3 * web.REQUEST_SECONDS)
    return PlainTextResponse("ok")


@pytest.fixture
def dial(monkeypatch):
    monkeypatch.setattr(web, "REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 3)
    server = web.web_server(web.application([Route("/", slow_page, methods=["GET", "POST"])]), None)
    with web.listen("127.0.0.1", 0, "") as listener, contextlib.ExitStack() as stack:
        thread = threading.Thread(target=server.run, args=([listener],))
        address = listener.getsockname()

        def dial(request):
            connection = stack.enter_context(socket.create_connection(address, 20))
            connection.sendall(request)
            return connection

        thread.start()
        yield dial
        server.should_exit = True
        thread.join()


def answer(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(12)
    return b""


@pytest.mark.parametrize("stall", STALLS)
def test_a_stalled_request_is_dropped_and_a_slow_answer_is_not(dial, stall, caplog):
    assert answer(dial(stall)) == b""
    wait_until(lambda: answer(dial(GET)) == b"HTTP/1.1 200")
    assert not caplog.records


def test_connections_past_the_limit_are_refused(dial, monkeypatch):
    monkeypatch.setattr(web, "REQUEST_SECONDS", 60)
    for _ in range(web.MAX_CONNECTIONS):
        dial(b"")
    assert answer(dial(GET)) == b"HTTP/1.1 503"
