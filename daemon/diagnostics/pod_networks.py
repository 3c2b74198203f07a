"""Reads the daemon's stored verdicts on the Pods of peers that have a file and no Peer object."""

from collections.abc import Iterator
from contextlib import suppress

from daemon.diagnostics.cilium import USUAL_NAMESPACE
from daemon.features.probes.memory import CONFIG_MAPS, ConfigMap, entries_in
from daemon.imports.health import PodNetwork, Reach
from daemon.imports.reasons.pod_network import pod_network_finding
from daemon.runtime.findings import Finding
from kube.api.client import Client
from kube.errors import ApiError


async def stored_verdicts(client: Client, lease_name: str, namespace: str | None) -> list[Finding]:
    """A finding for each peer that has a verdict. There are none if we may not read them."""
    for each in [namespace] if namespace else [client.credentials.namespace, USUAL_NAMESPACE]:
        with suppress(ApiError):  # the checks of this cluster report that
            if stored := await client.get(CONFIG_MAPS, each, f"{lease_name}-probes"):
                return list(findings_in(stored))
    return []


def findings_in(stored: ConfigMap) -> Iterator[Finding]:
    for cluster, entry in entries_in(stored).items():
        fix = "see the cause and its fix:\n  clustermesh-sync status"
        network = PodNetwork(entry.verdict, fix="" if entry.verdict is Reach.REACHABLE else fix)
        if entry.doubt:
            network = PodNetwork(cause="its Pods are silent, but that proves nothing", fix=fix)
        yield pod_network_finding(cluster, network)
