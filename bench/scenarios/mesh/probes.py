"""How fast the probes move traffic, and what they cost. Both scenarios need root."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from bench import subjects
from bench.local import local_cluster
from bench.measure import Rows, cores_used, until_quiet
from bench.progress import say
from bench.remote import Load, remotes
from lab.clusters import demo, multicluster
from lab.host import tools
from lab.host.process import output_of
from lab.nodes import machine
from lab.nodes.cluster import NAMESPACE, Cluster
from lab.nodes.mesh import PROXY_MODES, NodeMesh, bare_nodes
from lab.servers.daemons import Daemon
from lab.servers.etcd import MeshEtcd
from lab.waiting import together

_Measure = Callable[[Path], Awaitable[object]]

_CUTS = 5
_CUT_SECONDS = 15
_TARGET_SECONDS = 4

_LOAD = Load(peers=100, services=2)
_NODES = 3  # in each peer
# Those of Cilium's health endpoints, and of our own Pods.
_PROBE_PORTS = (4240, 9892)
# Each second the daemon also probes a Pod of its own cluster, which it finds in this slice.
OWN_PODS = {
    "apiVersion": "discovery.k8s.io/v1",
    "kind": "EndpointSlice",
    "metadata": {
        "namespace": "default",
        "name": "probes",
        "labels": {"clustermesh-sync.dev/probes": "true"},
    },
    "addressType": "IPv4",
    "endpoints": [{"addresses": ["10.65.0.1"]}],
}
_TARGET_CORES = 0.03
_VERDICT = "clustermesh_sync_remote_cluster_pod_network"
_ISOLATED = """
import json, pathlib, pkgutil, sys, uvloop
from bench.scenarios.mesh.probes import _answering_probes
measure, directory = pkgutil.resolve_name(sys.argv[1]), pathlib.Path(sys.argv[2])
print(json.dumps(uvloop.run(_answering_probes(measure, directory))))
"""


async def pod_network_cut(directory: Path) -> Rows:
    """Cuts north's Pods off several times, while east and west send requests to all three."""
    async with bare_nodes(directory, PROXY_MODES) as mesh:
        await mesh.join()
        await mesh.export(demo.NAMESPACE, demo.EXPORTED, dict.fromkeys(PROXY_MODES, 1))
        seconds = [await _until_the_last_failure(mesh) for _ in range(_CUTS)]
    worst = max(seconds)
    return {
        "From a cut of a peer's Pod network to the last failed request": (
            f"{median(seconds):.1f} s, at worst {worst:.1f} s "
            f"(target {_TARGET_SECONDS} s: {_verdict(worst < _TARGET_SECONDS)})"
        )
    }


async def _until_the_last_failure(mesh: NodeMesh) -> float:
    """The seconds from one cut until the last request that fails is sent."""
    clients = ("east", "west")
    await together(*(mesh.wait_for_answers(name, multicluster.NAME) for name in clients))
    async with AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(
                mesh.clusters[name].requests(multicluster.NAME, period=0.02, mode="overlapping")
            )
            for name in clients
        ]
        cut_at = time.time()
        await mesh.cut_pods("north")
        await asyncio.sleep(_CUT_SECONDS)
    verdict_at = max([await _verdict_time(mesh.clusters[name], "north") for name in clients])
    # The streams have waited for every request, so the heal rescues none.
    await mesh.heal("north")
    last = max(reply.time for stream in streams for reply in stream.failures)
    later = sum(reply.time > last for stream in streams for reply in stream.replies)
    say(
        f"the verdicts after {verdict_at - cut_at:.2f} s, the last failure after "
        f"{last - cut_at:.2f} s, and then {later:,} answers"
    )
    return last - cut_at


async def _verdict_time(cluster: Cluster, peer: str) -> float:
    metadata = {"namespace": NAMESPACE, "name": "clustermesh-sync-probes"}
    stored = await cluster.api.get({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    return float(json.loads(stored["data"][peer])["since"])


async def probing(directory: Path) -> Rows:
    """Measures an idle daemon whose 100 peers answer its probes."""
    with_probes, without = await in_network_namespace(_cores_with_and_without_probes, directory)
    return {
        f"Probing {_LOAD.peers} peers: CPU at rest": (
            f"{with_probes:.1%} of a core, and {without:.1%} without probes "
            f"(target {_TARGET_CORES:.0%}: {_verdict(with_probes < _TARGET_CORES)})"
        )
    }


async def in_network_namespace(measure: _Measure, directory: Path) -> Any:
    """Runs `measure` in a new process and network namespace. Its result comes back as JSON.

    Probes dial addresses from the peers' records, so they run only where no route leads out.
    """
    # Nothing can be downloaded in there.
    await machine.fetch_programs()
    await tools.program("kube-apiserver")
    await MeshEtcd.program()
    name = f"{measure.__module__}:{measure.__name__}"
    command = "unshare", "--net", sys.executable, "-c", _ISOLATED, name
    return json.loads(await output_of(*command, directory))


async def _answering_probes(measure: _Measure, directory: Path) -> object:
    """Runs `measure` in the new namespace, and answers at every address of 10.0.0.0/8."""
    setup = "link set lo up\nroute add local 10.0.0.0/8 dev lo"
    await output_of("ip", "-batch", "-", stdin=setup, env=(await machine.fetch_programs()).env)
    with ExitStack() as stack:
        for port in _PROBE_PORTS:
            server = await asyncio.start_server(lambda _, to: to.close(), port=port, backlog=1024)
            stack.callback(server.close)
        return await measure(directory)


async def until_all_answer(daemon: Daemon, peers: int) -> None:
    async def all_answer() -> bool:
        return await daemon.metric(_VERDICT, verdict="reachable") == peers

    await daemon.until(all_answer, "every peer answered a probe", period=1)


async def _cores_with_and_without_probes(directory: Path) -> tuple[float, float]:
    async with (
        remotes(directory, _LOAD, cached=True) as mesh,
        local_cluster(directory / "local", _LOAD.names) as local,
    ):
        await local.plane.api.create(OWN_PODS)
        for number, peer in enumerate(mesh.peers):
            for node in range(1, _NODES + 1):
                await peer.put_node(f"node-{node}", health_address=f"10.64.{number}.{node}")
        async with subjects.daemon(local, mesh, "--probe-peers") as daemon:
            await until_all_answer(daemon, _LOAD.peers)
            await until_quiet(daemon, longest=15)
            with_probes = await cores_used(daemon, 60)
        async with subjects.daemon(local, mesh, "--no-probe-peers") as daemon:
            await daemon.wait_for_log("leading")
            await until_quiet(daemon, longest=15)
            return with_probes, await cores_used(daemon, 60)


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"
