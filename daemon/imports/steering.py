"""The last filter: which of a Service's clusters are in use, and which stand in reserve."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from daemon.imports.backends import is_ready, working
from daemon.imports.decision import Action, Decision, Reason, ServiceDecision, Standing
from daemon.imports.local_endpoints import LocalEndpoints, count_pods
from daemon.imports.pairs import Pair
from daemon.imports.policy import excluded
from daemon.imports.rules import LOCAL_WORD, Rules, recorded_rules
from daemon.imports.steered import as_reserves
from daemon.imports.tiers import LOCAL, Supply, needed
from kube.listeners import Listeners
from kube.store import Index, Name
from kube.types import EndpointSlice

DRAINED_ANNOTATION = "clustermesh-sync.dev/drained"
# So that a flapping Pod moves no traffic.
FAILBACK_DELAY = 10.0


class Shift(NamedTuple):
    """A change of the last tier that takes a Service's traffic. Tiers count from 0."""

    name: Name
    old_tier: int
    new_tier: int
    clusters: list[str]  # those of the new tier that have ready endpoints


@dataclass
class Routing:
    """Where the traffic of one Service goes. Only one with tiers or a drained peer has this."""

    rules: Rules
    in_use: set[str]
    drained: set[str]
    offered: dict[str, Decision] = field(default_factory=dict)  # before any is made a reserve
    supplies: dict[str, Supply] = field(default_factory=dict)
    # Their supply is taken on trust, which is enough to stay but not to replace another.
    unconfirmed: set[str] = field(default_factory=set)
    tiers: list[list[str]] = field(default_factory=list)
    leaving: dict[str, float] = field(default_factory=dict)  # not needed, and free to go from then
    last_tier: int | None = None
    inherited: bool = True  # `last_tier` is still as the slices gave it
    decided: ServiceDecision | None = None  # the one that it was made for
    outdated: bool = False
    timer: asyncio.TimerHandle | None = None

    def standing(self, cluster: str) -> Standing:
        if cluster in self.leaving:
            return Standing.LEAVING
        if cluster in self.drained:
            return Standing.SPARED if cluster in self.in_use else Standing.DRAINED
        return Standing.IN_USE if cluster in self.in_use else Standing.RESERVE


