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
_ZONAL_DISTRIBUTIONS = ("PreferClose", "PreferSameZone", "PreferSameNode")


class Pod(msgspec.Struct, frozen=True, gc=False):
    """One canonical address, with its ports, conditions and Auto-mode hints already resolved."""

    ip: str
    ports: Ports
    conditions: Conditions
    node_name: str = ""
    hostname: str | None = None
    for_zones: tuple[str, ...] = ()
    reference: ObjectReference | None = None


class Node(msgspec.Struct, frozen=True, gc=False):
    name: str
    zone: str | None = None


class HintMode(Enum):
    NONE = auto()
    AUTO = auto()  # the pods' own hints
    ZONAL = auto()  # each ready endpoint's zone


def hint_mode(service: Service) -> HintMode:
    annotations = service.metadata.annotations
    if annotations.get(_HINTS_ANNOTATION, annotations.get(_MODE_ANNOTATION)) in ("Auto", "auto"):
        return HintMode.AUTO
    zonal = service.spec.traffic_distribution in _ZONAL_DISTRIBUTIONS
    return HintMode.ZONAL if zonal else HintMode.NONE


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
    copied, zonal = mode is HintMode.AUTO, mode is HintMode.ZONAL

    zones = {name: node.zone for name, node in nodes.items()}
    wanted: dict[Ports, tuple[dict[str, Endpoint], ...]] = defaultdict(lambda: ({}, {}))
    ports: Ports | None = None
    for ip, pod in {pod.ip: pod for pod in pods}.items():
        if pod.ports is not ports:  # neighbours nearly always share one tuple
            ports = pod.ports
            ipv4, ipv6 = wanted[port_set(ports)]
        zone = zones.get(pod.node_name)
        hints = None
        if copied and pod.for_zones:
            hints = _hints(pod.for_zones)
        elif zonal and zone and pod.conditions.ready:
            hints = _hints((zone,))
        (ipv6 if ":" in ip else ipv4)[ip] = Endpoint(
            (ip,), pod.conditions, pod.hostname, zone, hints, None, pod.reference
        )
    return {
        family: {ports: groups[at] for ports, groups in wanted.items() if groups[at]}
        for at, family in enumerate(("IPv4", "IPv6"))
    }


@lru_cache(maxsize=256)
def _hints(zones: tuple[str, ...]) -> Hints:
    return Hints(for_zones=tuple(map(Hint, zones)))
