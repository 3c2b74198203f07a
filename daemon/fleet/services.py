"""The table of every service in every cluster. An update costs only what it changes."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.model import Cell, Mark, ServiceKey, ServiceRow

NO_ENDPOINTS, FAILED_OVER, LAST_CLUSTER = "NoEndpoints", "FailedOver", "LastCluster"
# What another fault can lead to, the most serious first.
SYMPTOMS = (NO_ENDPOINTS, FAILED_OVER, LAST_CLUSTER, "Spared", "UnreachableSpared")


class Trouble(NamedTuple):
    """What several services can have in common: their first problem, and where it shows."""

    reason: str
    source: str
    contexts: tuple[str, ...]
    level: int
    no_endpoint: bool


Troubles = Mapping[Trouble, Mapping[ServiceKey, pb.Step]]


class CellChange(NamedTuple):
    key: ServiceKey
    before: Cell | None
    after: Cell | None


class ServiceTable:
    """The rows, and in `troubles` an index of those that have a problem."""

    def __init__(self) -> None:
        self.troubles: dict[Trouble, dict[ServiceKey, pb.Step]] = {}
        self._rows: dict[ServiceKey, ServiceRow] = {}
        self._trouble_of: dict[ServiceKey, Trouble] = {}
        self._order: list[ServiceKey] | None = None
        self._sorted: list[ServiceRow] | None = None

    def rows(self) -> list[ServiceRow]:
        """The rows by key. It is the same list until one changes."""
        if self._order is None:
            self._order = sorted(self._rows)
        if self._sorted is None:
            self._sorted = [self._rows[key] for key in self._order]
        return self._sorted

    def keys_in(self, context: str) -> set[ServiceKey]:
        return {key for key, row in self._rows.items() if context in row.cells}

    def update(self, context: str, states: Iterable[pb.ServiceState]) -> list[CellChange]:
        """Stores what one cluster says of these services."""
        return [
            self._set(
                context,
                ServiceKey(each.namespace, each.name, each.kind),
                None if each.removed else Cell(each.ready_endpoints, _marks(each), each),
            )
            for each in states
        ]

    def remove(self, context: str, keys: Collection[ServiceKey]) -> list[CellChange]:
        return [self._set(context, key, None) for key in keys]

    def _set(self, context: str, key: ServiceKey, cell: Cell | None) -> CellChange:
        old = self._rows.get(key)
        cells = dict(old.cells) if old else {}
        before = cells.pop(context, None)
        if cell:
            cells[context] = cell
        if trouble := self._trouble_of.pop(key, None):
            del self.troubles[trouble][key]
            if not self.troubles[trouble]:
                del self.troubles[trouble]
        if not cells:
            self._rows.pop(key, None)
        elif trouble or (cell and cell.state.HasField("problem")):
            self._rows[key] = self._troubled_row(key, cells)
        else:
            self._rows[key] = ServiceRow(key, cells, has_problem=False, problem=None)
        self._sorted = None
        if not (old and cells):
            self._order = None
        return CellChange(key, before, cell)

    def _troubled_row(self, key: ServiceKey, cells: dict[str, Cell]) -> ServiceRow:
        steps = {c: each.state.problem for c, each in cells.items() if each.state.problem.reason}
        if not steps:
            return ServiceRow(key, cells, has_problem=False, problem=None)
        first = min(steps.values(), key=_rank)
        marks = {mark for cell in cells.values() for mark in cell.marks}
        same = first.reason, first.cluster
        contexts = sorted(c for c, step in steps.items() if (step.reason, step.cluster) == same)
        trouble = Trouble(*same, tuple(contexts), first.level, Mark.NO_ENDPOINT in marks)
        self._trouble_of[key] = trouble
        self.troubles.setdefault(trouble, {})[key] = first
        return ServiceRow(key, cells, any(mark.is_problem for mark in marks), first)


def _rank(step: pb.Step) -> tuple[object, ...]:
    """Puts the most serious first, a cause before a symptom, and otherwise is merely stable."""
    order = SYMPTOMS.index(step.reason) if step.reason in SYMPTOMS else -1
    return -step.level, order, not step.cluster, step.reason, step.cluster


def _marks(state: pb.ServiceState) -> tuple[Mark, ...]:
    if not (state.HasField("problem") or state.drained or state.limited):
        return ()
    holds = {
        # Without a problem, the cluster has yet to list its own endpoints.
        Mark.NO_ENDPOINT: not state.ready_endpoints and state.problem.level == pb.LEVEL_ERROR,
        Mark.CONFLICT: state.conflict,
        Mark.FAILED_OVER: state.failed_over,
        Mark.LAST_CLUSTER: state.last_cluster,
        Mark.DRAINED: state.drained,
        Mark.LIMITED: state.limited,
    }
    return tuple(mark for mark, applies in holds.items() if applies)
