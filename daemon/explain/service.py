"""Whether the local Service exists and asks for remote slices."""

from collections.abc import Iterator
from difflib import get_close_matches

from daemon import annotations
from daemon.core import Core
from daemon.explain.steps import Level, Step, passed
from daemon.sync.decision import Reason
from kube.reconciler import address_types
from kube.store import Name


def service_steps(core: Core, name: Name) -> Iterator[Step]:
    reason = core.local.refusal(name)
    service = core.local.services.get(*name)
    if service and reason is not Reason.EXTERNAL_NAME:
        headless = service.spec.cluster_ip == "None"
        kind = "headless" if headless else f"cluster IP {service.spec.cluster_ip}"
        yield passed("service", f"exists: {kind}, {' and '.join(address_types(service))}")
    if reason:
        yield refusal_step(core, name, reason)
        return
    yield passed("opt-in", "it is global, and slice sync is on")
    namespace = core.local.namespaces.get("", name[0])
    for kind, obj in (("Namespace", namespace), ("Service", service)):
        if obj and obj.metadata.deletion_timestamp:
            detail = f"the {kind} is being deleted, so no slice can be created"
            fix = "Let the deletion finish (see its finalizers), then create it again."
            yield Step("service", Level.ERROR, f"{kind}Terminating", detail, fix)


def refusal_step(core: Core, name: Name, reason: Reason) -> Step:
    namespace, service_name = name
    service = core.local.services.get(*name)
    if service is None:
        detail = f"there is no Service {service_name} in namespace {namespace} here"
        fix = (
            "Services are never created for you. Create one of the same namespace and name:\n"
            f"  kubectl -n {namespace} create service clusterip {service_name} --clusterip=None\n"
            + _annotate(name, [annotations.GLOBAL])
        )
        return Step("service", Level.ERROR, reason, detail, fix)
    if reason is Reason.EXTERNAL_NAME:
        detail = "it is of type ExternalName, which has no endpoints"
        fix = "Replace it with a ClusterIP or headless Service."
        return Step("service", Level.ERROR, reason, detail, fix)
    if reason is Reason.NAMESPACE_NOT_GLOBAL:
        fix = (
            f"Mark the Namespace as global:\n  kubectl annotate namespace {namespace} "
            f"{annotations.GLOBAL_NAMESPACE}=true --overwrite"
        )
        return Step("opt-in", Level.ERROR, reason, f"namespace {namespace} is not global", fix)
    # One command for all that the Service lacks, so that the fix does not lead to the next error.
    keys = [] if annotations.is_global(service) else [annotations.GLOBAL]
    keys += [] if annotations.wants_slices(service) else [annotations.SYNC_SLICES]
    if reason is Reason.NOT_GLOBAL:
        detail = "the Service is not marked as global"
    elif annotations.SYNC_SLICES in service.metadata.annotations:
        detail = f"the Service is global, but {annotations.SYNC_SLICES} is not true"
    else:
        detail = "the Service is global, but only a headless one gets slices without asking"
    fix = f"Annotate the Service:\n{_annotate(name, keys)}"
    return Step("opt-in", Level.ERROR, reason, detail, fix)


def lookalike(core: Core, name: Name) -> Name | None:
    """The Service that someone who typed this unknown name may have meant."""
    neighbours = [service.metadata.name for service in core.local.services.group(name[0])]
    if close := get_close_matches(name[1], neighbours[:1000], n=1, cutoff=0.75):
        return name[0], close[0]
    return next((other for other in core.local.services.objects if other[1] == name[1]), None)


def _annotate(name: Name, keys: list[str]) -> str:
    values = " ".join(f"{key}=true" for key in keys)
    return f"  kubectl -n {name[0]} annotate service {name[1]} {values} --overwrite"
