"""Decides what a pair's slices should hold, and why. Every explanation comes from here."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto

import msgspec
from msgspec.structs import replace

from clustermesh.records import Backend, Drop, with_gains
from clustermesh.view import View
from daemon import annotations
from daemon.sync.policy import OnStale
from daemon.sync.standins import backends_in
from kube.reconciler import is_owned
from kube.types import EndpointSlice, Service

# Lets a restarted daemon know that a peer which it cannot reach is behind KVStoreMesh.
CACHED_ANNOTATION = "clustermesh-sync.dev/cached"


class Action(Enum):
    PUBLISH = auto()
    REMOVE = auto()
    HOLD = auto()  # nothing is proved, so the slices stay as they are


class Reason(StrEnum):
    # Remove, on the local cluster's word.
    NO_SERVICE = "NoLocalService"
    EXTERNAL_NAME = "ExternalNameService"
    NOT_GLOBAL = "ServiceNotGlobal"
    SYNC_OFF = "SliceSyncOff"
    NAMESPACE_NOT_GLOBAL = "NamespaceNotGlobal"
    # Remove, because absence is proved.
    CLUSTER_REMOVED = "ClusterRemoved"
    NO_RECORD = "NoRecord"
    NOT_SHARED = "NotShared"
    # Remove, or publish as unready.
    EXPIRED = "CacheExpired"
    # Hold, or publish without removing anything.
    NO_PEERS = "NoPeersConfigured"
    UNPROVED = "ClusterNotSynced"
    UNREADABLE = "RecordUnreadable"
    # Publish.
    SYNCED = "Synced"


class Decision(msgspec.Struct, frozen=True):
    """`drops` were left out of `backends`; `warnings` name backends that are in it."""

    action: Action
    reason: Reason
    backends: Sequence[Backend] = ()
    drops: tuple[Drop, ...] = ()
    warnings: tuple[Drop, ...] = ()
    cached: bool = False


def refusal(service: Service | None, namespace_is_global: bool) -> Reason | None:
    """Cilium's opt-in rule."""
    if service is None:
        return Reason.NO_SERVICE
    if service.spec.type == "ExternalName":
        return Reason.EXTERNAL_NAME
    if not annotations.is_global(service):
        return Reason.NOT_GLOBAL
    if not annotations.wants_slices(service):
        return Reason.SYNC_OFF
    return None if namespace_is_global else Reason.NAMESPACE_NOT_GLOBAL


def decide(
    service: Service,
    view: View,
    existing: Sequence[EndpointSlice],
    *,
    leading_since: float,
    on_stale: OnStale,
) -> Decision:
    """For a Service that opted in and a cluster that is configured."""
    # A view from before our term may be older than what the last leader wrote.
    proved = view.proved_at is not None and view.proved_at >= leading_since
    if proved:
        cached = view.table.config.cached
    else:
        cached = any(CACHED_ANNOTATION in slice_.metadata.annotations for slice_ in existing)
    expired = view.expired and not cached
    if expired and on_stale is OnStale.WITHDRAW:
        return Decision(Action.REMOVE, Reason.EXPIRED)

    name = service.metadata.namespace, service.metadata.name
    proved = proved and view.table.is_decoded(name)
    record = view.table.service(name) if proved else None
    backends, drops = (record.backends, record.drops) if record else ((), ())
    if proved and not view.table.in_doubt(name):
        if record is None or not record.shared:
            return Decision(Action.REMOVE, Reason.NOT_SHARED if record else Reason.NO_RECORD)
        reason = Reason.SYNCED
    else:
        reason = Reason.UNREADABLE if proved else Reason.UNPROVED
        # With no news there is still a write to make if the Service was created anew: the
        # garbage collector is about to take the old one's slices.
        orphaned = not all(is_owned(slice_, service) for slice_ in existing)
        if record is None and not (existing and (expired or orphaned)):
            return Decision(Action.HOLD, reason, tuple(backends_in(existing)), cached=cached)
        backends = with_gains(backends_in(existing), backends)
    if expired:
        reason = Reason.EXPIRED
        backends = tuple(replace(backend, ready=False, serving=False) for backend in backends)
    return Decision(Action.PUBLISH, reason, backends, drops, cached=cached)
