"""Measures the daemon at ten and twenty times the standard load."""

import asyncio
import math
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import subjects
from bench.local import Local, local_cluster
from bench.measure import (
    SECONDS,
    BackendChange,
    Churn,
    Rows,
    churn,
    launch,
    resident_mib,
    timed_change,
    until_all_written,
    until_quiet,
)
from bench.progress import announce, say
from bench.remote import Load, Remotes, remotes, rotation
from lab.servers.daemons import Daemon
from lab.waiting import background, until

_RUNS = 3
_PROBE_PERIOD = 0.1


async def tenfold(directory: Path) -> Rows:
    """Measures 50,000 slices: first the floor and then the daemon, each on a new cluster."""
    async with remotes(directory, Load(services=5000)) as mesh:
        announce("the floor")
        async with local_cluster(directory / "floor", mesh.load.names) as local:
            floor = subjects.Floor(local)
            base = await until_all_written(local, mesh.sources, floor.write_all(mesh.sources))
            floor_runs = await _runs(local, mesh, None, floor.write)
        announce("the daemon")
        async with local_cluster(directory / "daemon", mesh.load.names) as local:
            daemon = subjects.daemon(local, mesh)
            try:
                start = await until_all_written(local, mesh.sources, launch(daemon))
                runs = await _runs(local, mesh, daemon, None)
                memory = resident_mib(daemon)
            finally:
                await daemon.kill()
    p99, floor_p99 = _median_p99(runs), _median_p99(floor_runs)
    return {
        "50,000 slices: start to all written": (
            f"{start.last:.0f} s, {start.last / base.last:.2f} x the floor"
        ),
        "50,000 slices: latency at 150/s, p99": f"{p99:.0f} ms, {p99 / floor_p99:.2f} x the floor",
        "50,000 slices: CPU a change at 150/s": f"{median(run.cpu_ms for run in runs):.2f} ms",
        "50,000 slices: resident memory": f"{memory:.0f} MiB",
    }


async def twentyfold(directory: Path) -> Rows:
    """Measures 100,000 slices: a first start, changes, and a restart."""
    load, worst = Load(services=10_000), _Worst()
    async with (
        remotes(directory, load) as mesh,
        local_cluster(directory / "local", load.names) as local,
    ):
        daemon = subjects.daemon(local, mesh)
        try:
            daemon.start()
            async with background(worst.follow(daemon)):
                start = await until_all_written(local, mesh.sources, asyncio.sleep(0))
                runs = await _runs(local, mesh, daemon, None)
            lost, writes = len(daemon.logs("lost the Lease")), await local.writes("endpointslices")
            await daemon.restart()
            async with background(worst.follow(daemon)):
                checked = await _until_all_checked(daemon, load)
            lost += len(daemon.logs("lost the Lease"))
            writes = await local.writes("endpointslices") - writes
        finally:
            await daemon.kill()
    return {
        "100,000 slices: start to all written": f"{start.last:.0f} s",
        "100,000 slices: latency at 150/s, p99": f"{_median_p99(runs):.0f} ms",
        "100,000 slices: restart to all checked": f"{checked:.0f} s, {writes} writes",
        "100,000 slices: most resident memory": f"{worst.memory_mib:.0f} MiB",
        "100,000 slices: slowest `/healthz` answer": f"{worst.probe_s:.2f} s",
        "100,000 slices: times the Lease was lost": str(lost),
    }


@dataclass
class _Worst:
    """The daemon's highest memory use and slowest /healthz answer, as a kubelet would see them."""

    memory_mib: float = 0
    probe_s: float = 0

    async def follow(self, daemon: Daemon) -> None:
        async def listens() -> bool:
            return (await daemon.get("/healthz"))[0] == 200

        await daemon.until(listens, "it answered a probe")
        while True:
            started = time.perf_counter()
            answered = await listens()
            took = time.perf_counter() - started if answered else math.inf
            self.probe_s = max(self.probe_s, took)
            self.memory_mib = max(self.memory_mib, resident_mib(daemon))
            await asyncio.sleep(_PROBE_PERIOD)


async def _runs(
    local: Local, mesh: Remotes, daemon: Daemon | None, then: BackendChange | None
) -> list[Churn]:
    await until_quiet(local.plane.apiserver, longest=9)
    sources, change = rotation(mesh.sources), timed_change(local, then)
    runs = [
        await churn(local.imported, daemon, sources, change, 150, SECONDS) for _ in range(_RUNS)
    ]
    say("p99 of each run: " + ", ".join(f"{run.percentile_ms(0.99):.0f} ms" for run in runs))
    return runs


def _median_p99(runs: list[Churn]) -> float:
    return median(run.percentile_ms(0.99) for run in runs)


async def _until_all_checked(daemon: Daemon, load: Load) -> float:
    async def all_checked() -> bool:
        if len(daemon.logs("cluster is ready")) < load.peers:
            return False
        if await daemon.metric("clustermesh_sync_endpoints_desired") != load.endpoints:
            return False
        return await daemon.metric("clustermesh_sync_queue_depth") == 0

    say("checking every slice after a restart")
    started = time.perf_counter()
    while True:
        await until(all_checked, "the daemon to check every slice", timeout=900, period=1)
        took = time.perf_counter() - started
        await asyncio.sleep(3)  # a peer that confirms its listing late has its slices checked again
        if await all_checked():
            return took
