"""Measures the exporter with 5,000 Services, and the time from a Pod to a remote slice."""

import asyncio
from pathlib import Path

import msgspec

from bench import subjects
from bench.local import Local, for_each, local_cluster
from bench.measure import SECONDS, Rows, churn, percentile_ms, resident_mib, until_quiet
from bench.progress import say
from bench.remote import NAMESPACE, Load, Remotes, Source, new_addresses, rotation
from bench.stopwatch import Stopwatch, watch_slices
from clustermesh.etcd import Span, connect
from clustermesh.peers.config_file import read_config
from lab.clients import objects
from lab.clients.api import Json
from lab.clients.slices import MANAGER_LABEL
from lab.servers.commands import SLICE_CONTROLLERS
from lab.servers.daemons import Exporter
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import FakePeer
from lab.servers.peer_files import ConfigDirectory, peer_file
from lab.waiting import background

_SERVICES, _BACKENDS = 5000, 10
_POD_RATE = 10
_WITH_A_POD = _POD_RATE * SECONDS
_POD_CONTROLLER = "endpointslice-controller.k8s.io"


class _Record(msgspec.Struct):
    backends: dict[str, msgspec.Raw]


class ExportingCluster:
    """A cluster called east: its exporter, and the peer file with which a daemon reads it."""

    def __init__(self, directory: Path, east: Local, etcd: MeshEtcd, *flags: str) -> None:
        config, self.etcd_config = (
            ConfigDirectory(directory / "clustermesh"),
            directory / "etcd.yaml",
        )
        self.etcd_config.write_text(peer_file(etcd.endpoints, etcd.identity("admin")))
        config.add("east", etcd.endpoints, etcd.identity("remote"))
        self.as_peer = Remotes(Load(), config.path, [], [])
        self.exporter = Exporter(
            directory / "exporter.log",
            cluster="east",
            cluster_id=2,
            kubeconfig=east.plane.kubeconfig,
            etcd_config=self.etcd_config,
            flags=flags,
        )


async def export(directory: Path) -> Rows:
    """Measures the exporter's latency, CPU and memory.

    Some Services have a Pod, and Kubernetes makes their slices. The benchmark writes the rest.
    """
    names = Load(services=_SERVICES).names
    selecting, others = names[:_WITH_A_POD], names[_WITH_A_POD:]
    in_slice, in_record = Stopwatch(), Stopwatch()
    async with (
        MeshEtcd(directory / "mesh", "east", in_memory=True) as etcd,
        local_cluster(directory / "east", others, SLICE_CONTROLLERS) as east,
        local_cluster(directory / "west", selecting) as west,
    ):
        say(f"making {_SERVICES:,} Services and their slices")
        peer, writer = FakePeer("east", etcd), subjects.Floor(east, manager="benchmark")
        sources = [Source(peer, name, new_addresses(_BACKENDS)) for name in others]
        await writer.write_all(sources)
        pods = await _create_pods(east, selecting)
        cluster = ExportingCluster(directory, east, etcd)
        exporter, daemon = cluster.exporter, subjects.daemon(west, cluster.as_peer)

        async def replace_backend(source: Source) -> None:
            in_record.expect(source.replace_backend()[0])
            await writer.write(source)

        async with (
            exporter,
            daemon,
            background(
                watch_slices(in_slice, east.plane.client, f"{MANAGER_LABEL}={_POD_CONTROLLER}")
            ),
        ):
            await daemon.wait_for_log("cluster is ready", timeout=300)
            async with background(_watch_records(in_record, cluster.etcd_config)):
                await until_quiet(daemon, longest=30)
                stages = (in_slice, in_record, west.imported)
                await _make_ready(east, pods, stages)
                own, record, remote = [_summary(await stage.latencies()) for stage in stages]
                await daemon.kill()
                busy = await churn(
                    in_record, exporter, rotation(sources), replace_backend, 100, SECONDS
                )
            memory = resident_mib(exporter)
    return {
        "A Pod turns ready: to its own cluster's slice": own,
        "The same: to the record in etcd": record,
        "The same: to a slice in another cluster": remote,
        "Exporter of 5,000 Services: CPU a change at 100/s": f"{busy.cpu_ms:.2f} ms",
        "Exporter of 5,000 Services: resident memory": f"{memory:.0f} MiB",
    }


async def _create_pods(east: Local, names: list[str]) -> list[Json]:
    """Gives each name a Service with one unready Pod. Returns the Pods as they are once ready."""
    api, ready_pods = east.plane.api, []

    async def create(name: str) -> None:
        place: Json = {"addresses": new_addresses(1), "labels": {"app": name}, "node": "node"}
        await api.create(objects.global_service(NAMESPACE, name, selector=place["labels"]))
        await api.apply(objects.pod(NAMESPACE, name, ready=False, **place))
        ready_pods.append(objects.pod(NAMESPACE, name, **place))

    await api.apply(objects.node("node"))
    await for_each(names, create)
    return ready_pods


async def _make_ready(east: Local, pods: list[Json], stages: tuple[Stopwatch, ...]) -> None:
    say(f"{_POD_RATE} Pods a second turn ready")
    for pod in pods:
        for stage in stages:
            stage.expect(pod["status"]["podIP"])
        update = east.plane.api.patch(pod, {"status": pod["status"]}, "/status")
        await asyncio.gather(update, asyncio.sleep(1 / _POD_RATE))


async def _watch_records(stopwatch: Stopwatch, etcd_config: Path) -> None:
    async with connect(read_config(etcd_config)) as connection, background(connection.serve()):
        with connection.inbox() as inbox:
            await inbox.watch(Span.prefix("cilium/state/services/v1/east/"))
            while True:
                for event in await inbox.take(None):
                    for address in msgspec.json.decode(event.kv.value, type=_Record).backends:
                        stopwatch.saw(address)


def _summary(latencies: list[float]) -> str:
    p50, p99 = (percentile_ms(latencies, share) for share in (0.5, 0.99))
    return f"p50 {p50:.1f} ms, p99 {p99:.0f} ms"
