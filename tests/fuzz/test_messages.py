"""Members with valid keys send damaged messages of every kind to real agents, gateways and peers.

Whatever was taken in, the members must then restart, and a root must answer the operator.
"""

import base64
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from covey.experiment import row_numbers
from covey.planning import make_order
from covey_device.peers import releases
from covey_models.tasks.schema import Network
from covey_protocol import messages
from covey_protocol.errands import FetchEvidence, Labelling, Mark
from covey_protocol.identity import SIGNATURE_BYTES, Identity, sign
from covey_protocol.membership import (
    REQUEST,
    certificate_end,
    create_member,
    parse_request,
    parse_signing_key,
)
from covey_protocol.roster import Roster
from covey_protocol.secure.terms import Terms
from covey_protocol.topics import Reach
from tests import samples
from tests.cart import shop
from tests.fuzz.harness import damage_bytes, fuzz
from tests.fuzz.lies import Lies, damage_msgpack
from tests.peers.circle import Circle
from tests.watch.fleet import EPOCH, WatchingFleet
from tests.watch.sensing import ODD, classifier, scan

DETECTOR = replace(samples.TASK, kind="anomaly", model=Network())


class Scripted(WatchingFleet):
    def __init__(self, folder, rng):
        super().__init__(folder, [classifier(), classifier("flood")], devices=5, gateways=2)
        self.rng = rng
        self.homes |= {"d1": "gateway", "d4": "g1"}
        for number, name in enumerate(self.names):
            records = samples.records(30, number)
            self.stores[name].imported.add(samples.TASK, records, row_numbers(records))
            self.terms[name] = Terms()

    def endpoint(self, name):
        endpoint = super().endpoint(name)
        self.cards[name].keep_certificate = certificate_end
        return endpoint

    def command(self, *commands, seconds=0.6):
        for command in commands:
            session = self.bus.nodes["gateway"].endpoint.session
            self.bus.publish([self.desk.endpoint.to_member("gateway", session, command)])
            self.run_for(seconds)

    def errand(self, request):
        content = msgspec.msgpack.encode(request)
        contents = [content, *(damage_msgpack(content, self.rng) for _ in self.names[1:])]
        sealed = map(self.desk.endpoint.seal_for, self.names, contents)
        id = self.rng.randbytes(8).hex()
        requests = dict(zip(self.names, sealed, strict=True))
        self.command(messages.SendErrands(id, requests), messages.GetReceipts(id))

    def train(self, plan, seconds, validation=None, **settings):
        order = make_order(plan, messages.RunSettings(2, deadline=3, **settings), validation)
        self.command(order, seconds=0)
        self.run_for(seconds)
        self.command(messages.GetStatus(), messages.Look(models=True))
        self.command(messages.Stop(self.run.id if self.run else order.run))

    def live(self):
        for name in (*self.gateway_names, *self.names):
            self.restart(name)
        self.run_for(4)
        self.sense("d0", scan, 20)
        self.errand(Labelling(time.time_ns(), "", [Mark("normal", EPOCH - 99, EPOCH + 999)]))
        self.errand(FetchEvidence(self.watches["d0"].queue.id, self.watches["d0"].queue.latest))
        self.train(replace(samples.plan(10, 0.1), evaluate=True), 11, samples.records(9))
        self.train(replace(samples.plan(1, 0.1), secure_sum=True), 7)
        self.train(
            samples.plan(2, 0.1, task=ODD, algorithm="covariance"), 3, patient=True, every=60
        )
        self.command(
            messages.ListModels(),
            messages.GetModel(1),
            messages.SetTrial(2, False, ["d0"]),
            messages.EndTrial("probe"),
            messages.Select(2),
            messages.Withdraw("probe"),
            messages.ListAlerts(9),
            messages.EndSchedule("odd"),
        )
        renewal = messages.Renewal(b"Ends: 1")
        self.bus.publish([self.desk.endpoint.to_public(renewal, Reach.WIDE, "certificate/d0")])
        self.homes["d3"] = "gateway"
        self.restart("d3")
        self.run_for(2)
        self.revoke("d2")
        self.run_for(4)


