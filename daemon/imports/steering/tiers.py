"""Chooses which clusters take a Service's traffic, by its failover tiers and the drains."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

# The endpoints in this cluster that we do not write, and so cannot steer. No cluster has this name.
LOCAL = ""


class Supply(NamedTuple):
    """How many ready endpoints one cluster has for a Service, and whether they can be used."""

    ready: int = 0
    stale: bool = False  # its peer has failed, so those endpoints may be gone
    drained: bool = False

    @property
    def counted(self) -> int:
        """The endpoints that count towards a tier's minimum. A stale peer's do not."""
        return 0 if self.stale else self.ready


def needed(
    tiers: Sequence[Sequence[str]],
    min_ready: int,
    supplies: Mapping[str, Supply],
    in_use: Collection[str],
) -> set[str]:
    """The clusters that should take traffic. `supplies` has `LOCAL` and each cluster of `tiers`.

    1. Take tiers in order, without their drained clusters, until `min_ready` endpoints are ready.
    2. If none is ready, also take drained clusters that are healthy, until one is.
    3. If there is still none, not even a stale one, take every cluster of every tier.
    """
    chosen: list[str] = []
    ready = 0
    for tier in tiers:
        if ready < min_ready:
            members = [cluster for cluster in tier if not supplies[cluster].drained]
            chosen += members
            ready += sum(supplies[cluster].counted for cluster in members)

    # Drained peers that take traffic now come first. Otherwise draining the last peer would send
    # its traffic back to one that was drained earlier.
    ready += supplies[LOCAL].counted
    serving = [c for tier in tiers for c in tier if c in in_use and supplies[c].ready]
    for tier in (serving, *tiers):
        if not ready:
            members = [c for c in tier if supplies[c].drained and not supplies[c].stale]
            chosen += members
            ready += sum(supplies[cluster].counted for cluster in members)
    if not ready and not any(supplies[cluster].ready for cluster in chosen):
        return {cluster for tier in tiers for cluster in tier}
    return set(chosen)
