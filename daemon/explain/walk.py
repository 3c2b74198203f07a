"""Walks the path from each remote cluster to a Service's slices, and names the first fault."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from daemon.core import Core
from daemon.explain.backends import backend_steps, clash_steps, usable
from daemon.explain.replica import no_peers, replica_steps
from daemon.explain.service import lookalike, refusal_step, service_steps
from daemon.explain.source import (
    NO_BACKENDS,
    connection_step,
    export_fix,
    record_step,
)
from daemon.explain.steps import Level, Step, counted, first_wrong, passed
from daemon.explain.writes import obstacles, slices_step
from daemon.sync.decision import Action, Decision, Reason
from daemon.sync.pairs import Pair
from kube.reconciler import Plan
from kube.store import Name
from kube.types import EndpointSlice


class Explanation(NamedTuple):
    """`steps` are in the order of the walk; those of one source cluster carry its name."""

    verdict: Step
    steps: list[Step]


def verdict(core: Core, pair: Pair, decision: Decision, plan: Plan | None = None) -> Step:
    """The first thing wrong with one pair, or why it has no endpoints, or `Synced`.

    Without `plan`, writes that are merely still to come go unnoticed.
    """
    if reason := core.local.refusal(pair.name):
        return refusal_step(core, pair.name, reason)
    steps = cluster_steps(core, pair, decision, plan)
    return (
        first_wrong(steps)
        or next((step for step in steps if step.topic == "record" and step.reason), None)
        or Step("slices", Level.OK, Reason.SYNCED, "the slices hold what the cluster publishes")
    )


def cluster_steps(core: Core, pair: Pair, decision: Decision, plan: Plan | None) -> list[Step]:
    steps = (step for step in _walk(core, pair, decision, plan) if step)
    return [replace(step, cluster=pair.cluster) for step in steps]


def sync_fault(core: Core, pair: Pair, decision: Decision) -> Step | None:
    """What keeps the sync itself from working. Faults of single backends do not count."""
    return first_wrong(filter(None, (*_source_steps(core, pair, decision), *obstacles(core, pair))))


def _walk(core: Core, pair: Pair, decision: Decision, plan: Plan | None) -> Iterator[Step | None]:
    yield from _source_steps(core, pair, decision)
    if decision.action is Action.PUBLISH:
        yield from backend_steps(core.local.service_for(pair), pair.cluster, decision)
    if plan is not None:
        yield slices_step(core, pair, decision, plan)
    yield from obstacles(core, pair)


def _source_steps(core: Core, pair: Pair, decision: Decision) -> Iterator[Step | None]:
    imports = core.local.refusal(pair.name) is None
    if view := core.mesh.views.get(pair.cluster):
        yield connection_step(view)
        yield record_step(view, pair.name, decision if imports else None)
    elif core.mesh.is_removed(pair.cluster):
        detail = "its file has left the config directory, so its slices go too"
        fix = f"If it is still a peer, put the file {pair.cluster} back."
        yield Step("connected", Level.WARNING, Reason.CLUSTER_REMOVED, detail, fix)
    else:
        yield no_peers(core)


async def explain(
    core: Core, name: Name, only: str = "", own_slices: Sequence[EndpointSlice] = ()
) -> Explanation:
    """`only` narrows it to one cluster. `own_slices` are the Service's that we did not write."""
    steps = replica_steps(core)
    if not core.parts.ready:  # every Service would seem to be missing
        return Explanation(first_wrong(steps) or steps[0], steps)
    steps += service_steps(core, name)
    own = [(e.addresses[0], e.hostname or "") for each in own_slices for e in each.endpoints]
    claims = {core.options.cluster_name: own}
    clusters = core.mesh.views.keys() | {pair.cluster for pair in core.sync.pairs.of_service(name)}
    for cluster in [only] if only else sorted(clusters):
        pair = Pair(*name, cluster)
        decision = core.sync.decide(pair)
        plan = core.sync.plan(pair, decision)
        steps += cluster_steps(core, pair, decision, plan)
        if decision.action is not Action.REMOVE:
            backends = usable(core.local.service_for(pair), decision.backends)
            claims[cluster] = [(backend.address, backend.hostname) for backend in backends]
        if core.parts.leading() and not (plan or core.options.dry_run) and _is_settled(steps):
            steps.append(replace(passed("writes", "no error"), cluster=cluster))
        await asyncio.sleep(0)
    if service := core.local.services.get(*name):
        steps += clash_steps(claims, headless=service.spec.cluster_ip == "None")
    for note in (note for notes in core.notes for note in notes(name)):
        level, reason = (Level.OK, "") if note.ok else (Level.WARNING, _reason_of(note.topic))
        steps.append(Step(note.topic, level, reason, note.detail, note.fix))
    return Explanation(_conclude(core, name, only, steps), steps)


def _is_settled(steps: list[Step]) -> bool:
    return steps[-1].topic == "slices" and steps[-1].level is Level.OK


def _reason_of(topic: str) -> str:
    return "".join(filter(str.isalnum, topic.title())) + "Problem"


def _conclude(core: Core, name: Name, only: str, steps: list[Step]) -> Step:
    if wrong := first_wrong(steps):
        unknown = wrong.reason == Reason.NO_SERVICE and not core.sync.pairs.of_service(name)
        if unknown and (meant := lookalike(core, name)):
            return replace(wrong, detail=f"{wrong.detail}; did you mean {'/'.join(meant)}?")
        return wrong
    records = [step for step in steps if step.topic == "record"]
    if sources := [step.cluster for step in records if step.level is Level.OK]:
        slices = [each for c in sources for each in core.local.slices.group(Pair(*name, c))]
        endpoints = counted(sum(len(each.endpoints) for each in slices), "endpoint")
        detail = f"{endpoints} from {counted(len(sources), 'cluster')}"
        return Step("slices", Level.OK, Reason.SYNCED, detail)
    # One cluster without the Service is normal. Only all of them together leave it empty.
    for reason, says in ((NO_BACKENDS, "has no ready backend"), (Reason.NOT_SHARED, "shares none")):
        if step := next((step for step in records if step.reason == reason), None):
            return replace(
                step, level=Level.WARNING, detail=f"sync works, but {step.cluster} {says}"
            )
    who = f"{only} does not publish" if only else "no cluster publishes"
    fix = export_fix(name, f"In {only or 'the cluster that runs its Pods'}")
    return Step("record", Level.WARNING, Reason.NO_RECORD, f"sync works, but {who} it", fix, only)
