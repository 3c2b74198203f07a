"""What this cluster exports for a ServiceExport, or why it exports nothing."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from clustermesh.formats.export_format import decode_export, decode_time, encode_export
from clustermesh.formats.export_rules import check_annotations, check_labels
from clustermesh.formats.records import CLUSTERSET_IP, HEADLESS, Export, Port, RecordError
from daemon.local.annotations import MANAGED
from kube.cache.store import name_of
from kube.mcs import IMPORT_NAME_LABEL, ServiceExport, is_derived_name
from kube.types import Service

EXPORTER_LEASE = "clustermesh-sync-exporter"

_Check = Callable[[Mapping[str, str]], None]


class Invalid(NamedTuple):
    """Why a ServiceExport exports nothing. `reason` goes into its Valid condition."""

    reason: str
    message: str
    fix: str


def local_export(
    cluster: str, export: ServiceExport, service: Service | None, namespace_is_global: bool = True
) -> Export | Invalid:
    """This cluster's export for a ServiceExport, or why it is invalid.

    The export is encoded and decoded again, so that we merge exactly what the peers merge.
    """
    namespace, name = name_of(export)
    if export.metadata.deletion_timestamp:
        fix = "let the controller that owns its finalizer finish, or remove the finalizer"
        return Invalid("Terminating", "the ServiceExport is being deleted", fix)
    if not namespace_is_global:
        fix = (
            f"mark it as global:\n  kubectl annotate --overwrite namespace {namespace} "
            "clustermesh.cilium.io/global=true"
        )
        return Invalid("NamespaceNotGlobal", f"namespace {namespace} is not global", fix)
    if service is None:
        fix = "create the Service, or give the ServiceExport the name of one"
        return Invalid("NoService", f"there is no Service {namespace}/{name}", fix)
    if service.spec.type == "ExternalName":
        message = "a Service of type ExternalName has no endpoints to export"
        return Invalid("InvalidServiceType", message, "export a Service of another type")
    if _is_derived(service):
        message = "the Service belongs to a ServiceImport, and an import is never exported again"
        fix = "delete this ServiceExport, and export the original Service where its Pods run"
        return Invalid("InvalidServiceType", message, fix)
    try:
        record = encode_export(_unchecked(cluster, export, service))
        return decode_export(cluster, (namespace, name), record)
    except RecordError as error:
        fix = "correct that in the Service or its ServiceExport"
        return Invalid("InvalidExport", f"other clusters would refuse it: {error}", fix)


def metadata_fault(export: ServiceExport) -> str:
    """Why some exported labels or annotations are invalid and left out; empty if none is."""
    labels, annotations = export.spec.exported_labels, export.spec.exported_annotations
    fault = _fault(labels, check_labels) or _fault(annotations, check_annotations)
    return fault and f"what other clusters would refuse is left out ({fault})"


def _is_derived(service: Service) -> bool:
    """Whether any implementation of Multi-Cluster Services made the Service for an import."""
    meta = service.metadata
    if MANAGED in meta.annotations or any(o.kind == "ServiceImport" for o in meta.owner_references):
        return True
    # A restore from a backup may have dropped the owner.
    looks_derived = IMPORT_NAME_LABEL in meta.labels or is_derived_name(meta.name)
    return looks_derived and not service.spec.selector


def _accepted(entries: Mapping[str, str], check: _Check) -> Mapping[str, str]:
    """The labels or annotations that peers accept.

    The CRD accepts any, and one typo must not make every peer reject the whole export.
    """
    if not _fault(entries, check):
        return entries
    valid = {key: value for key, value in entries.items() if not _fault({key: value}, check)}
    return {} if _fault(valid, check) else valid


def _fault(entries: Mapping[str, str], check: _Check) -> str:
    """The message with which `check` rejects the entries; empty if it accepts them."""
    try:
        check(entries)
    except RecordError as error:
        return str(error)
    return ""


def _unchecked(cluster: str, export: ServiceExport, service: Service) -> Export:
    spec = service.spec
    client_ip = spec.session_affinity_config and spec.session_affinity_config.client_ip
    return Export(
        cluster,
        *name_of(export),
        created=decode_time(export.metadata.creation_timestamp),
        type=HEADLESS if spec.cluster_ip == "None" else CLUSTERSET_IP,
        ports=tuple(Port(p.name, p.port, p.protocol, p.app_protocol or "") for p in spec.ports),
        session_affinity=spec.session_affinity,
        affinity_timeout=(client_ip.timeout_seconds or 0) if client_ip else 0,
        internal_traffic_policy=spec.internal_traffic_policy,
        traffic_distribution=spec.traffic_distribution,
        ip_families=spec.ip_families,
        labels=_accepted(export.spec.exported_labels, check_labels),
        annotations=_accepted(export.spec.exported_annotations, check_annotations),
    )
