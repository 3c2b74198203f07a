"""Works out which of one Service's clusters take traffic, and whose endpoints are reserves.

These steps run for each frontend (a port in one IP family), so that none loses its last ready
endpoints:

1. `tiers.needed` picks the clusters that the tiers and drains call for. They are used at once.
2. A cluster that is in use but no longer needed is leaving. It stays for FAILBACK_DELAY, unless
   someone has just changed the rules or a drain.
3. After that it becomes a reserve, but only once the slices of the other clusters show enough ready
   endpoints. So clients never see too few.

Nothing here reads a clock, sets a timer or notifies anyone, so a dry run can use it too.
"""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from msgspec.structs import replace

from daemon.imports.decision import Action, Decision, Reason, ServiceDecision, Standing
from daemon.imports.filters.policy import Mode, Policy, excluded
from daemon.imports.rules import LOCAL_NAME, Rules, recorded_rules
from daemon.imports.steering.reserves import as_reserves
from daemon.imports.steering.tiers import LOCAL, Supply, needed
from daemon.local.frontends import Frontend, frontends_of, ready_backends, with_frontends
from daemon.local.slices import is_ready
from kube.types import EndpointSlice, Service

DRAINED_ANNOTATION = "clustermesh-sync.dev/drained"
# How many seconds a tier stays in use after it is last needed, so a flapping Pod moves no traffic.
FAILBACK_DELAY = 10.0

# Counts the ready endpoints in one cluster's slices.
ReadyInSlices = Callable[[str], Counter[Frontend]]


class Route(NamedTuple):
    """The clusters that take one frontend's traffic."""

    in_use: set[str]
    leaving: Mapping[str, float]  # clusters in use but not needed, and when each may go


class Placement(NamedTuple):
    """Whether one cluster takes traffic. `unused` has the frontends for which it takes none."""

    standing: Standing = Standing.RESERVE
    unused: frozenset[Frontend] = frozenset()


class TierChange(NamedTuple):
    """A failover or failback: the last tier that takes traffic changes. Tiers count from 0."""

    old_tier: int
    new_tier: int
    clusters: list[str]  # those of the new tier that have ready endpoints


