"""Compares the share that a cluster is to have of a Service's traffic with the one that it has."""

import math
from typing import NamedTuple

from daemon.imports.decision import ServiceDecision
from daemon.imports.rules import MIN_READY
from daemon.imports.steering.routing import Routing
from daemon.imports.steering.tiers import LOCAL
from daemon.local.frontends import ready_backends
from daemon.runtime.findings import Finding, counted, note, ok

_NEAR = 2  # how many percentage points a share may be off without being called coarse


class Share(NamedTuple):
    """A cluster's share, for the port and IP family in which it has the most ready endpoints."""

    asked: int  # in percent
    ready: int  # its endpoints that take traffic
    offered: int  # those that are ready at their source
    total: int  # the Service's endpoints that take traffic

    @property
    def reached(self) -> int:
        return round(100 * self.ready / self.total) if self.total else 0


def share_of(decided: ServiceDecision, routing: Routing, cluster: str) -> Share | None:
    """The share of a peer, of this cluster or of `LOCAL`; None if it was given none."""
    if not (asked := routing.share_of(cluster)) or not routing.local_listed:
        return None
    if not routing.ready.get(cluster):
        return Share(asked, 0, 0, 0)
    [(frontend, offered)] = routing.ready[cluster].most_common(1)
    ready = {
        name: ready_backends(decided.service, decision.backends)[frontend]
        for name, decision in decided.clusters.items()
    }
    ready[LOCAL] = routing.ready[LOCAL][frontend]
    return Share(asked, ready[cluster], offered, sum(ready.values()))


def share_finding(share: Share, routing: Routing, cluster: str) -> Finding:
    """The share asked for and reached, and why they differ if they do."""
    message = (
        f"{share.asked}% asked, {share.reached}% reached: "
        f"{share.ready} of the Service's {counted(share.total, 'ready endpoint')}"
    )
    if reserves := share.offered - share.ready:
        message += f", with {reserves} more in reserve"
    if abs(share.reached - share.asked) <= _NEAR:
        return ok("share", message, "ShareReached")
    if share.reached < share.asked and not reserves:
        where = cluster or routing.cluster_name
        message += "; it has no more, and a share reduces no other cluster"
        return note("share", "ShareCoarse", message, f"Run more Pods in {where}.")
    if cluster == LOCAL:
        message += "; the local endpoints that Kubernetes writes always take traffic"
        fix = "Export the Service, and set the share on its import."
        return note("share", "ShareNotApplied", message, fix)
    with_endpoints = (c for c in routing.in_use | {LOCAL} if routing.ready[c])
    if not reserves and all(c in routing.shares for c in with_endpoints):
        message += "; no cluster without a share has a ready endpoint in use to take the rest"
        return note("share", "ShareNotApplied", message)
    if share.ready > 1 and share.total <= routing.rules.min_ready:
        return note("share", "ShareCoarse", f"{message}; fewer would be under {MIN_READY}")
    enough = math.ceil(100 / share.asked)
    fix = "Run more Pods in the other clusters"
    fix += f": one endpoint in {enough} is {share.asked}%." if share.total < enough else "."
    return note("share", "ShareCoarse", f"{message}; too few endpoints to come nearer", fix)
