"""The clock, the certificates and the way to the broker."""

import contextlib
import os
import secrets
import socket
import ssl
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import paho.mqtt.client as mqtt
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from paho.mqtt.enums import CallbackAPIVersion

from covey.doctor.finding import Finding
from covey_models.errors import CoveyError
from covey_protocol import membership
from covey_protocol.membership import Membership, certificate_end, tls_context
from covey_protocol.workstation.certificates import MEMBER_LIFE

_RENEW_WITHIN = timedelta(days=90)
_ANSWER_SECONDS = 5
_MOST_BROKERS = 4
_RENEW = "run `covey fleet play renew`, or `covey fleet renew` and copy member.crt here"


def _end(folder: Path) -> datetime:
    seconds = certificate_end((folder / membership.CERTIFICATE).read_bytes())
    return datetime.fromtimestamp(seconds, timezone.utc)


def check_clock(folder: Path, now: datetime) -> Finding:
    issued, shown = _end(folder) - MEMBER_LIFE, f"it is {now:%Y-%m-%d %H:%M} UTC here"
    if now < issued - timedelta(days=1):
        fix = "`timedatectl set-ntp true`, or `date -s`. Covey joins and detects even so"
        return Finding(
            "clock", "failed", f"{shown}, but the certificate was made {issued:%Y-%m-%d}; run {fix}"
        )
    return Finding("clock", "ok", shown)


def check_certificates(folder: Path, now: datetime) -> Finding:
    def failed(detail: str) -> Finding:
        return Finding("certificates", "failed", detail)

    try:
        tls_context(folder)
        own, authority = (
            x509.load_pem_x509_certificate((folder / name).read_bytes())
            for name in (membership.CERTIFICATE, membership.AUTHORITY)
        )
        own.verify_directly_issued_by(authority)
    except CoveyError as error:
        return failed(str(error))
    except (ValueError, InvalidSignature):
        return failed("member.crt and ca.crt are of different fleets; copy both here again")
    for key in (folder / membership.SIGNING_KEY, folder / membership.SEALING_KEY):
        if os.name == "posix" and key.stat().st_mode & 0o077:
            return failed(f"other users can read {key}; run `chmod 600` on it")
    end = own.not_valid_after_utc
    if end < now:
        return failed(f"it ended on {end:%Y-%m-%d}; if the clock is right, {_RENEW}")
    if end < now + _RENEW_WITHIN:
        return Finding("certificates", "warning", f"it ends on {end:%Y-%m-%d}; {_RENEW}")
    return Finding("certificates", "ok", f"valid until {end:%Y-%m-%d}")


def _is_let_in(folder: Path, host: str, port: int) -> bool:
    """With an id of its own and no last will, so that a running service keeps its connection."""
    client = mqtt.Client(CallbackAPIVersion.VERSION2, f"doctor-{secrets.token_hex(8)}")
    client.tls_set_context(tls_context(folder))
    with contextlib.suppress(ssl.SSLEOFError, ConnectionResetError, BrokenPipeError):
        client.connect(host, port, keepalive=_ANSWER_SECONDS)
    give_up = time.monotonic() + _ANSWER_SECONDS
    while not client.is_connected() and time.monotonic() < give_up and not client.loop(0.1):
        pass
    let_in = client.is_connected()
    client.disconnect()
    return let_in


def _obstacle(folder: Path, host: str, port: int) -> str:
    try:
        if _is_let_in(folder, host, port):
            return ""
        return "it refuses this certificate; `covey fleet status` shows if it is revoked or old"
    except socket.gaierror:
        resolver = "avahi-daemon and libnss-mdns" if host.endswith(".local") else "DNS"
        return f"the name is not known here; check {resolver}, or add it to /etc/hosts"
    except ssl.SSLCertVerificationError as error:
        return (
            f"its certificate is refused ({error.verify_message}); check the clock, and that "
            "this is the fleet's broker under the name in fleet.toml"
        )
    except ConnectionRefusedError:
        return "nothing listens there; on that board, run `systemctl status covey-broker`"
    except (OSError, CoveyError) as error:
        return f"{error}; check the network, and any firewall on the way"


def check_broker(member: Membership) -> Finding:
    """Tries them in the member's own order."""
    first = ""
    for host, port in list(member.brokers(member.roster).values())[:_MOST_BROKERS]:
        if not (obstacle := _obstacle(member.folder, host, port)):
            welcome = f"{host}:{port} lets this member in"
            if first:
                return Finding("broker", "warning", f"{welcome}, but not {first}")
            return Finding("broker", "ok", welcome)
        first = first or f"{host}:{port}: {obstacle}"
    return Finding("broker", "failed", first)
