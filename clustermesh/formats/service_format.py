"""Decodes Cilium's JSON record, which holds all the backends of one service."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import compress, repeat
from operator import itemgetter, ne
from typing import Any, TypeVar

import msgspec

from clustermesh.formats.gojson import NULL, fields, members, scalar
from clustermesh.formats.records import (
    MAX_BACKENDS,
    MAX_CLUSTERS,
    MAX_PORTS,
    MAX_RECORD_BYTES,
    Backend,
    Drop,
    DropReason,
    Name,
    Original,
    Port,
    Record,
    RecordError,
)
from clustermesh.formats.steps import Steps
from clustermesh.formats.validate import (
    MAX_HINTS_READ,
    check_identity,
    clean_backends,
    clean_ports,
    escaped,
)

T = TypeVar("T")
_Struct = dict[str, msgspec.Raw]
_Zones = tuple[str, tuple[str, ...]]  # a zone, and the zones of its hints

_MAX_ZONE_BYTES = 4096
# More than etcd's default limit on a value, but little enough to decode in about a second.
_MAX_DISTINCT_BYTES = 2 * 1024 * 1024
_SMALL = 512
_LARGE = 200  # backends
_NO_ZONE: _Zones = ("", ())
_text = msgspec.json.Decoder(str | None).decode
_array = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


def service_steps(cluster: str, key: Name, value: bytes, previous: Record | None) -> Steps[Record]:
    """Decodes a record, reusing the unchanged backends of `previous`. Raises RecordError."""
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
    entries: tuple[_Struct, ...] = ()
    for name in ("backends", "hostnames", "zones"):
        yield
        entries += (members(record.get(name, NULL), name, MAX_BACKENDS),)
    yield
    # Only large records are decoded incrementally. One above _MAX_DISTINCT_BYTES is not, since
    # decoding only its changes would miss that it breaks that limit.
    keep = len(entries[0]) >= _LARGE and len(value) <= _MAX_DISTINCT_BYTES
    original = previous.original if keep and previous else None
    if original and (new := (yield from _decode_changes(original, entries))):
        return Record(key, tuple(new.backends.values()), original=new)
    drops: list[Drop] = []
    known = previous.backends if previous else ()
    backends = yield from clean_backends(
        (yield from _unchecked_backends(entries, drops)), known, drops
    )
    if keep and not drops and (decoded := _by_address(entries[0], backends)):
        return Record(key, backends, original=Original(entries, decoded))
    return Record(key, backends, tuple(drops))


def _decode_changes(old: Original, entries: tuple[_Struct, ...]) -> Steps[Original | None]:
    """Decodes only the backends that changed. None if the whole record must be decoded instead.

    That is so when a changed backend is invalid, or its address is not in canonical form.
    """
    changed: list[str] = []
    for before, after in zip(old.entries, entries, strict=True):
        # After the pops, `gone` has only the removed keys. `map` keeps this long loop in C.
        gone = before.copy()
        changed += compress(after, map(ne, after.values(), map(gone.pop, after, repeat(None))))
        changed += gone
        yield
    part = {address: entries[0][address] for address in changed if address in entries[0]}
    backends = old.backends.copy()
    for address in set(changed).difference(part):
        backends.pop(address, None)
    drops: list[Drop] = []
    known = filter(None, map(backends.get, part))
    claims = yield from _unchecked_backends((part, *entries[1:]), drops)
    fresh = _by_address(part, (yield from clean_backends(claims, known, drops)))
    if drops or fresh is None:
        return None
    backends.update(fresh)
    return Original(entries, backends)


def _by_address(written: _Struct, backends: Iterable[Backend]) -> dict[str, Backend] | None:
    """The backends by address. None unless each address was written in its canonical form."""
    found = {backend.address: backend for backend in backends}
    return found if found.keys() == written.keys() else None


def _unchecked_backends(entries: tuple[_Struct, ...], drops: list[Drop]) -> Steps[list[Backend]]:
    backends, hostnames, zones = entries
    port_sets = _DecodedValues("ports", _ports, DropReason.INVALID_PORT)
    ports = yield from port_sets.column(backends, list(backends.values()), drops)
    if not (hostnames or zones):
        return list(map(Backend, backends, ports))
    names = yield from _hostnames(backends, hostnames, drops)
    zone_sets = _DecodedValues("zones", _zones, DropReason.INVALID_ZONE)
    written = list(map(zones.get, backends, repeat(NULL)))
    places = yield from zone_sets.column(backends, written, drops)
    zone, for_zones = map(itemgetter(0), places), map(itemgetter(1), places)
    return list(map(Backend, backends, ports, names, zone, for_zones))


class _DecodedValues(dict[bytes, T]):
    """Decodes each distinct JSON value once, since backends repeat a few port sets and zones."""

    def __init__(
        self, what: str, decode: Callable[[bytes], tuple[T, str]], reason: DropReason
    ) -> None:
        self._what = what
        self._decode = decode
        self._reason = reason
        self._faults: dict[bytes, str] = {}
        self._bytes = 0

    def column(
        self, addresses: Iterable[str], raws: list[msgspec.Raw], drops: list[Drop]
    ) -> Steps[list[T]]:
        """The decoded value for each address. Invalid ones are added to `drops`."""
        if raws and raws.count(raws[0]) == len(raws):
            values = [self._decode_once(bytes(raws[0]))] * len(raws)
        else:
            spellings = list(map(bytes, raws))
            for spelling in dict.fromkeys(spellings):
                self._decode_once(spelling)
                yield
            values = list(map(self.__getitem__, spellings))
        if self._faults:
            for address, raw in zip(addresses, raws, strict=True):
                if fault := self._faults.get(bytes(raw)):
                    drops.append(Drop(escaped(address), self._reason, fault))
                    yield
        return values

    def _decode_once(self, data: bytes) -> T:
        self._bytes += len(data)
        if self._bytes > _MAX_DISTINCT_BYTES:
            raise RecordError(
                f"{self._what}: over {_MAX_DISTINCT_BYTES >> 20} MiB of distinct ones"
            )
        # Only small values are cached across records, or a peer could fill the cache with junk.
        small = len(data) <= _SMALL
        self[data], fault = _decode_cached(self._decode, data) if small else self._decode(data)
        if fault:
            self._faults[data] = fault
        return self[data]


@lru_cache(maxsize=4096)
def _decode_cached(decode: Callable[[bytes], Any], data: bytes) -> Any:
    return decode(data)


def _hostnames(addresses: Collection[str], entries: _Struct, drops: list[Drop]) -> Steps[list[str]]:
    raws = list(map(entries.get, addresses, repeat(NULL)))
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return [name or "" for name in map(_text, raws)]
    names = []
    for address, raw in zip(addresses, raws, strict=True):
        try:
            names.append(_text(raw) or "")
        except (msgspec.DecodeError, UnicodeDecodeError):
            names.append("")
            detail = "the hostname is not text"
            drops.append(Drop(escaped(address), DropReason.INVALID_HOSTNAME, detail))
        yield
    return names


def _ports(data: bytes) -> tuple[tuple[Port, ...], str]:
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


def _zones(data: bytes) -> tuple[_Zones, str]:
    if len(data) > _MAX_ZONE_BYTES:
        return _NO_ZONE, f"the zone entry is larger than {_MAX_ZONE_BYTES} bytes"
    try:
        entry = fields(data, "the zone entry")
        listed = _array(entry.get("forzones", NULL)) or []
        hints = [fields(hint, "a hint") for hint in listed[:MAX_HINTS_READ]]
        return (scalar(entry, "zone", ""), tuple(scalar(hint, "name", "") for hint in hints)), ""
    except RecordError as error:
        return _NO_ZONE, str(error)
    except (msgspec.DecodeError, RecursionError):
        return _NO_ZONE, "forZones is not a list of hints"
