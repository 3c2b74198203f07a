"""Turns a pair's decision into slice writes, by giving stand-in Pods to the reconciler."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from clustermesh.formats.records import Backend
from daemon.features.slices.standins import StandIns, stand_ins
from daemon.imports.decision import Action, Decision, ServiceDecision
from daemon.imports.filters.proof import CACHED_ANNOTATION, NODES_ANNOTATION, has_nodes
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.steering.marks import marks_of
from daemon.local.annotations import FROM_PEER, IMPORT, LOCAL
from daemon.local.targets import Kind, is_staged
from kube.mcs import IMPORT_NAME_LABEL, SOURCE_CLUSTER_LABEL
from kube.reconciler import Node, Options, Plan, Pod, reconcile, removal
from kube.reconciler.plan import SliceChange, order
from kube.reconciler.settled import SettledSlices
from kube.reconciler.template import Template
from kube.types import MANAGED_BY_LABEL, SERVICE_NAME_LABEL, EndpointSlice

_NO_STAND_INS = StandIns()
# Stand-ins are cached only for a pair with at least this many backends. Fewer are cheap to rebuild.
_WORTH_KEEPING = 50


class Planner:
    """Plans a pair's writes. It caches stand-ins and unchanged slices between two plans."""

    def __init__(
        self,
        peers: Peers,
        imports: Imports,
        endpoints_per_slice: int,
        has_twins: Callable[[Pair], bool] = lambda _: False,
    ) -> None:
        self._peers = peers
        self._imports = imports
        self._per_slice = endpoints_per_slice
        self._has_twins = has_twins
        self._stand_ins: dict[Pair, StandIns] = {}
        self._settled: dict[Pair, SettledSlices[Backend]] = {}

    def plan(self, pair: Pair, decision: Decision) -> Plan:
        previous = self._stand_ins.pop(pair, _NO_STAND_INS)
        settled = self._settled.pop(pair, None)
        existing = self._imports.slices[pair]
        if decision.action is Action.REMOVE:
            return removal(existing)
        if (decided := self._imports.decide(pair.name)).refusal:
            return []
        service, target = decided.service, decided.target
        labels = self._labels(pair, decided)
        if decision.action is Action.HOLD:
            return order(_relabelled(decided, labels, existing))

        def to_pods(backends: Sequence[Backend]) -> tuple[Sequence[Pod], dict[str, Node]]:
            standing = stand_ins(pair.cluster, backends, previous)
            if len(backends) >= _WORTH_KEEPING:
                self._stand_ins[pair] = standing
            return standing.pods, standing.nodes(pair.cluster)

        view = self._peers.views.get(pair.cluster)
        marked = (FROM_PEER in each.metadata.annotations for each in existing)
        options = Options(
            target.manager,
            self._per_slice,
            {SOURCE_CLUSTER_LABEL: pair.cluster, **labels},
            {
                IMPORT: target.imported[1] if target.imported else None,
                LOCAL: "true" if self._imports.is_local(pair.cluster) else None,
                FROM_PEER: "true" if (view.is_member if view else any(marked)) else None,
                CACHED_ANNOTATION: "true" if decision.cached else None,
                NODES_ANNOTATION: "true" if has_nodes(view, existing) else None,
                **marks_of(decision),
                **decided.rules.as_annotations(),
            },
        )
        if len(existing) <= 2:
            return reconcile(service, *to_pods(decision.backends), existing, options)
        settled = self._settled[pair] = settled or SettledSlices()
        backends = {backend.address: backend for backend in decision.backends}
        return settled.reconcile(service, backends, to_pods, existing, options)

    def _labels(self, pair: Pair, decided: ServiceDecision) -> dict[str, str | None]:
        """The labels that decide which programs read the pair's slices. None removes one."""
        target = decided.target
        if target.imported is None:
            return {}
        if target.kind is Kind.ALIAS:  # DNS and Gateways must not count the endpoints twice
            return {IMPORT_NAME_LABEL: None}
        if self._imports.is_local(pair.cluster) and decided.service.spec.cluster_ip == "None":
            # CoreDNS makes a PTR name from this label, and answers no PTR query if it is missing.
            # The exported Service's name gives each Pod the name that it already has. In upper
            # case it matches no Service, so that cluster.local does not depend on our slices.
            name = target.imported[1]
            return {IMPORT_NAME_LABEL: name, SERVICE_NAME_LABEL: name.upper()}
        return {IMPORT_NAME_LABEL: None if self._has_twins(pair) else target.imported[1]}


def _relabelled(
    decided: ServiceDecision, labels: Mapping[str, str | None], existing: Sequence[EndpointSlice]
) -> Iterator[SliceChange]:
    """The changes that slices need even while their endpoints are held.

    The Service may now name another import, have become global, or have taken an import over.
    """
    target = decided.target
    wanted = {**labels, MANAGED_BY_LABEL: target.manager}
    for old in (each for each in existing if not each.metadata.deletion_timestamp):
        meta = old.metadata
        if not target.is_source_of(old):
            yield SliceChange(old, None)
        elif is_staged(old) or any(meta.labels.get(key) != wanted[key] for key in wanted):
            source = {SOURCE_CLUSTER_LABEL: meta.labels.get(SOURCE_CLUSTER_LABEL)}
            notes = {IMPORT: target.imported[1] if target.imported else None}
            options = Options(target.manager, labels={**source, **labels}, annotations=notes)
            stamped = Template.of(decided.service, options).stamp(meta)
            yield SliceChange(old, replace(old, metadata=stamped))
