"""Writes the conditions of ServiceExports, in a cluster that has no daemon to do so."""

from collections.abc import Callable

from msgspec.structs import replace

from clustermesh.formats.records import Export
from daemon.features.export.lease import ExporterLease
from daemon.local.export_status import NO_PUBLISHER, export_verdicts
from daemon.local.exports import Invalid
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import Feature, Permission
from kube.cache.store import Name, name_of
from kube.conditions import conditions
from kube.errors import ApiError
from kube.mcs import GROUP, SERVICE_EXPORTS, ServiceExport

_EXPORTED = True, "Exported", "this cluster's backends are published to its peers"
_UNPUBLISHED = (
    False,
    NO_PUBLISHER,
    "no exporter renews its Lease: run `clustermesh-sync doctor` in an exporter's Pod",
)
# Only a daemon sees the peers' exports. One that has been removed may have left its Conflict.
_OWNED = ("Valid", "Ready", "Conflict")
# Limits our writes if another controller writes the same conditions.
_BATCH_PERIOD = 1.0


class ExportStatusController:
    """Keeps each ServiceExport's Valid and Ready conditions up to date.

    The exporter that renews the Lease writes them. Once the Lease has expired, any replica does,
    since none may hold the lock while etcd is away.
    """

    def __init__(
        self,
        caches: Caches,
        local: LocalServices,
        lease: ExporterLease,
        own: Callable[[Name], Export | Invalid | None],
    ) -> None:
        self._cache = caches.get(SERVICE_EXPORTS)
        self._lease = lease
        self._own = own
        controller = Controller(
            "export-status", self._reconcile, self._cache.objects.keys, batch_period=_BATCH_PERIOD
        )
        controller.watch(self._cache, lambda each: [name_of(each)])
        controller.watch(local.listeners, lambda name, _: [name] if self._cache.get(*name) else [])
        controller.watch(lease.listeners, self._cache.objects.keys)
        self.feature = Feature(
            name="export-status",
            controllers=[controller],
            permissions=[Permission(GROUP, f"{SERVICE_EXPORTS.plural}/status", ("patch",))],
            when_off="ServiceExports get no conditions",
        )

    async def _reconcile(self, name: Name) -> None:
        if self._lease.publishing is False and self._change(name):
            # Another replica may have begun to publish, and we must not undo its write.
            await self._lease.refresh()
        if change := self._change(name):
            try:
                await self._cache.patch(*change, "status")
            except ApiError as error:
                if not error.outdated:  # the watch will bring the newer version
                    raise

    def _change(self, name: Name) -> tuple[ServiceExport, ServiceExport] | None:
        """The export as it is and as it should be; None if we have nothing to write."""
        export, own, publishing = self._cache.get(*name), self._own(name), self._lease.publishing
        if export is None or own is None or publishing is None or name in self._cache.unreadable:
            return None
        verdicts = export_verdicts(export, own, _EXPORTED if publishing else _UNPUBLISHED)
        old = export.status.conditions
        new = conditions(verdicts, old, owned=_OWNED, generation=export.metadata.generation)
        if new == old:
            return None
        return export, replace(export, status=replace(export.status, conditions=new))
