"""A cart's HTTP API, called in memory: a bad request is the caller's mistake, never a crash."""

import asyncio
import json

import pytest

from covey_device.cart.site import Site
from covey_device.cart.trolley import Trolley
from covey_models.baskets.catalogue import Product
from covey_models.baskets.record import code_key
from covey_models.baskets.suggester import Suggester
from covey_protocol.web import OwnSiteOnly
from tests.cart.shop import CODES, model
from tests.fuzz.harness import damage_bytes, damage_value, fuzz

CODE = next(iter(CODES.values()))
HEADERS = {"host": b"127.0.0.1:80", "content-type": b"application/json"}
HEADERS |= {"origin": b"http://127.0.0.1:80", "range": b"bytes=0-9,20-", "if-none-match": b'"1"'}
REQUESTS = [
    {"path": path, "query": query, "body": body, **HEADERS}
    for path, query, body in (
        *((f"/api/{verb}", b"", {"code": CODE}) for verb in ("scan", "scan", "unscan", "pair")),
        *((f"/api/{verb}", b"", {}) for verb in ("checkout", "pairing", "unpair")),
        ("/api/share", b"", {"share": False}),
        ("/api/basket", b"after=0123", None),
        ("/api/items", b"text=mi%6Ck+a", None),
        *((path, b"", None) for path in ("/api/pairing.svg", "/", "/cart.js")),
    )
]


def damage(request, rng):
    part = rng.choice(["path", "query", "body", "body", "body", "authorization", *HEADERS])
    if part == "path":
        return request | {part: "/" + damage_bytes(request[part][1:].encode(), rng).decode("latin")}
    if part == "body" and rng.random() < 0.5:
        return request | {part: damage_value(request[part], rng)}
    return request | {part: damage_bytes(as_bytes(request.get(part)), rng)}


def as_bytes(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


async def status_of(app, request):
    answers = []
    bodies = asyncio.Queue()
    bodies.put_nowait({"type": "http.request", "body": as_bytes(request["body"])})

    async def send(message):
        answers.append(message)

    scope = {
        "type": "http",
        "method": "GET" if request["body"] is None else "POST",
        "path": request["path"],
        "query_string": request["query"],
        "headers": [(name.encode(), request[name]) for name in (*HEADERS, "authorization")],
    }
    await app(scope, bodies.get, send)
    return answers[0]["status"]


@pytest.mark.parametrize("listener", [Site.screen, Site.phones])
def test_every_request_gets_an_answer(listener):
    trolley, statuses = Trolley(60), set()
    trolley.catalogue = {code_key(code): Product(code, name) for name, code in CODES.items()}
    trolley.suggester = Suggester(model(), trolley.catalogue)
    site = Site(trolley, lambda _: asyncio.sleep(0, True), lambda: "http://127.0.0.1:81/")
    app = OwnSiteOnly(listener(site), [], "")

    def call(request):
        trolley.pairing.offer(0)
        token = trolley.pairing.redeem(trolley.pairing.code, 0)
        statuses.add(
            asyncio.run(status_of(app, {"authorization": f"Bearer {token}".encode(), **request}))
        )

    fuzz(call, REQUESTS, cases=100, damage=damage, own=())
    assert {200, 400} <= statuses and max(statuses) < 500
