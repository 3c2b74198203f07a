"""The findings of `explain` for an import: each step from its exports to its Service."""

from collections.abc import Iterator
from dataclasses import dataclass

from clustermesh.formats.records import Export
from clustermesh.formats.validate import escaped
from daemon.features.mcs.addresses.book import AddressBook
from daemon.features.mcs.carriers.controller import Carriers
from daemon.features.mcs.controller import ImportController
from daemon.features.mcs.exports.merge import Merged
from daemon.features.mcs.exports.sources import SYSTEM_NAMESPACE, Sources
from daemon.features.mcs.gate import SECOND_WRITER_FIX, Gate
from daemon.features.mcs.marks import AllowList, permitted
from daemon.features.mcs.mover import Mover
from daemon.features.mcs.reports.problems import ADDRESS_FIXES, move_obstacle, over_budget
from daemon.features.mcs.status import ADDRESS_CONDITION
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.peers import Peers
from daemon.imports.reasons.fixes import problem_fix
from daemon.imports.reasons.service import namespace_finding
from daemon.imports.reasons.source import record_rejected, rejection_of
from daemon.local.annotations import GLOBAL_NAMESPACE
from daemon.local.exports import Invalid, metadata_fault
from daemon.local.services import LocalServices
from daemon.runtime.findings import (
    RUN_DOCTOR,
    Finding,
    about,
    failure,
    note,
    ok,
    some,
    warning,
)
from kube.cache.store import Name

_CHECK_SETUP = f"This says what to change:{RUN_DOCTOR} --clustermesh-enable-mcs-api"


