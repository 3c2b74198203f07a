"""Builds the carrier of an export, and the copies of the exported slices. It does no I/O.

clustermesh-apiserver publishes only global Services. So an export gets a carrier: a headless global
Service with the derived name, which has this cluster's endpoints and no others. If it can use the
exported Service's selector, Kubernetes keeps it current even while the daemon is down.
"""

from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256

from msgspec.structs import replace

from daemon.features.mcs.marks import MARK
from daemon.features.mcs.objects import is_headless
from daemon.local import annotations
from daemon.local.slices import POD_CONTROLLER
from kube.cache.store import Name, name_of
from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL, derived_name
from kube.ownership import with_ours
from kube.reconciler import Options, is_owned
from kube.reconciler.plan import SliceChange
from kube.reconciler.template import Template
from kube.types import (
    MANAGED_BY_LABEL,
    EndpointSlice,
    ObjectMeta,
    OwnerReference,
    Service,
    ServiceSpec,
)

# The manager and the label are Cilium's, so that slices which Cilium copied are adopted in place.
MANAGER = "endpointslice-local-mcsapi-controller.cilium.io"
ORIGINAL_LABEL = "service.cilium.io/local-endpointslice"
_LONGEST_LABEL = 63
_TOPOLOGY = ("service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints")


def wanted_carrier(
    old: Service | None,
    exported: Service,
    originals: Sequence[EndpointSlice],
    lost_ports: Collection[str],
    owner: OwnerReference,
) -> Service:
    """Builds the desired carrier: `old`, or a new one, with our fields set."""
    source, (namespace, name) = exported.spec, name_of(exported)
    old = old or Service(
        ObjectMeta(derived_name(namespace, name), namespace), ServiceSpec(cluster_ip="None")
    )
    # Kubernetes gives an endpoint its hostname only in the Service that the Pod's subdomain names.
    from_pods = all(s.metadata.labels.get(MANAGED_BY_LABEL) == POD_CONTROLLER for s in originals)
    by_selector = bool(source.selector) and from_pods and not is_headless(exported)
    spec = replace(
        old.spec,
        ports=tuple(port for port in source.ports if port.name not in lost_ports),
        selector=source.selector if by_selector else None,
        publish_not_ready_addresses=source.publish_not_ready_addresses,
    )
    if by_selector:
        spec = replace(
            spec, ip_families=source.ip_families, ip_family_policy=source.ip_family_policy
        )
    notes = {
        **{key: exported.metadata.annotations.get(key) for key in _TOPOLOGY},
        **MARK,
        annotations.CARRIES: name,
        annotations.GLOBAL: "true",
        annotations.SHARED: "true",
        annotations.SYNC_SLICES: "false",
    }
    # With the import's label, its slices would add unsteered endpoints to DNS.
    meta = with_ours(old.metadata, owner, {IMPORT_NAME_LABEL: None}, notes)
    return Service(meta, spec)


def must_be_replaced(old: Service, wanted: Service) -> bool:
    """Whether the carrier cannot be changed in place.

    A Service that loses its selector keeps its last Endpoints, which would be exported for ever.
    """
    loses_selector = old.spec.selector and not wanted.spec.selector
    return bool(loses_selector) or old.spec.ip_families[:1] != wanted.spec.ip_families[:1]


def copied_for(slice_: EndpointSlice) -> Name | None:
    """The export for which this slice was copied; None if the slice is not such a copy."""
    meta = slice_.metadata
    name = meta.annotations.get(annotations.CARRIES) or meta.labels.get(IMPORT_NAME_LABEL)
    return (meta.namespace, name) if name and meta.labels.get(MANAGED_BY_LABEL) == MANAGER else None


def copy_changes(
    cluster: str,
    exported: Service,
    derived: Service,
    originals: Sequence[EndpointSlice],
    existing: Sequence[EndpointSlice],
    lost_ports: Collection[str],
) -> Iterator[SliceChange]:
    """Yields the changes that leave `derived` one copy of each original, less the lost ports."""
    live = (each for each in existing if not each.metadata.deletion_timestamp)
    spare = {each.metadata.name: each for each in sorted(live, key=name_of)}
    reusable = {
        (each.metadata.labels.get(ORIGINAL_LABEL), each.address_type): each
        for each in spare.values()
        if is_owned(each, derived)
    }
    notes = {**MARK, annotations.CARRIES: exported.metadata.name}
    for original in originals:
        ports = tuple(port for port in original.ports if (port.name or "") not in lost_ports)
        if original.ports and not ports and not (is_headless(derived) and is_headless(exported)):
            continue
        label = as_label(original.metadata.name)
        labels: dict[str, str | None] = {SOURCE_CLUSTER_LABEL: cluster, ORIGINAL_LABEL: label}
        template = Template.of(derived, Options(MANAGER, labels=labels, annotations={**notes}))
        if old := reusable.get((label, original.address_type)):
            del spare[old.metadata.name]
        contents = original.endpoints, ports
        if not (old and template.matches(old.metadata) and (old.endpoints, old.ports) == contents):
            meta = template.stamp(old.metadata if old else None)
            yield SliceChange(old, replace(original, metadata=meta, ports=ports))
    yield from (SliceChange(old, None) for old in spare.values())


def as_label(name: str) -> str:
    """A slice's name as a label value. A name that is too long for one is hashed."""
    return name if len(name) <= _LONGEST_LABEL else sha256(name.encode()).hexdigest()[:32]
