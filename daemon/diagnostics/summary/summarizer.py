"""Sums up one service as its clients in this cluster find it.

1. Count the endpoints in its slices, since those are what clients get.
2. Take from the decision why each cluster's endpoints are not simply in use.
3. Only where something looks wrong, ask for the findings that `explain` gives.
4. The first problem is a cause if one is known, and otherwise what has become of the service.

A peer that cannot be read is left to the status, as it would be the problem of every service.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from daemon.diagnostics.explain.subject import service_of_import
from daemon.diagnostics.summary.counts import count, has_reserve, odd_target_port, port_problems
from daemon.diagnostics.summary.losses import Losses, can_serve
from daemon.features.slices.controller import SliceController
from daemon.features.slices.findings import write_problems
from daemon.imports.decision import EXCLUSIONS, Decision, Reason, ServiceDecision, Standing
from daemon.imports.filters.policy import Withheld
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.reasons.names import explain_command
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.steering.routing import Routing
from daemon.imports.steering.tiers import LOCAL
from daemon.local.endpoints import LocalEndpoints
from daemon.local.opt_in import Refusal
from daemon.local.services import LocalServices
from daemon.local.targets import Kind
from daemon.runtime.feature import Feature
from daemon.runtime.findings import Finding, Severity, about, failure, some, warning, worst
from kube.cache.store import Name

# For how many seconds a cluster that no longer publishes a service still counts as lost.
_REMEMBER_DEPARTED = 3600.0
_ROUTINE = (Reason.SYNCED, Reason.NO_RECORD, Reason.NOT_SHARED, Reason.NOT_EXPORTED, *EXCLUSIONS)
_REPORTED_BY_STATUS = (Reason.UNPROVED, Reason.NO_PEERS, Reason.CLUSTER_REMOVED)


class Use(StrEnum):
    """What becomes of one cluster's endpoints."""

    IN_USE = ""
    RESERVE = "reserve"
    DRAINED = "drained"
    UNREACHABLE = "unreachable"
    EXCLUDED = "excluded"
    STALE = "stale"
    LOST = "lost"


class Subject(NamedTuple):
    """A Service, or an import by its own name. The two can have the same name."""

    namespace: str
    name: str
    is_import: bool


class Summary(NamedTuple):
    """The fields of the debug API's ServiceState."""

    kind: str
    ready: int = 0
    sources: tuple[tuple[str, int, Use], ...] = ()  # each cluster, with its ready endpoints
    failed_over: bool = False
    drained: bool = False
    limited: bool = False
    conflict: bool = False
    last_cluster: bool = False
    problem: Finding | None = None


