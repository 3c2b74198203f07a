"""Chooses which clusters take a Service's traffic, by its failover tiers, drains and verdicts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from daemon.imports.rules import LOCAL_NAME, Rules

# The endpoints in this cluster that we do not write, and so cannot steer. No cluster has this name.
LOCAL = ""


class Supply(NamedTuple):
    """How many ready endpoints one cluster has for a Service, and whether they can be used."""

    ready: int = 0
    stale: bool = False  # its peer has failed, so those endpoints may be gone
    drained: bool = False
    unreachable: bool = False  # its Pod network does not answer our probes
    assumed: bool = False  # not confirmed yet: they may stay in use, but cannot replace others

    @property
    def counted(self) -> int:
        """The endpoints that count towards a tier's minimum."""
        return 0 if self.stale or self.unreachable else self.ready

    @property
    def is_avoided(self) -> bool:
        """Whether the cluster takes traffic only when no other can."""
        return self.drained or self.unreachable


def needed(
    tiers: Sequence[Sequence[str]],
    min_ready: int,
    supplies: Mapping[str, Supply],
    in_use: Collection[str],
) -> set[str]:
    """The clusters that should take traffic. `supplies` has `LOCAL` and each cluster of `tiers`.

    1. Take tiers in order, without their drained and unreachable clusters, until `min_ready`
       endpoints are ready.
    2. If none is ready, also take drained clusters that are healthy, until one is.
    3. If there is still none, not even a stale one, take every reachable cluster. If that gives
       none, add the unreachable ones that are not drained, and then the rest.
    """
    chosen: list[str] = []
    ready = 0
    for tier in tiers:
        if ready < min_ready:
            members = [cluster for cluster in tier if not supplies[cluster].is_avoided]
            chosen += members
            ready += sum(supplies[cluster].counted for cluster in members)

    # Drained peers that take traffic now come first. Otherwise draining the last peer would send
    # its traffic back to one that was drained earlier.
    ready += supplies[LOCAL].counted
    healthy = {c for c, each in supplies.items() if not (each.stale or each.unreachable)}
    serving = [c for tier in tiers for c in tier if c in in_use and supplies[c].ready]
    for tier in (serving, *tiers):
        if not ready:
            members = [c for c in tier if supplies[c].drained and c in healthy]
            chosen += members
            ready += sum(supplies[cluster].counted for cluster in members)
    if ready:
        return set(chosen)

    every = {cluster for tier in tiers for cluster in tier}
    reachable = {cluster for cluster in every if not supplies[cluster].unreachable}
    undrained = {cluster for cluster in every if not supplies[cluster].drained}
    choices = (set(chosen), reachable, reachable | undrained)
    return next((each for each in choices if any(supplies[c].ready for c in each)), every)


def tier_of(rules: Rules, cluster: str, cluster_name: str) -> int | None:
    """The tier of a peer or of this cluster, which an order calls "local" or `cluster_name`."""
    if cluster in (LOCAL, cluster_name):
        return rules.tier_of(LOCAL_NAME, cluster_name)
    return rules.tier_of() if cluster == LOCAL_NAME else rules.tier_of(cluster)
