"""A cluster with mesh.enabled, as plain processes on an apiserver that has the chart's CRDs.

    east = await Member.start(scene, plane, "east", 1)   # its Secret, ConfigMap and one exporter
    west = await Member.start(scene, plane, "west", 2)
    await east.add_peer(west)
    await west.add_peer(east)
    daemon = await west.daemon()

Peers are cluster-scoped, so members on one apiserver share one list, as they would from Git. They
share its Services too, so an exporter sees only namespaces with clustermesh.cilium.io/global=true.
"""

import itertools

from lab.host.ports import LOOPBACK, free_port
from lab.servers.member import MeshExporter, OwnEtcd
from tests.support.forks import client as forks
from tests.support.waits import eventually

SECRET, IDENTITY = "clustermesh-sync-ca", "clustermesh-sync-identity"

_numbers = itertools.count()


class Member:
    """`exporters` are its replicas. Peers are told of the first one's `port` alone."""

    def __init__(self, scene, plane, namespace, name, cluster_id):
        self.scene = scene
        self.plane = plane
        self.api = plane.api
        self.namespace = namespace
        self.name = name
        self.cluster_id = cluster_id
        self.port = free_port()
        self.endpoints = [f"{LOOPBACK}:{self.port}"]
        self.exporters = []

    @classmethod
    async def create(cls, scene, plane, name, cluster_id, namespace=None):
        """Makes the chart's empty Secret and ConfigMap, in a new `Namespace` unless given one."""
        member = cls(scene, plane, namespace or await scene.namespace(plane), name, cluster_id)
        for kind, object_name in (("Secret", SECRET), ("ConfigMap", IDENTITY)):
            metadata = {"namespace": member.namespace.name, "name": object_name}
            await plane.api.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata})
        return member

    @classmethod
    async def start(cls, scene, plane, name, cluster_id, *flags, namespace=None):
        """Also starts an exporter with those flags, and waits until it is ready."""
        member = await cls.create(scene, plane, name, cluster_id, namespace)
        await member.exporter(*flags)
        return member

    async def exporter(self, *flags, kubeconfig=None, ready=True, quota_mib=512):
        """Starts one more replica, with its own etcd. With no `endpoints`, it reads the Service."""
        stem = self.scene.directory / f"{self.name}-{next(_numbers)}"
        etcd = OwnEtcd(stem.with_suffix(".etcd.log"), quota_mib)
        exporter = MeshExporter(
            stem.with_suffix(".log"),
            await self.scene.enter_async_context(etcd),
            cluster=self.name,
            cluster_id=self.cluster_id,
            kubeconfig=kubeconfig or self.plane.kubeconfig,
            namespace=self.namespace.name,
            port=0 if self.exporters else self.port,
            flags=[
                "--clustermesh-default-global-namespace=false",
                "--log-level=debug",
                f"--mesh-endpoints={','.join(self.endpoints)}",
                *flags,
            ],
        )
        exporter.spawn = forks.spawn
        self.exporters.append(await self.scene.follow(exporter))
        if ready:
            await exporter.wait_until_ready()
        return exporter

    async def daemon(self, *flags, **options):
        """Starts `run --mesh`, with no election. The options are those of `Scene.daemon`."""
        options.setdefault("kubeconfig", self.plane.kubeconfig)
        own = "--mesh", f"--lease-namespace={self.namespace.name}"
        return await self.scene.daemon(*own, *flags, cluster=self.name, **options)

    async def identity(self):
        """The data of its identity ConfigMap."""
        path = f"/api/v1/namespaces/{self.namespace.name}/configmaps/{IDENTITY}"
        return (await self.api.request("GET", path)).get("data", {})

    async def as_peer(self, **spec):
        """The Peer that describes this cluster, once it has published its CA."""

        async def published():
            return {"ca", "endpoints"} <= (await self.identity()).keys()

        await eventually(published, True)
        data = await self.identity()
        own = {"clusterID": self.cluster_id, "endpoints": data["endpoints"].split(",")}
        return {
            "apiVersion": "clustermesh-sync.dev/v1alpha1",
            "kind": "Peer",
            "metadata": {"name": self.name},
            "spec": own | {"ca": data["ca"]} | spec,
        }

    async def add_peer(self, other, **spec):
        """Applies the Peer of the member `other` here. It is deleted when the scene ends."""
        peer = await self.api.apply(await other.as_peer(**spec))
        self.scene.push_async_callback(self.api.delete, peer)
        return peer