@dataclass(frozen=True)
class Summarizer:
    """Gives each service's `Summary`. It only reads."""

    cluster_name: str
    local: LocalServices
    local_endpoints: LocalEndpoints
    imports: Imports
    reasons: PairReasons
    slices: SliceController
    losses: Losses
    features: Sequence[Feature]

    def subject_of(self, name: Name) -> Subject:
        shown = self.local.shown_name(name)
        return Subject(*shown, is_import=shown != name)

    def troubled_imports(self) -> dict[Name, Sequence[str]]:
        return {k: v for each in self.features for k, v in each.troubled_imports().items()}

    def summarize(self, subject: Subject, troubled: Mapping[Name, Sequence[str]]) -> Summary | None:
        """None if the subject gets no endpoints from us. `troubled` is `troubled_imports`."""
        shown = subject.namespace, subject.name
        name = service_of_import(self.local, shown) if subject.is_import else shown
        target = self.local.target(name or shown)
        kind = "import" if subject.is_import else "alias" if target.kind is Kind.ALIAS else "global"
        imported = shown if subject.is_import else target.imported
        faults = troubled.get(imported, ()) if imported else ()
        causes = self._import_problems(imported, name) if imported and faults else []
        conflict = any(reason.endswith("Conflict") for reason in faults)
        refusal = self.local.refusal(name) if name else Refusal.NO_SERVICE
        if name and not refusal:
            return self._of_service(name, kind, causes)._replace(conflict=conflict)
        if name and refusal is Refusal.NO_IMPORT and not self._has_own_endpoints(name):
            causes.append(self._explained(name, failure("import", refusal, "its import is gone")))
        elif not subject.is_import:
            return None
        cause = worst(causes)
        return Summary(kind, conflict=conflict, problem=_as_error(cause)) if cause else None

    def notes(self, name: Name) -> list[Finding]:
        """For `explain`: what shows only when the clusters are compared."""
        if self.local.refusal(name):
            return []
        found = self._of_service(name, "", []).problem
        if found and found.reason in ("FailedOver", "LastCluster", "TargetPortDiffers"):
            fix = found.fix if found.subject == "ports" else ""
            return [replace(found, severity=Severity.NOTE, cluster="", fix=fix)]
        return []

    def _of_service(self, name: Name, kind: str, causes: list[Finding]) -> Summary:
        decided, routing = self.imports.decide(name), self.imports.routing_for(name)
        service, index = decided.service, self.imports.slices
        slices = {cluster: index[Pair(*name, cluster)] for cluster in decided.clusters}
        own = () if decided.target.takes_local else self.local_endpoints.slices(service)
        if own:
            slices[self.cluster_name] = own
        counts = count(service, slices)
        serving = [c for c in slices if counts.by_cluster[c] or has_reserve(slices[c])]
        uses = {c: _use(decided.clusters.get(c), can_serve=c in serving) for c in slices}
        portless = (c for c in slices if c not in serving and any(map(can_serve, slices[c])))
        uses |= dict.fromkeys((*self._lost(name, decided, serving), *portless), Use.LOST)
        gone = sorted(c for c, use in uses.items() if use in (Use.LOST, Use.UNREACHABLE))
        left = [cluster for cluster in serving if cluster not in gone]
        failover = self._failover(decided, routing, gone) if routing and counts.ready else None
        last = _last_cluster(left[0], gone) if len(left) == 1 and gone else None

        causes = [*causes, *(() if counts.same_ports else port_problems(service, slices))]
        causes += self._source_problems(name, decided)
        problem = worst(causes)
        if not counts.ready and own is not None:
            problem = _as_error(problem) if problem else self._no_endpoints(name, decided, uses)
        elif problem is None and (effect := failover or last):
            problem = self._explained(name, effect)
        elif problem is None and not counts.same_ports:
            problem = odd_target_port(service, slices)
        return Summary(
            kind,
            counts.ready,
            tuple((c, counts.by_cluster.get(c, 0), uses[c]) for c in sorted(uses)),
            failed_over=failover is not None,
            drained=Use.DRAINED in uses.values(),
            limited=_is_limited(decided, routing),
            last_cluster=last is not None,
            problem=problem,
        )

    def _has_own_endpoints(self, name: Name) -> bool:
        own = self.local_endpoints.slices(self.local.services.objects[name])
        return own is None or any(map(can_serve, own))

    def _lost(self, name: Name, decided: ServiceDecision, serving: list[str]) -> Iterator[str]:
        """The clusters that had endpoints, and have none though this cluster would take them."""
        for cluster, since in self.losses.by_service.get(name, {}).items():
            decision = decided.clusters.get(cluster)
            if cluster in serving or (decision and decision.reason in EXCLUSIONS):
                continue
            publishes = cluster in (decided.exporters.clusters or decided.clusters)
            publishes |= cluster == self.cluster_name and bool(decided.service.spec.selector)
            if publishes or time.monotonic() < since + _REMEMBER_DEPARTED:
                yield cluster

    def _failover(
        self, decided: ServiceDecision, routing: Routing, gone: list[str]
    ) -> Finding | None:
        """A finding if traffic has left an unreachable cluster, or goes to a later tier."""
        for cluster, decision in sorted(decided.clusters.items()):
            if decision.standing is Standing.UNREACHABLE and decision.backends:
                message = f"traffic has left {cluster}, whose Pods do not answer"
                return about(cluster, warning("pods", "FailedOver", message))
        tier = routing.last_tier or 0
        # A tier in which no cluster runs the service, as "local" may be, has not failed.
        runs_here = bool(decided.service.spec.selector) or self.cluster_name in gone
        earlier = [c for members in routing.tiers[:tier] for c in members]
        failed = [c or self.cluster_name for c in earlier if c != LOCAL or runs_here]
        failed += (c for c in gone if (routing.rules.tier_of(c) or 0) < tier and c not in failed)
        if not failed:
            return None
        using = [c or self.cluster_name for c in routing.tiers[tier] if routing.ready[c]]
        message = f"traffic has moved from {some(failed)} to {some(using)}, in tier {tier + 1}"
        return about(failed[0], warning("tier", "FailedOver", message))

    def _source_problems(self, name: Name, decided: ServiceDecision) -> Iterator[Finding]:
        errors = self.slices.controller.errors
        for cluster, decision in decided.clusters.items():
            if errors and (pair := Pair(*name, cluster)) in errors:
                yield from (
                    about(cluster, f) for f in write_problems(self.slices, self.local, pair)
                )
            if _looks_wrong(decision) or self._is_unwritten(name, cluster, decision):
                for found in self.reasons.findings(Pair(*name, cluster)):
                    if found.subject != "connected" and found.reason != Standing.UNREACHABLE:
                        message = f"from {cluster}: {found.message}"
                        yield replace(found, message=message, cluster=cluster)

    def _is_unwritten(self, name: Name, cluster: str, decision: Decision) -> bool:
        return bool(decision.backends) and Pair(*name, cluster) not in self.imports.slices

    def _import_problems(self, imported: Name, holder: Name | None) -> list[Finding]:
        """What is wrong with the import itself. The loser of a port conflict is named."""
        found = (each for feature in self.features for each in feature.import_findings(imported))
        known = holder is not None and not self.local.refusal(holder)
        withheld = self.local.exporters(holder).withheld_ports if holder and known else ()
        loser = min(withheld, default="").partition("/")[0]
        return [
            about(loser, each) if each.reason == "PortConflict" else each
            for each in found
            if each.is_problem and each.subject == "import"
        ]

    def _no_endpoints(
        self, name: Name, decided: ServiceDecision, uses: Mapping[str, Use]
    ) -> Finding:
        offers = decided.clusters.items()
        waiting = [c for c, offer in offers if any(each.ready for each in offer.backends)]
        lost, excluded = ([c for c in uses if uses[c] is use] for use in (Use.LOST, Use.EXCLUDED))
        if waiting:
            suspects, why = sorted(waiting), "the slices from {} are yet to be written"
        elif excluded and not lost:
            suspects, why = sorted(excluded), "those of {} are left out"
        else:
            suspects = sorted(lost or uses)
            why = "none is ready in {}" if suspects else "no cluster publishes it"
        why = why.format(some(suspects))
        found = failure("endpoints", "NoEndpoints", f"it has no endpoint: {why}")
        return self._explained(name, about("".join(suspects[:1]), found))

    def _explained(self, name: Name, found: Finding) -> Finding:
        return replace(found, fix=f"See each step:{explain_command(self.local, name)}")


