"""Collects the exports that count for an import, from the local cluster and from each peer."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from clustermesh.formats.records import Export
from daemon.features.mcs.exports.budgets import Budgets, Excess
from daemon.features.mcs.exports.memory import exported_metadata, remembered
from daemon.features.mcs.exports.merge import Merged, merge
from daemon.features.mcs.exports.precedence import counted_dates, recorded_dates, with_dates
from daemon.features.mcs.marks import may_adopt_import
from daemon.imports.filters.policy import exclusion
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.peers import Peers
from daemon.local.annotations import is_global_namespace
from daemon.local.exports import Invalid, local_export
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from kube.api.decoding import UnreadableError
from kube.cache.store import Name
from kube.errors import ApiError
from kube.mcs import (
    SERVICE_EXPORTS,
    SERVICE_IMPORTS,
    ServiceExport,
    ServiceExportSpec,
    ServiceImport,
)

BY_POLICY, SYSTEM_NAMESPACE = "LeftOutByPolicy", "SystemNamespace"
_SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")

log = structlog.get_logger()


class PeerExport(NamedTuple):
    """One peer's export. If it does not count for the import, `left_out` is the reason.

    An export that counts but has an `excess` keeps its previous labels and annotations.
    """

    export: Export
    proved: bool = True  # false if the peer has not confirmed it, so it may be outdated
    left_out: str = ""
    excess: Excess | None = None


class Sources:
    """A read-only view of the local and remote exports. It works on a standby too."""

    def __init__(
        self,
        caches: Caches,
        cluster: str,
        peers: Peers,
        local: LocalServices,
        policies: PolicyCache,
        budgets: Budgets,
    ) -> None:
        self.cluster = cluster
        self._peers, self._local, self._policies = peers, local, policies
        self._budgets = budgets
        # Neither is required: a cluster that lacks the CRDs still syncs its global Services.
        self.exports = caches.get(SERVICE_EXPORTS, if_unavailable=_log_unavailable)
        self.imported = caches.get(SERVICE_IMPORTS, if_unavailable=_log_unavailable)

    @property
    def served(self) -> bool:
        """Whether we can list both ServiceExports and ServiceImports."""
        return self.exports.served and self.imported.served

    def names(self) -> set[Name]:
        """Every name that is exported anywhere, or imported here."""
        tables = (view.table.services for view in self._peers.export_views.values())
        local = {*self.exports.objects, *self.exports.unreadable, *self.imported.objects}
        return local.union(*tables)

    def merged(self, name: Name, deleted: ServiceImport | None = None) -> Merged | None:
        """Merges the name's valid and admitted exports; None if there are none.

        `deleted` is the import, if someone has just deleted it. It is used so that the winner stays
        the same.
        """
        if not self.is_global_namespace(name[0]):
            return None
        own = self.own(name)
        local = {self.cluster: own} if isinstance(own, Export) else {}
        of_peers = list(self.of_peers(name))
        exports = [*(e.export for e in of_peers if not e.left_out), *local.values()]
        if not exports:
            return None
        imported = self.imported.get(*name) or deleted
        restricted = {
            e.cluster for e in exports if self._policies.of(e.cluster).restricts
        } - local.keys()
        recorded = recorded_dates(imported) if imported else {}
        kept_out = [each.export for each in of_peers if each.left_out == BY_POLICY]
        if not (restricted or recorded):
            return merge(exports)._replace(kept_out=kept_out)
        current_exports = _last_exports(imported) | local if imported else {}
        dates = counted_dates(exports, current_exports, recorded, restricted, datetime.now(UTC))
        return merge(with_dates(exports, dates))._replace(dates=dates, kept_out=kept_out)

    def is_global_namespace(self, namespace: str) -> bool:
        """Whether the namespace exists and is global. Exports in other namespaces are ignored."""
        exists = self._local.namespaces.get("", namespace) is not None
        return exists and self._local.is_global_namespace(namespace)

    def own(self, name: Name) -> Export | Invalid | None:
        """This cluster's export, or why it is not valid; None if there is no ServiceExport."""
        export, service = self.service_export(name), self._local.services.get(*name)
        is_global = self._local.is_global_namespace(name[0])
        return local_export(self.cluster, export, service, is_global) if export else None

    def service_export(self, name: Name) -> ServiceExport | None:
        """The local ServiceExport. If it is unreadable, its spec is taken from the import."""
        export, unreadable = self.exports.get(*name), self.exports.unreadable.get(name)
        if export or not unreadable:
            return export
        export = unreadable.metadata_only(ServiceExport)
        if (imported := self.imported.get(*name)) is None:
            return export
        return replace(export, spec=ServiceExportSpec(*exported_metadata(imported)))

    def of_peers(self, name: Name) -> Iterator[PeerExport]:
        """Yields each peer's export of the name.

        While a peer's data is incomplete or in doubt, the export that the import has stored for it
        is used, so an outage removes nothing.
        """
        peers, last = self._peers, _last_exports(self.imported.get(*name))
        for cluster in sorted({*peers.export_views, *last} - {self.cluster}):
            view, before = peers.export_views.get(cluster), last.get(cluster)
            if view and peers.is_proved(view):
                current, proved = view.table.export(name), not view.table.may_be_incomplete(name)
            else:
                current, proved = None, peers.is_removed(cluster)
            if export := current if proved else before or current:
                yield self._admitted(export, before)._replace(proved=proved)

    def _admitted(self, export: Export, before: Export | None) -> PeerExport:
        """Applies the peer's policy and budgets. `before` is the export as the import stores it."""
        policy = self._policies.of(export.cluster)
        if export.namespace in _SYSTEM_NAMESPACES:
            namespace = self._local.namespaces.get("", export.namespace)
            if not is_global_namespace(namespace, default=False):
                return PeerExport(export, left_out=SYSTEM_NAMESPACE)
        if exclusion(policy, export.namespace):
            return PeerExport(export, left_out=BY_POLICY)
        if policy.unreadable:  # accept no new or changed export, but still apply removals
            return PeerExport(before) if before else PeerExport(export, left_out=BY_POLICY)
        excess = None if export is before else self._budgets.excess(export, policy.max_imports)
        if excess and before:
            kept = replace(export, labels=before.labels, annotations=before.annotations)
            return PeerExport(kept, excess=None if kept == export else excess)
        return PeerExport(export, left_out=excess.limit if excess else "", excess=excess)

    async def refresh(self, name: Name) -> None:
        """Reads the ServiceExport, its Service and its Namespace again. Call it before a delete."""
        with suppress(UnreadableError):
            await self.exports.refresh(*name)
        if self.service_export(name):
            await self._local.services.refresh(*name)
        await self._local.namespaces.refresh("", name[0])


def _last_exports(imported: ServiceImport | None) -> dict[str, Export]:
    return remembered(imported) if imported and may_adopt_import(imported) else {}


def _log_unavailable(error: ApiError) -> None:
    message = "Multi-Cluster Services wait for their CRDs, and for permission to read them"
    log.warning(message, error=str(error))
