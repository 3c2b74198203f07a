"""The first filters of a decision: whether the Service opts in, and what its peer has proved."""

from collections.abc import Sequence

from msgspec.structs import replace

from clustermesh.records import with_gains
from clustermesh.view import View
from daemon.imports import annotations
from daemon.imports.backends import backends_in
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.settings import OnStale
from daemon.imports.steered import is_steered
from kube.reconciler import is_owned
from kube.types import EndpointSlice, Service

# Lets a restarted daemon know that a peer which it cannot reach is behind KVStoreMesh.
CACHED_ANNOTATION = "clustermesh-sync.dev/cached"


def opt_in(service: Service | None, namespace_is_global: bool | None) -> Reason | None:
    """Why, by Cilium's rules, the Service gets no remote backends; None if it does.

    `namespace_is_global` is None for a Namespace that its watch has yet to report.
    """
    if service is None:
        return Reason.NO_SERVICE
    if service.spec.type == "ExternalName":
        return Reason.EXTERNAL_NAME
    if not annotations.is_global(service):
        return Reason.NOT_GLOBAL
    if not annotations.wants_slices(service):
        return Reason.SYNC_OFF
    if namespace_is_global is None:
        return Reason.NAMESPACE_UNKNOWN
    return None if namespace_is_global else Reason.NAMESPACE_NOT_GLOBAL


def proof(
    service: Service,
    view: View,
    existing: Sequence[EndpointSlice],
    *,
    leading_since: float,
    on_stale: OnStale,
) -> Decision:
    """The backends that one cluster gives the Service. Only a proved absence removes one."""
    proved = view.is_proved(leading_since)
    cached = view.table.config.cached if proved else _marked_cached(existing)
    expired = view.expired and (view.source_failed or not cached)
    if expired and on_stale is OnStale.WITHDRAW:
        return Decision(Action.REMOVE, Reason.EXPIRED)

    name = service.metadata.namespace, service.metadata.name
    proved = proved and view.table.is_decoded(name)
    record = view.table.service(name) if proved else None
    backends, drops = (record.backends, record.drops) if record else ((), ())
    if proved and not view.table.in_doubt(name):
        if record is None or not record.shared:
            return Decision(Action.REMOVE, Reason.NOT_SHARED if record else Reason.NO_RECORD)
        # Each cluster that only imports has an empty record, which is not worth a slice.
        if not (backends or drops) and annotations.MANAGED in service.metadata.annotations:
            return Decision(Action.REMOVE, Reason.NO_RECORD)
        reason = Reason.SYNCED
    else:
        reason = Reason.UNREADABLE if proved else Reason.UNPROVED
        # With no news there is still a write to make if the Service was created anew: the
        # garbage collector is about to take the old one's slices.
        orphaned = not all(is_owned(slice_, service) for slice_ in existing)
        if record is None and not (existing and (expired or orphaned)):
            return replace(kept(existing, reason), cached=cached)
        backends = with_gains(backends_in(existing), backends)
    if expired:
        reason = Reason.EXPIRED
        backends = tuple(replace(backend, ready=False, serving=False) for backend in backends)
    return Decision(Action.PUBLISH, reason, backends, drops, cached=cached)


def kept(existing: Sequence[EndpointSlice], reason: Reason) -> Decision:
    """The decision without news of the peer: the backends that the slices hold."""
    # Steering needs no news of the peer, so steered slices are planned again.
    action = Action.PUBLISH if any(map(is_steered, existing)) else Action.HOLD
    return Decision(action, reason, tuple(backends_in(existing)), cached=_marked_cached(existing))


def with_health(decision: Decision, view: View | None) -> Decision:
    """Notes how far the backends can be relied on, for failover."""
    if view is None or view.failing or (view.problem and view.problem.suspect):
        return replace(decision, stale=True)
    if view.problem or decision.reason is Reason.UNPROVED:
        return replace(decision, connecting=True)
    return decision


def _marked_cached(slices: Sequence[EndpointSlice]) -> bool:
    return any(CACHED_ANNOTATION in slice_.metadata.annotations for slice_ in slices)
