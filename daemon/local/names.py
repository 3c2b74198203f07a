"""How people see an import, whose Service has a hash for a name: in reports, Events and lists."""

from daemon.local.annotations import CARRIES, IMPORT
from daemon.local.services import LocalServices
from kube.cache.store import Name
from kube.events import Recorder
from kube.mcs import IMPORT_NAME_LABEL, ServiceImport, import_of, service_names
from kube.types import Object, ObjectMeta, OwnerReference, Service

# No Service's name can hold a dot, so a name with this ending is always an import's.
IMPORT_SUFFIX = ".clusterset"


def is_target(local: LocalServices, name: Name) -> bool:
    """Whether the Service gets endpoints, or keeps those it has until that is known."""
    refusal = local.refusal(name)
    return refusal is None or refusal.is_undecided


def distinct_name(local: LocalServices, name: Name) -> Name:
    """A target's name in reports. No two targets share one.

    An import's Service goes by the import's name, or NAME.clusterset if a target has that name.
    """
    service = local.services.get(*name)
    if not (service and (imported := import_of(service))):
        return name
    return (name[0], imported[1] + IMPORT_SUFFIX) if is_target(local, imported) else imported


def owner_for(service: Service) -> OwnerReference:
    """The object that people know this target as: its ServiceImport, or else the Service."""
    meta = service.metadata
    for each in meta.owner_references if import_of(service) else ():
        if each.kind == "ServiceImport":
            return OwnerReference(each.api_version, each.kind, each.name, each.uid, controller=True)
    return OwnerReference("v1", "Service", meta.name, meta.uid, controller=True)


def record_event(
    events: Recorder,
    service: Service,
    reason: str,
    message: str,
    *,
    peer: str = "",
    normal: bool = False,
) -> None:
    """Records a Warning, or a Normal Event, on the object that people know the target as."""
    owner = owner_for(service)
    meta = ObjectMeta(owner.name, service.metadata.namespace, uid=owner.uid)
    about = service if owner.kind == "Service" else ServiceImport(meta)
    (events.note if normal else events.warn)(about, reason, message, owner.api_version, peer)


def listed_name(obj: Object) -> str:
    """The name of a Service or a slice, with `import/NAME` in place of an import's hash."""
    meta = obj.metadata
    notes = meta.annotations
    imported = meta.labels.get(IMPORT_NAME_LABEL) or notes.get(IMPORT) or notes.get(CARRIES)
    for hashed in service_names(meta.namespace, imported) if imported else ():
        if meta.name.startswith(hashed):
            return f"import/{imported}{meta.name.removeprefix(hashed)}"
    return meta.name
