"""Converts findings and the daemon's state into the protobuf messages of the debug API."""

import time

from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import to_builtins

from clustermesh.formats.member import Member
from clustermesh.formats.records import Backend, Name
from clustermesh.formats.validate import is_cluster_name
from clustermesh.read.store.entry import Entry
from clustermesh.read.store.view import View
from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.explain.replica import Replica
from daemon.diagnostics.summary.summarizer import Summary
from daemon.features.slices.controller import SliceController
from daemon.features.slices.twins import Twins
from daemon.imports.filters.policy import Mode, Policy
from daemon.imports.health import ClusterHealth, PodNetwork, Reach
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.reasons.pod_network import pod_network_finding
from daemon.imports.reasons.source import connection_finding
from daemon.runtime.feature import Expiry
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
    identity, leader = this.identities
    role = pb.ROLE_LEADER if this.leading else pb.ROLE_STANDBY
    return pb.Replica(
        cluster_name=this.cluster_name,
        role=pb.ROLE_DRY_RUN if this.dry_run else role,
        identity=identity,
        leader=leader,
        ready=this.ready,
        declared_drain=_declared_drain(this.health, this.cluster_name),
    )


def _declared_drain(health: ClusterHealth, cluster: str) -> pb.DeclaredDrain | None:
    reason = health.declared_drain(cluster)
    return None if reason is None else pb.DeclaredDrain(reason=reason)


def _pod_network(cluster: str, network: PodNetwork) -> pb.PodNetwork:
    message = pb.PodNetwork(verdict=network.reach, round_trip_seconds=network.round_trip)
    if network.reach is not Reach.REACHABLE:
        message.problem.CopyFrom(step(pod_network_finding(cluster, network)))
    if network.since is not None:
        message.change_time.FromMilliseconds(round(network.since * 1000))
    return message


def sync_state(imports: Imports, slices: SliceController, twins: Twins) -> pb.SyncState:
    return pb.SyncState(
        slices=len(imports.slice_cache.objects) + len(twins.cache.objects),
        queue_depth=slices.controller.depth,
        backlog=slices.controller.backlog,
        failing_pairs=len(slices.controller.errors),
        contested_pairs=slices.second_writers.paused(),
    )


def problem(view: View) -> pb.Step | None:
    return step(connection_finding(view)) if view.problem else None


def cluster(peers: Peers, view: View, policy: Policy) -> pb.Cluster:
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
        rejected_records=sum(len(table.rejected) for table in peers.tables(view.name)),
        failures=view.failures,
        etcd_round_trip_seconds=view.round_trip,
        joined=view.is_member,
        member=_member(view.member) if isinstance(view.member, Member) else None,
        mode=policy.mode,
        mode_reason=policy.reason,
        pod_network=_pod_network(view.name, peers.health.pod_network(view.name)),
        declared_drain=_declared_drain(peers.health, view.name),
    )
    if policy.mode is Mode.ACTIVE and message.HasField("declared_drain"):
        message.mode, message.mode_reason = Mode.DRAINED, message.declared_drain.reason
    if policy.mode is Mode.BLOCKED:  # no endpoint depends on either link
        for link in (message, message.pod_network):
            if link.HasField("problem"):
                link.problem.level = pb.LEVEL_NOTE
    if view.contact_at is not None:
        message.last_contact_time.CopyFrom(timestamp(view.contact_at))
    if view.last_failure:
        message.last_error = view.last_failure[0].message
        message.last_error_time.CopyFrom(timestamp(view.last_failure[1]))
    return message


def _member(record: Member) -> pb.MemberRecord:
    views = sorted(record.peers.items())
    peers = [
        pb.PeerView(name=name, state=view.state, pods=view.pods)
        for name, view in views
        if is_cluster_name(name)
    ]
    return pb.MemberRecord(version=record.version, peers=peers)


def expiry(found: Expiry) -> pb.Expiry:
    return pb.Expiry(
        what=found.what, cluster=found.cluster, time=Timestamp(seconds=int(found.time))
    )


def service_state(namespace: str, name: str, summary: Summary) -> pb.ServiceState:
    message = pb.ServiceState(
        namespace=namespace,
        name=name,
        kind=summary.kind,
        ready_endpoints=summary.ready,
        failed_over=summary.failed_over,
        drained=summary.drained,
        limited=summary.limited,
        conflict=summary.conflict,
        last_cluster=summary.last_cluster,
        problem=step(summary.problem) if summary.problem else None,
    )
    for source, ready, use in summary.sources:
        message.sources.add(cluster=source, ready_endpoints=ready, state=use)
    return message


def entries_of(peers: Peers, cluster: str, record: Name) -> list[Entry]:
    view = peers.views.get(cluster)
    return view.table.entries(record) if view else []


def backend(found: Backend) -> pb.Backend:
    """The backend, without the further fields that one of this cluster has."""
    return pb.Backend(
        **{key: to_builtins(getattr(found, key)) for key in Backend.__struct_fields__}
    )
