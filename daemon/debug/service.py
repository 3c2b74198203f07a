"""Implements the calls of the gRPC DebugService."""

# ruff: noqa: N802 (the proto names the methods)

import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from msgspec import to_builtins

from clustermesh.formats.records import Record
from clustermesh.read.store.decoding import read
from clustermesh.read.store.entry import Summary, summarize
from clustermesh.read.store.rejections import Rejection
from daemon.debug import messages
from daemon.debug.diff import diff
from daemon.debug.examine import Examiner
from daemon.debug.selection import RequestError, Selection, paced, page
from daemon.debug.summary import SummaryStream
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceServicer
from daemon.debug.watch import watch
from daemon.diagnostics.diff import Differ
from daemon.diagnostics.explain.explainer import Explainer
from daemon.diagnostics.explain.replica import Replica
from daemon.diagnostics.summary.summarizer import Summarizer
from daemon.features.slices.controller import SliceController
from daemon.features.slices.findings import all_write_problems
from daemon.features.slices.twins import Twins
from daemon.imports.filters.policy import Mode
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.exports import exports_problem
from daemon.imports.reasons.source import over_budget
from daemon.imports.reasons.steering import unreadable_policies
from daemon.local.endpoints import LocalEndpoints
from daemon.local.services import LocalServices
from daemon.runtime.feature import Feature
from daemon.runtime.findings import Finding, Severity, about, failure
from kube.mcs import derived_name

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def _aborting_on_error(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as error:
        await context.abort(error.code, str(error))


def _policy_problems(policies: PolicyCache, clusters: list[str]) -> Iterator[Finding]:
    if policies.unreadable:
        yield unreadable_policies(policies.unreadable)
        return
    for cluster in clusters:
        if cause := policies.of(cluster).unreadable:
            message = f"its PeerPolicy is not understood, so no endpoint is added: {cause}"
            fix = f"Correct it:\n  kubectl edit peerpolicy {cluster}"
            yield about(cluster, failure("policy", "PolicyUnreadable", message, fix))


def _export_problems(peers: Peers, policies: PolicyCache) -> Iterator[Finding]:
    """The peers whose exports cannot be read, although their Services can."""
    for cluster, view in sorted(peers.export_views.items()):
        blocked = policies.of(cluster).mode is Mode.BLOCKED
        if view.problem and view.failing and not (blocked or peers.views[cluster].problem):
            yield about(cluster, exports_problem(cluster, view.problem, is_member=view.is_member))


def _budget_problems(peers: Peers, policies: PolicyCache) -> Iterator[Finding]:
    for cluster in sorted(peers.views):
        if policies.of(cluster).mode is not Mode.BLOCKED:
            yield from (over_budget(t) for t in peers.tables(cluster) if t.budget.exceeded)


class DebugService(DebugServiceServicer):
    """Answers the calls in debug.proto. No call changes anything, so a standby answers too."""

    def __init__(
        self,
        replica: Replica,
        peers: Peers,
        local: LocalServices,
        local_endpoints: LocalEndpoints,
        policies: PolicyCache,
        imports: Imports,
        slices: SliceController,
        twins: Twins,
        explainer: Explainer,
        summarizer: Summarizer,
        examiner: Examiner,
        features: Sequence[Feature],
    ) -> None:
        self._replica = replica
        self._peers = peers
        self._local = local
        self._local_endpoints = local_endpoints
        self._twins = twins
        self._policies = policies
        self._imports = imports
        self._slices = slices
        self._explainer = explainer
        self._summarizer = summarizer
        self._examiner = examiner
        self._features = features
        self._differ = Differ(peers, local, imports, twins, explainer)
        self._select = partial(Selection.of, peers, local, imports)

    async def ListClusters(
        self, request: pb.ListClustersRequest, context: Context
    ) -> pb.ListClustersResponse:
        return await self._status()

    async def WatchSummary(  # type: ignore[override]
        self, request: pb.WatchSummaryRequest, context: Context
    ) -> None:
        await SummaryStream(self._summarizer, self._status, context.write).run()

    async def _status(self) -> pb.ListClustersResponse:
        views = Selection(self._peers, self._local, self._imports).views()
        policies, slices = self._policies, self._slices
        findings = [*self._replica.findings(), *all_write_problems(slices, self._local)]
        findings += _policy_problems(policies, [view.name for view in views])
        findings += _export_problems(self._peers, policies)
        findings += _budget_problems(self._peers, policies)
        findings += (each for feature in self._features for each in feature.problems())
        expiries = sorted(each for feature in self._features for each in feature.expiries())
        liveness = (feature.exporter_is_live() for feature in self._features)
        return pb.ListClustersResponse(
            replica=messages.replica(self._replica),
            clusters=[
                messages.cluster(self._peers, view, policies.of(view.name))
                async for view in paced(views)
            ],
            sync=messages.sync_state(self._imports, slices, self._twins),
            findings=[messages.step(step) for step in findings if step.severity > Severity.OK],
            time=messages.timestamp(time.monotonic()),
            exporter_live=next((each for each in liveness if each is not None), None),
            expiries=map(messages.expiry, expiries),
        )

    async def ListServices(
        self, request: pb.ListServicesRequest, context: Context
    ) -> pb.ListServicesResponse:
        async with _aborting_on_error(context):
            selection = self._select(request.filter)
            pairs, token = await page(selection.pairs(), request)
        response = pb.ListServicesResponse(
            replica=messages.replica(self._replica), next_page_token=token
        )
        async for pair in paced(pairs):
            response.services.append(self._summary(selection, pair))
        return response

    async def GetService(
        self, request: pb.GetServiceRequest, context: Context
    ) -> pb.GetServiceResponse:
        async with _aborting_on_error(context):
            selection = self._select(request)
        response = pb.GetServiceResponse(replica=messages.replica(self._replica))
        for pair in sorted([pair async for pair in selection.pairs()]):
            if found := await self._record(pair):
                decision = self._imports.decision_for(pair)
                summary = self._summary(selection, pair, summarize(found))
                record = response.records.add(summary=summary, shared=found.shared)
                async for backend in paced(found.backends):
                    record.backends.append(messages.backend(backend))
                # Only a decision that publishes has drops, which include the record's own.
                async for drop in paced(decision.drops or found.drops):
                    record.drops.add(**to_builtins(drop))
        if not response.records:
            name = "/".join(self._local.shown_name((request.namespace, request.name)))
            where = request.cluster or "any cluster"
            message = (
                f"no record of {name} from {where}; `clustermesh-sync explain {name}` says why"
            )
            await context.abort(grpc.StatusCode.NOT_FOUND, message)
        return response

    async def ListRejectedRecords(
        self, request: pb.ListRejectedRecordsRequest, context: Context
    ) -> pb.ListRejectedRecordsResponse:
        found: dict[tuple[str, str], tuple[Rejection, str]] = {}  # with its import's name

        async def keys(selection: Selection) -> AsyncIterator[tuple[str, str]]:
            views, of_exports = selection.views(), self._peers.export_views
            for view in (*views, *(of_exports[v.name] for v in views if v.name in of_exports)):
                async for rejection in paced(list(view.table.rejected.values())):
                    # A key whose Service is unknown may be the one that is asked for.
                    namespace, name = rejection.service
                    record = namespace, name or selection.name
                    if view.table.exports:
                        record = namespace, derived_name(*record)
                    if selection.matches_record(view.name, record):
                        imported = name if view.table.exports else selection.import_name(record)
                        found[view.name, rejection.key] = rejection, name and imported
                        yield view.name, rejection.key

        async with _aborting_on_error(context):
            chosen, token = await page(keys(self._select(request.filter)), request)
        response = pb.ListRejectedRecordsResponse(
            replica=messages.replica(self._replica), next_page_token=token
        )
        for cluster, key in chosen:
            rejection, imported = found[cluster, key]
            response.records.add(
                cluster=cluster,
                key=key,
                reason=rejection.reason,
                namespace=rejection.service[0],
                name=rejection.service[1],
                has_last_good=rejection.has_last_good,
                import_name=imported,
            )
        return response

    async def ExplainService(
        self, request: pb.ExplainServiceRequest, context: Context
    ) -> pb.ExplainServiceResponse:
        async with _aborting_on_error(context):
            selection = self._select(request)
        name = selection.namespace, selection.name
        verdict, findings, imported = await self._explainer.explain(
            name, selection.cluster, selection.kind
        )
        return pb.ExplainServiceResponse(
            replica=messages.replica(self._replica),
            verdict=messages.step(verdict),
            steps=map(messages.step, findings),
            import_name=imported,
        )

    async def Diff(
        self, request: pb.DiffRequest, context: Context
    ) -> AsyncIterator[pb.DiffResponse]:
        async with _aborting_on_error(context):
            selection = self._select(request.filter)
        async for response in diff(selection, self._replica, self._policies, self._differ):
            yield response

    async def Watch(  # type: ignore[override]
        self, request: pb.WatchRequest, context: Context
    ) -> None:
        async with _aborting_on_error(context):
            selection = self._select(request.filter)
            await watch(selection, self._replica, self._peers, self._slices, context.write)

    async def Examine(self, request: pb.ExamineRequest, context: Context) -> pb.ExamineResponse:
        async with _aborting_on_error(context):
            return await self._examiner.examine()

    async def _record(self, pair: Pair) -> Record | None:
        """What the pair's cluster offers, before this cluster filters or steers it."""
        if self._imports.is_local(pair.cluster):
            return self._own_record(pair)
        record = self._local.target(pair.name).record
        return await read(messages.entries_of(self._peers, pair.cluster, record))

    def _own_record(self, pair: Pair) -> Record | None:
        """The backends of the Service that this cluster exports to the pair's import."""
        target = self._local.target(pair.name)
        exported = target.imported and self._local.services.get(*target.imported)
        backends = self._local_endpoints.backends(exported) if exported else None
        return None if backends is None else Record(target.record, tuple(backends))

    def _summary(
        self, selection: Selection, pair: Pair, found: Summary | None = None
    ) -> pb.ServiceSummary:
        """One row of `services`. A caller that has decoded the record passes it as `found`."""
        view = self._peers.views.get(pair.cluster)
        if not found and view:
            found = view.table.summary(self._local.target(pair.name).record)
        elif not found and self._imports.is_local(pair.cluster) and (own := self._own_record(pair)):
            found = summarize(own)
        found = found or Summary()
        slices, decision = self._imports.slices[pair], self._imports.decision_for(pair)
        return pb.ServiceSummary(
            namespace=pair.namespace,
            name=pair.service,
            cluster=pair.cluster,
            backends=found.backends,
            ready_backends=found.ready,
            drops=len(decision.drops) or found.drops,
            endpoints=sum(len(slice_.endpoints) for slice_ in slices),
            slices=len(slices),
            status=self._explainer.status_of(pair),
            import_name=selection.import_name(pair.name),
        )
