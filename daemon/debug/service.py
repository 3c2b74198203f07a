"""The calls of DebugService."""

# ruff: noqa: N802 (the proto names the methods)

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc

from clustermesh.decoding import read
from clustermesh.entry import summarize
from clustermesh.rejections import Rejection
from daemon import annotations
from daemon.core import Core
from daemon.debug import messages
from daemon.debug.diff import diff
from daemon.debug.selection import RequestError, Selection, gently, page
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceServicer
from daemon.debug.watch import watch
from daemon.explain.replica import replica_steps
from daemon.explain.steps import Level
from daemon.explain.walk import explain
from daemon.explain.writes import write_findings
from daemon.sync.pairs import Pair
from kube.errors import ApiError
from kube.store import Name
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, EndpointSlice

Context = grpc.aio.ServicerContext[Any, Any]

_LOOKUP_TIMEOUT = 2


@asynccontextmanager
async def _refusing(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as error:
        await context.abort(error.code, str(error))


class DebugService(DebugServiceServicer):
    def __init__(self, core: Core) -> None:
        self._core = core

    async def ListClusters(
        self, request: pb.ListClustersRequest, context: Context
    ) -> pb.ListClustersResponse:
        core = self._core
        views = Selection("", "", "").views(core)
        findings = [*replica_steps(core), *write_findings(core)]
        return pb.ListClustersResponse(
            replica=messages.replica(core),
            clusters=[messages.cluster(view) async for view in gently(views)],
            sync=messages.sync_state(core),
            findings=[messages.step(step) for step in findings if step.level > Level.OK],
            time=messages.timestamp(time.monotonic()),
        )

    async def ListServices(
        self, request: pb.ListServicesRequest, context: Context
    ) -> pb.ListServicesResponse:
        core = self._core
        async with _refusing(context):
            pairs, token = await page(Selection.of(core, request.filter).pairs(core), request)
        response = pb.ListServicesResponse(replica=messages.replica(core), next_page_token=token)
        async for pair in gently(pairs):
            response.services.append(messages.summary(core, pair, core.sync.decide(pair)))
        return response

    async def GetService(
        self, request: pb.GetServiceRequest, context: Context
    ) -> pb.GetServiceResponse:
        core = self._core
        async with _refusing(context):
            selection = Selection.of(core, request)
        response = pb.GetServiceResponse(replica=messages.replica(core))
        for pair in sorted([pair async for pair in selection.pairs(core)]):
            if found := await read(messages.entries_of(core, pair)):
                decision = core.sync.decide(pair)
                summary = messages.summary(core, pair, decision, summarize(found))
                record = response.records.add(summary=summary, shared=found.shared)
                async for backend in gently(found.backends):
                    record.backends.append(messages.backend(backend))
                async for drop in gently(messages.drops(found, decision)):
                    record.drops.append(drop)
        if not response.records:
            name = f"{request.namespace}/{request.name}"
            where = request.cluster or "any cluster"
            message = (
                f"no record of {name} from {where}; `clustermesh-sync explain {name}` says why"
            )
            await context.abort(grpc.StatusCode.NOT_FOUND, message)
        return response

    async def ListRejectedRecords(
        self, request: pb.ListRejectedRecordsRequest, context: Context
    ) -> pb.ListRejectedRecordsResponse:
        found: dict[tuple[str, str], Rejection] = {}

        async def keys(selection: Selection) -> AsyncIterator[tuple[str, str]]:
            for view in selection.views(self._core):
                async for rejection in gently(list(view.table.rejected.values())):
                    # A key that hides its service may be the one that is asked for.
                    namespace, name = rejection.service
                    if selection.matches(Pair(namespace, name or selection.name, view.name)):
                        found[view.name, rejection.key] = rejection
                        yield view.name, rejection.key

        async with _refusing(context):
            chosen, token = await page(keys(Selection.of(self._core, request.filter)), request)
        response = pb.ListRejectedRecordsResponse(
            replica=messages.replica(self._core), next_page_token=token
        )
        for cluster, key in chosen:
            rejection = found[cluster, key]
            response.records.add(
                cluster=cluster,
                key=key,
                reason=rejection.reason,
                namespace=rejection.service[0],
                name=rejection.service[1],
                has_last_good=rejection.has_last_good,
            )
        return response

    async def ExplainService(
        self, request: pb.ExplainServiceRequest, context: Context
    ) -> pb.ExplainServiceResponse:
        async with _refusing(context):
            selection = Selection.of(self._core, request)
        name = selection.namespace, selection.name
        found = await explain(self._core, name, selection.cluster, await self._own_slices(name))
        return pb.ExplainServiceResponse(
            replica=messages.replica(self._core),
            verdict=messages.step(found.verdict),
            steps=map(messages.step, found.steps),
        )

    async def Diff(
        self, request: pb.DiffRequest, context: Context
    ) -> AsyncIterator[pb.DiffResponse]:
        async with _refusing(context):
            selection = Selection.of(self._core, request.filter)
        async for response in diff(self._core, selection):
            yield response

    async def Watch(  # type: ignore[override]
        self, request: pb.WatchRequest, context: Context
    ) -> None:
        async with _refusing(context):
            await watch(self._core, Selection.of(self._core, request.filter), context.write)

    async def _own_slices(self, name: Name) -> list[EndpointSlice]:
        """They are not watched, and serve only to find clashes, so we can do without them."""
        if self._core.local.refusal(name) is None:
            selector = f"{SERVICE_NAME_LABEL}={name[1]},{annotations.OTHER_SLICES}"
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_LOOKUP_TIMEOUT):
                    return (await self._core.client.list_all(ENDPOINT_SLICES, name[0], selector))[0]
        return []
