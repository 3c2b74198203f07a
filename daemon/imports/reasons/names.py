"""Names an import by its own name, where its Service, slices and records have a hashed one."""

from daemon.local.services import LocalServices
from daemon.local.targets import Target
from kube.cache.store import Name
from kube.mcs import service_names


def shown_target(local: LocalServices, name: Name) -> Target:
    """The target as findings describe it. Unlike `local.target`, it names Cilium's imports too."""
    target, shown = local.target(name), local.shown_name(name)
    return target if shown == name else target._replace(imported=shown)


def without_hash(text: str, imported: Name | None) -> str:
    """The text, such as an apiserver's error, with the import's name in place of its hashes."""
    if imported:
        for hashed in service_names(*imported):
            text = text.replace(hashed, imported[1])
    return text


def shown_key(key: str, imported: Name | None) -> str:
    """A peer's etcd key. That of an import's backends reads like "shop/cart (backends)"."""
    shown = without_hash(key, imported)
    return key if shown == key else f"{shown} (backends)"


def explain_command(local: LocalServices, name: Name) -> str:
    """The line of a fix that explains this Service, or the import that it belongs to."""
    shown = local.shown_name(name)
    kind = "" if shown == name else " --kind import"
    return f"\n  clustermesh-sync explain {'/'.join(shown)}{kind}"
