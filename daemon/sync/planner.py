"""Turns a pair's decision into writes, by way of stand-ins and the reconciler."""

from collections.abc import Sequence

from clustermesh.records import Backend
from daemon import annotations
from daemon.sync.decision import CACHED_ANNOTATION, Action, Decision
from daemon.sync.local import Local
from daemon.sync.pairs import Pair
from daemon.sync.standins import StandIns, stand_ins
from kube.reconciler import Node, Options, Plan, Pod, reconcile, removal
from kube.shortcut import Shortcut

_NO_STAND_INS = StandIns()


class Planner:
    """Remembers each pair's last plan well enough that the next costs only what has changed."""

    def __init__(self, local: Local, endpoints_per_slice: int) -> None:
        self._local = local
        self._per_slice = endpoints_per_slice
        self._stand_ins: dict[Pair, StandIns] = {}
        self._shortcuts: dict[Pair, Shortcut[Backend]] = {}

    def plan(self, pair: Pair, decision: Decision) -> Plan:
        previous = self._stand_ins.pop(pair, _NO_STAND_INS)
        shortcut = self._shortcuts.pop(pair, None)
        existing = self._local.slices.group(pair)
        if decision.action is not Action.PUBLISH:
            return removal(existing) if decision.action is Action.REMOVE else []

        def dress(backends: Sequence[Backend]) -> tuple[Sequence[Pod], dict[str, Node]]:
            standing = self._stand_ins[pair] = stand_ins(pair.cluster, backends, previous)
            return standing.pods, standing.nodes(pair.cluster)

        service = self._local.service_for(pair)
        options = Options(
            annotations.MESH_MANAGER,
            self._per_slice,
            {annotations.SOURCE_CLUSTER_LABEL: pair.cluster},
            {CACHED_ANNOTATION: "true" if decision.cached else None},
        )
        if len(existing) <= 2:
            return reconcile(service, *dress(decision.backends), existing, options)
        shortcut = self._shortcuts[pair] = shortcut or Shortcut()
        backends = {backend.address: backend for backend in decision.backends}
        return shortcut.reconcile(service, backends, dress, existing, options)
