"""Two regions, each with a broker and a gateway, and an operator who never stops training."""

import contextlib
import itertools
import sqlite3
import time

import msgspec

from covey.console import NoAnswerError
from covey.planning import make_order
from covey.remote import connect
from covey_models.learning.plan import Plan
from covey_models.privacy.accountant import UNITS, Budget
from covey_models.privacy.mechanisms import Mechanism
from covey_protocol import messages
from covey_protocol.alerts import Alert
from covey_protocol.errands import Labelling, Mark
from covey_protocol.secure.terms import Terms
from tests.soak.fleet import Fleet, Release
from tests.soak.tasks import ODD, STOCK

# The first is spent after a run and a half, and the second in the course of a long soak.
_DRONES = {
    "drone-1": ("gateway", 0.7),
    "drone-2": ("gateway", 4),
    "drone-3": ("gateway", 30),
    "drone-4": ("gateway-north", 30),
    "drone-5": ("gateway-north", 30),
}
# A drone imports once, so those records lie in its first segment and no other.
_IMPORTED = (0,)
_RUN_COST, _ROUNDS = UNITS // 100, 16
_PAUSE_SECONDS, _LABEL_SECONDS = 1.0, 4.0


def _orders():
    def order(task=STOCK, algorithm="gradient", rounds=_ROUNDS, secure_sum=False, **settings):
        plan = Plan(task, algorithm, Mechanism.GAUSSIAN, rounds, _RUN_COST, secure_sum)
        return make_order(plan, messages.RunSettings(2, deadline=1.5, **settings), None)

    while True:
        yield order()
        yield order(secure_sum=True, rounds=6)
        yield order(patient=True, sample=4)
        yield order(ODD, "covariance", 2)


class GatewayFleet(Fleet):
    name = "gateways"

    def __init__(self, site):
        roles = {"gateway": ("gateway", ""), "gateway-north": ("gateway", "broker-north")}
        roles |= {name: ("device", home) for name, (home, _) in _DRONES.items()}
        super().__init__(site, ["broker", "broker-north"], roles)
        for device in self.devices:
            self.equip(device, Budget(_DRONES[device.name][1]), STOCK, secure_sum=Terms())
        self._plans, self._shares = {}, {}
        self._lagging = ["the operator has yet to look"]

    def hear(self, header, body):
        device = header.sender
        if header.kind == "AlertsKept":
            kept = msgspec.msgpack.decode(body, type=messages.AlertsKept)
            self.acknowledged.update((header.recipient, kept.queue, n) for n in kept.numbers)
        elif header.kind == "Status":
            status = msgspec.msgpack.decode(body, type=messages.Status)
            if spent := status.spent.get(STOCK.schema):
                self.reported[device].append(spent.rho)
            if status.run and not status.refusal:
                self._shares[device, status.run] = status.share
        elif header.kind == "Answer":
            answer = msgspec.msgpack.decode(body, type=messages.Answer)
            plan, share = self._plans[answer.run], self._shares.get((device, answer.run), 0)
            rho = int(plan.cost(answer.round) * share)
            segments = _IMPORTED if plan.task is STOCK else ()
            request, size = (answer.run, answer.round), plan.answer_size(answer.round)
            self.note_release(Release(device, request, answer.release, size, segments, rho))
        elif header.kind == "Masked":
            masked = msgspec.msgpack.decode(body, type=messages.Masked)
            # It names no round, so it counts as the cheapest.
            plan = next(plan for plan in [*self._plans.values()] if plan.secure_sum)
            rho = min(plan.cost(0), plan.cost(1))
            self.note_release(Release(device, (masked.cohort,), masked.words, None, _IMPORTED, rho))

    def work(self):
        return [self._train, self._label]

    def _train(self, stop):
        orders = _orders()
        order = next(orders)
        with connect(self.folder) as operator:
            while not stop.wait(0.2):
                with contextlib.suppress(NoAnswerError):
                    status = operator.status()
                    for id in self._open_runs():
                        self.runs[id] = (
                            "forgotten" if id != getattr(status.run, "id", "") else "open"
                        )
                    if run := status.run:
                        self.runs[run.id] = run.state if run.ended else f"open: {run.detail}"
                    if order.run in self.runs:
                        order = next(orders)
                    if run and not run.ended:
                        continue
                    if self.winding_down.is_set():
                        self._lagging = _lagging(status, operator.models())
                    elif not stop.wait(_PAUSE_SECONDS):
                        self._plans[order.run] = order.plan
                        operator.start(order)
                        self.runs[order.run] = "open: just begun"

    def _label(self, stop):
        with connect(self.folder) as operator:
            while not (self.winding_down.wait(_LABEL_SECONDS) or stop.is_set()):
                taken = {device.name: device.feed.taken() for device in self.devices}
                always = Labelling(time.time_ns(), "", [Mark("normal", -(2**35), 2**35)])
                with contextlib.suppress(NoAnswerError):
                    receipts = operator.ask_devices(always, [])
                    for device in self.devices:
                        if (receipt := receipts[device.name]) and not receipt.error:
                            device.feed.acknowledged(taken[device.name])

    def unfinished(self):
        return [f"run {id} is {self.runs[id]}" for id in self._open_runs()] or self._lagging

    def _open_runs(self):
        return [id for id, state in [*self.runs.items()] if state.startswith("open")]

    def kept_alerts(self):
        with contextlib.closing(sqlite3.connect(self.boards[0].folder / "gateway.db")) as database:
            rows = database.execute("SELECT device, queue, number, content FROM alerts").fetchall()
        return {tuple(key): msgspec.msgpack.decode(content, type=Alert) for *key, content in rows}


def _lagging(status, models):
    current = [model for model in models if model.current]
    return [
        f"{device.name} {device.activity}" for device in status.devices if not device.online
    ] + [
        f"{device.name} lacks model {model.version}"
        for device, model in itertools.product(status.devices, current)
        if device.models.get(model.task) != model.version
    ]
