"""The record of the steering feature, with its Events and metrics."""

from collections.abc import Iterator

import structlog

from daemon.features.steering.policy_status import PolicyStatusController
from daemon.imports.decider import Imports
from daemon.imports.filters.policy import PEER_POLICIES
from daemon.imports.reasons.steering import tier_findings, unreadable_policies
from daemon.imports.rules import LOCAL_WORD
from daemon.imports.steering.tracker import Shift
from daemon.runtime.feature import WATCH, Feature, OptionalApi, Permission
from daemon.runtime.findings import Finding, some
from daemon.runtime.metrics import Labelled, counter, gauge
from kube.cache.store import Name
from kube.events import Recorder

log = structlog.get_logger()


def feature(imports: Imports, status: PolicyStatusController | None, events: Recorder) -> Feature:
    """`status` is None in a dry run."""
    failovers = counter("failovers", "Times that a Service's traffic reached a later tier.")
    failbacks = counter("failbacks", "Times that a Service's traffic left its last tier.")

    def shifted(shift: Shift) -> None:
        if imports.leading:
            (failovers if shift.new_tier > shift.old_tier else failbacks).inc()
            _record(imports, events, shift)

    def findings(name: Name) -> Iterator[Finding]:
        if cause := imports.policies.unreadable:
            yield unreadable_policies(cause)
        yield from tier_findings(imports, name)

    def tiers() -> dict[tuple[str, ...], float]:
        routings = imports.steering.routings.items() if imports.leading else ()
        return {name: (each.last_tier or 0) + 1 for name, each in routings if each.rules.order}

    def modes() -> dict[tuple[str, ...], float]:
        return {(name, imports.policies.of(name).mode): 1 for name in imports.mesh.views}

    imports.steering.listeners.append(shifted)
    return Feature(
        name="steering",
        controllers=[status.controller] if status else [],
        collectors=[
            failovers,
            failbacks,
            Labelled("failover_tier", "The last tier in use.", ("namespace", "service"), tiers),
            Labelled("remote_cluster_mode", "Always 1.", ("target_cluster", "mode"), modes),
            gauge(
                "peer_policies_unreadable",
                "1 while we may not read the PeerPolicies.",
                lambda: bool(imports.policies.unreadable),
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
            "install it from the chart:\n  kubectl apply -f helm/clustermesh-sync/crds/",
            binding=True,
        ),
    )


def _record(imports: Imports, events: Recorder, shift: Shift) -> None:
    service = imports.local.services.objects[shift.name]
    peer = imports.pairs.only_source(shift.name)
    tier = f"tier {shift.new_tier + 1} ({some([each or LOCAL_WORD for each in shift.clusters])})"
    if shift.new_tier > shift.old_tier:
        log.warning("failed over", service=shift.name, to=tier)
        message = f"earlier tiers have too few ready endpoints, so {tier} takes traffic"
        events.warn(service, "FailedOver", message, peer=peer)
    else:
        log.info("failed back", service=shift.name, to=tier)
        message = f"{tier} is enough again, so later tiers are reserves"
        events.note(service, "FailedBack", message, peer=peer)
