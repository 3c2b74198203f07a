"""Cilium's labels and annotations on Kubernetes objects, a few of ours, and what they ask for."""

from kube.types import MANAGED_BY_LABEL, Object, Service

# The manager of a global Service's slices. With any other, Cilium would export the endpoints again
# as this cluster's own.
MESH_MANAGER = "endpointslice-mesh-controller.cilium.io"
# The manager of an import's slices. Cilium's agent ignores those of the mesh manager.
IMPORT_MANAGER = "endpointslice-import.clustermesh-sync.dev"
# On the second copy of an import's slice, which Envoy Gateway and Istio make necessary.
TWIN_LABEL = "clustermesh-sync.dev/twin"

# Label selectors for slices.
MESH_SLICES = f"{MANAGED_BY_LABEL}={MESH_MANAGER}"
OUR_SLICES = f"{MANAGED_BY_LABEL} in ({MESH_MANAGER},{IMPORT_MANAGER})"
TARGET_SLICES = f"{OUR_SLICES},!{TWIN_LABEL}"
OTHER_SLICES = f"{MANAGED_BY_LABEL} notin ({MESH_MANAGER},{IMPORT_MANAGER})"

GLOBAL = "service.cilium.io/global"
SHARED = "service.cilium.io/shared"
SYNC_SLICES = "service.cilium.io/global-sync-endpoint-slices"
IP_FAMILIES = "clustermesh.cilium.io/supported-ip-families"
AFFINITY = "service.cilium.io/affinity"
GLOBAL_NAMESPACE = "clustermesh.cilium.io/global"

# Marks the objects that we write for an import. It is an annotation, because a Service's labels
# are copied to its slices and its record.
MANAGED = "clustermesh-sync.dev/managed"
# On a Service: the import whose endpoints it gets. On a slice: the import that it was made from.
IMPORT = "clustermesh-sync.dev/import"
# On a slice of an import or an alias: its endpoints are this cluster's own.
LOCAL = "clustermesh-sync.dev/local"
# On a slice: its cluster is a Peer object, and not a file in the config directory.
FROM_PEER = "clustermesh-sync.dev/from-peer-object"
# On the Service that carries an export's endpoints to clustermesh-apiserver: the export's name.
CARRIES = "clustermesh-sync.dev/carries"

ALIASES = {
    GLOBAL: "io.cilium/global-service",
    SHARED: "io.cilium/shared-service",
    AFFINITY: "io.cilium/service-affinity",
}
_FAMILIES = {"ipv4": "IPv4", "ipv6": "IPv6"}


def value_of(obj: Object, key: str) -> str | None:
    """An annotation's value, under its name or else under Cilium's older alias for it."""
    annotations = obj.metadata.annotations
    return annotations.get(key, annotations.get(ALIASES.get(key, key)))


def parse_flag(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise ValueError('it is neither "true" nor "false"')
    return word == "true"


def parse_families(text: str) -> tuple[str, ...]:
    words = dict.fromkeys(word.strip() for word in text.lower().split(","))
    if not words.keys() <= _FAMILIES.keys():
        raise ValueError('it is not "IPv4", "IPv6" or both with a comma')
    return tuple(_FAMILIES[word] for word in words)


def _flag(obj: Object, key: str, default: bool) -> bool:
    """A boolean annotation. Any value but "true" counts as false, as it does for Cilium."""
    value = value_of(obj, key)
    return default if value is None else value.strip().lower() == "true"


def is_global(service: Service) -> bool:
    return _flag(service, GLOBAL, False)


def is_shared(service: Service) -> bool:
    return is_global(service) and _flag(service, SHARED, True)


def wants_slices(service: Service) -> bool:
    """Whether slice sync is on for the Service. By default it is on only for a headless one."""
    return _flag(service, SYNC_SLICES, service.spec.cluster_ip == "None")


def is_global_namespace(namespace: Object | None, default: bool) -> bool:
    return default if namespace is None else _flag(namespace, GLOBAL_NAMESPACE, default)


def supported_families(service: Service) -> tuple[str, ...] | None:
    """The families that replace the Service's own; None if the annotation is absent or invalid."""
    try:
        return parse_families(service.metadata.annotations[IP_FAMILIES])
    except (KeyError, ValueError):
        return None
