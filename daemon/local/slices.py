"""Reads local EndpointSlices: which of them hold a Service's own endpoints, and their backends."""

from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from clustermesh.formats.records import Backend, Port
from clustermesh.formats.slice_format import WEIGHT_ANNOTATION, is_zero_weight
from daemon.local.annotations import IMPORT_MANAGER, MESH_MANAGER, supported_families
from daemon.local.steered import source_endpoints
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.reconciler import address_types
from kube.types import MANAGED_BY_LABEL, Conditions, EndpointSlice, ObjectReference, Service

POD_CONTROLLER = "endpointslice-controller.k8s.io"
_IMPORT_MANAGERS = (MESH_MANAGER, IMPORT_MANAGER)
# These managers' slices hold local endpoints, whatever labels they copy from a Service.
_LOCAL_MANAGERS = (
    POD_CONTROLLER,
    "endpointslicemirroring-controller.k8s.io",
    "endpointslice-mirror.clustermesh-sync.dev",
    "endpointslice-local-mcsapi-controller.cilium.io",
)


class LocalBackend(Backend, frozen=True, gc=False):
    """A backend in this cluster. Proxies and meshes need to know its Node and its Pod."""

    node_name: str | None = None
    target_ref: ObjectReference | None = None


def current_slices(service: Service, slices: Iterable[EndpointSlice]) -> list[EndpointSlice]:
    """The slices that hold the Service's own current endpoints, sorted by name.

    Imported, abandoned, terminating and FQDN slices are left out. In the result, an endpoint that
    must take no traffic has both `ready` and `serving` set to false.
    """
    if service.spec.type == "ExternalName":
        return []
    usable = (each for each in slices if each.address_type != "FQDN" and not _is_imported(each))
    staying = (each for each in usable if not each.metadata.deletion_timestamp)
    current = (each for each in staying if not is_abandoned(service, each))
    return sorted(map(_with_explicit_conditions, current), key=lambda each: each.metadata.name)


def _with_explicit_conditions(slice_: EndpointSlice) -> EndpointSlice:
    """The slice, with `ready` and `serving` false on each endpoint that must take no traffic.

    That is every endpoint of a slice with weight 0, which is Cilium's mark for maintenance. It is
    also an unready endpoint without `serving`, which Cilium would take to be serving.
    """
    in_maintenance = is_zero_weight(slice_.metadata.annotations.get(WEIGHT_ANNOTATION, ""))
    endpoints = tuple(
        replace(each, conditions=replace(each.conditions, ready=False, serving=False))
        if in_maintenance or (each.conditions.ready is False and each.conditions.serving is None)
        else each
        for each in slice_.endpoints
    )
    return slice_ if endpoints == slice_.endpoints else replace(slice_, endpoints=endpoints)


def _is_imported(slice_: EndpointSlice) -> bool:
    """Whether the slice holds another cluster's endpoints, written by us or another importer."""
    labels = slice_.metadata.labels
    manager = labels.get(MANAGED_BY_LABEL)
    has_source = SOURCE_CLUSTER_LABEL in labels and manager not in _LOCAL_MANAGERS
    return has_source or manager in _IMPORT_MANAGERS


def is_abandoned(service: Service, slice_: EndpointSlice) -> bool:
    """Whether no controller updates the slice any more, so other Pods may have its addresses."""
    meta, has_selector = slice_.metadata, service.spec.selector is not None
    for owner in meta.owner_references:
        if (owner.api_version, owner.name) != ("v1", service.metadata.name):
            continue
        if owner.kind == "Endpoints":
            return has_selector  # Endpoints are mirrored only for a Service without one
        if owner.kind == "Service":
            from_pods = meta.labels.get(MANAGED_BY_LABEL) == POD_CONTROLLER
            return owner.uid != service.metadata.uid or (from_pods and not has_selector)
    return False


def is_ready(conditions: Conditions) -> bool:
    return conditions.ready is not False


def is_serving(conditions: Conditions) -> bool:
    """Whether the endpoint is serving. Mirrored slices set only `ready`, which is used instead."""
    return is_ready(conditions) if conditions.serving is None else conditions.serving


def is_port_number(number: int | None) -> bool:
    """Whether the number is a valid port. The apiserver accepts any number in a slice, or none."""
    return number is not None and 0 < number < 65536


def has_ready(slices: Iterable[EndpointSlice]) -> bool:
    return any(is_ready(endpoint.conditions) for each in slices for endpoint in each.endpoints)


def ready_addresses(slices: Iterable[EndpointSlice]) -> set[str]:
    return {e.addresses[0] for each in slices for e in each.endpoints if is_ready(e.conditions)}


def backends_in(slices: Iterable[EndpointSlice]) -> Iterator[Backend]:
    """The backends in the slices, as their peer published them before any steering."""
    for slice_ in slices:
        ports = tuple(
            sorted(
                Port(port.name or "", port.port, port.protocol or "TCP", port.app_protocol or "")
                for port in slice_.ports
                if port.port and is_port_number(port.port)
            )
        )
        for endpoint in source_endpoints(slice_):
            yield Backend(
                endpoint.addresses[0],
                ports,
                endpoint.hostname or "",
                endpoint.zone or "",
                tuple(hint.name for hint in endpoint.hints.for_zones) if endpoint.hints else (),
                is_ready(endpoint.conditions),
                is_serving(endpoint.conditions),
                endpoint.conditions.terminating is True,
            )


def local_backends(slice_: EndpointSlice) -> tuple[Backend, ...]:
    """The backends in one of this cluster's own slices."""
    return tuple(
        LocalBackend(**asdict(backend), node_name=each.node_name, target_ref=each.target_ref)
        for backend, each in zip(backends_in([slice_]), slice_.endpoints, strict=True)
    )


def usable(service: Service, backends: Iterable[Backend]) -> list[Backend]:
    """The backends of an IP family that the Service has."""
    families = address_types(service)
    return [each for each in backends if ("IPv6" if ":" in each.address else "IPv4") in families]


def ports_of(slice_: EndpointSlice) -> set[tuple[str, str]]:
    """The name and protocol of each of the slice's ports. Proxies match ports by these two."""
    return {(port.name or "", port.protocol or "TCP") for port in slice_.ports}


def reaches(service: Service, ports: Iterable[tuple[str, str]]) -> bool:
    """Whether a client of the Service can reach an endpoint with these port names and protocols."""
    if service.spec.cluster_ip == "None":  # a headless Service has no proxy to match ports
        return True
    return not {(port.name, port.protocol) for port in service.spec.ports}.isdisjoint(ports)


def with_families(service: Service) -> Service:
    """Returns the Service with the IP families of its supported-ip-families annotation, if any."""
    if families := supported_families(service):
        return replace(service, spec=replace(service.spec, ip_families=families))
    return service
