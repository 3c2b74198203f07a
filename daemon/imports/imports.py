"""Keeps each Service's committed decision, and tells the writers when it may have changed.

1. An event marks the pairs that it affects as outdated, and notifies `Imports.listeners`.
2. A writer calls `Imports.commit`, which has the `Decider` decide the outdated pairs again.
3. The commit stores the result, charges the peers' budgets, sets the timers, and notifies
   the listeners of each cluster that starts or stops taking traffic.

Code that only reports calls `Imports.decide`, which gives the same result without step 3.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime

from daemon.imports.decider import Decider, Proposal
from daemon.imports.decision import Action, Decision, Reason, ServiceDecision, Standing
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.limits import EndpointLimits
from daemon.imports.filters.policy import Mode
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.finder import PairFinder
from daemon.imports.health import Reach
from daemon.imports.pairs import Pair, PairIndex, pair_of
from daemon.imports.peers import Peers
from daemon.imports.settings import ImportSettings
from daemon.imports.steering.routing import Now, Routing, TierChange
from daemon.imports.steering.tracker import RoutingTracker
from daemon.local import annotations
from daemon.local.endpoints import LocalEndpoints
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, EndpointSlice, Service
from kube.workqueue.urgency import Urgency

# Removals that a peer's rollout can cause, so the pair keeps its share of maxEndpoints for a while.
_MAY_RETURN = (Reason.NO_RECORD, Reason.NOT_SHARED, Reason.EXPIRED)
_HEALTHY = (False, None)  # neither unreachable nor drained at its own request


class Imports:
    """The decisions for all Services, and the slices that have been imported so far.

    `listeners` are called with each pair whose decision may have changed. The urgency is BATCHED
    exactly when the peer has just changed its record. `tier_listeners` are called with each
    failover and failback that is committed. Only the leader commits.
    """

    def __init__(
        self,
        caches: Caches,
        peers: Peers,
        local: LocalServices,
        local_endpoints: LocalEndpoints,
        policies: PolicyCache,
        guard: AddressGuard,
        settings: ImportSettings,
    ) -> None:
        self.slice_cache = caches.get(ENDPOINT_SLICES, annotations.TARGET_SLICES, required=True)
        self.slices = self.slice_cache.index(pair_of)
        self.pairs = PairIndex()
        self._finder = PairFinder(peers, local, self.slices, settings)
        self.listeners: Listeners[Pair, Urgency] = Listeners(
            urgency_of=lambda _, urgency: urgency, peer_of=lambda pair, _: pair.cluster
        )
        self.tier_listeners: Listeners[Name, TierChange] = Listeners()
        self._peers = peers
        self._local = local
        self._local_endpoints = local_endpoints
        self._policies = policies
        self._guard = guard
        self.is_local = settings.is_local
        self._limits = limits = EndpointLimits(
            self.slices, self.pairs, lambda pair: self._changed([pair], Urgency.LIVE)
        )
        self._decider = Decider(
            peers,
            local,
            local_endpoints,
            policies,
            self.pairs,
            self.slices,
            guard,
            limits,
            settings,
        )
        self.policy_of = self._decider.policy_of
        self._tracker = RoutingTracker(self._route_again)
        self._committed: dict[Name, ServiceDecision] = {}
        # The clusters to decide again. An empty set means that only the routing is outdated.
        self._outdated: dict[Name, set[str]] = {}
        self._health: dict[str, tuple[bool, str | None]] = {}  # what the decisions were told last
        # The last uncommitted answer, until any input changes. `explain` asks once for each peer.
        self._last_asked: tuple[Name, Proposal] | None = None
        peers.record_listeners.append(self._record_changed)
        peers.cluster_listeners.append(self._cluster_changed)
        peers.removal_listeners.append(self._peers_removed)
        peers.health.listeners.append(self._health_changed)
        local.listeners.append(self._service_changed)
        local_endpoints.listeners.append(self._local_endpoints_changed)
        policies.listeners.append(self._policy_changed)
        guard.listeners.append(self._guard_changed)
        self.slice_cache.handlers.append(self._slice_changed)

    def decide(self, name: Name) -> ServiceDecision:
        """What a commit would decide for the Service now. It changes nothing."""
        return self._current(name) or self._preview(name).decided

    def decision_for(self, pair: Pair) -> Decision:
        """Returns the decision for one pair, even if it has neither a record nor a slice."""
        decided = self.decide(pair.name)
        if decided.refusal:
            staged = any(map(self._local.awaits_service, self.slices[pair]))
            undecided = staged or decided.refusal.is_undecided
            return Decision(Action.HOLD if undecided else Action.REMOVE, decided.refusal)
        return decided.clusters.get(pair.cluster) or self._decider.filter(decided, pair)

    def routing_for(self, name: Name) -> Routing | None:
        """Which clusters take the Service's traffic. None unless something steers it."""
        if self._current(name):
            return self._tracker.routings.get(name)
        return self._preview(name).routing

    @property
    def committed_routings(self) -> Mapping[Name, Routing]:
        return self._tracker.routings

    def forbidden(self, pair: Pair, addresses: Collection[str]) -> set[str]:
        """Returns the addresses that the peer's policy or the address guard would leave out."""
        return self._decider.forbidden(pair, addresses)

    def needs_reconcile(self, pair: Pair) -> bool:
        """Whether the pair has slices, or a Service that asks for some."""
        name = pair.name
        return name in self._committed or pair in self.slices or not self._local.refusal(name)

    def commit(self, name: Name) -> ServiceDecision:
        """Decides for the Service, stores the result, and updates budgets and failback timers.

        It writes no slices. Call it just before planning the writes.
        """
        if decided := self._current(name):
            return decided
        proposal = self._propose(name)
        decided = proposal.decided
        if decided.refusal:
            return decided
        self._discard(name)
        for cluster, decision in proposal.filtered.items():
            if not self.is_local(cluster):
                self._charge(decided.service, Pair(*name, cluster), decision)
        self._committed[name] = decided
        self._tracker.store(name, proposal.routing)
        if proposal.routing:
            self._local_endpoints.start_watching()
        if proposal.tier_change:
            self.tier_listeners.notify(name, proposal.tier_change)
        for cluster in proposal.moved:
            self.listeners.notify(Pair(*name, cluster), _urgency_of_move(decided.clusters[cluster]))
        return decided

    def reset(self) -> None:
        """Forgets all that was committed. Call it when a term as leader starts or ends."""
        self._discard_all()
        self._tracker.reset()
        self._limits.reset()

    def reindex(self) -> list[Pair]:
        """Rebuilds the pair index, and returns every pair that may need a write, for a resync.

        It also discards the committed decisions, in case a bug has lost an event.
        """
        self._discard_all()
        for pair in self._finder.every().symmetric_difference(self.pairs):
            self._index(Pair(*pair))
        pairs: list[Pair] = []
        for name in self.pairs.services():
            own = self.pairs.of_service(name)
            pairs += filter(self.needs_reconcile, own) if self._local.refusal(name) else own
        return pairs

    def _current(self, name: Name) -> ServiceDecision | None:
        """The committed decision, unless one of its inputs has changed since."""
        return None if name in self._outdated else self._committed.get(name)

    def _propose(self, name: Name) -> Proposal:
        previous, routing = self._committed.get(name), self._tracker.routings.get(name)
        outdated, now = self._outdated.get(name, ()), Now(time.monotonic(), datetime.now(UTC))
        return self._decider.propose(name, previous, outdated, routing, now)

    def _preview(self, name: Name) -> Proposal:
        if self._last_asked is None or self._last_asked[0] != name:
            self._last_asked = name, self._propose(name)
        return self._last_asked[1]

    def _charge(self, service: Service, pair: Pair, decision: Decision) -> None:
        """Records the pair's address clashes, and how much of its peer's maxEndpoints it uses."""
        self._guard.remember(pair, decision)
        if decision.action is not Action.REMOVE:
            self._limits.commit(decision, service, pair, self._policies.of(pair.cluster))
        elif decision.reason in _MAY_RETURN:
            self._limits.vacate(pair)
        else:
            self._limits.release(pair)

    def _discard(self, name: Name) -> None:
        self._committed.pop(name, None)
        self._outdated.pop(name, None)
        self._last_asked = None

    def _discard_all(self) -> None:
        self._committed.clear()
        self._outdated.clear()
        self._last_asked = None

    def _index(self, pair: Pair) -> None:
        """Adds the pair to `pairs` if it exists, and removes it otherwise."""
        self.pairs.update(pair, exists := self._finder.exists(pair))
        if not exists:
            self._guard.forget(pair)
            self._limits.vacate(pair)

    def _mark_outdated(self, pair: Pair) -> None:
        if (name := pair.name) in self._committed:
            self._outdated.setdefault(name, set()).add(pair.cluster)

    def _changed(self, pairs: Iterable[Pair], urgency: Urgency) -> None:
        self._last_asked = None
        for pair in filter(self.needs_reconcile, pairs):
            self._mark_outdated(pair)
            self.listeners.notify(pair, urgency)

    def _route_again(self, name: Name) -> None:
        """Commits a steered Service at once, since no worker knows that its routing is outdated."""
        if routing := self._tracker.routings.get(name):
            routing.outdated = True
            if name in self._committed:
                self._outdated.setdefault(name, set())
            self.commit(name)

    def _record_changed(self, cluster: str, record: Name, urgency: Urgency) -> None:
        for name in self._local.targets_of(record):
            self._index(pair := Pair(*name, cluster))
            self._changed([pair], urgency)
            # This pair's write may wait for its batch, but a failover to another cluster must not.
            if urgency is Urgency.BATCHED and name in self._tracker.routings:
                self.commit(name)

    def _cluster_changed(self, cluster: str) -> None:
        pairs = self.pairs.of_cluster(cluster)
        if cluster not in self._peers.views:
            for pair in pairs:
                self._index(pair)
        self._changed(pairs, Urgency.BACKGROUND)

    def _peers_removed(self) -> None:
        views = self._peers.views
        self._changed((p for p in self.pairs if p.cluster not in views), Urgency.BACKGROUND)

    def _policy_changed(self, cluster: str | None) -> None:
        # A standby commits nothing, but needs the local endpoints to explain a drain.
        if cluster and ((policy := self.policy_of(cluster)).mode is Mode.DRAINED or policy.share):
            self._local_endpoints.start_watching()
        self._changed(self.pairs.of_cluster(cluster) if cluster else self.pairs, Urgency.BACKGROUND)

    def _health_changed(self, cluster: str) -> None:
        health = self._peers.health
        unreachable = health.pod_network(cluster).reach is Reach.UNREACHABLE
        before, after = (
            self._health.pop(cluster, _HEALTHY),
            (unreachable, health.declared_drain(cluster)),
        )
        if after != _HEALTHY:
            self._health[cluster] = after
            self._local_endpoints.start_watching()
        if after != before:  # a peer's first answer changes no decision
            urgency = Urgency.LIVE if unreachable else Urgency.BACKGROUND
            self._changed(self.pairs.of_cluster(cluster), urgency)

    def _guard_changed(self, pairs: Iterable[Pair] | None) -> None:
        if pairs is None:
            self._changed(self.pairs, Urgency.BACKGROUND)
        else:
            self._changed(pairs, Urgency.LIVE)

    def _service_changed(self, name: Name, origin: Origin) -> None:
        self._discard(name)
        before = self.pairs.of_service(name)
        for pair in self._finder.affected_by_service(name):
            self._index(pair)
        if refused := self._local.refusal(name):
            self._tracker.store(name, None)
            self._limits.release_service(name)
        elif self._local.target(name).takes_local or self._decider.rules(name, None).steer:
            self._local_endpoints.start_watching()  # on a standby too, as for a drain
        urgency = Urgency.BACKGROUND if origin is Origin.LIST else Urgency.LIVE
        for pair in dict.fromkeys((*before, *self.pairs.of_service(name))):
            if refused:
                self._guard.forget(pair)
            self.listeners.notify(pair, urgency)
        self._changed(self._finder.local_pairs(name), urgency)

    def _local_endpoints_changed(self, name: Name | None) -> None:
        self._changed(self._finder.local_pairs(name), Urgency.LIVE if name else Urgency.BACKGROUND)
        for each in list(self._tracker.routings) if name is None else [name]:
            self._route_again(each)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        self._last_asked = None
        for pair in {pair_of(each) for each in (old, new) if each}:
            self._index(pair)
            decided = self._committed.get(pair.name)
            decision = decided and decided.clusters.get(pair.cluster)
            # Any other decision may depend on what the slices hold.
            if not (decision and decision.reason is Reason.SYNCED):
                self._mark_outdated(pair)
            self._limits.recount(pair)
            # A cluster that is leaving waits for the slices of those that replace it.
            if (routing := self._tracker.routings.get(pair.name)) and routing.awaits_slices:
                self._route_again(pair.name)


def _urgency_of_move(decision: Decision) -> Urgency:
    """Requests fail until a needed cluster is in use, and until an unreachable one is not."""
    needed = not (decision.standing.is_reserve or decision.standing is Standing.LEAVING)
    return Urgency.LIVE if needed or decision.unreachable else Urgency.BACKGROUND
