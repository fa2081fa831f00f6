"""A device as `covey fleet status` shows it."""

from collections.abc import Mapping

from covey_gateway.root.presence import Device
from covey_gateway.root.run import Run
from covey_protocol.reports import DeviceReport


def _activity(device: Device, run: Run) -> str:
    """What a device that is in reach is doing, or why it waits."""
    if not device.has_answered_call(run.id):
        return "is loading its records"
    if device.name in run.round.answered:
        return f"has answered round {run.round.number}"
    if device.name in run.round.awaited:
        return f"is working on round {run.round.number}"
    if not run.round.selection.has_turn(device):
        return "has had all its turns in this run"
    if device.rests_until_round > run.round.number:
        return f"missed a deadline, and rests until round {device.rests_until_round}"
    if run.round.awaited and run.settings.sample:
        return "is not in this round's sample"
    return "is ready, and waits for a quorum"


def describe(device: Device, run: Run | None, versions: Mapping[str, int | None]) -> DeviceReport:
    """`run` is the one under way."""
    status = device.status
    if status is None:
        return DeviceReport(device.name, "", False, "has never connected", None, {}, {}, 0)
    if not device.online:
        activity = "is out of reach"
    elif status.refusal:
        activity = status.refusal.explanation
    else:
        activity = _activity(device, run) if run else "is idle"
    return DeviceReport(
        device.name,
        device.gateway,
        device.online,
        activity,
        status.budget,
        status.spent,
        device.models_in_use(versions),
        sum(device.bytes_by_gateway.values()),
        status.problems,
        secure_sum=status.secure_sum is not None,
        share=device.share,
    )
