"""The `status` command."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from daemon.cli.ask.findings import print_finding
from daemon.cli.ask.health import BLOCKED, DRAINED, first_problem, wait_until_well
from daemon.cli.ask.session import ask_one, complete_fixes, own_access, run
from daemon.cli.fixes import Access, pasteable
from daemon.cli.options.ask import StatusOptions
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
from daemon.fleet.data import as_data
from daemon.imports.health import Reach
from daemon.runtime.findings import CURRENT_CONTEXT, counted, some
from daemon.runtime.identity import host_of

_HEADERS = (
    *("CLUSTER", "ETCD", "PODS", "FORMAT", "SERVICES", "BACKENDS"),
    *("REJECTED", "REVISION", "CONTACT", "FAILURES"),
)
_COLOURS = {"ready": "green", "connecting": "yellow"}
_POD_COLOURS: dict[str, str] = {
    Reach.REACHABLE: "green",
    Reach.NEVER_ANSWERED: "yellow",
    Reach.UNREACHABLE: "red",
}
_NO_REASON = "no reason was given"
_UNDO = {DRAINED: "undrain", BLOCKED: "unblock"}


def show(options: StatusOptions) -> int:
    if options.wait:
        status, awaited = run(wait_until_well(options.target(), options.timeout, print_aside))
    else:
        request, timeout, awaited = pb.ListClustersRequest(), options.call_timeout, ""
        status = ask_one(options, lambda stub: stub.ListClusters(request, timeout=timeout))
    of_peers = (step for c in status.clusters for step in (c.problem, c.pod_network.problem))
    access = own_access(options, status.replica)
    complete_fixes([*status.findings, *of_peers], access)
    if options.output is Format.TABLE:
        _print(status, access)
    else:
        print_data(as_data(status), options.output)
    if status.replica.role == pb.ROLE_STANDBY:
        _warn_of_standby(status.replica)
    if awaited:
        print_aside(f"Error: gave up after {options.timeout:g}s, waiting for {awaited}")
    return WRONG if awaited or first_problem(status) else 0


def notes_of(status: pb.ListClustersResponse) -> list[pb.Step]:
    """The notes, apart from those that the fleet's tables and problems give."""
    unprobed = (c.pod_network for c in status.clusters if c.pod_network.verdict == Reach.NOT_PROBED)
    return [
        *(step for step in (*status.findings, *_notes(status)) if step.level == pb.LEVEL_NOTE),
        *(each.problem for each in unprobed),
    ]


def _findings(status: pb.ListClustersResponse, access: Access) -> list[pb.Step]:
    problems = [cluster.problem for cluster in status.clusters if cluster.HasField("problem")]
    modes = _modes(status, access)
    return [*status.findings, *modes, *problems, *_pod_problems(status), *_notes(status)]


def state_of(cluster: pb.Cluster) -> Painted:
    state = cluster.state + (",cached" if cluster.cached else "")
    if cluster.mode in _UNDO:
        state += f",{cluster.mode.lower()}"
        if cluster.state == "ready" or cluster.mode == BLOCKED:
            return Painted(state, "blue")
    return Painted(state, _COLOURS.get(cluster.state, "red"))


def pods_of(cluster: pb.Cluster) -> str:
    """The verdict on the peer's Pod network, with the round-trip time while it is reachable."""
    network = cluster.pod_network
    text = network.verdict or Reach.NOT_PROBED  # an older daemon gives none
    if text == Reach.REACHABLE and network.HasField("round_trip_seconds"):
        millis = network.round_trip_seconds * 1000
        text += f" ({millis:.1f}ms)" if millis < 10 else f" ({millis:.0f}ms)"
    colour = _POD_COLOURS.get(network.verdict)
    return Painted(text, colour) if colour else text


def _warn_of_standby(replica: pb.Replica) -> None:
    print_aside("")
    print_aside(
        "A standby cannot see the leader's failures: writes may be failing even if all looks well."
    )
    print_aside("To ask the leader, run this where kubectl reaches this cluster:")
    print_aside(f"  clustermesh-sync status --context {CURRENT_CONTEXT}")
    if replica.leader not in ("", replica.identity):
        print_aside(f"Or run `clustermesh-sync status` in its Pod, {host_of(replica.leader)}.")


