"""The objects and names of the Multi-Cluster Services API."""

import base64
import hashlib
import re

import msgspec

from kube.types import Condition, Model, Object, ObjectMeta, Resource, SessionAffinityConfig

GROUP = "multicluster.x-k8s.io"

# On a derived Service and its slices: the name of their ServiceImport.
IMPORT_NAME_LABEL = "multicluster.kubernetes.io/service-name"
# On a slice: the cluster that its endpoints are in.
SOURCE_CLUSTER_LABEL = "multicluster.kubernetes.io/source-cluster"
# On a ServiceImport: the name of its derived Service.
DERIVED_SERVICE_ANNOTATION = "multicluster.kubernetes.io/derived-service"

# The types of a ServiceImport.
CLUSTERSET_IP = "ClusterSetIP"
HEADLESS = "Headless"


def derived_name(namespace: str, name: str) -> str:
    """The name of the Service that carries an import's traffic. Cilium uses the same name."""
    digest = hashlib.sha256(f"{namespace}/{name}".encode()).digest()
    return f"derived-{base64.b32hexencode(digest)[:10].decode().lower()}"


def is_derived_name(name: str) -> bool:
    return re.fullmatch("derived-[0-9a-v]{10}", name) is not None


def import_of(service: Object) -> tuple[str, str] | None:
    """The namespace and name of a derived Service's import; None for any other Service."""
    meta = service.metadata
    name = meta.namespace, meta.labels.get(IMPORT_NAME_LABEL, "")
    return name if name[1] and meta.name == derived_name(*name) else None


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