def _use(decision: Decision | None, *, can_serve: bool) -> Use:
    if decision is None:  # this cluster's own endpoints, which we do not steer
        return Use.IN_USE
    if decision.reason in EXCLUSIONS:
        return Use.EXCLUDED
    if decision.unreachable and can_serve:
        return Use.UNREACHABLE
    if decision.drained and can_serve:
        return Use.DRAINED
    if decision.stale:
        return Use.STALE
    return Use.RESERVE if decision.standing is Standing.RESERVE and can_serve else Use.IN_USE


def _looks_wrong(decision: Decision) -> bool:
    unusual = decision.reason not in _ROUTINE and decision.reason not in _REPORTED_BY_STATUS
    spared = decision.standing in (Standing.SPARED, Standing.UNREACHABLE_SPARED)
    return unusual or spared or bool(decision.drops or decision.warnings)


def _is_limited(decided: ServiceDecision, routing: Routing | None) -> bool:
    if routing and any(placement.quotas for placement in routing.placements.values()):
        return True
    drops = (drop for decision in decided.clusters.values() for drop in decision.drops)
    return any(drop.reason == Withheld.OVER_LIMIT for drop in drops)


def _last_cluster(left: str, gone: list[str]) -> Finding:
    message = f"only {left} has endpoints left, after the loss of those in {some(gone)}"
    return about(gone[0], warning("endpoints", "LastCluster", message))


def _as_error(found: Finding) -> Finding:
    return replace(found, severity=Severity.ERROR)
