"""Keeps the desired keys equal to the cluster's global, shared Services."""

import asyncio

from clustermesh.keyspace import Format
from clustermesh.publish.desired_keys import DesiredKeys
from daemon import annotations
from daemon.export.records import service_record, slice_record
from daemon.own_slices import current_slices
from daemon.services import LocalServices
from kube.client import Client
from kube.informer import Informer
from kube.queue import WorkQueue
from kube.store import Name, Origin, name_of, service_of
from kube.types import (
    ENDPOINT_SLICES,
    EndpointSlice,
    Service,
)

# A service record is written whole, and a rollout changes it many times a second.
_BATCH_PERIOD = 0.1


class ExportController:
    """Turns Services and their slices into desired keys, which are complete after `rebuild`."""

    def __init__(
        self, client: Client, desired: DesiredKeys, default_global_namespace: bool
    ) -> None:
        self._local = local = LocalServices(client, default_global_namespace)
        # Were imports exported again, two clusters could keep a dead address alive between them.
        self.slices = Informer(
            client, ENDPOINT_SLICES, selector=annotations.OTHER_SLICES, index=service_of
        )
        self.informers = (local.services, local.namespaces, self.slices)
        self._desired = desired
        self._encoded: dict[Name, bytes] = {}  # spares a changed slice's siblings the work
        self._queue = WorkQueue[Name](
            "export", self._export, expected=(), workers=1, batch_period=_BATCH_PERIOD
        )
        local.listeners.append(self._enqueue)
        self.slices.handlers.append(self._slice_changed)

    async def run(self, resync_period: float) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.resync(self._names, resync_period))
            await self._queue.run()

    def _names(self) -> set[Name]:
        return {*self._local.services.objects, *self._desired.services}

    async def rebuild(self) -> None:
        """Lists the cluster again, and brings every Service's records in line with that."""
        async with asyncio.TaskGroup() as group:
            for informer in self.informers:
                group.create_task(informer.relist())
        # Not by waiting for the queue to empty, which it never does in a busy cluster.
        for name in self._names():
            await self._export(name)
            await asyncio.sleep(0)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, origin: Origin
    ) -> None:
        if old:
            self._encoded.pop(name_of(old), None)
        for name in {service_of(source) for source in (old, new) if source}:
            self._enqueue(name, origin)

    def _enqueue(self, name: Name, _: Origin) -> None:
        # Until then, `rebuild` is yet to go through every Service.
        if all(informer.synced.is_set() for informer in self.informers):
            self._queue.add_batched(name)

    async def _export(self, name: Name) -> None:
        service = self._local.services.get(*name)
        records = self._records(service) if service and self._is_exported(service) else {}
        self._desired.replace(name, records)

    def _is_exported(self, service: Service) -> bool:
        namespace = service.metadata.namespace
        return (
            annotations.is_shared(service)
            and service.spec.type != "ExternalName"
            # A Namespace that its watch has yet to report may be one that opts out.
            and self._local.namespaces.get("", namespace) is not None
            and self._local.is_global_namespace(namespace)
        )

    def _records(self, service: Service) -> dict[bytes, bytes]:
        desired, name = self._desired, name_of(service)
        slices = current_slices(service, self.slices.group(name))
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
