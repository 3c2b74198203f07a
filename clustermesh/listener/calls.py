"""Decides whether a gRPC call only reads, and builds the request that etcd gets in its place."""

import struct
from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import Any

import hpack
from aetcd import rpc
from google.protobuf.message import DecodeError

from clustermesh.listener import limits
from clustermesh.listener.stats import Reason, RefusedError

# Before each gRPC message: whether it is compressed, and its length.
_PREFIX = struct.Struct(">BI")
_CONTENT_TYPES = (b"application/grpc", b"application/grpc+proto")
_PSEUDO_HEADERS = (b":method", b":scheme", b":path", b":authority")
_SINGLE_HEADERS = (*_PSEUDO_HEADERS, b"content-type", b"grpc-encoding")
_PERMISSION_DENIED, _RESOURCE_EXHAUSTED = b"7", b"8"


class Method(Enum):
    """The calls that a peer may make, by their exact paths."""

    RANGE = b"/etcdserverpb.KV/Range"
    TXN = b"/etcdserverpb.KV/Txn"
    WATCH = b"/etcdserverpb.Watch/Watch"
    TIME_TO_LIVE = b"/etcdserverpb.Lease/LeaseTimeToLive"


_REQUEST_TYPES = {
    Method.RANGE: rpc.RangeRequest,
    Method.TXN: rpc.TxnRequest,
    Method.WATCH: rpc.WatchRequest,
    Method.TIME_TO_LIVE: rpc.LeaseTimeToLiveRequest,
}


