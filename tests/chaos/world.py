"""The servers of a chaos run: three peers, and two clusters that import from them."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from kube.errors import ApiError
from lab import objects
from lab.control_plane import ControlPlane
from lab.daemons import PROGRAM, Daemon
from lab.peer_files import ConfigDirectory
from lab.ports import LOOPBACK
from lab.relay import Relay
from lab.waiting import together, until
from tests.chaos.source import NAMESPACE, SERVICES, Source

# The last of the peers' services has no local Service, and the extra one here has no record.
IMPORTED = [*SERVICES[:-1], "only-local"]

_ROOT = Path(__file__).parents[2]
_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/clustermesh-sync"


@dataclass
class Replica:
    """Each has links of its own, so that a leader and its standby can know different things."""

    daemon: Daemon
    links: dict[str, Relay]  # by peer, and "apiserver"

    def errors(self):
        """What it logged as an error, or printed outside its log, over all of its lives."""
        lines = self.daemon.log.read_text().splitlines()
        return [line for line in lines if line[:1] != "{" or json.loads(line)["level"] == "error"]


@dataclass
class Site:
    plane: ControlPlane
    replicas: list[Replica]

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
    does, so whatever it leaks adds up.
    """

    sources: dict[str, Source]
    sites: dict[str, Site]

    @property
    def replicas(self):
        return {r.daemon.name: r for site in self.sites.values() for r in site.replicas}


async def start_world(scene, seed, *, planted_bug):
    async def source(name, kind, **options):
        peer = await scene.peer(name, publish=False, configure=False, **options)
        started = Source(peer, random.Random(f"{seed} {name}"), kind=kind)
        await started.fill()
        return started

    *planes, east, west, north = await together(
        _plane(scene),
        _plane(scene),
        source("east", "services", cluster_id=1),
        source("west", "endpointslices", cluster_id=2),
        source("north", "services", cluster_id=3, cached=True),
    )
    world = World({each.name: each for each in (east, west, north)}, {})
    for (site, count), plane in zip({"pair": 2, "lasting": 1}.items(), planes, strict=True):
        replicas = [
            await _replica(scene, f"{site}-{number}", plane, world.sources, planted_bug)
            for number in range(count)
        ]
        world.sites[site] = Site(plane, replicas)
    return world


async def _plane(scene):
    plane = await scene.control_plane()
    await plane.api.create(objects.namespace(NAMESPACE))
    for name in IMPORTED:
        await plane.api.create(objects.global_service(NAMESPACE, name))
    return plane


async def _replica(scene, name, plane, sources, planted_bug):
    config = ConfigDirectory(scene.directory / name)
    links = {"apiserver": await scene.relay(plane.port)}
    for source in sources.values():
        link = links[source.name] = await scene.relay(source.peer.etcd.port)
        source.peer.configure(config, endpoints=[f"https://{LOOPBACK}:{link.port}"])
    daemon = Daemon(
        scene.directory / f"{name}.log",
        config=config.path,
        kubeconfig=plane.kubeconfig_for(port=links["apiserver"].port),
        flags=[
            f"--lease-namespace={NAMESPACE}",
            "--clustermesh-endpoints-per-slice=4",
            "--log-level=debug",
        ],
    )
    daemon.name = name
    if planted_bug:
        daemon.argv[len(PROGRAM) - 1] = "tests.chaos.planted_bug"
        daemon.env["PYTHONPATH"] = str(_ROOT)
    return Replica(await scene.follow(daemon), links)
