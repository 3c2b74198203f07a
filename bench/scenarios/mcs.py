"""Measures Multi-Cluster Services: creating many imports, and restarting with them."""

import asyncio
import time
from collections.abc import Awaitable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench import subjects
from bench.local import Local, for_each, local_cluster
from bench.measure import Rows, cpu_seconds, launch, resident_mib, until_all_written, until_quiet
from bench.progress import announce
from bench.remote import NAMESPACE, Load, Remotes, Source, publish, remotes
from bench.scenarios.dns import install_crds, until_answered
from bench.scenarios.export import ExportingCluster
from kube.mcs import SERVICE_IMPORTS, ServiceImport, derived_name
from lab.clients import objects
from lab.clients.api import Json, path_of
from lab.servers.daemons import Daemon, DnsServer
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import EXPORTS
from lab.waiting import background, together

_MCS = "--clustermesh-enable-mcs-api"
_VERSION = "multicluster.x-k8s.io/v1beta1"
_PEERS, _EXPORTS_EACH, _ROUNDS, _TIMED_EXPORTS = 10, 100, 3, 50
_WRITTEN = ("endpointslices", "services", "serviceimports")


class _Start(NamedTuple):
    """What the daemon takes to write every import."""

    seconds: float
    cpu_seconds: float
    memory_mib: float

    def __str__(self) -> str:
        return "{:.1f} s, {:.1f} s of CPU, {:.0f} MiB".format(*self)


async def imports(directory: Path) -> Rows:
    """Measures 1,000 imports: each peer exports its own 100 names, with ten backends each."""
    rows: Rows = {}
    ours, floors = [], []
    async with remotes(directory, Load(peers=_PEERS, services=0)) as mesh:
        sources = await _export_all(mesh, _EXPORTS_EACH)
        for number in range(_ROUNDS):
            announce(f"round {number + 1} of {_ROUNDS}")
            async with local_cluster(directory / f"daemon-{number}", ()) as local:
                await install_crds(local)
                daemon = subjects.daemon(local, mesh, _MCS)
                try:
                    ours.append(await _start(local, sources, daemon))
                    written = await _written(local)
                    rows = rows or await _restart(local, daemon)
                finally:
                    await daemon.kill()
            async with local_cluster(directory / f"floor-{number}", ()) as local:
                await install_crds(local)
                floors.append(
                    await _until_imported(local, sources, _replay(local, written, sources))
                )
    middle = _Start(*map(median, zip(*ours, strict=True)))
    result = f"{middle}; {middle.seconds / median(floors):.2f} x the floor's time"
    return {"Process start to 1,000 imports from 10 peers": result, **rows}


async def tenfold_imports(directory: Path) -> Rows:
    """Measures 10,000 imports, and headless ones at both sizes.

    Headless imports need no address. The apiserver takes longer to allocate one the more it has.
    """
    rows: Rows = {}
    for kind, factor in (("Headless", 1), ("Headless", 10), ("ClusterSetIP", 10)):
        place = directory / f"{kind}-{factor}"
        async with (
            remotes(place, Load(peers=_PEERS, services=0)) as mesh,
            local_cluster(place / "local", ()) as local,
        ):
            sources = await _export_all(mesh, factor * _EXPORTS_EACH, kind)
            await install_crds(local)
            daemon = subjects.daemon(local, mesh, _MCS)
            try:
                start = await _start(local, sources, daemon)
            finally:
                await daemon.kill()
        rows[f"Process start to {len(sources):,} imports of type {kind}"] = str(start)
    return rows


