"""Stores the peers' exports in an annotation of their ServiceImport, and reads them back.

After a restart the merge then has the same inputs as before, even if a peer is down.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from clustermesh.formats.export_rules import check_export
from clustermesh.formats.records import Export, Port, RecordError
from daemon.features.mcs.copies import written_keys
from daemon.features.mcs.marks import permitted
from kube.cache.store import name_of
from kube.mcs import ClusterStatus, ServiceImport

EXPORTS_ANNOTATION = "clustermesh-sync.dev/exports"

# Set by `cleanup --cluster`: the clusters whose exports are not to be remembered.
DEPARTED_ANNOTATION = "clustermesh-sync.dev/departed"

_MAX_BYTES = 64 * 1024
_MAX_METADATA_BYTES = 8 * 1024  # of one export
_METADATA = ("labels", "annotations")
# Older than any real export. It marks an export as inferred.
_LONG_AGO = datetime(1, 1, 1, tzinfo=UTC)
_IDENTITY = ("cluster", "namespace", "name", "created")


class _Group(msgspec.Struct, omit_defaults=True):
    """Stored exports that differ only in their cluster and creation time, as most exports do."""

    clusters: dict[str, datetime]
    export: dict[str, object]
    # True if the labels and annotations were too large to store. The import has the winner's.
    partial: bool = False


def recorded(exports: Iterable[Export]) -> str | None:
    """Encodes the exports as the annotation's value; None if there is nothing to store.

    If they do not fit, the largest are left out first, so that one peer cannot crowd out the
    others.
    """
    groups: dict[bytes, _Group] = {}
    for export in exports:
        if not is_inferred(export):
            group = _as_group(export)
            group = groups.setdefault(msgspec.json.encode(group, order="sorted"), group)
            group.clusters[export.cluster] = export.created
    texts = [msgspec.json.encode(each, order="deterministic") for each in groups.values()]
    while sum(map(len, texts)) > _MAX_BYTES:
        texts.remove(max(texts, key=len))
    return f"[{b','.join(texts).decode()}]" if texts else None


def remembered(imported: ServiceImport) -> dict[str, Export]:
    """The exports that the import was last made from, by cluster.

    If the status lists a cluster that the annotation lacks, as when Cilium made the import, that
    cluster's export is inferred from the import's own spec.
    """
    known = _read(imported)
    unknown = (each.cluster for each in imported.status.clusters if each.cluster not in known)
    known |= {cluster: _inferred(imported, cluster) for cluster in unknown}
    return {cluster: each for cluster, each in known.items() if cluster not in departed(imported)}


def departed(imported: ServiceImport) -> list[str]:
    """The clusters that `cleanup --cluster` has removed from the import."""
    return imported.metadata.annotations.get(DEPARTED_ANNOTATION, "").split()


def may_come_from(imported: ServiceImport, cluster: str) -> bool:
    """Whether `remembered` may include the cluster. It is fast, but has false positives."""
    listed = ClusterStatus(cluster) in imported.status.clusters
    return listed or f'"{cluster}"' in imported.metadata.annotations.get(EXPORTS_ANNOTATION, "")


def is_inferred(export: Export) -> bool:
    """Whether the export was inferred from an import's spec, and not read from its cluster."""
    return export.created == _LONG_AGO


def _as_group(export: Export) -> _Group:
    partial = len(msgspec.json.encode((export.labels, export.annotations))) > _MAX_METADATA_BYTES
    left_out = (*_IDENTITY, *_METADATA) if partial else _IDENTITY
    fields = msgspec.structs.asdict(export).items()
    return _Group({}, {k: value for k, value in fields if value and k not in left_out}, partial)


def _read(imported: ServiceImport) -> dict[str, Export]:
    known: dict[str, Export] = {}
    text = imported.metadata.annotations.get(EXPORTS_ANNOTATION, "[]")
    try:
        for group in msgspec.json.decode(text, type=list[_Group]):
            identity = dict(zip(_IDENTITY, ("", *name_of(imported), _LONG_AGO), strict=True))
            check_export(export := msgspec.convert(group.export | identity, Export))
            if group.partial:
                labels, annotations = exported_metadata(imported)
                export = replace(export, labels=labels, annotations=annotations)
            for cluster, created in group.clusters.items():
                known[cluster] = replace(export, cluster=cluster, created=created.astimezone(UTC))
    except (msgspec.DecodeError, OverflowError, RecordError):  # someone has edited it
        return {}
    return known


def _inferred(imported: ServiceImport, cluster: str) -> Export:
    spec = imported.spec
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
        *exported_metadata(imported),
    )


def exported_metadata(imported: ServiceImport) -> tuple[dict[str, str], dict[str, str]]:
    """The labels and annotations that we copied to the import from its winning export."""
    meta, written = imported.metadata, written_keys(imported.metadata)
    return (
        permitted({k: v for k, v in meta.labels.items() if k in written.labels}),
        permitted({k: v for k, v in meta.annotations.items() if k in written.annotations}),
    )
