"""Cilium's JSON record."""

import json

import pytest

from clustermesh.formats.records import MAX_BACKENDS, Backend, DropReason, Port, Record, RecordError
from tests.support.mesh.encoded import HTTP, decode_service, service_value
from tests.support.paths import FIXTURES

KEYSPACE = json.loads((FIXTURES / "keyspace.json").read_text())
WEB = (Port("http", 8080),)
CART = (Port("dns", 53, "UDP"), *WEB)
GOOD = Backend("10.0.0.1", WEB)


def decode(value, previous=None):
    return decode_service("east", ("shop", "cart"), value, previous)


CAPTURED = {
    "cart": [
        Backend("10.42.3.17", CART, zone="eu-1a", for_zones=("eu-1a",)),
        Backend("10.42.3.18", CART, zone="eu-1b"),
        Backend("10.42.3.19", CART),
        Backend("fd00:42::11", CART),
    ],
    "db": [Backend("10.42.4.1", WEB, "db-0"), Backend("10.42.4.2", WEB, "db-1")],
    "echo": [Backend("10.43.0.2", WEB)],
    "idle": [],
    "peers": [Backend("10.42.5.1")],
    "plain": [Backend("10.42.6.1", (Port("", 3000),))],
    "rollout": [Backend("10.42.7.1", WEB), Backend("10.42.7.2", (Port("http", 9090),))],
}


@pytest.mark.parametrize("name", CAPTURED)
def test_what_cilium_wrote_is_read(name):
    value = KEYSPACE[f"cilium/state/services/v1/east/shop/{name}"].encode()
    assert decode_service("east", ("shop", name), value) == Record(
        ("shop", name), (*CAPTURED[name],)
    )


def test_field_names_match_in_any_case_and_unknown_ones_are_skipped():
    value = b"""{"CLUSTER": "east", "NameSpace": "shop", "Name": "cart", "Shared": true,
      "future": [{"a": 1e999}], "labels": {"bytes": "\xff"},
      "Backends": {"10.0.0.1": {"http": {"protocol": "UDP", "PORT": 1, "more": 2}}},
      "ZONES": {"10.0.0.1": {"Zone": "a", "FORZONES": [{"Name": "b"}]}}}"""
    assert decode(value).backends == (
        Backend("10.0.0.1", (Port("http", 1, "UDP"),), "", "a", ("b",)),
    )


@pytest.mark.parametrize(
    ("fields", "backends"),
    [
        ({"backends": None}, ()),
        ({"backends": {"10.0.0.1": None}}, (Backend("10.0.0.1"),)),
        ({"backends": {"10.0.0.1": HTTP, "10.0.0.2": None}}, (GOOD, Backend("10.0.0.2"))),
        ({"backends": {"10.0.0.1": {"gone": None, **HTTP}}}, (GOOD,)),
        ({"backends": {"10.0.0.1": {"http": {"Port": 8080, "Protocol": None}}}}, (GOOD,)),
        (dict.fromkeys(["hostnames", "zones", "frontends", "labels", "clusterID"]), (GOOD,)),
        ({"hostnames": {"10.0.0.1": None}, "zones": {"10.0.0.1": None}}, (GOOD,)),
        ({"zones": {"10.0.0.1": {"zone": None, "forZones": None}}}, (GOOD,)),
        ({"hostnames": {"10.9.9.9": "nobody"}}, (GOOD,)),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_null_is_as_good_as_absent(fields, backends, indent):
    value = json.dumps(json.loads(service_value(**fields)), indent=indent).encode()
    assert decode(value) == Record(("shop", "cart"), backends)


@pytest.mark.parametrize("shared", [False, None])
def test_an_unshared_record_has_no_backends(shared):
    assert decode(service_value(shared=shared)) == Record(("shop", "cart"), shared=False)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "truncated"),
        (service_value()[:-9], "truncated"),
        (service_value() + b"{}", "trailing"),
        (b"[]", "got `array`"),
        (b"null", "stored as east/shop/cart"),
        (service_value(cluster="west"), "describes west/shop/cart but is stored as east/shop/cart"),
        (service_value(namespace="bank"), "describes east/bank/cart"),
        (service_value(name="\x1b[2J"), r"east/shop/\\x1b"),
        (service_value(clusterID=512), "clusterID"),
        (service_value(clusterID=-1), "clusterID"),
        (service_value(clusterID="7"), "clusterID"),
        (service_value(shared="true"), "shared"),
        (service_value(hostnames=[]), "hostnames"),
        (service_value({"10.0.0.1": 5}), "a backend's ports"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_record_is_refused_with_its_cause(value, message):
    with pytest.raises(RecordError, match=message):
        decode(value)


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("127.0.0.1", DropReason.FORBIDDEN_ADDRESS),
        ("::ffff:169.254.0.1", DropReason.FORBIDDEN_ADDRESS),
        ("fe80::1", DropReason.FORBIDDEN_ADDRESS),
        ("fd00::1%eth0", DropReason.INVALID_ADDRESS),
        ("010.0.0.2", DropReason.INVALID_ADDRESS),
        ("10.2", DropReason.INVALID_ADDRESS),
        ("10.0.0.2\x00", DropReason.INVALID_ADDRESS),
        ("db.example", DropReason.INVALID_ADDRESS),
        ("", DropReason.INVALID_ADDRESS),
        ("::ffff:10.0.0.1", DropReason.DUPLICATE_ADDRESS),
    ],
)
def test_a_bad_address_is_dropped_alone(address, reason):
    record = decode(service_value(["10.0.0.1", address]))
    assert (record.backends, [drop.reason for drop in record.drops]) == ((GOOD,), [reason])


