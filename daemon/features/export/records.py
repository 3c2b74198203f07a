"""Encodes Services and EndpointSlices as Cilium's records. Equal input gives equal bytes."""

from collections.abc import Iterable

import msgspec
import zstandard

from clustermesh.formats.wire.v1 import endpoint_slice_pb2 as wire
from daemon.local.slices import is_port_number, is_ready, is_serving
from kube.types import Endpoint, EndpointPort, EndpointSlice, Service, ServicePort

_Ports = dict[str, dict[str, object]]

_json = msgspec.json.Encoder(order="deterministic")
_zstd = zstandard.ZstdCompressor(write_checksum=True)


def service_record(
    cluster: str, cluster_id: int, service: Service, slices: Iterable[EndpointSlice]
) -> bytes:
    """Encodes a Service and its backends as Cilium's JSON ClusterService record."""
    backends: dict[str, _Ports] = {}
    hostnames: dict[str, str] = {}
    zones: dict[str, object] = {}
    for endpoint_slice in slices:
        ports = _ports(endpoint_slice.ports)
        for endpoint in filter(_takes_traffic, endpoint_slice.endpoints):
            address = endpoint.addresses[0]  # kube-proxy ignores any others
            backends[address] = backends[address] | ports if address in backends else ports
            if endpoint.hostname:
                hostnames[address] = endpoint.hostname
            if endpoint.zone:
                hints = endpoint.hints.for_zones if endpoint.hints else ()
                zones[address] = {"zone": endpoint.zone, "forZones": hints}
    spec = service.spec
    record = {
        "cluster": cluster,
        "clusterID": cluster_id,
        "namespace": service.metadata.namespace,
        "name": service.metadata.name,
        "frontends": {ip: _ports(spec.ports) for ip in spec.cluster_ips if ip != "None"},
        "backends": backends,
        "labels": service.metadata.labels,
        "selector": spec.selector or {},
        "includeExternal": True,
        "shared": True,
    }
    optional = {"hostnames": hostnames, "zones": zones}
    return _json.encode(record | {name: value for name, value in optional.items() if value})


def _takes_traffic(endpoint: Endpoint) -> bool:
    """Whether to export the endpoint. The record has no conditions, so serving counts as ready."""
    return is_ready(endpoint.conditions) or is_serving(endpoint.conditions)


def _ports(ports: Iterable[EndpointPort | ServicePort]) -> _Ports:
    return {
        port.name or "": {"Protocol": port.protocol or "TCP", "Port": port.port}
        for port in ports
        if is_port_number(port.port)
    }


def slice_record(cluster: str, cluster_id: int, source: EndpointSlice) -> bytes:
    """Encodes one EndpointSlice as Cilium's compressed protobuf record."""
    message = wire.ClusterEndpointSlice(
        cluster=cluster,
        cluster_id=cluster_id,
        namespace=source.metadata.namespace,
        name=source.metadata.name,
        labels=source.metadata.labels,
        annotations=source.metadata.annotations,
        address_type=source.address_type,
        endpoints=map(_endpoint, source.endpoints),
        ports=(
            wire.EndpointPort(**msgspec.structs.asdict(port))
            for port in source.ports
            if port.port is None or is_port_number(port.port)
        ),
    )
    return _zstd.compress(message.SerializeToString(deterministic=True))


def _endpoint(endpoint: Endpoint) -> wire.Endpoint:
    zones = endpoint.hints.for_zones if endpoint.hints else ()
    hints = [wire.ForZone(name=zone.name) for zone in zones]
    return wire.Endpoint(
        addresses=endpoint.addresses[:1],
        conditions=wire.EndpointConditions(**msgspec.structs.asdict(endpoint.conditions)),
        hostname=endpoint.hostname,
        node_name=endpoint.node_name,
        zone=endpoint.zone,
        hints=wire.EndpointHints(for_zones=hints) if hints else None,
    )
