"""Builds the desired ServiceImport and derived Service from merged exports. It does no I/O."""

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
from daemon.imports.filters.ports import WITHHELD_PORTS, all_ports_key, port_key
from daemon.imports.rules import FAILOVER, with_last_tier
from daemon.local import annotations
from kube.mcs import (
    DERIVED_SERVICE_ANNOTATION,
    HEADLESS,
    IMPORT_NAME_LABEL,
    ImportPort,
    ServiceImport,
    ServiceImportSpec,
    derived_name,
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
        **_annotations(winner, families),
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
) -> Service:
    """Builds the desired derived Service: `old`, or a new one, with our fields set.

    A new Service has no address yet: the allocator adds it.
    """
    winner = merged.winner
    old = old or Service(
        ObjectMeta(derived_name(winner.namespace, winner.name), winner.namespace),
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
    exported |= local_steering(imported) | local_steering(old)
    labels, copied = as_copies(old.metadata, allow_list.labels(winner.labels), exported)
    ours = {
        **copied,
        **_annotations(winner, families or old.spec.ip_families),
        annotations.GLOBAL: "true",
        annotations.SYNC_SLICES: "true",
        WITHHELD_PORTS: _withheld_ports(old, merged) or None,
    }
    labels[IMPORT_NAME_LABEL] = winner.name
    uid = imported.metadata.uid
    # Keep an existing owner reference, whichever API version it names.
    owner = next(
        (each for each in old.metadata.owner_references if each.uid == uid),
        OwnerReference(import_version, "ServiceImport", winner.name, uid, True, True),
    )
    return replace(old, metadata=with_ours(old.metadata, owner, labels, ours), spec=spec)


def _withheld_ports(old: Service, merged: Merged) -> str:
    """The annotation that lists the ports on which each cluster's backends must not be used.

    A cluster whose export is only inferred keeps its previous entries.
    """
    unknown = tuple(f"{each.cluster}/" for each in merged.exports if is_inferred(each))
    before = old.metadata.annotations.get(WITHHELD_PORTS, "").split(",")
    lost = (
        port_key(export.cluster, port)
        for export in merged.exports
        for port in refused_ports(export.ports, merged.ports)
    )
    kept = (each for each in before if each.startswith(unknown))
    return ",".join(sorted({*lost, *kept, *map(all_ports_key, merged.left_out)}))


def _annotations(winner: Export, families: Sequence[str]) -> Mapping[str, str]:
    return {
        **MARK,
        DERIVED_SERVICE_ANNOTATION: derived_name(winner.namespace, winner.name),
        annotations.IP_FAMILIES: ",".join(families),
    }


def _affinity_config(export: Export) -> SessionAffinityConfig | None:
    timeout = export.affinity_timeout
    return SessionAffinityConfig(ClientIpConfig(timeout)) if timeout else None
