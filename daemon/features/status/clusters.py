"""The status of each of a Service's source clusters."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from clustermesh.formats.records import Drop
from clustermesh.read.store.state import State
from clustermesh.read.store.view import UNCONFIGURED, Cause, View
from daemon.features.status.model import ClusterStatus, Status, Tally
from daemon.features.status.traffic import Traffic
from daemon.imports.decision import Reason, Standing
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.pair import PairReasons
from daemon.runtime.findings import Finding, worst
from kube.cache.store import Name

# The real error changes with each attempt, which would cause a status write each time.
_UNREACHABLE = "its etcd cannot be reached; `clustermesh-sync doctor` tells why"
_LONGEST_MESSAGE = 1024


class SliceProgress(NamedTuple):
    """Callbacks into the slice controller, whose module the status feature may not import."""

    backlog: Callable[[], int]
    is_pending: Callable[[Pair], bool]
    problems: Callable[[Pair], Iterable[Finding]]
    pause_left: Callable[[Pair], float]  # until repairs resume, after a second writer


@dataclass(frozen=True)
class ClusterStatuses:
    """Builds the `clusters` list of a Service's status."""

    peers: Peers
    imports: Imports
    reasons: PairReasons
    progress: SliceProgress

    def of_service(self, name: Name, traffic: Traffic) -> list[ClusterStatus]:
        """The status of each cluster that has a record or a slice for the Service.

        If the Service has no remote endpoint, the clusters that cannot be read are listed too.
        """
        describe = partial(self._describe, traffic)
        found = {pair.cluster: describe(pair) for pair in self.imports.pairs.of_service(name)}
        if not any(cluster.total_endpoints for cluster in found.values()):
            record = self.imports.decide(name).target.record
            for cluster, view in self.peers.views.items():
                if cluster not in found and (view.problem or view.table.may_be_incomplete(record)):
                    found[cluster] = describe(Pair(*name, cluster))
        return [found[cluster] for cluster in sorted(found)]

    def is_starting(self, name: Name, now: list[ClusterStatus], stored: Status) -> bool:
        """Whether a peer is still connecting, or the Service's first slices are still queued."""
        # A cluster that is not listed yet may be known only from the stored status.
        views = (self.peers.views.get(cluster.name) for cluster in (*now, *stored.clusters))
        return any(v and v.problem and not v.failing for v in views) or any(
            c.reason == Reason.UNPROVED
            or (not c.slices and self.progress.is_pending(Pair(*name, c.name)))
            for c in now
        )

    def _describe(self, traffic: Traffic, pair: Pair) -> ClusterStatus:
        decision, slices = self.imports.decision_for(pair), self.imports.slices[pair]
        endpoints = [endpoint for slice_ in slices for endpoint in slice_.endpoints]
        ready = sum(endpoint.conditions.ready is not False for endpoint in endpoints)
        # A problem with a single backend does not count as a failed sync.
        broken = worst((*self.reasons.of_source(pair), *self.progress.problems(pair)))
        why = broken
        if not broken and decision.standing is not Standing.LEAVING:
            why = self.reasons.of_standing(pair)
        share, of_share = self.reasons.of_share(pair) or (None, None)
        if not (why := why or of_share) and not ready:
            why = self.reasons.verdict(pair, ())
        reason, message = (why.reason, why.message) if why else (Reason.SYNCED, "")
        view = self.peers.views.get(pair.cluster)
        return ClusterStatus(
            name=pair.cluster,
            state=str(State.READY) if self.imports.is_local(pair.cluster) else _state(view),
            cached=decision.cached or bool(view and view.cached),
            synced=broken is None,
            reason=str(reason),
            message=_UNREACHABLE if reason == Cause.UNREACHABLE else message[:_LONGEST_MESSAGE],
            ready_endpoints=ready,
            total_endpoints=len(endpoints),
            slices=len(slices),
            pods_unreachable=decision.unreachable,
            share_asked=share.asked if share else None,
            share_reached=share.reached if share else None,
            drops=_tally(decision.drops),
            warnings=_tally((*decision.warnings, *traffic.warnings.get(pair.cluster, ()))),
        )


def _state(view: View | None) -> str:
    if view is None:
        return UNCONFIGURED
    # A peer that has been failing since our restart is shown as stale, like one that failed later.
    return str(State.STALE if view.state is State.CONNECTING and view.failing else view.state)


def _tally(drops: tuple[Drop, ...]) -> tuple[Tally, ...]:
    examples = {
        drop.reason: f"{drop.address} ({drop.detail})"
        for drop in sorted(drops, key=lambda drop: drop.address, reverse=True)
    }
    counts = Counter(drop.reason for drop in drops)
    return tuple(Tally(str(reason), counts[reason], examples[reason]) for reason in sorted(counts))
