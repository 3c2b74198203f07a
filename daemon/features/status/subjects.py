"""Which Service each status object reports on.

The status controller's key is a Service's name, or NAME.clusterset for the import NAME. An import's
key stays the same when its Service is replaced, and when its status object is renamed.
"""

from daemon.local.names import IMPORT_SUFFIX, is_target
from daemon.local.services import LocalServices
from kube.cache.store import Name
from kube.mcs import import_of, service_names


def import_key(imported: Name) -> Name:
    return imported[0], imported[1].removesuffix(IMPORT_SUFFIX) + IMPORT_SUFFIX


def key_of(local: LocalServices, name: Name) -> Name:
    """The key of the Service of this name."""
    service = local.services.objects.get(name)
    imported = import_of(service) if service else None
    return import_key(imported) if imported else name


def subject_of(local: LocalServices, key: Name) -> Name | None:
    """The target that the key stands for; None if there is none."""
    namespace, name = key[0], key[1].removesuffix(IMPORT_SUFFIX)
    names = [key] if name == key[1] else [(namespace, n) for n in service_names(namespace, name)]
    return next((n for n in names if is_target(local, n) and key_of(local, n) == key), None)


def is_used_by_import(local: LocalServices, name: Name) -> bool:
    """Whether a status object that no Service claims is an import's, or is about to be renamed."""
    keys = {import_key(name), key_of(local, name)} - {name}
    return any(subject_of(local, key) for key in keys)
