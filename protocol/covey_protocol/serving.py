"""Drives a member's state machine over MQTT."""

import threading
import time
from collections.abc import Callable, Sequence

from covey_protocol.link import Event, Link
from covey_protocol.membership import Membership
from covey_protocol.node import Keeper, Node, deliver
from covey_protocol.packets import Packet
from covey_protocol.supervision import Condition, Pulse, Status, Supervisor

# A round of training runs on the main thread, and may take long on a small board.
_WORK_SECONDS = 600.0


def serve(
    node: Node,
    membership: Membership,
    stop: threading.Event,
    pulses: Sequence[Pulse] = (),
    condition: Callable[[], Condition] = Condition,
    *,
    keeper: Keeper | None = None,
    see_link: Callable[[Link], None] = lambda link: None,
) -> None:
    """`keeper` stores rosters in place of `membership`. `see_link` is called before each tick."""
    endpoint, work = node.endpoint, Pulse("the main thread", _WORK_SECONDS)

    def status() -> str:
        keyless = not (endpoint.hears_devices or endpoint.group)
        trouble = link.problem or ("no gateway has welcomed it" if keyless else "")
        return Status(not trouble, trouble or f"linked to {link.address}", condition()).text()

    with Link(membership, endpoint) as link, Supervisor([work, link.pulse, *pulses], status):
        next_tick = time.monotonic()
        while not stop.is_set():
            work.beat()
            event = link.next_event(next_tick - time.monotonic())
            now, roster, packets = time.monotonic(), endpoint.roster, []
            if isinstance(event, Packet):
                packets = deliver(node, keeper or membership, event, now)
            elif event is Event.CONNECTED:
                packets = node.connected(now)
            if now >= next_tick:
                next_tick = now + node.tick_seconds
                see_link(link)
                packets += node.tick(now)
            link.subscribe(node.subscriptions())
            link.publish(packets)
            moved = endpoint.roster is not roster and endpoint.broker not in membership.brokers(
                endpoint.roster
            )
            if moved or membership.renewed.is_set():
                membership.renewed.clear()
                link.redial()
