"""Presents an exported Service as `derived-<hash>`, the name under which peers read its backends.

The objects built here are only encoded, and never written to the cluster. It does no I/O.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from msgspec.structs import replace

from clustermesh.formats.records import Port
from clustermesh.formats.slice_format import WEIGHT_ANNOTATION
from daemon.imports.filters.ports import port_key
from daemon.local.annotations import MANAGED
from daemon.local.targets import WITHHELD_PORTS
from kube.cache.store import Name
from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL, derived_name
from kube.types import SERVICE_NAME_LABEL, EndpointSlice, ObjectMeta, Service


def import_served_by(service: Service) -> Name | None:
    """The import for which our daemon made the Service; None for any other Service."""
    meta = service.metadata
    if MANAGED in meta.annotations and IMPORT_NAME_LABEL in meta.labels:
        return meta.namespace, meta.labels[IMPORT_NAME_LABEL]
    return None


def derived_service(name: Name) -> Service:
    """The Service of an export's record. It has no address, since each importer picks its own."""
    return Service(ObjectMeta(derived_name(*name), name[0], labels={IMPORT_NAME_LABEL: name[1]}))


def derived_slices(
    cluster: str, name: Name, slices: Iterable[EndpointSlice]
) -> Iterator[EndpointSlice]:
    """The exported Service's slices, as slices of its derived Service.

    They get other names, because the Service may be global too, and its slices then have keys under
    their own names. Of their labels and annotations, only the weight leaves the cluster.
    """
    derived = derived_name(*name)
    labels = {
        SERVICE_NAME_LABEL: derived,
        IMPORT_NAME_LABEL: name[1],
        SOURCE_CLUSTER_LABEL: cluster,
    }
    for each in slices:
        suffix = sha256(each.metadata.name.encode()).hexdigest()[:16]
        weight = {k: v for k, v in each.metadata.annotations.items() if k == WEIGHT_ANNOTATION}
        meta = ObjectMeta(f"{derived}-{suffix}", name[0], labels=labels, annotations=weight)
        yield replace(each, metadata=meta)


def without_lost_ports(
    cluster: str, slices: Iterable[EndpointSlice], import_services: Sequence[Service]
) -> Iterator[EndpointSlice]:
    """The slices, less the ports on which this cluster's export has lost a conflict.

    Our daemons leave such ports out themselves, but Cilium expects the exporting cluster to. Only
    the local daemon knows of conflicts, and it lists them on the import's Service.
    """
    listing = [each for each in import_services if WITHHELD_PORTS in each.metadata.annotations]
    lost = {key for each in listing for key in each.metadata.annotations[WITHHELD_PORTS].split(",")}
    # The clients of a headless import find Pods by address, so those need no port.
    needs_port = any(each.spec.cluster_ip != "None" for each in listing)
    for each in slices:
        ports = tuple(p for p in each.ports if port_key(cluster, Port(p.name or "", 0)) not in lost)
        if ports == each.ports:
            yield each
        elif ports or not needs_port:
            yield replace(each, ports=ports)