@dataclass
class Routing:
    """Which clusters take the traffic of a Service that has tiers or a drained peer.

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
    # Clusters whose endpoints are only assumed. They may stay in use, but cannot replace another.
    unconfirmed: set[str] = field(default_factory=set)
    tiers: list[list[str]] = field(default_factory=list)
    last_tier: int | None = None
    inherited: bool = True  # `last_tier` is still as the slices gave it
    next_departure: float | None = None  # when the next failback delay ends
    outdated: bool = True  # `route` must be called again

    @classmethod
    def from_slices(cls, cluster_name: str, slices: Mapping[str, Sequence[EndpointSlice]]) -> Self:
        """The routing that was last written, perhaps by another process. `slices` is by cluster."""
        rules = recorded_rules(each for own in slices.values() for each in own)
        self = cls(cluster_name, rules, {c for c, own in slices.items() if marked_drained(own)})
        self.placements = {c: Placement(self._standing(c, has_ready(slices[c]))) for c in slices}
        tiers = (tier_of(rules, cluster, cluster_name) or 0 for cluster in self.in_use)
        self.last_tier = max(tiers, default=0)
        return self

    def copy(self) -> Self:
        """A routing that can be updated without changing this one."""
        # These three are changed in place. Every other field is only ever replaced.
        offered, ready, unconfirmed = self.offered.copy(), self.ready.copy(), set(self.unconfirmed)
        return dataclasses.replace(self, offered=offered, ready=ready, unconfirmed=unconfirmed)

    @property
    def in_use(self) -> set[str]:
        return {c for c, placement in self.placements.items() if not placement.standing.is_reserve}

    @property
    def departures(self) -> list[float]:
        """The times from which the clusters that are no longer needed may stop taking traffic."""
        return [at for route in self.routes.values() for at in route.leaving.values()]

    def supply(self, cluster: str, frontend: Frontend | None = None) -> Supply:
        """The cluster's ready endpoints for that frontend, or by default for its best frontend."""
        counts, decision = self.ready[cluster], self.offered.get(cluster)
        ready = counts[frontend] if frontend else max(counts.values(), default=0)
        return Supply(ready, decision.stale, decision.drained) if decision else Supply(ready)

    def update_cluster(self, decided: ServiceDecision, cluster: str) -> None:
        """Stores a cluster's new decision, and sets `outdated` if the change can move traffic."""
        before = self._inputs(cluster, decided.rules.min_ready)
        self.unconfirmed.discard(cluster)
        if (decision := decided.clusters.get(cluster)) is None:
            self.offered.pop(cluster, None)
            self.ready.pop(cluster, None)
        else:
            self.offered[cluster] = decision
            self.ready[cluster] = ready_backends(decided.service, decision.backends)
            if decision.connecting:
                self.unconfirmed.add(cluster)
        self.outdated |= self._inputs(cluster, decided.rules.min_ready) != before

    def route(
        self,
        decided: ServiceDecision,
        local: Counter[Frontend] | None,
        in_slices: ReadyInSlices,
        now: float,
    ) -> TierChange | None:
        """Decides which clusters take traffic, and returns any resulting failover or failback.

        `local` counts this cluster's ready endpoints. It is None while they are being listed.
        """
        rules, frontends = decided.rules, frontends_of(decided.service)
        for cluster in self.offered.keys() - decided.clusters.keys():
            self.update_cluster(decided, cluster)
        assumed = Counter(dict.fromkeys(frontends, sys.maxsize))
        self.ready[LOCAL] = assumed if local is None else local
        (self.unconfirmed.add if local is None else self.unconfirmed.discard)(LOCAL)
        self.tiers = [[] for _ in range(len(rules.order) or 1)]
        for cluster in sorted(self.ready):
            if (tier := tier_of(rules, cluster, self.cluster_name)) is not None:
                self.tiers[tier].append(cluster)

        drained = {cluster for cluster, decision in self.offered.items() if decision.drained}
        requested = (rules, drained) != (self.rules, self.drained)
        if rules != self.rules:
            self.last_tier = None
        self.outdated, self.rules, self.drained = False, rules, drained
        self.routes = {each: self._route(each, in_slices, now, requested) for each in frontends}
        served = [f for f in frontends if any(counts[f] for counts in self.ready.values())]
        self.placements = {c: self._place(c, served or frontends) for c in self.ready}
        self.next_departure = min((at for at in self.departures if at > now), default=None)
        return None if local is None else self._update_last_tier()

    def steered(self, service: Service, cluster: str, slices: Sequence[EndpointSlice]) -> Decision:
        """The cluster's decision, with reserves for the backends that are to take no traffic."""
        decision, (standing, unused) = self.offered[cluster], self.placements[cluster]
        if standing is Standing.LEAVING:  # mark it drained only when it becomes a reserve
            decision = replace(decision, drained=decision.drained and marked_drained(slices))
        if standing.is_reserve and decision.action is not Action.REMOVE:
            if tier_of(self.rules, cluster, self.cluster_name) is None:
                return excluded(decision, Reason.IN_NO_TIER)
            decision = decision.with_backends(as_reserves(decision.backends))
        elif unused:
            idle = [b for b, own in with_frontends(service, decision.backends) if own <= unused]
            reserves = {each.address: each for each in as_reserves(idle)}
            decision = decision.with_backends(
                [reserves.get(each.address, each) for each in decision.backends]
            )
        return replace(decision, standing=standing)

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
        if cluster not in self.ready:
            return None
        enough = {frontend: min(n, min_ready) for frontend, n in self.ready[cluster].items()}
        return enough, self.supply(cluster)._replace(ready=0), cluster in self.unconfirmed

    def _route(
        self, frontend: Frontend, in_slices: ReadyInSlices, now: float, requested: bool
    ) -> Route:
        """One frontend's next route. A change that someone `requested` has no failback delay."""
        old = self.routes.get(frontend) or Route(
            {c for c in self.offered if in_slices(c)[frontend]}, {}
        )
        assumed = {c: self._assumed(c, frontend, old) for c in self.ready}
        wanted = needed(self.tiers, self.rules.min_ready, assumed, old.in_use)
        surplus = (old.in_use & self.offered.keys()) - wanted
        leaving = {
            c: now if requested else old.leaving.get(c, now + FAILBACK_DELAY) for c in surplus
        }
        if any(at <= now for at in leaving.values()):
            confirmed = {c: self._confirmed(c, frontend, in_slices) for c in self.ready}
            irreplaceable = needed(self.tiers, self.rules.min_ready, confirmed, old.in_use)
            coming = any(assumed[cluster].ready for cluster in wanted)
            if coming and not any(confirmed[cluster].ready for cluster in (*wanted, LOCAL)):
                irreplaceable |= surplus  # also those that are in no tier any more
            leaving = {c: at for c, at in leaving.items() if at > now or c in irreplaceable}
        return Route(wanted | leaving.keys(), leaving)

    def _assumed(self, cluster: str, frontend: Frontend, old: Route) -> Supply:
        """The cluster's ready endpoints for a frontend, even if its peer has not confirmed them.

        A drained peer that is unconfirmed and not in use counts as stale, since it may have been
        switched off.
        """
        supply = self.supply(cluster, frontend)
        unproved = cluster in self.unconfirmed and cluster not in old.in_use
        return supply._replace(stale=True) if supply.drained and unproved else supply

    def _confirmed(self, cluster: str, frontend: Frontend, in_slices: ReadyInSlices) -> Supply:
        """The cluster's ready endpoints that its peer has confirmed and that are in its slices."""
        supply = self.supply(cluster, frontend)
        if cluster in self.unconfirmed:
            return supply._replace(ready=0)
        if cluster == LOCAL:
            return supply
        return supply._replace(ready=min(supply.ready, in_slices(cluster)[frontend]))

    def _place(self, cluster: str, served: Sequence[Frontend]) -> Placement:
        """The cluster's placement, from the routes of the frontends that it has endpoints for.

        If it has no ready endpoints, the routes of the `served` frontends are used.
        """
        own = self.ready[cluster].keys()
        routes = [self.routes[each] for each in own or served]
        if not any(cluster in route.in_use for route in routes):
            return Placement(self._standing(cluster, in_use=False))
        leaving = any(cluster in route.leaving for route in routes)
        return Placement(
            Standing.LEAVING if leaving else self._standing(cluster, in_use=True),
            frozenset(each for each in own if cluster not in self.routes[each].in_use),
        )

    def _standing(self, cluster: str, in_use: bool) -> Standing:
        if cluster in self.drained:
            return Standing.SPARED if in_use else Standing.DRAINED
        return Standing.IN_USE if in_use else Standing.RESERVE


def tier_of(rules: Rules, cluster: str, cluster_name: str) -> int | None:
    """The tier of a peer or of this cluster, which an order calls "local" or `cluster_name`."""
    if cluster in (LOCAL, cluster_name):
        return rules.tier_of(LOCAL_NAME, cluster_name)
    return rules.tier_of() if cluster == LOCAL_NAME else rules.tier_of(cluster)


def with_drain(decision: Decision, policy: Policy, slices: Iterable[EndpointSlice]) -> Decision:
    """Marks the decision if the peer is drained. An unreadable policy does not end a drain."""
    drained = policy.mode is Mode.DRAINED or (policy.unreadable and marked_drained(slices))
    return replace(decision, drained=True) if drained else decision


def marked_drained(slices: Iterable[EndpointSlice]) -> bool:
    return any(DRAINED_ANNOTATION in each.metadata.annotations for each in slices)


def has_ready(slices: Iterable[EndpointSlice]) -> bool:
    return any(is_ready(endpoint.conditions) for each in slices for endpoint in each.endpoints)
