"""Records the peers' exports on their ServiceImport, for when a peer cannot be asked.

After a restart the merge so has the same inputs as before, whichever peers are down.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from clustermesh.export_rules import check_export
from clustermesh.records import Export, Port, RecordError
from kube.mcs import ClusterStatus, ServiceImport
from kube.store import name_of

EXPORTS_ANNOTATION = "clustermesh-sync.dev/exports"

_MAX_BYTES = 64 * 1024
# Older than any real export. It is the time of one that was only inferred.
_LONG_AGO = datetime(1, 1, 1, tzinfo=UTC)
_IDENTITY = ("cluster", "namespace", "name", "created")


class _Group(msgspec.Struct):
    """Exports that differ in nothing but their cluster and time, as most do."""

    clusters: dict[str, datetime]
    export: dict[str, object]


def recorded(exports: Iterable[Export]) -> str | None:
    """The annotation's value. None if there is nothing to record, or too much."""
    groups: defaultdict[bytes, dict[str, datetime]] = defaultdict(dict)
    for export in exports:
        if not is_inferred(export):
            fields = msgspec.structs.asdict(export).items()
            shared = {key: value for key, value in fields if value and key not in _IDENTITY}
            groups[msgspec.json.encode(shared, order="sorted")][export.cluster] = export.created
    listed = [{"clusters": each, "export": msgspec.Raw(text)} for text, each in groups.items()]
    value = msgspec.json.encode(listed)
    return value.decode() if listed and len(value) <= _MAX_BYTES else None


def remembered(imported: ServiceImport) -> dict[str, Export]:
    """The export of each cluster that the import was last made from.

    Where it has no record of one, as when Cilium made it, the import as it stands speaks for it.
    """
    known = _read(imported)
    unknown = (each.cluster for each in imported.status.clusters if each.cluster not in known)
    return known | {cluster: _inferred(imported, cluster) for cluster in unknown}


def may_come_from(imported: ServiceImport, cluster: str) -> bool:
    """A quick test that is true at least of the clusters that `remembered` gives."""
    listed = ClusterStatus(cluster) in imported.status.clusters
    return listed or f'"{cluster}"' in imported.metadata.annotations.get(EXPORTS_ANNOTATION, "")


def is_inferred(export: Export) -> bool:
    return export.created == _LONG_AGO


def _read(imported: ServiceImport) -> dict[str, Export]:
    known: dict[str, Export] = {}
    text = imported.metadata.annotations.get(EXPORTS_ANNOTATION, "[]")
    try:
        for group in msgspec.json.decode(text, type=list[_Group]):
            identity = dict(zip(_IDENTITY, ("", *name_of(imported), _LONG_AGO), strict=True))
            check_export(export := msgspec.convert(group.export | identity, Export))
            for cluster, created in group.clusters.items():
                known[cluster] = replace(export, cluster=cluster, created=created.astimezone(UTC))
    except (msgspec.DecodeError, RecordError):  # someone has edited it
        return {}
    return known


def _inferred(imported: ServiceImport, cluster: str) -> Export:
    spec, meta = imported.spec, imported.metadata
    client_ip = spec.session_affinity_config and spec.session_affinity_config.client_ip
    return Export(
        cluster,
        *name_of(imported),
        _LONG_AGO,
        spec.type,
        tuple(Port(p.name, p.port, p.protocol or "TCP", p.app_protocol or "") for p in spec.ports),
        spec.session_affinity or "None",
        (client_ip and client_ip.timeout_seconds) or 0,
        spec.internal_traffic_policy,
        spec.traffic_distribution,
        spec.ip_families,
        {k: v for k, v in meta.labels.items() if k in meta.managed_fields.labels},
        {k: v for k, v in meta.annotations.items() if k in meta.managed_fields.annotations},
    )
