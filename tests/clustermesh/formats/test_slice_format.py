"""Cilium's zstd and protobuf record."""

import base64

import pytest
import zstandard

from clustermesh.formats.records import MAX_BACKENDS, Backend, DropReason, Port, Record, RecordError
from clustermesh.formats.slice_format import decode_slice
from tests.support.mesh.encoded import compressed, endpoint, field, port, slice_message, slice_value

# Built from the format's field table and compressed by the zstd program, with no content size.
VECTOR = base64.b64decode(
    "KLUv/QRYrQQAtAgKBGVhc3QQBxoEc2hvcCIKY2FydC14N2sycCoiChprdWJlcm5ldGVzLmlvL3NlcnZpY2UtbmFtZRIE"
    "Y2FydDoESVB2NEIwCgoxMC40Mi4zLjE3EgYIARABGAAaBjAyBm5vZGUtNzoCejFCBgoECgJ6MUIUOBIGCAAQARgBSg0K"
    "A3dlYhIDVENQGPtBAgCrWnPPFczVb8u+"
)
ONE = endpoint("10.0.0.1")
GOOD = Backend("10.0.0.1", (Port("http", 8080),))


def decode(value, previous=None):
    return decode_slice("east", 7, ("shop", "cart-1"), value, previous)


def test_the_test_vector_is_read():
    web = (Port("web", 8443),)
    backends = (
        Backend("10.42.3.17", web, "cart-0", "z1", ("z1",)),
        Backend("10.42.3.18", web, ready=False, terminating=True),
    )
    record = decode_slice("east", 7, ("shop", "cart-x7k2p"), VECTOR)
    assert record == Record(("shop", "cart"), backends)


def test_absent_conditions_and_protocol_mean_ready_and_tcp():
    assert decode(slice_value(ONE, port(protocol=None))).backends == (GOOD,)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ({"ready": False}, (False, False)),
        ({"ready": False, "terminating": True}, (False, False)),
        ({"ready": False, "serving": True}, (False, True)),
        ({"ready": True}, (True, True)),
        ({"serving": False}, (True, False)),
    ],
)
def test_an_absent_serving_follows_ready(written, read):
    (backend,) = decode(slice_value(endpoint("10.0.0.1", **written))).backends
    assert (backend.ready, backend.serving) == read


@pytest.mark.parametrize(
    ("weight", "in_use"),
    [("0", False), (" 00\n", False), ("10", True), ("", True), ("none", True), (b"\xff", True)],
)
def test_weight_0_makes_the_endpoints_neither_ready_nor_serving(weight, in_use):
    annotation = field(6, field(1, "service.cilium.io/weight") + field(2, weight))
    value = slice_value(annotation, endpoint("10.0.0.1", ready=True, serving=True))
    (backend,) = decode(value).backends
    assert (backend.ready, backend.serving) == (in_use, in_use)


def test_a_frame_with_a_content_size_is_read():
    assert decode(zstandard.compress(slice_message(port(), ONE))).backends == (GOOD,)


def test_app_protocol_and_an_unnamed_port_are_carried():
    (backend,) = decode(slice_value(ONE, port(None, 1, "SCTP", "kubernetes.io/h2c"))).backends
    assert backend.ports == (Port("", 1, "SCTP", "kubernetes.io/h2c"),)


def test_unknown_fields_and_further_addresses_are_skipped():
    unknown = field(99, "x") + field(98, 5) + b"\x79" + bytes(8) + b"\x7d" + bytes(4)
    rich = field(8, field(1, "10.0.0.1") + field(1, "10.0.0.2") + field(4, "ref") + unknown)
    assert decode(slice_value(unknown, rich, port())) == Record(("shop", "cart"), (GOOD,))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "whole zstd frame"),
        (slice_message(ONE), "not one zstd frame"),
        (slice_value(ONE)[:-4], "whole zstd frame"),
        (slice_value(ONE)[:-4] + bytes(4), "checksum"),
        (slice_value(ONE) + compressed(ONE), "whole zstd frame"),
        (slice_value(ONE) + bytes(1000), "more follows it"),
        (slice_value(ONE[:-1]), "not a ClusterEndpointSlice"),
        (slice_value(field(8, 1)), "not a ClusterEndpointSlice"),
        (slice_value(field(8, b"\xff")), "not a ClusterEndpointSlice"),
        (slice_value(cluster="west"), "describes west/shop/cart-1"),
        (slice_value(name=b"\xff\n"), r"east/shop/\\ufffd\\n"),
        (slice_value(cluster_id=8), "clusterID is 8"),
        (slice_value(family="FQDN"), "addressType 'FQDN'"),
        (slice_value(family="IPv5"), "addressType 'IPv5' is not IPv4 or IPv6"),
        (slice_value(service=None), "not a Service's name"),
        (slice_value(service="a.b"), "not a Service's name"),
        (slice_value(port() * 1001), "ports: more than 1,000"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_record_is_refused_with_its_cause(value, message):
    with pytest.raises(RecordError, match=message):
        decode(value)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([ONE, endpoint("fd00::1")], DropReason.INVALID_ADDRESS),
        ([ONE, endpoint(None)], DropReason.INVALID_ADDRESS),
        ([ONE, endpoint(b"\xff")], DropReason.INVALID_ADDRESS),
        ([ONE, endpoint("0.0.0.0")], DropReason.FORBIDDEN_ADDRESS),
        ([ONE, ONE], DropReason.DUPLICATE_ADDRESS),
        ([endpoint("10.0.0.1", hostname=b"\xff")], DropReason.INVALID_HOSTNAME),
        ([endpoint("10.0.0.1", zone="a b")], DropReason.INVALID_ZONE),
        ([ONE, port("all", None)], DropReason.INVALID_PORT),
        ([ONE, port("minus", -1)], DropReason.INVALID_PORT),
        ([ONE, port("http", 81, "UDP")], DropReason.INVALID_PORT),
    ],
)
def test_a_bad_part_is_dropped_alone(parts, reason):
    record = decode(slice_value(port(), *parts))
    assert (record.backends, [drop.reason for drop in record.drops]) == ((GOOD,), [reason])


def test_a_bad_app_protocol_does_not_cost_its_port():
    record = decode(slice_value(ONE, port(app_protocol="not valid")))
    assert record.backends == (GOOD,)
    assert "appProtocol 'not valid'" in record.drops[0].detail


@pytest.mark.parametrize("order", [1, -1])
def test_of_a_dying_pod_and_a_new_one_with_its_address_the_ready_one_counts(order):
    dying = endpoint("10.0.0.1", ready=False, serving=False, terminating=True)
    assert decode(slice_value(port(), *[dying, ONE][::order])).backends == (GOOD,)


def test_unchanged_backends_are_the_previous_objects():
    first = decode(slice_value(port(), ONE))
    second = decode(slice_value(port(), endpoint("10.0.0.2"), ONE), first)
    assert second.backends[1] is first.backends[0]


def test_the_limit_on_backends_is_exact():
    endpoints = [field(8, field(1, f"10.1.{n >> 8}.{n & 255}")) for n in range(MAX_BACKENDS)]
    assert len(decode(slice_value(*endpoints)).backends) == MAX_BACKENDS
    with pytest.raises(RecordError, match="more than 50,000"):
        decode(slice_value(*endpoints, ONE))
