"""Keeps each Service's decision current, and tells its subscribers when it may have changed."""

import time
from collections.abc import Collection, Iterable

from clustermesh.formats.records import Backend
from clustermesh.read.mesh import Mesh
from daemon.imports.decision import EXCLUSIONS, Action, Decision, Reason, ServiceDecision, Standing
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.limits import EndpointLimits
from daemon.imports.filters.policy import excluded, peer_policy
from daemon.imports.filters.policy_cache import PeerPolicies
from daemon.imports.filters.ports import agreed_ports
from daemon.imports.filters.proof import kept, proof, with_health
from daemon.imports.pairs import Pair, PairIndex, pair_of
from daemon.imports.peers import Peers
from daemon.imports.rules import rules_of
from daemon.imports.settings import ImportSettings
from daemon.imports.steering.reserves import qualified
from daemon.imports.steering.routing import with_drain
from daemon.imports.steering.tracker import Steering
from daemon.local import annotations
from daemon.local.endpoints import LocalEndpoints
from daemon.local.opt_in import Refusal
from daemon.local.services import LocalServices
from daemon.local.slices import with_families
from daemon.runtime.caches import Caches
from kube.cache.store import Name, Origin
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, EndpointSlice
from kube.workqueue.urgency import Urgency

# A rollout in the peer can cause these, so the pair's share of maxEndpoints is kept for a while.
_MAY_RETURN = (Reason.NO_RECORD, Reason.NOT_SHARED, Reason.EXPIRED)


