"""Findings about a peer: whether it is connected, and what it publishes for one Service."""

from collections.abc import Iterator

from clustermesh.formats.keyspace import Format
from clustermesh.formats.records import Name
from clustermesh.read.store.budget import MAX_SLICES
from clustermesh.read.store.rejections import Rejection
from clustermesh.read.store.table import Table
from clustermesh.read.store.view import Cause, View
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.reasons.fixes import cause_fix, problem_fix
from daemon.imports.reasons.names import shown_key
from daemon.imports.steering.reserves import SteeredBackend
from daemon.local import annotations
from daemon.local.targets import Kind, Target
from daemon.runtime.findings import (
    Finding,
    about,
    counted,
    failure,
    note,
    ok,
    warning,
)
from kube.mcs import is_derived_name

NO_BACKENDS = "NoBackends"
NOT_STEERED = "NotSteered"


def no_peers(location: str) -> Finding:
    return failure(
        "peers",
        Reason.NO_PEERS,
        f"no usable peer in {location}, so existing slices stay as they are",
        "Put a file for each peer there (with Cilium, mount its Secret cilium-clustermesh), or set "
        "--clustermesh-config. If the last peer has left for good, remove its slices with "
        "`clustermesh-sync cleanup`.",
    )


def unlisted(cluster: str, location: str) -> Finding:
    """The finding for a cluster with slices that is not a peer, but is not known to have left."""
    return failure(
        "peers",
        Reason.NO_PEERS,
        f"it is not in {location}, but nothing proves that it has left, so its slices stay",
        "Restore its Peer, or the config directory that had its file. If it has left for good:\n"
        f"  clustermesh-sync cleanup --cluster {cluster}",
    )


def connection_finding(view: View) -> Finding:
    if problem := view.problem:
        fix = problem_fix(problem, view.name, is_member=view.is_member)
        return about(view.name, failure("connected", problem.cause, problem.message, fix))
    if view.cached:
        message = "through KVStoreMesh's cache; we cannot tell how current that cache is"
        if view.source_error:
            message += f", and its own etcd could not be asked ({view.source_error})"
        return note("connected", "Cached", message)
    return ok("connected", f"to {view.endpoint}")


def not_exported(imported: Name, cluster: str) -> Finding:
    message = f"it has no export of {imported[1]} that counts for the import"
    return note("record", Reason.NOT_EXPORTED, message, _export_it(imported[0], cluster))


def local_finding(target: Target, decision: Decision) -> Finding:
    """A finding on the backends that this cluster exports to an import."""
    if not target.takes_local:
        message = "this cluster's endpoints are in slices that we neither write nor steer"
        return note("record", NOT_STEERED, message)
    if decision.reason is Reason.UNPROVED:
        message = "this cluster's slices are being listed"
        return warning("record", decision.reason, message, "Ask again in a moment.")
    ready = sum((b.source if isinstance(b, SteeredBackend) else b).ready for b in decision.backends)
    message = f"{counted(len(decision.backends), 'backend')}, {ready} ready"
    if ready or decision.drops:
        return ok("record", message)
    return note("record", NO_BACKENDS, message, _check_pods(target, None))


def record_finding(view: View, target: Target, decision: Decision) -> Finding | None:
    """A finding on the peer's record for the Service; None if the peer has never been read."""
    reason, name = decision.reason, target.record
    if reason is Reason.EXPIRED:
        fate = "were withdrawn" if decision.action is Action.REMOVE else "are marked unready"
        message = f"not ready for longer than --clustermesh-cache-ttl, so its endpoints {fate}"
        return failure("record", reason, message, "They return when it is ready again.")
    if view.proved_at is None:
        return None
    if view.table.budget.may_lack(name) and view.table.wanted(name):
        return over_budget(view.table, "record")
    if reason is Reason.UNPROVED and view.problem is None:
        message = "this replica has just become the leader, and is reading the peer again"
        if not view.table.is_decoded(name):
            message = "the Service has just opted in, and its record is being decoded"
        return warning("record", reason, message, cause_fix(Cause.SYNCING, view.name))
    if rejection := rejection_of(view.table, name):
        return record_rejected(view.name, rejection, imported=target.imported)
    return _published(view, target)


def over_budget(table: Table, subject: str = "budget") -> Finding:
    """The finding for a peer whose records exceed --max-peer-bytes."""
    kind = "exports" if table.exports else "services"
    budget = f"{table.budget.limit / 2**20:.4g} MiB"
    if table.kind is Format.ENDPOINT_SLICES:
        budget += f", and {MAX_SLICES:,} slices for each"
    message = (
        f"its {kind} fill their budget ({budget}), so some records are not read, "
        "and nothing is removed because of them"
    )
    fix = (
        f"Have {table.cluster} publish less, or raise --max-peer-bytes (sync.maxPeerBytes in the "
        "chart) and the memory limit with it. See what it publishes:\n"
        f"  clustermesh-sync services --cluster {table.cluster}"
    )
    return about(table.cluster, failure(subject, "OverBudget", message, fix))


