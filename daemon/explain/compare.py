"""Compares what the remote clusters publish with the local slices."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from daemon.core import Core
from daemon.explain.backends import usable, withheld
from daemon.explain.source import record_step
from daemon.explain.steps import Level, Step, first_wrong
from daemon.explain.writes import obstacles, slices_step
from daemon.sync.decision import Action, Decision
from daemon.sync.pairs import Pair
from kube.reconciler import Plan, Verb
from kube.reconciler.endpoints import port_set
from kube.types import EndpointSlice


class Difference(NamedTuple):
    """With no address in any list, only the slices' labels, owner or number are wrong."""

    missing: list[str]
    extra: list[str]
    changed: list[str]
    cause: Step


class Comparison(NamedTuple):
    difference: Difference | None
    doubt: Step | None  # why this pair's record, from a cluster that is ready, proves nothing
    left_out: int  # backends that are absent on purpose


def compare(core: Core, pair: Pair) -> Comparison:
    decision = core.sync.decide(pair)
    plan = core.sync.plan(pair, decision)
    left_out = withheld(decision)
    if decision.action is Action.PUBLISH:
        kept = usable(core.local.service_for(pair), decision.backends)
        left_out += len(decision.backends) - len(kept)
    difference = _difference(core, pair, decision, plan) if plan else None
    return Comparison(difference, _doubt(core, pair, decision), left_out)


def _doubt(core: Core, pair: Pair, decision: Decision) -> Step | None:
    view = core.mesh.views.get(pair.cluster)
    if view is None or view.problem or core.local.refusal(pair.name):
        return None
    step = record_step(view, pair.name, decision)
    return replace(step, cluster=pair.cluster) if step and step.level >= Level.WARNING else None


def _difference(core: Core, pair: Pair, decision: Decision, plan: Plan) -> Difference:
    added = {address for write in plan for address in write.added}
    removed = {address for write in plan for address in write.removed}
    had = dict(_entries(*core.local.slices.group(pair)))
    written = _entries(*(write.slice for write in plan if write.verb is not Verb.DELETE))
    changed = [address for address, entry in written if had.get(address, entry) != entry]
    cause = first_wrong(obstacles(core, pair)) or slices_step(core, pair, decision, plan)
    assert cause is not None
    return Difference(sorted(added - had.keys()), sorted(removed - added), sorted(changed), cause)


def _entries(*slices: EndpointSlice) -> Iterator[tuple[str, object]]:
    for slice_ in slices:
        ports = port_set(slice_.ports)
        for endpoint in slice_.endpoints:
            yield endpoint.addresses[0], (endpoint, ports)
