"""The servers of a chaos run: four peers, and two clusters that import from them."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

from kube.errors import ApiError
from lab.clients import objects
from lab.host.ports import LOOPBACK
from lab.servers.control_plane import ControlPlane
from lab.servers.daemons import Daemon, Exporter
from lab.servers.peer_files import ConfigDirectory, peer_file
from lab.servers.relay import Relay
from lab.waiting import together, until
from tests.chaos import edits, exports
from tests.chaos.exported import ExportedSource
from tests.chaos.source import NAMESPACE, SERVICES, Source
from tests.faults.harness.given_health import GivenHealth
from tests.faults.harness.stage import admin_binding
from tests.support.clients import CRDS, install_crd
from tests.support.importing import MCS, publish_exports
from tests.support.mcs_crds import install_mcs_crds
from tests.support.steering import FAILOVER, MIN_READY, POLICIES, in_force, set_policy

# The last of the peers' services has no local Service, and the extra one here has no record.
IMPORTED = [*SERVICES[:-1], "only-local"]
TIERED, MINIMUM = SERVICES[::3], 6

_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/clustermesh-sync"


@dataclass
class Replica:
    """Each has links of its own, so that a leader and its standby can know different things."""

    daemon: Daemon | Exporter
    links: dict[str, Relay]  # by peer, and "apiserver"

    def errors(self):
        """What it logged as an error, or printed outside its log, over all of its lives."""
        lines = self.daemon.log.read_text().splitlines()
        return [line for line in lines if line[:1] != "{" or json.loads(line)["level"] == "error"]


@dataclass
class Site:
    plane: ControlPlane
    token: str  # the daemons', since no priority level limits an administrator
    flags: list[str]  # the daemons'
    rng: random.Random
    exported: dict[str, list[str]]  # the backends of each name that it exports itself
    health: GivenHealth
    replicas: list[Replica] = field(default_factory=list)
    refusals: Counter = field(default_factory=Counter)  # by who refused
    sources: dict[str, Source] = field(default_factory=dict)
    blocked_until: Counter = field(default_factory=Counter)  # a revision, by peer

    async def set_mode(self, peer, mode, **more):
        """Returns a revision by which the slices showed it."""
        cidrs = self.sources[peer].allowed_cidrs
        await set_policy(
            self.plane.api, peer, mode=mode, allowedCIDRs=cidrs, maxEndpoints=10_000, **more
        )
        if not self.replicas:
            return 0
        await in_force(self.plane.api, peer, timeout=180)
        policy = await self.plane.api.request("GET", f"{POLICIES}/{peer}")
        return int(policy["metadata"]["resourceVersion"])

    async def leader(self):
        async def holder():
            try:
                identity = (await self.plane.api.request("GET", _LEASE))["spec"].get(
                    "holderIdentity"
                )
            except ApiError:
                return None
            daemons = (replica.daemon for replica in self.replicas)
            return next((d for d in daemons if d.logs("leading", identity=identity)), None)

        return await until(holder, "a leader", timeout=120, period=0.25)


@dataclass
class World:
    """`pair` has two replicas, whose leader gets killed. The one daemon of `lasting` never
    does, so whatever it leaks adds up. Imports get their addresses from a small range in `pair`,
    and from the apiserver in `lasting`. Only `lasting` starts with `--exports-via=cilium`.
    """

    sources: dict[str, Source]
    sites: dict[str, Site]

    @property
    def replicas(self):
        return {r.daemon.name: r for site in self.sites.values() for r in site.replicas}

    @property
    def exported(self):
        return {name: s for name, s in self.sources.items() if isinstance(s, ExportedSource)}

    @property
    def exporters(self):
        return {r.daemon.name: r for source in self.exported.values() for r in source.exporters}


async def start_world(scene, seed, *, planted_bug, exporters):
    """The fourth peer takes a control plane of its own, so it is there only with `exporters`."""

    async def source(name, kind, **options):
        peer = await scene.peer(name, publish=False, configure=False, exports=True, **options)
        offered = exports.Exports(peer, random.Random(f"{seed} exports of {name}"))
        started = Source(peer, random.Random(f"{seed} {name}"), kind=kind, exports=offered)
        await started.fill()
        return started

    pair, lasting, *sources = await together(
        _site(scene, seed, with_range=True),
        _site(scene, seed, with_range=False),
        source("east", "services", cluster_id=1),
        source("west", "endpointslices", cluster_id=2),
        source("north", "services", cluster_id=3, cached=True),
        *([_exported(scene, "south", seed, cluster_id=4)] if exporters else []),
    )
    world = World({each.name: each for each in sources}, {"pair": pair, "lasting": lasting})
    for name, count in {"pair": 2, "lasting": 1}.items():
        site = world.sites[name]
        site.sources = world.sources
        await together(*(site.set_mode(peer, "Active") for peer in world.sources))
        for number in range(count):
            replica = await _replica(scene, f"{name}-{number}", site, world.sources, planted_bug)
            site.replicas.append(replica)
    return world


async def _site(scene, seed, *, with_range):
    plane = await scene.control_plane()
    await plane.api.create(objects.namespace(NAMESPACE))
    await plane.api.create(objects.namespace(exports.NAMESPACE))
    await together(install_crd(plane, CRDS / "peerpolicy.yaml"), install_mcs_crds(plane))
    flags = [MCS, f"--exports-via={'exporter' if with_range else 'cilium'}"]
    await publish_exports(plane, namespace=NAMESPACE)
    await edits.make_aliases(plane.api)
    exported = await exports.export_here(plane.api)
    if with_range:
        await plane.api.create(exports.RANGE)
        flags.append(f"--clusterset-service-cidr={exports.RANGE['metadata']['name']}")
    for name in IMPORTED:
        rules = (
            {FAILOVER: "local > east > west, north > *", MIN_READY: str(MINIMUM)}
            if name in TIERED
            else {}
        )
        await plane.api.create(objects.global_service(NAMESPACE, name, annotations=rules))
    await plane.api.create(admin_binding(NAMESPACE))
    token = await plane.token(NAMESPACE, "sync", seconds=7 * 24 * 3600)
    health = GivenHealth(plane.directory / "health.json")
    return Site(plane, token, flags, random.Random(f"{seed} {with_range}"), exported, health)


async def _exported(scene, name, seed, *, cluster_id):
    etcd = await scene.mesh_etcd(name, heartbeat=False)
    peer = await scene.peer(name, etcd=etcd, publish=False, configure=False, cluster_id=cluster_id)
    plane = await scene.control_plane()
    source = ExportedSource(peer, random.Random(f"{seed} {name}"), plane)
    await source.create_services()
    config = scene.directory / f"{name}-etcd.yaml"
    config.write_text(peer_file(etcd.endpoints, etcd.identity("admin")))
    for number in range(2):
        link = await scene.relay(plane.port)
        exporter = Exporter(
            scene.directory / f"exporter-{number}.log",
            cluster=name,
            cluster_id=cluster_id,
            kubeconfig=plane.kubeconfig_for(port=link.port),
            etcd_config=config,
            flags=["--format=both", "--log-level=debug"],
        )
        exporter.name = f"exporter-{number}"
        source.exporters.append(Replica(await scene.follow(exporter), {"apiserver": link}))
    return source


async def _replica(scene, name, site, sources, planted_bug):
    config = ConfigDirectory(scene.directory / name)
    links = {"apiserver": await scene.relay(site.plane.port)}
    for source in sources.values():
        link = links[source.name] = await scene.relay(source.peer.etcd.port)
        source.peer.configure(config, endpoints=[f"https://{LOOPBACK}:{link.port}"])
    daemon = Daemon(
        scene.directory / f"{name}.log",
        config=config.path,
        kubeconfig=site.plane.kubeconfig_for(site.token, port=links["apiserver"].port),
        flags=[
            f"--lease-namespace={NAMESPACE}",
            "--clustermesh-endpoints-per-slice=4",
            "--log-level=debug",
            *site.flags,
        ],
    )
    daemon.name = name
    if planted_bug:
        site.health.give_to(daemon, "tests.chaos.planted_bug")
    else:
        site.health.give_to(daemon)
    return Replica(await scene.follow(daemon), links)
