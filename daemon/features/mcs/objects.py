"""Builds the desired ServiceImport and its Service from merged exports. It does no I/O."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clustermesh.formats.records import Export
from daemon.features.mcs.addresses.ranges import family_of
from daemon.features.mcs.copies import as_copies
from daemon.features.mcs.exports.memory import (
    DEPARTED_ANNOTATION,
    EXPORTS_ANNOTATION,
    departed,
    is_inferred,
    recorded,
)
from daemon.features.mcs.exports.merge import Merged, refused_ports
from daemon.features.mcs.exports.precedence import DATES_ANNOTATION, describe_dates
from daemon.features.mcs.marks import MARK, AllowList, local_steering, permitted
from daemon.features.mcs.shapes.shape import Shape
from daemon.imports.filters.ports import port_key
from daemon.imports.rules import FAILOVER, SHARE, with_last_tier
from daemon.local import annotations
from daemon.local.targets import EXPORTED_BY, WITHHELD_PORTS, exporters_of
from kube.cache.store import Name
from kube.mcs import (
    DERIVED_SERVICE_ANNOTATION,
    HEADLESS,
    IMPORT_NAME_LABEL,
    ImportPort,
    ServiceImport,
    ServiceImportSpec,
)
from kube.ownership import with_ours
from kube.types import (
    ClientIpConfig,
    ObjectMeta,
    OwnerReference,
    Service,
    ServicePort,
    ServiceSpec,
    SessionAffinityConfig,
)


def is_headless(service: Service) -> bool:
    return service.spec.cluster_ip == "None"


def wanted_import(
    old: ServiceImport | None,
    merged: Merged,
    families: Sequence[str],
    addresses: Sequence[str],
    local_cluster: str,
    service: Service | None,
    shape: Shape,
) -> ServiceImport:
    """Builds the desired ServiceImport: `old`, or a new one, with our fields set.

    Its `spec.ips` are the `addresses` that belong to one of `families`.
    """
    winner = merged.winner
    old = old or ServiceImport(ObjectMeta(winner.name, winner.namespace))
    ips = tuple(ip for family in families for ip in addresses if family_of(ip) == family)
    spec = ServiceImportSpec(
        winner.type,
        tuple(
            ImportPort(p.number, p.name, p.protocol, p.app_protocol or None) for p in merged.ports
        ),
        () if winner.type == HEADLESS else ips,
        tuple(families),
        winner.session_affinity,
        _affinity_config(winner),
        winner.internal_traffic_policy,
        winner.traffic_distribution,
    )
    exports = recorded(each for each in merged.exports if each.cluster != local_cluster)
    # Until the status drops a departed cluster, we would infer its export from there.
    listed = {each.cluster for each in old.status.clusters}.difference(merged.clusters)
    labels, copied = as_copies(
        old.metadata, permitted(winner.labels), permitted(winner.annotations) | local_steering(old)
    )
    ours = {
        **copied,
        **_annotations(service or old, merged, families, shape),
        EXPORTS_ANNOTATION: exports,
        DATES_ANNOTATION: describe_dates(merged.dates),
        DEPARTED_ANNOTATION: " ".join(each for each in departed(old) if each in listed) or None,
    }
    return replace(old, metadata=with_ours(old.metadata, None, labels, ours), spec=spec)


def wanted_service(
    old: Service | None,
    merged: Merged,
    families: Sequence[str],
    imported: ServiceImport,
    import_version: str,
    allow_list: AllowList,
    shape: Shape,
) -> Service:
    """Builds the import's desired Service: `old`, or a new one, with our fields set.

    A new Service has no address yet: the allocator adds it.
    """
    winner = merged.winner
    old = old or Service(
        ObjectMeta(shape.service_name((winner.namespace, winner.name)), winner.namespace),
        ServiceSpec(cluster_ip="None" if winner.type == HEADLESS else ""),
    )
    spec = replace(
        old.spec,
        type="ClusterIP",
        selector=None,
        ports=tuple(
            ServicePort(p.number, p.name, p.protocol, p.number, p.app_protocol or None)
            for p in merged.ports
        ),
        ip_family_policy=old.spec.ip_family_policy or "PreferDualStack",
        session_affinity=winner.session_affinity,
        session_affinity_config=_affinity_config(winner),
        internal_traffic_policy=winner.internal_traffic_policy or "Cluster",
        traffic_distribution=winner.traffic_distribution,
    )
    exported = allow_list.annotations(winner.annotations)
    if FAILOVER in exported:  # an exported failover order must not exclude any cluster
        exported[FAILOVER] = with_last_tier(exported[FAILOVER])
    own = local_steering(imported) | local_steering(old)
    if FAILOVER in own:  # no peer may shift traffic within the tiers that this cluster has chosen
        exported.pop(SHARE, None)
    exported |= own
    labels, copied = as_copies(old.metadata, allow_list.labels(winner.labels), exported)
    ours = {
        **copied,
        **_annotations(
            old if old.metadata.uid else imported, merged, families or old.spec.ip_families, shape
        ),
        **_marks_of_shape(shape, winner.name),
    }
    labels[IMPORT_NAME_LABEL] = winner.name
    uid = imported.metadata.uid
    # Keep an existing owner reference, whichever API version it names.
    owner = next(
        (each for each in old.metadata.owner_references if each.uid == uid),
        OwnerReference(import_version, "ServiceImport", winner.name, uid, True, True),
    )
    return replace(old, metadata=with_ours(old.metadata, owner, labels, ours), spec=spec)


def moved_service(old: Service, name: Name, shape: Shape) -> Service:
    """A new Service of that shape, with the addresses, labels and annotations of `old`."""
    new_name = shape.service_name(name)
    notes = {
        **old.metadata.annotations,
        **_marks_of_shape(shape, name[1]),
        DERIVED_SERVICE_ANNOTATION: new_name,
    }
    meta = ObjectMeta(
        new_name,
        name[0],
        labels=old.metadata.labels,
        annotations={key: value for key, value in notes.items() if value is not None},
        owner_references=old.metadata.owner_references,
    )
    return Service(meta, old.spec)


def _marks_of_shape(shape: Shape, import_name: str) -> dict[str, str | None]:
    """The annotations that make an import's Service global or not, whoever has set them."""
    is_global = "true" if shape is Shape.GLOBAL else None
    return {
        annotations.GLOBAL: is_global,
        annotations.ALIASES[annotations.GLOBAL]: None,
        annotations.SYNC_SLICES: is_global,
        annotations.IMPORT: None if is_global else import_name,
    }


def _annotations(
    old: Service | ServiceImport, merged: Merged, families: Sequence[str], shape: Shape
) -> Mapping[str, str | None]:
    """The annotations that an import and its Service both have.

    A peer that its policy keeps out is listed too, so that its backends return as soon as it may.
    """
    exports, winner = (*merged.exports, *merged.kept_out), merged.winner
    lost = {port_key(e.cluster, p) for e in exports for p in refused_ports(e.ports, merged.ports)}
    # A cluster whose export is only inferred keeps the ports that it had lost.
    unknown = tuple(f"{each.cluster}/" for each in exports if is_inferred(each))
    lost.update(each for each in exporters_of(old).withheld_ports if each.startswith(unknown))
    return {
        **MARK,
        DERIVED_SERVICE_ANNOTATION: shape.service_name((winner.namespace, winner.name)),
        annotations.IP_FAMILIES: ",".join(families),
        EXPORTED_BY: ",".join(sorted(each.cluster for each in exports)),
        WITHHELD_PORTS: ",".join(sorted(lost)) or None,
    }


def _affinity_config(export: Export) -> SessionAffinityConfig | None:
    timeout = export.affinity_timeout
    return SessionAffinityConfig(ClientIpConfig(timeout)) if timeout else None
