"""Covey with flaws put in on purpose, to show that each of the soak's checks can fail."""

import itertools
import os
import sys
import types

FLAWS = {}
_leaked = []


def flaw(*checks):
    def register(function):
        function.checks, FLAWS[function.__name__] = set(checks), function
        return function

    return register


def _after(owner, name, action):
    """Has `action` called with the same arguments, after each call of the method."""
    method = getattr(owner, name)

    def both(*arguments):
        result = method(*arguments)
        action(*arguments)
        return result

    setattr(owner, name, both)


def _never_syncs(kind):
    _after(kind, "__init__", lambda self, *_: self._database.execute("PRAGMA synchronous = OFF"))


@flaw("no_budget_is_overspent")
def lax_cap():
    from covey_models.privacy.accountant import Budget

    cap = Budget.cap.fget
    Budget.cap = property(lambda budget: 3 * cap(budget))


@flaw("no_spend_is_forgotten", "no_record_is_lost")
def unsynced_ledger():
    from covey_device.storage.ledger import Ledger

    _never_syncs(Ledger)


@flaw("no_alert_is_lost", "every_run_has_ended")
def unsynced_root():
    from covey_gateway.store import Store

    _never_syncs(Store)


@flaw("no_alert_is_lost")
def unsynced_alerts():
    from covey_device.watch.alert_queue import AlertQueue

    _never_syncs(AlertQueue)


@flaw("no_salt_is_repeated")
def counted_salts():
    from covey_protocol import sealing

    counter = itertools.count()
    sealing.os = types.SimpleNamespace(urandom=lambda size: next(counter).to_bytes(size, "big"))


@flaw("no_noise_is_repeated")
def seeded_noise():
    from covey_models.privacy.randomness import RandomStream

    start = RandomStream.__init__
    RandomStream.__init__ = lambda stream: start(stream, simulation_seed=sys.argv[-1])


@flaw("memory_is_flat")
def leaked_memory():
    from covey_protocol.endpoint import Endpoint

    _after(Endpoint, "open", lambda *_: _leaked.append(os.urandom(40_000)))


@flaw("descriptors_are_flat")
def leaked_descriptors():
    from covey_protocol.endpoint import Endpoint

    opened = itertools.count()
    _after(Endpoint, "open", lambda *_: next(opened) % 10 or os.dup(2))


@flaw("nothing_crashed")
def fragile_stop():
    from covey_device.watch.watch import Watch

    _after(Watch, "close", lambda *_: 1 / 0)
