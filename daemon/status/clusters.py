"""A Service's source clusters: the explanation of each, cut down to what a status holds."""

from collections import Counter

from clustermesh.records import Drop
from clustermesh.view import Cause, State, View
from daemon.core import Core
from daemon.explain.walk import sync_fault, verdict
from daemon.status.model import ClusterStatus, Status, Tally
from daemon.sync.decision import Reason
from daemon.sync.pairs import Pair
from kube.store import Name

# The error itself differs from one attempt to the next, and is the mesh operator's business.
_UNREACHABLE = "its etcd cannot be reached; `clustermesh-sync doctor` tells why"
_LONGEST_MESSAGE = 1024


def survey(core: Core, name: Name) -> list[ClusterStatus]:
    """Those with a record or a slice. With no endpoint at all, also any that cannot be asked."""
    found = {pair.cluster: _describe(core, pair) for pair in core.sync.pairs.of_service(name)}
    if not any(cluster.total_endpoints for cluster in found.values()):
        for cluster, view in core.mesh.views.items():
            if cluster not in found and (view.problem or view.table.in_doubt(name)):
                found[cluster] = _describe(core, Pair(*name, cluster))
    return [found[cluster] for cluster in sorted(found)]


def is_settling(core: Core, name: Name, clusters: list[ClusterStatus], previous: Status) -> bool:
    """Whether a status would only tell of a start-up, or of first slices that are on their way."""
    # A cluster that is not listed yet may be known only from the stored status.
    views = (core.mesh.views.get(cluster.name) for cluster in (*clusters, *previous.clusters))
    if any(view and view.problem and view.problem.cause is Cause.SYNCING for view in views):
        return True
    queue = core.sync.queue
    for cluster in clusters:
        pair = Pair(*name, cluster.name)
        pending = queue is not None and pair in queue and pair not in core.sync.errors
        if cluster.reason == Reason.UNPROVED or (pending and not cluster.slices):
            return True
    return False


def _describe(core: Core, pair: Pair) -> ClusterStatus:
    decision = core.sync.decide(pair)
    slices = core.local.slices.group(pair)
    endpoints = [endpoint for slice_ in slices for endpoint in slice_.endpoints]
    ready = sum(endpoint.conditions.ready is not False for endpoint in endpoints)
    broken = sync_fault(core, pair, decision)
    why = broken or (None if ready else verdict(core, pair, decision))
    reason, message = (why.reason, why.detail) if why else (Reason.SYNCED, "")
    view = core.mesh.views.get(pair.cluster)
    return ClusterStatus(
        name=pair.cluster,
        state=_state(view),
        cached=decision.cached or bool(view and view.cached),
        synced=broken is None,
        reason=str(reason),
        message=_UNREACHABLE if reason == Cause.UNREACHABLE else message[:_LONGEST_MESSAGE],
        ready_endpoints=ready,
        total_endpoints=len(endpoints),
        slices=len(slices),
        drops=_tally(decision.drops),
        warnings=_tally(decision.warnings),
    )


def _state(view: View | None) -> str:
    if view is None:
        return "unconfigured"
    # Whether it failed before our last restart or after makes no difference to the Service.
    failed = view.problem and view.problem.cause is not Cause.SYNCING
    return str(State.STALE if view.state is State.CONNECTING and failed else view.state)


def _tally(drops: tuple[Drop, ...]) -> tuple[Tally, ...]:
    examples = {
        drop.reason: f"{drop.address} ({drop.detail})"
        for drop in sorted(drops, key=lambda drop: drop.address, reverse=True)
    }
    counts = Counter(drop.reason for drop in drops)
    return tuple(Tally(str(reason), counts[reason], examples[reason]) for reason in sorted(counts))
