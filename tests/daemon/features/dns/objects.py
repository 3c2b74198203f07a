"""ServiceImports and slices, as an MCS controller writes them."""

from kube import mcs
from kube.types import Conditions, Endpoint, EndpointPort, EndpointSlice, ObjectMeta

PORTS = (("http", 80, "TCP"), ("quic", 80, "UDP"), ("", 81, "TCP"))


def service_import(name, *ips, namespace="shop", ports=PORTS):
    """It is headless if it has no address."""
    ports = tuple(mcs.ImportPort(number, label, protocol) for label, number, protocol in ports)
    spec = mcs.ServiceImportSpec(mcs.CLUSTERSET_IP if ips else mcs.HEADLESS, ports, ips)
    return mcs.ServiceImport(ObjectMeta(name, namespace), spec)


def endpoint(address, hostname=None, ready=None, **fields):
    return Endpoint((address,), Conditions(ready), hostname, **fields)


def slice_of(name, cluster, *endpoints, namespace="shop", family="IPv4"):
    labels = {mcs.IMPORT_NAME_LABEL: name, mcs.SOURCE_CLUSTER_LABEL: cluster}
    meta = ObjectMeta(f"{name}-{cluster}-{family.lower()}", namespace, labels=labels)
    return EndpointSlice(meta, family, endpoints, (EndpointPort("pg", 5432, "TCP"),))


def many_endpoints(count):
    return [endpoint(f"10.1.{n // 250}.{n % 250 + 1}", f"pod-{n}") for n in range(count)]


def outcome(reply):
    """A reply's code, and the data of its answers."""
    records = [record.to_text() for rrset in reply.answer for record in rrset]
    return reply.rcode().name, sorted(records)
