"""What the fixtures hand out. A wider-scoped fixture can build the same from these classes."""

import itertools
import uuid
from contextlib import AsyncExitStack

from lab.clients import objects
from lab.clients.slices import SLICES, SliceWatcher, addresses_in, mesh_slices
from lab.servers.control_plane import ControlPlane
from lab.servers.daemons import Daemon
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import FakePeer, keep_beating
from lab.servers.peer_files import ConfigDirectory
from lab.servers.relay import Relay
from lab.waiting import background
from tests.support.forks import client as forks
from tests.support.waits import eventually

# Every daemon that runs now, so that a failing test can show their logs.
live_daemons = []


class Namespace:
    """A new namespace within `async with`. It is emptied afterwards, not deleted: without a
    controller manager it would stay terminating, with everything in it.
    """

    def __init__(self, plane, name=None):
        self.api = plane.api
        self.name = name or f"test-{uuid.uuid4().hex[:8]}"

    async def __aenter__(self):
        self.object = await self.api.apply(objects.namespace(self.name))
        return self

    async def __aexit__(self, *_):
        for kind in (("v1", "Service"), ("v1", "Pod"), ("v1", "Endpoints"), SLICES):
            for item in await self.api.items(*kind, self.name):
                if item["metadata"].get("finalizers"):
                    await self.api.patch(item, {"metadata": {"finalizers": None}})
                await self.api.delete(item)

    async def service(self, name, **options):
        """Creates a global Service; the options are those of `objects.global_service`."""
        return await self.api.create(objects.global_service(self.name, name, **options))

    async def slices(self, service="", cluster=""):
        return await mesh_slices(self.api, self.name, service, cluster)

    async def addresses(self, service="", cluster=""):
        return addresses_in(await self.slices(service, cluster))

    async def wait_for(self, service, addresses, cluster="", timeout=60):
        """Waits until the service has just these imported addresses, once each."""
        __tracebackhide__ = True
        wanted = sorted(addresses)
        await eventually(lambda: self.addresses(service, cluster), wanted, timeout=timeout)


class Scene(AsyncExitStack):
    """Starts servers, and ends them in reverse order when its `async with` does."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.config = ConfigDirectory(directory / "clustermesh")
        self._numbers = itertools.count(1)
        self._cluster_ids = itertools.count(7)

    async def control_plane(self, **options):
        plane = ControlPlane(self._path("kubernetes"), in_memory=True, **options)
        return await self.enter_async_context(plane)

    async def namespace(self, plane, name=None):
        return await self.enter_async_context(Namespace(plane, name))

    async def watcher(self, namespace):
        return await self.enter_async_context(SliceWatcher(namespace.api, namespace.name))

    async def relay(self, port):
        return await self.enter_async_context(Relay(port))

    async def mesh_etcd(self, cluster="east", *, heartbeat=True, **options):
        """An empty mesh etcd; `size=3` gives three members. The first beat is after a minute."""
        etcd = MeshEtcd(self._path(cluster), cluster, in_memory=True, **options)
        await self.enter_async_context(etcd)
        if heartbeat:
            await self.enter_async_context(background(keep_beating(etcd)))
        return etcd

    async def peer(
        self, name="east", *, etcd=None, relay=False, publish=True, configure=True, **options
    ):
        """A FakePeer, on an etcd of its own unless given one, published and in `config`."""
        etcd = etcd or await self.mesh_etcd("local" if options.get("cached") else name)
        options.setdefault("cluster_id", next(self._cluster_ids))
        if relay is True:
            relay = await self.relay(etcd.port)
        peer = FakePeer(name, etcd, relay=relay or None, **options)
        if publish:
            await peer.publish()
        if configure:
            peer.configure(self.config)
        return peer

    async def daemon(
        self, *flags, kubeconfig, config=None, lease_namespace=None, ready=True, **options
    ):
        """Starts `clustermesh-sync run`. It takes part in an election if given a namespace."""
        election = (
            f"--lease-namespace={lease_namespace}" if lease_namespace else "--no-leader-election"
        )
        daemon = Daemon(
            self._path("daemon").with_suffix(".log"),
            config=(config or self.config).path,
            kubeconfig=kubeconfig,
            flags=["--log-level=debug", election, *flags],
            **options,
        )
        daemon.spawn = forks.spawn
        await self.follow(daemon)
        if ready:
            await daemon.wait_until_ready()
        return daemon

    async def follow(self, process):
        """Starts any `lab.host.process.Process`, and shows its log if a test fails."""
        await self.enter_async_context(process)
        live_daemons.append(process)
        self.callback(live_daemons.remove, process)
        return process

    def _path(self, stem):
        return self.directory / f"{stem}-{next(self._numbers)}"
