"""Compares what the remote clusters publish with the local slices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from daemon.diagnostics.explain.explainer import Explainer
from daemon.features.slices.controller import SliceController
from daemon.imports.decision import Action
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.backends import withheld
from daemon.imports.reasons.source import record_finding
from daemon.local.slices import usable
from daemon.runtime.findings import Finding, about, worst
from kube.reconciler import Plan, Verb
from kube.reconciler.endpoints import port_set
from kube.types import EndpointSlice


class Difference(NamedTuple):
    """The addresses in which a pair's slices differ from its decision, and the cause.

    If all three lists are empty, the slices' metadata or number is wrong.
    """

    missing: list[str]
    extra: list[str]
    changed: list[str]
    cause: Finding


class Comparison(NamedTuple):
    """The result of comparing one pair's slices with its decision."""

    difference: Difference | None
    unknown: Finding | None  # why the record cannot be compared, though its peer is ready
    left_out: int  # backends that are absent on purpose


@dataclass(frozen=True)
class Differ:
    """Compares a pair's slices with its decision, by planning the writes that they need."""

    peers: Peers
    imports: Imports
    slices: SliceController
    explainer: Explainer

    def compare(self, pair: Pair) -> Comparison | None:
        """Compares one pair. Returns None if it has no slices and its Service has not opted in."""
        imports = self.imports
        decided, decision = imports.decide(pair.name), imports.decision_for(pair)
        if decided.refusal and pair not in imports.slices:
            return None
        left_out = withheld(decision)
        if decision.action is Action.PUBLISH:
            left_out += len(decision.backends) - len(usable(decided.service, decision.backends))
        view = self.peers.views.get(pair.cluster)
        record = None
        if view and not (view.problem or decided.refusal):
            record = record_finding(view, imports.decide(pair.name).target, decision)
        unknown = about(pair.cluster, record) if record and record.is_problem else None
        plan = self.slices.plan(pair)
        return Comparison(self._difference(pair, plan) if plan else None, unknown, left_out)

    def _difference(self, pair: Pair, plan: Plan) -> Difference:
        added = {address for write in plan for address in write.added}
        removed = {address for write in plan for address in write.removed}
        had = dict(_entries(*self.imports.slices[pair]))
        written = _entries(*(write.slice for write in plan if write.verb is not Verb.DELETE))
        changed = [address for address, entry in written if had.get(address, entry) != entry]
        cause = worst(self.explainer.write_findings(pair, plan))
        assert cause is not None
        return Difference(
            sorted(added - had.keys()), sorted(removed - added), sorted(changed), cause
        )


def _entries(*slices: EndpointSlice) -> Iterator[tuple[str, object]]:
    for slice_ in slices:
        ports = port_set(slice_.ports)
        for endpoint in slice_.endpoints:
            yield endpoint.addresses[0], (endpoint, ports)
