"""What the relay passes on, answers and refuses, frame by frame."""

import pytest
from aetcd import rpc
from hyperframe.frame import (
    ContinuationFrame,
    DataFrame,
    ExtensionFrame,
    HeadersFrame,
    PingFrame,
    PriorityFrame,
    PushPromiseFrame,
    RstStreamFrame,
    SettingsFrame,
    WindowUpdateFrame,
)

from clustermesh.listener import limits
from clustermesh.listener.relay import Relay
from clustermesh.listener.stats import Reason, RefusedError
from tests.clustermesh.listener.wire import (
    A_RANGE,
    PUT,
    RANGE,
    READ,
    TXN,
    WATCH,
    WRITE,
    Wire,
    block,
    call,
    data,
    decoded,
    fields,
    frames,
    headers,
    message,
    watch,
)

READS = rpc.TxnRequest(success=[READ])
WRITES = rpc.TxnRequest(success=[WRITE])
PING = PingFrame(opaque_data=b"12345678").serialize()


def txn_of_raw(operation):
    return b"\x12" + bytes([len(operation)]) + operation


def in_pieces(path):
    whole = block(fields(path))
    first = HeadersFrame(1, whole[:9], flags=["PADDED", "PRIORITY"], pad_length=7)
    return first.serialize() + ContinuationFrame(1, whole[9:], flags=["END_HEADERS"]).serialize()


def padded(request):
    return DataFrame(1, message(request), flags=["PADDED", "END_STREAM"], pad_length=9).serialize()


ODD_PATHS = (
    *(RANGE + end for end in ("/", "?x", "/../Put", " ", "\0")),
    *(RANGE.lower(), RANGE[1:], "/" + RANGE, RANGE.replace("R", "%52"), ""),
)
NESTED = rpc.TxnRequest(success=[rpc.RequestOp(request_txn=WRITES)])
REFUSED = {
    "a put": call(1, PUT, WRITE.request_put),
    "a put in pieces": in_pieces(PUT) + data(1, message(WRITE.request_put)),
    "a write after a read": call(1, TXN, rpc.TxnRequest(success=[READ, WRITE])),
    "a write on failure": call(1, TXN, rpc.TxnRequest(success=[READ], failure=[WRITE])),
    "a comparison": call(1, TXN, rpc.TxnRequest(compare=[rpc.Compare(key=b"k")], success=[READ])),
    "a nested write": call(1, TXN, NESTED),
    "a padded write": headers(1, TXN) + padded(WRITES),
    "an empty operation": call(1, TXN, txn_of_raw(b"")),
    "a write and a read in one operation": call(
        1, TXN, txn_of_raw(WRITE.SerializeToString() + READ.SerializeToString())
    ),
    "an unknown operation": call(1, TXN, txn_of_raw(READ.SerializeToString() + b"\x2a\x00")),
    "an unknown field": call(1, RANGE, A_RANGE.SerializeToString() + b"\xf8\x01\x01"),
    "a repeated field": call(1, RANGE, A_RANGE.SerializeToString() * 2),
    "an unknown sort target": call(1, RANGE, rpc.RangeRequest(key=b"k", sort_target=99)),
    "no protobuf": call(1, RANGE, b"\xff"),
    "a compressed message": headers(1, TXN) + data(1, message(READS, compressed=1)),
    "a compressed call": call(1, [*fields(TXN), ("grpc-encoding", "gzip")], READS),
    "a second message": headers(1, TXN) + data(1, message(READS), False) + data(1, message(WRITES)),
    "half a message": headers(1, TXN) + data(1, message(READS)[:-1]),
    "no message": headers(1, RANGE, "END_STREAM"),
    "trailers": headers(1, TXN) + data(1, message(READS), False) + headers(1, PUT, "END_STREAM"),
    "two paths": call(1, [(":path", PUT), *fields(RANGE)], A_RANGE),
    "a late pseudo-header": call(1, [("te", "trailers"), *fields(RANGE)], A_RANGE),
    "a GET": call(1, [(":method", "GET"), *fields(RANGE)[1:]], A_RANGE),
    "JSON": call(1, [*fields(RANGE)[:4], ("content-type", "application/grpc+json")], A_RANGE),
    "a large message": call(1, RANGE, rpc.RangeRequest(key=b"k" * limits.MAX_MESSAGE_BYTES)),
    "many ranges": call(1, TXN, rpc.TxnRequest(success=[READ] * (limits.MAX_RANGES_PER_TXN + 1))),
    "a negative revision": headers(1, WATCH) + watch(1, start_revision=-1),
    **{f"the path {path!r}": call(1, path, A_RANGE) for path in ODD_PATHS},
}
UNFINISHED = HeadersFrame(1, b"").serialize()
BROKEN = {
    "a large frame": b"\x00\x40\x01\x00\x00\x00\x00\x00\x01",
    "large headers": headers(1, [*fields(RANGE), ("x", "0" * limits.MAX_HEADER_BYTES)]),
    "a long header block": UNFINISHED + ContinuationFrame(1, b"0" * 4096).serialize() * 3,
    "an interrupted header block": UNFINISHED + PING,
    "a stray CONTINUATION": ContinuationFrame(1, b"").serialize(),
    "data before headers": data(1, message(A_RANGE)),
    "an even stream": headers(2, RANGE),
    "a push": headers(1, WATCH) + PushPromiseFrame(1, 2).serialize(),
    "too large a window": WindowUpdateFrame(0, 2**31 - 1).serialize(),
}
FLOODS = {
    "resets": lambda stream: headers(stream, WATCH) + RstStreamFrame(stream).serialize(),
    "pings": lambda _: PING,
    "settings": lambda _: SettingsFrame().serialize(),
    "refused calls": lambda stream: headers(stream, PUT),
    "empty data": lambda _: data(1, b"", end=False),
    "priorities": lambda stream: PriorityFrame(stream).serialize(),
    "unknown frames": lambda _: ExtensionFrame(0x77, 0).serialize(),
    "continuations": lambda stream: UNFINISHED if stream == 3 else ContinuationFrame(1).serialize(),
}


