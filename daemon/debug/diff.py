"""The Diff call, which compares peers' records with the local slices.

It reports "equal" only if it could read both.
"""

from collections.abc import AsyncIterator

from daemon.debug import messages
from daemon.debug.selection import Selection
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.diff import Differ, Difference
from daemon.diagnostics.explain.replica import Replica
from daemon.imports.filters.policy import Mode
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.pairs import Pair
from daemon.imports.reasons.source import connection_finding, hidden_services, over_budget
from daemon.runtime.findings import Finding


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
            if (comparison := differ.compare(pair)) is None:
                continue
            difference, unknown, left_out = comparison
            summary.compared_pairs += 1
            summary.left_out_backends += left_out
            if difference:
                differs = True
                yield _difference(pair, difference)
            if unknown:
                uncertain = True
                yield _unknown(unknown, *pair.name)
    # Last, so that a cluster which failed during the walk counts too.
    for view in views:
        if policies.of(view.name).mode is Mode.BLOCKED:
            continue  # a blocked peer gets no endpoints, so its state is irrelevant
        if view.problem or view.table.budget.exceeded:
            uncertain = True
            yield _unknown(connection_finding(view) if view.problem else over_budget(view.table))
        for namespace, step in hidden_services(view):
            if selection.namespace in ("", namespace):
                uncertain = True
                yield _unknown(step, namespace)
    no_difference = pb.DIFF_RESULT_UNKNOWN if uncertain else pb.DIFF_RESULT_EQUAL
    summary.result = pb.DIFF_RESULT_DIFFERENT if differs else no_difference
    summary.replica.CopyFrom(messages.replica(replica))
    yield pb.DiffResponse(summary=summary)


def _unknown(cause: Finding, namespace: str = "", name: str = "") -> pb.DiffResponse:
    unknown = pb.Unknown(namespace=namespace, name=name, cause=messages.step(cause))
    return pb.DiffResponse(unknown=unknown)


def _difference(pair: Pair, found: Difference) -> pb.DiffResponse:
    difference = pb.Difference(
        namespace=pair.namespace,
        name=pair.service,
        cluster=pair.cluster,
        missing=found.missing,
        extra=found.extra,
        changed=found.changed,
        cause=messages.step(found.cause),
    )
    return pb.DiffResponse(difference=difference)
