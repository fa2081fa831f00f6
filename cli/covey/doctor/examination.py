"""Which checks a member gets, and in what order."""

from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from covey.doctor import credentials
from covey.doctor.board import check_runtime, check_storage
from covey.doctor.finding import Finding
from covey.doctor.unit import STATE_FOLDER, Unit, check_limits, check_service, unit_of
from covey_models.errors import CoveyError
from covey_protocol import membership
from covey_protocol.identity import Member
from covey_protocol.membership import Membership
from covey_protocol.supervision import Status
from covey_protocol.workstation.broker import ACL, CONFIGURATION


def _device(member: Membership, unit: Unit | None) -> Iterator[Finding]:
    """Only a device's board has what these import."""
    from covey.doctor import sources
    from covey.doctor.contents import check_contents
    from covey_device.settings import load_settings

    folder, settings = member.folder, load_settings(member.folder)
    yield from check_contents(folder, settings, gateway=bool(member.roster.gateways))
    names = sources.source_names(folder, settings)
    if unit and unit.running:
        yield from sources.judge(names, Status.parse(unit.status).condition)
    elif membership.is_locked(folder):
        fix = "stop it first, or read its problems in its log"
        yield Finding("sources", "warning", f"an agent outside systemd has them open; {fix}")
    else:
        yield from sources.judge(names, sources.listen(folder, settings))


def _checks(folder: Path, member: Member) -> Iterator[Finding]:
    role, now, unit = member.role, datetime.now(timezone.utc), unit_of(folder)
    joined = None if role == "broker" else Membership.load(folder, role)
    for name in () if joined else (CONFIGURATION, ACL, membership.REVOCATIONS):
        if not (folder / name).exists():
            raise CoveyError(f"{folder / name} is missing; `covey fleet add` makes it")
    sensing = list(_device(joined, unit)) if joined and role == "device" else []
    yield Finding("configuration", "ok", f"{folder} is the {role} {member.name}")
    yield credentials.check_clock(folder, now)
    yield credentials.check_certificates(folder, now)
    if joined:
        yield credentials.check_broker(joined)
    yield check_storage(folder, ledger=role == "device")
    yield from sensing
    if role == "device":
        yield check_runtime()
    if unit:
        yield check_service(unit)
    if unit or role == "device":
        yield check_limits(unit)


def usual_folders() -> list[Path]:
    """The playbooks make a folder for each service. By hand, one member may have the whole."""
    by_hand = (STATE_FOLDER / membership.REQUEST).exists()
    members = [STATE_FOLDER] if by_hand else sorted(STATE_FOLDER.glob("*"))
    return [folder for folder in [*members, Path("fleet")] if folder.is_dir()]


def examine(folder: Path) -> list[Finding]:
    findings: list[Finding] = []
    try:
        findings += _checks(folder, membership.read_request(folder / membership.REQUEST).member)
    except CoveyError as error:
        findings.append(Finding("configuration", "failed", str(error)))
    except OSError as error:
        fix = "run this with sudo" if isinstance(error, PermissionError) else "put it back"
        detail = f"{error.filename}: {error.strerror}; {fix}"
        findings.append(Finding("configuration", "failed", detail))
    return findings
