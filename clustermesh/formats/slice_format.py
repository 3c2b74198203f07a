"""Decodes Cilium's newer record: one EndpointSlice, as protobuf in a zstd frame."""

from array import array
from collections.abc import Iterable, Iterator

import zstandard
from google.protobuf.message import DecodeError

from clustermesh.formats.records import (
    MAX_BACKENDS,
    MAX_PORTS,
    MAX_RECORD_BYTES,
    Backend,
    Drop,
    DropReason,
    Name,
    Port,
    Record,
    RecordError,
    UnusedRecordError,
)
from clustermesh.formats.steps import Steps, finish
from clustermesh.formats.validate import (
    MAX_HINTS_READ,
    canonical_address,
    check_identity,
    clean_backends,
    clean_ports,
    escaped,
    is_dns_label,
)
from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice, Endpoint

_SERVICE_LABEL = "kubernetes.io/service-name"
WEIGHT_ANNOTATION = "service.cilium.io/weight"
_ENDPOINTS = ClusterEndpointSlice.ENDPOINTS_FIELD_NUMBER
_MAX_OTHER_FIELDS = 5000
_MAX_ENDPOINT_BYTES = 16 * 1024
# zstd gets this many bytes at a time, since four compressed bytes can expand to 128 KiB.
_COMPRESSED_STEP = 256
_FIELDS_A_STEP = 512

# A decompressor serves one frame at a time, and decoding may pause in the middle of one.
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


def decode_slice(
    cluster: str, cluster_id: int, key: Name, value: bytes, previous: Record | None = None
) -> Record:
    """Decodes a record in one go, without pauses. Raises RecordError."""
    return finish(slice_steps(cluster, cluster_id, key, value, previous))


def slice_steps(
    cluster: str, cluster_id: int, key: Name, value: bytes, previous: Record | None
) -> Steps[Record]:
    """Decodes a record, reusing the unchanged backends of `previous`. Raises RecordError."""
    drops: list[Drop] = []
    try:
        head, endpoints = yield from _split((yield from _decompress(value)))
        check_identity(
            (_text(head.cluster), _text(head.namespace), _text(head.name)), (cluster, *key)
        )
        service = _check(head, cluster_id)
        known = previous.backends if previous else ()
        backends = yield from clean_backends(
            _unchecked_backends(head, endpoints, known, drops), known, drops
        )
    except (DecodeError, UnicodeDecodeError) as error:
        raise RecordError("not a ClusterEndpointSlice message") from error
    return Record((key[0], service), backends, tuple(drops))


def is_zero_weight(weight: str) -> bool:
    """Whether a slice with this value of WEIGHT_ANNOTATION is in maintenance."""
    return set(weight.strip()) == {"0"}


def _decompress(value: bytes) -> Steps[bytearray]:
    if _idle_decompressors:
        decompressor = _idle_decompressors.pop()
    else:
        decompressor = zstandard.ZstdDecompressor(max_window_size=2 * MAX_RECORD_BYTES)
    frame = decompressor.decompressobj()
    payload = bytearray()
    try:
        for start in range(0, len(value), _COMPRESSED_STEP):
            payload += frame.decompress(value[start : start + _COMPRESSED_STEP])
            if len(payload) > MAX_RECORD_BYTES:
                raise RecordError(f"larger than {MAX_RECORD_BYTES >> 20} MiB when decompressed")
            yield
    except zstandard.ZstdError as error:
        cause = "more follows it" if frame.eof else error
        raise RecordError(f"not one zstd frame: {cause}") from error
    finally:
        _idle_decompressors[:] = [decompressor]
    # Half a frame can hold a valid message that merely lacks its last endpoints.
    if not frame.eof or frame.unused_data:
        raise RecordError("not exactly one whole zstd frame")
    return payload


def _split(payload: bytearray) -> Steps[tuple[ClusterEndpointSlice, Iterator[bytearray]]]:
    """Parses the slice without its endpoints, and returns those as bytes to parse one by one.

    Parsed all at once, 16 MiB of endpoints can take a gigabyte.
    """
    head = bytearray()
    starts, ends = array("L"), array("L")
    others = at = 0
    while at < len(payload):
        number, body, end = _field(payload, at)
        if number == _ENDPOINTS:
            starts.append(body)
            ends.append(end)
        else:
            head += payload[at:end]
            others += 1
        if len(starts) > MAX_BACKENDS:
            raise RecordError(f"endpoints: more than {MAX_BACKENDS:,} entries")
        if others > _MAX_OTHER_FIELDS:
            raise RecordError(f"more than {_MAX_OTHER_FIELDS:,} labels, annotations and ports")
        at = end
        if not (len(starts) + others) % _FIELDS_A_STEP:
            yield
    endpoints = (payload[start:end] for start, end in zip(starts, ends, strict=True))
    return ClusterEndpointSlice.FromString(bytes(head)), endpoints


