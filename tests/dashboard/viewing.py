"""A real `covey dashboard` process, headless Chromium to look at it, and a server to page."""

import contextlib
import json
import re
import shutil
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

from playwright.sync_api import expect, sync_playwright

from tests.hosts import wait_until

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not installed; `make test` installs it"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        with contextlib.closing(browser):
            yield browser


def start_dashboard(services, *options, name="dashboard", port=0):
    """Returns its address."""
    (services.root / f"{name}.log").unlink(missing_ok=True)
    command = [sys.executable, "-m", "covey", "dashboard", "--port", port, *options]
    process = services.spawn(name, command, cwd=services.root)

    def announced():
        assert process.poll() is None, services.log(name)
        return re.search(r"dashboard is at (\S+)\n", services.log(name))

    return wait_until(announced)[1]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


def state_of(address):
    return json.loads(fetch(f"{address}api/state"))


@contextlib.contextmanager
def webhook_receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.pages.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.status = [], 204
        server.url = f"http://127.0.0.1:{server.server_port}/hook?token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
