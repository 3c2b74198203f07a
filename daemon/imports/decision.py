"""What was decided for a Service, and why."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto

import msgspec
from msgspec.structs import replace

from clustermesh.formats.records import Backend, Drop
from daemon.imports.rules import NO_RULES, Rules
from daemon.local.opt_in import Refusal
from kube.types import ObjectMeta, Service


class Action(Enum):
    PUBLISH = auto()
    REMOVE = auto()
    HOLD = auto()  # nothing is proved, so the slices stay as they are


class Reason(StrEnum):
    # Remove, because of this cluster's own settings.
    BLOCKED = "PeerBlocked"
    NAMESPACE_DENIED = "NamespaceNotAllowed"
    IN_NO_TIER = "InNoTier"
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


EXCLUSIONS = (Reason.BLOCKED, Reason.NAMESPACE_DENIED, Reason.IN_NO_TIER)


class Standing(StrEnum):
    """Whether a cluster's ready endpoints take traffic."""

    IN_USE = "InUse"
    SPARED = "Spared"  # drained, but a port or an IP family has no others
    LEAVING = "Leaving"  # about to become reserves
    RESERVE = "InReserve"  # its tier is not needed
    DRAINED = "Drained"

    @property
    def is_reserve(self) -> bool:
        return self in (Standing.RESERVE, Standing.DRAINED)


class Decision(msgspec.Struct, frozen=True):
    """One cluster's part. `drops` were left out of `backends`; `warnings` name some in it."""

    action: Action
    reason: Reason | Refusal
    backends: Sequence[Backend] = ()
    drops: tuple[Drop, ...] = ()
    warnings: tuple[Drop, ...] = ()
    cached: bool = False
    excluded: int = 0  # how many backends it has, if the reason is one of `EXCLUSIONS`
    stale: bool = False  # its peer has failed
    connecting: bool = False  # its peer has neither failed nor confirmed these backends
    drained: bool = False
    standing: Standing = Standing.IN_USE

    @property
    def spared(self) -> bool:
        """Whether its peer is drained and yet takes traffic."""
        return self.standing is Standing.SPARED and any(each.ready for each in self.backends)

    def with_backends(self, backends: Sequence[Backend]) -> "Decision":
        """The decision with backends that a local setting has changed, which ends a hold."""
        if list(backends) == list(self.backends):
            return self
        return replace(self, action=Action.PUBLISH, backends=backends)

    def without(self, drops: Sequence[Drop]) -> "Decision":
        if not drops:
            return self
        out = {drop.address for drop in drops}
        kept = self.with_backends([each for each in self.backends if each.address not in out])
        return replace(kept, drops=(*self.drops, *drops))


class ServiceDecision(msgspec.Struct, frozen=True):
    """A whole Service: why it gets nothing, or else the decision for each of its clusters.

    `service` has the IP families that its endpoints are to have.
    """

    refusal: Refusal | None
    service: Service = Service(ObjectMeta())
    rules: Rules = NO_RULES
    clusters: dict[str, Decision] = {}
