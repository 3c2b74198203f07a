"""Decodes and encodes Cilium's export record, which describes a Service and has no backends."""

from datetime import UTC, datetime

import msgspec

from clustermesh.formats.export_rules import MAX_ANNOTATIONS, MAX_LABELS, check_export
from clustermesh.formats.gojson import NULL, fields, items, members, scalar, text
from clustermesh.formats.records import MAX_PORTS, Export, Name, Port, RecordError
from clustermesh.formats.validate import check_identity, escaped

__all__ = ["Export", "decode_export", "decode_time", "encode_export"]

_MAX_BYTES = 1024 * 1024
_DEFAULT_AFFINITY_TIMEOUT = 10_800
_MAX_FIELDS = 100
_Struct = dict[str, msgspec.Raw]


def decode_export(cluster: str, key: Name, value: bytes) -> Export:
    """Decodes and validates a record. Raises RecordError."""
    if len(value) > _MAX_BYTES:
        raise RecordError(f"larger than {_MAX_BYTES >> 20} MiB")
    written = members(value, "the record", _MAX_FIELDS)
    record = {name.lower(): raw for name, raw in written.items()}
    claimed = tuple(scalar(record, name, "") for name in ("cluster", "namespace", "name"))
    check_identity(claimed, (cluster, *key))
    affinity = scalar(record, "sessionAffinity", "")
    families = items(record.get("ipfamilies", NULL), "ipFamilies", 2)
    export = Export(
        cluster,
        *key,
        created=decode_time(scalar(record, "exportCreationTimestamp", "")),
        type=scalar(record, "type", ""),
        ports=tuple(map(_port, items(record.get("ports", NULL), "ports", MAX_PORTS))),
        session_affinity=affinity,
        affinity_timeout=_affinity_timeout(record) if affinity == "ClientIP" else 0,
        internal_traffic_policy=scalar(record, "internalTrafficPolicy", ""),
        traffic_distribution=scalar(record, "trafficDistribution", ""),
        ip_families=tuple(text(family, "ipFamilies") for family in families),
        labels=_text_map(written, "labels", MAX_LABELS),
        annotations=_text_map(written, "annotations", MAX_ANNOTATIONS),
    )
    check_export(export)
    return export


def decode_time(written: str) -> datetime:
    """Parses an export's creation time into UTC and whole seconds. Raises RecordError."""
    try:
        time = msgspec.convert(written, datetime)
        # The oldest export wins, and Go writes the year 1 for a time that was never set.
        if time.tzinfo and time.year > 1:
            return time.astimezone(UTC).replace(microsecond=0)
    except (msgspec.ValidationError, OverflowError):
        pass
    raise RecordError(f"exportCreationTimestamp: '{escaped(written)}' is not an RFC 3339 time")


def _port(raw: msgspec.Raw) -> Port:
    port = fields(raw, "a port")
    name, protocol = scalar(port, "name", ""), scalar(port, "protocol", "") or "TCP"
    return Port(name, scalar(port, "port", 0), protocol, scalar(port, "appProtocol", ""))


def _affinity_timeout(record: _Struct) -> int:
    config = fields(record.get("sessionaffinityconfig", NULL), "sessionAffinityConfig")
    client_ip = fields(config.get("clientip", NULL), "clientIP")
    return scalar(client_ip, "timeoutSeconds", _DEFAULT_AFFINITY_TIMEOUT)


def _text_map(written: _Struct, name: str, limit: int) -> dict[str, str]:
    """The labels or annotations. Cilium 1.18 capitalises the field; later versions write both."""
    for spelling in (name, name.capitalize()):
        if found := members(written.get(spelling, NULL), name, limit):
            return {key: text(raw, name) for key, raw in found.items()}
    return {}


def encode_export(export: Export) -> bytes:
    """Encodes an export as Cilium's JSON record, with the fields in Cilium's order."""
    labels, annotations = (dict(sorted(m.items())) for m in (export.labels, export.annotations))
    timeout = export.affinity_timeout
    record = {
        "cluster": export.cluster,
        "name": export.name,
        "namespace": export.namespace,
        "annotations": annotations,
        "labels": labels,
        "Labels": labels,
        "Annotations": annotations,
        "exportCreationTimestamp": export.created,
        "ports": list(map(_encoded_port, export.ports)),
        "type": export.type,
        "sessionAffinity": export.session_affinity,
        "sessionAffinityConfig": timeout and {"clientIP": {"timeoutSeconds": timeout}},
        "ipFamilies": export.ip_families,
        "internalTrafficPolicy": export.internal_traffic_policy,
        "trafficDistribution": export.traffic_distribution,
    }
    return msgspec.json.encode({k: value for k, value in record.items() if value or k == "ports"})


def _encoded_port(port: Port) -> dict[str, object]:
    written = {
        "name": port.name,
        "protocol": port.protocol,
        "appProtocol": port.app_protocol,
        "port": port.number,
    }
    return {name: value for name, value in written.items() if value}
