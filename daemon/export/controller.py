"""Keeps the offer equal to the cluster's global, shared Services."""

import asyncio

from clustermesh.keyspace import Format
from clustermesh.offer import Offer
from daemon import annotations
from daemon.export.records import service_record, slice_record
from kube.client import Client
from kube.informer import Informer
from kube.queue import WorkQueue
from kube.store import Name, Origin, name_of
from kube.types import (
    ENDPOINT_SLICES,
    NAMESPACES,
    SERVICE_NAME_LABEL,
    SERVICES,
    EndpointSlice,
    Object,
    Service,
)

# A service record is written whole, and a rollout changes it many times a second.
_BATCH_PERIOD = 0.1


def _service_of(source: EndpointSlice) -> Name:
    return source.metadata.namespace, source.metadata.labels.get(SERVICE_NAME_LABEL, "")


class ExportController:
    """`complete` is set once the offer has every Service."""

    def __init__(self, client: Client, offer: Offer, default_global_namespace: bool) -> None:
        self.services = Informer(client, SERVICES, index=lambda service: service.metadata.namespace)
        self.namespaces = Informer(client, NAMESPACES)
        # Were imports exported again, two clusters could keep a dead address alive between them.
        self.slices = Informer(
            client, ENDPOINT_SLICES, selector=annotations.OTHER_SLICES, index=_service_of
        )
        self.informers = (self.services, self.namespaces, self.slices)
        self.complete = asyncio.Event()
        self._offer = offer
        self._default_global_namespace = default_global_namespace
        self._encoded: dict[Name, bytes] = {}  # spares a changed slice's siblings the work
        self._queue = WorkQueue[Name](
            "export", self._export, expected=(), workers=1, batch_period=_BATCH_PERIOD
        )
        self.services.handlers.append(self._service_changed)
        self.namespaces.handlers.append(self._namespace_changed)
        self.slices.handlers.append(self._slice_changed)

    async def run(self) -> None:
        for informer in self.informers:
            await informer.synced.wait()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run())
            # Not by waiting for the queue to empty, which it never does in a busy cluster.
            for name in list(self.services.objects):
                await self._export(name)
                await asyncio.sleep(0)
            self.complete.set()

    def _service_changed(self, old: Service | None, new: Service | None, _: Origin) -> None:
        for service in (old, new):
            if service and annotations.is_shared(service):
                self._enqueue(name_of(service))
                return

    def _namespace_changed(self, old: Object | None, new: Object | None, _: Origin) -> None:
        if new and (old is None or self._takes_part(old) != self._takes_part(new)):
            for service in self.services.group(new.metadata.name):
                self._service_changed(None, service, Origin.WATCH)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        if old:
            self._encoded.pop(name_of(old), None)
        for name in {_service_of(source) for source in (old, new) if source}:
            self._service_changed(None, self.services.get(*name), Origin.WATCH)

    def _enqueue(self, name: Name) -> None:
        # Until then, `run` is yet to go through every Service.
        if all(informer.synced.is_set() for informer in self.informers):
            self._queue.add_batched(name)

    def _takes_part(self, namespace: Object) -> bool:
        return annotations.is_global_namespace(namespace, self._default_global_namespace)

    async def _export(self, name: Name) -> None:
        service, namespace = self.services.get(*name), self.namespaces.get("", name[0])
        if service is None or not annotations.is_shared(service):
            self._offer.replace(name, {})
        elif namespace is not None:  # else its watch lags, and it may turn out to opt out
            self._offer.replace(name, self._records(service) if self._takes_part(namespace) else {})

    def _records(self, service: Service) -> dict[bytes, bytes]:
        offer, name = self._offer, name_of(service)
        slices = [each for each in self.slices.group(name) if each.address_type != "FQDN"]
        records = {}
        if Format.SERVICES in offer.formats:
            value = service_record(offer.cluster, offer.cluster_id, service, slices)
            records[offer.key(Format.SERVICES, name)] = value
        if Format.ENDPOINT_SLICES in offer.formats:
            for source in slices:
                if (key := name_of(source)) not in self._encoded:
                    self._encoded[key] = slice_record(offer.cluster, offer.cluster_id, source)
                records[offer.key(Format.ENDPOINT_SLICES, key)] = self._encoded[key]
        return records
