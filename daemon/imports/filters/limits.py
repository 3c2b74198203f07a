"""The filter that keeps a peer's endpoints, over all Services, within its `maxEndpoints`.

1. Endpoints that are already admitted or written stay, even above a lowered limit.
2. New endpoints are admitted while the peer has room. The pairs that lack room wait in line.
3. When a pair shrinks, its room is kept for ROLLOUT_GRACE, so that a rollout does not lose it.
4. When room is freed, the pair that has waited longest is decided again.
"""

import asyncio
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field

from clustermesh.formats.records import Backend, Drop, liveness
from daemon.imports.decision import Decision, Reason
from daemon.imports.filters.policy import Policy, Withheld
from daemon.imports.pairs import Pair, PairIndex
from daemon.local.slices import usable
from kube.cache.store import Index, Name
from kube.types import EndpointSlice, Service

# How long the room that a Service frees is kept for it, in seconds.
ROLLOUT_GRACE = 300.0


@dataclass
class _Budget:
    """How much of one peer's limit each pair uses.

    A pair uses the largest of three numbers: the endpoints in its slices, those that are admitted,
    and the room that is kept for it.
    """

    limit: int = 0
    total: int = 0
    used: dict[Pair, int] = field(default_factory=dict)
    admitted: dict[Pair, Set[str]] = field(default_factory=dict)
    # Each size that a pair has recently shrunk from, with the timer that releases it.
    kept: dict[Pair, dict[int, asyncio.TimerHandle]] = field(default_factory=dict)
    waiting: dict[Pair, None] = field(default_factory=dict)  # the longest waiting first


