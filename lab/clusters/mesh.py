"""The demo's three clusters as local processes, joined by links that can be cut."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from kube.mcs import SERVICE_EXPORTS
from lab.clusters import demo, multicluster
from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.servers import commands
from lab.servers.control_plane import ControlPlane
from lab.servers.daemons import Daemon, DnsServer, Exporter
from lab.servers.etcd import MeshEtcd
from lab.servers.peer_files import ConfigDirectory, peer_file
from lab.servers.relay import Relay
from lab.waiting import together, until

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "coredns")
# Only a checkout has the chart. Without its CRDs, the daemon writes no status objects.
_DEFINITIONS = Path(__file__).parents[2] / "helm" / "clustermesh-sync" / "crds"


@dataclass
class Site:
    """Everything that runs for one cluster."""

    cluster: demo.Cluster
    plane: ControlPlane
    etcd: MeshEtcd
    exporter: Exporter
    daemon: Daemon
    clusterset_dns: DnsServer
    coredns: Process
    dns_port: int

    def processes(self) -> list[Process]:
        plane = self.plane
        servers = [*plane.etcd.members, plane.apiserver, plane.controller_manager]
        return [*filter(None, servers), *self.etcd.members, *self.clients()]

    def clients(self) -> list[Process]:
        """The exporter, daemon and DNS servers, which start after the apiserver and mesh etcd."""
        ours = [self.clusterset_dns] if multicluster.DEFINITIONS else []
        return [self.exporter, self.daemon, *ours, self.coredns]


class Mesh:
    """The running clusters, and the relays between them."""

    def __init__(self, sites: dict[str, Site], links: dict[tuple[str, str], Relay]) -> None:
        self.sites = sites
        # By (reader, source): the relay from one cluster's daemon to another's mesh etcd.
        self.links = links
        self.cut_off: set[str] = set()

    def processes(self) -> list[Process]:
        return [process for site in self.sites.values() for process in site.processes()]

    async def cut(self, cluster: str, *, silently: bool = False) -> None:
        """Disconnects a cluster from the others, both ways. Its own servers stay connected."""
        self.cut_off.add(cluster)
        for ends, relay in self.links.items():
            if cluster in ends:
                await (relay.silence() if silently else relay.cut())

    async def heal(self, cluster: str) -> None:
        self.cut_off.discard(cluster)
        for ends, relay in self.links.items():
            if self.cut_off.isdisjoint(ends):
                await relay.heal()


@asynccontextmanager
async def running_mesh(directory: Path, daemon_flags: Sequence[str] = ()) -> AsyncIterator[Mesh]:
    """Starts the three clusters and deploys the demo. It does not wait for imported slices."""
    sites = {
        name: await _prepare(directory / name, cluster, daemon_flags)
        for name, cluster in demo.CLUSTERS.items()
    }
    async with AsyncExitStack() as stack:
        links = {}
        for name, site in sites.items():
            config = ConfigDirectory(directory / name / "clustermesh")
            for peer in demo.peers_of(site.cluster):
                etcd = sites[peer.name].etcd
                relay = links[name, peer.name] = await stack.enter_async_context(Relay(etcd.port))
                config.add(peer.name, [f"https://{LOOPBACK}:{relay.port}"], etcd.identity("remote"))
        await together(*(_start(site, stack) for site in sites.values()))
        yield Mesh(sites, links)


async def _prepare(directory: Path, cluster: demo.Cluster, daemon_flags: Sequence[str]) -> Site:
    plane = ControlPlane(directory, controllers=demo.CONTROLLERS)
    etcd = MeshEtcd(directory / "mesh", cluster.name)
    etcd_config = directory / "mesh" / "admin.yaml"
    etcd_config.write_text(peer_file(etcd.endpoints, etcd.identity("admin")))
    mcs = ["--clustermesh-enable-mcs-api"] if multicluster.DEFINITIONS else []
    cidr = [f"--clusterset-service-cidr={multicluster.RANGE_NAME}"] if mcs else []
    exporter = Exporter(
        directory / "exporter.log",
        cluster=cluster.name,
        cluster_id=cluster.id,
        kubeconfig=plane.kubeconfig,
        etcd_config=etcd_config,
        flags=["--log-format=text", *mcs],
    )
    daemon = Daemon(
        directory / "daemon.log",
        cluster=cluster.name,
        config=directory / "clustermesh",
        kubeconfig=plane.kubeconfig,
        flags=["--log-format=text", *mcs, *cidr, *daemon_flags],
    )
    ours = DnsServer(
        directory / "dns.log", kubeconfig=plane.kubeconfig, flags=["--log-format=text"]
    )
    dns_port, corefile = free_port(), directory / "Corefile"
    corefile.write_text(
        commands.corefile(host=LOOPBACK, port=dns_port, kubeconfig=plane.kubeconfig)
        + multicluster.forwarding_block(f"{LOOPBACK}:{ours.port}", host=LOOPBACK, port=dns_port)
    )
    argv = [str(await tools.program("coredns")), f"-conf={corefile}"]
    coredns = Process("CoreDNS", argv, directory / "coredns.log")
    return Site(cluster, plane, etcd, exporter, daemon, ours, coredns, dns_port)


async def _start(site: Site, stack: AsyncExitStack) -> None:
    await stack.enter_async_context(site.etcd)
    await stack.enter_async_context(site.plane)
    for file in (*_DEFINITIONS.glob("*.yaml"), *multicluster.DEFINITIONS):
        await site.plane.api.apply(yaml.safe_load(file.read_text()))
    await demo.deploy(site.plane.api, site.cluster)
    if multicluster.DEFINITIONS:
        await _deploy_export(site)
    for process in site.clients():
        await stack.enter_async_context(process)


async def _deploy_export(site: Site) -> None:
    api = site.plane.api
    await api.apply(multicluster.RANGE)
    await until(lambda: api.client.serves(SERVICE_EXPORTS), "the ServiceExport CRD")
    if site.cluster.name in multicluster.EXPORTERS:
        await demo.scale(api, site.cluster, demo.EXPORTED, demo.REPLICAS)
        await multicluster.export(api, demo.NAMESPACE, demo.EXPORTED)
