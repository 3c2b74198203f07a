"""Declares the steering feature: Events and metrics for failovers, and each policy's status."""

from collections import Counter
from collections.abc import Iterable, Iterator

import structlog

from daemon.features.steering.policy_status import PolicyStatusController
from daemon.imports.filters.policy import PEER_POLICIES
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.peers import Peers
from daemon.imports.reasons.shares import share_finding, share_of
from daemon.imports.reasons.steering import tier_findings, unreadable_policies
from daemon.imports.rules import LOCAL_NAME
from daemon.imports.steering.routing import Routing, TierChange
from daemon.imports.steering.tiers import LOCAL
from daemon.local.names import distinct_name, record_event
from daemon.local.services import LocalServices
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from daemon.runtime.findings import INSTALL_CRDS, Finding, some
from daemon.runtime.metrics import Labelled, counter, gauge
from kube.cache.store import Name
from kube.events import Recorder

log = structlog.get_logger()


def feature(
    peers: Peers,
    local: LocalServices,
    policies: PolicyCache,
    imports: Imports,
    events: Recorder,
    status: PolicyStatusController | None,
) -> Feature:
    """Builds the steering feature. `status` is None in a dry run, which writes none."""
    failovers = counter("failovers", "Times that a Service's traffic reached a later tier.")
    failbacks = counter("failbacks", "Times that a Service's traffic left its last tier.")

    def tier_changed(name: Name, change: TierChange) -> None:
        (failovers if change.new_tier > change.old_tier else failbacks).inc()
        _report(events, local, name, imports.pairs.only_source(name), change)

    def findings(name: Name) -> Iterator[Finding]:
        if cause := policies.unreadable:
            yield unreadable_policies(cause)
        if routing := imports.routing_for(name):
            yield from tier_findings(routing)
            if (share := share_of(imports.decide(name), routing, LOCAL)) and share.ready:
                yield share_finding(share, routing, LOCAL)

    def tiers() -> dict[tuple[str, ...], float]:
        routings = imports.committed_routings.items()
        return {
            distinct_name(local, name): (each.last_tier or 0) + 1
            for name, each in routings
            if each.rules.order
        }

    def modes() -> dict[tuple[str, ...], float]:
        return {(name, imports.policy_of(name).mode): 1 for name in peers.views}

    imports.tier_listeners.append(tier_changed)
    return Feature(
        name="steering",
        controllers=[status.controller] if status else [],
        collectors=[
            failovers,
            failbacks,
            Labelled("failover_tier", "The last tier in use.", ("namespace", "service"), tiers),
            Labelled("remote_cluster_mode", "Always 1.", ("target_cluster", "mode"), modes),
            Labelled(
                "share_reached_ratio",
                "A cluster's part of the endpoints in use, over the Services that ask that share.",
                ("target_cluster", "asked"),
                lambda: _shares_reached(imports.committed_routings.values()),
            ),
            gauge(
                "peer_policies_unreadable",
                "1 while we may not read the PeerPolicies.",
                lambda: bool(policies.unreadable),
            ),
        ],
        findings=findings,
        permissions=[
            Permission("clustermesh-sync.dev", "peerpolicies", WATCH),
            Permission("clustermesh-sync.dev", "peerpolicies/status", ("patch",)),
        ],
        when_off="peer policies cannot be used",
        api=OptionalApi(
            PEER_POLICIES,
            "the PeerPolicy CRD is not installed",
            f"install it:{INSTALL_CRDS}",
            binding=True,
        ),
    )


def _shares_reached(routings: Iterable[Routing]) -> dict[tuple[str, ...], float]:
    """It sums over the Services, since a PeerPolicy's share would give each of them a series."""
    own: Counter[tuple[str, ...]] = Counter()
    total: Counter[tuple[str, ...]] = Counter()
    for routing in routings:
        for cluster, percent in routing.shares.items():
            for frontend, _ in routing.ready[cluster].most_common(1):
                in_use = routing.endpoints_in_use(frontend)
                own[cluster, f"{percent}%"] += in_use[cluster]
                total[cluster, f"{percent}%"] += in_use.total()
    return {labels: own[labels] / count for labels, count in total.items() if count}


def _report(
    events: Recorder, local: LocalServices, name: Name, peer: str, change: TierChange
) -> None:
    """Logs a failover or failback, and records its Event."""
    service, shown = local.services.objects[name], distinct_name(local, name)
    tier = f"tier {change.new_tier + 1} ({some([each or LOCAL_NAME for each in change.clusters])})"
    if change.new_tier > change.old_tier:
        log.warning("failed over", service=shown, to=tier)
        message = f"earlier tiers have too few ready endpoints, so {tier} takes traffic"
        record_event(events, service, "FailedOver", message, peer=peer)
    else:
        log.info("failed back", service=shown, to=tier)
        message = f"{tier} has enough ready endpoints again, so later tiers are reserves"
        record_event(events, service, "FailedBack", message, peer=peer, normal=True)
