"""Plays the other clusters of a joined mesh in the benchmark's own process.

Each has a CA, a real listener, and the daemon's own reader of the real cluster. Their records share
one etcd, whose one heartbeat a minute reaches each reader as that of its own peer would.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import structlog

from bench.progress import say
from bench.scenarios.mesh.cluster import Identity, JoinedCluster, new_identity
from clustermesh.formats.member import Member, PeerView, encode_member, member_key
from clustermesh.listener.server import Listener
from clustermesh.peers.authority import fingerprint
from clustermesh.peers.etcd_config import EtcdConfig
from clustermesh.peers.source import PeerList
from clustermesh.read.mesh import Mesh
from daemon.local.mesh.peer import MUTUAL, PEERS
from lab.host.ports import LOOPBACK, free_port
from lab.servers.member import OwnEtcd
from lab.servers.peer import FakePeer, keep_beating
from lab.waiting import task_group, until

_HEARTBEAT_TIMEOUT = 120
# Each reader checks its connection this often. Real ones do not all do so at the same moment.
_CHECK_PERIOD = 3
_PODS = 6  # two replicas each of the daemon, the exporter and the DNS server


class _OnePeer(NamedTuple):
    """A `PeerSource` that lists one joined peer."""

    name: str
    config: EtcdConfig
    location: str = "the benchmark"

    def list_peers(self) -> PeerList:
        names = frozenset([self.name])
        return PeerList({self.name: self.config}, complete=True, names=names, members=names)


class PlayedPeer:
    """One played cluster. `records` writes what it publishes, and `reader` reads `real`."""

    def __init__(self, number: int, etcd: OwnEtcd, real: Identity) -> None:
        name, cluster_id = f"peer-{number}", real.cluster_id + 1 + number
        self.identity = new_identity(name, cluster_id, free_port())
        self.records = FakePeer(name, etcd, cluster_id=cluster_id, exports=True)
        own = self.identity.certificate()
        self.listener = Listener(etcd.socket, lambda: own)
        self.listener.set_peers({real.name: [real.authority.certificate]})
        self.listener.set_serving(True)
        self.reader = Mesh(
            _OnePeer(real.name, self.identity.reading(real)),
            lambda _: False,
            cache_ttl=0,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            exports=True,
        )

    @property
    def has_read_all(self) -> bool:
        views = [*self.reader.views.values(), *self.reader.export_views.values()]
        return bool(views) and not any(view.problem for view in views)

    def member_record(self, views: dict[str, PeerView]) -> bytes:
        own = self.identity
        others = {name: view for name, view in views.items() if name != own.name}
        pods = tuple(f"10.64.{own.cluster_id}.{pod + 1}" for pod in range(_PODS))
        return encode_member(Member(version("clustermesh-sync"), (own.endpoint,), others, pods))


class PlayedMesh:
    """The played clusters that `real` is joined with."""

    def __init__(
        self,
        real: JoinedCluster,
        etcd: OwnEtcd,
        start: Callable[[Coroutine[None, None, None]], None],
    ) -> None:
        self.peers: list[PlayedPeer] = []
        self._real = real
        self._etcd = etcd
        self._start = start

    async def grow_to(self, size: int) -> None:
        """Joins more peers, and waits until they and the real cluster read each other."""
        real = self._real.identity
        new = [PlayedPeer(number, self._etcd, real) for number in range(len(self.peers), size)]
        if not new:
            return
        say(f"joining {len(new)} peers")
        self.peers += new
        views = {
            each.name: PeerView("ready", (fingerprint(each.authority.certificate),), "reachable")
            for each in (real, *(peer.identity for peer in self.peers))
        }
        await self._etcd.admin.put_many(
            {member_key(peer.identity.name): peer.member_record(views) for peer in self.peers}
        )
        for peer in new:
            self._start(peer.listener.run(LOOPBACK, peer.identity.port))
            await peer.records.publish()
            await self._real.api.create(peer.identity.as_peer())
        await until(self._all_are_mutual, "the daemon to read every peer", 180, period=1)
        for peer in new:
            self._start(peer.reader.run(_unsupervised))
            await asyncio.sleep(_CHECK_PERIOD / len(new))
        await until(self.all_have_read, "every peer to read the exporter", 180, period=0.5)

    def all_have_read(self) -> bool:
        return all(peer.has_read_all for peer in self.peers)

    async def _all_are_mutual(self) -> bool:
        peers = await self._real.api.items(PEERS.group_version, "Peer")
        conditions = (each for p in peers for each in p.get("status", {}).get("conditions", ()))
        return sum((c["type"], c["status"]) == (MUTUAL, "True") for c in conditions) == len(peers)


@asynccontextmanager
async def played_mesh(directory: Path, real: JoinedCluster) -> AsyncIterator[PlayedMesh]:
    """Starts the played clusters' etcd. They come with `grow_to`, and end with the block."""
    # The listeners and readers would otherwise log each step among the benchmark's tables.
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    tasks: list[asyncio.Task[None]] = []
    async with OwnEtcd(directory / "played-etcd.log") as etcd, task_group() as group:
        tasks.append(group.create_task(keep_beating(etcd)))
        # Readers in one process would check in batches, and so make the exporter look cheaper.
        with patch("clustermesh.etcd.connection._PROBE_TICK", 0.001):
            yield PlayedMesh(real, etcd, lambda job: tasks.append(group.create_task(job)))
        for task in tasks:
            task.cancel()


async def _unsupervised(_name: str, part: Callable[[], Awaitable[None]]) -> None:
    await part()
