"""Filters, which run on the workstation in the Python that has Covey."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from ansible.errors import AnsibleFilterError
from ansible.module_utils.common.json import AnsibleJSONEncoder

from covey_device.settings import DeviceSettings
from covey_gateway.dashboard.settings import DashboardSettings
from covey_models.baskets.catalogue import read_catalogue
from covey_models.errors import CoveyError
from covey_models.files import read_toml
from covey_models.tasks.loading import built_in_names, load_task
from covey_models.tasks.sources import check_source
from covey_protocol.membership import REQUEST, SETTINGS, FleetSettings, load_roster

_SETTINGS = {"device": DeviceSettings, "dashboard": DashboardSettings}


def covey_settings(settings: Mapping[str, object], service: str) -> str:
    """As TOML, checked here so that a mistake never reaches a board."""
    plain = json.loads(json.dumps(settings, cls=AnsibleJSONEncoder, vault_to_text=True))
    try:
        msgspec.convert(plain, _SETTINGS[service], strict=False)
        text = msgspec.toml.encode(plain).decode()
    except (msgspec.ValidationError, TypeError) as error:
        raise AnsibleFilterError(f"the inventory gives a wrong {service}.toml: {error}") from None
    return f"# From the inventory. `covey fleet play site` overwrites this file.\n{text}"


def covey_device_files(
    fleet: str, sensor_tasks: Sequence[str], peer_task: str, catalogue: str
) -> list[str]:
    """The paths of what goes beside device.toml, each read here first for the same reason."""

    def path_of(name: str) -> Path:
        return Path(fleet, Path(name).expanduser())

    built_in = peer_task in built_in_names()
    try:
        for name in sensor_tasks:
            if name.endswith(".toml"):
                load_task(path_of(name))
        if peer_task:
            check_source(load_task(str(peer_task) if built_in else path_of(peer_task)))
        if catalogue:
            read_catalogue(path_of(catalogue))
    except (CoveyError, OSError) as error:
        raise AnsibleFilterError(str(error)) from None
    names = [*sensor_tasks, "" if built_in else peer_task, catalogue]
    return [str(path_of(name)) for name in dict.fromkeys(names) if name]


def covey_issued_files(folder: str) -> dict[str, str]:
    paths = [path for path in sorted(Path(folder).glob("[!.]*")) if path.name != REQUEST]
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def covey_members_of(name: str, fleet: str, hosts: Sequence[str]) -> list[str]:
    """The members on a board, by the roster, since a lost board may have left the inventory."""
    roster = load_roster(Path(fleet), read_toml(Path(fleet, SETTINGS), FleetSettings))
    known = {*roster.members, *(member.name for member in roster.revoked)}
    beside = [f"{name}-{suffix}" for suffix in ("agent", "dashboard", "mqtt")]
    found = [n for n in [name, *beside] if n in known and (n == name or n not in hosts)]
    return found or [name]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        filters = covey_settings, covey_device_files, covey_issued_files, covey_members_of
        return {each.__name__: each for each in filters}
