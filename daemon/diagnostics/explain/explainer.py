"""Explains why a Service has the remote endpoints that it has.

1. Check this replica: whether it can read the local cluster, and whether it writes.
2. For an import or an alias, check the exports. For an import, go on with its Service.
3. Check the local Service, and then each cluster's connection, record, backends and slices.
4. The verdict is the first of the worst findings, or else a summary of the endpoints.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from msgspec.structs import replace

from daemon.diagnostics.explain.replica import Replica
from daemon.diagnostics.explain.subject import (
    Subject,
    also_a_service,
    also_imported,
    service_of_import,
    usual_subject,
)
from daemon.features.slices.controller import SliceController
from daemon.features.slices.findings import write_problems
from daemon.features.slices.twins import Twins
from daemon.imports.decision import EXCLUSIONS, Action, Reason
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.annotations import annotation_findings
from daemon.imports.reasons.backends import clash_findings
from daemon.imports.reasons.names import shown_target
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.reasons.service import alias_findings, service_findings
from daemon.imports.reasons.source import NO_BACKENDS, NOT_STEERED, export_fix
from daemon.imports.rules import LOCAL_NAME
from daemon.local.annotations import OTHER_SLICES, is_shared
from daemon.local.opt_in import Refusal
from daemon.local.services import LocalServices
from daemon.local.slices import usable
from daemon.local.steered import is_reserve
from daemon.runtime.feature import Feature
from daemon.runtime.findings import (
    Finding,
    Severity,
    about,
    counted,
    failure,
    note,
    ok,
    some,
    warning,
    worst,
)
from kube.api.client import Client
from kube.cache.store import Name, name_of
from kube.errors import ApiError
from kube.mcs import is_derived_name
from kube.reconciler import Plan
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, Endpoint

_LOOKUP_TIMEOUT = 2


class Explanation(NamedTuple):
    """The answer of `explain`. `imported` is the import's name, if an import was explained."""

    verdict: Finding
    findings: list[Finding]
    imported: str = ""


class Pending(NamedTuple):
    """The writes that one pair still needs."""

    slices: Plan
    twins: Plan


