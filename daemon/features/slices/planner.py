"""Turns a pair's decision into slice writes, by giving stand-in Pods to the reconciler."""

from collections.abc import Sequence

from clustermesh.formats.records import Backend
from daemon.features.slices.standins import StandIns, stand_ins
from daemon.imports.decision import Action, Decision
from daemon.imports.filters.proof import CACHED_ANNOTATION, NODES_ANNOTATION, has_nodes
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.steering.routing import DRAINED_ANNOTATION
from daemon.local import annotations
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.reconciler import Node, Options, Plan, Pod, reconcile, removal
from kube.reconciler.settled import SettledSlices

_NO_STAND_INS = StandIns()
# Stand-ins are cached only for a pair with at least this many backends. Fewer are cheap to rebuild.
_WORTH_KEEPING = 50


class Planner:
    """Plans a pair's writes. It caches stand-ins and unchanged slices between two plans."""

    def __init__(self, peers: Peers, imports: Imports, endpoints_per_slice: int) -> None:
        self._peers = peers
        self._imports = imports
        self._per_slice = endpoints_per_slice
        self._stand_ins: dict[Pair, StandIns] = {}
        self._settled: dict[Pair, SettledSlices[Backend]] = {}

    def plan(self, pair: Pair, decision: Decision) -> Plan:
        previous = self._stand_ins.pop(pair, _NO_STAND_INS)
        settled = self._settled.pop(pair, None)
        existing = self._imports.slices[pair]
        if decision.action is not Action.PUBLISH:
            return removal(existing) if decision.action is Action.REMOVE else []

        def to_pods(backends: Sequence[Backend]) -> tuple[Sequence[Pod], dict[str, Node]]:
            standing = stand_ins(pair.cluster, backends, previous)
            if len(backends) >= _WORTH_KEEPING:
                self._stand_ins[pair] = standing
            return standing.pods, standing.nodes(pair.cluster)

        decided = self._imports.decide(pair.name)
        service = decided.service
        view = self._peers.views.get(pair.cluster)
        options = Options(
            annotations.MESH_MANAGER,
            self._per_slice,
            {SOURCE_CLUSTER_LABEL: pair.cluster},
            {
                CACHED_ANNOTATION: "true" if decision.cached else None,
                NODES_ANNOTATION: "true" if has_nodes(view, existing) else None,
                DRAINED_ANNOTATION: "true" if decision.drained else None,
                **decided.rules.as_annotations(),
            },
        )
        if len(existing) <= 2:
            return reconcile(service, *to_pods(decision.backends), existing, options)
        settled = self._settled[pair] = settled or SettledSlices()
        backends = {backend.address: backend for backend in decision.backends}
        return settled.reconcile(service, backends, to_pods, existing, options)
