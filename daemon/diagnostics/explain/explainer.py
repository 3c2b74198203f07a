"""Explains why a Service has the remote endpoints that it has.

1. Check this replica: whether it can read the local cluster, and whether it writes.
2. If the name is imported through Multi-Cluster Services, go on with the import's Service.
3. Check the local Service, and then each peer's connection, record, backends and slices.
4. The verdict is the first of the worst findings, or else a summary of the endpoints.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

from msgspec.structs import replace

from daemon.diagnostics.explain.replica import Replica
from daemon.features.slices.controller import SliceController
from daemon.features.slices.findings import write_problems
from daemon.imports.decision import EXCLUSIONS, Action, Reason
from daemon.imports.imports import Imports
from daemon.imports.pairs import Pair
from daemon.imports.peers import Peers
from daemon.imports.reasons.annotations import annotation_findings
from daemon.imports.reasons.backends import clash_findings
from daemon.imports.reasons.pair import PairReasons
from daemon.imports.reasons.service import service_findings
from daemon.imports.reasons.source import NO_BACKENDS, export_fix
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
from kube.cache.store import Name
from kube.errors import ApiError
from kube.mcs import derived_name, is_derived_name
from kube.reconciler import Plan
from kube.types import ENDPOINT_SLICES, SERVICE_NAME_LABEL, Endpoint

_LOOKUP_TIMEOUT = 2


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
    features: Sequence[Feature]

    async def explain(self, name: Name, only: str = "") -> tuple[Finding, list[Finding]]:
        """Returns the Service's verdict and all findings. `only` limits them to one peer."""
        findings, local = self.replica.findings(), self.local
        if not self.replica.ready:  # every Service would seem to be missing
            return worst(findings) or findings[0], findings
        steps = [each for feature in self.features for each in feature.import_findings(name)]
        steps = [each for each in steps if not only or each.cluster in ("", only)]
        own = (each for each in local.targets_of_import(name) if is_derived_name(each[1]))
        derived = name if is_derived_name(name[1]) else next(own, (name[0], derived_name(*name)))
        has_derived = local.services.get(*derived) is not None
        if derived != name and (steps or has_derived) and not local.refusal(name):
            fix = f"To follow that:\n  clustermesh-sync explain {'/'.join(derived)}"
            findings.append(note("import", "AlsoImported", "the name is also exported", fix))
        elif has_derived:
            return await self._follow(derived, only, findings + steps)
        elif verdict := worst(steps):
            return verdict, findings + steps
        return await self._follow(name, only, findings)

    async def _follow(
        self, name: Name, only: str, findings: list[Finding]
    ) -> tuple[Finding, list[Finding]]:
        """Adds the findings about the Service and each of its peers, and picks the verdict."""
        imports, derived = self.imports, is_derived_name(name[1])
        own = await self._local_endpoints(name)
        endpoints = {} if self.local.refusal(name) else {self.replica.cluster_name: own}
        findings += service_findings(self.local, name)
        for obj in (self.local.services.get(*name), self.local.namespaces.get("", name[0])):
            findings += (
                annotation_findings(obj, self.peers, self.replica.cluster_name) if obj else ()
            )
        clusters = {*self.peers.views, *(pair.cluster for pair in imports.pairs.of_service(name))}
        for cluster in [only] if only else sorted(clusters):
            pair = Pair(*name, cluster)
            found = (
                *self.reasons.findings(pair),
                *self.write_findings(pair, self.slices.plan(pair)),
            )
            findings += (about(cluster, finding) for finding in found)
            if (decision := imports.decision_for(pair)).action is not Action.REMOVE:
                backends = usable(imports.decide(name).service, decision.backends)
                endpoints[cluster] = [(backend.address, backend.hostname) for backend in backends]
            await asyncio.sleep(0)
        if service := self.local.services.get(*name):
            # An import's DNS names include the cluster's name, so equal hostnames do not clash.
            by_hostname = service.spec.cluster_ip == "None" and not derived
            findings += clash_findings(endpoints, headless=by_hostname)
        findings += (finding for feature in self.features for finding in feature.findings(name))
        # A cluster that only imports still has a derived Service's record, without backends.
        others = any(map(_gives_backends, findings)) if derived else imports.pairs.of_service(name)
        if service and own and is_shared(service) and not others:
            findings = [_as_provider(each) for each in findings]
            return worst(findings) or _provides(len(own)), findings
        return self._verdict(name, only, findings), findings

    def status_of(self, pair: Pair) -> str:
        """The reason of the pair's verdict, for the STATUS column of `services`."""
        if not self.replica.ready:  # every Service would seem to be missing
            return "Starting"
        return self.reasons.verdict(pair, self.write_findings(pair, self.slices.plan(pair))).reason

    def write_findings(self, pair: Pair, plan: Plan) -> Iterator[Finding]:
        """Yields findings on whether the pair's slices match its decision, and if not, why not."""
        problems = list(write_problems(self.slices, pair))
        slices = self.imports.slices[pair]
        endpoints = [endpoint for slice_ in slices for endpoint in slice_.endpoints]
        ready = sum(endpoint.conditions.ready is not False for endpoint in endpoints)
        names = some(sorted(slice_.metadata.name for slice_ in slices))
        held = f"{counted(len(endpoints), 'endpoint')}, {ready} ready{_in_reserve(endpoints)}"
        held += f", in {names}"
        view = self.peers.views.get(pair.cluster)
        unproved = self.imports.decision_for(pair).action is Action.HOLD or (view and view.problem)
        if plan:
            yield self._pending(held if slices else "none", plan, blocked=bool(problems))
        elif slices and unproved:
            yield note("slices", "Kept", f"{held}; kept until the peer can be read")
        elif slices:
            yield ok("slices", held)
            if self.replica.leading and not (problems or self.replica.dry_run):
                yield ok("writes", "no error")
        yield from problems

    def _pending(self, held: str, plan: Plan, blocked: bool) -> Finding:
        verbs = Counter(write.verb for write in plan)
        message = f"{held}; still to {', '.join(f'{verb} {n}' for verb, n in verbs.items())}"
        if blocked:
            return note("slices", "WritesPending", message)  # the next finding says why
        if self.replica.dry_run:
            fix = "Run the daemon without --dry-run."
            return failure("slices", "DryRun", f"{message}, but this is a dry run", fix)
        fix = "Ask again in a moment. If this lasts, see the queue in `clustermesh-sync status`."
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
        fix = export_fix(self.local.target(name), f"In {only or 'the cluster that runs its Pods'}")
        return about(only, warning("record", Reason.NO_RECORD, f"sync works, but {who} it", fix))

    def _has_pair(self, name: Name, finding: Finding) -> bool:
        return Pair(*name, finding.cluster) in self.imports.pairs

    def _similar_name(self, name: Name) -> Name | None:
        """The Service that someone who typed this unknown name may have meant."""
        local = self.local
        neighbours = [service.metadata.name for service in local.by_namespace[name[0]]]
        if close := get_close_matches(name[1], neighbours[:1000], n=1, cutoff=0.75):
            return name[0], close[0]
        return next((other for other in local.services.objects if other[1] == name[1]), None)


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
