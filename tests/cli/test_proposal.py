"""What `covey train start` proposes from the devices' reports, and what it refuses."""

import pytest
from msgspec.structs import replace

from covey_models.errors import CoveyError
from covey_models.privacy.accountant import Budget, Spend
from covey_protocol.reports import DeviceReport, FleetStatus
from tests.fleet.memory import propose_run
from tests.samples import TASK


def proposal(*devices, **choices):
    reports = [
        DeviceReport(
            f"d{n}", "", True, "", budget, {} if spent is None else {TASK.schema: spent}, {}, 0
        )
        for n, (budget, spent) in enumerate(devices)
    ]
    return propose_run(FleetStatus(None, reports, 0, {}), **choices)


def test_the_default_is_half_of_what_a_typical_device_has_left():
    cap = Budget().cap
    devices = [(Budget(), Spend(cap // 2, None))] * 3 + [
        (Budget(), Spend(cap, None)),
        (Budget(), None),
    ]
    order = proposal(*devices).order
    assert order.plan.total_cost == pytest.approx(cap / 4)
    assert order.settings.min_devices == 2


def test_fedavg_is_warned_of_before_it_starts():
    assert "large fleet or a large ε" in proposal((None, None), algorithm="fedavg").explanation[-1]


@pytest.mark.parametrize(
    ("device", "choices", "cause"),
    [
        ((Budget(), Spend(Budget().cap, None)), {}, "spent their budgets"),
        ((Budget(), None), {}, "covey device import"),
        ((Budget(1, 0), Spend()), {}, "pure-laplace"),
        ((Budget(), Spend()), {"task": replace(TASK, source="flight")}, "no column 'size'"),
        ((Budget(), Spend()), {"min_devices": 2}, "a round needs 2"),
        ((Budget(), Spend()), {"epsilon": float("nan")}, "epsilon"),
        ((Budget(), Spend()), {"deadline": -1.0}, "deadline"),
        ((Budget(), Spend()), {"epsilon": 0.01, "rounds": 9999}, "too small"),
    ],
)
def test_a_run_that_cannot_work_is_refused_with_its_cause(device, choices, cause):
    with pytest.raises(CoveyError, match=cause):
        proposal(device, **choices)
