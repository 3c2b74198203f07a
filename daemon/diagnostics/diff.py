"""Compares what the remote clusters publish with the local slices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from daemon.diagnostics.explain.explainer import Explainer, Pending
from daemon.features.slices.twins import Twins
from daemon.imports.decision import Action
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.backends import withheld
from daemon.imports.reasons.names import shown_target
from daemon.imports.reasons.source import local_finding, record_finding
from daemon.local.services import LocalServices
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
    local: LocalServices
    imports: Imports
    twins: Twins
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
        view, target = self.peers.views.get(pair.cluster), shown_target(self.local, pair.name)
        record = None
        if view and not (view.problem or decided.refusal):
            record = record_finding(view, target, decision)
        elif imports.is_local(pair.cluster) and not decided.refusal:
            record = local_finding(target, decision)
        unknown = about(pair.cluster, record) if record and record.is_problem else None
        pending = self.explainer.pending(pair)
        return Comparison(
            self._difference(pair, pending) if any(pending) else None, unknown, left_out
        )

    def _difference(self, pair: Pair, pending: Pending) -> Difference:
        own = _addresses(pending.slices, self.imports.slices[pair])
        of_twins = _addresses(pending.twins, self.twins.of(pair))
        missing, extra, changed = (sorted(a | b) for a, b in zip(own, of_twins, strict=True))
        cause = worst(self.explainer.write_findings(pair, pending))
        assert cause is not None
        return Difference(missing, extra, changed, cause)


def _addresses(plan: Plan, existing: Iterable[EndpointSlice]) -> tuple[set[str], ...]:
    """The addresses that the plan adds to these slices, removes from them, and changes."""
    added = {address for write in plan for address in write.added}
    removed = {address for write in plan for address in write.removed}
    had = dict(_entries(*existing))
    written = _entries(*(write.slice for write in plan if write.verb is not Verb.DELETE))
    changed = {address for address, entry in written if had.get(address, entry) != entry}
    return added - had.keys(), removed - added, changed


def _entries(*slices: EndpointSlice) -> Iterator[tuple[str, object]]:
    for slice_ in slices:
        ports = port_set(slice_.ports)
        for endpoint in slice_.endpoints:
            yield endpoint.addresses[0], (endpoint, ports)
