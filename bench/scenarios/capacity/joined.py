"""Grows a joined cluster in steps, and measures each of its four processes after every step."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from bench.local import for_each
from bench.measure import churn, cpu_seconds, resident_mib, until_quiet
from bench.progress import say
from bench.remote import NAMESPACE, Source, new_addresses, publish, rotation
from bench.scenarios.capacity.formulas import CPU, DAEMON, DNS, ETCD, EXPORTER, MEMORY, Sample, Size
from bench.scenarios.mesh.cluster import JoinedCluster, joined_cluster, new_identity
from bench.scenarios.mesh.played import PlayedMesh, played_mesh
from bench.subjects import Floor
from kube.mcs import derived_name
from lab.host.ports import free_port
from lab.host.process import Process
from lab.servers.daemons import DnsServer
from lab.servers.peer import EXPORTS, FakePeer
from lab.waiting import together

_SECONDS = 6  # at rest, and again with changes


class Step(NamedTuple):
    """The totals to grow to. With `changes` a second, CPU is measured too."""

    peers: int
    remote_exports: int
    own_exports: int
    backends: int
    changes: float = 0

    @property
    def size(self) -> Size:
        imports = self.remote_exports + self.own_exports
        return Size(
            slices=imports,
            endpoints=imports * self.backends,
            joined_peers=self.peers,
            imports=imports,
            exports=self.own_exports,
            exported_endpoints=self.own_exports * self.backends,
        )


class GrowingCluster:
    """A joined cluster in which every name is exported by one cluster, with one slice."""

    def __init__(
        self, east: JoinedCluster, mesh: PlayedMesh, processes: dict[str, Process]
    ) -> None:
        self.imported = east.local.imported
        self._east = east
        self._mesh = mesh
        self._processes = processes
        self._writer = Floor(east.local, manager="benchmark")
        self._remote: list[Source] = []
        self._own: list[Source] = []

    async def measure(self, step: Step) -> list[Sample]:
        await self._mesh.grow_to(step.peers)
        say(f"growing to {step.size}")
        await self._add_backends(step.backends)
        await self._add_remote_exports(step)
        await self._add_own_exports(step)
        await self.imported.latencies()
        await until_quiet(self._processes[DAEMON], longest=6)
        size = step.size._replace(changes=step.changes)
        samples = await self._busy(size) if step.changes else []
        memory = {name: resident_mib(process) for name, process in self._processes.items()}
        memory[ETCD] += self._east.etcd_files_mib()
        return samples + [Sample(name, MEMORY, size, mib) for name, mib in memory.items()]

    async def at_rest(self, peers: int) -> list[Sample]:
        """Joins the peers, and measures CPU. Call it first: status writes follow every record."""
        await self._mesh.grow_to(peers)
        await until_quiet(self._processes[DAEMON], longest=3)
        return await self._cpu(Size(0, 0, joined_peers=peers), asyncio.sleep(_SECONDS))

    async def _busy(self, size: Size) -> list[Sample]:
        async def change(source: Source) -> None:
            self.imported.expect(source.replace_backend()[0])
            await self._writer.write(source)

        sources = rotation(self._own)
        return await self._cpu(
            size, churn(self.imported, None, sources, change, size.changes, _SECONDS)
        )

    async def _cpu(self, size: Size, work: Awaitable[object]) -> list[Sample]:
        before = {name: cpu_seconds(each.pid) for name, each in self._processes.items()}
        await work
        return [
            Sample(name, CPU, size, 1000 * (cpu_seconds(each.pid) - before[name]) / _SECONDS)
            for name, each in self._processes.items()
        ]

    async def _add_backends(self, backends: int) -> None:
        async def add(source: Source) -> None:
            source.addresses += new_addresses(backends - len(source.addresses))
            address, record = source.replace_backend()
            self.imported.expect(address)
            await (self._writer.write(source) if source in self._own else source.put(record))

        sources = [*self._remote, *self._own]
        await for_each((each for each in sources if len(each.addresses) < backends), add)

    async def _add_remote_exports(self, step: Step) -> None:
        """Shares the new names out among the peers."""
        names = [f"remote-{number}" for number in range(len(self._remote), step.remote_exports)]
        for number, peer in enumerate(each.records for each in self._mesh.peers):
            own = names[number :: step.peers]
            derived = [derived_name(NAMESPACE, name) for name in own]
            for source in await publish(peer, derived, step.backends):
                self.imported.expect(source.addresses[0])
                self._remote.append(source)
            await peer.put_many((peer.export_record(NAMESPACE, name) for name in own), EXPORTS)

    async def _add_own_exports(self, step: Step) -> None:
        east = FakePeer(self._east.identity.name, self._east.etcd)  # only to name the slices
        names = [f"own-{number}" for number in range(len(self._own), step.own_exports)]
        new = [Source(east, name, new_addresses(step.backends)) for name in names]
        for source in new:
            self.imported.expect(source.addresses[0])
        await self._east.export(names)
        await self._writer.write_all(new)
        self._own += new


@asynccontextmanager
async def growing_cluster(directory: Path) -> AsyncIterator[GrowingCluster]:
    async with (
        joined_cluster(directory / "east", new_identity("east", 1, free_port())) as east,
        east.exporter() as exporter,
        east.daemon() as daemon,
        DnsServer(directory / "dns.log", kubeconfig=east.local.plane.kubeconfig) as server,
        played_mesh(directory, east) as mesh,
    ):
        processes = {DAEMON: daemon, EXPORTER: exporter, ETCD: east.etcd.process, DNS: server}
        await together(*(each.wait_until_ready() for each in (exporter, daemon, server)))
        yield GrowingCluster(east, mesh, processes)
