"""Computes a Service's totals and conditions from the status of its source clusters."""

from collections.abc import Sequence

from daemon.features.status.model import ClusterStatus, Status
from daemon.features.status.traffic import Traffic
from daemon.imports.decision import Standing
from daemon.runtime.findings import Finding, about, warning
from kube.conditions import Verdict, conditions

_MOST_NAMED = 3


def summarize(
    clusters: Sequence[ClusterStatus],
    traffic: Traffic,
    fault: Finding | None,
    previous: Status,
    *,
    remote: bool = True,
) -> Status:
    """The Service's whole status. `fault` is a problem that affects all clusters, if any.

    `remote` is false if this cluster can be one of the sources.
    """
    ready = sum(cluster.ready_endpoints or 0 for cluster in clusters)
    total = sum(cluster.total_endpoints or 0 for cluster in clusters)
    synced = (False, str(fault.reason), fault.message) if fault else _synced(clusters, remote)
    holds, reason, message = available = _available(clusters, traffic, ready, total, remote)
    verdicts = {
        "Ready": (holds, reason, f"the sync works, {'and' if holds else 'but'} {message}")
        if synced[0]
        else synced,
        "Synced": synced,
        "Degraded": _degraded(clusters),
        "Available": available,
    }
    return Status(
        conditions=conditions(verdicts, previous.conditions),
        endpoints=f"{ready}/{total}",
        ready_endpoints=ready,
        total_endpoints=total,
        synced_clusters=f"{sum(bool(cluster.synced) for cluster in clusters)}/{len(clusters)}",
        dropped=sum(tally.count for cluster in clusters for tally in cluster.drops),
        clusters=tuple(clusters),
    )


def problems(clusters: Sequence[ClusterStatus]) -> list[Finding]:
    """The clusters' sync failures and backend problems, each of which gets a Warning Event."""
    return _sync_failures(clusters) + _backend_problems(clusters)


def _sync_failures(clusters: Sequence[ClusterStatus]) -> list[Finding]:
    return [_problem(each, each.reason, each.message) for each in clusters if not each.synced]


def _backend_problems(clusters: Sequence[ClusterStatus]) -> list[Finding]:
    return [
        _problem(cluster, tally.reason, f"{verb} {tally.example}{_and_more(tally.count - 1, ',')}")
        for cluster in clusters
        for verb, tallies in (("dropped", cluster.drops), ("published", cluster.warnings))
        for tally in tallies
    ]


def _unreachable(clusters: Sequence[ClusterStatus]) -> list[Finding]:
    """The clusters whose endpoints are out of reach. They get no Event for each Service."""
    cut_off = (each for each in clusters if each.pods_unreachable and each.total_endpoints)
    return [_problem(each, Standing.UNREACHABLE, "its Pods are unreachable") for each in cut_off]


def _problem(cluster: ClusterStatus, reason: str, message: str) -> Finding:
    return about(cluster.name, warning("status", reason, f"{cluster.name}: {message}"))


def _synced(clusters: Sequence[ClusterStatus], remote: bool) -> Verdict:
    if failures := _sync_failures(clusters):
        return False, *_first_few(failures)
    return True, "Synced", f"the slices hold what the {'remote ' * remote}clusters publish"


def _available(
    clusters: Sequence[ClusterStatus], traffic: Traffic, ready: int, total: int, remote: bool
) -> Verdict:
    endpoint = "remote endpoint" if remote else "endpoint"
    if traffic.ready:
        return True, "EndpointsReady", f"{'a' if remote else 'an'} {endpoint} is ready"
    if traffic.reserves:
        return True, "EndpointsInReserve", f"{endpoint}s are held in reserve"
    if unreachable := _unreachable(clusters):
        return False, *_first_few(unreachable)
    if ready:
        return False, "PortMismatch", f"no ready {endpoint} has a port of this Service"
    if total:
        return False, "NoReadyEndpoints", f"no {endpoint} is ready"
    if not clusters:
        return False, "NoEndpoints", f"no {'remote ' * remote}cluster publishes this Service"
    _, notes = _first_few([_problem(each, each.reason, each.message) for each in clusters])
    return False, "NoEndpoints", f"there is no {endpoint} ({notes})"


def _degraded(clusters: Sequence[ClusterStatus]) -> Verdict:
    if found := _unreachable(clusters) + _backend_problems(clusters):
        return True, *_first_few(found)
    return False, "NothingDropped", "no backend was dropped, and none clashes with a local Service"


def _first_few(found: Sequence[Finding]) -> tuple[str, str]:
    """The first finding's reason, and the first few findings' messages joined into one."""
    messages = "; ".join(finding.message for finding in found[:_MOST_NAMED])
    return str(found[0].reason), messages + _and_more(len(found) - _MOST_NAMED, ";")


def _and_more(count: int, separator: str) -> str:
    return f"{separator} and {count} more" if count > 0 else ""
