"""Explains the decision for one pair: the peer's connection, its record, and each backend."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from daemon.imports.decision import EXCLUSIONS, Action, Reason
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.backends import backend_findings
from daemon.imports.reasons.fixes import removal
from daemon.imports.reasons.names import shown_target
from daemon.imports.reasons.service import refusal_finding
from daemon.imports.reasons.shares import Share, share_finding, share_of
from daemon.imports.reasons.source import (
    connection_finding,
    local_finding,
    no_peers,
    not_exported,
    record_finding,
    unlisted,
)
from daemon.imports.reasons.steering import exclusion_finding, standing_finding
from daemon.local.services import LocalServices
from daemon.runtime.findings import Finding, ok, warning, worst

_WHY_NONE = ("record", "policy", "tier")  # the subjects that say why no endpoint is ready


@dataclass(frozen=True)
class PairReasons:
    """Gives the findings about a pair, so that status objects and `explain` say the same."""

    peers: Peers
    local: LocalServices
    policies: PolicyCache
    imports: Imports

    def of_source(self, pair: Pair) -> Iterator[Finding]:
        """Yields findings on the peer's connection, and on what it publishes for the Service."""
        decision, target = self.imports.decision_for(pair), shown_target(self.local, pair.name)
        is_local = self.imports.is_local(pair.cluster)
        if is_local and not target.takes_local:
            yield local_finding(target, decision)
        elif decision.reason in EXCLUSIONS:  # then the peer's health cannot affect the Service
            rules = self.imports.decide(pair.name).rules
            yield exclusion_finding(pair, decision, self.policies.of(pair.cluster), rules)
        elif target.imported and decision.reason is Reason.NOT_EXPORTED:
            yield not_exported(target.imported, pair.cluster)
        elif is_local:
            yield local_finding(target, decision)
        elif view := self.peers.views.get(pair.cluster):
            found = [connection_finding(view), record_finding(view, target, decision)]
            # That the endpoints were withdrawn is more important than why the peer is not ready.
            yield from filter(None, reversed(found) if decision.reason is Reason.EXPIRED else found)
        elif self.peers.is_removed(pair.cluster):
            why, undo = removal(pair.cluster, was_member=self.peers.was_member(pair.cluster))
            message, fix = f"{why}, so its slices are deleted", f"If it is still a peer, {undo}."
            yield warning("connected", Reason.CLUSTER_REMOVED, message, fix)
        elif self.peers.has_peer_objects:
            yield unlisted(pair.cluster, self.peers.location)
        else:
            yield no_peers(self.peers.location)

    def of_standing(self, pair: Pair) -> Finding | None:
        """Why a cluster's ready endpoints take no traffic, or do despite a drain or a verdict."""
        decision, routing = self.imports.decision_for(pair), self.imports.routing_for(pair.name)
        if not (routing and decision.backends):
            return None
        return standing_finding(
            pair.cluster, decision, self.imports.policy_of(pair.cluster), routing
        )

    def of_share(self, pair: Pair) -> tuple[Share, Finding | None] | None:
        """The cluster's share, if it has one, with a finding if it takes traffic."""
        if (routing := self.imports.routing_for(pair.name)) is None:
            return None
        decided, cluster = self.imports.decide(pair.name), pair.cluster
        if self.imports.is_local(cluster) and cluster not in decided.clusters:
            return None
        share = share_of(decided, routing, cluster)
        return share and (share, share_finding(share, routing, cluster) if share.ready else None)

    def findings(self, pair: Pair) -> Iterator[Finding]:
        """The findings about the peer, then about single backends, then about steering."""
        yield from self.of_source(pair)
        decision = self.imports.decision_for(pair)
        if decision.action is Action.PUBLISH:
            service = self.imports.decide(pair.name).service
            yield from backend_findings(service, pair.cluster, decision)
        if found := self.of_standing(pair):
            yield found
        if (share := self.of_share(pair)) and share[1]:
            yield share[1]

    def verdict(self, pair: Pair, of_writes: Iterable[Finding]) -> Finding:
        """The pair's worst problem, or else why it has no ready endpoints, or else `Synced`."""
        if reason := self.local.refusal(pair.name):
            return refusal_finding(self.local, pair.name, reason)
        findings = [*self.findings(pair), *of_writes]
        return (
            worst(findings)
            or next((each for each in findings if each.subject in _WHY_NONE and each.reason), None)
            or ok("slices", "the slices hold what the cluster publishes", Reason.SYNCED)
        )
