"""The finding on the path to a peer's Pods, which `status`, `doctor` and its Peer all give."""

from daemon.imports.health import PodNetwork, Reach
from daemon.runtime.findings import Finding, Severity

_FINDINGS = {
    Reach.REACHABLE: (Severity.OK, "PodsReachable", "its Pods answer this cluster's probes"),
    Reach.NOT_PROBED: (Severity.NOTE, "PodsNotProbed", "its Pod network is not probed"),
    Reach.NEVER_ANSWERED: (Severity.WARNING, "PodsNeverAnswered", "its Pods have never answered"),
    Reach.UNREACHABLE: (Severity.ERROR, "PodsUnreachable", "its Pods no longer answer"),
}


def pod_network_finding(cluster: str, network: PodNetwork) -> Finding:
    severity, reason, summary = _FINDINGS[network.reach]
    return Finding("pods", severity, reason, network.cause or summary, network.fix, cluster)
