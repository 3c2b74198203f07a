"""Works out which of one Service's clusters take traffic, and whose endpoints are reserves.

These steps run for each frontend (a port in one IP family), so that none loses its last ready
endpoints:

1. `handover.py` gives the clusters in use.
2. `shares.py` says how many endpoints stay ready in those that have a share.
3. The reserves of a cluster that is unreachable, or drained for longer than its grace period, stop
   serving once another cluster's endpoints are ready in the slices.

Nothing here reads a clock, sets a timer or notifies anyone, so a dry run can use it too.
"""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from msgspec.structs import replace

from daemon.imports.decision import Action, Decision, Reason, ServiceDecision, Standing
from daemon.imports.filters.policy import excluded
from daemon.imports.rules import LOCAL_NAME, Rules, recorded_rules
from daemon.imports.steering.handover import Handover, Route
from daemon.imports.steering.marks import marked_drained, marked_grace_from
from daemon.imports.steering.placement import Placement
from daemon.imports.steering.shares import quotas
from daemon.imports.steering.tiers import LOCAL, Supply, tier_of
from daemon.local.frontends import Frontend, frontends_of, ready_backends
from daemon.local.slices import has_ready, ready_addresses
from daemon.local.steered import has_stopped
from kube.types import EndpointSlice, Service

# How many seconds a tier stays in use after it is last needed, so a flapping Pod moves no traffic.
FAILBACK_DELAY = 10.0

# Counts the ready endpoints in one cluster's slices.
ReadyInSlices = Callable[[str], Counter[Frontend]]


class Now(NamedTuple):
    """The present on two clocks. A grace period outlasts the process, so it goes by `wall`."""

    monotonic: float
    wall: datetime


class TierChange(NamedTuple):
    """A failover or failback: the last tier that takes traffic changes. Tiers count from 0."""

    old_tier: int
    new_tier: int
    clusters: list[str]  # those of the new tier that have ready endpoints


