"""`python -m bench.recovery`: measures the times that docs/concepts/failures.md promises.

Three clusters suffer their faults at the same time, so it takes about a minute.
"""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import uvloop

from bench.recovery_cluster import FIRST, NAMESPACE, SECOND, Cluster
from lab.clients import objects
from lab.clients.slices import mesh_slices
from lab.errors import LabError
from lab.host.files import scratch_directory
from lab.host.ports import LOOPBACK
from lab.servers.peer import FakePeer
from lab.waiting import Probe, together, until

_TTL = 40  # longer than any other fault lasts
_OUTAGE = 15  # long enough for every backoff to reach its maximum


class Row(NamedTuple):
    event: str
    promised: str
    seconds: float


async def _timed(event: str, promised: str, probe: Probe) -> Row:
    started = time.monotonic()
    await until(probe, f"the end of {event!r}", timeout=120)
    return Row(event, promised, time.monotonic() - started)


async def _outage(cluster: Cluster, peer: FakePeer) -> list[Row]:
    await cluster.links[peer.name].cut()
    noticed = await _timed(
        "A peer is cut off: shown as stale",
        "At once",
        lambda: cluster.daemons[0].logs(cluster=peer.name, state="stale"),
    )
    changed = await cluster.change(peer)
    await asyncio.sleep(_OUTAGE)
    await cluster.links[peer.name].heal()
    return [noticed, await _timed("etcd is back", "10 s", changed)]


async def _silence(cluster: Cluster, peer: FakePeer) -> list[Row]:
    await cluster.links[peer.name].silence(new=False)
    return [await _timed("A link to etcd goes silent", "20 s", await cluster.change(peer))]


async def _failover(cluster: Cluster, peer: FakePeer) -> list[Row]:
    used, spare = cluster.links[peer.name], await cluster.relay(peer.mesh_etcd.port)
    await spare.cut()
    dials = used.total_connections
    peer.configure(
        cluster.config, endpoints=[f"https://{LOOPBACK}:{r.port}" for r in (used, spare)]
    )
    await until(lambda: used.total_connections > dials, "the new config file to be read")
    await until(await cluster.change(peer), "the new connection to work")
    await spare.heal()
    await used.cut()
    refused = await _timed("One of a peer's endpoints fails", "10 s", await cluster.change(peer))
    await used.heal()
    await spare.silence()
    return [refused, await _timed("It goes silent instead", "20 s", await cluster.change(peer))]


async def _expiry(cluster: Cluster, peer: FakePeer) -> list[Row]:
    await cluster.links[peer.name].cut()
    return [await _timed("The cache TTL ends", f"{_TTL} s", lambda: not cluster.shown(peer))]


async def _removal(cluster: Cluster, peer: FakePeer) -> list[Row]:
    (item,) = await mesh_slices(cluster.plane.api, cluster=peer.name)
    seen = len(cluster.watch.history(FIRST, peer.name))
    await cluster.plane.api.delete(item)
    repaired = await _timed(
        "A slice is deleted", "At once", lambda: cluster.watch.history(FIRST, peer.name)[seen + 1 :]
    )
    cluster.config.remove(peer.name)
    gone = await _timed("A peer's config file is removed", "3 s", lambda: not cluster.shown(peer))
    return [repaired, gone]


async def _leaders_and_restart(cluster: Cluster, peer: FakePeer) -> list[Row]:
    leader, standby = cluster.daemons
    rows: list[Row] = []
    for event, promised in (("The leader gets SIGTERM", "3 s"), ("The leader is killed", "20 s")):
        await standby.wait_for_log("standing by")
        await standby.wait_for_log("cluster is ready")
        started = time.monotonic()
        await (leader.kill() if rows else leader.stop())
        await until(await cluster.change(peer), "the standby to write")
        rows.append(Row(event, promised, time.monotonic() - started))
        leader.start()
        leader, standby = standby, leader
    await standby.kill()
    await cluster.plane.stop()
    changed = await cluster.change(peer)
    await asyncio.sleep(_OUTAGE)
    await cluster.plane.start()
    return [*rows, await _timed("The apiserver is back", "10 s", changed)]


async def _silent_apiserver(cluster: Cluster, peer: FakePeer) -> list[Row]:
    await peer.put(NAMESPACE, SECOND, ["10.2.0.1"])
    await cluster.links["apiserver"].silence(new=False)
    await cluster.plane.api.create(objects.global_service(NAMESPACE, SECOND))
    return await together(
        _timed("A link to the apiserver goes silent: a write", "20 s", await cluster.change(peer)),
        _timed("The same: a watch", "45 s", lambda: cluster.watch.history(SECOND)),
    )


async def measure(directory: Path) -> list[Row]:
    of_peers = (_outage, _silence, _failover, _expiry, _removal)
    async with AsyncExitStack() as stack:
        many, pair, lone = (Cluster(directory / name, stack) for name in ("many", "pair", "lone"))
        await together(
            many.start(f"--clustermesh-cache-ttl={_TTL}s", peers=len(of_peers)),
            pair.start(replicas=2),
            lone.start(),
        )
        groups = await together(
            *(fault(many, peer) for fault, peer in zip(of_peers, many.peers, strict=True)),
            _leaders_and_restart(pair, pair.peers[0]),
            _silent_apiserver(lone, lone.peers[0]),
        )
    return [row for group in groups for row in group]


def table(rows: list[Row]) -> str:
    lines = [f"| {row.event} | {row.promised} | {row.seconds:.1f} s |" for row in rows]
    return "\n".join(["| Event | Promised | Measured |", "|---|---|---|", *lines])


if __name__ == "__main__":
    try:
        with scratch_directory(in_memory=False) as scratch:
            print(table(uvloop.run(measure(scratch))))
    except LabError as error:
        sys.exit(f"Error: {error}")
