"""The calls of DebugService."""

# ruff: noqa: N802 (the proto names the methods)

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from msgspec import to_builtins

from clustermesh.read.store.decoding import read
from clustermesh.read.store.entry import summarize
from clustermesh.read.store.rejections import Rejection
from daemon.debug import messages
from daemon.debug.diff import diff
from daemon.debug.selection import RequestError, Selection, paced, page
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceServicer
from daemon.debug.watch import watch
from daemon.diagnostics.explain.explainer import Explainer
from daemon.features.slices.findings import all_write_problems
from daemon.imports.decider import Imports
from daemon.imports.filters.policy import Mode
from daemon.imports.filters.policy_cache import PeerPolicies
from daemon.imports.pairs import Pair
from daemon.imports.reasons.exports import exports_problem
from daemon.imports.reasons.source import over_budget
from daemon.imports.reasons.steering import unreadable_policies
from daemon.runtime.findings import Finding, Severity, about, failure

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def _aborting_on_error(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as error:
        await context.abort(error.code, str(error))


def _policy_problems(policies: PeerPolicies, clusters: list[str]) -> Iterator[Finding]:
    if policies.unreadable:
        yield unreadable_policies(policies.unreadable)
        return
    for cluster in clusters:
        if cause := policies.of(cluster).unreadable:
            message = f"its PeerPolicy is not understood, so no endpoint is added: {cause}"
            fix = f"Correct it:\n  kubectl edit peerpolicy {cluster}"
            yield about(cluster, failure("policy", "PolicyUnreadable", message, fix))


def _export_problems(imports: Imports) -> Iterator[Finding]:
    """Those of peers whose services are ready. Any other peer's own problem says enough."""
    for cluster, view in sorted(imports.mesh.export_views.items()):
        blocked = imports.policies.of(cluster).mode is Mode.BLOCKED
        if view.problem and view.failing and not (blocked or imports.mesh.views[cluster].problem):
            yield about(cluster, exports_problem(cluster, view.problem))


def _budget_problems(imports: Imports) -> Iterator[Finding]:
    for cluster in sorted(imports.mesh.views):
        if imports.policies.of(cluster).mode is not Mode.BLOCKED:
            yield from (over_budget(t) for t in imports.mesh.tables(cluster) if t.budget.exceeded)


class DebugService(DebugServiceServicer):
    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self._imports = explainer.imports
        self._replica = partial(messages.replica, explainer.replica)

    async def ListClusters(
        self, request: pb.ListClustersRequest, context: Context
    ) -> pb.ListClustersResponse:
        views, slices = Selection("", "", "").views(self._imports), self._explainer.slices
        findings = [*self._explainer.replica.findings(), *all_write_problems(slices)]
        policies = self._imports.policies
        findings += _policy_problems(policies, [view.name for view in views])
        findings += _export_problems(self._imports)
        findings += _budget_problems(self._imports)
        findings += (each for feature in self._explainer.features for each in feature.problems())
        return pb.ListClustersResponse(
            replica=self._replica(),
            clusters=[
                messages.cluster(self._imports.mesh, view, policies.of(view.name))
                async for view in paced(views)
            ],
            sync=messages.sync_state(self._imports, slices),
            findings=[messages.step(step) for step in findings if step.severity > Severity.OK],
            time=messages.timestamp(time.monotonic()),
        )

    async def ListServices(
        self, request: pb.ListServicesRequest, context: Context
    ) -> pb.ListServicesResponse:
        async with _aborting_on_error(context):
            pairs, token = await page(
                Selection.of(self._imports, request.filter).pairs(self._imports), request
            )
        response = pb.ListServicesResponse(replica=self._replica(), next_page_token=token)
        async for pair in paced(pairs):
            response.services.append(messages.summary(self._explainer, pair))
        return response

    async def GetService(
        self, request: pb.GetServiceRequest, context: Context
    ) -> pb.GetServiceResponse:
        async with _aborting_on_error(context):
            selection = Selection.of(self._imports, request)
        response = pb.GetServiceResponse(replica=self._replica())
        for pair in sorted([pair async for pair in selection.pairs(self._imports)]):
            if found := await read(messages.entries_of(self._imports.mesh, pair)):
                decision = self._imports.decision_for(pair)
                summary = messages.summary(self._explainer, pair, summarize(found))
                record = response.records.add(summary=summary, shared=found.shared)
                async for backend in paced(found.backends):
                    record.backends.append(pb.Backend(**to_builtins(backend)))
                # A decision has the record's drops and the guard's, but none unless it publishes.
                async for drop in paced(decision.drops or found.drops):
                    record.drops.add(**to_builtins(drop))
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
            views, of_exports = selection.views(self._imports), self._imports.mesh.export_views
            for view in (*views, *(of_exports[v.name] for v in views if v.name in of_exports)):
                async for rejection in paced(list(view.table.rejected.values())):
                    # A key that hides its service may be the one that is asked for.
                    namespace, name = rejection.service
                    if selection.matches(Pair(namespace, name or selection.name, view.name)):
                        found[view.name, rejection.key] = rejection
                        yield view.name, rejection.key

        async with _aborting_on_error(context):
            chosen, token = await page(keys(Selection.of(self._imports, request.filter)), request)
        response = pb.ListRejectedRecordsResponse(replica=self._replica(), next_page_token=token)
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
        async with _aborting_on_error(context):
            selection = Selection.of(self._imports, request)
        name = selection.namespace, selection.name
        verdict, findings = await self._explainer.explain(name, selection.cluster)
        return pb.ExplainServiceResponse(
            replica=self._replica(),
            verdict=messages.step(verdict),
            steps=map(messages.step, findings),
        )

    async def Diff(
        self, request: pb.DiffRequest, context: Context
    ) -> AsyncIterator[pb.DiffResponse]:
        async with _aborting_on_error(context):
            selection = Selection.of(self._imports, request.filter)
        async for response in diff(self._explainer, selection):
            yield response

    async def Watch(  # type: ignore[override]
        self, request: pb.WatchRequest, context: Context
    ) -> None:
        async with _aborting_on_error(context):
            selection = Selection.of(self._imports, request.filter)
            await watch(self._explainer, selection, context.write)
