"""Which exports count for an import: this cluster's, and each peer's as far as it is proved."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from clustermesh.records import Export
from daemon.features.mcs.marks import may_adopt_import, permitted
from daemon.features.mcs.memory import remembered
from daemon.imports.decider import Imports
from daemon.imports.exports import Invalid, local_export
from daemon.imports.policy import exclusion
from daemon.runtime.caches import Caches
from kube.decoding import UnreadableError
from kube.errors import ApiError
from kube.mcs import SERVICE_EXPORTS, SERVICE_IMPORTS, ServiceExport, ServiceExportSpec
from kube.store import Name

log = structlog.get_logger()


class PeerExport(NamedTuple):
    """One peer's export. `left_out` says why it does not count, if it does not."""

    export: Export
    proved: bool = True  # or else it is as the import last recorded it
    left_out: str = ""


class Sources:
    """Reads the caches and the views. Nothing here writes, so a standby answers too."""

    def __init__(self, caches: Caches, imports: Imports) -> None:
        self.cluster = imports.settings.cluster_name
        self.local, self.mesh = imports.local, imports.mesh
        # Neither is required: a cluster that lacks the CRDs still syncs its global Services.
        self.exports = caches.get(SERVICE_EXPORTS, if_unavailable=_say_off)
        self.imported = caches.get(SERVICE_IMPORTS, if_unavailable=_say_off)
        self._imports = imports

    @property
    def served(self) -> bool:
        return self.exports.served and self.imported.served

    def names(self) -> set[Name]:
        """Every name that is exported anywhere, or imported here."""
        tables = (view.table.services for view in self.mesh.export_views.values())
        return {*self.exports.objects, *self.exports.unreadable, *self.imported.objects}.union(
            *tables
        )

    def counted(self, name: Name) -> list[Export]:
        """The exports to merge. There are none in a namespace that is missing, or not global."""
        if not (self.local.namespaces.get("", name[0]) and self.local.is_global_namespace(name[0])):
            return []
        own = self.own(name)
        exports = [each.export for each in self.of_peers(name) if not each.left_out]
        return [*exports, own] if isinstance(own, Export) else exports

    def own(self, name: Name) -> Export | Invalid | None:
        """This cluster's export, or why its ServiceExport is not valid. None without one."""
        export, service = self.service_export(name), self.local.services.get(*name)
        is_global = self.local.is_global_namespace(name[0])
        return local_export(self.cluster, export, service, is_global) if export else None

    def service_export(self, name: Name) -> ServiceExport | None:
        """The ServiceExport. An unreadable one keeps the labels and annotations of its import."""
        export, unreadable = self.exports.get(*name), self.exports.unreadable.get(name)
        if export or not unreadable:
            return export
        export = unreadable.metadata_only(ServiceExport)
        if (imported := self.imported.get(*name)) is None:
            return export
        meta, written = imported.metadata, imported.metadata.managed_fields
        labels = {k: v for k, v in meta.labels.items() if k in written.labels}
        annotations = {k: v for k, v in meta.annotations.items() if k in written.annotations}
        return replace(export, spec=ServiceExportSpec(permitted(labels), permitted(annotations)))

    def of_peers(self, name: Name) -> Iterator[PeerExport]:
        mesh, imported = self.mesh, self.imported.get(*name)
        last = remembered(imported) if imported and may_adopt_import(imported) else {}
        for cluster in sorted({*mesh.export_views, *last} - {self.cluster}):
            view, before = mesh.export_views.get(cluster), last.get(cluster)
            if view and view.is_proved(self._imports.leading_since):
                current, proved = view.table.export(name), not view.table.in_doubt(name)
            else:
                current, proved = None, mesh.is_removed(cluster)
            if (export := current if proved else before or current) is None:
                continue
            policy = self._imports.policies.of(cluster)
            if exclusion(policy, name[0]):
                yield PeerExport(export, proved, "its PeerPolicy keeps it out")
            elif policy.unreadable and before:  # nothing is added, but removals go on
                yield PeerExport(before, proved)
            else:
                yield PeerExport(export, proved, policy.unreadable)

    async def refresh(self, name: Name) -> None:
        """Reads again what this cluster says of the name. Call it before deleting on that word."""
        with suppress(UnreadableError):
            await self.exports.refresh(*name)
        if self.service_export(name):
            await self.local.services.refresh(*name)
        await self.local.namespaces.refresh("", name[0])


def _say_off(error: ApiError) -> None:
    message = "Multi-Cluster Services wait for their CRDs, and for permission to read them"
    log.warning(message, error=str(error))
