"""Measures an exporter that serves its own etcd to 100 peers, through its listener."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgspec

from bench import subjects
from bench.measure import SECONDS, Rows, churn, cpu_seconds, resident_mib, until_quiet
from bench.progress import say
from bench.remote import Load, Source, new_addresses, rotation
from bench.scenarios.mesh.cluster import JoinedCluster, joined_cluster, new_identity
from bench.stopwatch import Stopwatch
from clustermesh.etcd import Inbox, Span, connect
from clustermesh.peers.etcd_config import EtcdConfig
from lab.host.ports import free_port
from lab.servers.peer import FakePeer
from lab.waiting import background

_READERS, _SERVICES, _BACKENDS = 100, 500, 10
_RATE = 10
_CPU_TARGET_MS, _MEMORY_TARGET_MIB = 0.2, 150
_RECORDS = Span.prefix("cilium/state/services/v1/east/")


class _Record(msgspec.Struct):
    backends: dict[str, msgspec.Raw]


async def listener(directory: Path) -> Rows:
    """Measures the CPU for each event that a reader gets, and the memory of exporter and etcd.

    The CPU is the whole exporter's, so it includes the publishing of each change.
    """
    names, seen = Load(services=_SERVICES).names, Stopwatch()
    async with AsyncExitStack() as stack:
        starting = joined_cluster(directory / "east", new_identity("east", 1, free_port()))
        east = await stack.enter_async_context(starting)
        await east.local.create_services(names)
        peer, etcd = FakePeer("east", east.etcd), east.etcd.process
        sources = [Source(peer, name, new_addresses(_BACKENDS)) for name in names]
        writer = subjects.Floor(east.local, manager="benchmark")
        await writer.write_all(sources)
        configs = await _join_readers(east)
        exporter = await stack.enter_async_context(east.exporter())
        await exporter.wait_until_ready()

        say(f"connecting {_READERS} readers")
        for number, config in enumerate(configs):
            await stack.enter_async_context(_reader(config, number, seen))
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
        files = east.etcd_files_mib()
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


async def _join_readers(east: JoinedCluster) -> list[EtcdConfig]:
    """Gives east a Peer for each reader, and returns how each reader connects."""
    # An exporter never dials its peers, so nothing need listen at their port.
    port = free_port()
    readers = [new_identity(f"reader-{number}", number + 2, port) for number in range(_READERS)]
    for each in readers:
        await east.api.create(each.as_peer())
    return [each.reading(east.identity) for each in readers]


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
