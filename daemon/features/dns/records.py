"""The DNS names that one ServiceImport, or one of its slices, adds to the zone.

They follow the Multi-Cluster Services DNS specification, and CoreDNS's cluster.local where that is
silent.
"""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from daemon.local.steered import source_endpoints
from kube.mcs import HEADLESS, SOURCE_CLUSTER_LABEL, ImportPort, ServiceImport
from kube.types import Conditions, EndpointPort, EndpointSlice

# A name's labels in lower case, leftmost first, without the root.
Labels = tuple[bytes, ...]

ZONE: Labels = (b"clusterset", b"local")
SERVICES: Labels = (b"svc", *ZONE)

_FAMILIES = {"ipv4": socket.AF_INET, "ipv6": socket.AF_INET6}
_LONGEST_NAME = 253
_LABEL = re.compile(rb"[-\w]{1,63}")


class Host(NamedTuple):
    """The target of an SRV record, with its packed addresses."""

    name: Labels
    addresses: tuple[bytes, ...]


class Records(msgspec.Struct, frozen=True, eq=False, gc=False):
    """The DNS records that one object adds to one name; empty if the name has only subdomains.

    There is an SRV record for each port at each host. There can be millions, so the ports and the
    hosts are stored separately. Addresses are sorted by their hash, and hosts by the hash of their
    name.
    """

    ipv4: tuple[bytes, ...] = ()
    ipv6: tuple[bytes, ...] = ()
    ports: tuple[int, ...] = ()
    hosts: tuple[Host, ...] = ()


Names = dict[Labels, Records]


def service_name(namespace: str, name: str) -> Labels:
    return (_label(name), _label(namespace), *SERVICES)


def slice_families(imported: ServiceImport | None) -> frozenset[str]:
    """The IP families whose slices add DNS names for the import. Only a headless one has any."""
    return _families(imported) if imported and _is_headless(imported) else frozenset()


def import_names(imported: ServiceImport) -> Names:
    """The DNS names for the import's namespace and, unless it is headless, for the import."""
    service = service_name(imported.metadata.namespace, imported.metadata.name)
    names = {service[1:]: Records()}
    if _is_headless(imported) or not _is_valid(service):
        return names
    addresses = tuple(
        address for family in _families(imported) for address in _packed(imported.spec.ips, family)
    )
    if not addresses:
        return names | {service: Records()}
    return names | _service_names(
        service, addresses, imported.spec.ports, [Host(service, addresses)]
    )


def slice_names(service: Labels, slice_: EndpointSlice, families: frozenset[str]) -> Names:
    """The DNS names that a headless import's slice adds, if it has one of these families.

    A Pod has its own name while it is ready in its source cluster. It is also in the service's
    records only while it is ready in this cluster, which a reserve is not.
    """
    if (family := slice_.address_type.lower()) not in families:
        return {}
    cluster = slice_.metadata.labels.get(SOURCE_CLUSTER_LABEL)
    parent = (*map(_label, cluster.split(".")), *service) if cluster else service
    named: dict[Labels, list[bytes]] = defaultdict(list)
    ready: dict[Labels, list[bytes]] = defaultdict(list)
    for endpoint, source in zip(slice_.endpoints, source_endpoints(slice_), strict=True):
        if not _is_ready(source.conditions):
            continue
        for text in source.addresses:
            for address in _packed([text], family):
                # The name has the cluster in it already, which a qualified hostname would repeat.
                name = (_label(source.hostname or _hostname_for(text)), *parent)
                named[name].append(address)
                if _is_ready(endpoint.conditions):
                    ready[name].append(address)

    # No proxy translates ports for a headless Service, so SRV records use the Pods' own ports.
    ports = _numbers(slice_.ports)
    names = {
        name: _records(addresses, ports, [Host(name, tuple(addresses))])
        for name, addresses in named.items()
        if _is_valid(name)
    }
    if names:
        names |= {parent[start:]: Records() for start in range(len(parent) - len(service) + 1)}
    if ready:
        hosts = [Host(name, tuple(addresses)) for name, addresses in ready.items() if name in names]
        addresses = [address for addresses in ready.values() for address in addresses]
        names |= _service_names(service, addresses, slice_.ports, hosts)
    return names


def _service_names(
    service: Labels,
    addresses: Iterable[bytes],
    ports: Sequence[ImportPort | EndpointPort],
    hosts: Iterable[Host],
) -> Names:
    """Builds the records for the service's own name, with all ports, and for each named port."""
    whole = _records(addresses, _numbers(ports), hosts)
    names = {service: whole}
    for port in ports:
        if port.name and (number := _numbers([port])):
            protocol = (_label(f"_{port.protocol or 'TCP'}"), *service)
            names[protocol] = Records()
            names[_label(f"_{port.name}"), *protocol] = msgspec.structs.replace(whole, ports=number)
    return names


def _records(addresses: Iterable[bytes], ports: tuple[int, ...], hosts: Iterable[Host]) -> Records:
    ordered = sorted(addresses, key=hash)
    return Records(
        ipv4=tuple(each for each in ordered if len(each) == 4),
        ipv6=tuple(each for each in ordered if len(each) == 16),
        ports=ports,
        hosts=tuple(sorted(hosts, key=lambda host: hash(host.name))),
    )


def _is_headless(imported: ServiceImport) -> bool:
    return imported.spec.type.strip().lower() == HEADLESS.lower()


def _families(imported: ServiceImport) -> frozenset[str]:
    """The import's IP families. If it lists no known family, it has both."""
    listed = {each.strip().lower() for each in imported.spec.ip_families}
    return frozenset(listed & _FAMILIES.keys() or _FAMILIES)


def _is_ready(conditions: Conditions) -> bool:
    # With publishNotReadyAddresses a terminating Pod is ready, and cluster.local keeps its name.
    return not conditions.terminating if conditions.ready is None else conditions.ready


def _packed(texts: Iterable[str], family: str) -> list[bytes]:
    """Converts the family's addresses to bytes, and skips other text, which the CRD allows."""
    addresses = []
    for text in texts:
        try:
            addresses.append(socket.inet_pton(_FAMILIES[family], text.strip()))
        except (OSError, ValueError):
            continue
    return addresses


def _numbers(ports: Iterable[ImportPort | EndpointPort]) -> tuple[int, ...]:
    return tuple({each.port: None for each in ports if each.port and 0 < each.port < 65536})


def _hostname_for(address: str) -> str:
    """The name that CoreDNS gives an endpoint without a hostname. It cannot end in a hyphen."""
    dashed = address.replace(".", "-").replace(":", "-")
    return f"{dashed}0" if dashed.endswith("-") else dashed


def _label(text: str) -> bytes:
    return text.encode().lower()


def _is_valid(name: Labels) -> bool:
    return len(b".".join(name)) <= _LONGEST_NAME and all(map(_LABEL.fullmatch, name))
