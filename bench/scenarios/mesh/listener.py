"""Measures an exporter that serves its own etcd to 100 peers, through its listener."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec

from bench import subjects
from bench.local import Local, local_cluster
from bench.measure import SECONDS, Rows, churn, cpu_seconds, resident_mib, until_quiet
from bench.progress import say
from bench.remote import NAMESPACE, Load, Source, new_addresses, rotation
from bench.stopwatch import Stopwatch
from clustermesh.etcd import Inbox, Span, connect
from clustermesh.peers.authority import SERVER_NAME, KeyPair, issue, new_authority
from clustermesh.peers.config_file import read_config
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.peers.tls import Credentials
from daemon.features.member.etcd_files import CLIENT_FILE, SERVER_FILE, write_files
from daemon.local.mesh.peer import CA_SECRET, IDENTITY, PEERS
from lab.host.files import scratch_directory
from lab.host.ports import LOOPBACK, free_port
from lab.servers.daemons import Exporter
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import FakePeer
from lab.servers.socket_etcd import socket_etcd
from lab.waiting import background

_READERS, _SERVICES, _BACKENDS = 100, 500, 10
_RATE = 10
_QUOTA_MIB = 512
_CPU_TARGET_MS, _MEMORY_TARGET_MIB = 0.2, 150
_LIFETIME = timedelta(days=1)
_RECORDS = Span.prefix("cilium/state/services/v1/east/")


class _Record(msgspec.Struct):
    backends: dict[str, msgspec.Raw]


class _Pem(NamedTuple):
    content: bytes

    def read_bytes(self) -> bytes:
        return self.content


async def listener(directory: Path) -> Rows:
    """Measures the CPU for each event that a reader gets, and the memory of exporter and etcd.

    The CPU is the whole exporter's, so it includes the publishing of each change.
    """
    names, port, seen = Load(services=_SERVICES).names, free_port(), Stopwatch()
    async with AsyncExitStack() as stack:
        east = await stack.enter_async_context(local_cluster(directory / "east", names))
        # A `Source` needs a peer, but nothing here writes that peer's etcd, so it is not started.
        peer = FakePeer("east", MeshEtcd(directory / "unused", "east"))
        sources = [Source(peer, name, new_addresses(_BACKENDS)) for name in names]
        writer = subjects.Floor(east, manager="benchmark")
        await writer.write_all(sources)
        credentials = await _join_readers(east)

        volume = stack.enter_context(scratch_directory(in_memory=True))
        write_files(volume, _QUOTA_MIB)
        config = read_config(volume / CLIENT_FILE, allow_socket=True)
        etcd = await stack.enter_async_context(
            socket_etcd(volume / SERVER_FILE, config, directory / "etcd.log")
        )
        exporter = await stack.enter_async_context(_exporter(directory, east, volume, port))
        await exporter.wait_until_ready()

        say(f"connecting {_READERS} readers")
        target = Target(SERVER_NAME, port, True, LOOPBACK)
        for number, each in enumerate(credentials):
            await stack.enter_async_context(_reader(EtcdConfig((target,), each), number, seen))
        await until_quiet(exporter, longest=9)

        async def replace_backend(source: Source) -> None:
            address, _ = source.replace_backend()
            for number in range(_READERS):
                seen.expect(f"{number} {address}")
            await writer.write(source)

        etcd_before = cpu_seconds(etcd.pid)
        busy = await churn(seen, exporter, rotation(sources), replace_backend, _RATE, SECONDS)
        etcd_ms = 1000 * (cpu_seconds(etcd.pid) - etcd_before) / len(busy.latencies)
        ours, etcds = resident_mib(exporter), resident_mib(etcd)
        files = sum(each.stat().st_blocks for each in volume.rglob("*")) * 512 / 2**20
    cpu_ms, memory = busy.cpu_ms / _READERS, ours + etcds
    return {
        f"Exporter with {_READERS} readers: CPU for each event delivered": (
            f"{cpu_ms:.3f} ms ({_verdict(cpu_ms, _CPU_TARGET_MS)}), and {etcd_ms:.3f} ms in etcd"
        ),
        f"The same, with {_SERVICES} Services: resident memory with its etcd": (
            f"{memory:.0f} MiB ({_verdict(memory, _MEMORY_TARGET_MIB)}), {etcds:.0f} of it etcd's"
        ),
        "The same: etcd's files, which a Pod keeps in memory": f"{files:.0f} MiB",
        "The same: from a slice's change to a reader": (
            f"p50 {busy.percentile_ms(0.5):.1f} ms, p99 {busy.percentile_ms(0.99):.0f} ms"
        ),
    }


def _exporter(directory: Path, east: Local, volume: Path, port: int) -> Exporter:
    return Exporter(
        directory / "exporter.log",
        cluster="east",
        cluster_id=1,
        kubeconfig=east.plane.kubeconfig,
        etcd_config=volume / CLIENT_FILE,
        flags=[
            "--mesh",
            f"--listen-address={LOOPBACK}:{port}",
            f"--mesh-endpoints={LOOPBACK}:{port}",
            f"--lease-namespace={NAMESPACE}",
        ],
    )


async def _join_readers(east: Local) -> list[Credentials]:
    """Gives east a CA and a Peer for each reader, and returns each reader's credentials."""
    api, own = east.plane.api, new_authority("east", 3650 * _LIFETIME)
    keys = {"ca.crt": own.certificate_pem.decode(), "ca.key": own.key_pem.decode()}
    for kind, name, fields in (
        ("Secret", CA_SECRET, {"stringData": keys}),
        ("ConfigMap", IDENTITY, {}),
    ):
        metadata = {"namespace": NAMESPACE, "name": name}
        await api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields})

    async def join(name: str, cluster_id: int) -> KeyPair:
        authority = new_authority(name, _LIFETIME)
        # An exporter never dials its peers.
        endpoints, ca = [f"{LOOPBACK}:{cluster_id}"], authority.certificate_pem.decode()
        spec = {"clusterID": cluster_id, "endpoints": endpoints, "ca": ca}
        kind = {"apiVersion": PEERS.group_version, "kind": "Peer"}
        await api.create({**kind, "metadata": {"name": name}, "spec": spec})
        return issue(authority, name, _LIFETIME)

    pairs = [await join(f"reader-{number}", number + 2) for number in range(_READERS)]
    trusted = _Pem(own.certificate_pem)
    return [Credentials(_Pem(each.certificate_pem), _Pem(each.key_pem), trusted) for each in pairs]


@asynccontextmanager
async def _reader(config: EtcdConfig, number: int, stopwatch: Stopwatch) -> AsyncIterator[None]:
    """Lists and watches east's records, as a daemon does."""

    async def report(inbox: Inbox) -> None:
        while True:
            for event in await inbox.take(None):
                for address in msgspec.json.decode(event.kv.value, type=_Record).backends:
                    stopwatch.saw(f"{number} {address}")

    async with connect(config) as connection, background(connection.serve()):
        with connection.inbox() as inbox:
            await inbox.watch(_RECORDS)
            listed = sum([len(page) async for _, page in connection.pages(_RECORDS)])
            assert listed == _SERVICES
            async with background(report(inbox)):
                yield


def _verdict(value: float, target: float) -> str:
    return f"target {target:g}, {'met' if value < target else '**missed**'}"