@dataclass(frozen=True)
class ImportFindings:
    peers: Peers
    local: LocalServices
    policies: PolicyCache
    sources: Sources
    gate: Gate
    importer: ImportController
    carriers: Carriers
    mover: Mover
    allow_list: AllowList
    book: AddressBook

    def of(self, name: Name) -> list[Finding]:
        """The findings for the import of this name; empty if nothing is known of one."""
        if not (exports := [*self._own(name), *self._of_peers(name)]):
            return list(self._former_import(name))
        return [*exports, *self._import(name)]

    def _former_import(self, name: Name) -> Iterator[Finding]:
        claim = self.book.claims.get(name)
        # A global Service of the same name is what the user is asking about.
        if claim and claim.until and self.local.refusal(name):
            kept = " and ".join(claim.addresses)
            message = f"no cluster exports it any more; {kept} is kept in case it returns"
            fix = "Check the Service and its ServiceExport in the clusters that exported it."
            yield warning("import", "NoExport", message, fix)

    def _own(self, name: Name) -> Iterator[Finding]:
        own = self.sources.own(name)
        if isinstance(own, Invalid):
            message = f"this cluster's ServiceExport is not valid: {own.message}"
            yield failure("export", own.reason, message, f"To export it, {own.fix}")
        elif own:
            yield ok("export", f"by this cluster: {_described(own)}")
            if fault := metadata_fault(self.sources.exports.objects[name]):
                fix = "Correct the ServiceExport's exportedLabels or exportedAnnotations."
                yield warning("export", "InvalidMetadata", fault, fix)

    def _of_peers(self, name: Name) -> Iterator[Finding]:
        views = self.peers.export_views
        for export, proved, left_out, excess in self.sources.of_peers(name):
            cluster, view = export.cluster, views.get(export.cluster)
            policy = self.policies.of(cluster)
            if excess:
                what = "it waits" if left_out else "its new labels and annotations wait"
                found = over_budget(cluster, policy, excess.limit, what)
            elif left_out == SYSTEM_NAMESPACE:
                message = f"it does not count: peers make no import in {name[0]}"
                fix = (
                    f"To let them:\n  kubectl annotate namespace {name[0]} "
                    f"{GLOBAL_NAMESPACE}=true --overwrite"
                )
                found = note("export", left_out, message, fix)
            elif left_out:
                fix = f"See the policy:\n  kubectl get peerpolicy {cluster} -o yaml"
                why = policy.unreadable or "its PeerPolicy keeps it out"
                found = note("export", left_out, f"it does not count: {why}", fix)
            elif view and view.problem:
                message = f"it stays as last known: {view.problem.message}"
                fix = problem_fix(view.problem, cluster, is_member=view.is_member)
                found = warning("export", view.problem.cause, message, fix)
            else:
                found = ok("export", _described(export) + ("" if proved else ", as last known"))
            yield about(cluster, found)
        for cluster, view in views.items():
            if rejection := rejection_of(view.table, name):
                yield about(cluster, record_rejected(cluster, rejection, "export"))

    def _import(self, name: Name) -> Iterator[Finding]:
        local = self.local
        if self.gate.cilium_is_on:
            message = "Cilium's own MCS is on, so its operator writes the import"
            yield note("import", "CiliumMcsOn", message, _CHECK_SETUP)
        elif not self.sources.served:
            message = "ServiceImports and ServiceExports are not served, or we may not list them"
            yield failure("import", "ApiNotServed", message, _CHECK_SETUP)
        elif local.namespaces.get("", name[0]) is None:
            fix = f"Namespaces are never created for you:\n  kubectl create namespace {name[0]}"
            yield failure("import", "NoNamespace", f"there is no namespace {name[0]} here", fix)
        elif not local.is_global_namespace(name[0]):
            yield namespace_finding(name[0])
        elif merged := self.sources.merged(name):
            yield from self._restrictions(name, merged)
            yield from self._progress(name, merged)
        else:
            yield warning("import", "NoExport", "there is none, since none of its exports counts")

    def _restrictions(self, name: Name, merged: Merged) -> Iterator[Finding]:
        """Reports export dates that we override, and exported keys that we keep off the Service."""
        for cluster, date in merged.dates.items():
            view = self.peers.export_views.get(cluster)
            if (export := view and view.table.export(name)) and export.created != date:
                message = (
                    f"its export counts from {date:%Y-%m-%d %H:%M:%S} UTC, since a peer that its "
                    "PeerPolicy restricts cannot go ahead of the exports that are in place"
                )
                yield about(cluster, note("import", "CountedFromArrival", message))
        labels, annotations = merged.winner.labels, merged.winner.annotations
        left_out = permitted(labels).keys() - self.allow_list.labels(labels)
        left_out |= permitted(annotations).keys() - self.allow_list.annotations(annotations)
        if left_out:
            message = f"on the ServiceImport, but not on its Service: {some(sorted(left_out))}"
            fix = "To copy such keys to the Service, list them in --allow-exported-keys."
            yield note("import", "KeysNotAllowed", message, fix)

    def _progress(self, name: Name, merged: Merged) -> Iterator[Finding]:
        for reason, message in merged.conflicts:
            fix = "Make the Services and their ServiceExports agree in all clusters."
            yield warning("import", reason, message, fix)
        imported = self.sources.imported.get(*name)
        conditions = {c.type: c for c in imported.status.conditions} if imported else {}
        ready, address = conditions.get("Ready"), conditions.get(ADDRESS_CONDITION)
        advice = ADDRESS_FIXES.get(address.reason, "").format(*name) if address else ""
        if self.importer.second_writers.pause_left(name):
            message = "something else keeps taking this import over, so we leave it for a minute"
            yield failure("import", "SecondWriter", message, f"To stop it, {SECOND_WRITER_FIX}.")
        elif obstacle := self.importer.obstacles.get(name):
            yield failure("import", obstacle.reason, obstacle.message, advice)
        elif ready and ready.status != "True":  # on a standby, only the status has the obstacle
            yield failure("import", ready.reason, ready.message, advice)
        elif not (imported and ready):
            why = self.importer.controller.errors.get(name) or "this is a standby or a dry run"
            yield warning("import", "WritesPending", f"it is yet to be written: {why}")
        else:
            at = f" at {' and '.join(imported.spec.ips)}" if imported.spec.ips else ""
            yield ok("import", f"{imported.spec.type}{at}")
            if address and address.status == "True":
                yield ok("address", address.message)
            elif address:
                yield warning("address", address.reason, address.message, advice)
            yield from self._publishing(name)

    def _publishing(self, name: Name) -> Iterator[Finding]:
        """Reports an import that cannot move, and a local export that reaches no peer."""
        if name in self.mover.waiting:
            message = f"its Service is to be replaced, but {move_obstacle(self.mover, name)}"
            yield warning("import", "MovePending", message, "It works as before until then.")
        export = self.sources.exports.get(*name)
        for each in export.status.conditions if export else ():
            if (each.type, each.status) == ("Ready", "False") and each.reason != "Pending":
                message = f"this cluster's ServiceExport is not ready: {escaped(each.message, 512)}"
                yield failure("export", escaped(each.reason), message)
        if self.carriers.plan(name):
            yield warning("export", "WritesPending", "this cluster's slices are yet to be copied")


def _described(export: Export) -> str:
    ports = [f"{port.name} {port.number}/{port.protocol}".strip() for port in export.ports]
    return f"{export.type}, {some(ports) or 'no port'}"
