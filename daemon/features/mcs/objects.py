"""The ServiceImport and the derived Service that a merge asks for. It does no I/O."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clustermesh.records import Export
from daemon.features.mcs.marks import MARK, local_steering, permitted
from daemon.features.mcs.memory import EXPORTS_ANNOTATION, is_inferred, recorded
from daemon.features.mcs.merge import Merged, refused_ports
from daemon.imports import annotations
from daemon.imports.ports import WITHHELD_PORTS, describe_withheld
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


def family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def is_headless(service: Service) -> bool:
    return service.spec.cluster_ip == "None"


def wanted_import(
    old: ServiceImport | None,
    merged: Merged,
    families: Sequence[str],
    service: Service | None,
    local_cluster: str,
) -> ServiceImport:
    """`old` with our part in line. Without a `service` it keeps the addresses that it has."""
    winner = merged.winner
    old = old or ServiceImport(ObjectMeta(winner.name, winner.namespace))
    held = service.spec.cluster_ips if service and not is_headless(service) else old.spec.ips
    ips = tuple(ip for family in families for ip in held if family_of(ip) == family)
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
    ours = {**_annotations(winner, families), EXPORTS_ANNOTATION: exports, **local_steering(old)}
    meta = with_ours(old.metadata, None, permitted(winner.labels), ours)
    return replace(old, metadata=meta, spec=spec)


def wanted_service(
    old: Service | None,
    merged: Merged,
    families: Sequence[str],
    imported: ServiceImport,
    import_version: str,
) -> Service:
    """`old` with our part in line. A new one that is not headless is yet to get its addresses."""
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
    withheld = {e.cluster: refused_ports(e.ports, merged.ports) for e in merged.exports}
    ours = {
        **_annotations(winner, families or old.spec.ip_families),
        annotations.GLOBAL: "true",
        annotations.SYNC_SLICES: "true",
        WITHHELD_PORTS: describe_withheld(withheld) or None,
        **local_steering(imported),
        **local_steering(old),
    }
    if any(map(is_inferred, merged.exports)):  # what that cluster exports is not known
        ours[WITHHELD_PORTS] = old.metadata.annotations.get(WITHHELD_PORTS)
    labels = {**permitted(winner.labels), IMPORT_NAME_LABEL: winner.name}
    uid = imported.metadata.uid
    # An owner of either version will do.
    owner = next(
        (each for each in old.metadata.owner_references if each.uid == uid),
        OwnerReference(import_version, "ServiceImport", winner.name, uid, True, True),
    )
    return replace(old, metadata=with_ours(old.metadata, owner, labels, ours), spec=spec)


def _annotations(winner: Export, families: Sequence[str]) -> Mapping[str, str | None]:
    return {
        **permitted(winner.annotations),
        **MARK,
        DERIVED_SERVICE_ANNOTATION: derived_name(winner.namespace, winner.name),
        annotations.IP_FAMILIES: ",".join(families),
    }


def _affinity_config(export: Export) -> SessionAffinityConfig | None:
    timeout = export.affinity_timeout
    return SessionAffinityConfig(ClientIpConfig(timeout)) if timeout else None
