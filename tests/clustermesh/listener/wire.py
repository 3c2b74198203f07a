"""Builds the HTTP/2 and gRPC bytes of a client, and decodes what a `Relay` makes of them."""

import struct

import hpack
from aetcd import rpc
from hyperframe.frame import DataFrame, Frame, HeadersFrame, SettingsFrame

from clustermesh.listener.frames import PREFACE
from clustermesh.listener.relay import Relay

RANGE, TXN, PUT = (f"/etcdserverpb.KV/{name}" for name in ("Range", "Txn", "Put"))
WATCH, TIME_TO_LIVE = "/etcdserverpb.Watch/Watch", "/etcdserverpb.Lease/LeaseTimeToLive"
GREETING = PREFACE + SettingsFrame().serialize()

A_RANGE = rpc.RangeRequest(key=b"key")
READ = rpc.RequestOp(request_range=A_RANGE)
WRITE = rpc.RequestOp(request_put=rpc.PutRequest(key=b"written", value=b"by a peer"))


def fields(path):
    start = [(":method", "POST"), (":scheme", "https"), (":path", path), (":authority", "east")]
    return [*start, ("content-type", "application/grpc"), ("te", "trailers")]


def block(headers):
    return hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*each) for each in headers])


def headers(stream, path_or_fields, *flags):
    listed = fields(path_or_fields) if isinstance(path_or_fields, str) else path_or_fields
    return HeadersFrame(stream, block(listed), flags=["END_HEADERS", *flags]).serialize()


def message(request, compressed=0):
    body = request if isinstance(request, bytes) else request.SerializeToString()
    return struct.pack(">BI", compressed, len(body)) + body


def data(stream, content, end=True):
    return DataFrame(stream, content, flags=["END_STREAM"] if end else []).serialize()


def call(stream, path_or_fields, request):
    return headers(stream, path_or_fields) + data(stream, message(request))


def watch(stream, **options):
    request = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(**{"key": b"key"} | options))
    return data(stream, message(request), end=False)


def frames(content, kind=Frame):
    """The frames of that kind in `content`, which must end with a whole frame."""
    rest, found = memoryview(bytes(content).removeprefix(PREFACE)), []
    while rest:
        frame, length = Frame.parse_frame_header(rest[:9], strict=True)
        assert len(rest) >= 9 + length
        frame.parse_body(rest[9 : 9 + length])
        found.append(frame)
        rest = rest[9 + length :]
    return [each for each in found if isinstance(each, kind)]


def decoded(frame):
    return dict(hpack.Decoder().decode(frame.data))


class Wire:
    """A `Relay` whose client has sent its greeting, with the reasons of the calls it refused."""

    def __init__(self, beside=None):
        self.refusals, self.of_peer = [], beside.of_peer if beside else []
        self.relay = Relay(lambda refusal: self.refusals.append(refusal.reason), 0, self.of_peer)
        self.of_peer.append(self.relay)
        self.send(GREETING)

    def send(self, content, now=0):
        self.relay.from_peer(content, now)

    def to_peer(self, kind):
        return frames(self.relay.to_peer, kind)

    def to_etcd(self, kind):
        return frames(self.relay.to_etcd, kind)

    def statuses(self):
        """The gRPC status of each stream that has ended."""
        ends = (each for each in self.to_peer(HeadersFrame) if "END_STREAM" in each.flags)
        return {each.stream_id: decoded(each)["grpc-status"] for each in ends}

    def messages(self):
        return [(each.stream_id, each.data) for each in self.to_etcd(DataFrame)]
