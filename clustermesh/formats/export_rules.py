"""The rules that an export must meet, so that no object made from it can be invalid."""

from collections.abc import Collection, Mapping

from clustermesh.formats.records import CLUSTERSET_IP, HEADLESS, MAX_PORTS, Export, RecordError
from clustermesh.formats.validate import clean_ports, escaped, is_label_key, is_label_value

MAX_LABELS = 256
MAX_ANNOTATIONS = 256

# Half of what the apiserver allows an object, which leaves room for the importing cluster's own.
_MAX_ANNOTATION_BYTES = 128 * 1024
_MAX_AFFINITY_TIMEOUT = 86_400
_DISTRIBUTIONS = ("", "PreferClose", "PreferSameZone", "PreferSameNode")
_SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
_TOPOLOGY = ("service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints")


def check_export(export: Export) -> None:
    """Raises RecordError unless the apiserver would accept a Service made from the export."""
    _check_choice("type", export.type, (CLUSTERSET_IP, HEADLESS))
    _check_choice("sessionAffinity", export.session_affinity, ("None", "ClientIP"))
    _check_choice("internalTrafficPolicy", export.internal_traffic_policy, ("", "Cluster", "Local"))
    _check_choice("trafficDistribution", export.traffic_distribution, _DISTRIBUTIONS)
    for family in export.ip_families:
        _check_choice("ipFamilies", family, ("IPv4", "IPv6"))
    if len(set(export.ip_families)) < len(export.ip_families):
        raise RecordError("ipFamilies: a family is listed twice")
    timeout = export.affinity_timeout
    if export.session_affinity == "ClientIP" and not 0 < timeout <= _MAX_AFFINITY_TIMEOUT:
        raise RecordError(f"timeoutSeconds is not between 1 and {_MAX_AFFINITY_TIMEOUT}")
    _check_ports(export)
    check_labels(export.labels)
    check_annotations(export.annotations)


def _check_choice(field: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        known = ", ".join(filter(None, choices))
        raise RecordError(f"{field}: '{escaped(value)}' is not one of {known}")


def _check_ports(export: Export) -> None:
    ports = export.ports
    if len(ports) > MAX_PORTS:
        raise RecordError(f"ports: more than {MAX_PORTS:,} entries")
    if not ports and export.type != HEADLESS:
        raise RecordError("ports: only a headless service may have none")
    for port in ports:
        if port.app_protocol and not is_label_key(port.app_protocol):
            problem = f"appProtocol '{escaped(port.app_protocol)}' is invalid"
            raise RecordError(f"port '{escaped(port.name)}': {problem}")
    if fault := clean_ports(ports)[1]:
        raise RecordError(fault)
    if len(ports) > 1 and not all(port.name for port in ports):
        raise RecordError("ports: if there are several, each needs a name")
    if len({(port.protocol, port.number) for port in ports}) < len(ports):
        raise RecordError("ports: two have the same protocol and number")


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise RecordError(f"labels: more than {MAX_LABELS} entries")
    for key, value in labels.items():
        if not is_label_key(key):
            raise RecordError(f"labels: '{escaped(key)}' is not a valid key")
        if value and not is_label_value(value):
            raise RecordError(f"label {key}: '{escaped(value)}' is not a valid label value")


def check_annotations(annotations: Mapping[str, str]) -> None:
    if len(annotations) > MAX_ANNOTATIONS:
        raise RecordError(f"annotations: more than {MAX_ANNOTATIONS} entries")
    for key in annotations:
        if not (key.isascii() and is_label_key(key.lower())):
            raise RecordError(f"annotations: '{escaped(key)}' is not a valid key")
    if sum(len(k) + len(v.encode()) for k, v in annotations.items()) > _MAX_ANNOTATION_BYTES:
        raise RecordError(f"annotations: larger than {_MAX_ANNOTATION_BYTES >> 10} KiB in all")
    # These are the only annotations of a Service whose values the apiserver validates.
    if _SOURCE_RANGES in annotations:
        raise RecordError(f"annotations: only a LoadBalancer may have {_SOURCE_RANGES}")
    if len({annotations[key] for key in _TOPOLOGY if key in annotations}) > 1:
        raise RecordError(f"annotations: {' and '.join(_TOPOLOGY)} differ")
