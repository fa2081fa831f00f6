"""Mosquitto's configuration and ACL. Neither names a client, so joining needs no reload."""

import ipaddress
import string
from importlib import resources

from covey_protocol.identity import Member
from covey_protocol.membership import FleetSettings, split_address
from covey_protocol.packets import MAX_PACKET_BYTES
from covey_protocol.roster import Roster, fleet_id
from covey_protocol.topics import Reach, Topics

CONFIGURATION, ACL = "mosquitto.conf", "acl"
# No member can have this name, since it has a capital.
BRIDGE_NAME = "Bridge"
_MAX_STAND_INS = 3


def _listener(host: str, port: int) -> str:
    """On loopback alone, unless the operator gave the broker an address that others can reach."""
    host = "127.0.0.1" if host == "localhost" else host
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    return f"{port} {host}" if local else str(port)


def _fill(template: str, **values: object) -> str:
    text = (resources.files("covey_deploy") / "mosquitto" / template).read_text()
    return string.Template(text).substitute(values)


def broker_address(broker: Member, settings: FleetSettings) -> tuple[str, int]:
    return split_address(broker.place) if broker.place else (settings.broker, settings.port)


def _uplinks(broker: Member, settings: FleetSettings, roster: Roster) -> list[str]:
    """The hub, then brokers with earlier names. Each holds one link, so no loop can form."""
    others = sorted(roster.staff_of("broker").items())
    earlier = [other.place for name, other in others if other.place and name < broker.name]
    return [f"{settings.broker}:{settings.port}", *earlier[:_MAX_STAND_INS]]


def broker_files(
    broker: Member, settings: FleetSettings, roster: Roster, folder: str
) -> dict[str, bytes]:
    """`folder` is where the broker keeps its key, on its own machine."""
    topics = Topics(fleet_id(settings.authority))
    configuration = _fill(
        CONFIGURATION,
        fleet=topics.fleet,
        listener=_listener(*broker_address(broker, settings)),
        folder=folder,
        max_packet=MAX_PACKET_BYTES + 1024,
    )
    bridged = {reach.value: topics.reaching(reach) for reach in (Reach.HUB, Reach.WIDE)}
    rules = [
        "# %u is the name in the client's certificate. Mosquitto warns of a pattern without it,",
        "# but a pattern is the only kind of rule that applies to every named client.",
        f"pattern write {topics.owned_by('%u')}",
        *(f"pattern read {topic}" for topic in topics.readable_by("%u")),
        "",
        f"user {BRIDGE_NAME}",
        *(f"topic readwrite {topic}" for topic in bridged.values()),
    ]
    if broker.place:
        addresses = " ".join(_uplinks(broker, settings, roster))
        client = f"{broker.name}-{broker.signing_key[:8].hex()}"
        configuration += _fill(
            "bridge.conf", addresses=addresses, client=client, folder=folder, **bridged
        )
    return {CONFIGURATION: configuration.encode(), ACL: "\n".join([*rules, ""]).encode()}
