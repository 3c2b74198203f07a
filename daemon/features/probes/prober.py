"""Probes each peer once a second, and publishes the verdicts in `Peers.health`.

1. Every replica takes over the stored verdicts, and a standby keeps following them.
2. Each second, the leader looks up each peer's addresses, or else keeps the last that it knew.
3. It starts a round for each peer that has none under way, and one for this cluster's own Pods.
4. A round's result goes into the peer's `Verdict`. A change is published and stored.
"""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from clustermesh.formats.records import Drop
from daemon.features.probes import dial, reasons
from daemon.features.probes.memory import Entry, Memory
from daemon.features.probes.targets import Listed, listed_by, permitted
from daemon.features.probes.verdict import Round, Verdict
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.health import PodNetwork, Reach
from daemon.imports.peers import Peers
from daemon.local.own_pods import PROBE_PORT, OwnPods, neighbours
from kube.listeners import Listeners

PERIOD = 1.0
# For how long an unreachable peer must list no address before its verdict ends.
WITHDRAWAL = 60.0


@dataclass
class _Peer:
    """What the probes know of one cluster."""

    verdict: Verdict
    listed: Listed | None = None
    since: float | None = None
    addresses: tuple[str, ...] | None = None  # those of `listed` that may be dialled, once checked
    refused: list[Drop] = field(default_factory=list)
    busy: bool = False  # a round is under way
    entry: Entry | None = None  # as last published
    empty_since: float = math.inf  # since when it lists no address

    def believed(self, listed: Listed | None, now: float) -> Listed | None:
        """What the peer lists, or None if that is empty and may only be incomplete.

        A restarted etcd can have its Services before its addresses. Losing the verdict over that
        would send traffic back for good, since the peer would then never have answered.
        """
        if listed is None or listed.addresses or self.verdict.reach is not Reach.UNREACHABLE:
            self.empty_since = math.inf
            return listed
        self.empty_since = min(self.empty_since, now)
        return listed if now >= self.empty_since + WITHDRAWAL else None