def closes(reason, act):
    with pytest.raises(RefusedError) as caught:
        act()
    return caught.value.reason is reason


def credit(updates):
    return sum(each.window_increment for each in updates if each.stream_id == 0)


def check_and_answer(wire, now):
    wire.relay.check(now)
    wire.send(PingFrame(0, wire.to_peer(PingFrame)[-1].opaque_data, flags=["ACK"]).serialize())


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_call_is_denied_alone_and_its_message_never_reaches_etcd(case):
    wire = Wire()
    wire.send(REFUSED[case])
    assert wire.statuses() == {1: "7"}
    assert len(wire.refusals) == 1
    assert len(wire.to_etcd(HeadersFrame)) == len(wire.to_etcd(RstStreamFrame))
    dropped = sum(each.body_len for each in frames(REFUSED[case], DataFrame))
    assert credit(wire.to_peer(WindowUpdateFrame)) == dropped
    wire.send(call(3, RANGE, A_RANGE))
    assert wire.messages() == [(3, message(A_RANGE))]


def test_a_read_in_pieces_with_padding_reaches_etcd_in_plain_form():
    plain, odd = Wire(), Wire()
    plain.send(call(1, TXN, READS))
    for byte in in_pieces(TXN) + padded(READS):
        odd.send(bytes([byte]))
    assert odd.relay.to_etcd == plain.relay.to_etcd
    assert odd.messages() == [(1, message(READS))]
    assert credit(odd.to_peer(WindowUpdateFrame)) == 10


def test_of_a_peers_headers_only_the_demand_for_a_leader_reaches_etcd():
    wire = Wire()
    wire.send(call(1, [*fields(RANGE), ("token", "root"), ("hasleader", "true")], A_RANGE))
    ours = {":scheme": "http", ":authority": "localhost", "hasleader": "true"}
    assert [decoded(each) for each in wire.to_etcd(HeadersFrame)] == [dict(fields(RANGE)) | ours]


@pytest.mark.parametrize("case", BROKEN)
def test_broken_http2_closes_the_connection(case):
    assert closes(Reason.PROTOCOL_ERROR, lambda: Wire().send(BROKEN[case]))


def test_http1_closes_the_connection():
    relay = Relay(pytest.fail, 0, ())
    assert closes(Reason.PROTOCOL_ERROR, lambda: relay.from_peer(b"POST /v3/kv/put HTTP/1.1", 0))


@pytest.mark.parametrize("case", FLOODS)
def test_a_flood_closes_the_connection_and_the_same_frames_over_time_do_not(case):
    def send(seconds_apart):
        wire = Wire()
        wire.send(headers(1, WATCH))
        for number in range(1, limits.CONTROL_FRAMES_BURST + 2):
            wire.send(FLOODS[case](2 * number + 1), number * seconds_apart)

    send(1)
    assert closes(Reason.FLOOD, lambda: send(0))


def test_a_ping_after_each_answer_is_no_flood():
    wire, count = Wire(), 2 * limits.CONTROL_FRAMES_BURST
    wire.send(headers(1, WATCH))
    for _ in range(count):
        wire.relay.from_etcd(data(1, b"event", end=False))
        wire.send(PING)
    assert len(wire.to_peer(PingFrame)) == count
    assert not wire.to_etcd(PingFrame)


def test_a_stream_over_the_limit_is_refused_until_another_ends():
    wire, over = Wire(), 2 * limits.MAX_STREAMS + 1
    for stream in range(1, over + 1, 2):
        wire.send(call(stream, RANGE, A_RANGE))
    assert [(each.stream_id, each.error_code) for each in wire.to_peer(RstStreamFrame)] == [
        (over, 7)
    ]
    wire.relay.from_etcd(headers(1, [("grpc-status", "0")], "END_STREAM"))
    wire.send(call(over + 2, RANGE, A_RANGE))
    assert wire.messages()[-1][0] == over + 2
    assert wire.refusals == [Reason.TOO_MANY_STREAMS]


