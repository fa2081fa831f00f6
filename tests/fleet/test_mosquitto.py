"""Separately started services on real Mosquitto, killed at every step of a round."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from covey.demo.fleet import create_fleet
from covey.planning import make_order
from covey.remote import connect
from covey_device.statement import make_statement
from covey_models.privacy.accountant import UNITS, Budget
from covey_protocol.messages import RunSettings
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, covey, plan, records

DEVICES = ["d0", "d1"]


@pytest.fixture
def services(disk):
    with Services(disk, free_port()) as services:
        create_fleet(disk, services.port, TASK, {name: records(300) for name in DEVICES}, Budget())
        services.start("broker")
        yield services


def start_watched(services, name, die_at=""):
    return services.start(name, "tests.fleet.watched", wrapper=["env", f"DIE_AT={die_at}"])


def check_ledgers(services, whole_run):
    for name in DEVICES:
        sent = set((services.root / name / "sent").read_text().splitlines())
        assert sorted(int(line.split()[0]) for line in sent) == list(range(whole_run.rounds + 1))
        assert (
            make_statement(services.root / name).segments[0].rho_spent
            == whole_run.spend.rho / UNITS
        )
        wait_until((services.root / name / "models" / "sample" / "model.tflite").exists)


STEPS = {
    "d0": [
        "covey_device.release:Participation.__init__ after 1",
        "covey_device.storage.ledger:Ledger.write after 2",
        "covey_device.storage.ledger:Ledger.charge before 2",
        "covey_device.storage.ledger:Ledger.charge after 2",
        "covey_protocol.link:Link.publish after 30",
        "covey_device.shelf:ModelShelf.install before 1",
    ],
    "gateway": [
        "covey_protocol.keys.tree:KeyTree.change after 1",
        "covey_gateway.region.subgroups:Subgroups.update after 2",
        "covey_gateway.root.run:Run.order after 1",
        "covey_gateway.region.collection:Collection.take after 3",
        "covey_gateway.root.run:Run.take after 1",
        "covey_models.learning.learner:Learner.step after 2",
        "covey_models.learning.learner:Learner.checkpoint after 2",
        "covey_gateway.root.run:Run.close_round after 2",
        "covey_gateway.root.upper_keys:UpperKeys._commit before 1",
        "covey_gateway.root.upper_keys:UpperKeys._commit after 1",
        "covey_gateway.root.catalogue:Catalogue.add after 1",
        "covey_gateway.root.root:Root._deploy before 1",
    ],
}


@pytest.mark.parametrize("victim", STEPS)
def test_a_kill_at_each_step_loses_nothing_and_costs_nothing(services, victim):
    # The whole budget, and every device needed: one double charge would stall the run.
    whole_run = plan(40, share=1)
    for name in ("gateway", *DEVICES):
        start_watched(services, name, STEPS[victim][0] if name == victim else "")

    def restart_at_each_step():
        for step in [*STEPS[victim][1:], ""]:
            assert services.running[victim].wait(60) == -9
            start_watched(services, victim, step)

    with connect(services.root / "fleet") as operator, ThreadPoolExecutor() as pool:
        restarts = pool.submit(restart_at_each_step)
        operator.start(make_order(whole_run, RunSettings(2), None))
        restarts.result()
        assert operator.follow(lambda status: None).run.state == "finished"
        assert [info.version for info in operator.models()] == [1]
    check_ledgers(services, whole_run)


def test_kills_at_random_moments_the_broker_included(services):
    whole_run, chance = plan(600, share=1), random.Random(1)
    for name in ("gateway", *DEVICES):
        start_watched(services, name)

    def progress():
        return len((services.root / "d1" / "sent").read_text().splitlines())

    (services.root / "d1" / "sent").touch()
    with connect(services.root / "fleet") as operator:
        operator.start(make_order(whole_run, RunSettings(2), None))
        for victim in chance.sample(["broker", "gateway", "d0"] * 3, 9):
            goal = progress() + chance.randint(3, 20)
            wait_until(lambda goal=goal: progress() >= goal, pause=0.001)
            services.kill(victim)
            (services.start if victim == "broker" else lambda n: start_watched(services, n))(victim)
        assert operator.follow(lambda status: None).run.state == "finished"
    check_ledgers(services, whole_run)


def test_a_damaged_ledger_stops_training_and_nothing_else(services):
    (services.root / "d0" / "records.db").write_bytes(b"rubbish" * 1000)
    for name in ("gateway", *DEVICES):
        services.start(name)
    fleet = ["--fleet", services.root / "fleet"]
    with connect(services.root / "fleet") as operator:
        operator.start(make_order(plan(), RunSettings(1), None))
        operator.follow(lambda status: None)
    wait_until((services.root / "d0" / "models" / "sample" / "model.tflite").exists)
    status = json.loads(covey("train", "status", "--json", *fleet).stdout)
    assert "cannot use its ledger" in status["devices"][0]["activity"]
    assert "covey device recover" in services.log("d0")