class Steering:
    """Applies tiers and drains. `listeners` hear of each failover and failback.

    A cluster comes into use at once. It leaves only when the slices of those that replace it show
    enough ready endpoints, so that readers never see too few. `due` is called with a Service whose
    routing may have changed though none of its clusters' decisions has.
    """

    def __init__(
        self,
        slices: Index[Pair, EndpointSlice],
        local: LocalEndpoints,
        cluster_name: str,
        due: Callable[[Name], None],
    ) -> None:
        self.routings: dict[Name, Routing] = {}
        self.listeners: Listeners[Shift] = Listeners()
        self.local_names = (LOCAL_WORD, cluster_name)
        self._slices = slices
        self._local = local
        self._due = due
        local.listeners.append(self._local_changed)

    def tier_of(self, rules: Rules, cluster: str) -> int | None:
        if cluster == LOCAL:
            return rules.tier_of(*self.local_names)
        return rules.tier_of() if cluster == LOCAL_WORD else rules.tier_of(cluster)

    def is_shut_out(self, rules: Rules, pair: Pair) -> bool:
        """Whether the cluster is in no tier. One that still takes traffic has yet to leave."""
        return self.tier_of(rules, pair.cluster) is None and not self._shown(pair)

    def last_rules(self, name: Name, slices: Iterable[EndpointSlice]) -> Rules:
        routing = self.routings.get(name)
        return routing.rules if routing else recorded_rules(slices)

    def apply(self, name: Name, decided: ServiceDecision, fresh: Collection[str]) -> list[str]:
        """Steers `decided`, in which the `fresh` clusters come straight from the other filters.

        Returns the clusters whose standing has changed.
        """
        clusters, routing = decided.clusters, self.routings.get(name)
        if routing is None:
            if not (
                decided.rules.order or any(c in clusters and clusters[c].drained for c in fresh)
            ):
                return []
            routing, fresh = self._from_slices(name, clusters), list(clusters)
            self.routings[name] = routing
        before = {c: routing.standing(c) for c in fresh}
        for cluster in fresh:
            _take(routing, decided, cluster)
        if routing.outdated or routing.decided is not decided:
            before = {c: routing.standing(c) for c in clusters}
            self._route(name, decided, routing)
        moved = [c for c, standing in before.items() if routing.standing(c) is not standing]
        for cluster in clusters.keys() & {*fresh, *moved}:
            clusters[cluster] = self._steer(Pair(*name, cluster), routing)
        if not (routing.rules.order or routing.drained):
            self.forget(name)
        return moved

    def slices_changed(self, name: Name) -> None:
        if (routing := self.routings.get(name)) and routing.leaving:
            self._look_again(name)

    def forget(self, name: Name) -> None:
        if (routing := self.routings.pop(name, None)) and routing.timer:
            routing.timer.cancel()

    def reset(self) -> None:
        for name in list(self.routings):
            self.forget(name)

    def _from_slices(self, name: Name, clusters: Collection[str]) -> Routing:
        """The routing that was last written, perhaps by another process."""
        pairs = [Pair(*name, cluster) for cluster in clusters]
        rules = recorded_rules(each for pair in pairs for each in self._slices[pair])
        in_use = {pair.cluster for pair in pairs if self._shown(pair)}
        drained = {pair.cluster for pair in pairs if marked_drained(self._slices[pair])}
        tiers = (self.tier_of(rules, cluster) or 0 for cluster in in_use)
        return Routing(rules, in_use, drained, last_tier=max(tiers, default=0))

    def _route(self, name: Name, decided: ServiceDecision, routing: Routing) -> None:
        rules, supplies, now = decided.rules, routing.supplies, time.monotonic()
        for cluster in routing.offered.keys() - decided.clusters.keys():
            _take(routing, decided, cluster)
        local = self._local.ready(decided.service)
        supplies[LOCAL] = Supply(sys.maxsize if local is None else local)
        (routing.unconfirmed.add if local is None else routing.unconfirmed.discard)(LOCAL)
        routing.tiers = [[] for _ in range(len(rules.order) or 1)]
        for cluster in sorted(supplies):
            if (tier := self.tier_of(rules, cluster)) is not None:
                routing.tiers[tier].append(cluster)

        drained = {cluster for cluster, supply in supplies.items() if supply.drained}
        hoped = {cluster: _hoped(routing, cluster) for cluster in supplies}
        wanted = needed(routing.tiers, rules.min_ready, hoped, routing.in_use)
        surplus = (routing.in_use & routing.offered.keys()) - wanted
        if (rules, drained) != (routing.rules, routing.drained):  # someone asked, so do not wait
            leaving = dict.fromkeys(surplus, now)
        else:
            leaving = {c: routing.leaving.get(c, now + FAILBACK_DELAY) for c in surplus}
        if any(at <= now for at in leaving.values()):
            confirmed = {c: self._confirmed(Pair(*name, c), routing) for c in supplies}
            irreplaceable = needed(routing.tiers, rules.min_ready, confirmed, routing.in_use)
            coming = any(hoped[cluster].ready for cluster in wanted)
            if coming and not any(confirmed[cluster].ready for cluster in (*wanted, LOCAL)):
                irreplaceable |= surplus  # also those that are in no tier any more
            leaving = {c: at for c, at in leaving.items() if at > now or c in irreplaceable}

        if rules != routing.rules:
            routing.last_tier = None
        routing.decided, routing.outdated = decided, False
        routing.rules, routing.drained = rules, drained
        routing.in_use, routing.leaving = wanted | leaving.keys(), leaving
        self._set_timer(name, routing, now)
        self._note_shift(name, routing)

    def _confirmed(self, pair: Pair, routing: Routing) -> Supply:
        """The part of a cluster's supply that is certain, and that readers can see."""
        supply = routing.supplies[pair.cluster]
        if pair.cluster in routing.unconfirmed:
            return supply._replace(ready=0)
        shown = supply.ready if pair.cluster == LOCAL else self._shown(pair)
        return supply._replace(ready=min(supply.ready, shown))

    def _shown(self, pair: Pair) -> int:
        endpoints = (endpoint for each in self._slices[pair] for endpoint in each.endpoints)
        return count_pods({each.addresses[0] for each in endpoints if is_ready(each.conditions)})

    def _steer(self, pair: Pair, routing: Routing) -> Decision:
        decision, standing = routing.offered[pair.cluster], routing.standing(pair.cluster)
        if standing is Standing.LEAVING:  # the mark can wait for the write that makes it a reserve
            drained = decision.drained and marked_drained(self._slices[pair])
            return replace(decision, standing=standing, drained=drained)
        if standing.is_reserve and decision.action is not Action.REMOVE:
            if self.tier_of(routing.rules, pair.cluster) is None:
                return excluded(decision, Reason.IN_NO_TIER)
            decision = decision.with_backends(as_reserves(decision.backends))
        return replace(decision, standing=standing)

    def _set_timer(self, name: Name, routing: Routing, now: float) -> None:
        if routing.timer:
            routing.timer.cancel()
        at = min((at for at in routing.leaving.values() if at > now), default=math.inf)
        if at < math.inf:
            routing.timer = asyncio.get_running_loop().call_later(at - now, self._look_again, name)

    def _note_shift(self, name: Name, routing: Routing) -> None:
        if LOCAL in routing.unconfirmed:
            return
        # The slices that a new routing starts from do not say whether local endpoints were in use.
        inherited, routing.inherited = routing.inherited, False
        for tier, members in reversed(list(enumerate(routing.tiers))):
            if active := [c for c in members if c in routing.in_use and routing.supplies[c].ready]:
                if routing.last_tier not in (None, tier) and not (inherited and LOCAL in active):
                    self.listeners.notify(Shift(name, routing.last_tier or 0, tier, active))
                routing.last_tier = tier
                return

    def _local_changed(self, name: Name | None) -> None:
        for each in list(self.routings) if name is None else [name]:
            self._look_again(each)

    def _look_again(self, name: Name) -> None:
        if routing := self.routings.get(name):
            routing.outdated = True
            self._due(name)


