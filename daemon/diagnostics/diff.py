"""Compares what the remote clusters publish with the local slices."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from daemon.diagnostics.explain.explainer import Explainer
from daemon.diagnostics.explain.replica import Replica, apiserver_failure
from daemon.imports.decision import Action
from daemon.imports.pairs import Pair
from daemon.imports.reasons.backends import withheld
from daemon.imports.reasons.source import record_finding
from daemon.local.slices import usable
from daemon.runtime.findings import Finding, about, worst
from kube.errors import ApiError
from kube.reconciler import Plan, Verb
from kube.reconciler.endpoints import port_set
from kube.types import NAMESPACES, EndpointSlice

_PROBE_TIMEOUT = 3


class Difference(NamedTuple):
    """The addresses that differ. With none, only the slices' labels, owner or number are wrong."""

    missing: list[str]
    extra: list[str]
    changed: list[str]
    cause: Finding


class Comparison(NamedTuple):
    difference: Difference | None
    doubt: Finding | None  # why this pair's record, from a cluster that is ready, proves nothing
    left_out: int  # backends that are absent on purpose


async def read_problems(replica: Replica) -> list[Finding]:
    """Why either side cannot be read. It probes the apiserver, as a watch notices late."""
    if known := list(replica.read_problems()):
        return known
    try:
        async with asyncio.timeout(_PROBE_TIMEOUT):
            await replica.caches.client.get(NAMESPACES, "", "default")
    except TimeoutError:
        return [apiserver_failure("cannot read", ApiError("no answer in time"))]
    except ApiError as error:
        return [apiserver_failure("cannot read", error)]
    return []


def compare(explainer: Explainer, pair: Pair) -> Comparison:
    imports = explainer.imports
    decided, decision = imports.decide(pair.name), imports.decision_for(pair)
    left_out = withheld(decision)
    if decision.action is Action.PUBLISH:
        left_out += len(decision.backends) - len(usable(decided.service, decision.backends))
    view = imports.mesh.views.get(pair.cluster)
    record = None
    if view and not (view.problem or decided.refusal):
        record = record_finding(view, pair.name, decision)
    doubt = about(pair.cluster, record) if record and record.is_problem else None
    plan = explainer.slices.plan(pair)
    return Comparison(_difference(explainer, pair, plan) if plan else None, doubt, left_out)


def _difference(explainer: Explainer, pair: Pair, plan: Plan) -> Difference:
    added = {address for write in plan for address in write.added}
    removed = {address for write in plan for address in write.removed}
    had = dict(_entries(*explainer.imports.slices[pair]))
    written = _entries(*(write.slice for write in plan if write.verb is not Verb.DELETE))
    changed = [address for address, entry in written if had.get(address, entry) != entry]
    cause = worst(explainer.write_findings(pair, plan))
    assert cause is not None
    return Difference(sorted(added - had.keys()), sorted(removed - added), sorted(changed), cause)


def _entries(*slices: EndpointSlice) -> Iterator[tuple[str, object]]:
    for slice_ in slices:
        ports = port_set(slice_.ports)
        for endpoint in slice_.endpoints:
            yield endpoint.addresses[0], (endpoint, ports)
