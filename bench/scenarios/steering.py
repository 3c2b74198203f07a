"""How fast a drain and a failover reach the slices, beside the floor for the same writes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench import subjects
from bench.local import Local, for_each, local_cluster
from bench.measure import (
    SECONDS,
    BackendChange,
    Rows,
    churn,
    launch,
    until_all_written,
    until_quiet,
)
from bench.progress import announce, say
from bench.remote import NAMESPACE, Load, Remotes, Source, remotes, rotation
from lab.clients import objects
from lab.clients.api import collection
from lab.clients.slices import SERVICE_LABEL, SLICES

_LOAD = Load(peers=1, services=500)
_ROUNDS = 3
_DRAINS = 5  # in each round, since one takes only a second
_POLICIES = "/apis/clustermesh-sync.dev/v1alpha1/peerpolicies"
_LOCAL_FIRST = {"clustermesh-sync.dev/failover": "local > *"}

_Action = Callable[[], Awaitable[object]]


class _Figures(NamedTuple):
    drain_s: float
    failover_ms: float


async def steering(directory: Path) -> Rows:
    """Measures drains and failovers. Each Service has one local endpoint, and ten in the peer."""
    floors, ours = [], []
    async with remotes(directory, _LOAD) as mesh:
        for number in range(_ROUNDS):
            announce(f"round {number + 1} of {_ROUNDS}")
            floors.append(await _measure(directory / f"floor-{number}", mesh, _floor))
            ours.append(await _measure(directory / f"daemon-{number}", mesh, _daemon))
    floor, own = (_Figures(*map(median, zip(*each, strict=True))) for each in (floors, ours))
    return {
        "Drain of a peer with 500 Services": (
            f"{own.drain_s:.2f} s, {own.drain_s / floor.drain_s:.2f} x the floor"
        ),
        "From the last local endpoint's removal to ready remote ones, p50": (
            f"{own.failover_ms:.1f} ms, {own.failover_ms / floor.failover_ms:.2f} x the floor"
        ),
    }


async def _measure(
    directory: Path, mesh: Remotes, subject: Callable[[Local, Remotes], Awaitable[_Figures]]
) -> _Figures:
    async with local_cluster(directory, mesh.load.names) as local:
        await for_each(mesh.load.names, lambda name: _write_own(local, name, "POST", ["10.9.0.1"]))
        return await subject(local, mesh)


async def _floor(local: Local, mesh: Remotes) -> _Figures:
    floor = subjects.Floor(local)
    await until_all_written(local, mesh.sources, floor.write_all(mesh.sources))
    make_reserve = partial(floor.write, reserve=True)
    drain = await _median_drain(
        local,
        mesh,
        drain=partial(for_each, mesh.sources, make_reserve),
        undrain=partial(floor.write_all, mesh.sources),
    )
    await _until_reserves(local, mesh, for_each(mesh.sources, make_reserve))
    await until_quiet(local.plane.apiserver, longest=6)
    return _Figures(drain, await _fail_over(local, mesh, floor.write))


async def _daemon(local: Local, mesh: Remotes) -> _Figures:
    daemon, api = subjects.daemon(local, mesh), local.plane.api
    policy = {
        "apiVersion": "clustermesh-sync.dev/v1alpha1",
        "kind": "PeerPolicy",
        "metadata": {"name": mesh.peers[0].name},
        "spec": {"mode": "Drained"},
    }

    async def prefer_local(name: str) -> None:
        service = objects.global_service(NAMESPACE, name)
        await api.patch(service, {"metadata": {"annotations": _LOCAL_FIRST}})

    try:
        await until_all_written(local, mesh.sources, launch(daemon))
        await until_quiet(daemon, longest=30)
        drain = await _median_drain(
            local,
            mesh,
            drain=partial(api.request, "POST", _POLICIES, policy),
            undrain=partial(api.request, "DELETE", _POLICIES),
        )
        await _until_reserves(local, mesh, for_each(mesh.load.names, prefer_local))
        await until_quiet(daemon, longest=30)
        return _Figures(drain, await _fail_over(local, mesh, lambda _: asyncio.sleep(0)))
    finally:
        await daemon.kill()


async def _median_drain(local: Local, mesh: Remotes, *, drain: _Action, undrain: _Action) -> float:
    seconds = []
    for _ in range(_DRAINS):
        await until_quiet(local.plane.apiserver, longest=3)
        seconds.append(await _until_reserves(local, mesh, drain()))
        await until_all_written(local, mesh.sources, undrain())
    say("drains: " + ", ".join(f"{each:.2f} s" for each in seconds))
    return median(seconds)


async def _until_reserves(local: Local, mesh: Remotes, start: Awaitable[object]) -> float:
    for source in mesh.sources:
        local.imported.expect(source.addresses[0], ready=False)
    await start
    return (await local.imported.latencies())[-1]


async def _fail_over(local: Local, mesh: Remotes, then: BackendChange) -> float:
    async def change(source: Source) -> None:
        local.imported.expect(source.addresses[0])
        await _write_own(local, source.service, "PUT", [])
        await then(source)

    result = await churn(local.imported, None, rotation(mesh.sources), change, 20, SECONDS)
    return result.percentile_ms(0.5)


async def _write_own(local: Local, service: str, method: str, addresses: list[str]) -> None:
    body = {
        "metadata": {"name": service, "labels": {SERVICE_LABEL: service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]} for address in addresses],
    }
    path = collection(*SLICES, NAMESPACE) + (f"/{service}" if method == "PUT" else "")
    await local.plane.client.request(method, path, body)
