"""Keeps a peer's endpoints, over all Services, within its policy's `maxEndpoints`."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

from clustermesh.records import Drop, liveness
from daemon.imports.backends import usable
from daemon.imports.decision import Decision
from daemon.imports.pairs import Pair, PairIndex
from daemon.imports.policy import Policy, Withheld
from kube.store import Index
from kube.types import EndpointSlice, Service


@dataclass
class _Budget:
    """One peer's. A pair uses what its slices hold, or what they are about to if that is more."""

    limit: int = 0
    total: int = 0
    used: dict[Pair, int] = field(default_factory=dict)
    admitted: dict[Pair, Set[str]] = field(default_factory=dict)
    waiting: dict[Pair, None] = field(default_factory=dict)  # the longest waiting first


class EndpointLimits:
    """Lets endpoints that are in place stay, and makes additions wait for room.

    `wake` is called with a waiting pair when there is room for it.
    """

    def __init__(
        self, slices: Index[Pair, EndpointSlice], pairs: PairIndex, wake: Callable[[Pair], None]
    ) -> None:
        self._slices = slices
        self._pairs = pairs
        self._wake = wake
        self._budgets: dict[str, _Budget] = {}

    def admit(self, decision: Decision, service: Service, pair: Pair, policy: Policy) -> Decision:
        limit = 0 if policy.unreadable else policy.max_endpoints
        if limit is None:
            self._budgets.pop(pair.cluster, None)
            return decision
        budget = self._budget(pair.cluster)
        budget.limit = limit
        held = {e.addresses[0] for each in self._slices[pair] for e in each.endpoints}
        # One that is still in the slices may have given its place to another already.
        in_place = budget.admitted.get(pair, held)
        wanted = usable(service, decision.backends)
        new = sorted((b for b in wanted if b.address not in in_place), key=liveness, reverse=True)
        taken = budget.total - budget.used.get(pair, 0) + len(wanted) - len(new)
        over = [backend.address for backend in new[max(0, limit - taken) :]]

        budget.admitted[pair] = {backend.address for backend in wanted}.difference(over)
        if over:
            budget.waiting[pair] = None
        else:
            budget.waiting.pop(pair, None)
        self.recount(pair)
        reason, detail = Withheld.OVER_LIMIT, f"the peer has its PeerPolicy's {limit} endpoints"
        if policy.unreadable:
            reason, detail = Withheld.POLICY_UNREADABLE, policy.unreadable
        return decision.without([Drop(address, reason, detail) for address in over])

    def forget(self, pair: Pair) -> None:
        """Takes the news that the pair is to have no endpoints."""
        if budget := self._budgets.get(pair.cluster):
            budget.admitted.pop(pair, None)
            budget.waiting.pop(pair, None)
            self.recount(pair)

    def recount(self, pair: Pair) -> None:
        """Takes the news that the pair's slices have changed."""
        if budget := self._budgets.get(pair.cluster):
            used = max(self._held(pair), len(budget.admitted.get(pair, ())))
            budget.total += used - budget.used.pop(pair, 0)
            if used:
                budget.used[pair] = used
            # One at a time: it wakes the next if it leaves room.
            if budget.waiting and budget.total < budget.limit:
                self._wake(next(iter(budget.waiting)))

    def reset(self) -> None:
        self._budgets.clear()

    def _budget(self, cluster: str) -> _Budget:
        if cluster not in self._budgets:
            used = {pair: self._held(pair) for pair in self._pairs.of_cluster(cluster)}
            self._budgets[cluster] = _Budget(total=sum(used.values()), used=used)
        return self._budgets[cluster]

    def _held(self, pair: Pair) -> int:
        return sum(len(each.endpoints) for each in self._slices[pair])
