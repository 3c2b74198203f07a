import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clustermesh.formats.export_format import decode_export, encode_export
from clustermesh.formats.records import Export, Port, RecordError
from tests.support.paths import FIXTURES

CILIUM = json.loads((FIXTURES / "mcs-keyspace.json").read_text())
CART = json.loads(CILIUM["east"]["cilium/state/serviceexports/v1/east/shop/cart"])
SYNC = {"service.cilium.io/global-sync-endpoint-slices": "true"}
TOPOLOGY = "service.kubernetes.io/topology-"


def decode(**changes):
    return decode_export("east", ("shop", "cart"), json.dumps(CART | changes).encode())


def test_ciliums_record_gives_every_field():
    created, ports = (
        datetime(2026, 12, 26, 1, 31, 38, tzinfo=UTC),
        (Port("http", 80, "TCP", "http"),),
    )
    settings = "ClientIP", 10800, "Cluster", "", ("IPv4",)
    assert decode() == Export(
        "east", "shop", "cart", created, "ClusterSetIP", ports, *settings, {"tier": "gold"}, SYNC
    )


def test_ciliums_records_encode_to_the_same_bytes():
    records = {k: v.encode() for k, v in CILIUM["west"].items() if "/serviceexports/v1/" in k}
    assert len(records) == 7
    for key, value in records.items():
        cluster, *name = key.split("/")[-3:]
        assert encode_export(decode_export(cluster, tuple(name), value)) == value


def test_the_lower_case_labels_count_unless_they_are_empty():
    assert decode(Labels={"old": "1"}).labels == {"tier": "gold"}
    assert decode(labels={}, Labels={"old": "1"}).labels == {"old": "1"}
    assert decode(annotations=None).annotations == SYNC


def test_what_means_the_same_decodes_the_same():
    assert decode(exportCreationTimestamp="2026-12-26T03:31:38.5+02:00") == decode()
    assert decode(ports=[{"name": "http", "port": 80, "appProtocol": "http"}]) == decode()
    assert decode(sessionAffinityConfig=None, future={"field": 1}) == decode()
    assert decode(sessionAffinity="None").affinity_timeout == 0
    assert decode(type="Headless", ports=None, ipFamilies=None).ports == ()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"cluster": "west"}, "it describes west/shop/cart"),
        ({"exportCreationTimestamp": None}, "not an RFC 3339 time"),
        ({"exportCreationTimestamp": "0001-01-01T00:00:00Z"}, "not an RFC 3339 time"),
        ({"exportCreationTimestamp": "9999-12-31T23:59:59-01:00"}, "not an RFC 3339 time"),
        ({"exportCreationTimestamp": "2026-01-01T00:00:00"}, "not an RFC 3339 time"),
        ({"type": "NodePort\x1b"}, r"type: 'NodePort\x1b' is not one of ClusterSetIP, Headless"),
        ({"sessionAffinity": ""}, "sessionAffinity"),
        ({"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 0}}}, "between 1 and 86400"),
        ({"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 86401}}}, "between 1 and"),
        ({"internalTrafficPolicy": "local"}, "internalTrafficPolicy"),
        ({"trafficDistribution": "PreferFar"}, "trafficDistribution"),
        ({"ipFamilies": ["IPv5"]}, "'IPv5' is not one of"),
        ({"ipFamilies": ["IPv4", "IPv4"]}, "listed twice"),
        ({"ports": []}, "only a headless service"),
        ({"ports": [{"port": 0}]}, "between 1 and 65535"),
        ({"ports": [{"port": 1, "name": "Web"}]}, "not a DNS label"),
        ({"ports": [{"port": 1, "protocol": "QUIC"}]}, "not TCP, UDP or SCTP"),
        ({"ports": [{"port": 1, "appProtocol": "a b"}]}, "appProtocol 'a b' is invalid"),
        ({"ports": [{"port": 1}, {"port": 2, "name": "b"}]}, "each needs a name"),
        ({"ports": [{"port": n, "name": "a"} for n in (1, 2)]}, "used twice"),
        ({"ports": [{"port": 1, "name": n} for n in "ab"]}, "the same protocol and number"),
        ({"ports": [{}] * 1001}, "more than 1,000"),
        ({"labels": {"a b": "c"}}, "'a b' is not a valid key"),
        ({"labels": {"a": "b\n"}}, "not a valid label value"),
        ({"labels": {"a": 1}}, "labels: Expected"),
        ({"labels": {f"a{n}": "" for n in range(257)}}, "more than 256"),
        ({"annotations": {"a/b/c": ""}}, "not a valid key"),
        ({"annotations": {"a": "é" * 65536}}, "larger than 128 KiB"),
        ({"annotations": {"service.beta.kubernetes.io/load-balancer-source-ranges": ""}}, "only a"),
        ({"annotations": {TOPOLOGY + "mode": "Auto", TOPOLOGY + "aware-hints": "no"}}, "differ"),
        ({"padding": "x" * 2**20}, "larger than 1 MiB"),
    ],
)
def test_a_record_that_would_make_an_invalid_object_is_refused(changes, reason):
    with pytest.raises(RecordError) as refusal:
        decode(**changes)
    assert reason in str(refusal.value)


NAMES = st.sampled_from(["port", "name", "clientIP", "timeoutSeconds", "\ud800"]) | st.text()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from(sorted(CART)), JSON)
def test_any_value_in_a_field_is_refused_in_plain_text_or_survives_encoding(field, value):
    try:
        export = decode(**{field: value})
    except RecordError as error:
        plain = str(error).isprintable()
        assert plain
    else:
        assert decode_export("east", ("shop", "cart"), encode_export(export)) == export
