"""Tracks how far the drain that a cluster has declared, or its end, is written to the slices."""

from dataclasses import dataclass, field
from typing import NamedTuple

from daemon.imports.decision import Action, Standing
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair, pair_of
from daemon.imports.peers import Peers
from daemon.imports.steering.marks import marked_drained
from daemon.local.slices import has_ready, ready_addresses
from kube.cache.store import Name, Origin
from kube.listeners import Listeners
from kube.types import EndpointSlice


class DrainProgress(NamedTuple):
    """The effect of a cluster's declared drain on this cluster's Services."""

    pending: int  # how many Services' slices do not show the drain, or its end, yet
    spared: list[Name]  # those that still use the cluster, having no other ready endpoint


@dataclass
class _Pairs:
    """One cluster's pairs, since its drain was declared or ended."""

    draining: bool
    changed: set[Pair]  # to be looked at again
    pending: set[Pair] = field(default_factory=set)
    spared: set[Pair] = field(default_factory=set)
    applied: bool = False  # none was pending once, so later writes are ordinary changes


class DrainTracker:
    """Gives the progress for a peer or for this cluster. Only the leader's answer is current.

    `listeners` are called with a cluster whose progress may have changed since it was asked for.
    """

    def __init__(self, peers: Peers, imports: Imports) -> None:
        self.listeners: Listeners[str] = Listeners(peer_of=lambda cluster: cluster)
        self._health, self._imports = peers.health, imports
        self._clusters: dict[str, _Pairs] = {}
        peers.health.listeners.append(self._health_changed)
        imports.listeners.append(lambda pair, _: self._pair_changed(pair))
        imports.slice_cache.handlers.append(self._slice_changed)

    def of(self, cluster: str) -> DrainProgress:
        pairs = self._clusters.get(cluster) or self._track(cluster)
        while pairs.changed:
            pair = pairs.changed.pop()
            pending, spared = self._state_of(pair)
            (pairs.pending.add if pending and not pairs.applied else pairs.pending.discard)(pair)
            (pairs.spared.add if spared and pairs.draining else pairs.spared.discard)(pair)
        pairs.applied = not pairs.pending
        return DrainProgress(len(pairs.pending), sorted(pair.name for pair in pairs.spared))

    def _track(self, cluster: str) -> _Pairs:
        draining, slices = self._health.declared_drain(cluster) is not None, self._imports.slices
        every = self._imports.pairs.of_cluster(cluster)
        affected = {p for p in every if p in slices and (draining or marked_drained(slices[p]))}
        self._clusters[cluster] = _Pairs(draining, affected)
        return self._clusters[cluster]

    def _state_of(self, pair: Pair) -> tuple[bool, bool]:
        """Whether the pair's slices are behind its decision, and whether it is spared."""
        slices = self._imports.slices[pair]
        if not slices:
            return False, False
        decision, marked = self._imports.decision_for(pair), marked_drained(slices)
        if decision.standing is Standing.LEAVING and marked:  # it was spared until now
            return False, has_ready(slices)
        if decision.standing is Standing.LEAVING:
            return self._health.declared_drain(pair.cluster) is not None, False
        if decision.action is Action.HOLD:
            return False, decision.spared
        ready = {each.address for each in decision.backends if each.ready}
        behind = marked != decision.drained or not ready_addresses(slices) <= ready
        return behind, decision.spared

    def _health_changed(self, cluster: str) -> None:
        draining = self._health.declared_drain(cluster) is not None
        if (pairs := self._clusters.get(cluster)) and pairs.draining != draining:
            del self._clusters[cluster]
            self.listeners.notify(cluster)

    def _pair_changed(self, pair: Pair) -> None:
        if (pairs := self._clusters.get(pair.cluster)) and (
            pairs.draining or pair in pairs.pending
        ):
            pairs.changed.add(pair)
            self.listeners.notify(pair.cluster)

    def _slice_changed(
        self, old: EndpointSlice | None, new: EndpointSlice | None, _: Origin
    ) -> None:
        for pair in {pair_of(each) for each in (old, new) if each}:
            self._pair_changed(pair)
