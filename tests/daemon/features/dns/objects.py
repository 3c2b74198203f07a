"""ServiceImports and slices, as an MCS controller writes them."""

from kube import mcs
from kube.types import Conditions, Endpoint, EndpointPort, EndpointSlice, ObjectMeta

PORTS = (("http", 80, "TCP"), ("quic", 80, "UDP"), ("", 81, "TCP"))
PG = (EndpointPort("pg", 5432, "TCP"),)


def service_import(name, *ips, namespace="shop", ports=PORTS, families=()):
    """It is headless if it has no address."""
    ports = tuple(mcs.ImportPort(number, label, protocol) for label, number, protocol in ports)
    spec = mcs.ServiceImportSpec(mcs.CLUSTERSET_IP if ips else mcs.HEADLESS, ports, ips, families)
    return mcs.ServiceImport(ObjectMeta(name, namespace), spec)


def endpoint(address, hostname=None, ready=None, **fields):
    return Endpoint((address,), Conditions(ready), hostname, **fields)


def slice_of(name, cluster, *endpoints, namespace="shop", family="IPv4", ports=PG, number=0):
    labels = {mcs.IMPORT_NAME_LABEL: name, mcs.SOURCE_CLUSTER_LABEL: cluster}
    meta = ObjectMeta(f"{name}-{cluster}-{family}-{number}".lower(), namespace, labels=labels)
    return EndpointSlice(meta, family, endpoints, ports)


def many_endpoints(count):
    return [endpoint(f"10.1.{n // 250}.{n % 250 + 1}", f"pod-{n}") for n in range(count)]


def many_ports(count):
    return tuple(EndpointPort(f"p{n}", 1000 + n, "TCP") for n in range(count))


def slices_of(name, endpoints, each=100, **options):
    return [
        slice_of(name, "east", *endpoints[start : start + each], number=start, **options)
        for start in range(0, len(endpoints), each)
    ]


def outcome(reply):
    """A reply's code, and the data of its answers."""
    records = [record.to_text() for rrset in reply.answer for record in rrset]
    return reply.rcode().name, sorted(records)
