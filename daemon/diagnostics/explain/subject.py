"""Works out what a name that was given to `explain` stands for: a Service, or an import."""

from enum import Enum, auto

from daemon.imports.reasons.service import is_carrier
from daemon.local import annotations
from daemon.local.services import LocalServices
from daemon.local.targets import named_import
from daemon.runtime.findings import Finding, note
from kube.cache.store import Name
from kube.mcs import is_derived_name, service_names


class Subject(Enum):
    """An import and a Service can have the same name, and these tell them apart."""

    SERVICE = auto()  # a global Service or an alias
    IMPORT = auto()


def service_of_import(local: LocalServices, imported: Name) -> Name | None:
    """The name of the Service that holds the import's address, whoever made it."""
    names = [(imported[0], each) for each in service_names(*imported)]
    found = [n for n in names if (service := local.services.get(*n)) and not is_carrier(service)]
    return min(found, key=lambda each: each not in local.import_targets, default=None)


def usual_subject(local: LocalServices, name: Name, is_imported: bool) -> Subject:
    """What the name means if the user has not said. A Service that asks for endpoints is first."""
    if is_derived_name(name[1]):
        return Subject.IMPORT
    service = local.services.get(*name)
    asks = service and (named_import(service) or not local.refusal(name))
    return Subject.IMPORT if is_imported and not asks else Subject.SERVICE


def also_imported(name: Name) -> Finding:
    fix = f"To follow that:\n  clustermesh-sync explain {'/'.join(name)} --kind import"
    return note("import", "AlsoImported", "there is also an import of this name", fix)


def also_a_service(local: LocalServices, name: Name) -> list[Finding]:
    """A note if a global Service or an alias has the import's name."""
    service = local.services.get(*name)
    if not (service and (annotations.is_global(service) or named_import(service))):
        return []
    kind = "a global Service" if annotations.is_global(service) else "an alias"
    fix = f"To follow that:\n  clustermesh-sync explain {'/'.join(name)} --kind service"
    return [note("service", "AlsoAService", f"there is also {kind} of this name", fix)]
