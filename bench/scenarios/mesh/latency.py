"""Times a Pod's readiness on its way to an import's slice in a joined cluster."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from itertools import cycle, product
from pathlib import Path
from statistics import median

from bench.local import for_each
from bench.measure import Rows, until_quiet
from bench.progress import say
from bench.remote import NAMESPACE, Source, new_addresses
from bench.scenarios.mesh.cluster import JoinedCluster, joined_cluster, new_identity
from bench.stopwatch import Stopwatch, watch_slices
from bench.subjects import Floor
from lab.clients import objects
from lab.clients.api import Json
from lab.clients.slices import SERVICE_LABEL
from lab.host.ports import free_port
from lab.servers.commands import SLICE_CONTROLLERS
from lab.servers.peer import FakePeer
from lab.waiting import background, together

# The first Pod of each Service is not timed, and shows that the path works.
_SERVICES, _PODS_EACH, _ROUNDS = 20, 10, 3
_PAUSE = 0.04  # after each change, for the work that follows it
_TARGET = 1.5

_Change = Callable[[], Awaitable[float]]  # makes one change, and returns the seconds that it took


async def joined(directory: Path) -> Rows:
    """Makes Pods ready in east, and times each until west's slice shows it.

    The floor's changes alternate with ours, so that the machine's noise affects both alike.
    """
    names, seen = [f"svc-{number}" for number in range(_SERVICES)], Stopwatch()
    async with AsyncExitStack() as stack:
        east, west = await _two_joined_clusters(stack, directory)
        await stack.enter_async_context(
            background(watch_slices(seen, west.local.plane.client, SERVICE_LABEL))
        )
        await east.api.apply(objects.node("node"))
        await east.export(names, select_pods=True)
        pods = iter(await _unready_pods(east, names))
        floor = await _floor(east, west, seen)

        async def ours() -> float:
            pod = next(pods)
            # A Pod is ready once it is written, but its slice could overtake that write's answer.
            seen.expect(pod["status"]["podIP"])
            started = time.perf_counter()
            await _write_status(east, pod)
            writing = time.perf_counter() - started
            return (await seen.latencies())[0] - writing

        for change in (ours, floor) * _SERVICES:
            await change()
        await until_quiet(west.local.plane.apiserver, longest=3)
        rounds = [await _round(ours, floor) for _ in range(_ROUNDS)]
    p50, floors = map(median, zip(*rounds, strict=True))
    verdict = "met" if p50 / floors <= _TARGET else "**missed**"
    return {
        "A Pod turns ready: to an import's slice in a joined cluster, p50": (
            f"{p50:.1f} ms, {p50 / floors:.2f} x the floor (target {_TARGET} x: {verdict})"
        )
    }


async def _two_joined_clusters(stack: AsyncExitStack, directory: Path) -> list[JoinedCluster]:
    clusters, processes = [], []
    for number, (name, controllers) in enumerate((("east", SLICE_CONTROLLERS), ("west", ())), 1):
        starting = joined_cluster(
            directory / name, new_identity(name, number, free_port()), controllers
        )
        clusters.append(await stack.enter_async_context(starting))
    for cluster, other in zip(clusters, reversed(clusters), strict=True):
        await cluster.api.create(other.identity.as_peer())
        processes += [cluster.exporter(), cluster.daemon()]
    for process in processes:
        await stack.enter_async_context(process)
    await together(*(process.wait_until_ready() for process in processes))
    return clusters


async def _unready_pods(east: JoinedCluster, names: list[str]) -> list[Json]:
    """Creates the Services' Pods. Returns them as they are once ready, with Services in turn."""
    places = [
        (f"{name}-{number}", new_addresses(1), name)
        for number, name in product(range(_PODS_EACH), names)
    ]

    async def create(place: tuple[str, list[str], str]) -> None:
        await east.api.apply(_pod(*place, ready=False))

    await for_each(places, create)
    return [_pod(*place, ready=True) for place in places]


async def _floor(east: JoinedCluster, west: JoinedCluster, seen: Stopwatch) -> _Change:
    """A function that times the three writes of a change, for a Service that nobody exports."""
    source = Source(FakePeer("floor", east.etcd), "floor", new_addresses(_PODS_EACH))
    for cluster in (east, west):
        service = objects.global_service(NAMESPACE, "floor", annotations={objects.GLOBAL: None})
        cluster.local.service_uids["floor"] = (await cluster.api.create(service))["metadata"]["uid"]
    in_east, in_west = (Floor(cluster.local, manager="benchmark") for cluster in (east, west))
    # A Pod is written first here too, so that the servers are as busy when the clock starts.
    address = new_addresses(1)
    pods = cycle(_pod("floor", address, "floor", ready=ready) for ready in (False, True))
    await east.api.apply(next(pods))

    async def change() -> float:
        address, record = source.replace_backend()
        await _write_status(east, next(pods))
        seen.expect(address)
        await in_east.write(source)
        await source.put(record)
        await in_west.write(source)
        return (await seen.latencies())[0]

    return change


async def _round(ours: _Change, floor: _Change) -> tuple[float, float]:
    """Makes both kinds of change in turn, and returns the p50 of each in milliseconds."""
    seconds = []
    for change in (ours, floor) * (_SERVICES * (_PODS_EACH - 1) // _ROUNDS):
        await asyncio.sleep(_PAUSE)
        seconds.append(await change())
    p50, floors = 1000 * median(seconds[::2]), 1000 * median(seconds[1::2])
    say(f"p50 {p50:.1f} ms, and {floors:.1f} ms for the floor")
    return p50, floors


def _pod(name: str, addresses: list[str], service: str, *, ready: bool) -> Json:
    return objects.pod(
        NAMESPACE, name, addresses, labels={"app": service}, node="node", ready=ready
    )


async def _write_status(east: JoinedCluster, pod: Json) -> None:
    await east.api.patch(pod, {"status": pod["status"]}, "/status")
