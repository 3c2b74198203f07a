"""The finding on the path to a peer's Pods, which `status`, `doctor`, `join` and its Peer give."""

from daemon.imports.health import WITHOUT_PROBES, PodNetwork, Reach
from daemon.local.mesh.peer import PODS_REACHABLE, Peer
from daemon.runtime.findings import Finding, Severity

PROBES_OFF = "ProbesOff"

_FINDINGS = {
    Reach.REACHABLE: (Severity.OK, "PodsReachable", "its Pods answer this cluster's probes"),
    Reach.NOT_PROBED: (Severity.NOTE, "PodsNotProbed", "it has not been probed yet"),
    Reach.NEVER_ANSWERED: (Severity.WARNING, "PodsNeverAnswered", "its Pods have never answered"),
    Reach.UNREACHABLE: (Severity.ERROR, "PodsUnreachable", "its Pods no longer answer"),
}
_SEVERITIES = {reason: severity for severity, reason, _ in _FINDINGS.values()}


def pod_network_finding(cluster: str, network: PodNetwork) -> Finding:
    severity, reason, summary = _FINDINGS[network.reach]
    if network == WITHOUT_PROBES:
        reason = PROBES_OFF
    return Finding("pods", severity, reason, network.cause or summary, network.fix, cluster)


def reported_pod_network(peer: Peer) -> Finding | None:
    """That finding, as the daemon has written it to the Peer's status."""
    for each in peer.status.conditions:
        if each.type == PODS_REACHABLE:
            message, _, fix = each.message.partition(".\n")
            severity = _SEVERITIES.get(each.reason, Severity.NOTE)
            return Finding("pods", severity, each.reason, message, fix, peer.metadata.name)
    return None
