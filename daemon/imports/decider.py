"""Decides which backends a Service gets from each cluster. Nothing here changes any state.

1. A Service that has not opted in is refused, and gets nothing.
2. Each cluster's backends pass the filters in `Decider.filter`, which look at that cluster alone.
   For an import, this cluster is one of them.
3. If the Service has failover tiers, shares, or a cluster that is drained or unreachable, it is
   routed: the clusters are compared, and the endpoints that are not needed become reserves.

The result is a `Proposal`. `Imports.commit` puts it into effect.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec
from msgspec.structs import replace

from clustermesh.formats.records import Backend
from daemon.imports.decision import EXCLUSIONS, Action, Decision, Reason, ServiceDecision
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.limits import EndpointLimits
from daemon.imports.filters.policy import NO_POLICY, Policy, effective_policy, excluded, peer_policy
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.filters.ports import agreed_ports
from daemon.imports.filters.proof import kept, proof, with_health
from daemon.imports.health import Reach
from daemon.imports.pairs import Pair, PairIndex
from daemon.imports.peers import Peers
from daemon.imports.rules import Rules, recorded_rules, rules_of
from daemon.imports.settings import ImportSettings
from daemon.imports.steering.marks import with_policy
from daemon.imports.steering.placement import Placement
from daemon.imports.steering.reserves import qualified
from daemon.imports.steering.routing import Now, Routing, TierChange
from daemon.imports.steering.tiers import tier_of
from daemon.local.annotations import IMPORT_MANAGER
from daemon.local.endpoints import LocalEndpoints
from daemon.local.frontends import Frontend, ready_endpoints
from daemon.local.services import LocalServices
from daemon.local.slices import has_ready, with_families
from daemon.local.targets import Kind, takes_local
from kube.cache.store import Index, Name
from kube.types import EndpointSlice, cluster_ips

_UNWANTED = (*EXCLUSIONS, Reason.NOT_EXPORTED)


class Proposal(msgspec.Struct, frozen=True):
    """A Service's decision, with what a commit needs to put it into effect."""

    decided: ServiceDecision
    filtered: Mapping[str, Decision] = {}  # the clusters that were decided again, before routing
    routing: Routing | None = None  # None unless something steers the Service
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
        now: Now,
    ) -> Proposal:
        """The Service's next decision. `previous` and `routing` are the last that were committed.

        Only the `outdated` clusters are decided again, or all of them if there is no `previous`.
        """
        if previous:
            decided = replace(previous, clusters=previous.clusters.copy())
        elif refusal := self.local.refusal(name):
            return Proposal(ServiceDecision(refusal))
        else:
            service = with_families(self.local.services.objects[name])
            target, exporters = self.local.target(name), self.local.exporters(name)
            decided = ServiceDecision(
                None, service, self.rules(name, routing), {}, target, exporters
            )
            outdated = [pair.cluster for pair in self.pairs.of_service(name)]
        clusters, filtered = decided.clusters, {}
        for cluster in outdated:
            clusters.pop(cluster, None)
            if (pair := Pair(*name, cluster)) in self.pairs:
                clusters[cluster] = filtered[cluster] = self.filter(decided, pair)

        if routing:
            routing = routing.copy()
            routing.outdated |= previous is None
        elif decided.rules.steer or any(decision.is_steered for decision in filtered.values()):
            slices = {cluster: self.slices[Pair(*name, cluster)] for cluster in clusters}
            routing = Routing.from_slices(self.settings.cluster_name, decided.service, slices)
            outdated = list(clusters)
        else:
            return Proposal(decided, filtered)
        moved, tier_change = self._route(name, decided, routing, outdated, now)
        routing = routing if routing.is_needed else None
        return Proposal(decided, filtered, routing, moved, tier_change)

    def policy_of(self, cluster: str) -> Policy:
        """The policy in effect for a peer or this cluster, with any drain that it has declared."""
        policy = NO_POLICY if self.settings.is_local(cluster) else self.policies.of(cluster)
        return effective_policy(policy, self.peers.health.declared_drain(cluster))

    def rules(self, name: Name, routing: Routing | None) -> Rules:
        """The Service's steering rules. An invalid annotation keeps its last valid value."""

        def last_valid() -> Rules:
            slices = (each for pair in self.pairs.of_service(name) for each in self.slices[pair])
            return routing.rules if routing else recorded_rules(slices)

        # Cilium's agent applies its affinity annotation only to a global Service.
        use_affinity = self.settings.affinity_as_failover or name in self.local.import_targets
        return rules_of(self.local.services.objects[name], last_valid, use_affinity=use_affinity)

    def filter(self, decided: ServiceDecision, pair: Pair) -> Decision:
        """One cluster's backends after every filter, before any is made a reserve."""
        service, rules, target = decided.service, decided.rules, decided.target
        existing = [each for each in self.slices[pair] if target.is_source_of(each)]
        is_local = self.settings.is_local(pair.cluster)
        decision = (self._of_this_cluster if is_local else self._of_peer)(decided, pair, existing)
        in_no_tier = tier_of(rules, pair.cluster, self.settings.cluster_name) is None
        # A cluster that still takes traffic is left to the routing, which replaces it first.
        if in_no_tier and decision.reason not in _UNWANTED and not has_ready(existing):
            decision = excluded(decision, Reason.IN_NO_TIER)
        if decision.action is Action.REMOVE:
            return decision
        decision = agreed_ports(decision, service, pair.cluster, decided.exporters.withheld_ports)
        policy = self.policy_of(pair.cluster)
        if not is_local:
            decision = self.guard.screen(decision)
            decision = self.guard.pod_ranges.screen(decision, pair.cluster, existing)
            decision = self.limits.screen(decision, service, pair, policy)
            decision = with_health(decision, self.peers.views.get(pair.cluster))
            if self.peers.health.pod_network(pair.cluster).reach is Reach.UNREACHABLE:
                decision = replace(decision, unreachable=True)
        decision = with_policy(decision, policy, existing)
        # Another hostname would give a local Pod a second PTR name.
        if rules.qualify_hostnames and not (is_local and target.kind is Kind.IMPORT):
            decision = decision.with_backends(qualified(decision.backends, pair.cluster))
        return decision

    def _of_peer(
        self, decided: ServiceDecision, pair: Pair, existing: Sequence[EndpointSlice]
    ) -> Decision:
        """The backends that a peer offers, less those that this cluster does not want from it."""
        service, target = decided.service, decided.target
        if self.peers.is_removed(pair.cluster):
            decision = Decision(Action.REMOVE, Reason.CLUSTER_REMOVED)
        elif not decided.exporters.include(pair.cluster):
            decision = Decision(Action.REMOVE, Reason.NOT_EXPORTED)
        elif view := self.peers.views.get(pair.cluster):
            proved, on_stale = self.peers.is_proved(view), self.settings.on_stale
            decision = proof(service, target, view, existing, proved=proved, on_stale=on_stale)
        else:
            decision = kept(existing, Reason.NO_PEERS)
        # Cilium's agent would take an endpoint without a Node for one on its own Node.
        node_local = service.spec.internal_traffic_policy == "Local" and cluster_ips(service)
        if node_local and target.manager == IMPORT_MANAGER and decision.action is not Action.REMOVE:
            return excluded(decision, Reason.NODE_LOCAL)
        return peer_policy(decision, self.policies.of(pair.cluster), pair.namespace)

    def _of_this_cluster(
        self, decided: ServiceDecision, pair: Pair, existing: Sequence[EndpointSlice]
    ) -> Decision:
        """The backends of the Service that this cluster exports to the import."""
        target = decided.target
        exported = target.imported and self.local.services.get(*target.imported)
        if not (exported and takes_local(target, decided.exporters, pair.cluster)):
            return Decision(Action.REMOVE, Reason.NOT_EXPORTED)
        if (backends := self.local_endpoints.backends(exported)) is None:
            return replace(kept(existing, Reason.UNPROVED), connecting=True)
        if not backends:
            return Decision(Action.REMOVE, Reason.NO_RECORD)
        return Decision(Action.PUBLISH, Reason.SYNCED, backends)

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
        now: Now,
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
