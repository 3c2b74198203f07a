"""Turns the cluster's valid ServiceExports into the etcd keys that should exist."""

import asyncio
from contextlib import suppress

import structlog

from clustermesh.formats.export_format import encode_export
from clustermesh.formats.keyspace import EXPORTS
from clustermesh.formats.records import Export
from clustermesh.publish.desired_keys import DesiredKeys
from daemon.local.exports import Invalid, local_export
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from kube.cache.store import Name, Origin, name_of
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.mcs import GROUP, SERVICE_EXPORTS, ServiceExport
from kube.types import Object

# How many seconds the Services' records wait for the ServiceExports to be listed.
_LISTING_TIMEOUT = 10.0

log = structlog.get_logger()


class ServiceExportController:
    """Keeps the export records in `desired` up to date, and marks when they are complete.

    The ServiceExport cache is optional, so Services are exported even while it cannot be listed.
    `listeners` are called with a name and True before its record is added, and with False before it
    is removed.
    """

    def __init__(self, caches: Caches, local: LocalServices, desired: DesiredKeys) -> None:
        self.listeners: Listeners[Name, bool] = Listeners()
        self._cache = caches.get(SERVICE_EXPORTS, if_unavailable=self._log_unavailable)
        self._client = caches.client
        self._local = local
        self._desired = desired
        self._names: set[Name] = set()  # the ServiceExports that have a record
        # These bypass the queue: the records must exist when the listing is marked as complete.
        self._cache.handlers.append(self._export_changed)
        self._cache.unreadable_listeners.append(self._update)
        self._cache.state_listeners.append(self._listing_ended)
        local.listeners.append(lambda name, _: self._update(name))
        resync = Controller("export-mcs", self._reconcile, self._all_names)
        self.feature = Feature(
            name="export-mcs",
            controllers=[resync],
            permissions=[Permission(GROUP, SERVICE_EXPORTS.plural, WATCH)],
            when_off="no ServiceExport is published",
            api=OptionalApi(
                SERVICE_EXPORTS,
                "the ServiceExport CRD is not installed",
                "install the chart with mcs.enabled=true; the exporter needs no restart",
            ),
        )

    async def relist(self) -> None:
        """Marks the exports as incomplete, and waits a limited time for a new listing."""
        self._desired.set_exports_known(False)
        with suppress(TimeoutError, ApiError):
            async with asyncio.timeout(_LISTING_TIMEOUT):
                await self._cache.relist()
                # The informer checks for a missing CRD only every 15 s. If it has been installed
                # since, the previous exporter may have published exports that we must not delete.
                if not (self._cache.served or await self._client.serves(SERVICE_EXPORTS)):
                    self._desired.set_exports_known(True)

    def _listing_ended(self) -> None:
        """Marks the exports as complete, unless we may not read them. No CRD means no exports."""
        self._desired.set_exports_known(not self._cache.denied)

    def _all_names(self) -> set[Name]:
        return {*self._cache.objects, *self._cache.unreadable, *self._names}

    def _export_changed(self, old: Object | None, new: Object | None, _: Origin) -> None:
        if export := new or old:
            self._update(name_of(export))

    async def _reconcile(self, name: Name) -> None:
        self._update(name)

    def _update(self, name: Name) -> None:
        own = self.own(name)
        if isinstance(own, Invalid):
            log.debug("not exporting", service="/".join(name), error=own.message)
        record = encode_export(own) if isinstance(own, Export) else None
        if bool(record) != (name in self._names):
            self._names ^= {name}
            self.listeners.notify(name, bool(record))
        elif not record:
            return
        key = self._desired.key(EXPORTS, name)
        self._desired.set_keep_stored(key, bool(record) and self._cache.get(*name) is None)
        self._desired.set(key, record)

    def own(self, name: Name) -> Export | Invalid | None:
        """What this cluster exports under that name, or why not; None without a ServiceExport."""
        local, export = self._local, self._cache.get(*name)
        if export is None and (unreadable := self._cache.unreadable.get(name)):
            export = unreadable.metadata_only(ServiceExport)
        # A Namespace that is not cached yet may turn out not to be global.
        if export is None or local.namespaces.get("", name[0]) is None:
            return None
        is_global = local.is_global_namespace(name[0])
        return local_export(self._desired.cluster, export, local.services.get(*name), is_global)

    def _log_unavailable(self, error: ApiError) -> None:
        if self._cache.denied:
            fix = "let the exporter list and watch serviceexports, as the chart's mcs.enabled does"
            log.error("cannot read ServiceExports", error=str(error), fix=fix)
        else:
            log.info("waiting for the ServiceExport CRD")
