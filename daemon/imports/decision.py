"""What was decided for a Service, and why."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto

import msgspec

from clustermesh.records import Backend, Drop
from kube.types import ObjectMeta, Service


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
    """One cluster's part. `drops` were left out of `backends`; `warnings` name some in it."""

    action: Action
    reason: Reason
    backends: Sequence[Backend] = ()
    drops: tuple[Drop, ...] = ()
    warnings: tuple[Drop, ...] = ()
    cached: bool = False


class ServiceDecision(msgspec.Struct, frozen=True):
    """A whole Service: why it gets nothing, or else the decision for each of its clusters.

    `service` has the IP families that its endpoints are to have.
    """

    refusal: Reason | None
    service: Service = Service(ObjectMeta())
    clusters: dict[str, Decision] = {}
