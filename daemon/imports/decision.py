"""The types that hold a decision: what to do with a Service's slices, and why."""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto

import msgspec
from msgspec.structs import replace

from clustermesh.formats.records import Backend, Drop
from daemon.imports.rules import NO_RULES, Rules
from daemon.local.opt_in import Refusal
from daemon.local.targets import Exporters, Target
from kube.types import ObjectMeta, Service


class Action(Enum):
    """What to do with the slices that a Service has from one cluster."""

    PUBLISH = auto()
    REMOVE = auto()
    HOLD = auto()  # the peer's data may be incomplete, so the slices stay as they are


class Reason(StrEnum):
    """Why a decision's `Action` was chosen. Users see these in status objects and in `explain`."""

    # Remove, because of this cluster's own settings.
    BLOCKED = "PeerBlocked"
    NAMESPACE_DENIED = "NamespaceNotAllowed"
    IN_NO_TIER = "InNoTier"
    NODE_LOCAL = "TrafficPolicyLocal"
    # Remove, because the peer or its record is known to be gone, or is not shared.
    CLUSTER_REMOVED = "ClusterRemoved"
    NO_RECORD = "NoRecord"
    NOT_SHARED = "NotShared"
    NOT_EXPORTED = "NotExported"
    # Remove, or publish as unready.
    EXPIRED = "CacheExpired"
    # Hold, or publish without removing anything.
    NO_PEERS = "NoPeersConfigured"
    UNPROVED = "ClusterNotSynced"
    UNREADABLE = "RecordUnreadable"
    # Publish.
    SYNCED = "Synced"


EXCLUSIONS = (Reason.BLOCKED, Reason.NAMESPACE_DENIED, Reason.IN_NO_TIER, Reason.NODE_LOCAL)


class Standing(StrEnum):
    """Whether a cluster's ready endpoints take traffic."""

    IN_USE = "InUse"
    SPARED = "Spared"  # drained, but it has the last ready endpoints of a port or IP family
    LEAVING = "Leaving"  # about to become reserves
    RESERVE = "InReserve"  # its tier is not needed
    DRAINED = "Drained"
    UNREACHABLE = "PodsUnreachable"
    UNREACHABLE_SPARED = "UnreachableSpared"  # no reachable cluster has a ready endpoint

    @classmethod
    def of(cls, *, in_use: bool, drained: bool, unreachable: bool = False) -> "Standing":
        if drained:
            return cls.SPARED if in_use else cls.DRAINED
        if unreachable:
            return cls.UNREACHABLE_SPARED if in_use else cls.UNREACHABLE
        return cls.IN_USE if in_use else cls.RESERVE

    @property
    def is_reserve(self) -> bool:
        return self in (Standing.RESERVE, Standing.DRAINED, Standing.UNREACHABLE)


class Decision(msgspec.Struct, frozen=True):
    """The backends that a Service gets from one cluster, and what to do with their slices.

    `drops` lists the backends that were left out or trimmed. `warnings` lists backends that are
    kept although they have a problem.
    """

    action: Action
    reason: Reason | Refusal
    backends: Sequence[Backend] = ()
    drops: tuple[Drop, ...] = ()
    warnings: tuple[Drop, ...] = ()
    cached: bool = False  # its peer is read through KVStoreMesh
    excluded: int = 0  # how many backends it has, if the reason is one of `EXCLUSIONS`
    stale: bool = False  # its peer has failed
    connecting: bool = False  # its peer has neither failed nor confirmed these backends
    unreachable: bool = False  # its peer's Pod network does not answer our probes
    drained: bool = False
    grace_period: float = 0  # for how many seconds a drain's reserves go on serving
    grace_from: datetime | None = None
    policy_share: int | None = None  # in percent
    standing: Standing = Standing.IN_USE

    @property
    def is_steered(self) -> bool:
        """Whether the cluster's backends may become reserves even without any annotation."""
        return self.drained or self.unreachable or bool(self.policy_share)

    @property
    def spared(self) -> bool:
        """Whether the peer is drained but still takes traffic, since no other cluster can."""
        return self.standing is Standing.SPARED and any(each.ready for each in self.backends)

    def with_backends(self, backends: Sequence[Backend]) -> "Decision":
        """The decision with other backends. If they differ, a HOLD becomes a PUBLISH."""
        if backends is self.backends or list(backends) == list(self.backends):
            return self
        return replace(self, action=Action.PUBLISH, backends=backends)

    def without(self, drops: Sequence[Drop]) -> "Decision":
        """The decision with these backends left out, and recorded in its `drops`."""
        if not drops:
            return self
        out = {drop.address for drop in drops}
        kept = self.with_backends([each for each in self.backends if each.address not in out])
        return replace(kept, drops=(*self.drops, *drops))


class ServiceDecision(msgspec.Struct, frozen=True):
    """The decision for a whole Service: a refusal, or else a `Decision` for each cluster.

    `service` is the local Service, with the IP families that its imported endpoints must have.
    """

    refusal: Refusal | None
    service: Service = Service(ObjectMeta())
    rules: Rules = NO_RULES
    clusters: dict[str, Decision] = {}
    target: Target = Target()
    exporters: Exporters = Exporters()
