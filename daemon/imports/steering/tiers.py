"""Chooses which clusters take a Service's traffic, by its failover tiers and the drains."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

LOCAL = ""  # this cluster, under a name that no peer can have


class Supply(NamedTuple):
    """What one cluster offers a Service."""

    ready: int = 0
    stale: bool = False  # its peer has failed, so those endpoints may be gone
    drained: bool = False

    @property
    def counted(self) -> int:
        return 0 if self.stale else self.ready


def needed(
    tiers: Sequence[Sequence[str]],
    min_ready: int,
    supplies: Mapping[str, Supply],
    in_use: Collection[str],
) -> set[str]:
    """The clusters to use. `supplies` has each cluster of `tiers`, and `LOCAL` in any case."""
    chosen: list[str] = []
    ready = 0
    for tier in tiers:
        if ready < min_ready:
            members = [cluster for cluster in tier if not supplies[cluster].drained]
            chosen += members
            ready += sum(supplies[cluster].counted for cluster in members)

    # A drain gives way rather than take the last ready endpoints: to healthy peers first, and of
    # those to the ones that take traffic now, or draining one peer would end another's drain.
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
