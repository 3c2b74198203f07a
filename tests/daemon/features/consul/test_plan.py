"""The rules that need no server."""

from collections import Counter

import msgspec
import pytest
import typer

from clustermesh.formats.records import Backend, Port
from daemon.cli.options.consul import parse_address
from daemon.features.consul.client import batches
from daemon.features.consul.entries import InstanceId
from daemon.features.consul.names import NameOwners
from daemon.features.consul.plan import Source, changes, choose_port, instances_for
from daemon.features.consul.settings import NAME, PORT, SYNC, ConsulSettings, settings_of
from daemon.imports.pairs import Pair
from kube.types import ObjectMeta, Service

PAIR = Pair("shop", "db", "east")


def backends(*port_maps):
    return [
        Backend(f"10.1.0.{n}", tuple(sorted(Port(*port) for port in ports.items())))
        for n, ports in enumerate(port_maps, start=1)
    ]


def instances(given, name="db-shop", wish=""):
    settings = ConsulSettings(name, wish, (), ())
    port = choose_port(wish, Counter(backend.ports for backend in given))
    return instances_for("west", PAIR, settings, port, Source(given))


@pytest.mark.parametrize(
    ("wish", "port_maps", "expected"),
    [
        ("", [{"a": 1, "b": 2}, {"b": 2}], [2, 2]),
        ("", [{"a": 9, "b": 2}], [2]),
        ("", [{"a": 1, "b": 8}, {"b": 9}], [8, 9]),
        ("", [{"a": 5}, {"a": 5}, {"other": 5}], [5, 5, 5]),
        ("", [{"a": 5}, {"a": 5}, {"other": 6}], [5, 5, None]),
        ("", [{}, {}], [0, 0]),
        ("a", [{"a": 1, "b": 2}, {"b": 2}], [1, None]),
        (443, [{"a": 1}, {}], [443, 443]),
    ],
)
def test_each_backend_gets_its_number_of_the_port_or_fails_its_check(wish, port_maps, expected):
    given = backends(*port_maps)
    for ordered, numbers in ((given, expected), (given[::-1], expected[::-1])):
        found = instances(ordered, wish=wish).values()
        assert [i.registration.port if i.status == "passing" else None for i in found] == numbers


def test_meta_stays_within_consuls_limit():
    [instance] = instances(backends({f"p{n}": n for n in range(1, 101)})).values()
    assert 50 < len(instance.registration.meta) <= 64


def test_without_proof_an_instance_goes_only_for_a_successor_or_a_clash():
    def removed(wanted, source):
        return [c.id.address for c in changes(existing, wanted, source) if c.new is None]

    given = backends({}, {}, {})
    existing = instances(given)
    assert removed({}, Source(complete=False)) == []
    assert removed({}, Source(complete=False, forbidden=lambda _: {"10.1.0.2"})) == ["10.1.0.2"]
    assert removed(instances(given[:1], "renamed"), Source(complete=False)) == ["10.1.0.1"]
    assert len(removed({}, Source())) == 3


def test_an_id_is_read_back_and_a_foreign_one_is_not():
    id_ = InstanceId("west", "shop", "db", "db-shop", "fd00::1")
    assert InstanceId.parse("clustermesh_west_shop_db_db-shop_fd00::1") == id_
    for foreign in ("web-b9fe4d6d03e0", "clustermesh_west", "x_a_b_c_d_e", "clustermesh_a___d_e"):
        assert InstanceId.parse(foreign) is None


def test_large_operations_make_smaller_transactions_and_stay_in_pairs():
    groups = [(n, [{"Service": "x" * 20_000}, {"Check": n}]) for n in range(40)]
    packed = list(batches(groups))
    assert [key for keys, _ in packed for key in keys] == list(range(40))
    for keys, operations in packed:
        assert len(operations) == 2 * len(keys)
        assert len(msgspec.json.encode(operations)) < 512_000


@pytest.mark.parametrize(
    ("name", "annotations", "expected", "reasons"),
    [
        ("db", {NAME: "a.b", PORT: "80"}, ("db-shop", 80), ["InvalidConsulAnnotation"]),
        ("db", {NAME: "Consul", PORT: "0"}, ("db-shop", "0"), ["InvalidConsulAnnotation"]),
        ("d" * 60, {}, ("d" * 60 + "-shop", ""), ["ConsulNameTooLong"]),
    ],
)
def test_an_unusable_name_is_reported(name, annotations, expected, reasons):
    settings = settings_of(Service(ObjectMeta(name, "shop", annotations=annotations)))
    assert (settings.name, settings.port) == expected
    assert [problem.reason for problem in settings.problems] == reasons


def test_an_opt_out_that_is_no_boolean_is_reported():
    settings = settings_of(Service(ObjectMeta("db", "shop", annotations={SYNC: "off"})))
    assert [problem.reason for problem in settings.problems] == ["InvalidConsulAnnotation"]


def test_a_name_stays_with_its_holder_even_when_that_has_no_backends():
    names, first, holder = NameOwners(lambda _: None), ("a-b", "c"), ("b", "c-a")
    names.claim(first, "c-a-b")
    names.claim(holder, "c-a-b")
    assert names.owner("c-a-b") == first
    names.hold("east", {("c-a-b", holder)})
    assert names.owner("c-a-b") == holder
    names.hold("east", set())
    assert names.owner("c-a-b") == holder
    names.claim(holder, "")
    assert names.owner("c-a-b") == first


@pytest.mark.parametrize("text", ["http://me:secret@c", "c:8500/?token=secret", "c:0", "ftp://c"])
def test_a_bad_address_is_refused_and_not_repeated(text):
    with pytest.raises(typer.BadParameter, match="write it like") as refusal:
        parse_address(text)
    assert "secret" not in str(refusal.value)
