"""A cluster for the recovery benchmark: its peers and daemons, with a relay on every link."""

from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

from lab.clients import objects
from lab.clients.slices import SliceWatcher
from lab.servers.control_plane import ControlPlane
from lab.servers.daemons import Daemon
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import FakePeer, keep_beating
from lab.servers.peer_files import ConfigDirectory
from lab.servers.relay import Relay
from lab.waiting import Probe, background, until

NAMESPACE = "recovery"
FIRST, SECOND = "db", "web"  # Services; only the first exists at the start


class Cluster:
    """An importing cluster with its peers and daemons. All that it starts ends with `stack`."""

    def __init__(self, directory: Path, stack: AsyncExitStack) -> None:
        self.plane = ControlPlane(directory / "kubernetes", in_memory=True)
        self.watch = SliceWatcher(self.plane.api)
        self.config = ConfigDirectory(directory / "clustermesh")
        self.peers: list[FakePeer] = []
        self.daemons: list[Daemon] = []  # the leader first
        self.links: dict[str, Relay] = {}  # by peer, and "apiserver"
        self._directory = directory
        self._stack = stack
        self._numbers = count(1)

    async def start(self, *flags: str, peers: int = 1, replicas: int = 1) -> None:
        await self._stack.enter_async_context(self.plane)
        await self.plane.api.create(objects.namespace(NAMESPACE))
        await self.plane.api.create(objects.global_service(NAMESPACE, FIRST))
        await self._stack.enter_async_context(self.watch)
        self.links["apiserver"] = await self.relay(self.plane.port)
        for number in range(1, peers + 1):
            await self._add_peer(f"peer-{number}", number)
        election = f"--lease-namespace={NAMESPACE}" if replicas > 1 else "--no-leader-election"
        for number in range(replicas):
            daemon = Daemon(
                self._directory / f"daemon-{number}.log",
                config=self.config.path,
                kubeconfig=self.plane.kubeconfig_for(port=self.links["apiserver"].port),
                flags=[election, *flags],
            )
            self.daemons.append(await self._stack.enter_async_context(daemon))
            await daemon.wait_until_ready()
            await until(lambda: all(map(self.shown, self.peers)), "the first slices")

    async def relay(self, port: int) -> Relay:
        return await self._stack.enter_async_context(Relay(port))

    def shown(self, peer: FakePeer) -> frozenset[str]:
        """The addresses that this cluster's slices now hold from `peer` for the Service `FIRST`."""
        history = self.watch.history(FIRST, peer.name)
        return history[-1] if history else frozenset()

    async def change(self, peer: FakePeer) -> Probe:
        """Replaces the peer's backend. Returns a check that is true once a slice has it."""
        address = f"10.1.0.{next(self._numbers)}"
        await peer.put(NAMESPACE, FIRST, [address])
        return lambda: address in self.shown(peer)

    async def _add_peer(self, name: str, cluster_id: int) -> None:
        etcd = MeshEtcd(self._directory / name, name, in_memory=True)
        await self._stack.enter_async_context(etcd)
        await self._stack.enter_async_context(background(keep_beating(etcd)))
        self.links[name] = await self.relay(etcd.port)
        peer = FakePeer(name, etcd, cluster_id=cluster_id, relay=self.links[name])
        await peer.publish()
        await self.change(peer)
        peer.configure(self.config)
        self.peers.append(peer)