@dataclass
class Routing:
    """Which clusters take the traffic of a Service that has tiers, shares, a drain or a verdict.

    Call `update_cluster` for each decision that has changed, then `route` if it is `outdated`.
    `steered` then gives each cluster's final decision.
    """

    cluster_name: str
    rules: Rules
    drained: set[str]
    placements: dict[str, Placement] = field(default_factory=dict)
    routes: dict[Frontend, Route] = field(default_factory=dict)
    offered: dict[str, Decision] = field(default_factory=dict)  # before any is made a reserve
    ready: dict[str, Counter[Frontend]] = field(default_factory=dict)
    local_listed: bool = False  # until then, `LOCAL` is assumed to have enough endpoints
    tiers: list[list[str]] = field(default_factory=list)
    shares: dict[str, int] = field(default_factory=dict)  # in percent, of the `offered` clusters
    last_tier: int | None = None
    inherited: bool = True  # `last_tier` is still as the slices gave it
    next_change: float | None = None  # when the next failback delay or grace period ends
    awaits_slices: bool = False  # a write of one cluster's slices may let another's change
    outdated: bool = True  # `route` must be called again

    @classmethod
    def from_slices(
        cls, cluster_name: str, service: Service, slices: Mapping[str, Sequence[EndpointSlice]]
    ) -> Self:
        """The routing that was last written, perhaps by another process. `slices` is by cluster."""
        rules = recorded_rules(each for own in slices.values() for each in own)
        self = cls(cluster_name, rules, {c for c, own in slices.items() if marked_drained(own)})
        for cluster, own in slices.items():
            self.placements[cluster] = Placement(
                Standing.of(in_use=has_ready(own), drained=cluster in self.drained),
                stopped=frozenset(frontends_of(service) if has_stopped(own) else ()),
                grace_from=marked_grace_from(own),
            )
        tiers = (tier_of(rules, cluster, cluster_name) or 0 for cluster in self.in_use)
        self.last_tier = max(tiers, default=0)
        return self

    def copy(self) -> Self:
        """A routing that can be updated without changing this one."""
        # These two are changed in place. Every other field is only ever replaced.
        return dataclasses.replace(self, offered=self.offered.copy(), ready=self.ready.copy())

    @property
    def is_needed(self) -> bool:
        """Whether anything still steers the Service."""
        return self.rules.steer or any(each.is_steered for each in self.offered.values())

    @property
    def in_use(self) -> set[str]:
        return {c for c, placement in self.placements.items() if not placement.standing.is_reserve}

    def supply(self, cluster: str, frontend: Frontend | None = None) -> Supply:
        """The cluster's ready endpoints for that frontend, or by default for its best frontend."""
        counts = self.ready[cluster]
        ready = counts[frontend] if frontend else max(counts.values(), default=0)
        if (offer := self.offered.get(cluster)) is None:
            return Supply(ready, assumed=not self.local_listed)
        return Supply(ready, offer.stale, offer.drained, offer.unreachable, offer.connecting)

    def endpoints_in_use(self, frontend: Frontend) -> Counter[str]:
        """How many endpoints of each cluster take the frontend's traffic."""
        counts = Counter({LOCAL: self.ready[LOCAL][frontend]} if LOCAL in self.ready else {})
        for cluster in self.routes[frontend].in_use if frontend in self.routes else ():
            if cluster in self.ready and (placement := self.placements.get(cluster)):
                counts[cluster] = placement.quotas.get(frontend, self.ready[cluster][frontend])
        return counts

    def share_of(self, cluster: str) -> int | None:
        """The share that the Service or the policy gives the cluster. The smaller one counts."""
        is_local = cluster in (LOCAL, self.cluster_name)
        names = (LOCAL_NAME, self.cluster_name) if is_local else {cluster} - {LOCAL_NAME}
        given = [percent for name, percent in self.rules.shares if name in names]
        if (offer := self.offered.get(cluster)) and offer.policy_share:
            given.append(offer.policy_share)
        return min(given, default=None)

    def update_cluster(self, decided: ServiceDecision, cluster: str) -> None:
        """Stores a cluster's new decision, and sets `outdated` if the change can move traffic."""
        before = self._inputs(cluster, decided.rules.min_ready)
        if (decision := decided.clusters.get(cluster)) is None:
            self.offered.pop(cluster, None)
            self.ready.pop(cluster, None)
        else:
            self.offered[cluster] = decision
            self.ready[cluster] = ready_backends(decided.service, decision.backends)
        self.outdated |= self._inputs(cluster, decided.rules.min_ready) != before

    def route(
        self,
        decided: ServiceDecision,
        local: Counter[Frontend] | None,
        in_slices: ReadyInSlices,
        now: Now,
    ) -> TierChange | None:
        """Decides which clusters take traffic, and returns any resulting failover or failback.

        `local` counts this cluster's ready endpoints. It is None while they are being listed.
        """
        rules, frontends = decided.rules, frontends_of(decided.service)
        for cluster in self.offered.keys() - decided.clusters.keys():
            self.update_cluster(decided, cluster)
        assumed = Counter(dict.fromkeys(frontends, sys.maxsize))
        self.ready[LOCAL], self.local_listed = (
            assumed if local is None else local,
            local is not None,
        )
        self.tiers = [[] for _ in range(len(rules.order) or 1)]
        for cluster in sorted(self.ready):
            if (tier := tier_of(rules, cluster, self.cluster_name)) is not None:
                self.tiers[tier].append(cluster)

        drained = {cluster for cluster, decision in self.offered.items() if decision.drained}
        # A change that someone has just asked for does not wait.
        delay = FAILBACK_DELAY if (rules, drained) == (self.rules, self.drained) else 0
        if rules != self.rules:
            self.last_tier = None
        self.outdated, self.rules, self.drained = False, rules, drained
        self.shares = {c: share for c in self.offered if (share := self.share_of(c))}
        handovers = {each: self._handover(each, in_slices) for each in frontends}
        self.routes = {
            each: handover.next_route(self._last_route(each, handover), now.monotonic, delay)
            for each, handover in handovers.items()
        }
        self._place_all(handovers, now)
        return None if local is None else self._update_last_tier()

    def steered(self, service: Service, cluster: str, slices: Sequence[EndpointSlice]) -> Decision:
        """The cluster's decision, with reserves for the backends that are to take no traffic."""
        decision, placement = self.offered[cluster], self.placements[cluster]
        standing = placement.standing
        if standing is Standing.LEAVING:  # mark it drained only when it becomes a reserve
            decision = replace(decision, drained=decision.drained and marked_drained(slices))
        in_no_tier = tier_of(self.rules, cluster, self.cluster_name) is None
        if in_no_tier and standing.is_reserve and decision.action is not Action.REMOVE:
            return excluded(decision, Reason.IN_NO_TIER)
        # Quotas that were counted in the slices are for the endpoints that are ready there.
        kept = ready_addresses(slices) if placement.quotas and not self.local_listed else ()
        backends = placement.apply(service, decision.backends, self.cluster_name, kept)
        decision = decision.with_backends(backends)
        return replace(decision, standing=standing, grace_from=placement.grace_from)

    def _update_last_tier(self) -> TierChange | None:
        # The slices that a new routing starts from do not say whether local endpoints were in use.
        inherited, self.inherited = self.inherited, False
        in_use = self.in_use
        for tier, members in reversed(list(enumerate(self.tiers))):
            if active := [c for c in members if c in in_use and self.ready[c]]:
                before, self.last_tier = self.last_tier, tier
                if before is None or before == tier or (inherited and LOCAL in active):
                    return None
                return TierChange(before, tier, active)
        return None

    def _inputs(self, cluster: str, min_ready: int) -> object:
        """The facts about a cluster that `route` depends on, to compare before and after."""
        if (offer := self.offered.get(cluster)) is None:
            return None
        enough = sys.maxsize if self.shares else min_ready  # a share depends on every endpoint
        counts = {frontend: min(n, enough) for frontend, n in self.ready[cluster].items()}
        health = self.supply(cluster)._replace(ready=0)
        return counts, health, offer.grace_period, offer.policy_share

    def _handover(self, frontend: Frontend, in_slices: ReadyInSlices) -> Handover:
        supplies = {cluster: self.supply(cluster, frontend) for cluster in self.ready}
        return Handover(
            self.tiers, self.rules.min_ready, supplies, lambda c: in_slices(c)[frontend]
        )

    def _last_route(self, frontend: Frontend, handover: Handover) -> Route:
        return self.routes.get(frontend) or Route(set(filter(handover.in_slices, self.offered)), {})

    def _place_all(self, handovers: Mapping[Frontend, Handover], now: Now) -> None:
        """Sets the placements from the routes, and notes what will next change them."""
        routes, before = self.routes, self.placements
        served = [f for f in routes if any(counts[f] for counts in self.ready.values())]
        shares, by_policy = self.shares, [c for c in self.shares if self.offered[c].policy_share]
        limits = {f: quotas(handovers[f], routes[f], shares, by_policy) for f in routes if shares}
        deadlines = [at for route in routes.values() for at in route.leaving.values()]
        self.awaits_slices, self.placements = bool(deadlines), {}
        for cluster in self.ready:
            old = before.get(cluster, Placement())
            new = self._place(cluster, served or list(routes))
            if cluster in self.drained and (new.standing.is_reserve or new.unused):
                new = new._replace(grace_from=min(old.grace_from or now.wall, now.wall))
            if (left := self._serves_for(cluster, new, now)) == 0:
                idle = {each for each, route in routes.items() if cluster not in route.in_use}
                stopped = frozenset(
                    each
                    for each in idle
                    if each in old.stopped or handovers[each].is_served_by(routes[each].wanted)
                )
                new = new._replace(stopped=stopped)
                self.awaits_slices |= not stopped.issuperset(idle.intersection(served))
            elif left:
                deadlines.append(now.monotonic + left)
            own = {each: limit[cluster] for each, limit in limits.items() if cluster in limit}
            self.placements[cluster] = new._replace(quotas=own)
        self.next_change = min((at for at in deadlines if at > now.monotonic), default=None)

    def _serves_for(self, cluster: str, placement: Placement, now: Now) -> float | None:
        """For how many more seconds the cluster's reserves may serve. None is without end."""
        if cluster in self.offered and self.offered[cluster].unreachable:
            return 0
        if placement.grace_from is None:
            return None
        passed = (now.wall - placement.grace_from).total_seconds()
        return max(0, self.offered[cluster].grace_period - passed)

    def _place(self, cluster: str, served: Sequence[Frontend]) -> Placement:
        """The cluster's standing, from the routes of the frontends that it has endpoints for.

        If it has no ready endpoints, the routes of the `served` frontends are used.
        """
        own, supply = self.ready[cluster].keys(), self.supply(cluster)
        routes = [self.routes[each] for each in own or served]
        in_use = any(cluster in route.in_use for route in routes)
        standing = Standing.of(
            in_use=in_use, drained=supply.drained, unreachable=supply.unreachable
        )
        if not in_use:
            return Placement(standing)
        return Placement(
            Standing.LEAVING if any(cluster in route.leaving for route in routes) else standing,
            frozenset(each for each in own if cluster not in self.routes[each].in_use),
        )
