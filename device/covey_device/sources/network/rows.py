"""Flows as CSV: who spoke, how much, and every feature of the `network` task."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from covey_device.sources.network.extractor import Looks
from covey_device.sources.network.frames import SECOND
from covey_device.sources.network.packets import ARP, ICMP, ICMPV6, SCTP, TCP, UDP
from covey_device.sources.source import address_text
from covey_models.tasks.loading import load_task

_LEADING = "time,source,source_port,destination,destination_port,protocol,packets,bytes"
_NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmpv6", SCTP: "sctp", ARP & 0xFF: "arp"}
_PROTOCOLS = np.array([_NAMES.get(number, str(number)) for number in range(256)], object)


def _lines(looks: Looks) -> str:
    ends, (count, features) = looks.ends, looks.values.shape
    leading = (
        *np.divmod(np.maximum(looks.stamps, 0), SECOND),
        list(map(address_text, ends["source"].tolist())),
        ends["source_port"],
        list(map(address_text, ends["destination"].tolist())),
        ends["destination_port"],
        _PROTOCOLS[ends["protocol"]],
        looks.packets,
        looks.bytes,
    )
    cells = np.empty((count, len(leading) + features), object)
    for column, values in enumerate(leading):
        cells[:, column] = values
    cells[:, len(leading) :] = looks.values.astype(np.int64)
    # One format for the whole batch keeps the loop over cells out of Python.
    line = "%d.%06d,%s,%d,%s,%d,%s,%d,%d" + ",%d" * features + "\n"
    return str(line * count % tuple(cells.ravel().tolist()))


def write_flows(batches: Iterable[Looks], stream: BinaryIO) -> None:
    # The header waits for the first rows, so that a file that is refused prints nothing.
    header = ",".join([_LEADING, *load_task("network").column_names()]) + "\n"
    for looks in batches:
        stream.write((header + _lines(looks)).encode())
        header = ""
    stream.write(header.encode())
    stream.flush()
