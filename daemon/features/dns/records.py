"""The DNS records of one ServiceImport, by the Multi-Cluster Services DNS specification."""

import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from typing import NamedTuple

from dns.rdatatype import RdataType

from daemon.imports.steered import unsteered
from kube.mcs import HEADLESS, SOURCE_CLUSTER_LABEL, ImportPort, ServiceImport
from kube.types import EndpointPort, EndpointSlice

# A name's labels in lower case, leftmost first.
Labels = tuple[bytes, ...]

ZONE: Labels = (b"clusterset", b"local")
SERVICES: Labels = (b"svc", *ZONE)

_LONGEST_NAME = 253
_LABEL = re.compile(rb"[-\w]{1,63}")


class Target(NamedTuple):
    """The data of an SRV record."""

    port: int
    name: Labels


# What one name has. Equal records are one, and a name that only has names below it has none.
Records = dict[RdataType, set[str | Target]]
_Record = tuple[Labels, RdataType, str | Target]


def records_of(imported: ServiceImport, slices: Iterable[EndpointSlice]) -> dict[Labels, Records]:
    """Every name of the import. A headless one without a ready endpoint has none."""
    service = (*_labels(imported.metadata.name, imported.metadata.namespace), *SERVICES)
    names: dict[Labels, Records] = {}
    if imported.spec.type == HEADLESS:
        found = [record for each in slices for record in _endpoint_records(service, each)]
    else:
        names[service] = {}
        found = [record for ip in imported.spec.ips for record in _address_records(ip, service)]
        found += _port_records(service, service, imported.spec.ports)
    for name, kind, data in found:
        names.setdefault(name, {}).setdefault(kind, set()).add(data)
        for start in range(1, len(name) - len(service) + 1):
            names.setdefault(name[start:], {})
    return names


def _endpoint_records(service: Labels, slice_: EndpointSlice) -> Iterator[_Record]:
    if slice_.address_type == "FQDN":
        return
    cluster = slice_.metadata.labels.get(SOURCE_CLUSTER_LABEL, "")
    for endpoint in slice_.endpoints:
        if endpoint.conditions.ready is False:
            continue
        for address in endpoint.addresses:
            # The name has the cluster in it already, so a qualified hostname would say it twice.
            hostname = unsteered(endpoint).hostname or re.sub("[.:]", "-", address)
            host = (*_labels(hostname, cluster), *service)
            if not _is_valid(host):
                yield from _address_records(address, service)
                continue
            yield from _address_records(address, service, host)
            # Nothing translates ports on the way to a Pod, so these are the Pod's own.
            yield from _port_records(service, host, slice_.ports)


def _address_records(text: str, *names: Labels) -> list[_Record]:
    try:
        address = ip_address(text)
    except ValueError:  # the CRD takes any text
        return []
    kind = RdataType.A if address.version == 4 else RdataType.AAAA
    return [(name, kind, str(ip_address(address.packed))) for name in names]


def _port_records(
    service: Labels, host: Labels, ports: Iterable[ImportPort | EndpointPort]
) -> Iterator[_Record]:
    for port in ports:
        if port.name and port.port and 0 < port.port < 65536:
            target = Target(port.port, host)
            name = (*_labels(f"_{port.name}", f"_{port.protocol or 'TCP'}"), *service)
            yield name, RdataType.SRV, target
            # Not in the specification, but its conformance suite and CoreDNS's users ask here.
            yield service, RdataType.SRV, target


def _labels(*parts: str) -> Labels:
    return tuple(".".join(parts).encode().lower().split(b"."))


def _is_valid(name: Labels) -> bool:
    return len(b".".join(name)) <= _LONGEST_NAME and all(map(_LABEL.fullmatch, name))
