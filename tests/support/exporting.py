"""An exporting cluster for tests: one namespace of Services, a mesh etcd, and exporters."""

import itertools
import json

from lab.clients import objects
from lab.clients.slices import MANAGER_LABEL, SERVICE_LABEL
from lab.servers.daemons import Exporter
from lab.servers.peer_files import peer_file
from tests.support.forks import client as forks
from tests.support.waits import eventually

CONFIG = "cilium/cluster-config/east"
HEARTBEAT = "cilium/.heartbeat"
MARKERS = "cilium/synced/east/"
SERVICES = "cilium/state/services/v1/east/"
SLICES = "cilium/state/endpointslices/v1/east/"
EXPORTS = "cilium/state/serviceexports/v1/east/"
TAKES_PART = "clustermesh.cilium.io/global"

_numbers = itertools.count()


def endpoint_slice(namespace, service, name, addresses, manager="tests"):
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {SERVICE_LABEL: service, MANAGER_LABEL: manager},
        },
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]} for address in addresses],
        "ports": [{"name": "http", "port": 8080}],
    }


class Source:
    """Its exporters see only namespaces that opt in, since other tests share the apiserver."""

    def __init__(self, scene, plane, namespace, etcd):
        self.scene = scene
        self.plane = plane
        self.api = plane.api
        self.namespace = namespace
        self.etcd = etcd

    @classmethod
    async def start(cls, scene, plane, **etcd_options):
        etcd = await scene.mesh_etcd(heartbeat=False, **etcd_options)
        source = cls(scene, plane, await scene.namespace(plane), etcd)
        await source.take_part("true")
        return source

    async def take_part(self, value):
        await self.api.patch(
            self.namespace.object, {"metadata": {"annotations": {TAKES_PART: value}}}
        )

    async def exporter(
        self, *flags, role="admin", kubeconfig=None, port=None, wait="published", env=()
    ):
        stem = self.scene.directory / f"exporter-{next(_numbers)}"
        config = stem.with_suffix(".yaml")
        endpoint = f"https://127.0.0.1:{port or self.etcd.port}"
        config.write_text(peer_file([endpoint], self.etcd.identity(role)))
        exporter = Exporter(
            stem.with_suffix(".log"),
            cluster="east",
            cluster_id=7,
            kubeconfig=kubeconfig or self.plane.kubeconfig,
            etcd_config=config,
            flags=["--clustermesh-default-global-namespace=false", "--log-level=debug", *flags],
        )
        exporter.spawn = forks.spawn
        exporter.env.update(env)
        await self.scene.follow(exporter)
        await exporter.wait_for_log(wait)
        return exporter

    async def service(self, name, addresses, **options):
        await self.slice(name, f"{name}-a", addresses)
        return await self.api.apply(objects.global_service(self.namespace.name, name, **options))

    async def slice(self, service, name, addresses, **options):
        return await self.api.apply(
            endpoint_slice(self.namespace.name, service, name, addresses, **options)
        )

    def key(self, name, prefix=SERVICES):
        return f"{prefix}{self.namespace.name}/{name}"

    async def backends(self, service):
        value = await self.etcd.admin.get(self.key(service))
        return value and sorted(json.loads(value)["backends"])

    async def wait_for(self, service, addresses):
        """`addresses` is None for no record."""
        __tracebackhide__ = True
        await eventually(lambda: self.backends(service), addresses)

    async def entries(self):
        """All of Cilium's keys but the heartbeat."""
        entries = await self.etcd.admin.entries("cilium/")
        return {kv.key.decode(): kv for kv in entries if kv.key.decode() != HEARTBEAT}

    async def revisions(self):
        return {key: kv.mod_revision for key, kv in (await self.entries()).items()}
