"""Turns what the daemon knows into the API's messages."""

import time
from collections.abc import Iterator

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import asdict

from clustermesh.entry import Entry, Summary
from clustermesh.records import Backend, Record
from clustermesh.view import View
from daemon.core import Core
from daemon.debug.v1 import debug_pb2 as pb
from daemon.explain.source import connection_step
from daemon.explain.steps import Step
from daemon.explain.walk import verdict
from daemon.sync.decision import Decision
from daemon.sync.pairs import Pair


def timestamp(monotonic: float) -> Timestamp:
    seconds, millis = divmod(round((time.time() - time.monotonic() + monotonic) * 1000), 1000)
    return Timestamp(seconds=seconds, nanos=millis * 1_000_000)


def step(found: Step) -> pb.Step:
    return pb.Step(**asdict(found))


def replica(core: Core) -> pb.Replica:
    elector = core.parts.elector
    role = pb.ROLE_LEADER if core.parts.leading() else pb.ROLE_STANDBY
    return pb.Replica(
        cluster_name=core.options.cluster_name,
        role=pb.ROLE_DRY_RUN if core.options.dry_run else role,
        identity=elector.identity if elector else "",
        leader=elector.holder if elector else "",
        ready=core.parts.ready,
    )


def sync_state(core: Core) -> pb.SyncState:
    queue = core.sync.queue
    return pb.SyncState(
        slices=len(core.local.slices.objects),
        queue_depth=0 if queue is None else len(queue),
        backlog=0 if queue is None else queue.backlog,
        failing_pairs=len(core.sync.errors),
        contested_pairs=core.sync.rivalry.truces(),
    )


def problem(view: View) -> pb.Step | None:
    return step(connection_step(view)) if view.problem else None


def cluster(view: View) -> pb.Cluster:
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
        rejected_records=len(view.table.rejected),
        failures=view.failures,
    )
    if view.contact_at is not None:
        message.last_contact_time.CopyFrom(timestamp(view.contact_at))
    if view.last_failure:
        message.last_error = view.last_failure[0].message
        message.last_error_time.CopyFrom(timestamp(view.last_failure[1]))
    return message


def entries_of(core: Core, pair: Pair) -> list[Entry]:
    view = core.mesh.views.get(pair.cluster)
    return view.table.entries(pair.name) if view else []


def summary(
    core: Core, pair: Pair, decision: Decision, found: Summary | None = None
) -> pb.ServiceSummary:
    """`found` is for a caller that has decoded the record, and so has exact counts."""
    view = core.mesh.views.get(pair.cluster)
    found = found or (view.table.summary(pair.name) if view else None) or Summary()
    slices = core.local.slices.group(pair)
    status = "Starting"  # until then, every Service would seem to be missing
    if core.parts.ready:
        status = verdict(core, pair, decision, core.sync.plan(pair, decision)).reason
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


def backend(found: Backend) -> pb.Backend:
    return pb.Backend(**msgspec.to_builtins(found))


def drops(found: Record, decision: Decision) -> Iterator[pb.Drop]:
    """A decision's drops are the record's and the guard's, but it has none unless it publishes."""
    return (pb.Drop(**asdict(drop)) for drop in decision.drops or found.drops)
