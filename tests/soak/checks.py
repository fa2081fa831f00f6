"""What must hold after a soak. Each check yields its complaints, and returns what it went by.

Cards are read with SQLite and msgpack alone, and compared with what the tap and the sensors saw.
"""

import contextlib
import itertools
import sqlite3
import zlib
from collections import Counter, defaultdict

import msgspec
import numpy as np

from covey_models.learning.packing import dequantise
from tests.soak.tasks import PROBE

MEMORY_SLACK_BYTES = 3 << 20
# The signs of so many values agree by chance on 50 ± 3 in a hundred. The records move 15 at most.
_FEWEST_VALUES, _MOST_AGREEMENT = 256, 0.85


def _rows(device, sql):
    with contextlib.closing(sqlite3.connect(device.folder / "records.db")) as database:
        return database.execute(sql).fetchall()


def _ledger(device):
    """The number of releases, and each segment's ρ."""
    [(content,)] = _rows(device, "SELECT content FROM ledger")
    entries = msgspec.msgpack.decode(content)
    spends = (segment.get("spent", {}).get("rho", 0) for segment in entries["segments"])
    return entries["releases"], Counter(dict(enumerate(spends)))


def _seen(fleet, device):
    """Its releases, and what they cost each segment."""
    released, spends = [each for each in fleet.releases if each.device == device.name], Counter()
    for release in released:
        spends.update(dict.fromkeys(release.segments, release.rho))
    return released, spends


def no_budget_is_overspent(fleet):
    fullest = 0
    for device in fleet.devices:
        cap = fleet.budgets[device.name].cap
        seen = max(_seen(fleet, device)[1].values(), default=0)
        fullest = max(fullest, seen / cap)
        if (most := max(seen, *_ledger(device)[1].values())) > cap:
            yield f"{device.name} spent {most / cap:.1%} of a budget"
    return f"the fullest was seen to be {fullest:.0%} spent"


def no_spend_is_forgotten(fleet):
    charged = 0
    for device in fleet.devices:
        (released, seen), (count, spent) = _seen(fleet, device), _ledger(device)
        charged += count
        if len(released) > count or seen - spent:
            yield f"{device.name} released more than its ledger shows"
        if any(spent[0] < said for said in fleet.reported[device.name]):
            yield f"{device.name} once reported a higher spend than its ledger shows"
        for request, times in Counter(release.request for release in released).items():
            if times > 1:
                yield f"{device.name} answered {request} in {times} different ways"
    if not fleet.releases:
        yield "nothing was released"
    return f"{len(fleet.releases):,} of {charged:,} charged releases were seen"


def no_record_is_lost(fleet):
    for device in fleet.devices:
        stored = Counter()
        for (packed,) in _rows(device, "SELECT content FROM sensed"):
            _, values = msgspec.msgpack.decode(zlib.decompress(packed))
            stored.update(np.frombuffer(values, "<f8").reshape(2, -1)[1].astype(int).tolist())
        if lost := device.feed.owed_records - stored.keys():
            yield f"{device.name} lost {len(lost)} readings, the first being {min(lost)}"
        if extra := stored - Counter(range(len(device.feed.fed))):
            yield f"{device.name} holds {extra.total()} readings twice, or that it was never fed"
        if _rows(device, "SELECT sum(count) FROM records") != [(fleet.imported[device.name],)]:
            yield f"{device.name} lost imported records"
    if not (owed := sum(len(device.feed.owed_records) for device in fleet.devices)):
        yield "no reading was owed"
    return f"{owed:,} of {sum(len(d.feed.fed) for d in fleet.devices):,} readings were owed"


