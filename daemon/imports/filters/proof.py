"""The first filter: takes a peer's backends from its view, and keeps old ones while unsure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from clustermesh.formats.records import with_gains
from clustermesh.read.store.view import View
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.settings import OnStale
from daemon.local.slices import backends_in
from daemon.local.steered import is_steered
from daemon.local.targets import Target
from kube.reconciler import is_owned
from kube.types import EndpointSlice, Service

# Lets a restarted daemon know that a peer which it cannot reach is behind KVStoreMesh.
CACHED_ANNOTATION = "clustermesh-sync.dev/cached"
# Lets a restarted daemon know that a cached peer without node records has expired.
NODES_ANNOTATION = "clustermesh-sync.dev/source-has-nodes"


def proof(
    service: Service,
    target: Target,
    view: View,
    existing: Sequence[EndpointSlice],
    *,
    proved: bool,
    on_stale: OnStale,
) -> Decision:
    """The backends that one peer has for the Service. `proved` says that its view is complete.

    1. If the peer's cache TTL has ended, its backends are withdrawn or marked unready.
    2. If the record is known to be complete, its backends replace those in the `existing` slices.
    3. Otherwise the backends in the slices stay, and what can be read of the record is added.
    """
    cached = view.table.config.cached if proved else _marked_cached(existing)
    expired = view.expired and (view.source_failed or not cached)
    if expired and on_stale is OnStale.WITHDRAW:
        return Decision(Action.REMOVE, Reason.EXPIRED)

    name = target.record
    proved = proved and view.table.is_decoded(name)
    record = view.table.service(name) if proved else None
    backends, drops = (record.backends, record.drops) if record else ((), ())
    if proved and not view.table.may_be_incomplete(name):
        if record is None or not record.shared:
            return Decision(Action.REMOVE, Reason.NOT_SHARED if record else Reason.NO_RECORD)
        if target.imported and not (backends or drops):  # an import needs no placeholder slice
            return Decision(Action.REMOVE, Reason.NO_RECORD)
        reason = Reason.SYNCED
    else:
        reason = Reason.UNREADABLE if proved else Reason.UNPROVED
        # If the Service was deleted and created again, its slices need a write even without a
        # record. Otherwise the garbage collector deletes them along with their old owner.
        orphaned = not all(is_owned(slice_, service) for slice_ in existing)
        if record is None and not (existing and (expired or orphaned)):
            return replace(kept(existing, reason), cached=cached)
        backends = with_gains(backends_in(existing), backends)
    if expired:
        reason = Reason.EXPIRED
        backends = tuple(replace(backend, ready=False, serving=False) for backend in backends)
    return Decision(Action.PUBLISH, reason, backends, drops, cached=cached)


def kept(existing: Sequence[EndpointSlice], reason: Reason) -> Decision:
    """The decision when the peer's record is unknown: keep the backends that the slices hold."""
    # Steered slices are planned again, since steering can change while the peer is unreachable.
    action = Action.PUBLISH if any(map(is_steered, existing)) else Action.HOLD
    return Decision(action, reason, tuple(backends_in(existing)), cached=_marked_cached(existing))


def with_health(decision: Decision, view: View | None) -> Decision:
    """Marks the decision as stale or connecting if its peer is not ready. Failover uses that."""
    if view is None or view.failing or (view.problem and view.problem.writer_may_be_dead):
        return replace(decision, stale=True)
    if view.problem or decision.reason is Reason.UNPROVED:
        return replace(decision, connecting=True)
    return decision


def has_nodes(view: View | None, slices: Iterable[EndpointSlice]) -> bool:
    """Whether the peer's KVStoreMesh cache has had node records, by its view or else its slices."""
    if view and view.had_nodes is not None:
        return view.cached and view.had_nodes
    return any(NODES_ANNOTATION in each.metadata.annotations for each in slices)


def _marked_cached(slices: Sequence[EndpointSlice]) -> bool:
    return any(CACHED_ANNOTATION in slice_.metadata.annotations for slice_ in slices)
