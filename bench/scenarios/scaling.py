"""Measures the daemon with many peers, over a restart, at its top rate, and with unrelated data."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import subjects
from bench.local import Local
from bench.measure import (
    Rows,
    churn,
    cores_used,
    cpu_seconds,
    resident_mib,
    timed_change,
    until_quiet,
)
from bench.remote import Load, Remotes, Source, publish, rotation
from bench.subjects import synced
from lab.servers.daemons import Daemon

_RATES = (100, 150, 175, 200, 250, 300, 350, 400, 450, 500, 600, 800, 1000, 1500, 2000)
_SUSTAINED_P99_MS = 1000


async def many_peers(directory: Path) -> Rows:
    load = Load(peers=250, services=2)
    async with synced(directory, load, cached=True) as (_, mesh, daemon, start):
        await until_quiet(daemon, longest=15)
        share = await cores_used(daemon, 60)  # a minute includes one heartbeat
        port = mesh.peers[0].mesh_etcd.port
        sockets = psutil.Process(daemon.pid).net_connections()
        connections = sum(1 for each in sockets if each.raddr and each.raddr.port == port)
    return {
        "250 cached peers: start to all written": f"{start.last:.1f} s",
        "250 cached peers: connections to etcd": str(connections),
        "250 cached peers: CPU at rest": f"{share:.1%} of a core",
    }


async def busy(directory: Path) -> Rows:
    """Measures a restart, the highest change rate, and the cost of unrelated data, in one run."""
    async with synced(directory, Load()) as (local, mesh, daemon, _):
        sources = rotation(mesh.sources)
        await until_quiet(daemon, longest=30)
        rows = await _restart(local, daemon, sources)
        rows |= await _highest_rate(local, mesh, daemon, sources)
        return rows | await _bystanders(local, mesh, daemon)


async def _restart(local: Local, daemon: Daemon, sources: Iterator[Source]) -> Rows:
    await daemon.stop()
    writes = await local.writes("endpointslices")
    daemon.start()
    await daemon.wait_for_log("leading")
    # These changes arrive while the daemon is still checking the 5,000 slices.
    changes = await churn(local.imported, daemon, sources, timed_change(local), 20, 1)
    await until_quiet(daemon, longest=30)
    extra = await local.writes("endpointslices") - writes - len(changes.latencies)
    return {
        "Restart over 5,000 correct slices: writes": str(extra),
        "Restart: slowest of 20 live changes in its first second as leader": (
            f"{changes.percentile_ms(1):.0f} ms"
        ),
    }


async def _highest_rate(
    local: Local, mesh: Remotes, daemon: Daemon, sources: Iterator[Source]
) -> Rows:
    plane = local.plane
    pids = {
        "kube-apiserver": [plane.apiserver.pid],
        "its etcd": [plane.etcd.members[0].pid],
        "the daemon": [daemon.pid],
        "the peers' etcds": [peer.mesh_etcd.members[0].pid for peer in mesh.peers],
        "the benchmark": [os.getpid()],
    }

    def cpu() -> dict[str, float]:
        return {name: sum(map(cpu_seconds, group)) for name, group in pids.items()}

    rows = {"Highest rate sustained": f"below {_RATES[0]} changes/s"}
    for rate in _RATES:
        before, started = cpu(), time.perf_counter()
        result = await churn(local.imported, daemon, sources, timed_change(local), rate, 10)
        elapsed = time.perf_counter() - started
        if result.rate < 0.95 * rate or result.percentile_ms(0.99) > _SUSTAINED_P99_MS:
            break
        cores = (f"{name} {(used - before[name]) / elapsed:.2f}" for name, used in cpu().items())
        rows = {
            "Highest rate sustained": f"{rate} changes/s, p99 {result.percentile_ms(0.99):.0f} ms",
            "Cores in use at that rate": ", ".join(cores),
        }
    return rows


async def _bystanders(local: Local, mesh: Remotes, daemon: Daemon) -> Rows:
    async def put_unwanted(source: Source) -> None:
        await source.put(source.replace_backend()[1])

    async def put_foreign(source: Source) -> None:
        source.replace_backend()
        await other_manager.write(source)

    await until_quiet(daemon, longest=45)
    start = resident_mib(daemon)
    other_manager = subjects.Floor(local, manager="endpointslice-controller.k8s.io")
    await other_manager.write_all(mesh.sources)
    foreign = await churn(local.imported, daemon, rotation(mesh.sources), put_foreign, 150, 10)
    with_foreign = resident_mib(daemon)

    names = [f"unwanted-{n}" for n in range(mesh.load.services)]
    unwanted = [each for peer in mesh.peers for each in await publish(peer, names, 10)]
    await until_quiet(daemon, longest=15)
    changes = await churn(local.imported, daemon, rotation(unwanted), put_unwanted, 150, 10)
    return {
        "5,000 slices of another manager": (
            f"{with_foreign - start:+.0f} MiB, {foreign.cpu_ms:.2f} ms CPU a change"
        ),
        "5,000 records that no Service wants": (
            f"{resident_mib(daemon) - with_foreign:+.0f} MiB, {changes.cpu_ms:.2f} ms CPU a change"
        ),
    }