def no_alert_is_lost(fleet):
    kept, owed = fleet.kept_alerts(), set()
    for device in fleet.devices:
        name, feed = device.name, device.feed
        ours = {key for key in fleet.acknowledged if key[0] == name}
        ours |= {(name, *key) for key in feed.stored_alerts}
        owed |= ours
        if lost := ours - kept.keys():
            yield f"{len(lost)} alerts of {name} were stored or acknowledged, and are gone"
        if feed.undelivered:
            yield f"{feed.undelivered} alerts waited on {name} until it was restarted"
        counted = Counter()
        for (sender, *_), alert in kept.items():
            counted[alert.kind] += alert.count * ((sender, alert.task) == (name, PROBE.name))
        if missed := feed.owed_hits - counted:
            yield f"{missed.total()} attacks on {name} are in no alert"
        if twice := counted - Counter(feed.fed):
            yield f"{twice.total()} attacks on {name} were counted twice"
    if not owed:
        yield "no alert was raised"
    return f"{len(owed):,} alerts were owed"


def no_salt_is_repeated(fleet):
    if repeated := sum(len(packets) > 1 for packets in fleet.tap.uses.values()):
        yield f"{repeated} salts or sequence numbers were used again"
    return f"{sum(isinstance(key, bytes) for key in fleet.tap.uses):,} salts"


def no_noise_is_repeated(fleet):
    by_size = defaultdict(list)
    for release in fleet.releases:
        if (release.size or 0) >= _FEWEST_VALUES:
            by_size[release.size].append(np.sign(dequantise(release.content, release.size)))
    closest = 0.0
    for size, rows in by_size.items():
        signs = np.array(rows)
        for number in range(1, len(signs)):
            closest = max(closest, (1 + (signs[:number] @ signs[number]).max() / size) / 2)
    said = (
        f"the closest of {sum(map(len, by_size.values())):,} releases share {closest:.0%} of signs"
    )
    if not 0 < closest < _MOST_AGREEMENT:
        yield said
    return said


def every_run_has_ended(fleet):
    yield from fleet.left_undone
    states = Counter(state.split(":")[0] for state in fleet.runs.values())
    if states["forgotten"]:
        yield f"{states['forgotten']} runs vanished before they had ended"
    if not states["finished"]:
        yield "no run finished"
    return ", ".join(f"{count} {state}" for state, count in states.items())


def _growth(fleet, column):
    """From the second quarter of the readings to the last, since the first has lazy imports.

    The median of each counts, since a run or a redial holds a little more for a while.
    """
    for board in fleet.boards:
        _, before, _, after = np.array_split([row[column] for row in board.usages], 4)
        yield board.name, int(np.median(after) - np.median(before))


def memory_is_flat(fleet):
    growth = dict(_growth(fleet, 0))
    for name, grown in growth.items():
        if grown > MEMORY_SLACK_BYTES:
            yield f"{name} grew by {grown / 2**20:.1f} MiB"
    return f"at most {max(growth.values()) / 2**20:+.1f} MiB"


def descriptors_are_flat(fleet):
    growth = dict(_growth(fleet, 1))
    # One that is cut off lacks its socket and paho's pair.
    yield from (f"{name} holds {grown} more" for name, grown in growth.items() if grown > 3)
    return f"at most {max(growth.values()):+}"


def nothing_crashed(fleet):
    for member in itertools.chain(fleet.brokers, fleet.boards):
        yield from (f"{member.name} {mishap}" for mishap in member.mishaps)
        if "Traceback" in member.log.read_text(errors="replace"):
            yield f"{member.log} has a traceback"
    return f"{len(fleet.brokers) + len(fleet.boards)} members"


CHECKS = (
    no_budget_is_overspent,
    no_spend_is_forgotten,
    no_record_is_lost,
    no_alert_is_lost,
    no_salt_is_repeated,
    no_noise_is_repeated,
    every_run_has_ended,
    memory_is_flat,
    descriptors_are_flat,
    nothing_crashed,
)


def judge(check, fleet):
    """Its complaints, and what it went by."""
    complaints, steps = [], check(fleet)
    try:
        while True:
            complaints.append(next(steps))
    except StopIteration as end:
        return complaints, end.value
