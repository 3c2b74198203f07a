"""The standard load, measured the same way for each subject, each on a new local cluster."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path

import msgspec

from bench.local import Local, local_cluster
from bench.measure import (
    SECONDS,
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
_SLOW, _FAST = 20, 150  # changes a second


class Figures(msgspec.Struct, kw_only=True):
    """One subject's results in one round. A floor has only some of them."""

    first_write_s: float | None = None
    start_s: float | None = None
    slow_p50_ms: float | None = None
    fast_p99_ms: float
    cpu_ms: float | None = None
    total_cpu_ms: float = 0  # of a change, in the subject and the benchmark together
    memory_mib: float | None = None
    large_cpu_ms: float | None = None

    def __str__(self) -> str:
        known = msgspec.structs.asdict(self).items()
        return ", ".join(f"{name} {value:.2f}" for name, value in known if value)


async def measure_floors(
    directory: Path, remotes: Remotes, daemon: Figures
) -> tuple[Figures, Figures]:
    """Measures the floor, and then again beside a process that burns the CPU which it saves."""
    async with local_cluster(directory, remotes.load.names) as local:
        floor = Floor(local)
        start = await until_all_written(local, remotes.sources, floor.write_all(remotes.sources))
        await until_quiet(local.plane.apiserver, longest=6)
        sources, change = rotation(remotes.sources), timed_change(local, floor.write)
        run = partial(churn, local.imported, None, sources, change, seconds=SECONDS)
        slow, fast = await run(_SLOW), await run(_FAST)
        saved = daemon.total_cpu_ms - fast.own_cpu_ms
        argv = [sys.executable, "-m", "bench.burner", str(_FAST), str(saved)]
        async with Process("the burner", argv, directory / "burner.log"):
            burning = await run(_FAST)
    plain = Figures(
        start_s=start.last,
        slow_p50_ms=slow.percentile_ms(0.5),
        fast_p99_ms=fast.percentile_ms(0.99),
        total_cpu_ms=fast.own_cpu_ms,
    )
    return plain, Figures(fast_p99_ms=burning.percentile_ms(0.99))


async def measure(
    directory: Path, remotes: Remotes, subject: Callable[[Local, Remotes], Process]
) -> Figures:
    async with local_cluster(directory, remotes.load.names) as local:
        process = subject(local, remotes)
        try:
            start = await until_all_written(local, remotes.sources, launch(process))
            await until_quiet(process, longest=30)
            sources, change = rotation(remotes.sources), timed_change(local)
            run = partial(churn, local.imported, process, sources, change, seconds=SECONDS)
            slow, fast = await run(_SLOW), await run(_FAST)
            return Figures(
                first_write_s=start.first,
                start_s=start.last,
                slow_p50_ms=slow.percentile_ms(0.5),
                fast_p99_ms=fast.percentile_ms(0.99),
                cpu_ms=fast.cpu_ms,
                total_cpu_ms=fast.cpu_ms + fast.own_cpu_ms,
                memory_mib=resident_mib(process),
                large_cpu_ms=await _large_service(local, remotes, process),
            )
        finally:
            await process.kill()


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
