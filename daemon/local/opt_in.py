"""Whether a local Service asks for remote backends."""

from enum import StrEnum

from daemon.local import annotations
from kube.types import Service


class Refusal(StrEnum):
    """Why a Service gets no remote backends."""

    NO_SERVICE = "NoLocalService"
    EXTERNAL_NAME = "ExternalNameService"
    NOT_GLOBAL = "ServiceNotGlobal"
    SYNC_OFF = "SliceSyncOff"
    NAMESPACE_NOT_GLOBAL = "NamespaceNotGlobal"
    NO_IMPORT = "NoSuchImport"
    NAMESPACE_UNKNOWN = "NamespaceNotSeen"
    IMPORT_UNKNOWN = "ImportNotSeen"

    @property
    def is_undecided(self) -> bool:
        """Whether this is a reason to add nothing, but not to remove anything."""
        return self in (Refusal.NAMESPACE_UNKNOWN, Refusal.IMPORT_UNKNOWN)


def opt_in(
    service: Service | None, namespace_is_global: bool | None, *, of_import: bool = False
) -> Refusal | None:
    """Why the Service gets no remote backends; None if it does.

    Cilium's rules apply, except that a Service `of_import` needs none of Cilium's annotations.
    `namespace_is_global` is None for a Namespace that its watch has yet to report.
    """
    if service is None:
        return Refusal.NO_SERVICE
    if service.spec.type == "ExternalName":
        return Refusal.EXTERNAL_NAME
    if not (of_import or annotations.is_global(service)):
        return Refusal.NOT_GLOBAL
    if not (of_import or annotations.wants_slices(service)):
        return Refusal.SYNC_OFF
    if namespace_is_global is None:
        return Refusal.NAMESPACE_UNKNOWN
    return None if namespace_is_global else Refusal.NAMESPACE_NOT_GLOBAL
