"""The last filter: it keeps each Service's routing current, with its timers and notifications."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import NamedTuple

from daemon.imports.decision import ServiceDecision
from daemon.imports.pairs import Pair
from daemon.imports.rules import LOCAL_WORD, Rules, recorded_rules
from daemon.imports.steering.routing import Placement, Routing, has_ready, tier_of
from daemon.imports.steering.tiers import LOCAL
from daemon.local.endpoints import LocalEndpoints
from daemon.local.frontends import Frontend, ready_endpoints
from kube.cache.store import Index, Name
from kube.listeners import Listeners
from kube.types import EndpointSlice


class Shift(NamedTuple):
    """A change of the last tier that takes a Service's traffic. Tiers count from 0."""

    name: Name
    old_tier: int
    new_tier: int
    clusters: list[str]  # those of the new tier that have ready endpoints


class Steering:
    """Applies tiers and drains. `listeners` hear of each failover and failback.

    `due` is called with a Service whose routing may have changed though none of its clusters'
    decisions has.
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
        self._cluster_name = cluster_name
        self._slices = slices
        self._local = local
        self._due = due
        self._timers: dict[Name, asyncio.TimerHandle] = {}
        local.listeners.append(self._local_changed)

    def is_shut_out(self, rules: Rules, pair: Pair) -> bool:
        """Whether the cluster is in no tier. One that still takes traffic has yet to leave."""
        in_no_tier = tier_of(rules, pair.cluster, self._cluster_name) is None
        return in_no_tier and not has_ready(self._slices[pair])

    def last_rules(self, name: Name, slices: Iterable[EndpointSlice]) -> Rules:
        routing = self.routings.get(name)
        return routing.rules if routing else recorded_rules(slices)

    def apply(self, name: Name, decided: ServiceDecision, fresh: Collection[str]) -> list[str]:
        """Steers `decided`, in which the `fresh` clusters come straight from the other filters.

        Returns the clusters whose placement has changed.
        """
        clusters, routing = decided.clusters, self.routings.get(name)
        if routing is None:
            if not (
                decided.rules.order or any(c in clusters and clusters[c].drained for c in fresh)
            ):
                return []
            slices = {cluster: self._slices[Pair(*name, cluster)] for cluster in clusters}
            routing = self.routings[name] = Routing.from_slices(self._cluster_name, slices)
            fresh = list(clusters)
        for cluster in fresh:
            routing.take(decided, cluster)
        moved = []
        if routing.outdated or routing.decided is not decided:
            before = routing.placements
            self._route(name, decided, routing)
            moved = [c for c in clusters if routing.placements[c] != before.get(c, Placement())]
        for cluster in clusters.keys() & {*fresh, *moved}:
            own = self._slices[Pair(*name, cluster)]
            clusters[cluster] = routing.steered(decided.service, cluster, own)
        if not (routing.rules.order or routing.drained):
            self.forget(name)
        return moved

    def slices_changed(self, name: Name) -> None:
        if (routing := self.routings.get(name)) and routing.departures:
            self._look_again(name)

    def forget(self, name: Name) -> None:
        self.routings.pop(name, None)
        self._cancel_timer(name)

    def reset(self) -> None:
        for name in list(self.routings):
            self.forget(name)

    def _route(self, name: Name, decided: ServiceDecision, routing: Routing) -> None:
        @cache
        def shown(cluster: str) -> Counter[Frontend]:
            return ready_endpoints(decided.service, self._slices[Pair(*name, cluster)])

        now = time.monotonic()
        routing.route(decided, self._local.ready(decided.service), shown, now)
        self._cancel_timer(name)
        if delays := [at - now for at in routing.departures if at > now]:
            loop = asyncio.get_running_loop()
            self._timers[name] = loop.call_later(min(delays), self._look_again, name)
        self._note_shift(name, routing)

    def _cancel_timer(self, name: Name) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def _note_shift(self, name: Name, routing: Routing) -> None:
        if LOCAL in routing.unconfirmed:
            return
        # The slices that a new routing starts from do not say whether local endpoints were in use.
        inherited, routing.inherited = routing.inherited, False
        in_use = routing.in_use
        for tier, members in reversed(list(enumerate(routing.tiers))):
            if active := [c for c in members if c in in_use and routing.ready[c]]:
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
