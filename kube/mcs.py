"""The objects and names of the Multi-Cluster Services API."""

import base64
import hashlib
import re
from functools import lru_cache

import msgspec

from kube.types import Condition, Model, Object, ObjectMeta, Resource, SessionAffinityConfig

GROUP = "multicluster.x-k8s.io"

# On an import's Service and its slices: the name of their ServiceImport.
IMPORT_NAME_LABEL = "multicluster.kubernetes.io/service-name"
# On a slice: the cluster that its endpoints are in.
SOURCE_CLUSTER_LABEL = "multicluster.kubernetes.io/source-cluster"
# On a ServiceImport: the name of its Service.
DERIVED_SERVICE_ANNOTATION = "multicluster.kubernetes.io/derived-service"

# The types of a ServiceImport.
CLUSTERSET_IP = "ClusterSetIP"
HEADLESS = "Headless"


@lru_cache(maxsize=8192)
def derived_name(namespace: str, name: str) -> str:
    """The name under which clusters publish an export's backends. Cilium uses the same name.

    It is also the name of the import's Service, unless that is `clusterset_name`.
    """
    digest = hashlib.sha256(f"{namespace}/{name}".encode()).digest()
    return f"derived-{base64.b32hexencode(digest)[:10].decode().lower()}"


def clusterset_name(namespace: str, name: str) -> str:
    """The name of the import's Service where clustermesh-apiserver needs the derived name."""
    return derived_name(namespace, name).replace("derived-", "clusterset-")


def service_names(namespace: str, name: str) -> tuple[str, str]:
    """Both names that the import's Service can have."""
    return derived_name(namespace, name), clusterset_name(namespace, name)


def other_service_name(name: str) -> str:
    """Given one of an import's `service_names`, returns the other."""
    prefix, _, digest = name.partition("-")
    return f"{'clusterset' if prefix == 'derived' else 'derived'}-{digest}"


def is_derived_name(name: str) -> bool:
    """Whether the name is one of some import's `service_names`."""
    return re.fullmatch("(derived|clusterset)-[0-9a-v]{10}", name) is not None


def import_of(service: Object) -> tuple[str, str] | None:
    """The namespace and name of the import that this Service belongs to; None for any other."""
    meta = service.metadata
    name = meta.namespace, meta.labels.get(IMPORT_NAME_LABEL, "")
    return name if name[1] and meta.name in service_names(*name) else None


class DatedMeta(ObjectMeta, frozen=True):
    """Metadata with the creation time, which other kinds leave out to save memory."""

    creation_timestamp: str = ""


class ServiceExportSpec(Model, frozen=True):
    exported_labels: dict[str, str] = {}
    exported_annotations: dict[str, str] = {}


class ServiceExportStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ServiceExport(Object, frozen=True):
    metadata: DatedMeta
    spec: ServiceExportSpec = ServiceExportSpec()
    status: ServiceExportStatus = ServiceExportStatus()


class ImportPort(Model, frozen=True):
    port: int
    name: str = ""
    protocol: str = ""  # the schema has no default, so "TCP" must be written out
    app_protocol: str | None = None


class ServiceImportSpec(Model, frozen=True):
    type: str
    # The CRD requires it, and a factory's default is written even when it is empty.
    ports: tuple[ImportPort, ...] = msgspec.field(default_factory=lambda: ())
    ips: tuple[str, ...] = ()
    ip_families: tuple[str, ...] = ()
    session_affinity: str = ""
    session_affinity_config: SessionAffinityConfig | None = None
    internal_traffic_policy: str = ""
    traffic_distribution: str = ""


class ClusterStatus(Model, frozen=True):
    cluster: str


class ServiceImportStatus(Model, frozen=True):
    clusters: tuple[ClusterStatus, ...] = ()
    conditions: tuple[Condition, ...] = ()
    endpoint_slice_objects: str = ""  # older CRDs lack it, and the apiserver then drops it


class ServiceImport(Object, frozen=True):
    spec: ServiceImportSpec = ServiceImportSpec("", ())
    status: ServiceImportStatus = ServiceImportStatus()


_NEWER, _OLDER = f"{GROUP}/v1beta1", f"{GROUP}/v1alpha1"
SERVICE_EXPORTS = Resource(_NEWER, "serviceexports", ServiceExport, "ServiceExport", (_OLDER,))
SERVICE_IMPORTS = Resource(_NEWER, "serviceimports", ServiceImport, "ServiceImport", (_OLDER,))
