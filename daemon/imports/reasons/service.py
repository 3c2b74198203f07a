"""Findings about the local Service: whether it exists, and has opted in to remote slices."""

import json
from collections.abc import Iterator
from difflib import get_close_matches

from clustermesh.formats.validate import escaped
from daemon.imports.reasons.names import explain_command
from daemon.local import annotations
from daemon.local.opt_in import Refusal
from daemon.local.services import LocalServices
from daemon.local.slices import with_families
from daemon.local.targets import Kind, named_import
from daemon.runtime.findings import (
    Finding,
    failure,
    ok,
    warning,
)
from kube.cache.store import Name, name_of
from kube.mcs import is_derived_name
from kube.reconciler import address_types
from kube.types import Service


def service_findings(local: LocalServices, name: Name) -> Iterator[Finding]:
    """Yields findings on whether the Service exists, has opted in, and is being deleted."""
    reason = local.refusal(name)
    service = local.services.get(*name)
    if service and reason is not Refusal.EXTERNAL_NAME:
        headless = service.spec.cluster_ip == "None"
        kind = "headless" if headless else f"cluster IP {service.spec.cluster_ip}"
        # An import's Service may have more families than its exports.
        shown = service if local.shown_name(name) == name else with_families(service)
        families = " and ".join(address_types(shown))
        yield ok("service", f"exists: {kind}, {families}")
    if reason:
        yield refusal_finding(local, name, reason)
        return
    if (target := local.target(name)).imported is None:
        yield ok("opt-in", "it is global, and slice sync is on")
    elif target.kind is Kind.ALIAS:
        yield ok("opt-in", f"it gets the endpoints of the import {target.imported[1]}")
    namespace = local.namespaces.get("", name[0])
    for kind, obj in (("Namespace", namespace), ("Service", service)):
        if obj and obj.metadata.deletion_timestamp:
            message = f"the {kind} is being deleted, so no slice can be created"
            fix = "Let the deletion finish (see its finalizers), then create it again."
            yield failure("service", f"{kind}Terminating", message, fix)


def refusal_finding(local: LocalServices, name: Name, reason: Refusal) -> Finding:
    """Why the Service gets no remote backends, with the command that changes that."""
    namespace, service_name = name
    service = local.services.get(*name)
    imported = local.shown_name(name)
    if imported != name and (service is None or is_carrier(service)):
        message = f"the import {imported[1]} has no Service here"
        fix = f"The exports' steps say why:{explain_command(local, name)}"
        return failure("service", Refusal.NO_SERVICE, message, fix)
    if service is None:
        message = f"there is no Service {service_name} in namespace {namespace} here"
        fix = (
            "Services are never created for you. Create one of the same namespace and name:\n"
            f"  kubectl -n {namespace} create service clusterip {service_name} --clusterip=None\n"
            + _annotate(name, [annotations.GLOBAL])
        )
        if is_derived_name(service_name):
            fix = (
                "Such a Service is made for a ServiceImport, never by hand. Use the exported name "
                f"instead, which this lists:\n  kubectl -n {namespace} get serviceimports"
            )
        return failure("service", reason, message, fix)
    if reason is Refusal.EXTERNAL_NAME:
        message = "it is of type ExternalName, which has no endpoints"
        fix = "Replace it with a ClusterIP or headless Service."
        return failure("service", reason, message, fix)
    if reason is Refusal.NAMESPACE_UNKNOWN:
        message = f"the daemon has not seen namespace {namespace} yet, so no slice is changed"
        fix = (
            f"Ask again in a moment. If this lasts, check it:\n  kubectl get namespace {namespace}"
        )
        return warning("opt-in", reason, message, fix)
    if reason in (Refusal.NO_IMPORT, Refusal.IMPORT_UNKNOWN):
        return _import_finding(local, service, reason)
    if reason is Refusal.NAMESPACE_NOT_GLOBAL:
        return namespace_finding(namespace)
    if reason is Refusal.NOT_GLOBAL and (typed := _misspelt_import(service)):
        message = f"{escaped(typed)} is not an annotation that we know, so it is ignored"
        return failure("opt-in", reason, message, f"Rename it to {annotations.IMPORT}.")
    # One command for all that the Service lacks, so that the fix does not lead to the next error.
    keys = [] if annotations.is_global(service) else [annotations.GLOBAL]
    keys += [] if annotations.wants_slices(service) else [annotations.SYNC_SLICES]
    if reason is Refusal.NOT_GLOBAL:
        message = "the Service is not marked as global"
    elif annotations.SYNC_SLICES in service.metadata.annotations:
        message = f"the Service is global, but {annotations.SYNC_SLICES} is not true"
    else:
        message = "the Service is global, but only a headless one gets slices without asking"
    fix = f"Annotate the Service:\n{_annotate(name, keys)}"
    if reason is Refusal.SYNC_OFF and imported != name:
        fix = _ask_in_export(imported)
    return failure("opt-in", reason, message, fix)


