"""One cluster with a real node, and what a user or a test can do in it."""

import json
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

from lab.clients.api import Json
from lab.clusters import demo
from lab.errors import LabError
from lab.host import tools
from lab.host.ports import Host, free_port
from lab.host.process import Process, output_of
from lab.nodes import addons, settings, stream
from lab.nodes.machine import CHART, require_visible
from lab.nodes.network import load_balancer_range, node_address, pod_range
from lab.nodes.node import Node
from lab.nodes.workloads import container_status
from lab.servers.control_plane import ControlPlane
from lab.servers.etcd import MeshEtcd
from lab.waiting import together

# Where the chart is installed.
NAMESPACE, RELEASE = "kube-system", "clustermesh-sync"
ADMIN_SECRET = "mesh-etcd"

_CTR = ("ctr", "--namespace=k8s.io")
_TIMEOUT = 180


class Cluster:
    """A cluster with one real node.

    The control plane and CoreDNS are processes in the node's network, not Pods. So is `etcd`, which
    runs only under `running_nodes`. `api`, `kubeconfig` and `etcd.admin` work from the machine,
    through its loopback.
    """

    def __init__(self, identity: demo.Cluster, node: Node, *, in_memory: bool = False) -> None:
        self.identity = identity
        self.name = identity.name
        self.node = node
        self.address = node_address(identity)
        host = Host(self.address, "0.0.0.0", ("nsenter", f"--net={node.network}"))
        self.plane = ControlPlane(node.directory, controllers=["*"], in_memory=in_memory, host=host)
        self.etcd = MeshEtcd(node.directory / "mesh", self.name, in_memory=in_memory, host=host)
        # The mesh etcd, as Pods reach it.
        self.etcd_url = f"https://{self.address}:{self.etcd.port}"
        self.api = self.plane.api
        self.kubeconfig = self.plane.kubeconfig
        # On the machine's loopback, over TCP.
        self.dns_port = free_port()
        self._env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(node.directory)}
        self._corefile = node.directory / "Corefile"
        self._servers: dict[str, Process] = {}

    async def start(self, stack: AsyncExitStack, proxy_mode: str) -> None:
        """Starts the cluster's servers, which stop when `stack` closes. It loads no images."""
        node, plane = self.node, self.plane

        async def run(process: Process) -> Process:
            self._servers[process.name] = await stack.enter_async_context(process)
            return process

        ports = [*map(str, (plane.port, plane.etcd.port, self.etcd.port)), f"{self.dns_port}:53"]
        argv = [sys.executable, "-m", "lab.nodes.gateway", node.network, *ports]
        gateway = await run(Process("gateway", argv, node.directory / "gateway.log"))
        containerd = await run(settings.containerd(node, self.identity))
        await gateway.until(lambda: "listening" in gateway.output(), "it listened")
        await stack.enter_async_context(plane)
        await containerd.until(lambda: "successfully booted" in containerd.output(), "it booted")
        kubelet = await run(
            await settings.kubelet(node, self.identity, self.kubeconfig, plane.admin)
        )
        await run(await settings.scheduler(node, self.kubeconfig))
        await self.configure_dns(addons.COREFILE)
        addons.write_corefile(self._corefile, addons.COREFILE, self.kubeconfig)
        await run(node.process(await tools.program("coredns"), f"-conf={self._corefile}"))
        await kubelet.until(self._takes_pods, "the node was ready", _TIMEOUT)
        (registered,) = await self.api.items("v1", "Node")
        await self.api.patch(registered, {"spec": {"podCIDR": pod_range(self.identity)}})
        await run(await settings.kube_proxy(node, self.identity, self.kubeconfig, proxy_mode))

    async def run_addons(self) -> None:
        """Serves LoadBalancer Services and CoreDNS's ConfigMap, until it is cancelled."""
        await together(
            addons.assign_load_balancers(self.api, load_balancer_range(self.identity)),
            addons.follow_dns_config(self.api, self._corefile, self.kubeconfig),
        )

    async def configure_dns(self, corefile: str) -> None:
        await self.api.apply(addons.DNS_CONFIG | {"data": {"Corefile": corefile}})

    def processes(self) -> list[Process]:
        plane = self.plane
        control = filter(None, [*plane.etcd.members, plane.apiserver, plane.controller_manager])
        return [self.node.holder, *control, *self.etcd.members, *self._servers.values()]

    async def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Runs kubectl, and returns its output. A failure raises LabError."""
        program = await tools.program("kubectl")
        return await output_of(program, *arguments, stdin=stdin, env=self._env)

    async def helm(self, *arguments: str | Path, stdin: str = "") -> str:
        return await output_of(await tools.program("helm"), *arguments, stdin=stdin, env=self._env)

    async def install(self, *values: Json, chart: Path = CHART, wait: bool = True) -> str:
        """Installs or upgrades the chart with the exporter, and returns Helm's notes.

        `values` override the lab's default values. Values from earlier calls are not kept.
        """
        etcd = {"endpoints": [self.etcd_url], "secretName": ADMIN_SECRET}
        exporter = {"enabled": True, "clusterID": self.identity.id, "etcd": etcd}
        documents = ({"clusterName": self.name, "exporter": exporter}, *values)
        file = self.node.directory / "values.yaml"
        file.write_text("\n---\n".join(json.dumps(document) for document in documents))
        options = ["--install", "--reset-values", f"--namespace={NAMESPACE}", f"--values={file}"]
        notes = await self.helm("upgrade", RELEASE, chart, *options)
        if wait:
            await self.rolled_out(NAMESPACE)
        return notes

    async def change_values(self, values: Json) -> None:
        """Upgrades the release with these values beside its present ones, and waits for that."""
        options = ["--reuse-values", f"--namespace={NAMESPACE}", "--values=-"]
        await self.helm("upgrade", RELEASE, CHART, *options, stdin=json.dumps(values))
        await self.rolled_out(NAMESPACE)

    async def rolled_out(self, namespace: str, *workloads: str) -> None:
        """Waits for the rollout of workloads like `deployment/web`, or of all in the namespace."""
        await self.kubectl(
            *("rollout", "status", f"--namespace={namespace}", f"--timeout={_TIMEOUT}s"),
            *(workloads or ["deployments,statefulsets"]),
        )

    async def scale(self, namespace: str, workload: str, replicas: int) -> None:
        """Scales a workload, and waits for its rollout. Removed Pods may still be terminating."""
        await self.kubectl("scale", f"--namespace={namespace}", workload, f"--replicas={replicas}")
        await self.rolled_out(namespace, workload)

    async def restart(self, namespace: str, workload: str) -> None:
        await self.kubectl("rollout", "restart", f"--namespace={namespace}", workload)
        await self.rolled_out(namespace, workload)

    async def pods(self, namespace: str, selector: str = "") -> list[Json]:
        return await self.api.items("v1", "Pod", namespace, selector)

    async def signal(self, pod: Json, name: str, container: str = "") -> None:
        """Sends a signal such as `SIGKILL` to the named container, or to the Pod's only one."""
        task = container_status(pod, container)["containerID"].removeprefix("containerd://")
        await self.node.run(*_CTR, "tasks", "kill", f"--signal={name}", task)

    async def load_image(self, archive: Path) -> None:
        """Loads an archive from `docker save` or `images.write_image` into the node."""
        require_visible(archive)
        try:
            await self.node.run(*_CTR, "images", "import", archive.absolute())
        except LabError as error:
            raise LabError(
                f"cannot import {archive}: {str(error).splitlines()[-1]}\n"
                "It must be an archive such as `docker save` writes."
            ) from error

    def requests(
        self,
        host: str,
        port: int = 80,
        *,
        count: int = 10_000,
        period: float = 0.05,
        mode: stream.Mode = "http",
    ) -> AbstractAsyncContextManager[stream.Stream]:
        """Sends requests from a Pod to a name such as `web.shop` while the block runs."""
        return stream.requests(self._env, host, port, count=count, period=period, mode=mode)

    async def _takes_pods(self) -> bool:
        nodes = await self.api.items("v1", "Node")
        return (
            any(not node["spec"].get("taints") for node in nodes)
            and bool(await self.api.items("v1", "ServiceAccount", "default"))
            and bool(await self.api.items("v1", "ConfigMap", "default"))
        )
