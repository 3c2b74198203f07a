"""Fits formulas for each process's memory and CPU, and checks them at two other sizes."""

import gc
from pathlib import Path

from bench.measure import Rows, churn, cores_used, resident_mib, timed_change, until_quiet
from bench.progress import announce
from bench.remote import Load, rotation
from bench.scenarios.capacity.formulas import CPU, DAEMON, FORMULAS, MEMORY, Formula, Sample, Size
from bench.scenarios.capacity.joined import Step, growing_cluster
from bench.subjects import synced

# Each load after the first raises one of its totals. With smaller loads, buffers that have not yet
# reached their full size would be mistaken for a cost of each endpoint.
_CACHED = (
    Load(peers=10, services=200, backends=10),
    Load(peers=500, services=4, backends=10),
    Load(peers=10, services=200, backends=100),
    Load(peers=10, services=800, backends=2),
)
_AT_REST = _CACHED[:2]  # idle CPU depends only on the number of peers
_CACHED_CHECK = Load(peers=200, services=25, backends=30)
_RATE, _SECONDS = 100, 6

# Each sequence grows one cluster. The peers have their own, since each peer reads every export.
_MORE_RECORDS = (
    Step(peers=2, remote_exports=100, own_exports=100, backends=10, changes=20),
    Step(peers=2, remote_exports=900, own_exports=100, backends=10),
    Step(peers=2, remote_exports=900, own_exports=500, backends=10),
    Step(peers=2, remote_exports=900, own_exports=500, backends=40),
)
_MORE_PEERS = Step(peers=50, remote_exports=100, own_exports=100, backends=10, changes=20)
_JOINED_CHECK = Step(peers=100, remote_exports=500, own_exports=150, backends=20, changes=10)


async def capacity(directory: Path) -> Rows:
    """Measures a daemon behind KVStoreMesh and a joined cluster, each at several sizes."""
    fitted: list[Sample] = []
    for number, load in enumerate(_CACHED):
        fitted += await _behind_kvstoremesh(directory / f"cached-{number}", load)
    checks = await _behind_kvstoremesh(directory / "cached-check", _CACHED_CHECK)
    announce("a joined cluster, with more and more records")
    async with growing_cluster(directory / "records") as cluster:
        fitted += await cluster.at_rest(_MORE_RECORDS[0].peers)
        for step in _MORE_RECORDS:
            fitted += await cluster.measure(step)
    gc.collect()
    announce("a joined cluster, with more peers")
    async with growing_cluster(directory / "peers") as cluster:
        fitted += await cluster.at_rest(_MORE_PEERS.peers)
        fitted += await cluster.measure(_MORE_PEERS)
        checks += await cluster.measure(_JOINED_CHECK)
    return _rows(fitted, checks)


def _rows(fitted: list[Sample], checks: list[Sample]) -> Rows:
    rows: Rows = {}
    for process, resource in FORMULAS:
        formula = Formula(process, resource, fitted)
        rows[f"{process}: {resource}"] = str(formula)
        for each in checks:
            if (each.process, each.resource) == (process, resource) and each.size.changes:
                result = f"{each.value:.0f}, and {formula.at(each.size):.0f} by the formula"
                rows[f"{process}: {resource}, with {each.size}"] = result
    return rows


async def _behind_kvstoremesh(directory: Path, load: Load) -> list[Sample]:
    announce(f"behind KVStoreMesh: {load}")
    size = Size(load.slices, load.endpoints, cached_peers=load.peers)
    async with synced(directory, load, cached=True) as (local, mesh, daemon, _):
        await until_quiet(daemon, longest=15)
        samples = []
        if load in _AT_REST:
            samples.append(Sample(DAEMON, CPU, size, 1000 * await cores_used(daemon, _SECONDS)))
        changes = rotation(mesh.sources)
        busy = await churn(local.imported, daemon, changes, timed_change(local), _RATE, _SECONDS)
        changing = size._replace(changes=_RATE)
        return [
            *samples,
            Sample(DAEMON, CPU, changing, busy.cpu_ms * _RATE),
            Sample(DAEMON, MEMORY, changing, resident_mib(daemon)),
        ]
