"""Decodes Cilium's JSON record, which holds all the backends of one service."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from clustermesh.gojson import NULL, fields, members, scalar
from clustermesh.records import (
    MAX_BACKENDS,
    MAX_CLUSTERS,
    MAX_PORTS,
    MAX_RECORD_BYTES,
    Backend,
    Drop,
    DropReason,
    Name,
    Port,
    Record,
    RecordError,
)
from clustermesh.validate import check_identity, clean_backends, clean_ports, escaped

_Struct = dict[str, msgspec.Raw]
_Ports = tuple[tuple[Port, ...], str]
_Zones = tuple[str, tuple[str, ...], str]

_MAX_ZONE_BYTES = 4096
_SMALL = 512
_NO_ZONE: _Zones = ("", (), "")
_text = msgspec.json.Decoder(str | None).decode
_array = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


def decode_service(cluster: str, key: Name, value: bytes, previous: Record | None = None) -> Record:
    """Raises RecordError. Backends that are unchanged since `previous` are its own objects."""
    if len(value) > MAX_RECORD_BYTES:
        raise RecordError(f"larger than {MAX_RECORD_BYTES >> 20} MiB")
    record = fields(value, "the record")
    claimed = tuple(scalar(record, name, "") for name in ("cluster", "namespace", "name"))
    check_identity(claimed, (cluster, *key))
    # Zero is allowed: Cilium 1.13 wrote no ID.
    if not 0 <= scalar(record, "clusterID", 0) <= MAX_CLUSTERS:
        raise RecordError(f"clusterID is not between 1 and {MAX_CLUSTERS}")
    if not scalar(record, "shared", False):
        return Record(key, shared=False)
    drops: list[Drop] = []
    backends = clean_backends(_claims(record, drops), previous.backends if previous else (), drops)
    return Record(key, backends, tuple(drops))


def _claims(record: _Struct, drops: list[Drop]) -> Iterator[Backend]:
    backends, hostnames, zones = (
        members(record.get(name, NULL), name, MAX_BACKENDS)
        for name in ("backends", "hostnames", "zones")
    )
    # Backends mostly repeat a few port sets and zones; each spelling is decoded once.
    last_ports = NULL
    ports: tuple[Port, ...] = ()
    port_fault = ""
    for address, raw in backends.items():
        if raw != last_ports:
            last_ports = raw
            ports, port_fault = (_small_ports if len(raw) <= _SMALL else _ports)(bytes(raw))
        if port_fault:
            drops.append(Drop(escaped(address), DropReason.INVALID_PORT, port_fault))
        hostname = _hostname(address, hostnames[address], drops) if address in hostnames else ""
        zone, for_zones, zone_fault = _NO_ZONE
        if address in zones:
            raw = zones[address]
            zone, for_zones, zone_fault = (_small_zones if len(raw) <= _SMALL else _zones)(
                bytes(raw)
            )
            if zone_fault:
                drops.append(Drop(escaped(address), DropReason.INVALID_ZONE, zone_fault))
        yield Backend(address, ports, hostname, zone, for_zones)


def _hostname(address: str, raw: msgspec.Raw, drops: list[Drop]) -> str:
    try:
        return _text(raw) or ""
    except (msgspec.DecodeError, UnicodeDecodeError):
        drops.append(
            Drop(escaped(address), DropReason.INVALID_HOSTNAME, "the hostname is not text")
        )
        return ""


def _ports(data: bytes) -> _Ports:
    claims = []
    fault = ""
    for name, raw in members(data, "a backend's ports", MAX_PORTS).items():
        try:
            if raw != NULL:
                port = fields(raw, "its value")
                protocol = scalar(port, "Protocol", "") or "TCP"
                claims.append(Port(name, scalar(port, "Port", 0), protocol))
        except RecordError as error:
            fault = fault or f"port '{escaped(name)}': {error}"
    ports, invalid = clean_ports(claims)
    return ports, fault or invalid


def _zones(data: bytes) -> _Zones:
    if len(data) > _MAX_ZONE_BYTES:
        return "", (), f"the zone entry is larger than {_MAX_ZONE_BYTES} bytes"
    try:
        entry = fields(data, "the zone entry")
        hints = [fields(hint, "a hint") for hint in _array(entry.get("forzones", NULL)) or ()]
        return scalar(entry, "zone", ""), tuple(scalar(hint, "name", "") for hint in hints), ""
    except RecordError as error:
        return "", (), str(error)
    except (msgspec.DecodeError, RecursionError):
        return "", (), "forZones is not a list of hints"


# Only small inputs are kept, or a hostile peer could fill the caches with megabytes.
_small_ports = lru_cache(maxsize=4096)(_ports)
_small_zones = lru_cache(maxsize=4096)(_zones)
