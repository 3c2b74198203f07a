"""Whatever a peer sends, the relay does not crash, and etcd gets only reads."""

from contextlib import suppress

from aetcd import rpc
from hyperframe.frame import (
    DataFrame,
    Frame,
    HeadersFrame,
    RstStreamFrame,
    SettingsFrame,
    WindowUpdateFrame,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st

from clustermesh.listener.stats import RefusedError
from tests.clustermesh.listener.wire import (
    A_RANGE,
    PUT,
    RANGE,
    READ,
    TIME_TO_LIVE,
    TXN,
    WATCH,
    WRITE,
    Wire,
    call,
    data,
    decoded,
    fields,
    headers,
    message,
    watch,
)

TYPES = {
    RANGE: rpc.RangeRequest,
    TXN: rpc.TxnRequest,
    WATCH: rpc.WatchRequest,
    TIME_TO_LIVE: rpc.LeaseTimeToLiveRequest,
}
DELETE = rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=b"key"))
VALID = (
    call(1, TXN, rpc.TxnRequest(success=[READ, READ]))
    + headers(3, WATCH)
    + watch(3, watch_id=1)
    + call(5, RANGE, A_RANGE)
    + call(7, TIME_TO_LIVE, rpc.LeaseTimeToLiveRequest(ID=1))
)


def field(number, content):
    return bytes([number << 3 | 2, len(content) % 128]) + content


def raw_frame(kind, flags, stream, body):
    return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body


def overwritten(content, edits):
    changed = bytearray(content)
    for place, byte in edits:
        changed[place % len(changed)] = byte
    return bytes(changed)


def joined(parts, most):
    return st.lists(parts, min_size=1, max_size=most).map(b"".join)


operations = st.sampled_from([each.SerializeToString() for each in (READ, READ, WRITE, DELETE)])
# Field 2 is a transaction's operations, and field 4 of an operation is a nested transaction.
protobufs = st.recursive(
    operations | st.binary(max_size=6),
    lambda inner: joined(st.builds(field, st.sampled_from([2, 2, 2, 1, 3, 4, 9]), inner), 3),
    max_leaves=4,
)
transactions = joined(st.builds(field, st.just(2), joined(operations, 2) | protobufs), 2)
streams = st.sampled_from([1, 1, 3, 5, 9, 0, 2])
client_streams = st.sampled_from([1, 3, 5, 9, 11])
paths = st.sampled_from([*TYPES, PUT])
extra_fields = st.lists(st.tuples(st.sampled_from([":path", ":method", "te"]), paths), max_size=1)
any_frame = st.one_of(
    st.builds(lambda s, e, p: headers(s, e + fields(p)), client_streams, extra_fields, paths),
    st.builds(data, client_streams, joined(protobufs.map(message), 2), st.booleans()),
    st.builds(raw_frame, st.integers(0, 17), st.integers(0, 255), streams, st.binary(max_size=12)),
)
edits = st.lists(st.tuples(st.integers(0, len(VALID)), st.integers(0, 255)), max_size=3)


def is_a_read(path, body):
    """Judges the bytes themselves: each operation of a transaction must be one field, a range."""
    request = TYPES[path].FromString(body)
    if path != TXN:
        return True
    ranges = (each.request_range.SerializeToString() for each in request.success)
    return body == b"".join(field(2, field(1, each)) for each in ranges)


def assert_only_reads(content, piece):
    wire, paths, ended = Wire(), {}, set()
    with suppress(RefusedError):
        for start in range(0, len(content), piece):
            wire.send(content[start : start + piece])
    for frame in wire.to_etcd(Frame):
        stream = frame.stream_id
        if isinstance(frame, HeadersFrame):
            assert stream > max(paths, default=0)
            paths[stream] = decoded(frame)[":path"]
            assert paths[stream] in TYPES
        elif isinstance(frame, DataFrame):
            assert stream not in ended
            if frame.data:
                assert frame.data == message(frame.data[5:])
                assert is_a_read(paths[stream], frame.data[5:])
            if paths[stream] != WATCH or "END_STREAM" in frame.flags:
                ended.add(stream)
        else:
            assert isinstance(frame, SettingsFrame | WindowUpdateFrame | RstStreamFrame)
    assert wire.to_peer(Frame)[0].type == SettingsFrame.type
    return wire


def test_the_calls_that_the_other_tests_damage_all_pass():
    assert len(assert_only_reads(VALID, 7).messages()) == 4


@settings(max_examples=300)
@given(edits, st.integers(1, 500))
def test_damaged_calls_become_only_reads(edits, piece):
    assert_only_reads(overwritten(VALID, edits), piece)


@settings(max_examples=200)
@given(st.sampled_from([b"", VALID, headers(1, TXN)]), joined(any_frame, 5), st.integers(1, 500))
def test_any_frames_become_only_reads(start, content, piece):
    assert_only_reads(start + content, piece)


@settings(max_examples=200)
@given(transactions)
@example(field(2, READ.SerializeToString()))
def test_a_transaction_passes_unchanged_or_is_denied(body):
    wire = assert_only_reads(call(1, TXN, body), 500)
    assert (wire.messages(), wire.statuses()) in (([(1, message(body))], {}), ([], {1: "7"}))
