"""Turns what the daemon knows into the API's messages."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from clustermesh.read.mesh import Mesh
from clustermesh.read.store.entry import Entry, Summary
from clustermesh.read.store.view import View
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.explain.explainer import Explainer
from daemon.diagnostics.explain.replica import Replica
from daemon.features.slices.controller import SliceController
from daemon.imports.decider import Imports
from daemon.imports.filters.policy import Mode, Policy
from daemon.imports.pairs import Pair
from daemon.imports.reasons.pair import verdict
from daemon.imports.reasons.source import connection_finding
from daemon.runtime.findings import Finding


def timestamp(monotonic: float) -> Timestamp:
    seconds, millis = divmod(round((time.time() - time.monotonic() + monotonic) * 1000), 1000)
    return Timestamp(seconds=seconds, nanos=millis * 1_000_000)


def step(found: Finding) -> pb.Step:
    return pb.Step(
        topic=found.subject,
        level=pb.Level.ValueType(found.severity),
        reason=found.reason,
        detail=found.message,
        fix=found.fix,
        cluster=found.cluster,
    )


def replica(this: Replica) -> pb.Replica:
    elector = this.supervisor.elector
    role = pb.ROLE_LEADER if this.supervisor.leading() else pb.ROLE_STANDBY
    return pb.Replica(
        cluster_name=this.cluster_name,
        role=pb.ROLE_DRY_RUN if this.dry_run else role,
        identity=elector.identity if elector else "",
        leader=elector.holder if elector else "",
        ready=this.supervisor.ready,
    )


def sync_state(imports: Imports, slices: SliceController) -> pb.SyncState:
    return pb.SyncState(
        slices=len(imports.slice_cache.objects),
        queue_depth=slices.controller.depth,
        backlog=slices.controller.backlog,
        failing_pairs=len(slices.controller.errors),
        contested_pairs=slices.second_writers.paused(),
    )


def problem(view: View) -> pb.Step | None:
    return step(connection_finding(view)) if view.problem else None


def cluster(mesh: Mesh, view: View, policy: Policy) -> pb.Cluster:
    message = pb.Cluster(
        name=view.name,
        state=view.state,
        problem=problem(view),
        format=view.config.format if view.config else "",
        cached=view.cached,
        cluster_id=view.config.id if view.config else 0,
        endpoint=view.endpoint,
        etcd_id=f"{view.etcd_id:x}" if view.etcd_id else "",
        revision=view.revision,
        services=len(view.table.services),
        backends=sum(entry.summary.backends for entry in view.table.records.values()),
        rejected_records=mesh.rejected(view.name),
        failures=view.failures,
        mode=policy.mode,
        mode_reason=policy.reason,
    )
    if view.problem and policy.mode is Mode.BLOCKED:  # no endpoint depends on it
        message.problem.level = pb.LEVEL_NOTE
    if view.contact_at is not None:
        message.last_contact_time.CopyFrom(timestamp(view.contact_at))
    if view.last_failure:
        message.last_error = view.last_failure[0].message
        message.last_error_time.CopyFrom(timestamp(view.last_failure[1]))
    return message


def entries_of(mesh: Mesh, pair: Pair) -> list[Entry]:
    view = mesh.views.get(pair.cluster)
    return view.table.entries(pair.name) if view else []


def summary(explainer: Explainer, pair: Pair, found: Summary | None = None) -> pb.ServiceSummary:
    """One row of `services`. `found` is from a caller that has decoded the record."""
    imports = explainer.imports
    view = imports.mesh.views.get(pair.cluster)
    found = found or (view.table.summary(pair.name) if view else None) or Summary()
    slices, decision = imports.slices[pair], imports.decision_for(pair)
    status = "Starting"  # until then, every Service would seem to be missing
    if explainer.replica.supervisor.ready:
        of_writes = explainer.write_findings(pair, explainer.slices.plan(pair))
        status = verdict(imports, pair, of_writes).reason
    return pb.ServiceSummary(
        namespace=pair.namespace,
        name=pair.service,
        cluster=pair.cluster,
        backends=found.backends,
        ready_backends=found.ready,
        drops=len(decision.drops) or found.drops,
        endpoints=sum(len(slice_.endpoints) for slice_ in slices),
        slices=len(slices),
        status=status,
    )
