"""Moves one frontend's traffic between clusters, so that it never has too few ready endpoints.

1. `tiers.needed` picks the clusters that are called for. They are used at once.
2. A cluster that is in use but no longer needed is leaving. It stays for a delay, unless it is
   unreachable.
3. After that it becomes a reserve, but only once the slices of the other clusters show enough ready
   endpoints. For an unreachable cluster, one is enough.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from daemon.imports.steering.tiers import LOCAL, Supply, needed


class Route(NamedTuple):
    """The clusters that take one frontend's traffic."""

    in_use: set[str]
    leaving: Mapping[str, float]  # clusters in use but not needed, and when each may go

    @property
    def wanted(self) -> set[str]:
        return self.in_use - self.leaving.keys()


@dataclass(frozen=True)
class Handover:
    """What the clusters have for one frontend. `in_slices` counts one's ready endpoints there."""

    tiers: Sequence[Sequence[str]]
    min_ready: int
    supplies: Mapping[str, Supply]
    in_slices: Callable[[str], int]

    def next_route(self, old: Route, now: float, delay: float) -> Route:
        """The route that follows `old`. A `delay` of 0 also ends the delays that are running."""
        assumed = {cluster: self._assumed(cluster, old) for cluster in self.supplies}
        wanted = needed(self.tiers, self.min_ready, assumed, old.in_use)
        surplus = (old.in_use & assumed.keys()) - wanted - {LOCAL}
        unreachable = {cluster for cluster in surplus if assumed[cluster].unreachable}
        leaving = {
            c: old.leaving.get(c, now + delay) if delay and c not in unreachable else now
            for c in surplus
        }
        if any(at <= now for at in leaving.values()):
            confirmed = {cluster: self._confirmed(cluster) for cluster in assumed}
            irreplaceable = needed(self.tiers, self.min_ready, confirmed, old.in_use)
            coming = any(assumed[cluster].ready for cluster in wanted)
            if coming and not any(confirmed[cluster].ready for cluster in (*wanted, LOCAL)):
                irreplaceable |= surplus  # also those that are in no tier any more
            if unreachable and self.is_served_by(wanted):
                irreplaceable -= unreachable
            leaving = {c: at for c, at in leaving.items() if at > now or c in irreplaceable}
        return Route(wanted | leaving.keys(), leaving)

    def is_served_by(self, clusters: Set[str]) -> bool:
        """Whether clients see a ready endpoint that is to stay, of these clusters or of `LOCAL`."""
        written = (self.supplies[c].ready and self.in_slices(c) for c in clusters - {LOCAL})
        return bool(self._confirmed(LOCAL).ready) or any(written)

    def _assumed(self, cluster: str, old: Route) -> Supply:
        """The cluster's ready endpoints, even if its peer has not confirmed them.

        A drained peer that is unconfirmed and not in use counts as stale, since it may have been
        switched off.
        """
        supply = self.supplies[cluster]
        unproved = supply.assumed and cluster not in old.in_use
        return supply._replace(stale=True) if supply.drained and unproved else supply

    def _confirmed(self, cluster: str) -> Supply:
        """The cluster's ready endpoints that its peer has confirmed and that are in its slices."""
        supply = self.supplies[cluster]
        if supply.assumed:
            return supply._replace(ready=0)
        if cluster == LOCAL:
            return supply
        return supply._replace(ready=min(supply.ready, self.in_slices(cluster)))