def _print(status: pb.ListClustersResponse, access: Access) -> None:
    replica, sync = status.replica, status.sync
    role = pb.Role.Name(replica.role).removeprefix("ROLE_").lower().replace("_", " ")
    ready = sum(cluster.state == "ready" for cluster in status.clusters)
    work = [counted(sync.slices, "slice")]
    if replica.role != pb.ROLE_STANDBY:
        work += [f"{sync.queue_depth} queued", f"{sync.failing_pairs} failing"]
    drained = Painted(", drained", "blue") if replica.HasField("declared_drain") else ""
    print_line("Cluster:  ", replica.cluster_name, drained)
    print_line("Replica:  ", role, f" ({replica.identity})" if replica.identity else "")
    modes = Counter(cluster.mode for cluster in status.clusters)
    steered = (f", {modes[mode]} {mode.lower()}" for mode in _UNDO if modes[mode])
    print_line("Peers:    ", f"{ready} of {len(status.clusters)} ready", *steered)
    print_line("Sync:     ", ", ".join(work))
    if status.clusters:
        print_line()
        print_table(_HEADERS, (_row(cluster, status.time.seconds) for cluster in status.clusters))
    if findings := _findings(status, access):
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
    return (
        cluster.name,
        state_of(cluster),
        pods_of(cluster),
        cluster.format or "-",
        cluster.services,
        cluster.backends,
        cluster.rejected_records,
        cluster.revision or "-",
        contact,
        failures,
    )


def _modes(status: pb.ListClustersResponse, access: Access) -> Iterator[pb.Step]:
    here = status.replica.cluster_name

    def ending(command: str, cluster: str, where: str) -> str:
        text = f"`clustermesh-sync {command} {cluster}` in {where} ends that"
        return pasteable(text, access if where == here else replace(access, context=where))

    if status.replica.HasField("declared_drain"):
        why = status.replica.declared_drain.reason or _NO_REASON
        detail = f"this cluster has drained itself ({why}); {ending('undrain', here, here)}"
        yield pb.Step(level=pb.LEVEL_NOTE, reason=DRAINED, detail=detail)
    for cluster in status.clusters:
        if not (undo := _UNDO.get(cluster.mode)):
            continue
        name = cluster.name
        detail = f"{cluster.mode_reason or _NO_REASON}; {ending(undo, name, here)}"
        if cluster.mode == DRAINED and cluster.HasField("declared_drain"):
            why = cluster.declared_drain.reason or _NO_REASON
            detail = f"it has drained itself ({why}); {ending(undo, name, name)}"
        yield pb.Step(level=pb.LEVEL_NOTE, cluster=name, reason=cluster.mode, detail=detail)


def _pod_problems(status: pb.ListClustersResponse) -> Iterator[pb.Step]:
    """Why some peers' Pods do not answer. Those not probed share one note for each cause."""
    unprobed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for cluster in status.clusters:
        network = cluster.pod_network
        if network.verdict == Reach.NOT_PROBED:
            unprobed[network.problem.reason, network.problem.detail].append(cluster.name)
        elif network.HasField("problem"):
            yield network.problem
    for (reason, cause), names in unprobed.items():
        yield pb.Step(level=pb.LEVEL_NOTE, reason=reason, detail=f"{some(names)}: {cause}")


def _notes(status: pb.ListClustersResponse) -> list[pb.Step]:
    notes = {}
    if cached := [cluster.name for cluster in status.clusters if cluster.cached]:
        notes["Cached"] = f"KVStoreMesh hides how fresh its copy of {some(cached)} is"
    if rejected := sum(cluster.rejected_records for cluster in status.clusters):
        notes["RecordRejected"] = (
            f"{counted(rejected, 'key')} refused; see `clustermesh-sync services --rejected`"
        )
    return [pb.Step(level=pb.LEVEL_NOTE, reason=key, detail=text) for key, text in notes.items()]
