"""The findings on the way from one remote cluster to one Service."""

from collections.abc import Iterable, Iterator

from daemon.imports.decider import Imports
from daemon.imports.decision import EXCLUSIONS, Action, Reason
from daemon.imports.pairs import Pair
from daemon.imports.reasons.backends import backend_findings
from daemon.imports.reasons.service import refusal_finding
from daemon.imports.reasons.source import connection_finding, no_peers, record_finding
from daemon.imports.reasons.steering import exclusion_finding, standing_finding
from daemon.runtime.findings import Finding, ok, warning, worst

_WHY_NONE = ("record", "policy", "tier")  # the subjects that say why no endpoint is ready


def source_findings(imports: Imports, pair: Pair) -> Iterator[Finding]:
    """Whether the cluster is connected, and what it publishes."""
    decision = imports.decision_for(pair)
    if decision.reason in EXCLUSIONS:  # so nothing about the cluster can harm the Service
        yield exclusion_finding(imports, pair, decision)
    elif view := imports.mesh.views.get(pair.cluster):
        found = [connection_finding(view), record_finding(view, pair.name, decision)]
        # That endpoints were taken away matters more than why the peer is still out of reach.
        yield from filter(None, reversed(found) if decision.reason is Reason.EXPIRED else found)
    elif imports.mesh.is_removed(pair.cluster):
        message = "its file has left the config directory, so its slices go too"
        fix = f"If it is still a peer, put the file {pair.cluster} back."
        yield warning("connected", Reason.CLUSTER_REMOVED, message, fix)
    else:
        yield no_peers(imports.mesh.source.location)


def pair_findings(imports: Imports, pair: Pair) -> Iterator[Finding]:
    """Those of the source, then those of single backends."""
    yield from source_findings(imports, pair)
    decision = imports.decision_for(pair)
    if decision.action is Action.PUBLISH:
        yield from backend_findings(imports.decide(pair.name).service, pair.cluster, decision)
    if decision.backends and (found := standing_finding(imports, pair, decision)):
        yield found


def verdict(imports: Imports, pair: Pair, of_writes: Iterable[Finding]) -> Finding:
    """The first thing wrong with the pair, or why it has no endpoints, or `Synced`."""
    if reason := imports.local.refusal(pair.name):
        return refusal_finding(imports.local, pair.name, reason)
    findings = [*pair_findings(imports, pair), *of_writes]
    return (
        worst(findings)
        or next((each for each in findings if each.subject in _WHY_NONE and each.reason), None)
        or ok("slices", "the slices hold what the cluster publishes", Reason.SYNCED)
    )
