"""The `status` command."""

import time

import grpc

from daemon.cli.ask.client import as_data, connect
from daemon.cli.ask.findings import is_wrong, print_finding
from daemon.cli.ask.flags import StatusOptions
from daemon.cli.output import (
    WRONG,
    Format,
    Painted,
    age,
    print_aside,
    print_data,
    print_line,
    print_table,
)
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from daemon.runtime.findings import counted, some

_POLL_PERIOD = 0.25
_HEADERS = (
    *("CLUSTER", "STATE", "FORMAT", "SERVICES", "BACKENDS"),
    *("REJECTED", "REVISION", "CONTACT", "FAILURES"),
)
_COLOURS = {"ready": "green", "connecting": "yellow"}


def show(options: StatusOptions) -> int:
    with connect(options) as stub:
        if options.wait:
            status, awaited = _wait(stub, options.timeout)
        else:
            status = stub.ListClusters(pb.ListClustersRequest(), timeout=options.timeout or None)
            awaited = ""
    if options.output is Format.TABLE:
        _print(status)
    else:
        print_data(as_data(status), options.output)
    if awaited:
        print_aside(f"Error: gave up after {options.timeout:g}s, waiting for {awaited}")
    return WRONG if awaited or _awaited_problem(status) else 0


def _awaited_problem(status: pb.ListClustersResponse) -> str:
    if finding := next(filter(is_wrong, status.findings), None):
        return f"the end of {finding.reason}"
    return some([f"{c.name} ({c.problem.reason})" for c in status.clusters if c.state != "ready"])


def _awaited_work(status: pb.ListClustersResponse) -> str:
    if status.replica.role == pb.ROLE_STANDBY and not status.replica.leader:
        return "a leader"
    return "queued writes" if status.sync.backlog else ""


def _wait(stub: DebugServiceStub, timeout: float) -> tuple[pb.ListClustersResponse, str]:
    """Polls until all is ready or time is up. Returns the last status, and what it still lacked."""
    deadline = time.monotonic() + (timeout or float("inf"))
    status, awaited, said, was_done = None, "", "", False
    while True:  # the daemon may start, or restart, while we wait
        try:
            status = stub.ListClusters(pb.ListClustersRequest(), timeout=timeout or None)
            awaited = _awaited_problem(status) or _awaited_work(status)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                raise
            status, awaited = None, "the daemon"
        # Twice in a row, since the last writes leave the backlog before they are made.
        if status and ((was_done and not awaited) or time.monotonic() > deadline):
            return status, awaited
        was_done = not awaited
        if awaited not in ("", said):
            print_aside(f"Waiting for {awaited}")
            said = awaited
        time.sleep(_POLL_PERIOD)


def _print(status: pb.ListClustersResponse) -> None:
    replica, sync = status.replica, status.sync
    role = pb.Role.Name(replica.role).removeprefix("ROLE_").lower().replace("_", " ")
    ready = sum(cluster.state == "ready" for cluster in status.clusters)
    work = [counted(sync.slices, "slice")]
    if replica.role != pb.ROLE_STANDBY:
        work += [f"{sync.queue_depth} queued", f"{sync.failing_pairs} failing"]
    print_line("Cluster:  ", replica.cluster_name)
    print_line("Replica:  ", role, f" ({replica.identity})" if replica.identity else "")
    print_line("Peers:    ", f"{ready} of {len(status.clusters)} ready")
    print_line("Sync:     ", ", ".join(work))
    if status.clusters:
        print_line()
        print_table(_HEADERS, (_row(cluster, status.time.seconds) for cluster in status.clusters))
    problems = [cluster.problem for cluster in status.clusters if cluster.HasField("problem")]
    if findings := [*status.findings, *problems, *_notes(status)]:
        print_line()
    for finding in findings:
        print_finding(finding)


def _row(cluster: pb.Cluster, now: int) -> tuple[object, ...]:
    contact = "never"
    if cluster.HasField("last_contact_time"):
        contact = f"{age(now - cluster.last_contact_time.seconds)} ago"
    failures = str(cluster.failures)
    if cluster.failures and cluster.state == "ready":
        failures += f" ({age(now - cluster.last_error_time.seconds)} ago)"
    state = cluster.state + (",cached" if cluster.cached else "")
    return (
        cluster.name,
        Painted(state, _COLOURS.get(cluster.state, "red")),
        cluster.format or "-",
        cluster.services,
        cluster.backends,
        cluster.rejected_records,
        cluster.revision or "-",
        contact,
        failures,
    )


def _notes(status: pb.ListClustersResponse) -> list[pb.Step]:
    notes = {}
    if cached := [cluster.name for cluster in status.clusters if cluster.cached]:
        notes["Cached"] = f"KVStoreMesh hides how fresh its copy of {some(cached)} is"
    if rejected := sum(cluster.rejected_records for cluster in status.clusters):
        notes["RecordRejected"] = (
            f"{counted(rejected, 'key')} refused; see `clustermesh-sync services --rejected`"
        )
    return [pb.Step(level=pb.LEVEL_NOTE, reason=key, detail=text) for key, text in notes.items()]
