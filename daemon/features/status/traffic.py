"""Whether clients can use the endpoints in a Service's slices: their ports, and their DNS names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clustermesh.formats.records import Drop
from daemon.imports.imports import Imports
from daemon.imports.reasons.backends import missing_ports
from daemon.imports.rules import LOCAL_NAME
from daemon.local.endpoints import LocalEndpoints
from daemon.local.slices import is_ready, ports_of, reaches
from daemon.local.steered import is_reserve
from daemon.runtime.findings import some
from kube.cache.store import name_of
from kube.mcs import import_of
from kube.types import Endpoint, EndpointSlice, Service


class Traffic(NamedTuple):
    """Counts of a Service's imported endpoints that clients can reach, and warnings by cluster."""

    ready: int
    reserves: int
    warnings: Mapping[str, Sequence[Drop]]  # by cluster
    complete: bool  # false while the local endpoints are needed but not yet listed


def traffic_of(service: Service, imports: Imports, local_endpoints: LocalEndpoints) -> Traffic:
    """Counts the Service's reachable imported endpoints, and finds port and hostname problems.

    If a headless Service has imported hostnames, it starts the watch of the local endpoints.
    """
    pairs = imports.pairs.of_service(name_of(service))
    slices = {pair.cluster: imports.slices[pair] for pair in pairs}
    reached = [
        endpoint
        for pair in pairs
        if not imports.decision_for(pair).unreachable
        for each in slices[pair.cluster]
        if reaches(service, ports_of(each))
        for endpoint in each.endpoints
    ]
    ready = sum(is_ready(each.conditions) for each in reached)
    reserves = sum(map(is_reserve, reached))
    if service.spec.cluster_ip != "None":
        warnings = {cluster: _port_mismatches(service, own) for cluster, own in slices.items()}
        return Traffic(ready, reserves, warnings, complete=True)
    named = {
        cluster: [e for each in own for e in each.endpoints if e.hostname and not is_reserve(e)]
        for cluster, own in slices.items()
    }
    # In clusterset.local, a Pod's name includes its cluster's.
    if import_of(service) or not any(named.values()):
        return Traffic(ready, reserves, {}, complete=True)
    local_endpoints.start_watching()
    local = local_endpoints.of(service)
    return Traffic(ready, reserves, _hostname_clashes(named, local or []), local is not None)


def _port_mismatches(service: Service, slices: Sequence[EndpointSlice]) -> list[Drop]:
    if not (detail := missing_ports(service, set().union(*map(ports_of, slices)))):
        return []
    return [Drop(e.addresses[0], "PortMismatch", detail) for each in slices for e in each.endpoints]


def _hostname_clashes(
    named: Mapping[str, Sequence[Endpoint]], local: Sequence[Endpoint]
) -> dict[str, list[Drop]]:
    owners: defaultdict[str | None, set[str]] = defaultdict(set)
    for cluster, endpoints in (*named.items(), (LOCAL_NAME, local)):
        for endpoint in endpoints:
            owners[endpoint.hostname].add(cluster)
    return {
        cluster: [
            Drop(
                each.addresses[0],
                "HostnameClash",
                f"DNS gives the name {each.hostname} to Pods of {some(sorted(clusters))}",
            )
            for each in endpoints
            if len(clusters := owners[each.hostname]) > 1
        ]
        for cluster, endpoints in named.items()
    }
