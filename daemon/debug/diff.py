"""The Diff call. It says "equal" only of what it could see on both sides."""

import asyncio
from collections.abc import AsyncIterator

from daemon.core import Core
from daemon.debug import messages
from daemon.debug.selection import Selection
from daemon.debug.v1 import debug_pb2 as pb
from daemon.explain.compare import Difference, compare
from daemon.explain.replica import apiserver_failure, blind_spots
from daemon.explain.source import connection_step, hidden_services
from daemon.explain.steps import Step
from daemon.sync.pairs import Pair
from kube.errors import ApiError
from kube.types import NAMESPACES

_PROBE_TIMEOUT = 3


async def diff(core: Core, selection: Selection) -> AsyncIterator[pb.DiffResponse]:
    blind = await _blind_spots(core)
    views = selection.views(core)
    summary = pb.DiffSummary(cached_clusters=[view.name for view in views if view.cached])
    differs, doubted = False, bool(blind)
    for step in blind:
        yield _unknown(step)
    if not any(step.topic == "apiserver" for step in blind):
        async for pair in selection.pairs(core):
            if core.local.refusal(pair.name) and not core.local.slices.group(pair):
                continue
            difference, doubt, left_out = compare(core, pair)
            summary.compared_pairs += 1
            summary.left_out_backends += left_out
            if difference:
                differs = True
                yield _difference(pair, difference)
            if doubt:
                doubted = True
                yield _unknown(doubt, *pair.name)
    # Last, so that a cluster which failed during the walk counts too.
    for view in views:
        if view.problem:
            doubted = True
            yield _unknown(connection_step(view))
        for namespace, step in hidden_services(view):
            if selection.namespace in ("", namespace):
                doubted = True
                yield _unknown(step, namespace)
    no_difference = pb.DIFF_RESULT_UNKNOWN if doubted else pb.DIFF_RESULT_EQUAL
    summary.result = pb.DIFF_RESULT_DIFFERENT if differs else no_difference
    summary.replica.CopyFrom(messages.replica(core))
    yield pb.DiffResponse(summary=summary)


async def _blind_spots(core: Core) -> list[Step]:
    """A watch takes half a minute to notice a silent apiserver, so that is asked directly."""
    if known := list(blind_spots(core)):
        return known
    try:
        async with asyncio.timeout(_PROBE_TIMEOUT):
            await core.client.get(NAMESPACES, "", "default")
    except TimeoutError:
        return [apiserver_failure("cannot read", ApiError("no answer in time"))]
    except ApiError as error:
        return [apiserver_failure("cannot read", error)]
    return []


def _unknown(cause: Step, namespace: str = "", name: str = "") -> pb.DiffResponse:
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