def rejection_of(table: Table, name: Name) -> Rejection | None:
    """A rejected key that belongs, or may belong, to this Service; None if there is none."""
    if not table.rejected:
        return None
    if name in table.rejected:
        return table.rejected[name]
    for key in (name, *table.services.get(name, ())):
        found = table.rejected.get("/".join(key).encode())
        if found and found.service == name:
            return found
    suspects = table.rejected.values() if table.may_be_incomplete(name) else ()
    return next((each for each in suspects if each.service == (name[0], "")), None)


def hidden_services(view: View) -> Iterator[tuple[str, Finding]]:
    """A finding for each namespace that has a rejected key whose Service is unknown."""
    for namespace, name in list(view.table.removal_blocks):
        if namespace and not name:
            message = "a key is refused, and we cannot tell which Service it belongs to"
            fix = f"See which:\n  clustermesh-sync services --rejected --cluster {view.name}"
            yield namespace, about(view.name, failure("record", Reason.UNREADABLE, message, fix))


def record_rejected(
    cluster: str, rejection: Rejection, subject: str = "record", imported: Name | None = None
) -> Finding:
    fix = (
        f"Find what writes that key in {cluster}: its publisher may be newer than we can read. "
        "It clears when the key is corrected or deleted. All refused keys:\n"
        f"  clustermesh-sync services --rejected --cluster {cluster}"
    )
    refused = f"key {shown_key(rejection.key, imported)} is refused ({rejection.reason})"
    if rejection.has_last_good:
        message = f"{refused}; its last good value stays in force"
        return failure(subject, "RecordRejected", message, fix)
    hidden = "" if rejection.service[1] else " and may belong to this Service"
    message = f"{refused}{hidden}; nothing is removed meanwhile"
    return failure(subject, Reason.UNREADABLE, message, fix)


def _published(view: View, target: Target) -> Finding:
    summary = view.table.summary(name := target.record)
    when = " when last read" if view.problem else ""
    there = view.name
    if summary is None:
        return note("record", Reason.NO_RECORD, f"none{when}", export_fix(target, there))
    if not summary.shared and target.imported:
        message = f"it is marked not shared{when}"
        return note("record", Reason.NOT_SHARED, message, export_fix(target, there))
    if not summary.shared:
        fix = (
            f"In {there}, share the Service:\n  kubectl --context {there} -n {name[0]} "
            f"annotate service {name[1]} {annotations.SHARED}=true --overwrite"
        )
        return note("record", Reason.NOT_SHARED, f"it is marked not shared{when}", fix)
    message = f"{counted(summary.backends, 'backend')}, {summary.ready} ready{when}"
    if summary.ready:
        return ok("record", message)
    if is_derived_name(name[1]) and target.kind is Kind.GLOBAL:  # Cilium's operator made it
        fix = (
            f"If {view.name} exports it, check there the ServiceExport's conditions and the "
            f"readiness of its Service's Pods:\n"
            f"  kubectl --context {there} -n {name[0]} describe serviceexports"
        )
        return note("record", NO_BACKENDS, message, fix)
    return note("record", NO_BACKENDS, message, _check_pods(target, there))


def _check_pods(target: Target, cluster: str | None) -> str:
    name = target.imported or target.record
    return (
        f"In {cluster or 'this cluster'}, check the Service's selector and its Pods' readiness:\n"
        f"  kubectl {_in(cluster, name[0])} get endpointslices "
        f"-l kubernetes.io/service-name={name[1]}"
    )


def _export_it(namespace: str, cluster: str | None) -> str:
    needs = (
        "the Service needs a ServiceExport that is ready, and the exporter (with Cilium, "
        "clustermesh-apiserver) needs --clustermesh-enable-mcs-api"
    )
    if cluster is None:
        return f"In the cluster that runs its Pods, {needs}."
    # A list, since asking for a ServiceExport that is missing would be an error.
    return f"In {cluster}, {needs}:\n  kubectl {_in(cluster, namespace)} describe serviceexports"


def export_fix(target: Target, cluster: str | None) -> str:
    """How to make that peer publish the Service. For no peer in particular, it has no command."""
    name = target.record
    if is_derived_name(name[1]):
        return _export_it(name[0], cluster)
    needs = "the Service must exist, in a global Namespace, and be global and shared"
    marks = f"{annotations.GLOBAL}=true {annotations.SHARED}=true"
    if cluster is None:
        return f"In the cluster that runs its Pods, {needs}: annotate it with {marks}."
    return (
        f"In {cluster}, {needs}:\n"
        f"  kubectl {_in(cluster, name[0])} annotate service {name[1]} {marks} --overwrite"
    )


def _in(cluster: str | None, namespace: str) -> str:
    """kubectl's flags for a namespace of that peer, or of this cluster."""
    return f"--context {cluster} -n {namespace}" if cluster else f"-n {namespace}"
