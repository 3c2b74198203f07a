"""The DNS names that one ServiceImport, or one of its slices, adds to the zone.

They follow the Multi-Cluster Services DNS specification, and CoreDNS's cluster.local where that is
silent.
"""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import dns.name
import msgspec

from daemon.local.steered import source_endpoints
from kube.mcs import HEADLESS, IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL, ImportPort, ServiceImport
from kube.types import Conditions, EndpointPort, EndpointSlice

# A name as a query has it, in lower case (RFC 4034's canonical form). So a query's name can be
# looked up without being decoded.
WireName = bytes
LONGEST_NAME = 255

ZONE = dns.name.from_text("clusterset.local")
SERVICES = dns.name.from_text("svc", ZONE)
VERSION_NAME = dns.name.from_text("dns-version", ZONE)

_SERVICES = SERVICES.to_digestable()
_FAMILIES = {"ipv4": socket.AF_INET, "ipv6": socket.AF_INET6}
_LABEL = re.compile(rb"[-\w]{1,63}")


class Host(msgspec.Struct, frozen=True, gc=False):
    """The target of an SRV record, with its packed addresses."""

    name: WireName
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


Names = dict[WireName, Records]
# Addresses by their Pod's name, or under None if it can have no valid one.
_ByPod = dict[WireName | None, list[bytes]]

# Shared, so that the zone finds one to remove at once among the thousands of a namespace's name.
NO_RECORDS = Records()


def slice_families(imported: ServiceImport | None) -> frozenset[str]:
    """The IP families whose slices add DNS names for the import. Only a headless one has any."""
    return _families(imported) if imported and _is_headless(imported) else frozenset()


def import_names(imported: ServiceImport) -> Names:
    """The DNS names for the import's namespace and, unless it is headless, for the import."""
    if not (namespace := _subdomain(imported.metadata.namespace, _SERVICES)):
        return {}
    names = {namespace: NO_RECORDS}
    if _is_headless(imported) or not (service := _subdomain(imported.metadata.name, namespace)):
        return names
    packed = (_packed(text, family) for family in _families(imported) for text in imported.spec.ips)
    addresses = tuple(filter(None, packed))
    if not addresses:
        return names | {service: NO_RECORDS}
    return names | _service_names(
        service, addresses, imported.spec.ports, [Host(service, addresses)]
    )


def slice_names(slice_: EndpointSlice, families: frozenset[str]) -> Names:
    """The DNS names that a headless import's slice adds, if it has one of these families.

    A Pod has its own name while it is ready in its source cluster. It is also in the service's
    records only while it is ready in this cluster, which a reserve is not.
    """
    if (family := slice_.address_type.lower()) not in families:
        return {}
    meta = slice_.metadata
    namespace = _subdomain(meta.namespace, _SERVICES)
    if not (service := _subdomain(meta.labels.get(IMPORT_NAME_LABEL, ""), namespace)):
        return {}
    parents: list[WireName | None] = [service]
    if cluster := meta.labels.get(SOURCE_CLUSTER_LABEL):
        for label in reversed(cluster.split(".")):
            parents.append(_subdomain(label, parents[-1]))

    named, ready = _pod_addresses(slice_, family, parents[-1])

    # No proxy translates ports for a headless Service, so SRV records use the Pods' own ports.
    ports = _numbers(slice_.ports)
    names, hosts = {}, []
    for name, addresses in named.items():
        if name:
            host = Host(name, tuple(sorted(addresses, key=hash)))
            ipv4, ipv6 = (host.addresses, ()) if family == "ipv4" else ((), host.addresses)
            names[name] = Records(ipv4, ipv6, ports, (host,))
            if in_use := ready.get(name):
                hosts.append(host if in_use == addresses else Host(name, tuple(in_use)))
    if names:
        names |= dict.fromkeys(filter(None, parents), NO_RECORDS)
    if ready:
        names |= _service_names(service, chain(*ready.values()), slice_.ports, hosts)
    return names


def _pod_addresses(
    slice_: EndpointSlice, family: str, parent: WireName | None
) -> tuple[_ByPod, _ByPod]:
    """The addresses that are ready in their source cluster, and those that are ready here too."""
    named: _ByPod = defaultdict(list)
    ready: _ByPod = defaultdict(list)
    for endpoint, source in zip(slice_.endpoints, source_endpoints(slice_), strict=True):
        if not _is_ready(source.conditions):
            continue
        for text in source.addresses:
            if address := _packed(text, family):
                # The name has the cluster in it already, which a qualified hostname would repeat.
                name = _subdomain(source.hostname or _hostname_for(text), parent)
                named[name].append(address)
                if endpoint is source or _is_ready(endpoint.conditions):
                    ready[name].append(address)
    return named, ready


def _service_names(
    service: WireName,
    addresses: Iterable[bytes],
    ports: Sequence[ImportPort | EndpointPort],
    hosts: Iterable[Host],
) -> Names:
    """Builds the records for the service's own name, with all ports, and for each named port."""
    ordered = sorted(addresses, key=hash)
    whole = Records(
        ipv4=tuple([each for each in ordered if len(each) == 4]),
        ipv6=tuple([each for each in ordered if len(each) == 16]),
        ports=_numbers(ports),
        hosts=tuple(sorted(hosts, key=lambda host: hash(host.name))),
    )
    names = {service: whole}
    for port in ports:
        protocol = _subdomain(f"_{port.protocol or 'TCP'}", service)
        if port.name and protocol and (number := _numbers([port])):
            names[protocol] = NO_RECORDS
            if name := _subdomain(f"_{port.name}", protocol):
                names[name] = msgspec.structs.replace(whole, ports=number)
    return names


def _is_headless(imported: ServiceImport) -> bool:
    return imported.spec.type.strip().lower() == HEADLESS.lower()


def _families(imported: ServiceImport) -> frozenset[str]:
    """The import's IP families. If it lists no known family, it has both."""
    listed = {each.strip().lower() for each in imported.spec.ip_families}
    return frozenset(listed & _FAMILIES.keys() or _FAMILIES)


def _is_ready(conditions: Conditions) -> bool:
    # With publishNotReadyAddresses a terminating Pod is ready, and cluster.local keeps its name.
    return not conditions.terminating if conditions.ready is None else conditions.ready


def _packed(text: str, family: str) -> bytes | None:
    """An address of that family as bytes; None for other text, which the CRD allows."""
    try:
        return socket.inet_pton(_FAMILIES[family], text.strip())
    except (OSError, ValueError):
        return None


def _numbers(ports: Iterable[ImportPort | EndpointPort]) -> tuple[int, ...]:
    return tuple({each.port: None for each in ports if each.port and 0 < each.port < 65536})


def _hostname_for(address: str) -> str:
    """The name that CoreDNS gives an endpoint without a hostname. It cannot end in a hyphen."""
    dashed = address.replace(".", "-").replace(":", "-")
    return f"{dashed}0" if dashed.endswith("-") else dashed


def _subdomain(text: str, parent: WireName | None) -> WireName | None:
    """The name with that label under `parent`; None if either is invalid, or it is too long."""
    label = text.encode().lower()
    if not (parent and _LABEL.fullmatch(label)):
        return None
    name = len(label).to_bytes() + label + parent
    return name if len(name) <= LONGEST_NAME else None
