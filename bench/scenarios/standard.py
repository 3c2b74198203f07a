"""The standard load, measured the same way for each subject, each on a new local cluster."""

from collections.abc import Callable
from itertools import repeat
from pathlib import Path

import msgspec

from bench.local import Local, local_cluster
from bench.measure import (
    SECONDS,
    Start,
    churn,
    launch,
    resident_mib,
    timed_change,
    until_all_written,
    until_quiet,
)
from bench.remote import NAMESPACE, Remotes, publish, rotation
from bench.subjects import Floor
from lab.host.process import Process

LARGE_SERVICE = 5000


class Figures(msgspec.Struct):
    """One subject's results in one round. The floor has no start-up, CPU or memory figures."""

    first_write_s: float | None
    start_s: float
    slow_p50_ms: float
    fast_p99_ms: float
    cpu_ms: float | None = None
    memory_mib: float | None = None
    large_cpu_ms: float | None = None

    def __str__(self) -> str:
        known = msgspec.structs.asdict(self).items()
        return ", ".join(f"{name} {value:.2f}" for name, value in known if value is not None)


async def measure_floor(directory: Path, remotes: Remotes) -> Figures:
    async with local_cluster(directory, remotes.load.names) as local:
        floor = Floor(local)
        start = await until_all_written(local, remotes.sources, floor.write_all(remotes.sources))
        await until_quiet(local.plane.apiserver, longest=6)
        return await _latencies(local, remotes, None, floor, start)


async def measure(
    directory: Path, remotes: Remotes, subject: Callable[[Local, Remotes], Process]
) -> Figures:
    async with local_cluster(directory, remotes.load.names) as local:
        process = subject(local, remotes)
        try:
            start = await until_all_written(local, remotes.sources, launch(process))
            await until_quiet(process, longest=30)
            figures = await _latencies(local, remotes, process, None, start)
            figures.memory_mib = resident_mib(process)
            figures.large_cpu_ms = await _large_service(local, remotes, process)
        finally:
            await process.kill()
    return figures


async def _latencies(
    local: Local, remotes: Remotes, process: Process | None, floor: Floor | None, start: Start
) -> Figures:
    sources = rotation(remotes.sources)
    change = timed_change(local, floor.write if floor else None)
    slow = await churn(local.imported, process, sources, change, 20, SECONDS)
    fast = await churn(local.imported, process, sources, change, 150, SECONDS)
    percentiles = slow.percentile_ms(0.5), fast.percentile_ms(0.99)
    if process is None:
        return Figures(None, start.last, *percentiles)
    return Figures(*start, *percentiles, fast.cpu_ms)


async def _large_service(local: Local, remotes: Remotes, process: Process) -> float:
    peer = remotes.peers[0]
    (source,) = await publish(peer, ["large"], LARGE_SERVICE)
    for address in source.addresses:
        local.imported.expect(address)
    await local.create_services(["large"])
    await local.imported.latencies()
    await until_quiet(process, longest=60)
    # Slower than the batch period, so that no two changes are batched.
    result = await churn(local.imported, process, repeat(source), timed_change(local), 1.5, SECONDS)
    await peer.delete(NAMESPACE, "large")
    return result.cpu_ms
