"""Whether a remote cluster is connected, and what it publishes for one Service."""

from collections.abc import Iterator

from clustermesh.records import Name
from clustermesh.rejections import Rejection
from clustermesh.table import Table
from clustermesh.view import Cause, View
from daemon import annotations
from daemon.explain.fixes import cause_fix
from daemon.explain.steps import Level, Step, counted, passed
from daemon.sync.decision import Action, Decision, Reason

NO_BACKENDS = "NoBackends"


def connection_step(view: View) -> Step:
    if problem := view.problem:
        fix = cause_fix(problem.cause, view.name)
        return Step("connected", Level.ERROR, problem.cause, problem.message, fix, view.name)
    if view.cached:
        detail = "through KVStoreMesh's cache; how fresh its source is cannot be seen from here"
        return Step("connected", Level.NOTE, "Cached", detail, cluster=view.name)
    return passed("connected", f"to {view.endpoint}")


def record_step(view: View, name: Name, decision: Decision | None) -> Step | None:
    """`decision` is None if the local Service does not import. None if nothing was ever read."""
    reason = decision.reason if decision else None
    if decision and reason is Reason.EXPIRED:
        fate = "were withdrawn" if decision.action is Action.REMOVE else "are marked unready"
        detail = f"not ready for longer than --clustermesh-cache-ttl, so its endpoints {fate}"
        return Step("record", Level.ERROR, reason, detail, "They return when it is ready again.")
    if view.proved_at is None:
        return None
    if reason is Reason.UNPROVED and view.problem is None:
        detail = "this replica has just become the leader, and is confirming what it knows"
        if not view.table.is_decoded(name):
            detail = "the Service has just asked for this record, which is being decoded"
        return Step("record", Level.WARNING, reason, detail, cause_fix(Cause.SYNCING, view.name))
    if rejection := rejection_of(view.table, name):
        return _rejected(view.name, rejection)
    return _published(view, name)


def rejection_of(table: Table, name: Name) -> Rejection | None:
    """A refused key that speaks, or may speak, for this service."""
    if not table.rejected:
        return None
    if name in table.rejected:
        return table.rejected[name]
    for key in (name, *table.services.get(name, ())):
        found = table.rejected.get("/".join(key).encode())
        if found and found.service == name:
            return found
    suspects = table.rejected.values() if table.in_doubt(name) else ()
    return next((each for each in suspects if each.service == (name[0], "")), None)


def hidden_services(view: View) -> Iterator[tuple[str, Step]]:
    """The namespaces in which an unreadable key may hold a service that we know nothing of."""
    for namespace, name in list(view.table.doubts):
        if namespace and not name:
            detail = "a key that is refused hides which Service it belongs to"
            fix = f"See which:\n  clustermesh-sync services --rejected --cluster {view.name}"
            yield namespace, Step("record", Level.ERROR, Reason.UNREADABLE, detail, fix, view.name)


def _rejected(cluster: str, rejection: Rejection) -> Step:
    fix = (
        f"Find what writes that key in {cluster}: it may be a Cilium newer than we can read. "
        "It clears when the key is corrected or deleted. All refused keys:\n"
        f"  clustermesh-sync services --rejected --cluster {cluster}"
    )
    refused = f"key {rejection.key} is refused ({rejection.reason})"
    if rejection.has_last_good:
        detail = f"{refused}; its last good value stays in force"
        return Step("record", Level.ERROR, "RecordRejected", detail, fix)
    hidden = "" if rejection.service[1] else " and may belong to this Service"
    detail = f"{refused}{hidden}; nothing is removed meanwhile"
    return Step("record", Level.ERROR, Reason.UNREADABLE, detail, fix)


def _published(view: View, name: Name) -> Step:
    summary = view.table.summary(name)
    when = " when last heard" if view.problem else ""
    there = f"In {view.name}"
    kubectl = f"  kubectl -n {name[0]}"
    if summary is None:
        return Step("record", Level.NOTE, Reason.NO_RECORD, f"none{when}", export_fix(name, there))
    if not summary.shared:
        fix = (
            f"{there}, share the Service:\n"
            f"{kubectl} annotate service {name[1]} {annotations.SHARED}=true --overwrite"
        )
        return Step("record", Level.NOTE, Reason.NOT_SHARED, f"it is marked not shared{when}", fix)
    detail = f"{counted(summary.backends, 'backend')}, {summary.ready} ready{when}"
    if summary.ready:
        return passed("record", detail)
    fix = (
        f"{there}, check the Service's selector and its Pods' readiness:\n"
        f"{kubectl} get endpointslices -l kubernetes.io/service-name={name[1]}"
    )
    return Step("record", Level.NOTE, NO_BACKENDS, detail, fix)


def export_fix(name: Name, there: str) -> str:
    return (
        f"{there}, the Service must exist, in a global Namespace, and be global and shared:\n"
        f"  kubectl -n {name[0]} annotate service {name[1]} "
        f"{annotations.GLOBAL}=true {annotations.SHARED}=true --overwrite"
    )
