"""The faults, and a seeded schedule of them. Each runs on a thread of its own, and mends itself."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

_YEAR = 365 * 86_400
_FAULTS_A_STORM, _STORM_SECONDS, _CALM_SECONDS = 30, 11.0, 9.0
# Past both ends' keepalives.
_LONG_SECONDS = 70.0
_network = threading.Lock()


@dataclass(frozen=True)
class Fault:
    """`strength`, from 0 to 1, says how bad it is. A link's fault has two members."""

    at: float
    kind: Callable
    fleet: object
    members: tuple
    seconds: float
    strength: float

    def __str__(self):
        names = " and ".join(member.name for member in self.members)
        return f"{self.kind.__name__} {names} for {self.seconds:.1f} s ({self.strength:.2f})"

    def happen(self):
        for member in self.members:
            member.note(self)
        self.kind(self, *self.members)


def _down(fault, member, end):
    with member.lock:
        releasing = fault.fleet.releasing.get(member.name)
        if releasing and fault.strength > 0.3:
            # The moment after a release is the one in which its charge could be lost.
            releasing.clear()
            releasing.wait(3)
        end()
        time.sleep(fault.seconds / 3)
        member.start()


def kill(fault, board):
    _down(fault, board, board.kill)


def restart(fault, board):
    _down(fault, board, board.stop)


def power_cut(fault, board):
    _down(fault, board, board.cut_power)


def broker_wiped(fault, broker):
    """It keeps nothing on disk, so every retained message and subscription goes with it."""
    _down(fault, broker, broker.kill)


def disk_full(fault, board):
    board.card.full = True
    if board.feed:
        board.feed.write_off()
    board.card.fill()
    time.sleep(2 * fault.seconds)
    board.card.free()
    board.card.full = False


def clock_jump(fault, board):
    """Back to 1970, or by a year, a day or a minute either way. It stays there."""
    jumps = [60 - int(time.time()), *(s * n for n in (_YEAR, 86_400, 60) for s in (1, -1)), 0]
    board.set_clock(jumps[int(fault.strength * len(jumps))])


def _lose(fault, one, other, percent):
    for share, seconds in ((percent, fault.seconds), (0, 0)):
        with _network:
            fault.fleet.site.lab.lose(one.host, other.host, share)
        time.sleep(seconds)


def partition(fault, one, other):
    _lose(fault, one, other, 100)


def packet_loss(fault, one, other):
    _lose(fault, one, other, 5 + int(45 * fault.strength))


def slow_link(fault, board):
    lab = fault.fleet.site.lab
    lab.throttle(board.host, 20 + int(200 * fault.strength))
    time.sleep(fault.seconds)
    lab.throttle(board.host, None)


FATAL = (kill, restart, power_cut, disk_full)
SURVIVABLE = (broker_wiped, clock_jump, partition, packet_loss, slow_link)
# Faults with the same claim cannot overlap on one target.
_CLAIMS = {restart: kill, power_cut: kill, packet_loss: partition}


def _targets(kind, fleet):
    if kind in (partition, packet_loss):
        return fleet.links()
    return [(member,) for member in (fleet.brokers if kind is broker_wiped else fleet.boards)]


def schedule(seed, fleets, kinds, count):
    """Storms with calms between them. Every kind comes as often as any other."""
    rng, faults, busy_until = random.Random(seed), [], defaultdict(float)
    length = count / _FAULTS_A_STORM * (_STORM_SECONDS + _CALM_SECONDS)
    deck = []
    for number in range(count):
        storm, place = divmod(number, _FAULTS_A_STORM)
        at = storm * (_STORM_SECONDS + _CALM_SECONDS) + place / _FAULTS_A_STORM * _STORM_SECONDS
        deck = deck or rng.sample(kinds, len(kinds))
        kind = deck.pop()
        claim = _CLAIMS.get(kind, kind)
        choices = [(fleet, target) for fleet in fleets for target in _targets(kind, fleet)]
        rng.shuffle(choices)
        fleet, target = min(choices, key=lambda choice: max(at, busy_until[claim, choice[1]]))
        at, seconds = max(at, busy_until[claim, target]), rng.uniform(0.5, 6)
        lasting = kind is partition and target[0].name in fleet.releasing and rng.random() < 0.2
        seconds = _LONG_SECONDS if lasting and at + _LONG_SECONDS < length else seconds
        busy_until[claim, target] = at + seconds * (2 if kind is disk_full else 1) + 1
        faults.append(Fault(at, kind, fleet, target, seconds, rng.random()))
    return sorted(faults, key=lambda fault: fault.at)
