"""Decodes Cilium's JSON record, which holds all the backends of one service."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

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
from clustermesh.validate import (
    MAX_HINTS_READ,
    check_identity,
    clean_backends,
    clean_ports,
    escaped,
)

T = TypeVar("T")
_Struct = dict[str, msgspec.Raw]
_Ports = tuple[tuple[Port, ...], str]
_Zones = tuple[str, tuple[str, ...], str]

_MAX_ZONE_BYTES = 4096
# More than etcd's default limit on a value, but little enough to decode in about a second.
_MAX_DISTINCT_BYTES = 2 * 1024 * 1024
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


class _Spellings(dict[bytes, T]):
    """Backends mostly repeat a few port sets and zones, so each spelling is decoded once."""

    def __init__(self, what: str, decode: Callable[[bytes], T]) -> None:
        self._what = what
        self._decode = decode
        self._bytes = 0

    def __missing__(self, data: bytes) -> T:
        self._bytes += len(data)
        if self._bytes > _MAX_DISTINCT_BYTES:
            raise RecordError(
                f"{self._what}: over {_MAX_DISTINCT_BYTES >> 20} MiB of distinct ones"
            )
        # Only small ones outlive the record, or a hostile peer could fill the cache with megabytes.
        self[data] = _remembered(self._decode, data) if len(data) <= _SMALL else self._decode(data)
        return self[data]


@lru_cache(maxsize=4096)
def _remembered(decode: Callable[[bytes], Any], data: bytes) -> Any:
    return decode(data)


def _claims(record: _Struct, drops: list[Drop]) -> Iterator[Backend]:
    backends, hostnames, zones = (
        members(record.get(name, NULL), name, MAX_BACKENDS)
        for name in ("backends", "hostnames", "zones")
    )
    port_sets, zone_entries = _Spellings("ports", _ports), _Spellings("zones", _zones)
    last_ports = NULL
    ports: tuple[Port, ...] = ()
    port_fault = ""
    for address, raw in backends.items():
        if raw != last_ports:
            last_ports = raw
            ports, port_fault = port_sets[bytes(raw)]
        if port_fault:
            drops.append(Drop(escaped(address), DropReason.INVALID_PORT, port_fault))
        hostname = _hostname(address, hostnames[address], drops) if address in hostnames else ""
        zone, for_zones, zone_fault = _NO_ZONE
        if address in zones:
            zone, for_zones, zone_fault = zone_entries[bytes(zones[address])]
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
        listed = _array(entry.get("forzones", NULL)) or []
        hints = [fields(hint, "a hint") for hint in listed[:MAX_HINTS_READ]]
        return scalar(entry, "zone", ""), tuple(scalar(hint, "name", "") for hint in hints), ""
    except RecordError as error:
        return "", (), str(error)
    except (msgspec.DecodeError, RecursionError):
        return "", (), "forZones is not a list of hints"
