"""A target is a local Service that gets endpoints. This says where each kind gets them from."""

from enum import Enum, auto
from typing import NamedTuple

from daemon.local import annotations
from daemon.local.annotations import CARRIES, IMPORT, IMPORT_MANAGER, MANAGED, MESH_MANAGER
from kube.cache.store import Name, name_of, service_of
from kube.mcs import IMPORT_NAME_LABEL, ServiceImport, derived_name, service_names
from kube.types import EndpointSlice, Object, Service

# The MCS feature writes these two on a ServiceImport and on its Service.
EXPORTED_BY = "clustermesh-sync.dev/exported-by"
WITHHELD_PORTS = "clustermesh-sync.dev/withheld-ports"


class Kind(Enum):
    GLOBAL = auto()  # gets the peers' records of its own name, if it is one of Cilium's global ones
    IMPORT = auto()  # the Service that holds an import's ClusterSet IP
    ALIAS = auto()  # any other Service that names an import


class Target(NamedTuple):
    """Where a Service's endpoints come from, and which manager its slices have."""

    kind: Kind = Kind.GLOBAL
    record: Name = ("", "")  # the name under which the peers publish the backends
    imported: Name | None = None
    manager: str = MESH_MANAGER
    takes_local: bool = False  # we write this cluster's endpoints too, and can steer them

    def is_source_of(self, slice_: EndpointSlice) -> bool:
        """Whether the slice was made from this target's record, and not from an earlier one."""
        namespace, name = service_of(slice_)
        if imported := slice_.metadata.annotations.get(IMPORT):
            name = derived_name(namespace, imported)
        return (namespace, name) == self.record


class Exporters(NamedTuple):
    """The clusters that export an import, and the ports that each has lost in a conflict."""

    clusters: frozenset[str] | None = None  # None if they are not known, so that any may be used
    withheld_ports: frozenset[str] = frozenset()  # such as `west/http`

    def include(self, cluster: str) -> bool:
        return self.clusters is None or cluster in self.clusters


def target_of(service: Service) -> Target:
    """The Service as a target. `opt_in` says whether it gets any endpoints."""
    meta, is_global = service.metadata, annotations.is_global(service)
    named = named_import(service)
    labelled = meta.labels.get(IMPORT_NAME_LABEL, "") if MANAGED in meta.annotations else ""
    if (imported := labelled or named) and CARRIES not in meta.annotations:
        name, record = (meta.namespace, imported), derived_name(meta.namespace, imported)
        # Cilium exports every slice of a global Service, except those of the mesh manager.
        # An import's Service that no longer names it is about to be made global.
        manager = MESH_MANAGER if is_global or not named else IMPORT_MANAGER
        if meta.name in service_names(*name):
            takes_local = not is_cilium_style(service)
            return Target(Kind.IMPORT, (meta.namespace, record), name, manager, takes_local)
        if not is_global:
            has_own = bool(service.spec.selector) or meta.name == imported
            return Target(Kind.ALIAS, (meta.namespace, record), name, manager, not has_own)
    return Target(record=name_of(service))


def named_import(service: Object) -> str:
    """The import that the Service's annotation names; empty if it has none."""
    return service.metadata.annotations.get(IMPORT, "").strip().lower()


def is_cilium_style(service: Service) -> bool:
    """Whether an import's Service is a global one, as Cilium's operator and version 0.1.0 made it.

    Its local endpoints are then in slices that get exported, and cannot be steered.
    """
    return annotations.is_global(service) and IMPORT not in service.metadata.annotations


def exporters_of(obj: Service | ServiceImport) -> Exporters:
    """The exporters that a ServiceImport or its Service records."""
    notes, clusters = obj.metadata.annotations, None
    if EXPORTED_BY in notes:
        clusters = frozenset(notes[EXPORTED_BY].split(","))
    elif isinstance(obj, ServiceImport):  # another implementation made it
        clusters = frozenset(each.cluster for each in obj.status.clusters)
    return Exporters(clusters, frozenset(filter(None, notes.get(WITHHELD_PORTS, "").split(","))))


def takes_local(target: Target, exporters: Exporters, cluster: str) -> bool:
    """Whether we write the endpoints that this cluster, named `cluster`, exports to the target."""
    return target.takes_local and exporters.include(cluster)


def is_staged(slice_: EndpointSlice) -> bool:
    """Whether the slice was written ahead of its Service, to which an import is about to move."""
    return any(owner.kind == "ServiceImport" for owner in slice_.metadata.owner_references)
