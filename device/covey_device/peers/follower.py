"""A peer that cannot score takes the median of the others' finished classifiers.

Only a majority may replace a model that it has reason to trust. Any is better than none.
"""

from covey_device.peers.cluster import Cluster
from covey_device.peers.exchange import unpack
from covey_device.peers.journal import Journal
from covey_device.peers.work import Bench
from covey_models.learning.merging import consensus, shortened

# A median of this many outvotes three false peers.
_WITNESSES = 7


def _majority(bench: Bench) -> int:
    """Never one peer alone, unless the fleet has no other."""
    most = min(len(bench.neighbours), _WITNESSES) // 2 + 1
    return max(1, min(max(2, most), len(bench.endpoint.roster.devices) - 1))


def _needed(bench: Bench, journal: Journal) -> int:
    return _majority(bench) if journal.progress.cache or journal.progress.agreed else 1


def witnesses(bench: Bench, journal: Journal) -> Cluster | None:
    """Whom to ask, once most of those with a model have finished a new one."""
    finished = journal.on_offer(finished=True)
    mostly_new = 2 * len(journal.news(finished=True)) > len(journal.on_offer(finished=False))
    if mostly_new and len(finished) >= _needed(bench, journal):
        return bench.cluster(finished, _WITNESSES)
    return None


def follow(bench: Bench, journal: Journal, cluster: Cluster) -> None:
    offered, own = unpack(cluster.offers, bench.task.shape), journal.cached()
    finished = journal.on_offer(finished=True)
    # Those who answer first must not be the only ones heard.
    if len(offered) < max(_needed(bench, journal), min(len(finished), _WITNESSES) // 2 + 1):
        return
    votes = [*shortened(offered, own, {}), *([] if own is None else [own])]
    if bench.use(journal.model(consensus(votes))):
        agreed = journal.progress.agreed or len(offered) >= _majority(bench)
        journal.note(seen=journal.progress.seen | finished, agreed=agreed)
