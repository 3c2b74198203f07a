"""Limits a cluster to a share of a Service's ready endpoints, by making the others reserves."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from hashlib import blake2b

from clustermesh.formats.records import Backend
from daemon.imports.steering.handover import Handover, Route
from daemon.imports.steering.tiers import LOCAL


def quotas(
    handover: Handover, route: Route, shares: Mapping[str, int], by_policy: Collection[str]
) -> dict[str, int]:
    """How many endpoints stay ready for one frontend, in each cluster that a share reduces.

    1. Until the local endpoints are listed the total is unknown, so the slices' counts stay.
    2. Find the largest total at which no cluster is over its share. If the shares leave nobody to
       take the rest, only the clusters `by_policy` keep theirs.
    3. Give each cluster the count that comes nearest to its share of that total.
    4. Give endpoints back while fewer than `min_ready` are left.
    """
    supplies = handover.supplies
    named = sorted(cluster for cluster in route.in_use & shares.keys() if supplies[cluster].ready)
    ready = {cluster: supplies[cluster].ready for cluster in (*route.wanted, LOCAL)}
    if supplies[LOCAL].assumed:
        if written := {c: count for c in named if (count := handover.in_slices(c))}:
            return written
        del ready[LOCAL]
    if not _largest_total(ready, shares):
        shares = {cluster: shares[cluster] for cluster in by_policy}
    if not (total := _largest_total(ready, shares)):
        return {}
    kept = {c: min(supplies[c].ready, _nearest(shares[c], total)) for c in named if c in shares}
    counting = route.wanted & {c for c in ready if supplies[c].counted}
    lacking = handover.min_ready - sum(kept.get(c, ready[c]) for c in counting)
    for cluster in sorted(counting & kept.keys()):
        returned = max(0, min(lacking, ready[cluster] - kept[cluster]))
        kept[cluster] += returned
        lacking -= returned
    return {cluster: count for cluster, count in kept.items() if count < supplies[cluster].ready}


def _largest_total(ready: Mapping[str, int], shares: Mapping[str, int]) -> Fraction:
    """The most endpoints that fit the shares. It is 0 if no cluster is left to take the rest."""
    whole, percent_left = dict(ready), 100
    total = Fraction(sum(whole.values()))
    while over := [c for c in whole.keys() & shares.keys() if whole[c] * 100 > shares[c] * total]:
        for cluster in over:
            del whole[cluster]
            percent_left -= shares[cluster]
        total = Fraction(100 * sum(whole.values()), percent_left)
    return total


def _nearest(percent: int, total: Fraction) -> int:
    """The count, of at least 1, that comes nearest to this share beside the rest of the total."""
    share = Fraction(percent, 100)
    exact = share * total
    counts = max(1, math.floor(exact)), math.ceil(exact)
    return min(counts, key=lambda count: abs(count / (count + total - exact) - share))


def chosen(
    backends: Iterable[Backend], count: int, importer: str, preferred: Collection[str]
) -> list[str]:
    """The addresses of `count` backends: the `preferred` first, and then by a rendezvous hash.

    So a Pod that comes or goes displaces at most one other, and each importer uses other Pods.
    """

    def rank(address: str) -> tuple[bool, bytes]:
        digest = blake2b(f"{importer}/{address}".encode(), digest_size=8).digest()
        return address not in preferred, digest

    return heapq.nsmallest(count, (each.address for each in backends), key=rank)
