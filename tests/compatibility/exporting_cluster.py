"""A cluster that exports `cart` from its own Pods, and whose programs are replaced one by one.

Kubernetes' own controllers run, since they write a selector's slices and collect the slices of a
deleted Service.
"""

import itertools

from kube.mcs import derived_name
from lab.clients import objects
from lab.clients.slices import SERVICE_LABEL
from lab.clusters import demo, multicluster
from lab.servers.daemons import Daemon, Exporter
from lab.servers.peer_files import ConfigDirectory, peer_file
from tests.support.cilium_models import CiliumWatcher
from tests.support.clients import CRDS, Kubectl, install_crd
from tests.support.importing import MCS, Shop

NAMESPACE = "shop"
CART = derived_name(NAMESPACE, "cart")


def ready_at(moment, address):
    """The ready endpoints that kube-proxy has for a cluster IP."""
    service = moment.holder(address)
    return {
        endpoint["addresses"][0]
        for each in moment.slices.values()
        if service and each["metadata"]["labels"].get(SERVICE_LABEL) == service
        for endpoint in each.get("endpoints") or ()
        if endpoint["conditions"].get("ready", True)
    }


class Cluster:
    @classmethod
    async def create(cls, scene, release, name):
        self = cls()
        self.scene, self.name = scene, name
        self.plane = await scene.control_plane(controllers=demo.CONTROLLERS)
        self.api = self.plane.api
        self.config = ConfigDirectory(scene.directory / f"peers-of-{name}")
        self._running, self._numbers = {}, itertools.count(1)
        for directory in ("crds", "files/mcs"):
            await install_crd(self.plane, release.chart / directory)
        await self.api.create(multicluster.RANGE)
        await self.api.create(objects.node("node"))
        self.shop = Shop(await scene.namespace(self.plane, NAMESPACE))
        return self

    async def export_cart(self):
        await multicluster.export(self.api, NAMESPACE, "cart")

    async def add_pod(self, address):
        name = f"cart-{next(self._numbers)}"
        pod = objects.pod(NAMESPACE, name, [address], labels={"app": "cart"}, node="node")
        return await self.api.apply(pod)

    async def address_of(self, name):
        (address,) = (await self.shop.ready(name))["spec"]["ips"]
        return address

    async def watch(self):
        return await self.scene.enter_async_context(CiliumWatcher(self.api, NAMESPACE))

    async def upgrade_crds(self):
        await Kubectl(self.plane)("apply", "--server-side", "--force-conflicts", "-f", CRDS)

    async def roll_daemon(self, installation):
        daemon = Daemon(
            self._log("daemon"),
            config=self.config.path,
            kubeconfig=self.plane.kubeconfig,
            cluster=self.name,
            flags=[MCS, "--lease-namespace=default", "--clusterset-service-cidr=clusterset"],
        )
        await self._roll(installation.runs(daemon))
        await daemon.wait_for_log("leading")

    async def roll_exporter(self, installation, etcd):
        config = self.scene.directory / f"etcd-of-{self.name}.yaml"
        config.write_text(peer_file(etcd.endpoints, etcd.identity("admin")))
        exporter = Exporter(
            self._log("exporter"),
            cluster=self.name,
            cluster_id=1,
            kubeconfig=self.plane.kubeconfig,
            etcd_config=config,
            flags=[MCS],
        )
        await self._roll(installation.runs(exporter))
        await exporter.wait_for_log("published")

    async def _roll(self, process):
        """Like a Deployment, it stops the old process once the new one is ready."""
        await self.scene.follow(process)
        await process.wait_until_ready()
        if old := self._running.get(type(process)):
            assert await old.stop(grace=60) == 0
        self._running[type(process)] = process

    def _log(self, program):
        return self.scene.directory / f"{self.name}-{program}-{next(self._numbers)}.log"
