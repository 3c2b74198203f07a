"""The Diff call, which compares peers' records with the local slices.

It reports "equal" only if it could read both.
"""

from collections.abc import AsyncIterator, Iterator

from clustermesh.read.store.view import View
from daemon.debug import messages
from daemon.debug.selection import Selection
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.diff import Differ, Difference
from daemon.diagnostics.explain.replica import Replica
from daemon.imports.filters.policy import Mode
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.pairs import Pair
from daemon.imports.reasons.service import refusal_finding
from daemon.imports.reasons.source import connection_finding, hidden_services, over_budget
from daemon.runtime.findings import Finding, about


async def diff(
    selection: Selection, replica: Replica, policies: PolicyCache, differ: Differ
) -> AsyncIterator[pb.DiffResponse]:
    """Streams each difference and each thing that cannot be compared, and then a summary."""
    unreadable = await replica.probe()
    views = selection.views()
    summary = pb.DiffSummary(cached_clusters=[view.name for view in views if view.cached])
    differs, uncertain = False, bool(unreadable)
    for step in unreadable:
        yield _unknown(step)
    if not any(step.subject == "apiserver" for step in unreadable):
        async for pair in selection.pairs():
            imported = selection.import_name(pair.name)
            if (comparison := differ.compare(pair)) is None:
                if cause := _why_no_slices(selection, pair):
                    uncertain = True
                    yield _unknown(cause, *pair.name, imported)
                continue
            difference, unknown, left_out = comparison
            summary.compared_pairs += 1
            summary.left_out_backends += left_out
            if difference:
                differs = True
                yield _difference(pair, imported, difference)
            if unknown:
                uncertain = True
                yield _unknown(unknown, *pair.name, imported)
    # Last, so that a cluster which failed during the walk counts too.
    for namespace, cause in _peer_problems(selection, views, policies):
        uncertain = True
        yield _unknown(cause, namespace)
    no_difference = pb.DIFF_RESULT_UNKNOWN if uncertain else pb.DIFF_RESULT_EQUAL
    summary.result = pb.DIFF_RESULT_DIFFERENT if differs else no_difference
    summary.replica.CopyFrom(messages.replica(replica))
    yield pb.DiffResponse(summary=summary)


def _why_no_slices(selection: Selection, pair: Pair) -> Finding | None:
    """Why an import or alias that was asked for by name gets no slices. That is never "equal"."""
    local, name = selection.local, pair.name
    refusal = local.refusal(name) if selection.name and selection.import_of(name) else None
    return about(pair.cluster, refusal_finding(local, name, refusal)) if refusal else None


def _peer_problems(
    selection: Selection, views: list[View], policies: PolicyCache
) -> Iterator[tuple[str, Finding]]:
    """What keeps a peer's records from being compared, with the namespace if it is only one."""
    for view in views:
        if policies.of(view.name).mode is Mode.BLOCKED:
            continue  # a blocked peer gets no endpoints, so its state is irrelevant
        if view.problem or view.table.budget.exceeded:
            yield "", connection_finding(view) if view.problem else over_budget(view.table)
        yield from (each for each in hidden_services(view) if selection.namespace in ("", each[0]))


def _unknown(
    cause: Finding, namespace: str = "", name: str = "", imported: str = ""
) -> pb.DiffResponse:
    unknown = pb.Unknown(
        namespace=namespace, name=name, import_name=imported, cause=messages.step(cause)
    )
    return pb.DiffResponse(unknown=unknown)


def _difference(pair: Pair, imported: str, found: Difference) -> pb.DiffResponse:
    difference = pb.Difference(
        namespace=pair.namespace,
        name=pair.service,
        import_name=imported,
        cluster=pair.cluster,
        missing=found.missing,
        extra=found.extra,
        changed=found.changed,
        cause=messages.step(found.cause),
    )
    return pb.DiffResponse(difference=difference)
