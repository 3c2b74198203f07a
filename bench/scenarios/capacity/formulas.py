"""Fits a linear formula for each process's memory and CPU to measurements. It does no I/O."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

DAEMON, EXPORTER, ETCD, DNS = "Daemon", "Exporter", "Exporter's etcd", "DNS server"
MEMORY, CPU = "memory in MiB", "CPU in millicores"


class Size(NamedTuple):
    """What one cluster holds, and how fast that changes. Its own exports are imports too."""

    slices: int
    endpoints: int
    cached_peers: int = 0
    joined_peers: int = 0
    imports: int = 0
    exports: int = 0
    exported_endpoints: int = 0
    changes: float = 0  # a second; in a joined cluster they are changes to its exports

    def __str__(self) -> str:
        counts = self._asdict().items()
        listed = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts if count)
        return f"{listed} a second" if self.changes else listed


class Sample(NamedTuple):
    process: str
    resource: str
    size: Size
    value: float


_TERMS: dict[str, Callable[[Size], float]] = {
    "1": lambda _: 1,
    "joined at all": lambda size: size.joined_peers > 0,
    "cached peers": lambda size: size.cached_peers,
    "joined peers": lambda size: size.joined_peers,
    "slices / 1,000": lambda size: size.slices / 1000,
    "endpoints / 1,000": lambda size: size.endpoints / 1000,
    "imports / 1,000": lambda size: size.imports / 1000,
    "exports / 1,000": lambda size: size.exports / 1000,
    "exported endpoints / 1,000": lambda size: size.exported_endpoints / 1000,
    "changes": lambda size: size.changes,
    "changes x joined peers": lambda size: size.changes * size.joined_peers,
}
_SERVING = "joined peers", "changes", "changes x joined peers"
# Each formula's terms, after its constant.
FORMULAS = {
    (DAEMON, MEMORY): (
        *("cached peers", "slices / 1,000", "endpoints / 1,000"),
        *("joined at all", "joined peers", "imports / 1,000"),
    ),
    (DAEMON, CPU): ("cached peers", "joined peers", "changes"),
    (EXPORTER, MEMORY): (
        *("joined peers", "imports / 1,000"),
        *("exports / 1,000", "exported endpoints / 1,000"),
    ),
    (EXPORTER, CPU): _SERVING,
    (ETCD, MEMORY): ("joined peers", "exported endpoints / 1,000"),
    (ETCD, CPU): _SERVING,
    (DNS, MEMORY): ("imports / 1,000", "endpoints / 1,000"),
    (DNS, CPU): ("changes",),
}


class Formula:
    """The sum of terms that comes nearest to one process's samples of one resource."""

    def __init__(self, process: str, resource: str, samples: Iterable[Sample]) -> None:
        self._terms = "1", *FORMULAS[process, resource]
        own = [each for each in samples if (each.process, each.resource) == (process, resource)]
        self._factors = _least_squares([[*self._values(each.size), each.value] for each in own])

    def __str__(self) -> str:
        constant, *factors = self._factors
        terms = zip(factors, self._terms[1:], strict=True)
        return f"{constant:.0f}" + "".join(
            f" {'-' if factor < 0 else '+'} {abs(factor):.2g} x {term}" for factor, term in terms
        )

    def at(self, size: Size) -> float:
        return _dot(self._factors, self._values(size))

    def _values(self, size: Size) -> list[float]:
        return [_TERMS[term](size) for term in self._terms]


def _least_squares(equations: list[list[float]]) -> list[float]:
    """Solves the normal equations by elimination. Each equation ends with its right-hand side."""
    columns = list(zip(*equations, strict=True))
    rows = [[_dot(one, other) for other in columns] for one in columns[:-1]]
    for index, pivot in enumerate(rows):
        pivot[:] = [each / pivot[index] for each in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [own - row[index] * each for own, each in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True))