class EndpointLimits:
    """Enforces each peer's maxEndpoints. `screen` checks for room, and `commit` takes it.

    `wake` is called with a waiting pair when there is room for it.
    """

    def __init__(
        self, slices: Index[Pair, EndpointSlice], pairs: PairIndex, wake: Callable[[Pair], None]
    ) -> None:
        self._slices = slices
        self._pairs = pairs
        self._wake = wake
        self._budgets: dict[str, _Budget] = {}
        # Each peer's endpoints in the slices, counted once for `screen` until a slice changes.
        self._totals: dict[str, int] = {}

    def screen(self, decision: Decision, service: Service, pair: Pair, policy: Policy) -> Decision:
        """Returns the decision without the backends that would exceed the peer's maxEndpoints."""
        if (limit := _limit_of(policy)) is None:
            return decision
        if budget := self._budgets.get(pair.cluster):
            room = limit - budget.total + budget.used.get(pair, 0)
        else:  # nothing is committed, as on a standby
            room = limit - self._total_in_slices(pair.cluster) + self._in_slices(pair)
        may_replace = decision.reason is Reason.SYNCED and not policy.unreadable
        wanted = usable(service, decision.backends)
        over = _excess(wanted, self._in_place(budget, pair), room, may_replace)
        reason, detail = Withheld.OVER_LIMIT, f"the peer has reached its maxEndpoints of {limit}"
        if policy.unreadable:
            reason, detail = Withheld.POLICY_UNREADABLE, policy.unreadable
        return decision.without([Drop(each.address, reason, detail) for each in over])

    def commit(self, screened: Decision, service: Service, pair: Pair, policy: Policy) -> None:
        """Counts the backends that `screen` let through against the peer's maxEndpoints."""
        if (limit := _limit_of(policy)) is None:
            self._drop_budget(pair.cluster)
            return
        budget = self._budgets[pair.cluster] = self._budget(pair.cluster)
        budget.limit = limit
        admitted = {backend.address for backend in usable(service, screened.backends)}
        self._keep_room(budget, pair, len(admitted))
        budget.admitted[pair] = admitted
        waits = (Withheld.OVER_LIMIT, Withheld.POLICY_UNREADABLE)
        if any(drop.reason in waits for drop in screened.drops):
            budget.waiting[pair] = None
        else:
            budget.waiting.pop(pair, None)
        self.recount(pair)

    def vacate(self, pair: Pair) -> None:
        """Records that the peer has no backends for the pair. Its room is kept for a while."""
        if budget := self._budgets.get(pair.cluster):
            self._keep_room(budget, pair, 0)
            budget.admitted.pop(pair, None)
            budget.waiting.pop(pair, None)
            self.recount(pair)

    def release(self, pair: Pair) -> None:
        """Releases the pair's share of maxEndpoints, as soon as its slices are gone."""
        if budget := self._budgets.get(pair.cluster):
            for timer in budget.kept.pop(pair, {}).values():
                timer.cancel()
            budget.admitted.pop(pair, None)
            budget.waiting.pop(pair, None)
            self.recount(pair)

    def release_service(self, name: Name) -> None:
        """Releases a Service's share of every peer's maxEndpoints, including room that is kept."""
        for cluster, budget in list(self._budgets.items()):
            if (pair := Pair(*name, cluster)) in budget.used or pair in budget.admitted:
                self.release(pair)

    def recount(self, pair: Pair) -> None:
        """Recounts the pair's share of maxEndpoints, and wakes a waiting pair if there is room.

        Call it when the pair's slices have changed.
        """
        self._totals.pop(pair.cluster, None)
        if budget := self._budgets.get(pair.cluster):
            others = budget.total - budget.used.pop(pair, 0)
            # Nothing is kept above a lowered limit.
            kept = min(max(budget.kept.get(pair, ()), default=0), budget.limit - others)
            if used := max(self._in_slices(pair), len(budget.admitted.get(pair, ())), kept):
                budget.used[pair] = used
            budget.total = others + used
            # Only the first is woken. Its commit wakes the next, if room is left.
            if budget.waiting and budget.total < budget.limit:
                self._wake(next(iter(budget.waiting)))

    def reset(self) -> None:
        self._totals.clear()
        for cluster in list(self._budgets):
            self._drop_budget(cluster)

    def _keep_room(self, budget: _Budget, pair: Pair, new_size: int) -> None:
        """If the pair is shrinking, keeps its present room for ROLLOUT_GRACE."""
        if new_size < (size := len(self._in_place(budget, pair))):
            timers = budget.kept.setdefault(pair, {})
            if size in timers:
                timers[size].cancel()
            loop = asyncio.get_running_loop()
            timers[size] = loop.call_later(ROLLOUT_GRACE, self._expire, budget, pair, size)

    def _expire(self, budget: _Budget, pair: Pair, size: int) -> None:
        del budget.kept[pair][size]
        if not budget.kept[pair]:
            del budget.kept[pair]
        self.recount(pair)

    def _drop_budget(self, cluster: str) -> None:
        if budget := self._budgets.pop(cluster, None):
            for timers in budget.kept.values():
                for timer in timers.values():
                    timer.cancel()

    def _budget(self, cluster: str) -> _Budget:
        """Returns the peer's budget, or a new one that counts the endpoints in its slices."""
        if budget := self._budgets.get(cluster):
            return budget
        used = {pair: self._in_slices(pair) for pair in self._pairs.of_cluster(cluster)}
        return _Budget(total=sum(used.values()), used=used)

    def _total_in_slices(self, cluster: str) -> int:
        if cluster not in self._totals:
            self._totals[cluster] = sum(map(self._in_slices, self._pairs.of_cluster(cluster)))
        return self._totals[cluster]

    def _in_place(self, budget: _Budget | None, pair: Pair) -> Set[str]:
        """The addresses that have room already: those admitted, or else those in the slices."""
        # An endpoint that is still in the slices may have given its place to another already.
        if budget and pair in budget.admitted:
            return budget.admitted[pair]
        return {e.addresses[0] for each in self._slices[pair] for e in each.endpoints}

    def _in_slices(self, pair: Pair) -> int:
        return sum(len(each.endpoints) for each in self._slices[pair])


def _limit_of(policy: Policy) -> int | None:
    return 0 if policy.unreadable else policy.max_endpoints


def _excess(
    wanted: Sequence[Backend], in_place: Set[str], room: int, may_replace: bool
) -> Sequence[Backend]:
    """Returns the `wanted` backends that do not fit in `room`. Those `in_place` come first.

    With `may_replace`, a new ready backend displaces one that is not ready.
    """

    def priority(backend: Backend) -> tuple[bool, ...]:
        return may_replace and backend.ready, backend.address in in_place, *liveness(backend)

    if len(wanted) <= room:
        return ()
    places = max(room, sum(backend.address in in_place for backend in wanted))
    return sorted(wanted, key=priority, reverse=True)[places:]
