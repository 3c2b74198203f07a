"""Decides which backends a Service gets from each peer. Nothing here changes any state.

1. A Service that has not opted in is refused, and gets nothing.
2. Each peer's backends pass the filters in `Decider.filter`, which look at that peer alone.
3. If the Service has failover tiers or a drained peer, it is routed: the clusters are compared,
   and the endpoints of those that are not needed become reserves.

The result is a `Proposal`. `Imports.commit` puts it into effect.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec

from clustermesh.formats.records import Backend
from daemon.imports.decision import EXCLUSIONS, Action, Decision, Reason, ServiceDecision
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.limits import EndpointLimits
from daemon.imports.filters.policy import excluded, peer_policy
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.filters.ports import agreed_ports
from daemon.imports.filters.proof import kept, proof, with_health
from daemon.imports.pairs import Pair, PairIndex
from daemon.imports.peers import Peers
from daemon.imports.rules import Rules, recorded_rules, rules_of
from daemon.imports.settings import ImportSettings
from daemon.imports.steering.reserves import qualified
from daemon.imports.steering.routing import (
    Placement,
    Routing,
    TierChange,
    has_ready,
    tier_of,
    with_drain,
)
from daemon.local.endpoints import LocalEndpoints
from daemon.local.frontends import Frontend, ready_endpoints
from daemon.local.services import LocalServices
from daemon.local.slices import with_families
from kube.cache.store import Index, Name
from kube.types import EndpointSlice


class Proposal(msgspec.Struct, frozen=True):
    """A Service's decision, with what a commit needs to put it into effect."""

    decided: ServiceDecision
    filtered: Mapping[str, Decision] = {}  # the clusters that were decided again, before routing
    routing: Routing | None = None  # None unless the Service has tiers or a drained peer
    moved: Sequence[str] = ()  # the clusters that start or stop taking traffic
    tier_change: TierChange | None = None


@dataclass(frozen=True)
class Decider:
    """Computes each Service's decision from the peers and the local caches. It only reads."""

    peers: Peers
    local: LocalServices
    local_endpoints: LocalEndpoints
    policies: PolicyCache
    pairs: PairIndex
    slices: Index[Pair, EndpointSlice]
    guard: AddressGuard
    limits: EndpointLimits
    settings: ImportSettings

    def propose(
        self,
        name: Name,
        previous: ServiceDecision | None,
        outdated: Collection[str],
        routing: Routing | None,
        now: float,
    ) -> Proposal:
        """The Service's next decision. `previous` and `routing` are the last that were committed.

        Only the `outdated` clusters are decided again, or all of them if there is no `previous`.
        """
        if previous:
            service, rules, clusters = previous.service, previous.rules, previous.clusters.copy()
        elif refusal := self.local.refusal(name):
            return Proposal(ServiceDecision(refusal))
        else:
            service = with_families(self.local.services.objects[name])
            rules, clusters = self.rules(name, routing), {}
            outdated = [pair.cluster for pair in self.pairs.of_service(name)]
        decided, filtered = ServiceDecision(None, service, rules, clusters), {}
        for cluster in outdated:
            clusters.pop(cluster, None)
            if (pair := Pair(*name, cluster)) in self.pairs:
                clusters[cluster] = filtered[cluster] = self.filter(decided, pair)

        if routing:
            routing = routing.copy()
            routing.outdated |= previous is None
        elif rules.order or any(decision.drained for decision in filtered.values()):
            slices = {cluster: self.slices[Pair(*name, cluster)] for cluster in clusters}
            routing = Routing.from_slices(self.settings.cluster_name, slices)
            outdated = list(clusters)
        else:
            return Proposal(decided, filtered)
        moved, tier_change = self._route(name, decided, routing, outdated, now)
        still_steered = routing.rules.order or routing.drained
        return Proposal(decided, filtered, routing if still_steered else None, moved, tier_change)

    def rules(self, name: Name, routing: Routing | None) -> Rules:
        """The Service's steering rules. An invalid annotation keeps its last valid value."""

        def last_valid() -> Rules:
            slices = (each for pair in self.pairs.of_service(name) for each in self.slices[pair])
            return routing.rules if routing else recorded_rules(slices)

        service = self.local.services.objects[name]
        return rules_of(service, last_valid, use_affinity=self.settings.affinity_as_failover)

    def filter(self, decided: ServiceDecision, pair: Pair) -> Decision:
        """One peer's backends after every filter, before any is made a reserve."""
        service, rules, existing = decided.service, decided.rules, self.slices[pair]
        view, policy = self.peers.views.get(pair.cluster), self.policies.of(pair.cluster)
        if view:
            proved, on_stale = self.peers.is_proved(view), self.settings.on_stale
            decision = proof(service, view, existing, proved=proved, on_stale=on_stale)
        elif self.peers.is_removed(pair.cluster):
            decision = Decision(Action.REMOVE, Reason.CLUSTER_REMOVED)
        else:
            decision = kept(existing, Reason.NO_PEERS)
        decision = peer_policy(decision, policy, pair.namespace)
        in_no_tier = tier_of(rules, pair.cluster, self.settings.cluster_name) is None
        # A cluster that still takes traffic is left to the routing, which replaces it first.
        if in_no_tier and decision.reason not in EXCLUSIONS and not has_ready(existing):
            decision = excluded(decision, Reason.IN_NO_TIER)
        if decision.action is Action.REMOVE:
            return decision
        decision = agreed_ports(decision, service, pair.cluster)
        decision = self.limits.screen(self.guard.screen(decision), service, pair, policy)
        if rules.qualify_hostnames:
            decision = decision.with_backends(qualified(decision.backends, pair.cluster))
        return with_health(with_drain(decision, policy, existing), view)

    def forbidden(self, pair: Pair, addresses: Collection[str]) -> set[str]:
        """Returns the addresses that the peer's policy or the address guard would leave out."""
        offer = Decision(Action.PUBLISH, Reason.UNPROVED, [Backend(each) for each in addresses])
        allowed = self.guard.screen(
            peer_policy(offer, self.policies.of(pair.cluster), pair.namespace)
        )
        return set(addresses).difference(backend.address for backend in allowed.backends)

    def _route(
        self,
        name: Name,
        decided: ServiceDecision,
        routing: Routing,
        outdated: Collection[str],
        now: float,
    ) -> tuple[list[str], TierChange | None]:
        """Chooses which clusters take traffic, and updates `decided` and `routing` in place.

        Returns the clusters whose placement has changed, and any failover or failback.
        """
        clusters = decided.clusters
        for cluster in outdated:
            routing.update_cluster(decided, cluster)
        moved, tier_change = [], None
        if routing.outdated:

            @cache
            def ready_in_slices(cluster: str) -> Counter[Frontend]:
                return ready_endpoints(decided.service, self.slices[Pair(*name, cluster)])

            before, local = routing.placements, self.local_endpoints.ready(decided.service)
            tier_change = routing.route(decided, local, ready_in_slices, now)
            moved = [c for c in clusters if routing.placements[c] != before.get(c, Placement())]
        for cluster in clusters.keys() & {*outdated, *moved}:
            existing = self.slices[Pair(*name, cluster)]
            clusters[cluster] = routing.steered(decided.service, cluster, existing)
        return moved, tier_change
