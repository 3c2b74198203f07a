"""Cilium's labels and annotations on Kubernetes objects, and what they ask for."""

from kube.types import MANAGED_BY_LABEL, Object, Service

# With any other manager, Cilium would export our imports again as this cluster's own backends.
MESH_MANAGER = "endpointslice-mesh-controller.cilium.io"
MESH_SLICES = f"{MANAGED_BY_LABEL}={MESH_MANAGER}"
OTHER_SLICES = f"{MANAGED_BY_LABEL}!={MESH_MANAGER}"
SOURCE_CLUSTER_LABEL = "multicluster.kubernetes.io/source-cluster"

GLOBAL = "service.cilium.io/global"
SHARED = "service.cilium.io/shared"
SYNC_SLICES = "service.cilium.io/global-sync-endpoint-slices"
IP_FAMILIES = "clustermesh.cilium.io/supported-ip-families"
GLOBAL_NAMESPACE = "clustermesh.cilium.io/global"

_ALIASES = {GLOBAL: "io.cilium/global-service", SHARED: "io.cilium/shared-service"}


def _flag(obj: Object, key: str, default: bool) -> bool:
    annotations = obj.metadata.annotations
    value = annotations.get(key, annotations.get(_ALIASES.get(key, key)))
    return default if value is None else value.lower() == "true"


def is_global(service: Service) -> bool:
    return _flag(service, GLOBAL, False)


def is_shared(service: Service) -> bool:
    return is_global(service) and _flag(service, SHARED, True)


def wants_slices(service: Service) -> bool:
    return _flag(service, SYNC_SLICES, service.spec.cluster_ip == "None")


def is_global_namespace(namespace: Object | None, default: bool) -> bool:
    return default if namespace is None else _flag(namespace, GLOBAL_NAMESPACE, default)


def supported_families(service: Service) -> tuple[str, ...] | None:
    """The families that replace the Service's own; None if the annotation is absent or invalid."""
    value = service.metadata.annotations.get(IP_FAMILIES)
    if value is None:
        return None
    families = tuple(dict.fromkeys(family.strip() for family in value.split(",")))
    return families if set(families) <= {"IPv4", "IPv6"} else None