class Imports:
    """Runs the filters for a Service when asked, and only for the clusters that have changed.

    `listeners` hear of each pair whose decision may have changed. Nothing here writes, so a
    standby answers too.
    """

    def __init__(
        self,
        caches: Caches,
        mesh: Mesh,
        peers: Peers,
        local: LocalServices,
        policies: PeerPolicies,
        guard: AddressGuard,
        settings: ImportSettings,
    ) -> None:
        self.mesh = mesh
        self.local = local
        self.slice_cache = caches.get(ENDPOINT_SLICES, annotations.MESH_SLICES, required=True)
        self.slices = self.slice_cache.index(pair_of)
        self.pairs = PairIndex()
        self.listeners: Listeners[Pair, Urgency] = Listeners()
        self.settings = settings
        self.policies = policies
        self.local_endpoints = LocalEndpoints(caches)
        self.steering = Steering(
            self.slices, self.local_endpoints, settings.cluster_name, self._steer_now
        )
        self._limits = EndpointLimits(
            self.slices, self.pairs, lambda pair: self._changed([pair], Urgency.LIVE)
        )
        self._guard = guard
        self.leading_since = 0.0
        self._decisions: dict[Name, ServiceDecision] = {}
        self._outdated: dict[Name, set[str]] = {}  # the clusters to decide again
        peers.record_listeners.append(self._record_changed)
        peers.cluster_listeners.append(self._cluster_changed)
        peers.removal_listeners.append(self._directory_changed)
        local.listeners.append(self._service_changed)
        self.slice_cache.handlers.append(self._slice_changed)
        guard.listeners.append(self._guard_changed)
        self.policies.listeners.append(self._policy_changed)

    @property
    def leading(self) -> bool:
        return bool(self.leading_since)

    def decide(self, name: Name) -> ServiceDecision:
        """The decision for a whole Service. It is valid until the next `await`."""
        decided = self._decisions.get(name)
        outdated: Collection[str] = self._outdated.pop(name, ())
        if decided is None:
            if reason := self.local.refusal(name):
                return ServiceDecision(reason)
            service, pairs = self.local.services.objects[name], self.pairs.of_service(name)
            slices = (each for pair in pairs for each in self.slices[pair])
            rules = rules_of(
                service,
                lambda: self.steering.last_rules(name, slices),
                use_affinity=self.settings.affinity_as_failover,
            )
            decided = ServiceDecision(None, with_families(service), rules)
            outdated = [pair.cluster for pair in pairs]
        elif not outdated and name not in self.steering.routings:
            return decided
        self._decisions.pop(name, None)  # so that a filter which raises leaves no half of one
        for pair in (Pair(*name, cluster) for cluster in outdated):
            if pair in self.pairs:
                decision = decided.clusters[pair.cluster] = self._filter(decided, pair)
                self._commit(decided, pair, decision)
        moved = self.steering.apply(name, decided, outdated)
        self._decisions[name] = decided
        for cluster in moved:  # a cluster that comes into use must not wait behind bulk work
            urgent = decided.clusters[cluster].standing in (Standing.IN_USE, Standing.SPARED)
            self.listeners.notify(
                Pair(*name, cluster), Urgency.LIVE if urgent else Urgency.BACKGROUND
            )
        return decided

    def decision_for(self, pair: Pair) -> Decision:
        """One cluster's part of the decision, also if it has neither a record nor a slice."""
        decided = self.decide(pair.name)
        if decided.refusal:
            undecided = decided.refusal is Refusal.NAMESPACE_UNKNOWN
            return Decision(Action.HOLD if undecided else Action.REMOVE, decided.refusal)
        return decided.clusters.get(pair.cluster) or self._filter(decided, pair)

    def forbidden(self, pair: Pair, addresses: Collection[str]) -> set[str]:
        """Those of the addresses that the pair may not have, whatever its peer says."""
        offer = Decision(Action.PUBLISH, Reason.UNPROVED, [Backend(each) for each in addresses])
        allowed = self._guard.screen(
            peer_policy(offer, self.policies.of(pair.cluster), pair.namespace)
        )
        return set(addresses).difference(backend.address for backend in allowed.backends)

    def set_leading(self, leading: bool) -> None:
        """A new leader trusts no view until its peer has confirmed it."""
        self.leading_since = time.monotonic() if leading else 0
        self._decisions.clear()
        self.steering.reset()
        self._limits.reset()

    def reindex(self) -> list[Pair]:
        """Every pair that may need a write, from the caches themselves: a bug may have hid one."""
        self._decisions.clear()
        views = self.mesh.views.items()
        # Plain tuples and set operations, since 100,000 pairs must not hold up the loop.
        existing = {(*name, cluster) for cluster, view in views for name in view.table.services}
        existing.update(self.slices)
        for pair in existing.symmetric_difference(self.pairs):
            self._index(Pair(*pair))
        pairs: list[Pair] = []
        for name in self.pairs.services():
            own = self.pairs.of_service(name)
            pairs += filter(self.matters, own) if self.local.refusal(name) else own
        return pairs

    def _filter(self, decided: ServiceDecision, pair: Pair) -> Decision:
        """Runs the filters that need only one cluster. It changes nothing."""
        service, rules, existing = decided.service, decided.rules, self.slices[pair]
        view, policy = self.mesh.views.get(pair.cluster), self.policies.of(pair.cluster)
        if view:
            since, on_stale = self.leading_since, self.settings.on_stale
            decision = proof(service, view, existing, leading_since=since, on_stale=on_stale)
        elif self.mesh.is_removed(pair.cluster):
            decision = Decision(Action.REMOVE, Reason.CLUSTER_REMOVED)
        else:
            decision = kept(existing, Reason.NO_PEERS)
        decision = peer_policy(decision, policy, pair.namespace)
        if decision.reason not in EXCLUSIONS and self.steering.is_shut_out(rules, pair):
            decision = excluded(decision, Reason.IN_NO_TIER)
        if decision.action is Action.REMOVE:
            return decision
        decision = agreed_ports(decision, service, pair.cluster)
        decision = self._limits.screen(self._guard.screen(decision), service, pair, policy)
        if rules.qualify_hostnames:
            decision = decision.with_backends(qualified(decision.backends, pair.cluster))
        return with_health(with_drain(decision, policy, existing), view)

    def _commit(self, decided: ServiceDecision, pair: Pair, decision: Decision) -> None:
        """Records what a decision of `_filter` takes of the peer's budget, and its clashes."""
        self._guard.remember(pair, decision)
        if decision.action is not Action.REMOVE:
            self._limits.commit(decision, decided.service, pair, self.policies.of(pair.cluster))
        elif decision.reason in _MAY_RETURN:
            self._limits.vacate(pair)
        else:
            self._limits.release(pair)

    def matters(self, pair: Pair) -> bool:
        """Whether the pair has slices, or a Service that wants some."""
        name = pair.name
        return name in self._decisions or pair in self.slices or not self.local.refusal(name)

    def _index(self, pair: Pair) -> None:
        view = self.mesh.views.get(pair.cluster)
        has_record = view and (
            pair.name in view.table.services or pair.name in view.table.removal_blocks
        )
        exists = bool(has_record) or pair in self.slices
        self.pairs.update(pair, exists)
        if not exists:
            self._guard.forget(pair)
            self._limits.vacate(pair)

    def _invalidate(self, pair: Pair) -> None:
        if decided := self._decisions.get(pair.name):
            decided.clusters.pop(pair.cluster, None)
            self._outdated.setdefault(pair.name, set()).add(pair.cluster)

    def _changed(self, pairs: Iterable[Pair], urgency: Urgency) -> None:
        for pair in filter(self.matters, pairs):
            self._invalidate(pair)
            self.listeners.notify(pair, urgency)

    def _record_changed(self, cluster: str, name: Name, urgency: Urgency) -> None:
        self._index(pair := Pair(*name, cluster))
        self._changed([pair], urgency)
        if (
            urgency is Urgency.BATCHED
        ):  # this pair's write may be batched, but a failover to another must not wait
            self._steer_now(name)

    def _steer_now(self, name: Name) -> None:
        if self.leading and name in self.steering.routings:
            self.decide(name)

    def _policy_changed(self, cluster: str | None) -> None:
        self._changed(self.pairs.of_cluster(cluster) if cluster else self.pairs, Urgency.BACKGROUND)

    def _cluster_changed(self, cluster: str) -> None:
        pairs = self.pairs.of_cluster(cluster)
        if cluster not in self.mesh.views:
            for pair in pairs:
                self._index(pair)
        self._changed(pairs, Urgency.BACKGROUND)

    def _directory_changed(self) -> None:
        self._changed(
            (p for p in self.pairs if p.cluster not in self.mesh.views), Urgency.BACKGROUND
        )

    def _guard_changed(self, pairs: Iterable[Pair] | None) -> None:
        self._changed(
            *((self.pairs, Urgency.BACKGROUND) if pairs is None else (pairs, Urgency.LIVE))
        )

    def _service_changed(self, name: Name, origin: Origin) -> None:
        self._decisions.pop(name, None)
        self._outdated.pop(name, None)
        self.mesh.reconsider(name)
        if refused := self.local.refusal(name):
            self.steering.forget(name)
            self._limits.release_service(name)
        for pair in self.pairs.of_service(name):
            if refused:
                self._guard.forget(pair)
            self.listeners.notify(
                pair, Urgency.BACKGROUND if origin is Origin.LIST else Urgency.LIVE
            )

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        for pair in {pair_of(each) for each in (old, new) if each}:
            self._index(pair)
            decided = self._decisions.get(pair.name)
            decision = decided and decided.clusters.get(pair.cluster)
            # Any other decision may rest on what the slices hold.
            if not (decision and decision.reason is Reason.SYNCED):
                self._invalidate(pair)
            self._limits.recount(pair)
            if self.leading:
                self.steering.slices_changed(pair.name)
            else:  # the leader decides who is in use and what is admitted, and a standby follows
                self._decisions.pop(pair.name, None)
                self.steering.forget(pair.name)
                self._limits.reset()