def alias_findings(local: LocalServices, service: Service) -> Iterator[Finding]:
    """Why a Service that names an import does not get its endpoints."""
    name, named = name_of(service), named_import(service)
    if (reason := local.refusal(name)) is Refusal.NO_IMPORT:
        yield _import_finding(local, service, reason)
    elif named and local.target(name).imported is None:
        message = (
            f"{annotations.IMPORT} is ignored, because the Service is also one of Cilium's global "
            "Services, and Cilium would export the import's endpoints as this cluster's own"
        )
        keys = (annotations.GLOBAL, annotations.ALIASES[annotations.GLOBAL])
        removals = " ".join(f"{key}-" for key in keys if key in service.metadata.annotations)
        fix = (
            f"Remove one of the two:\n  kubectl -n {name[0]} annotate service {name[1]} {removals}"
        )
        yield warning("annotations", "ImportOnGlobalService", message, fix)


def _misspelt_import(service: Service) -> str | None:
    keys = {key.lower(): key for key in service.metadata.annotations if key != annotations.IMPORT}
    return next((keys[key] for key in get_close_matches(annotations.IMPORT, keys, 1, 0.95)), None)


def is_carrier(service: Service) -> bool:
    """Whether the Service only carries an export's endpoints to clustermesh-apiserver."""
    return annotations.CARRIES in service.metadata.annotations


def _import_finding(local: LocalServices, service: Service, reason: Refusal) -> Finding:
    namespace, named = service.metadata.namespace, escaped(named_import(service))
    listing = f"\n  kubectl -n {namespace} get serviceimports"
    if reason is Refusal.IMPORT_UNKNOWN:
        message = f'the daemon cannot read the import "{named}" yet, so no slice is changed'
        return warning("opt-in", reason, message, f"If this lasts, check it:{listing}")
    message = f'{annotations.IMPORT} names "{named}", but namespace {namespace} has no such import'
    fix = f"Export a Service of that name, or name one of this namespace's imports:{listing}"
    if "/" in named or "." in named:
        fix = f"Give the import's name alone. It must be one of this namespace's:{listing}"
    if local.imports is None:
        message = f"{annotations.IMPORT} needs Multi-Cluster Services, which are off"
        fix = "Set the chart's mcs.enabled=true, or pass --clustermesh-enable-mcs-api."
    return failure("opt-in", reason, message, fix)


def namespace_finding(namespace: str) -> Finding:
    fix = (
        f"Mark the Namespace as global:\n  kubectl annotate namespace {namespace} "
        f"{annotations.GLOBAL_NAMESPACE}=true --overwrite"
    )
    return failure(
        "opt-in", Refusal.NAMESPACE_NOT_GLOBAL, f"namespace {namespace} is not global", fix
    )


def _ask_in_export(name: Name) -> str:
    """The fix for an import's Service, on which Cilium's operator would undo an annotation."""
    patch = {"spec": {"exportedAnnotations": {annotations.SYNC_SLICES: "true"}}}
    return (
        "It belongs to a ServiceImport. Turn on slice sync in each cluster that exports it:\n"
        f"  kubectl -n {name[0]} patch serviceexport {name[1]} --type=merge "
        f"-p '{json.dumps(patch, separators=(',', ':'))}'"
    )


def _annotate(name: Name, keys: list[str]) -> str:
    values = " ".join(f"{key}=true" for key in keys)
    return f"  kubectl -n {name[0]} annotate service {name[1]} {values} --overwrite"
