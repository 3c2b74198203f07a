"""A Service's frontends, and how many ready endpoints each has.

A frontend is one port in one IP family. Its clients can use only the endpoints that have both.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from clustermesh.formats.records import Backend
from daemon.local.slices import is_ready, ports_of
from kube.reconciler import address_types
from kube.types import EndpointSlice, Service


class Frontend(NamedTuple):
    """One port of a Service in one IP family."""

    family: str
    # The name and protocol. None stands for a headless Service's A or AAAA records.
    port: tuple[str, str] | None

    def __str__(self) -> str:
        if self.port is None:
            return self.family
        return f"port {self.port[0] or '(unnamed)'}/{self.port[1]} over {self.family}"


def frontends_of(service: Service) -> list[Frontend]:
    ports: list[tuple[str, str] | None] = [None] if service.spec.cluster_ip == "None" else []
    ports += [(port.name, port.protocol) for port in service.spec.ports]
    return [Frontend(family, port) for family in address_types(service) for port in ports]


def with_frontends(
    service: Service, backends: Iterable[Backend]
) -> Iterator[tuple[Backend, frozenset[Frontend]]]:
    """Each backend, with the frontends that it can serve."""
    # Cache by the ports' identity: thousands of backends share one tuple, which is slow to hash.
    known: dict[tuple[str, int], frozenset[Frontend]] = {}
    for backend in backends:
        family = "IPv6" if ":" in backend.address else "IPv4"
        if (key := (family, id(backend.ports))) not in known:
            known[key] = served_frontends(
                service, family, {(p.name, p.protocol) for p in backend.ports}
            )
        yield backend, known[key]


def ready_backends(service: Service, backends: Iterable[Backend]) -> Counter[Frontend]:
    """How many of the backends are ready, for each frontend."""
    groups = Counter(served for each, served in with_frontends(service, backends) if each.ready)
    counts: Counter[Frontend] = Counter()
    for served, count in groups.items():
        counts.update(dict.fromkeys(served, count))
    return counts


def ready_endpoints(service: Service, slices: Iterable[EndpointSlice]) -> Counter[Frontend]:
    """How many distinct addresses in the slices are ready, for each frontend."""
    addresses: defaultdict[Frontend, set[str]] = defaultdict(set)
    for slice_ in slices:
        if ready := {each.addresses[0] for each in slice_.endpoints if is_ready(each.conditions)}:
            for frontend in served_frontends(service, slice_.address_type, ports_of(slice_)):
                addresses[frontend] |= ready
    return Counter({frontend: len(ready) for frontend, ready in addresses.items()})


def served_frontends(
    service: Service, family: str, ports: Set[tuple[str, str]]
) -> frozenset[Frontend]:
    """The frontends that an endpoint with this IP family and these ports can serve."""
    # A headless Service has no proxy, so an endpoint that lists no ports serves all of them.
    any_port = service.spec.cluster_ip == "None" and not ports
    return frozenset(
        each
        for each in frontends_of(service)
        if each.family == family and (any_port or each.port is None or each.port in ports)
    )
