"""Keeps the offer equal to the cluster's global, shared Services."""

import asyncio

from clustermesh.keyspace import Format
from clustermesh.publish.offer import Offer
from daemon import annotations
from daemon.export.records import service_record, slice_record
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
    """`complete` is set once the offer has every Service."""

    def __init__(self, client: Client, offer: Offer, default_global_namespace: bool) -> None:
        self._local = local = LocalServices(client, default_global_namespace)
        # Were imports exported again, two clusters could keep a dead address alive between them.
        self.slices = Informer(
            client, ENDPOINT_SLICES, selector=annotations.OTHER_SLICES, index=service_of
        )
        self.informers = (local.services, local.namespaces, self.slices)
        self.complete = asyncio.Event()
        self._offer = offer
        self._encoded: dict[Name, bytes] = {}  # spares a changed slice's siblings the work
        self._queue = WorkQueue[Name](
            "export", self._export, expected=(), workers=1, batch_period=_BATCH_PERIOD
        )
        local.listeners.append(self._enqueue)
        self.slices.handlers.append(self._slice_changed)

    async def run(self) -> None:
        for informer in self.informers:
            await informer.synced.wait()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run())
            # Not by waiting for the queue to empty, which it never does in a busy cluster.
            for name in list(self._local.services.objects):
                await self._export(name)
                await asyncio.sleep(0)
            self.complete.set()

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, origin: Origin
    ) -> None:
        if old:
            self._encoded.pop(name_of(old), None)
        for name in {service_of(source) for source in (old, new) if source}:
            self._enqueue(name, origin)

    def _enqueue(self, name: Name, _: Origin) -> None:
        # Until then, `run` is yet to go through every Service.
        if all(informer.synced.is_set() for informer in self.informers):
            self._queue.add_batched(name)

    async def _export(self, name: Name) -> None:
        local = self._local
        service = local.services.get(*name)
        if service is None or not annotations.is_shared(service):
            self._offer.replace(name, {})
        elif local.namespaces.get("", name[0]):  # else its watch lags, and it may yet opt out
            takes_part = local.is_global_namespace(name[0])
            self._offer.replace(name, self._records(service) if takes_part else {})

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