def marked_drained(slices: Iterable[EndpointSlice]) -> bool:
    return any(DRAINED_ANNOTATION in each.metadata.annotations for each in slices)


def _hoped(routing: Routing, cluster: str) -> Supply:
    """A cluster's supply, taken on trust. But a drained peer may well be switched off."""
    supply = routing.supplies[cluster]
    unproved = cluster in routing.unconfirmed and cluster not in routing.in_use
    return supply._replace(stale=True) if supply.drained and unproved else supply


def _take(routing: Routing, decided: ServiceDecision, cluster: str) -> None:
    """Notes a cluster's new decision. A change that cannot move traffic routes nothing again."""

    def bearing() -> object:
        supply = routing.supplies.get(cluster)
        enough = supply and supply._replace(ready=min(supply.ready, decided.rules.min_ready))
        return enough, cluster in routing.unconfirmed

    before = bearing()
    routing.unconfirmed.discard(cluster)
    if (decision := decided.clusters.get(cluster)) is None:
        routing.offered.pop(cluster, None)
        routing.supplies.pop(cluster, None)
    else:
        ready = {b.address for b in working(decided.service, decision.backends) if b.ready}
        routing.offered[cluster] = decision
        routing.supplies[cluster] = Supply(count_pods(ready), decision.stale, decision.drained)
        if decision.connecting:
            routing.unconfirmed.add(cluster)
    routing.outdated |= bearing() != before