def test_watches_count_across_streams_and_only_a_real_cancel_makes_room():
    def cancel(watch_id):
        request = rpc.WatchRequest(cancel_request=rpc.WatchCancelRequest(watch_id=watch_id))
        return data(1, message(request), end=False)

    wire = Wire()
    wire.send(headers(1, WATCH) + headers(3, WATCH) + watch(1, watch_id=5))
    wire.send(watch(3) * (limits.MAX_WATCHES - 1))
    wire.send(cancel(5) + watch(3))
    assert not wire.refusals
    wire.send(cancel(5) + cancel(6) + watch(3))
    assert wire.statuses() == {3: "8"}
    assert wire.refusals == [Reason.TOO_MANY_WATCHES]


@pytest.mark.parametrize("limit", [0, -1, 10**9])
def test_a_peers_connections_together_leave_only_two_whole_listings_unread(limit):
    everything = rpc.RangeRequest(key=b"\0", range_end=b"\0", limit=limit)
    first, stranger = Wire(), Wire()
    second = Wire(beside=first)
    first.send(call(1, RANGE, everything) + call(3, RANGE, everything))
    second.send(call(1, RANGE, everything))
    stranger.send(call(1, RANGE, everything))
    assert (first.statuses(), second.statuses(), stranger.statuses()) == ({}, {1: "8"}, {})
    assert (second.refusals, second.messages()) == ([Reason.TOO_MANY_KEYS], [])

    first.relay.from_etcd(HeadersFrame(1, flags=["END_HEADERS", "END_STREAM"]).serialize())
    second.send(call(3, RANGE, everything))
    assert second.messages() == [(3, message(everything))]


def test_each_range_of_a_transaction_counts():
    read = rpc.RequestOp(request_range=rpc.RangeRequest(key=b"\0", range_end=b"\0"))
    wire = Wire()
    wire.send(call(1, TXN, rpc.TxnRequest(success=[read] * 3)))
    assert (wire.refusals, wire.messages()) == ([Reason.TOO_MANY_KEYS], [])


def test_late_answers_to_a_refused_call_are_dropped_and_etcd_gets_its_window_back():
    wire = Wire()
    wire.send(headers(1, WATCH) + watch(1))
    wire.relay.from_etcd(headers(1, [(":status", "200")]))
    wire.send(data(1, message(b"\xff"), end=False))
    wire.relay.from_etcd(data(1, b"late", end=False))
    assert ":status" not in decoded(wire.to_peer(HeadersFrame)[-1])
    assert not wire.to_peer(DataFrame)
    assert credit(wire.to_etcd(WindowUpdateFrame)) == len(b"late")


def test_a_peer_that_answers_a_ping_without_reading_it_counts_as_dead():
    wire = Wire()
    check_and_answer(wire, 0)
    wire.relay.check(0)
    wire.send(PingFrame(0, bytes(8), flags=["ACK"]).serialize())
    assert closes(Reason.STALLED, lambda: wire.relay.check(0))


@pytest.mark.parametrize("only", [0, 1], ids=["the stream", "the connection"])
def test_a_reader_that_leaves_no_room_from_one_check_to_the_next_is_closed(only):
    wire = Wire()
    wire.send(headers(1, WATCH))
    wire.relay.from_etcd(data(1, bytes(13107), end=False) * 5)  # the whole first window
    check_and_answer(wire, 0)
    wire.send(WindowUpdateFrame(0, 4).serialize() + WindowUpdateFrame(1, 4).serialize())
    wire.relay.from_etcd(data(1, b"more", end=False))
    check_and_answer(wire, 0)
    wire.send(WindowUpdateFrame(only, 4).serialize())
    assert closes(Reason.STALLED, lambda: wire.relay.check(0))


def test_only_a_watch_may_stay_open():
    wire, later = Wire(), limits.CALL_SECONDS + 1
    wire.send(headers(1, WATCH))
    check_and_answer(wire, later)
    wire.send(headers(3, RANGE), later)
    check_and_answer(wire, later + 1)
    assert closes(Reason.STALLED, lambda: wire.relay.check(2 * later))


def test_an_allowance_delays_only_what_is_over_its_burst():
    allowance = limits.Allowance(rate=10, burst=100, now=0)
    assert [allowance.spend(100, 50), allowance.spend(30, 51)] == [0, 2]


def test_etcd_gets_an_answer_to_each_ping_but_the_one_that_measures_bandwidth():
    wire = Wire()
    wire.relay.from_etcd(PingFrame(opaque_data=b"\2\4\x10\x10\t\x0e\7\7").serialize() + PING)
    assert [each.opaque_data for each in wire.to_etcd(PingFrame)] == [b"12345678"]
    assert not wire.to_peer(PingFrame)
