"""Fits formulas for the daemon's memory and CPU to four sizes, and checks them at two others."""

from pathlib import Path
from typing import NamedTuple, Self

from bench.measure import (
    Rows,
    churn,
    cores_used,
    resident_mib,
    timed_change,
    until_quiet,
)
from bench.progress import announce
from bench.remote import Load, rotation
from bench.subjects import synced

# Each `_MORE_*` load raises one of `_BASE`'s totals. With smaller loads, buffers that have not yet
# reached their full size would be mistaken for a cost of each endpoint.
_BASE = Load(peers=10, services=200, backends=10)
_MORE_PEERS = Load(peers=500, services=4, backends=10)
_MORE_ENDPOINTS = Load(peers=10, services=200, backends=100)
_MORE_SLICES = Load(peers=10, services=1000, backends=2)
_CHECKS = (Load(peers=510, services=20, backends=5), Load(peers=20, services=400, backends=40))

_RATE, _SECONDS = 100, 15


class _Cost(NamedTuple):
    memory_mib: float
    rest_millicores: float | None
    busy_millicores: float  # at `_RATE` changes a second


class _Line(NamedTuple):
    """A straight line through two points."""

    at_zero: float
    slope: float

    @classmethod
    def through(cls, one: tuple[float, float], other: tuple[float, float]) -> Self:
        slope = (other[1] - one[1]) / (other[0] - one[0])
        return cls(one[1] - slope * one[0], slope)

    def at(self, x: float) -> float:
        return self.at_zero + self.slope * x


class _Model:
    def __init__(self, costs: dict[Load, _Cost]) -> None:
        def line(size: str, cost: str, other: Load) -> _Line:
            points = ((getattr(load, size), getattr(costs[load], cost)) for load in (_BASE, other))
            return _Line.through(*points)

        self._base = costs[_BASE].memory_mib
        self._peer = line("peers", "memory_mib", _MORE_PEERS).slope
        self._slice = line("slices", "memory_mib", _MORE_SLICES).slope
        self._endpoint = line("endpoints", "memory_mib", _MORE_ENDPOINTS).slope
        self._base -= self._growth(_BASE)
        self._rest = line("peers", "rest_millicores", _MORE_PEERS)
        busy = line("backends", "busy_millicores", _MORE_ENDPOINTS)
        per_change = (busy.at_zero - self._rest.at(_BASE.peers)) / _RATE
        self._change = _Line(per_change, busy.slope / _RATE)

    def predict(self, load: Load) -> _Cost:
        rest = self._rest.at(load.peers)
        busy = rest + _RATE * self._change.at(load.backends)
        return _Cost(self._base + self._growth(load), rest, busy)

    def formulas(self) -> Rows:
        rest, change = self._rest, self._change
        return {
            "Memory, in MiB": (
                f"{self._base:.0f} + {self._peer:.3f} x peers + {1000 * self._slice:.1f} x "
                f"slices / 1,000 + {1000 * self._endpoint:.2f} x endpoints / 1,000"
            ),
            "CPU, in millicores": (
                f"{rest.at_zero:.0f} + {rest.slope:.3f} x peers + changes a second x "
                f"({change.at_zero:.2f} + {change.slope:.3f} x endpoints a record)"
            ),
        }

    def _growth(self, load: Load) -> float:
        return self._peer * load.peers + self._slice * load.slices + self._endpoint * load.endpoints


async def capacity(directory: Path) -> Rows:
    """Measures memory and CPU at each mesh size, behind KVStoreMesh, and fits the formulas."""
    loads = (_BASE, _MORE_PEERS, _MORE_ENDPOINTS, _MORE_SLICES, *_CHECKS)
    costs: dict[Load, _Cost] = {}
    for number, load in enumerate(loads, 1):
        announce(f"size {number} of {len(loads)}")
        costs[load] = await _measure(directory / str(number), load)
    model = _Model(costs)
    rows = model.formulas()
    for load in _CHECKS:
        real, predicted = costs[load], model.predict(load)
        rows[f"{load}, {_RATE} changes/s"] = (
            f"{real.memory_mib:.0f} MiB and {real.busy_millicores:.0f}m; the formulas give "
            f"{predicted.memory_mib:.0f} MiB and {predicted.busy_millicores:.0f}m"
        )
    return rows


async def _measure(directory: Path, load: Load) -> _Cost:
    async with synced(directory, load, cached=True) as (local, mesh, daemon, _):
        await until_quiet(daemon, longest=30)
        # Idle CPU depends only on the number of peers. A minute includes one heartbeat.
        rest = 1000 * await cores_used(daemon, 60) if load in (_BASE, _MORE_PEERS) else None
        changes = rotation(mesh.sources)
        busy = await churn(local.imported, daemon, changes, timed_change(local), _RATE, _SECONDS)
        return _Cost(resident_mib(daemon), rest, busy.cpu_ms * _RATE)
