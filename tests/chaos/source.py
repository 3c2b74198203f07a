"""A peer whose services keep changing, and the truth about them."""

import asyncio
import itertools
import json
import time
from ipaddress import IPv4Address, IPv4Network

import zstandard

from clustermesh.formats.wire.v1 import endpoint_slice_pb2 as wire
from kube.mcs import derived_name
from lab.clients.slices import SERVICE_LABEL
from lab.servers.peer import beat
from tests.chaos import exports

NAMESPACE = "chaos"
SERVICES = [f"service-{number}" for number in range(12)]

# A backend is in one of its service's slices, and has that slice's port.
PORTS = (8080, 8080, 9090)
_MOST_BACKENDS = 16
_CHANGES_PER_SECOND = 4
_FLOOD_BACKENDS = 3000
_FLOOD_WRITES_PER_SECOND = 40


def in_order(gainer):
    """Slice numbers. Like Kubernetes, gives a moving backend its new slice before it leaves."""
    return sorted(range(len(PORTS)), key=lambda number: number != gainer)


class Source:
    """`services` changes before etcd does. No address is used twice, so one that is in
    `services` now has been there ever since it first was.
    """

    def __init__(self, peer, rng, *, kind, exports=None):
        self.peer = peer
        self.name = peer.name
        self.kind = kind
        self.exports = exports
        self.services = {}  # name to address to the number of its slice
        self.changes = 0
        # Held while the writer is busy, or away with its etcd.
        self.writer = asyncio.Lock()
        self._rng = rng
        first = IPv4Address(f"10.{peer.cluster_id}.0.1")
        # Its PeerPolicy forbids its first few addresses.
        forbidden = IPv4Network(f"10.{peer.cluster_id}.0.0/29")
        self.forbidden = set(map(str, forbidden))
        self.allowed_cidrs = list(map(str, forbidden.supernet(13).address_exclude(forbidden)))
        self._addresses = (str(first + offset) for offset in itertools.count())
        for name in SERVICES:
            self.services[name] = self._new_backends(rng.randrange(_MOST_BACKENDS))

    def backends(self, service):
        """Sorted pairs of address and port."""
        return sorted((address, PORTS[n]) for address, n in self.services[service].items())

    def permitted(self, service):
        return [each for each in self.backends(service) if each[0] not in self.forbidden]

    async def churn(self):
        while True:
            await asyncio.sleep(self._rng.expovariate(_CHANGES_PER_SECOND))
            await self.change()

    async def change(self):
        async with self.writer:
            await self._write(*self.change_unwritten())

    def change_unwritten(self):
        """Returns the service, and the slice that gained."""
        rng = self._rng
        self.changes += 1
        name, gainer, dice = rng.choice(SERVICES), rng.randrange(len(PORTS)), rng.random()
        backends = self.services.get(name)
        if backends is None:
            self.services[name] = self._new_backends(rng.randrange(_MOST_BACKENDS))
        elif dice < 0.03:
            del self.services[name]
        elif dice < 0.25 and backends:
            backends[rng.choice(list(backends))] = gainer
        elif len(backends) > rng.randrange(_MOST_BACKENDS):
            for address in rng.sample(list(backends), min(len(backends), rng.randint(1, 3))):
                del backends[address]
        else:
            backends |= self._new_backends(rng.randint(1, 3))
        return name, gainer

    async def fill(self, seconds=0):
        """Fills an empty etcd in Cilium's order, while the churn goes on."""
        async with self.writer:
            slices = self.kind == "endpointslices"
            self.peer.capabilities["endpointSlicesExportMode"] = "endpointslices-only" * slices
            await self.peer.write_config()
            await beat(self.peer.etcd)
        for name in SERVICES:
            await asyncio.sleep(seconds / len(SERVICES))
            async with self.writer:
                await self._write(name)
        await self._write_imports_backends()
        await self.peer.write_marker(self.kind)
        async with self.writer:
            await self.exports.publish()

    async def flood(self, seconds):
        """Keeps rewriting one large record that no Service wants, while the churn goes on."""
        first = IPv4Address(f"10.{100 + self.peer.cluster_id}.0.1")
        versions = []
        for start in range(2):
            addresses = [str(first + start + offset) for offset in range(_FLOOD_BACKENDS)]
            if self.kind == "services":
                record = self.peer.record(NAMESPACE, "flood", addresses)
                versions.append(json.dumps(record).encode())
            else:
                versions.append(self._encode_slice("flood", "flood", addresses, PORTS[0]))
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            await self.peer.put_raw(self.peer.key(NAMESPACE, "flood", self.kind), versions[0])
            versions.reverse()
            await asyncio.sleep(1 / _FLOOD_WRITES_PER_SECOND)
        await self.peer.delete(NAMESPACE, "flood", self.kind)

    def _new_backends(self, count):
        return {next(self._addresses): self._rng.randrange(len(PORTS)) for _ in range(count)}

    async def _write(self, service, gainer=0):
        if self.kind == "services":
            values = {service: self._service_record(service)}
        else:
            values = {f"{service}-{n}": self._slice_record(service, n) for n in in_order(gainer)}
        for name, value in values.items():
            key = self.peer.key(NAMESPACE, name, self.kind)
            if value is None:
                await self.peer.delete(NAMESPACE, name, self.kind)
            elif value != self.peer.records.get(key):
                await self.peer.put_raw(key, value)

    async def _write_imports_backends(self):
        namespace = exports.NAMESPACE
        for name in exports.NAMES:
            service, addresses = (
                derived_name(namespace, name),
                exports.backends(self.peer.cluster_id, name),
            )
            if self.kind == "services":
                await self.peer.put(namespace, service, addresses)
            else:
                value = self._encode_slice(service, service, addresses, PORTS[0], namespace)
                await self.peer.put_raw(self.peer.key(namespace, service, self.kind), value)

    def _service_record(self, service):
        if service not in self.services:
            return None
        backends = {address: {"http": port} for address, port in self.backends(service)}
        return json.dumps(self.peer.record(NAMESPACE, service, backends)).encode()

    def _slice_addresses(self, service, number):
        """None if there is no such slice. A service with no backends keeps one empty slice."""
        addresses = [a for a, n in self.services.get(service, {}).items() if n == number]
        return None if service not in self.services or (number and not addresses) else addresses

    def _slice_record(self, service, number):
        if (addresses := self._slice_addresses(service, number)) is None:
            return None
        return self._encode_slice(service, f"{service}-{number}", addresses, PORTS[number])

    def _encode_slice(self, service, name, addresses, port, namespace=NAMESPACE):
        message = wire.ClusterEndpointSlice(
            cluster=self.name,
            cluster_id=self.peer.cluster_id,
            namespace=namespace,
            name=name,
            labels={SERVICE_LABEL: service},
            address_type="IPv4",
            endpoints=[wire.Endpoint(addresses=[address]) for address in addresses],
            ports=[wire.EndpointPort(name="http", port=port)],
        )
        return zstandard.compress(message.SerializeToString())