def _field(payload: bytearray, at: int) -> tuple[int, int, int]:
    """The number of the field at `at`, and where its body starts and ends."""
    tag, body = _varint(payload, at)
    match tag & 7:
        case 0:
            end = _varint(payload, body)[1]
        case 1:
            end = body + 8
        case 2:
            length, body = _varint(payload, body)
            end = body + length
        case 5:
            end = body + 4
        case _:
            raise DecodeError
    if end > len(payload) or (tag >> 3 == _ENDPOINTS and tag & 7 != 2):
        raise DecodeError
    return tag >> 3, body, end


def _varint(payload: bytearray, at: int) -> tuple[int, int]:
    if at < len(payload) and payload[at] < 0x80:
        return payload[at], at + 1
    value = 0
    for index, byte in enumerate(payload[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError


def _text(value: str | bytes) -> str:
    """A string field as text. proto2 gives bytes when it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _check(head: ClusterEndpointSlice, cluster_id: int) -> str:
    """Validates all but the endpoints, and returns the name of the slice's Service."""
    if head.cluster_id != cluster_id:
        raise RecordError(f"clusterID is {head.cluster_id}, but the cluster's ID is {cluster_id}")
    if head.address_type == "FQDN":
        raise UnusedRecordError("addressType 'FQDN' gives no addresses")
    if head.address_type not in ("IPv4", "IPv6"):
        raise RecordError(f"addressType '{escaped(head.address_type)}' is not IPv4 or IPv6")
    if len(head.ports) > MAX_PORTS:
        raise RecordError(f"ports: more than {MAX_PORTS:,} entries")
    service = _text(head.labels.get(_SERVICE_LABEL, ""))
    if not is_dns_label(service):
        raise RecordError(f"label {_SERVICE_LABEL} '{escaped(service)}' is not a Service's name")
    return service


def _unchecked_backends(
    head: ClusterEndpointSlice,
    endpoints: Iterable[bytearray],
    known: tuple[Backend, ...],
    drops: list[Drop],
) -> Iterator[Backend | None]:
    """A backend for each endpoint, or None for a dropped one, so that the caller can pause."""
    ports, port_fault = clean_ports(
        Port(_text(port.name), port.port, _text(port.protocol) or "TCP", _text(port.app_protocol))
        for port in head.ports
    )
    if known and known[0].ports == ports:
        ports = known[0].ports  # the same object makes comparing old and new backends fast
    ipv6 = head.address_type == "IPv6"
    in_use = not is_zero_weight(_text(head.annotations.get(WEIGHT_ANNOTATION, "")))
    for raw in endpoints:
        if len(raw) > _MAX_ENDPOINT_BYTES:
            raise RecordError(f"an endpoint is larger than {_MAX_ENDPOINT_BYTES:,} bytes")
        endpoint = Endpoint.FromString(bytes(raw))
        # Kubernetes gives no meaning to an endpoint's further addresses.
        address = _text(endpoint.addresses[0]) if endpoint.addresses else ""
        if (canonical := canonical_address(address)) and (":" in canonical) != ipv6:
            detail = f"not an {head.address_type} address, as its slice says"
            drops.append(Drop(canonical, DropReason.INVALID_ADDRESS, detail))
            yield None
            continue
        if port_fault:
            drops.append(Drop(escaped(address), DropReason.INVALID_PORT, port_fault))
        conditions = endpoint.conditions
        # A mirrored slice sets only `ready`, and a Pod that is not ready must not count as serving.
        serving = conditions.serving if conditions.HasField("serving") else conditions.ready
        yield Backend(
            address,
            ports,
            _text(endpoint.hostname),
            _text(endpoint.zone),
            tuple(_text(hint.name) for hint in endpoint.hints.for_zones[:MAX_HINTS_READ]),
            in_use and conditions.ready,
            in_use and serving,
            conditions.terminating,
        )
