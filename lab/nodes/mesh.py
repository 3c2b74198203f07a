"""Clusters with real nodes, and the two ways to make a mesh of them. It needs root.

async with bare_nodes(directory, {"east": "iptables", "west": "nftables"}) as mesh:
    await mesh.join()
    east, west = mesh.clusters.values()
    await mesh.deploy("shop", "web", {"west": 2})
    async with east.requests("web.shop") as stream:
        await west.restart("shop", "deployment/web-west")
    assert stream.counts["west"] and not stream.failures
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from kube.mcs import IMPORT_NAME_LABEL
from lab.clients import objects
from lab.clients.api import Json
from lab.clients.slices import SERVICE_LABEL, SLICES
from lab.clusters import demo, multicluster
from lab.host import tools
from lab.host.files import scratch_directory
from lab.host.process import Process, output_of
from lab.nodes import addons, images, machine, network, workloads
from lab.nodes.cluster import ADMIN_SECRET, NAMESPACE, Cluster
from lab.nodes.node import running_node
from lab.servers.etcd import MeshEtcd
from lab.servers.kubeconfig import merge_kubeconfigs
from lab.servers.peer_files import ConfigDirectory
from lab.waiting import background, together, until

# All of the lab's clusters, each with kube-proxy's mode.
PROXY_MODES = {"east": "iptables", "west": "nftables", "north": "iptables"}

_PEERS_MOUNT = Path("/var/lib/cilium/clustermesh")


class NodeMesh:
    """The running clusters with nodes. `kubeconfig` has a context for each, by its name."""

    def __init__(self, clusters: dict[str, Cluster], kubeconfig: Path) -> None:
        self.clusters = clusters
        self.kubeconfig = kubeconfig
        # Whether it is left to the user to install anything.
        self.bare = True
        # Each cluster whose links to etcd are cut, and whether silently.
        self.cut_off: dict[str, bool] = {}
        self.pods_cut_off: set[str] = set()

    def processes(self) -> list[Process]:
        return [process for cluster in self.clusters.values() for process in cluster.processes()]

    async def join(self) -> str:
        """Joins all the clusters with `clustermesh-sync join`, and returns what that printed."""
        self.bare = False
        helm = await tools.program("helm")
        env = {
            "PATH": os.pathsep.join([str(helm.parent), os.defpath]),
            "HOME": str(self.kubeconfig.parent),
        }
        arguments = join_arguments(self.kubeconfig, self.clusters)
        return await output_of(sys.executable, "-m", "daemon", *arguments, "--yes", env=env)

    async def deploy(
        self, namespace: str, service: str, replicas: Mapping[str, int], *, headless: bool = False
    ) -> None:
        """Creates a global Service in every cluster, and its Pods in the clusters in `replicas`.

        Returns once every cluster's slices have all the Pods. A headless Service has a StatefulSet.
        """
        definition = objects.global_service(
            namespace, service, headless=headless, selector={"app": service}
        )
        for name, cluster in self.clusters.items():
            await cluster.api.apply(objects.namespace(namespace))
            await cluster.api.apply(definition)
            if name in replicas:
                pods = workloads.backends(
                    namespace, service, name, replicas[name], stateful=headless
                )
                await cluster.api.apply(pods)
        await self.wait_for_endpoints(namespace, service, sum(replicas.values()))

    async def export(
        self, namespace: str, service: str, replicas: Mapping[str, int], *, headless: bool = False
    ) -> None:
        """Runs and exports a Service in the named clusters. The others get only its namespace.

        The clusters must be joined, or the chart must have `multicluster.VALUES`.
        """
        for name, cluster in self.clusters.items():
            await cluster.api.apply(objects.namespace(namespace))
            if name in replicas:
                await cluster.api.apply(
                    workloads.backends(namespace, service, name, replicas[name], stateful=headless)
                )
                await multicluster.export(cluster.api, namespace, service, headless=headless)
        await self.wait_for_import(namespace, service, sum(replicas.values()))

    async def wait_for_endpoints(self, namespace: str, service: str, count: int) -> None:
        """Waits until the Service has exactly `count` endpoints in each cluster, all ready."""
        await self._wait_for_slices(namespace, SERVICE_LABEL, service, count)

    async def wait_for_import(self, namespace: str, name: str, count: int) -> None:
        """Waits until the import has exactly `count` endpoints in each cluster, all ready."""
        await self._wait_for_slices(namespace, IMPORT_NAME_LABEL, name, count)

    async def _wait_for_slices(self, namespace: str, label: str, name: str, count: int) -> None:
        async def arrived() -> bool:
            for cluster in self.clusters.values():
                slices = await cluster.api.items(*SLICES, namespace, f"{label}={name}")
                ready = [e["conditions"]["ready"] for s in slices for e in s["endpoints"] or ()]
                if ready != [True] * count:
                    return False
            return True

        what = f"{count} endpoints of {namespace}/{name} in every cluster"
        await until(arrived, what, timeout=180, period=0.25)

    async def wait_for_answers(
        self, client: str, host: str, port: int = 80, clusters: Iterable[str] = ()
    ) -> None:
        """Sends requests from a Pod in `client` until each of `clusters` (default: all) answers."""
        wanted = set(clusters or self.clusters)
        async with self.clusters[client].requests(host, port) as stream:
            what = f"{', '.join(sorted(wanted))} to answer {client} at {host}"
            await until(lambda: wanted <= stream.counts.keys(), what, timeout=120)

    async def load_image(self, archive: Path) -> None:
        await together(*(cluster.load_image(archive) for cluster in self.clusters.values()))

    async def cut(self, cluster: str, *, silently: bool = False) -> None:
        """Stops a cluster and its peers from reading each other. Requests between Pods flow on."""
        self.cut_off[cluster] = silently
        await self._apply_cuts()

    async def cut_pods(self, cluster: str) -> None:
        """Silently drops the Pods' traffic between a cluster and its peers, but not etcd's."""
        self.pods_cut_off.add(cluster)
        await self._apply_cuts()

    async def heal(self, cluster: str) -> None:
        self.cut_off.pop(cluster, None)
        self.pods_cut_off.discard(cluster)
        await self._apply_cuts()

    async def _apply_cuts(self) -> None:
        async def apply(own: Cluster) -> None:
            peers = [each.identity for each in self.clusters.values() if each is not own]
            readers = {
                peer: self.cut_off[end]
                for peer in peers
                for end in (peer.name, own.name)
                if end in self.cut_off
            }
            clients = [peer for peer in peers if self.pods_cut_off & {peer.name, own.name}]
            await network.refuse(own.node, own.identity, own.etcd.port, readers, clients)

        await together(*map(apply, self.clusters.values()))


def join_arguments(kubeconfig: Path, contexts: Iterable[str]) -> list[str]:
    """The arguments with which `clustermesh-sync` joins these clusters of a lab."""
    return [
        *("join", "--kubeconfig", str(kubeconfig)),
        *(word for context in contexts for word in ("--context", context)),
        *("--image", images.DAEMON_ALIAS, "--etcd-image", images.ETCD),
    ]


@asynccontextmanager
async def bare_nodes(
    directory: Path, proxy_modes: Mapping[str, str], *, in_memory: bool = False
) -> AsyncIterator[NodeMesh]:
    """Starts clusters that have the lab's images and its client Pod, and nothing of the mesh.

    `proxy_modes` names the clusters, from `demo.CLUSTERS`, each with kube-proxy's mode.
    """
    await machine.require_support()
    machine.require_visible(directory, tools.cache_directory())
    programs = await machine.fetch_programs()
    etcd = await MeshEtcd.program()
    identities = [demo.CLUSTERS[name] for name in proxy_modes]
    async with AsyncExitStack() as stack:
        switch = await stack.enter_async_context(network.running_switch(directory, programs))
        clusters = {}
        for own in identities:
            node = await stack.enter_async_context(
                running_node(f"{own.name}-node", directory / own.name, programs)
            )
            await network.connect(switch, node, own, [peer for peer in identities if peer != own])
            clusters[own.name] = Cluster(own, node, in_memory=in_memory)
        with scratch_directory() as scratch:
            await together(
                asyncio.to_thread(
                    images.busybox_image, scratch / "busybox", programs.path("busybox")
                ),
                asyncio.to_thread(images.daemon_image, scratch / "daemon"),
                asyncio.to_thread(images.etcd_image, scratch / "etcd", etcd),
                *(clusters[name].start(stack, mode) for name, mode in proxy_modes.items()),
            )
            files = {name: cluster.kubeconfig for name, cluster in clusters.items()}
            mesh = NodeMesh(clusters, merge_kubeconfigs(directory / "kubeconfig", files))
            await together(*map(mesh.load_image, scratch.iterdir()))
        for cluster in clusters.values():
            await stack.enter_async_context(background(cluster.run_addons()))
        await together(*map(_start_client, clusters.values()))
        yield mesh


@asynccontextmanager
async def running_nodes(
    directory: Path, proxy_modes: Mapping[str, str], *, in_memory: bool = False
) -> AsyncIterator[NodeMesh]:
    """Starts clusters that are set up without `join`, and yields once the chart's Pods are ready.

    Each has an etcd outside it, and reads its peers from a Secret like Cilium's.
    """
    async with (
        bare_nodes(directory, proxy_modes, in_memory=in_memory) as mesh,
        AsyncExitStack() as stack,
    ):

        async def equip(cluster: Cluster) -> None:
            await stack.enter_async_context(cluster.etcd)
            zone = multicluster.forwarding_block(multicluster.DNS_ADDRESS)
            await cluster.configure_dns(addons.COREFILE + zone)
            for item in (*_secrets(cluster, mesh.clusters), multicluster.RANGE):
                await cluster.api.apply(item)
            await cluster.install()

        mesh.bare = False
        await together(*map(equip, mesh.clusters.values()))
        yield mesh


async def _start_client(cluster: Cluster) -> None:
    await cluster.api.apply(workloads.client())
    client = (f"--namespace={workloads.CLIENT_NAMESPACE}", f"pod/{workloads.CLIENT}")
    await cluster.kubectl("wait", "--for=condition=Ready", "--timeout=180s", *client)


def _secrets(cluster: Cluster, clusters: Mapping[str, Cluster]) -> list[Json]:
    """Builds two Secrets: the peers' config files, and the exporter's etcd certificate."""
    peers = ConfigDirectory(cluster.node.directory / "clustermesh", mount=_PEERS_MOUNT)
    for peer in clusters.values():
        if peer is not cluster:
            peers.add(peer.name, [peer.etcd_url], peer.etcd.identity("remote"))
    admin = cluster.etcd.identity("admin")
    secrets = {
        "cilium-clustermesh": {file.name: file for file in peers.path.iterdir()},
        ADMIN_SECRET: {"ca.crt": admin.ca, "tls.crt": admin.cert, "tls.key": admin.key},
    }
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": NAMESPACE, "name": name},
            "stringData": {key: file.read_text() for key, file in files.items()},
        }
        for name, files in secrets.items()
    ]