async def export_to_dns(directory: Path) -> Rows:
    names = [f"svc-{number}" for number in range(_TIMED_EXPORTS)]
    async with (
        MeshEtcd(directory / "mesh", "east", in_memory=True) as etcd,
        local_cluster(directory / "east", ()) as east,
        local_cluster(directory / "west", ()) as west,
    ):
        await together(install_crds(east), install_crds(west))
        for name in names:
            service = objects.global_service(NAMESPACE, name, headless=False)
            await east.plane.api.create(service | {"metadata": _named(name)})
        cluster = ExportingCluster(directory, east, etcd, _MCS)
        server = DnsServer(directory / "dns.log", kubeconfig=west.plane.kubeconfig)
        daemon = subjects.daemon(west, cluster.as_peer, _MCS)
        async with cluster.exporter, daemon, server:
            await together(daemon.wait_for_log("cluster is ready"), server.wait_until_ready())
            await until_quiet(daemon, longest=15)
            seconds = []
            for name in names:
                export = {"apiVersion": _VERSION, "kind": "ServiceExport", "metadata": _named(name)}
                started = time.perf_counter()
                await east.plane.api.create(export)
                await until_answered(server, name)
                seconds.append(time.perf_counter() - started)
                await asyncio.sleep(0.2)
    title = "From a ServiceExport to a DNS answer in another cluster, p50"
    return {title: f"{1000 * median(seconds):.0f} ms"}


async def _export_all(mesh: Remotes, each: int, kind: str = "ClusterSetIP") -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for peer in mesh.peers:
        names = [f"{peer.name}-{number}" for number in range(each)]
        await peer.enable_exports()
        exports = (peer.export_record(NAMESPACE, name, type=kind) for name in names)
        await peer.put_many(exports, EXPORTS)
        derived = [derived_name(NAMESPACE, name) for name in names]
        sources |= zip(names, await publish(peer, derived, mesh.load.backends), strict=True)
    return sources


async def _start(local: Local, sources: dict[str, Source], daemon: Daemon) -> _Start:
    seconds = await _until_imported(local, sources, launch(daemon))
    return _Start(seconds, cpu_seconds(daemon.pid), resident_mib(daemon))


async def _written(local: Local) -> dict[str, Json]:
    found = await local.plane.api.items(_VERSION, "ServiceImport", NAMESPACE)
    found += await local.plane.api.items("v1", "Service", NAMESPACE)
    return {each["metadata"]["name"]: each for each in found}


async def _restart(local: Local, daemon: Daemon) -> Rows:
    await until_quiet(daemon)
    before = await local.writes(*_WRITTEN)
    await daemon.restart()
    await daemon.wait_for_log("leading")
    await until_quiet(daemon)
    writes = await local.writes(*_WRITTEN) - before
    return {"Restart over them: writes": str(writes)}


async def _until_imported(
    local: Local, sources: dict[str, Source], start: Awaitable[None]
) -> float:
    """Seconds from `start` until every import has its status and its slice."""
    client, waiting, all_ready = local.plane.client, set(sources), asyncio.Event()
    _, revision = await client.list_all(SERVICE_IMPORTS)

    async def watch(revision: int) -> None:
        while True:
            async for event in client.watch(SERVICE_IMPORTS, revision):
                revision = event.revision
                if isinstance(event.object, ServiceImport) and event.object.status.conditions:
                    waiting.discard(event.object.metadata.name)
                if not waiting:
                    all_ready.set()

    async with background(watch(revision)), asyncio.timeout(1800):
        started = time.perf_counter()
        await until_all_written(local, list(sources.values()), start)
        await all_ready.wait()
        return time.perf_counter() - started


async def _replay(local: Local, written: dict[str, Json], sources: dict[str, Source]) -> None:
    """Repeats the daemon's writes for each import directly, to measure the floor."""
    api, floor = local.plane.api, subjects.Floor(local)

    def anew(name: str, *without: str) -> Json:
        old = written[name]
        marks = {key: old["metadata"].get(key, {}) for key in ("labels", "annotations")}
        spec = {key: value for key, value in old["spec"].items() if key not in without}
        return old | {"metadata": _named(name) | marks, "spec": spec, "status": {}}

    async def write(name: str) -> None:
        source = sources[name]
        imported = await api.create(anew(name, "ips"))
        service = await api.create(anew(source.service, "clusterIP", "clusterIPs"))
        local.service_uids[source.service] = service["metadata"]["uid"]
        imported["spec"]["ips"] = service["spec"]["clusterIPs"]
        await api.request("PUT", path_of(imported), imported)
        await api.patch(imported, {"status": written[name]["status"]}, "/status")
        await floor.write(source)

    await for_each(sources, write)


def _named(name: str) -> Json:
    return {"namespace": NAMESPACE, "name": name}
