"""The remote clusters, and the changes that the benchmark makes to them."""

import math
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import count, cycle, islice
from pathlib import Path

import msgspec

from bench.progress import say
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import FakePeer, keep_beating
from lab.servers.peer_files import ConfigDirectory
from lab.waiting import background

NAMESPACE = "bench"
_PER_SLICE = 100

# Real peers run on other machines, so these should use little of this one. They use etcd's default
# election timing, commit seldom, and keep their data in memory.
_QUIET = ("--heartbeat-interval=100", "--election-timeout=1000", "--backend-batch-interval=5s")

# Never repeated, so that seeing an address in a slice identifies one change.
_addresses = (str(IPv4Address("10.128.0.1") + n) for n in count())


def new_addresses(number: int) -> list[str]:
    return list(islice(_addresses, number))


@dataclass(frozen=True)
class Load:
    """The size of a mesh: peers, Services in each peer, and backends in each Service."""

    peers: int = 10
    services: int = 500
    backends: int = 10

    def __str__(self) -> str:
        return f"{self.peers:,} peers, {self.slices:,} slices, {self.endpoints:,} endpoints"

    @property
    def slices(self) -> int:
        return self.peers * self.services * math.ceil(self.backends / _PER_SLICE)

    @property
    def endpoints(self) -> int:
        return self.peers * self.services * self.backends

    @property
    def names(self) -> list[str]:
        return [f"svc-{n}" for n in range(self.services)]


@dataclass(eq=False)
class Source:
    """One Service in one peer, with its current backend addresses."""

    peer: FakePeer
    service: str
    addresses: list[str] = field(default_factory=list)

    def replace_backend(self) -> tuple[str, bytes]:
        """Replaces the oldest backend. Returns the new address, and the new record."""
        self.addresses = [*self.addresses[1:], next(_addresses)]
        record = self.peer.record(NAMESPACE, self.service, self.addresses)
        return self.addresses[-1], msgspec.json.encode(record)

    async def put(self, record: bytes) -> None:
        # No lease: etcd 3.4 would check our right to each of its keys, and use up the cores.
        await self.peer.etcd.admin.put(self.peer.key(NAMESPACE, self.service), record)


async def publish(peer: FakePeer, services: list[str], backends: int) -> list[Source]:
    sources = [Source(peer, name, new_addresses(backends)) for name in services]
    await peer.put_many(peer.record(NAMESPACE, each.service, each.addresses) for each in sources)
    return sources


def rotation(sources: list[Source]) -> Iterator[Source]:
    """Cycles through the sources for ever, in a shuffled order that is the same on every run."""
    return cycle(random.Random(1).sample(sources, len(sources)))


@dataclass(frozen=True)
class Remotes:
    load: Load
    config: Path
    peers: list[FakePeer]
    sources: list[Source]


@asynccontextmanager
async def remotes(directory: Path, load: Load, *, cached: bool = False) -> AsyncIterator[Remotes]:
    """Starts and fills an etcd for each peer, or with `cached` one KVStoreMesh etcd for all."""
    say(f"publishing {load}")
    config = ConfigDirectory(directory / "clustermesh")
    limit = {"maxConnectedClusters": 255 if load.peers < 255 else 511}
    peers: list[FakePeer] = []
    sources: list[Source] = []
    async with AsyncExitStack() as stack:
        for number in range(load.peers):
            name = f"peer-{number}"
            if not (cached and peers):
                owner = "local" if cached else name
                etcd = MeshEtcd(directory / name, owner, in_memory=True, flags=_QUIET)
                await stack.enter_async_context(etcd)
                await stack.enter_async_context(background(keep_beating(etcd)))
            peer = FakePeer(name, etcd, cluster_id=number + 2, cached=cached, capabilities=limit)
            await peer.publish(marker=False)
            sources += await publish(peer, load.names, load.backends)
            await peer.write_marker()
            if cached and peers:  # as in Cilium's Secret, every file is the same
                config.update({name: (config.path / peers[0].name).read_bytes()})
            else:
                peer.configure(config)
            peers.append(peer)
        yield Remotes(load, config.path, peers, sources)
