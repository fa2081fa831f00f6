"""The files that say what a device learns and sells: its peers' task, and a cart's catalogue."""

from collections.abc import Iterator
from pathlib import Path

from covey.doctor.finding import Finding
from covey_device.service import peer_task
from covey_device.settings import FILE_NAME, DeviceSettings
from covey_models.baskets.catalogue import read_catalogue
from covey_models.baskets.record import code_number
from covey_models.errors import CoveyError
from covey_models.tasks.schema import Task


def _check_catalogue(path: Path, task: Task | None) -> Finding:
    try:
        products = read_catalogue(path).values()
    except CoveyError as error:
        return Finding("catalogue", "failed", str(error))
    listed = f"{path.name} has {len(products):,} items"
    if not (task and task.baskets):
        return Finding("catalogue", "ok", listed)
    if covered := sum(code_number(each.code) in task.baskets.entry_by_number for each in products):
        return Finding("catalogue", "ok", f"{listed}, and task {task.name} covers {covered:,}")
    fix = "draft the task with `covey task init --catalogue`"
    return Finding("catalogue", "failed", f"{listed}, but task {task.name} covers none; {fix}")


def check_contents(folder: Path, settings: DeviceSettings, *, gateway: bool) -> Iterator[Finding]:
    task = None
    if settings.peers:
        try:
            task = peer_task(folder, settings.peers)
            # Peers whose tasks differ ignore each other, so show what to compare.
            yield Finding("peers", "ok", f"task {task.name}, of the shape {task.model_space[:8]}")
        except CoveyError as error:
            yield Finding("peers", "failed", str(error))
    elif not gateway:
        fix = f"set covey_peer_task in the inventory, or add [peers] to {folder / FILE_NAME}"
        yield Finding("peers", "failed", f"the fleet has no gateway, and this is no peer; {fix}")
    if settings.cart:
        yield _check_catalogue(folder / settings.cart.catalogue, task)