def with_gateways(folder, rng, copies):
    fleet = Scripted(folder, rng)
    with pytest.MonkeyPatch.context() as patch:
        lies = Lies(fleet.bus, rng, patch, copies)
        fleet.live()
    fleet.run_for(1)
    dropped = dropped_on(fleet.bus)
    for name in ("gateway", "g1", "d0"):
        fleet.restart(name)
    fleet.run_for(4)
    assert fleet.operator.status().devices and fleet.operator.models()
    return lies.kinds, dropped


def among_peers(folder, rng, copies):
    task = rng.choice([samples.TASK, DETECTOR, shop.TASK])
    records = shop.baskets().take(range(300)) if task.baskets else samples.records(300)
    if task is DETECTOR:
        records.labels[:] = 0
    shares = {"p0": records, "p1": records, "p2": records, "empty": None}
    circle = Circle(shares, task, folder=folder, exchanges=2, steps=1, min_records=1)

    def sign_damaged(key, purpose, content):
        lying = copies and rng.random() < 0.5
        return sign(key, purpose, damage_msgpack(content, rng) if lying else content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(releases, "sign", sign_damaged)
        lies = Lies(circle.bus, rng, patch, copies)
        circle.start().run(12)
    dropped = dropped_on(circle.bus)
    circle.start().run(5)
    return lies.kinds, dropped


def dropped_on(bus):
    return sum((node.endpoint.dropped for node in bus.nodes.values()), Counter())


def live(life, seed, copies=3):
    """The kinds of message that were sent, and why any were dropped."""
    with tempfile.TemporaryDirectory() as folder:
        return life(Path(folder), random.Random(seed), copies)


def test_the_two_lives_have_every_kind_of_message():
    sent = {kind for life in (with_gateways, among_peers) for kind in live(life, 0, copies=0)[0]}
    exported = (getattr(messages, name) for name in messages.__all__)
    kinds = [kind for kind in exported if isinstance(kind, type(messages.Message))]
    leaves = [
        kind for kind in kinds if messages.Message in kind.mro() and not kind.__subclasses__()
    ]
    assert {kind.__name__ for kind in leaves} == sent


@pytest.mark.parametrize("life", [with_gateways, among_peers])
def test_no_message_of_a_member_brings_another_down(life):
    def count_dropped(seed):
        assert live(life, seed)[1]["malformed"]

    fuzz(count_dropped, [0], cases=1, damage=lambda _, rng: rng.random(), own=(), seconds=30)


def test_a_roster_is_read_or_refused():
    key = Ed25519PrivateKey.generate()
    roles = {"operator": "operator", "gateway": "gateway", "d0": "device", "d1": "device"}
    members = [Identity(name, role).public for name, role in roles.items()]
    roster = Roster.issue(key, 1, members, root="gateway", alert_key=bytes(32))

    def damage(signed, rng):
        if rng.random() < 0.3:
            return damage_bytes(signed, rng)
        head = sign(key, "roster", damage_msgpack(roster.charter[4 + SIGNATURE_BYTES :], rng))
        return len(head).to_bytes(4, "big") + head + signed[len(roster.charter) :]

    def read(signed):
        found = Roster.verify(roster.authority, signed)
        return found.gateways, found.whole and found.members

    outcomes = fuzz(read, [roster.signed, roster.charter], damage=damage, own=ValueError)
    assert min(outcomes["parsed"], outcomes["refused"]) > 20


def test_a_request_to_join_is_read_or_refused(tmp_path):
    create_member(tmp_path, "drone", "device")
    key = parse_signing_key((tmp_path / "signing.key").read_bytes(), tmp_path)

    def damage(request, rng):
        if rng.random() < 0.3:
            return damage_bytes(request, rng)
        content = damage_msgpack(base64.b64decode(request)[SIGNATURE_BYTES:], rng)
        return base64.encodebytes(sign(key, "request", content))

    sample = (tmp_path / REQUEST).read_bytes()
    outcomes = fuzz(lambda request: parse_request(request, "it"), [sample], damage=damage)
    assert min(outcomes["parsed"], outcomes["refused"]) > 10
