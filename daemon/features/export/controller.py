"""Turns the cluster's global, shared Services into the etcd keys that should exist."""

import asyncio

from clustermesh.formats.keyspace import Format
from clustermesh.publish.desired_keys import DesiredKeys
from daemon.features.export.records import service_record, slice_record
from daemon.local import annotations
from daemon.local.services import LocalServices
from daemon.local.slices import current_slices
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from kube.cache.store import Name, Origin, name_of, service_of
from kube.types import ENDPOINT_SLICES, EndpointSlice, Service
from kube.workqueue.urgency import Urgency

# A service record is written whole, and a rollout changes it many times a second.
_BATCH_PERIOD = 0.1


class ExportController:
    """Keeps the records in `desired` up to date with the Services and their slices.

    `desired` is complete once `rebuild` returns.
    """

    def __init__(self, caches: Caches, local: LocalServices, desired: DesiredKeys) -> None:
        self._caches = caches
        self._local = local
        self._desired = desired
        # Imported slices are left out, or two clusters could keep a dead address alive for ever.
        slices = caches.get(ENDPOINT_SLICES, annotations.OTHER_SLICES, required=True)
        self._slices = slices.index(service_of)
        self._encoded: dict[Name, bytes] = {}  # so that only a changed slice is encoded again
        self.controller = Controller(
            "export", self._reconcile, self._names, batch_period=_BATCH_PERIOD
        )
        self.controller.watch(slices, lambda each: [service_of(each)])
        self.controller.watch(local.listeners, lambda name, _: [name], urgency=Urgency.BATCHED)
        slices.handlers.append(self._slice_changed)

    async def rebuild(self) -> None:
        """Lists the cluster again, and rebuilds the records of every Service."""
        async with asyncio.TaskGroup() as group:
            for cache in self._caches.required:
                group.create_task(cache.relist())
        # Bypass the queue, because in a busy cluster it may never become empty.
        for name in self._names():
            self._update(name)
            await asyncio.sleep(0)

    def _names(self) -> set[Name]:
        return {*self._local.services.objects, *self._desired.services}

    def _slice_changed(
        self, old: EndpointSlice | None, _: EndpointSlice | None, __: Origin
    ) -> None:
        if old:
            self._encoded.pop(name_of(old), None)

    async def _reconcile(self, name: Name) -> None:
        if (service := self._local.services.get(*name)) and self._is_exported(service):
            await self._local.confirm_abandoned(name, self._slices[name])
        self._update(name)

    def _update(self, name: Name) -> None:
        service = self._local.services.get(*name)
        records = self._records(service) if service and self._is_exported(service) else {}
        self._desired.replace(name, records)

    def _is_exported(self, service: Service) -> bool:
        namespace = service.metadata.namespace
        return (
            annotations.is_shared(service)
            and service.spec.type != "ExternalName"
            # A Namespace that is not cached yet may turn out not to be global.
            and self._local.namespaces.get("", namespace) is not None
            and self._local.is_global_namespace(namespace)
        )

    def _records(self, service: Service) -> dict[bytes, bytes]:
        desired, name = self._desired, name_of(service)
        slices = current_slices(service, self._slices[name])
        records = {}
        if Format.SERVICES in desired.formats:
            value = service_record(desired.cluster, desired.cluster_id, service, slices)
            records[desired.key(Format.SERVICES, name)] = value
        if Format.ENDPOINT_SLICES in desired.formats:
            for source in slices:
                if (key := name_of(source)) not in self._encoded:
                    self._encoded[key] = slice_record(desired.cluster, desired.cluster_id, source)
                records[desired.key(Format.ENDPOINT_SLICES, key)] = self._encoded[key]
        return records
