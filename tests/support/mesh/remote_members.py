"""Joined peers whose records a test writes itself: each is a real listener before a real etcd.

home = await Home.create(scene, plane)     # this cluster, "here", with a CA and no exporter
west = await home.remote("west", 2)
await home.apply(west)                     # its Peer
daemon = await home.daemon()
"""

from base64 import b64encode
from datetime import timedelta

from structlog.testing import capture_logs

from clustermesh.formats.member import Member, encode_member, member_key
from clustermesh.listener.server import Listener
from clustermesh.peers.authority import issue, new_authority
from lab.host.ports import LOOPBACK, free_port
from lab.servers.member import OwnEtcd
from lab.servers.peer import FakePeer
from lab.waiting import background
from tests.support.mesh.joined import IDENTITY, SECRET
from tests.support.waits import eventually

DAY = timedelta(days=1)
PEER = {"apiVersion": "clustermesh-sync.dev/v1alpha1", "kind": "Peer"}


class Remote(FakePeer):
    """Its listener presents `certificate`, and starts by trusting the CA `trusted`."""

    def __init__(self, name, cluster_id, etcd, trusted, **options):
        super().__init__(name, etcd, cluster_id=cluster_id, **options)
        self.authority = new_authority(name, DAY)
        self.certificate = issue(self.authority, name, DAY)
        self.port = free_port()
        self.endpoint = f"{LOOPBACK}:{self.port}"
        self.listener = Listener(etcd.socket, lambda: self.certificate)
        self.listener.set_peers({"here": [trusted]})
        self.listener.set_serving(True)

    @property
    def connections(self):
        return self.listener.stats.connections["here"]

    async def start(self, scene):
        await scene.enter_async_context(background(self.listener.run(LOOPBACK, self.port)))
        await self.listener.listening.wait()
        await self.publish()
        return self

    async def put_member(self, **fields):
        await self.etcd.admin.put(member_key(self.name), encode_member(Member(**fields)))


class Home:
    """The cluster under test, whose ID is 1."""

    def __init__(self, scene, plane, namespace, etcd):
        self.scene = scene
        self.plane = plane
        self.api = plane.api
        self.namespace = namespace
        self.authority = new_authority("here", DAY)
        self.flags = "--mesh", f"--lease-namespace={namespace.name}"
        self._etcd = etcd

    @classmethod
    async def create(cls, scene, plane):
        scene.enter_context(capture_logs())  # or the listeners would write into `cli`'s output
        etcd = await scene.enter_async_context(OwnEtcd(scene.directory / "etcd.log"))
        home = cls(scene, plane, await scene.namespace(plane), etcd)
        pem, key = home.authority.certificate_pem, home.authority.key_pem
        secret = {"ca.crt": b64encode(pem).decode(), "ca.key": b64encode(key).decode()}
        identity = {"name": "here", "clusterID": "1", "ca": pem.decode()}
        for kind, name, data in (("Secret", SECRET, secret), ("ConfigMap", IDENTITY, identity)):
            metadata = {"namespace": home.namespace.name, "name": name}
            await home.api.apply(
                {"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data}
            )
        return home

    async def remote(self, name, cluster_id, **options):
        remote = Remote(name, cluster_id, self._etcd, self.authority.certificate, **options)
        return await remote.start(self.scene)

    async def daemon(self, *flags, **options):
        options.setdefault("kubeconfig", self.plane.kubeconfig)
        return await self.scene.daemon(*self.flags, *flags, cluster="here", **options)

    async def apply(self, remote, name="", **changes):
        """Applies the remote's Peer, with changes to its spec. It goes when the scene ends."""
        ca = remote.authority.certificate_pem.decode()
        spec = {"clusterID": remote.cluster_id, "endpoints": [remote.endpoint], "ca": ca}
        peer = named(name or remote.name) | {"spec": spec | changes}
        self.scene.push_async_callback(self.api.delete, peer)
        return await self.api.apply(peer)

    async def status(self, name):
        return (await self.api.get(named(name))).get("status", {})

    async def until(self, name, type_, status, reason):
        """Waits for that condition of the Peer's present spec, and returns its message."""
        __tracebackhide__ = True

        async def probe():
            peer = await self.api.get(named(name))
            listed = peer.get("status", {}).get("conditions", ())
            found = next((each for each in listed if each["type"] == type_), {})
            assert (found.get("status"), found.get("reason")) == (status, reason), peer.get(
                "status"
            )
            assert found["observedGeneration"] == peer["metadata"]["generation"]
            return found["message"]

        return await eventually(probe)


def named(name):
    return PEER | {"metadata": {"name": name}}
