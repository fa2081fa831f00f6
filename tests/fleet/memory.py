"""A fleet in memory whose members can crash, and whose every release is watched."""

import functools
from collections import defaultdict

from covey.experiment import row_numbers
from covey.loopback import LoopbackFleet, MemoryModels
from covey.planning import make_order
from covey.proposal import propose
from covey_device.storage.store import Store as DeviceStore
from covey_gateway.store import Store as GatewayStore
from covey_models.privacy.accountant import Budget
from covey_protocol import messages
from covey_protocol.endpoint import Endpoint
from covey_protocol.identity import Identity
from tests import samples


class Card:
    """What a member has stored of the roster."""

    def __init__(self, roster):
        self.roster = roster

    def keep_roster(self, roster):
        self.roster = roster


class Fleet(LoopbackFleet):
    """Devices are dealt to the gateways in turn. `shares` replaces the sample records."""

    def __init__(
        self,
        devices=4,
        rows=400,
        budgets=None,
        gateways=1,
        shares=None,
        task=samples.TASK,
        seed=None,
        terms=None,
    ):
        self.names = [f"d{number}" for number in range(devices)]
        self.gateway_names = ["gateway", *(f"g{number}" for number in range(1, gateways))]
        self.cards = {}
        super().__init__(self.names, seed, self.gateway_names)
        self.budgets = defaultdict(Budget, budgets or {})
        self.terms = terms or {}
        self.gateway_stores = defaultdict(lambda: GatewayStore(None))
        self.stores = defaultdict(lambda: DeviceStore.create(None))
        self.models = defaultdict(MemoryModels)
        self.sent = defaultdict(dict)
        self.homes = {name: self.gateway_names[n % gateways] for n, name in enumerate(self.names)}
        for number, name in enumerate(self.names if rows else ()):
            records = shares[number] if shares else samples.records(rows, number)
            self.stores[name].imported.add(task, records, row_numbers(records))
        for name in (*self.gateway_names, *self.names):
            self.restart(name)
        self.run_for(3)

    def endpoint(self, name):
        self.bus.keepers[name] = card = self.cards.setdefault(name, Card(self.roster))
        return Endpoint(self.identities[name], card.roster)

    def restart(self, name):
        if self.identities[name].role == "gateway":
            self.start_gateway(self.gateway_stores[name], name)
            return
        open_store, home = (
            functools.partial(self.stores.__getitem__, name),
            self.homes.get(name, ""),
        )
        agent = self.start_device(
            name, self.budgets[name], open_store, self.models[name], home, self.terms.get(name)
        )
        agent.endpoint.to_member = functools.partial(self._watch, name, agent.endpoint.to_member)

    def _watch(self, name, send, recipient, session, message, reach):
        if isinstance(message, messages.Answer):
            self.sent[name][message.release] = message.round
        return send(recipient, session, message, reach)

    def amend(self, root=None, *, publish=True):
        self.desk.endpoint.roster = self.roster = self.sign_roster(
            self.roster.version + 1, root or self.roster.root
        )
        if publish:
            self.bus.publish([self.desk.endpoint.offer_roster()])

    def add_device(self, name):
        self.identities[name] = Identity(name, "device")
        self.amend(publish=False)
        self.restart(name)

    def revoke(self, name, root=None):
        """It stays connected, and keeps all that it knows."""
        identity = self.identities.pop(name)
        self.amend(root)
        return identity

    def start(self, plan=None, min_devices=2, validation=None, **settings):
        self.plan = plan or samples.plan()
        order = make_order(self.plan, messages.RunSettings(min_devices, **settings), validation)
        self.operator.start(order)
        return order

    def run_for(self, seconds):
        end = self.bus.now + seconds
        while self.bus.now < end:
            self.bus.step()

    def run_until(self, condition, seconds=600):
        end = self.bus.now + seconds
        while not condition():
            assert self.bus.now < end, self.operator.status()
            self.bus.step()

    @property
    def root(self):
        return self.bus.nodes[self.roster.root].root

    @property
    def run(self):
        return self.root.status().run

    def finish(self):
        self.run_until(lambda: self.run.ended)
        self.run_for(2)
        return self.run

    def spent(self, name):
        return self.stores[name].ledger.read().segments[0].spent.rho

    def activities(self):
        return {device.name: device.activity for device in self.operator.status().devices}

    def models_in_use(self):
        return {device.models.get("sample") for device in self.operator.status().devices}

    def subgroups(self, gateway):
        return self.bus.nodes[gateway].region.members.subgroups

    def members(self, gateway):
        return sorted(tag.split()[0] for tag in self.subgroups(gateway).tree_of)

    def epochs(self, gateway):
        return [key.epoch for key in self.subgroups(gateway).keys.values()]

    def upper_epochs(self):
        gateways = [self.bus.nodes[name] for name in self.roster.gateways if name in self.bus.nodes]
        return {gateway.uplink.statement.epoch for gateway in gateways}


def propose_run(status, task=samples.TASK, **choices):
    """As `covey train start` does, with its defaults."""
    usual = dict.fromkeys(["epsilon", "rounds", "min_devices", "validation", "sample"])
    usual |= {"mechanism": "gaussian", "algorithm": "gradient"}
    return propose(task, status, **usual | choices)