def test_an_address_is_made_canonical_and_keeps_its_hostname():
    record = decode(service_value(["FD00:0:0::01"], hostnames={"FD00:0:0::01": "db-0"}))
    assert record == Record(("shop", "cart"), (Backend("fd00::1", WEB, "db-0"),))


def bad_port(name, value):
    return {"backends": {"10.0.0.1": {name: value, **HTTP}}}, DropReason.INVALID_PORT


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        *(
            ({"hostnames": {"10.0.0.1": hostname}}, DropReason.INVALID_HOSTNAME)
            for hostname in ("Not_A_Label", "a.b", "a" * 64, "db\n", 5)
        ),
        *(
            ({"zones": {"10.0.0.1": entry}}, DropReason.INVALID_ZONE)
            for entry in ({"zone": "a b"}, "a", {"forZones": "a"}, {"zone": "a" * 5000})
        ),
        ({"zones": {"10.0.0.1": {"forZones": [{"name": "?"}, None]}}}, DropReason.INVALID_ZONE),
        bad_port("Upper", {"Port": 1}),
        bad_port("a", {"Port": 0}),
        bad_port("a", {"Port": 65536}),
        bad_port("a", {"Port": "80"}),
        bad_port("a", {"Port": 1, "Protocol": "ANY"}),
        bad_port("a", 80),
    ],
)
def test_a_bad_part_is_dropped_from_its_backend(fields, reason):
    record = decode(service_value(**fields))
    assert record.backends == (GOOD,)
    assert [(drop.address, drop.reason) for drop in record.drops] == [("10.0.0.1", reason)]


def test_hints_are_cut_to_eight_distinct_ones():
    hints = [{"name": name} for name in "aabcdefghij"]
    record = decode(service_value(zones={"10.0.0.1": {"zone": "a", "forZones": hints}}))
    assert (record.backends[0].for_zones, len(record.drops)) == (tuple("abcdefgh"), 1)


def test_unchanged_backends_are_the_previous_objects():
    first = decode(service_value(["10.0.0.1", "10.0.0.2"]))
    second = decode(service_value(["10.0.0.1", "10.0.0.2"], hostnames={"10.0.0.2": "b"}), first)
    assert second.backends[0] is first.backends[0]
    assert second.backends[1].hostname == "b"


def test_the_limit_on_backends_is_exact():
    addresses = [f"10.1.{n >> 8}.{n & 255}" for n in range(MAX_BACKENDS + 1)]
    assert len(decode(service_value(addresses[1:])).backends) == MAX_BACKENDS
    with pytest.raises(RecordError, match="backends: more than 50,000"):
        decode(service_value(addresses))
