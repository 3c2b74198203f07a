"""Sums up a Service's source clusters in totals and conditions."""

from collections.abc import Sequence
from datetime import UTC, datetime

from daemon.explain.steps import Step
from daemon.status.model import ClusterStatus, Condition, Status

_MOST_NAMED = 3

_Verdict = tuple[bool, str, str]  # the status, the reason and the message


def summarize(clusters: Sequence[ClusterStatus], fault: Step | None, previous: Status) -> Status:
    """`fault` bears on all clusters. Only a condition that flips gets a new time."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = sum(cluster.ready_endpoints or 0 for cluster in clusters)
    total = sum(cluster.total_endpoints or 0 for cluster in clusters)
    synced = (False, str(fault.reason), fault.detail) if fault else _synced(clusters)
    verdicts = {
        "Ready": _ready(clusters, ready, total) if synced[0] else synced,
        "Synced": synced,
        "Degraded": _degraded(clusters),
    }
    since = {(old.type, old.status): old.last_transition_time for old in previous.conditions}
    return Status(
        conditions=tuple(
            Condition(type_, str(holds), reason, message, since.get((type_, str(holds)), now))
            for type_, (holds, reason, message) in verdicts.items()
        ),
        endpoints=f"{ready}/{total}",
        ready_endpoints=ready,
        total_endpoints=total,
        synced_clusters=f"{sum(bool(cluster.synced) for cluster in clusters)}/{len(clusters)}",
        dropped=sum(tally.count for cluster in clusters for tally in cluster.drops),
        clusters=tuple(clusters),
    )


def troubles(clusters: Sequence[ClusterStatus]) -> dict[tuple[str, str], str]:
    """What deserves a Warning, by cluster and reason."""
    return _breaks(clusters) | _blemishes(clusters)


def _breaks(clusters: Sequence[ClusterStatus]) -> dict[tuple[str, str], str]:
    return {(c.name, c.reason): f"{c.name}: {c.message}" for c in clusters if not c.synced}


def _blemishes(clusters: Sequence[ClusterStatus]) -> dict[tuple[str, str], str]:
    return {
        (cluster.name, tally.reason): f"{cluster.name}: {verb} {tally.example}"
        + (f", and {tally.count - 1} more" if tally.count > 1 else "")
        for cluster in clusters
        for verb, tallies in (("dropped", cluster.drops), ("published", cluster.warnings))
        for tally in tallies
    }


def _synced(clusters: Sequence[ClusterStatus]) -> _Verdict:
    if breaks := _breaks(clusters):
        return False, *_first_few(breaks)
    return True, "Synced", "the slices hold what the remote clusters publish"


def _ready(clusters: Sequence[ClusterStatus], ready: int, total: int) -> _Verdict:
    if ready:
        return True, "EndpointsReady", "the sync works, and a remote endpoint is ready"
    if total:
        return False, "NoReadyEndpoints", "the sync works, but no remote endpoint is ready"
    if not clusters:
        return False, "NoEndpoints", "the sync works, but no remote cluster publishes this Service"
    _, notes = _first_few({(c.name, c.reason): f"{c.name}: {c.message}" for c in clusters})
    return False, "NoEndpoints", f"the sync works, but there is no remote endpoint ({notes})"


def _degraded(clusters: Sequence[ClusterStatus]) -> _Verdict:
    if blemishes := _blemishes(clusters):
        return True, *_first_few(blemishes)
    return False, "NothingDropped", "no backend was dropped, and none clashes with a local Service"


def _first_few(found: dict[tuple[str, str], str]) -> tuple[str, str]:
    """The first reason, and the first few messages."""
    messages = list(found.values())
    rest = f"; and {len(messages) - _MOST_NAMED} more" if len(messages) > _MOST_NAMED else ""
    return next(iter(found))[1], "; ".join(messages[:_MOST_NAMED]) + rest
