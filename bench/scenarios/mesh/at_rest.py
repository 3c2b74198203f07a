"""Measures an idle cluster that is joined with 100 others, with probes on. It needs root."""

import asyncio
from pathlib import Path

from bench.measure import Rows, cores_used, resident_mib, until_quiet
from bench.progress import say
from bench.scenarios.mesh.cluster import joined_cluster, new_identity
from bench.scenarios.mesh.played import played_mesh
from bench.scenarios.mesh.probes import OWN_PODS, in_network_namespace, until_all_answer
from daemon.features.probes import dial
from lab.errors import LabError
from lab.host.ports import LOOPBACK, free_port
from lab.waiting import background, together

_PEERS = 100
_SECONDS = 60  # one period of the heartbeat, and of etcd's compaction
_TARGET_CORES, _TARGET_MIB = 0.05, 100
_ETCD = "exporter's etcd"


async def at_rest(directory: Path) -> Rows:
    """Measures each process's CPU, and its memory beyond what it takes with no peer."""
    say(f"joining {_PEERS} peers, and then no changes for {_SECONDS} s")
    rows = {}
    for name, (cores, alone, joined) in (await in_network_namespace(_measure, directory)).items():
        result = f"{cores:.1%} of a core, and {joined - alone:+.0f} MiB to {joined:.0f} MiB"
        if name != _ETCD:
            met = cores < _TARGET_CORES and joined - alone < _TARGET_MIB
            verdict = "met" if met else "**missed**"
            result += f" (target {_TARGET_CORES:.0%} and +{_TARGET_MIB} MiB: {verdict})"
        rows[f"Joined with {_PEERS} clusters, at rest: the {name}"] = result
    return rows


async def _measure(directory: Path) -> dict[str, tuple[float, float, float]]:
    """By process: its cores, and its MiB before and after the peers have joined."""
    probe_port = free_port()
    async with (
        joined_cluster(directory / "east", new_identity("east", 1, free_port())) as east,
        east.exporter(f"--probe-address={LOOPBACK}:{probe_port}") as exporter,
        east.daemon("--probe-peers") as daemon,
        played_mesh(directory, east) as mesh,
    ):
        await east.api.create(OWN_PODS)
        await together(exporter.wait_until_ready(), daemon.wait_until_ready())
        await until_quiet(daemon, longest=6)
        processes = {"daemon": daemon, "exporter": exporter, _ETCD: east.etcd.process}
        alone = [resident_mib(each) for each in processes.values()]
        await mesh.grow_to(_PEERS)
        await until_all_answer(daemon, _PEERS)
        async with background(_probe(probe_port)):
            await until_quiet(daemon, longest=9)
            cores = await together(*(cores_used(each, _SECONDS) for each in processes.values()))
        if not mesh.all_have_read():
            raise LabError("a peer has lost its connection to the exporter")
        joined = map(resident_mib, processes.values())
        return dict(zip(processes, zip(cores, alone, joined, strict=True), strict=True))


async def _probe(port: int) -> None:
    """Probes the exporter as all the peers would, if none chose another of the cluster's Pods."""
    loop = asyncio.get_running_loop()
    due = loop.time()
    while True:
        await dial.probe([LOOPBACK], [LOOPBACK], port)
        due += 1 / _PEERS
        await asyncio.sleep(due - loop.time())