@dataclass(frozen=True)
class Explainer:
    """Builds the answer to `clustermesh-sync explain`. It only reads."""

    client: Client
    replica: Replica
    peers: Peers
    local: LocalServices
    imports: Imports
    reasons: PairReasons
    slices: SliceController
    twins: Twins
    features: Sequence[Feature]

    async def explain(self, name: Name, only: str = "", kind: Subject | None = None) -> Explanation:
        """Explains a Service or an import. `only` limits the findings to one source cluster."""
        findings, local = self.replica.findings(), self.local
        if not self.replica.ready:  # every Service would seem to be missing
            return Explanation(worst(findings) or findings[0], findings)
        shown = local.shown_name(name)
        if is_derived_name(shown[1]):  # the hash of no import that we know
            return Explanation(*await self._follow(name, only, findings))
        steps, holder = self._import_steps(shown, only), service_of_import(local, shown)
        is_imported = bool(holder or steps)
        if (kind or usual_subject(local, name, bool(holder or worst(steps)))) is Subject.SERVICE:
            findings += [also_imported(shown)] if is_imported else []
            if imported := local.target(shown).imported:  # an alias
                findings += self._import_steps(imported, only)
            return Explanation(*await self._follow(shown, only, findings))
        findings += [*also_a_service(local, shown), *steps]
        if holder:
            return Explanation(*await self._follow(holder, only, findings), shown[1])
        if not (verdict := worst(steps)):
            message = f"there is no import {shown[1]} in namespace {shown[0]} here"
            fix = f"This lists the imports:\n  kubectl -n {shown[0]} get serviceimports"
            findings.append(verdict := failure("import", Refusal.NO_IMPORT, message, fix))
        return Explanation(verdict, findings, shown[1])

    def _import_steps(self, imported: Name, only: str) -> list[Finding]:
        """The findings from the exports of a name to its import."""
        steps = (each for feature in self.features for each in feature.import_findings(imported))
        return [each for each in steps if not only or each.cluster in ("", only)]

    async def _follow(
        self, name: Name, only: str, findings: list[Finding]
    ) -> tuple[Finding, list[Finding]]:
        """Adds the findings about the Service and each source cluster, and picks the verdict."""
        imports, derived = self.imports, is_derived_name(name[1])
        own = await self._local_endpoints(name)
        endpoints = {} if self.local.refusal(name) else {self.replica.cluster_name: own}
        service, target = self.local.services.get(*name), self.local.target(name)
        of_alias = list(alias_findings(self.local, service)) if service else []
        if of_alias and self.local.refusal(name):  # no other fix would give it the import
            findings += (replace(each, severity=Severity.ERROR) for each in of_alias)
        else:
            findings += (*service_findings(self.local, name), *of_alias)
        for obj in (service, self.local.namespaces.get("", name[0])):
            findings += (
                annotation_findings(obj, self.peers, self.replica.cluster_name) if obj else ()
            )
        clusters = {*self.peers.views, *(pair.cluster for pair in imports.pairs.of_service(name))}
        for cluster in [only] if only else sorted(clusters):
            pair = Pair(*name, cluster)
            found = (
                *self.reasons.findings(pair),
                *self.write_findings(pair, self.pending(pair)),
            )
            findings += (about(cluster, finding) for finding in found)
            if (decision := imports.decision_for(pair)).action is not Action.REMOVE:
                backends = usable(imports.decide(name).service, decision.backends)
                endpoints[cluster] = [(backend.address, backend.hostname) for backend in backends]
            await asyncio.sleep(0)
        if service:
            # An import's DNS names include the cluster's name, so equal hostnames do not clash.
            by_hostname = service.spec.cluster_ip == "None" and not derived
            findings += clash_findings(endpoints, headless=by_hostname)
        findings += (finding for feature in self.features for finding in feature.findings(name))
        unsteered = next((each for each in findings if each.reason == NOT_STEERED), None)
        if unsteered and imports.is_local(only):
            return worst(findings) or unsteered, findings
        # A cluster that only imports still has a derived Service's record, without backends.
        of_import = derived or target.imported
        others = (
            any(map(_gives_backends, findings)) if of_import else imports.pairs.of_service(name)
        )
        provides = service and (is_shared(service) or (target.imported and not target.takes_local))
        if provides and own and not (others or (only and of_import)):
            findings = [_as_provider(each) for each in findings]
            return worst(findings) or _provides(len(own)), findings
        return self._verdict(name, only, findings), findings

    def status_of(self, pair: Pair) -> str:
        """The reason of the pair's verdict, for the STATUS column of `services`."""
        if not self.replica.ready:  # every Service would seem to be missing
            return "Starting"
        return self.reasons.verdict(pair, self.write_findings(pair, self.pending(pair))).reason

    def pending(self, pair: Pair) -> Pending:
        """The writes that the pair's slices and their twins still need."""
        twins = self.twins.plan(pair) if self.twins.cache.synced.is_set() else []
        return Pending(self.slices.plan(pair), twins)

    def write_findings(self, pair: Pair, pending: Pending) -> Iterator[Finding]:
        """Yields findings on whether the pair's slices match its decision, and if not, why not."""
        problems = list(write_problems(self.slices, self.local, pair))
        slices = self.imports.slices[pair]
        endpoints = [endpoint for slice_ in slices for endpoint in slice_.endpoints]
        ready = sum(endpoint.conditions.ready is not False for endpoint in endpoints)
        names = some(sorted(slice_.metadata.name for slice_ in slices))
        if is_derived_name(pair.service):  # their names are hashed too
            twins = len(self.twins.of(pair))
            names = counted(len(slices), "slice") + (
                f" and {counted(twins, 'twin')}" if twins else ""
            )
        held = f"{counted(len(endpoints), 'endpoint')}, {ready} ready{_in_reserve(endpoints)}"
        held += f", in {names}"
        view = self.peers.views.get(pair.cluster)
        unproved = self.imports.decision_for(pair).action is Action.HOLD or (view and view.problem)
        if any(pending):
            yield self._unwritten(held if slices else "none", pending, blocked=bool(problems))
        elif slices and unproved:
            yield note("slices", "Kept", f"{held}; kept until the peer can be read")
        elif slices:
            yield ok("slices", held)
            if self.replica.leading and not (problems or self.replica.dry_run):
                yield ok("writes", "no error")
        yield from problems

    def _unwritten(self, held: str, pending: Pending, blocked: bool) -> Finding:
        own, twins = (Counter(write.verb for write in plan).items() for plan in pending)
        writes = [f"{verb} {count}" for verb, count in own]
        writes += (f"{verb} {counted(count, 'twin')}" for verb, count in twins)
        message = f"{held}; still to {', '.join(writes)}"
        if blocked:
            return note("slices", "WritesPending", message)  # the next finding says why
        if self.replica.dry_run:
            fix = "Run the daemon without --dry-run."
            return failure("slices", "DryRun", f"{message}, but this is a dry run", fix)
        fix = "Ask again in a moment. If this lasts, see the queue:\n  clustermesh-sync status"
        if not self.replica.leading:
            fix = "If this lasts, ask the leader, which knows why it has not written."
        return warning("slices", "WritesPending", message, fix)

    async def _local_endpoints(self, name: Name) -> list[tuple[str, str]]:
        """The local addresses and hostnames, to find clashes. Empty if they cannot be read."""
        selector = f"{SERVICE_NAME_LABEL}={name[1]},{OTHER_SLICES}"
        if self.local.refusal(name) in (None, Refusal.SYNC_OFF):
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_LOOKUP_TIMEOUT):
                    slices, _ = await self.client.list_all(ENDPOINT_SLICES, name[0], selector)
                return [(e.addresses[0], e.hostname or "") for s in slices for e in s.endpoints]
        return []

    def _verdict(self, name: Name, only: str, findings: list[Finding]) -> Finding:
        """Picks the worst finding, or else one that counts the endpoints or says why none exist."""
        if wrong := worst(findings):
            unknown = wrong.reason == Refusal.NO_SERVICE and not self.imports.pairs.of_service(name)
            if unknown and (meant := self._similar_name(name)):
                return replace(wrong, message=f"{wrong.message}; did you mean {'/'.join(meant)}?")
            return wrong
        records = [finding for finding in findings if finding.subject == "record"]
        if sources := [each.cluster for each in filter(_gives_backends, findings)]:
            slices = [each for c in sources for each in self.imports.slices[Pair(*name, c)]]
            endpoints = [endpoint for each in slices for endpoint in each.endpoints]
            message = (
                f"{counted(len(endpoints), 'endpoint')} from {counted(len(sources), 'cluster')}"
            )
            return ok("slices", message + _in_reserve(endpoints), Reason.SYNCED)
        # If the failover order names a cluster that gives nothing, that is the cause.
        rules = self.imports.decide(name).rules
        named = {each for tier in rules.order for each in tier}
        if LOCAL_NAME in named:
            named.add(self.replica.cluster_name)
        if found := next((f for f in records if f.cluster in named and f.reason), None):
            return replace(found, severity=Severity.WARNING)
        if found := next(
            (f for f in findings if f.reason in EXCLUSIONS and self._has_pair(name, f)), None
        ):
            return replace(found, severity=Severity.WARNING)
        exporters = {each.cluster for each in findings if each.subject == "export"}
        records.sort(key=lambda each: each.cluster not in exporters)
        # It is normal that one cluster has no backends, so warn only now that all have none.
        for reason, says in {
            NO_BACKENDS: "has no ready backend",
            Reason.NOT_SHARED: "shares none",
        }.items():
            if found := next((each for each in records if each.reason == reason), None):
                message = f"sync works, but {found.cluster} {says}"
                return replace(found, severity=Severity.WARNING, message=message)
        who = f"{only} does not publish" if only else "no cluster publishes"
        there = only or (next(iter(self.peers.views)) if len(self.peers.views) == 1 else None)
        fix = export_fix(shown_target(self.local, name), there)
        return about(only, warning("record", Reason.NO_RECORD, f"sync works, but {who} it", fix))

    def _has_pair(self, name: Name, finding: Finding) -> bool:
        return Pair(*name, finding.cluster) in self.imports.pairs

    def _similar_name(self, name: Name) -> Name | None:
        """The Service that someone who typed this unknown name may have meant."""
        local = self.local
        neighbours = [local.shown_name(name_of(each))[1] for each in local.by_namespace[name[0]]]
        neighbours = [each for each in neighbours if each != name[1]]
        if close := get_close_matches(name[1], neighbours[:1000], n=1, cutoff=0.75):
            return name[0], close[0]
        everywhere = map(local.shown_name, local.services.objects)
        return next((other for other in everywhere if other[1] == name[1] and other != name), None)


def _gives_backends(finding: Finding) -> bool:
    return finding.subject == "record" and finding.severity is Severity.OK


def _in_reserve(endpoints: Sequence[Endpoint]) -> str:
    reserves = sum(map(is_reserve, endpoints))
    return f", {reserves} in reserve" if reserves else ""


def _provides(count: int) -> Finding:
    message = f"this cluster shares {counted(count, 'endpoint')}, and no other cluster has any"
    return ok("service", message, "OnlyProvides")


def _as_provider(finding: Finding) -> Finding:
    """Makes "slice sync is off" a note, for a Service that only shares its own endpoints."""
    return (
        replace(finding, severity=Severity.NOTE) if finding.reason == Refusal.SYNC_OFF else finding
    )
