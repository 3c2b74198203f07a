"""A peer that is a real cluster, whose records two real exporters write."""

from clustermesh.publish.writer import lock_key
from lab.clients import objects
from lab.waiting import until
from tests.chaos.source import NAMESPACE, PORTS, SERVICES, Source, in_order
from tests.support.exporting import endpoint_slice


class ExportedSource(Source):
    """Its changes go to the Services and slices of `plane`. `exporters` are Replicas."""

    def __init__(self, peer, rng, plane):
        super().__init__(peer, rng, kind="endpointslices")
        self.plane = plane
        self.exporters = []
        self._applied = {}

    async def create_services(self):
        await self.plane.api.create(objects.namespace(NAMESPACE))
        for name in SERVICES:
            await self._write(name)

    async def active_and_standby(self):
        """Waits until one exporter has the lock and the other has seen that."""

        async def roles():
            holder = await self.peer.etcd.admin.get(lock_key(self.name))
            for active, standby in (self.exporters, reversed(self.exporters)):
                if holder and standby.daemon.logs("standing by", holder=holder.decode()):
                    return active, standby
            return None

        return await until(roles, "an active exporter and a standby", timeout=120, period=0.25)

    async def _write(self, service, gainer=0):
        for number in in_order(gainer):
            addresses = self._slice_addresses(service, number)
            item = endpoint_slice(NAMESPACE, service, f"{service}-{number}", addresses or ())
            item["ports"][0]["port"] = PORTS[number]
            await self._set(item, exists=addresses is not None)
        await self._set(objects.global_service(NAMESPACE, service), exists=service in self.services)

    async def _set(self, item, *, exists):
        key = item["kind"], item["metadata"]["name"]
        if exists and self._applied.get(key) != item:
            await self.plane.api.apply(item)
            self._applied[key] = item
        elif not exists and self._applied.pop(key, None):
            await self.plane.api.delete(item)