class Call:
    """One call of an allowed method. It raises RefusedError as soon as the call is not a read."""

    def __init__(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        fields = _fields(headers)
        try:
            self.method = Method(fields.get(b":path"))
        except ValueError:
            raise RefusedError(Reason.NOT_A_READ, "a peer can only read") from None
        # None of the peer's own headers reach etcd.
        self.header_block = _request_block(self.method, fields.get(b"hasleader") == b"true")
        self.ended = False  # whether the peer has sent all of its request
        self.keys = 0  # what it counts for against the peer's MAX_KEYS_AT_ONCE
        self._unread = bytearray()
        self._watch_ids: set[int] = set()
        self._unnamed_watches = 0

    @property
    def watches(self) -> int:
        """At least as many as etcd runs for this call.

        We do not read etcd's answers, so a watch whose ID etcd chose counts until the call ends.
        """
        return len(self._watch_ids) + self._unnamed_watches

    def receive(self, data: bytes, *, end: bool) -> list[bytes]:
        """Takes the next bytes of the request, and returns the messages that may go to etcd."""
        if self.ended:
            raise _malformed("data came after the end of the request")
        self.ended = end
        self._unread += data
        if self.method is not Method.WATCH:
            return self._only_message()
        messages = []
        while (size := self._next_size()) and size <= len(self._unread):
            messages.append(self._take(size))
        if end and self._unread:
            raise _malformed("the last message is incomplete")
        return messages

    def _only_message(self) -> list[bytes]:
        size = self._next_size()
        if size and len(self._unread) > size:
            raise _malformed("this method takes one message")
        if not self.ended:
            return []
        if not size or len(self._unread) < size:
            raise _malformed("the message is incomplete")
        return [self._take(size)]

    def _next_size(self) -> int:
        """The size of the next message with its prefix, or 0 if the prefix is incomplete."""
        if len(self._unread) < _PREFIX.size:
            return 0
        compressed, length = _PREFIX.unpack_from(self._unread)
        if compressed:
            raise _malformed("the message is compressed")
        if length > limits.MAX_MESSAGE_BYTES:
            raise RefusedError(
                Reason.TOO_LARGE, f"the message is over {limits.MAX_MESSAGE_BYTES} bytes"
            )
        return _PREFIX.size + int(length)

    def _take(self, size: int) -> bytes:
        received = bytes(self._unread[_PREFIX.size : size])
        del self._unread[:size]
        try:
            request = _REQUEST_TYPES[self.method].FromString(received)
        except DecodeError:
            raise _malformed("the message cannot be decoded") from None
        request.DiscardUnknownFields()
        encoded: bytes = request.SerializeToString()
        # Parsers differ on unknown and repeated fields, so only the one plain encoding passes.
        if encoded != received:
            raise _malformed("the message has unknown, repeated or unusually encoded fields")
        if self.method is Method.RANGE:
            _check_range(request)
            self.keys = _keys(request)
        elif self.method is Method.TXN:
            _check_txn(request)
            self.keys = sum(_keys(each.request_range) for each in request.success)
        elif self.method is Method.WATCH:
            self._count_watch(request)
        return _PREFIX.pack(0, len(encoded)) + encoded

    def _count_watch(self, request: Any) -> None:
        if request.HasField("create_request"):
            create = request.create_request
            _check_watch(create)
            if create.watch_id:
                self._watch_ids.add(create.watch_id)
            else:
                self._unnamed_watches += 1
        elif request.HasField("cancel_request"):
            self._watch_ids.discard(request.cancel_request.watch_id)
        elif not request.HasField("progress_request"):
            raise _malformed("the message is empty")


def refusal_block(refusal: RefusedError, *, is_first: bool) -> bytes:
    """The headers that end a refused call. `is_first` says that it has had no headers yet."""
    status, text = _PERMISSION_DENIED, f"permission denied: {refusal}"
    if refusal.reason in (Reason.TOO_MANY_WATCHES, Reason.TOO_MANY_KEYS):
        status, text = _RESOURCE_EXHAUSTED, str(refusal)
    first = [(b":status", b"200"), (b"content-type", _CONTENT_TYPES[0])] if is_first else []
    return _encode([*first, (b"grpc-status", status), (b"grpc-message", text.encode())])


def _fields(headers: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    fields: dict[bytes, bytes] = {}
    past_pseudo_headers = False
    for name, value in headers:
        if not name.startswith(b":"):
            past_pseudo_headers = True
        elif past_pseudo_headers or name not in _PSEUDO_HEADERS:
            raise _malformed("a pseudo-header is unknown or out of place")
        if name in fields and name in _SINGLE_HEADERS:
            raise _malformed("a header is repeated")
        fields[name] = value
    if fields.get(b":method") != b"POST" or fields.get(b"content-type") not in _CONTENT_TYPES:
        raise _malformed("the request is not gRPC")
    if fields.get(b"grpc-encoding", b"identity") != b"identity":
        raise _malformed("the call is compressed")
    return fields


def _check_range(request: Any) -> None:
    # etcd has crashed on a sort option that it does not know.
    orders, targets = rpc.RangeRequest.SortOrder.values(), rpc.RangeRequest.SortTarget.values()
    if request.sort_order not in orders or request.sort_target not in targets:
        raise _malformed("the sort option is unknown")


def _keys(request: Any) -> int:
    """How many keys a range counts as. etcd takes a limit below 1 to mean none."""
    if request.count_only or not request.range_end:
        return limits.FEWEST_KEYS_PER_RANGE
    limit: int = request.limit if request.limit > 0 else limits.MOST_KEYS_PER_RANGE
    return max(limits.FEWEST_KEYS_PER_RANGE, min(limit, limits.MOST_KEYS_PER_RANGE))


def _check_txn(request: Any) -> None:
    only_ranges = all(each.HasField("request_range") for each in request.success)
    if request.compare or request.failure or not only_ranges:
        raise RefusedError(Reason.NOT_A_READ, "a peer's transaction can hold only ranges")
    if len(request.success) > limits.MAX_RANGES_PER_TXN:
        raise RefusedError(
            Reason.TOO_LARGE, f"the transaction has over {limits.MAX_RANGES_PER_TXN} ranges"
        )
    for each in request.success:
        _check_range(each.request_range)


def _check_watch(create: Any) -> None:
    if create.start_revision < 0 or create.watch_id < 0:
        raise _malformed("the watch has a negative revision or ID")
    known = rpc.WatchCreateRequest.FilterType.values()
    if len(create.filters) > len(known) or any(each not in known for each in create.filters):
        raise _malformed("the watch has unknown or too many filters")


@cache
def _request_block(method: Method, require_leader: bool) -> bytes:
    headers = [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":path", method.value),
        (b":authority", b"localhost"),
        (b"content-type", _CONTENT_TYPES[0]),
        (b"te", b"trailers"),
    ]
    return _encode([*headers, (b"hasleader", b"true")] if require_leader else headers)


def _encode(headers: list[tuple[bytes, bytes]]) -> bytes:
    """A header block that does not use HPACK's table, so it can be sent between any others."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode([hpack.NeverIndexedHeaderTuple(*each) for each in headers], huffman=False)


def _malformed(message: str) -> RefusedError:
    return RefusedError(Reason.MALFORMED_CALL, message)
