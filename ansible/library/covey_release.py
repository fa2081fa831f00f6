"""Switches a board to an installed release, and back again if that is not healthy.

Services run /opt/covey/current. That leads to `proven`, but for the time of a trial; and every boot
leads it back there, so a power cut ends a trial too. Records and keys are never touched.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.covey_board import (
    GUARD,
    HOME,
    UNITS,
    differs,
    last_words,
    objection_to_change,
    show,
    status_words,
    systemctl,
    write,
)

CURRENT, PROVEN, COMMAND = HOME / "current", HOME / "proven", Path("/usr/local/bin/covey")
_FLIGHT_SECONDS = 1200


def point(link: Path, target: Path) -> None:
    draft = link.with_name(f".{link.name}.draft")
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    draft.replace(link)


def remove(release: Path) -> None:
    """The mark goes first, so that half a release is never taken for a whole one."""
    (release / "complete").unlink(missing_ok=True)
    shutil.rmtree(release)


def outdated_files(release: Path, services: list[str]) -> dict[Path, bytes]:
    """The units belong to the release, so they return with it."""
    [source] = release.glob("lib/python3.*/site-packages/covey_deploy/systemd")
    wanted = {Path("/etc/tmpfiles.d/covey.conf"): source / "tmpfiles.conf"}
    for unit in (f"covey-{service}.service" for service in services):
        wanted[UNITS / unit] = source / unit
        wanted[UNITS / f"{unit}.d/10-sandbox.conf"] = source / "sandbox.conf"
    contents = {path: origin.read_bytes() for path, origin in wanted.items()}
    return {path: content for path, content in contents.items() if differs(path, content)}


def run(release: Path, services: list[str], running: list[str]) -> None:
    outdated = outdated_files(release, services)
    point(CURRENT, release)
    for path, content in outdated.items():
        write(path, content)
    systemctl("daemon-reload")
    for service in running:
        # The broker is the system's program, and restarting it drops every member's link.
        if service != "broker" or any("covey-broker" in str(path) for path in outdated):
            systemctl("restart", f"covey-{service}")


def checks() -> dict[tuple[str, str], str] | None:
    """Why each check fails, or nothing. None if the doctor itself does not work."""
    try:
        command = [str(CURRENT / "bin/covey"), "doctor", "--json"]
        done = subprocess.run(command, capture_output=True, cwd="/", timeout=120)
        report = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return {
        (folder, finding["check"]): finding["detail"] * (finding["state"] == "failed")
        for folder, findings in report.items()
        for finding in findings
    }


def fault(running: list[str], were_online: list[str], trial: float, patience: float) -> str:
    """Empty once every service has been well for `trial` seconds on end."""
    first = {service: show(service)["InvocationID"] for service in running}
    well_since = start = time.monotonic()
    while (now := time.monotonic()) < well_since + trial:
        for service in running:
            unit = show(service)
            if unit["ActiveState"] != "active" or unit["InvocationID"] != first[service]:
                return f"covey-{service} stopped: {last_words(service)}"
            words = status_words(unit)
            if service != "broker" and not ("online" in words if service in were_online else words):
                if now > start + patience:
                    return f"covey-{service} is {unit['StatusText']}"
                well_since = now
        time.sleep(0.5)
    return ""


def try_out(module: AnsibleModule, release: Path, running: list[str]) -> None:
    """Only what worked before is asked of the new release."""
    options, before = module.params, checks()
    were_online = [service for service in running if "online" in status_words(show(service))]
    if objection := objection_to_change(options["guard"]):
        module.exit_json(changed=False, postponed=objection)
    run(release, options["services"], running)
    problem = fault(running, were_online, options["trial_seconds"], options["patience_seconds"])
    if not problem and before is not None:
        after = checks()
        new = [why for check, why in (after or {}).items() if why and before.get(check) == ""]
        problem = "`covey doctor` does not run" if after is None else "; ".join(new)
    if not problem:
        return
    # A dead agent is no reason to wait, so only its own word counts here.
    give_up = time.monotonic() + _FLIGHT_SECONDS
    while objection_to_change(options["guard"] | {"drone": False}):
        if time.monotonic() > give_up:
            module.fail_json(msg=f"It may be flying, so it returns at its next boot: {problem}")
        time.sleep(2)
    run(PROVEN, options["services"], running)
    remove(release)
    module.fail_json(
        msg=f"Returned to {PROVEN.resolve().name}, since {release.name} is not healthy: {problem}",
        since_then=fault(running, were_online, 1, options["patience_seconds"]) or "healthy",
    )


def main() -> None:
    arguments = {
        "release": {"required": True},
        "services": {"type": "list", "elements": "str", "required": True},
        "trial_seconds": {"type": "int", "required": True},
        "patience_seconds": {"type": "int", "required": True},
    }
    module = AnsibleModule(GUARD | arguments, supports_check_mode=True)
    release, services = HOME / "releases" / module.params["release"], module.params["services"]
    switching = not release == CURRENT.resolve() == PROVEN.resolve()
    due = switching or bool(outdated_files(release, services))
    if module.check_mode or not due:
        module.exit_json(changed=due)
    running = [service for service in services if show(service)["ActiveState"] != "inactive"]
    if switching and running and PROVEN.exists() and PROVEN.resolve() != release:
        try_out(module, release, running)
    elif objection := objection_to_change(module.params["guard"]):
        module.exit_json(changed=False, postponed=objection)
    else:
        run(release, services, running)
    point(PROVEN, release)
    point(CURRENT, PROVEN)
    point(COMMAND, CURRENT / "bin/covey")
    os.sync()
    for other in set(release.parent.iterdir()) - {release}:
        remove(other)
    module.exit_json(changed=True)


if __name__ == "__main__":
    main()
