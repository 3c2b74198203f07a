"""The v1 Endpoints kind, and how its subsets become the contents of slices."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clustermesh.formats.validate import canonical_address
from kube.types import Conditions, Endpoint, EndpointPort, Model, Object, ObjectReference, Resource

MAX_ADDRESSES = 1000

# The apiserver still accepts leading zeros in Endpoints, and reads 010.0.0.1 as 10.0.0.1.
_LEADING_ZEROS = re.compile(r"\b0+(?=\d)")


class Address(Model, frozen=True):
    ip: str
    hostname: str = ""
    node_name: str | None = None
    target_ref: ObjectReference | None = None


class Subset(Model, frozen=True):
    addresses: tuple[Address, ...] = ()
    not_ready_addresses: tuple[Address, ...] = ()
    ports: tuple[EndpointPort, ...] = ()


class Endpoints(Object, frozen=True):
    subsets: tuple[Subset, ...] = ()


ENDPOINTS = Resource("v1", "endpoints", Endpoints)


class Group(NamedTuple):
    """The IP family and the ports that all endpoints of one slice share."""

    family: str
    ports: frozenset[EndpointPort]


class Contents(NamedTuple):
    """Each slice's endpoints, and how many addresses had to be left out."""

    groups: dict[Group, tuple[Endpoint, ...]]
    invalid: int = 0
    over_limit: int = 0


def contents_of(endpoints: Endpoints) -> Contents:
    groups: defaultdict[Group, dict[object, Endpoint]] = defaultdict(dict)
    invalid = over_limit = 0
    for subset in repack(endpoints.subsets):
        usable = [
            endpoint
            for ready, addresses in ((True, subset.addresses), (False, subset.not_ready_addresses))
            for address in addresses
            if (endpoint := _endpoint(address, ready))
        ]
        invalid += len(subset.addresses) + len(subset.not_ready_addresses) - len(usable)
        over_limit += len(usable[MAX_ADDRESSES:])
        for ports in _port_sets(subset.ports):
            for endpoint in usable[:MAX_ADDRESSES]:
                family = "IPv6" if ":" in endpoint.addresses[0] else "IPv4"
                groups[Group(family, ports)][_identity(endpoint)] = endpoint
    listed = {group: tuple(members.values()) for group, members in groups.items()}
    return Contents(listed, invalid, over_limit)


def repack(subsets: Iterable[Subset]) -> Iterator[Subset]:
    """Regroups subsets, so that ports with the same addresses share a subset. Sorts addresses."""
    first_seen: dict[tuple[str, str], Address] = {}
    readiness: defaultdict[EndpointPort | None, dict[tuple[str, str], bool]] = defaultdict(dict)
    for subset in subsets:
        for ready, addresses in ((True, subset.addresses), (False, subset.not_ready_addresses)):
            for address in addresses:
                key = address.ip, address.target_ref.uid if address.target_ref else ""
                first_seen.setdefault(key, address)
                for port in subset.ports or (None,):
                    readiness[port][key] = ready and readiness[port].get(key, True)

    ports_of = defaultdict(list)
    for port, members in readiness.items():
        ports_of[tuple(sorted(members.items()))].append(port)
    for shared, ports in ports_of.items():
        yield Subset(
            tuple(first_seen[key] for key, ready in shared if ready),
            tuple(first_seen[key] for key, ready in shared if not ready),
            tuple(port for port in ports if port),
        )


def _port_sets(ports: Iterable[EndpointPort]) -> list[frozenset[EndpointPort]]:
    """Splits ports so that no set has a name twice, which the apiserver would refuse."""
    sets: list[dict[str, EndpointPort]] = [{}]
    for port in ports:
        name = port.name or ""
        if name in sets[-1]:
            sets.append({})
        free = next(each for each in sets if name not in each)
        free[name] = EndpointPort(name, port.port, port.protocol or "TCP", port.app_protocol)
    return [frozenset(each.values()) for each in sets]


def _endpoint(address: Address, ready: bool) -> Endpoint | None:
    ip = canonical_address(_LEADING_ZEROS.sub("", address.ip))
    if ip is None:
        return None
    return Endpoint(
        (ip,),
        Conditions(ready, None if ready else False),  # Cilium reads an absent `serving` as true
        address.hostname or None,
        node_name=address.node_name,
        target_ref=address.target_ref,
    )


def _identity(endpoint: Endpoint) -> object:
    target = endpoint.target_ref or ObjectReference()
    return endpoint.addresses, endpoint.hostname, target.namespace, target.name
