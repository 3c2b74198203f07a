"""Turns Pods into the endpoints that a Service wants, grouped by family and port set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache

import msgspec

from kube.types import Conditions, Endpoint, EndpointPort, Hint, Hints, ObjectReference, Service

Ports = tuple[EndpointPort, ...]
Groups = dict[Ports, dict[str, Endpoint]]

_HINTS_ANNOTATION = "service.kubernetes.io/topology-aware-hints"
_MODE_ANNOTATION = "service.kubernetes.io/topology-mode"
# A hint for a node or a zone that no cluster has.
_ELSEWHERE = "elsewhere.clustermesh-sync.dev"


class Pod(msgspec.Struct, frozen=True, gc=False):
    """The reconciler's input for one address, with its ports, conditions and Auto-mode hints."""

    ip: str
    ports: Ports
    conditions: Conditions
    node_name: str = ""
    hostname: str | None = None
    for_zones: tuple[str, ...] = ()
    reference: ObjectReference | None = None
    original_hostname: str = ""  # if `hostname` replaces it
    local_node: str | None = None  # the Node of this cluster on which it runs, if any


class Node(msgspec.Struct, frozen=True, gc=False):
    name: str
    zone: str | None = None


class HintMode(Enum):
    NONE = auto()
    AUTO = auto()  # the pods' own hints
    ZONAL = auto()  # each ready endpoint's zone
    SAME_NODE = auto()  # each ready endpoint's zone, and a node hint


_DISTRIBUTIONS = {
    "PreferClose": HintMode.ZONAL,
    "PreferSameZone": HintMode.ZONAL,
    "PreferSameNode": HintMode.SAME_NODE,
}


def hint_mode(service: Service) -> HintMode:
    annotations = service.metadata.annotations
    if annotations.get(_HINTS_ANNOTATION, annotations.get(_MODE_ANNOTATION)) in ("Auto", "auto"):
        return HintMode.AUTO
    return _DISTRIBUTIONS.get(service.spec.traffic_distribution, HintMode.NONE)


def address_types(service: Service) -> tuple[str, ...]:
    spec = service.spec
    if spec.ip_families:
        return spec.ip_families
    if spec.cluster_ip in ("", "None"):
        return ("IPv4", "IPv6")
    return ("IPv6",) if ":" in spec.cluster_ip else ("IPv4",)


def port_set(ports: Iterable[EndpointPort]) -> Ports:
    """The ports in canonical order, which is by name. Names are unique within a set."""
    return tuple(sorted(ports, key=lambda port: port.name or ""))


def wanted_endpoints(
    service: Service, pods: Iterable[Pod], nodes: Mapping[str, Node]
) -> dict[str, Groups]:
    """The endpoints by family and port set. Of several pods with one address, the last wins."""
    mode = hint_mode(service)
    hinted = mode is not HintMode.NONE

    zones = {name: node.zone for name, node in nodes.items()}
    wanted: dict[Ports, tuple[dict[str, Endpoint], ...]] = defaultdict(lambda: ({}, {}))
    ports: Ports | None = None
    for ip, pod in {pod.ip: pod for pod in pods}.items():
        if pod.ports is not ports:  # neighbours nearly always share one tuple
            ports = pod.ports
            ipv4, ipv6 = wanted[port_set(ports)]
        zone = zones.get(pod.node_name)
        # Cilium sends a zone's traffic to an endpoint with its hint, even one that is not ready.
        hints = None
        if hinted and pod.conditions.ready:
            hints = _hints(mode, zone, pod.for_zones, pod.local_node)
        (ipv6 if ":" in ip else ipv4)[ip] = Endpoint(
            (ip,), pod.conditions, pod.hostname, zone, hints, pod.local_node, pod.reference
        )
    return {
        family: {ports: groups[at] for ports, groups in wanted.items() if groups[at]}
        for at, family in enumerate(("IPv4", "IPv6"))
    }


@lru_cache(maxsize=256)
def _hints(
    mode: HintMode, zone: str | None, for_zones: tuple[str, ...], node: str | None
) -> Hints | None:
    if mode is HintMode.SAME_NODE:
        # kube-proxy ignores all node hints if one ready endpoint has none, and likewise the zone
        # hints that it falls back to.
        return Hints(for_zones=(Hint(zone or _ELSEWHERE),), for_nodes=(Hint(node or _ELSEWHERE),))
    zones = for_zones if mode is HintMode.AUTO else (zone,) if zone else ()
    return Hints(for_zones=tuple(map(Hint, zones))) if zones else None