class Prober:
    """Runs the probes. `listeners` are called with each verdict that a round of ours changes."""

    def __init__(
        self,
        peers: Peers,
        policies: PolicyCache,
        guard: AddressGuard,
        own_pods: OwnPods,
        own_name: str,
        own_address: str,
        memory: Memory,
    ) -> None:
        self.listeners: Listeners[str, PodNetwork] = Listeners()
        self.changes = Counter[str]()
        self._peers = peers
        self._policies = policies
        self._guard = guard
        self._own_pods = own_pods
        self._own_name = own_name
        self._own_address = own_address
        self._memory = memory
        self._started_at = time.monotonic()
        self._known: dict[str, _Peer] = {}
        self._own = _Peer(Verdict(self._started_at))
        self._local_addresses: set[str] = set()
        self._probing = False
        memory.wanted = lambda: {name: p.entry for name, p in self._known.items() if p.entry}
        memory.cache.handlers.append(lambda _old, _new, _origin: self._restore())
        policies.listeners.append(self._policy_changed)
        guard.listeners.append(lambda _: self._check_addresses_again())
        own_pods.listeners.append(self._own_pods_changed)

    @property
    def is_blind(self) -> bool:
        """Whether a peer answers while none of our own Pods does, so that no cut would be found."""
        own, verdicts = self._own.verdict, (peer.verdict for peer in self._known.values())
        silent = not own.addresses or own.reach is Reach.NEVER_ANSWERED or own.doubt is not None
        answers = any(each.reach is Reach.REACHABLE and not each.doubt for each in verdicts)
        return self._probing and silent and answers

    async def run(self) -> None:
        """Probes until cancelled."""
        self._probing = True
        for peer in self._own, *self._known.values():
            peer.busy = False
        try:
            async with asyncio.TaskGroup() as rounds:
                while True:
                    self._start_rounds(rounds)
                    await asyncio.sleep(PERIOD)
        finally:
            self._probing = False

    def _restore(self) -> None:
        """Takes over the stored verdicts, unless this replica makes them."""
        if self._probing:
            return
        entries = self._memory.entries()
        for cluster in self._known.keys() - entries.keys():
            self._forget(cluster)
        for cluster, entry in entries.items():
            if cluster not in self._known or self._known[cluster].entry != entry:
                verdict = Verdict(
                    self._started_at, entry.verdict, outdated=entry.outdated, doubt=entry.doubt
                )
                self._known[cluster] = _Peer(verdict, entry.listed, entry.since, entry=entry)
                self._update(cluster, None)

    def _check_addresses_again(self) -> None:
        for peer in self._known.values():
            peer.addresses = None

    def _policy_changed(self, cluster: str | None) -> None:
        self._check_addresses_again()
        if not self._probing:
            for each in self._known.keys() & {cluster} if cluster else self._known:
                self._update(each, None)

    def _own_pods_changed(self) -> None:
        pods = self._own_pods.current
        self._local_addresses = {pod.address for pod in pods}
        self._own.verdict.set_addresses(neighbours(pods, self._own_address), current=True)
        self._check_addresses_again()

    def _start_rounds(self, rounds: asyncio.TaskGroup) -> None:
        now, views = time.monotonic(), self._peers.views
        for cluster in list(filter(self._peers.is_removed, self._known.keys() - views.keys())):
            self._forget(cluster)
        for cluster in views.keys() - self._known.keys():
            self._known[cluster] = _Peer(Verdict(self._started_at))
        due = []
        for cluster, peer in self._known.items():
            view = views.get(cluster)
            peer.verdict.awaited = view is not None and not view.failing
            self._update(cluster, peer.believed(listed_by(view, now) if view else None, now))
            # A policy that cannot be read may forbid the addresses.
            if peer.verdict.addresses and not self._policies.of(cluster).unreadable:
                due.append((cluster, peer))
        if due and self._own.verdict.addresses and not self._own.busy:
            self._own.busy = True
            rounds.create_task(self._probe_own_cluster(now))
        for cluster, peer in due:
            if not peer.busy:
                peer.busy = True
                rounds.create_task(self._probe_peer(cluster, peer, now))

    def _update(self, cluster: str, listed: Listed | None) -> None:
        """Gives the verdict the peer's addresses. `listed` is None if they cannot be read now."""
        peer, policy = self._known[cluster], self._policies.of(cluster)
        if listed is not None and listed != peer.listed:
            if peer.listed and peer.listed.port != listed.port:
                # It has joined or left, and a policy may never have let the other port through.
                peer.verdict.set_addresses((), current=True)
            peer.listed, peer.addresses = listed, None
        if peer.addresses is None:
            offered = peer.listed if peer.listed and policy.probe else Listed()
            peer.addresses, peer.refused = permitted(
                offered, cluster, policy, self._guard, self._local_addresses
            )
        elif peer.verdict.current == (listed is not None):
            return
        peer.verdict.set_addresses(peer.addresses, current=listed is not None)
        self._publish(cluster, peer)

    async def _probe_own_cluster(self, now: float) -> None:
        verdict = self._own.verdict
        result = await dial.probe(verdict.first, verdict.addresses, PROBE_PORT)
        self._own.busy = False
        if result is not None:
            # Only the path matters here, and a reset shows that it works.
            answers = Round({**result.reset, **result.accepted})
            verdict.observe(answers, now, own_cluster_answers=False)

    async def _probe_peer(self, cluster: str, peer: _Peer, now: float) -> None:
        assert peer.listed is not None
        verdict, addresses = peer.verdict, peer.verdict.addresses
        result = await dial.probe(verdict.first, addresses, peer.listed.port)
        peer.busy = False
        # The silence of addresses that have just been replaced says nothing of the new ones.
        is_same = self._known.get(cluster) is peer and set(verdict.addresses) == set(addresses)
        if result is not None and is_same:
            # Our node may have broken, or recovered, during the round.
            own = self._own.verdict.answered_throughout(now, now + dial.WAITS[0])
            verdict.observe(result, now, own_cluster_answers=own)
            self._publish(cluster, peer)

    def _publish(self, cluster: str, peer: _Peer) -> None:
        verdict, before = peer.verdict, peer.entry
        changed = verdict.reach is not (before.verdict if before else Reach.NOT_PROBED)
        if changed:
            peer.since = time.time()
        network, policy = reasons.OPTED_OUT, self._policies.of(cluster)
        if policy.probe and policy.unreadable and verdict.addresses:
            network = reasons.paused(verdict, policy.unreadable)
        elif policy.probe:
            network = reasons.describe(
                verdict, peer.listed, peer.refused, own=self._own_name, peer=cluster
            )
        network = network._replace(since=peer.since, round_trip=verdict.round_trip)
        self._peers.health.set_pod_network(cluster, network)
        if peer.listed and (peer.listed.addresses or before):
            peer.entry = Entry(
                verdict.reach, *peer.listed, peer.since, verdict.outdated, verdict.doubt
            )
        if self._probing and peer.entry != before:
            self._memory.save()
        if self._probing and changed:
            self.changes[cluster] += 1
            self.listeners.notify(cluster, network)

    def _forget(self, cluster: str) -> None:
        del self._known[cluster]
        self.changes.pop(cluster, None)
        self._peers.health.set_pod_network(cluster, None)
        self._memory.save()
