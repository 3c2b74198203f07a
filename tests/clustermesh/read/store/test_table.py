"""Last good records, and the removals that an unreadable one blocks."""

import pytest
from structlog.testing import capture_logs

from clustermesh.formats.keyspace import ClusterConfig, Format
from clustermesh.formats.records import Port
from tests.support.mesh.encoded import Table, endpoint, port, service_value, slice_value

CART, DB = ("shop", "cart"), ("shop", "db")
KEY = b"shop/cart"


@pytest.fixture
def table():
    return Table("east", ClusterConfig(7))


@pytest.fixture
def slices():
    return Table("east", ClusterConfig(7, format=Format.ENDPOINT_SLICES))


def addresses(table, name=CART):
    return sorted(backend.address for backend in table.service(name).backends)


def put_slice(table, name, *parts, **head):
    return table.put(f"shop/{name}".encode(), slice_value(*parts, name=name, **head))


def test_only_a_real_change_is_reported(table):
    assert table.put(KEY, service_value()) == {CART}
    assert table.put(KEY, service_value(labels={"unused": "x"})) == set()
    assert table.delete(KEY) == {CART}
    assert table.delete(KEY) == set()
    assert (table.records, table.services, table.service(CART)) == ({}, {}, None)


def test_a_bad_value_leaves_the_last_good_one_in_force(table):
    table.put(KEY, service_value())
    for _ in range(2):
        table.put(KEY, b"{")
    assert (addresses(table), table.may_be_incomplete(CART)) == (["10.0.0.1"], False)
    assert table.rejected[KEY].has_last_good
    table.put(KEY, service_value(["10.0.0.2"]))
    assert (addresses(table), table.rejected) == (["10.0.0.2"], {})


@pytest.mark.parametrize("end", [lambda t: t.delete(KEY), lambda t: t.put(KEY, service_value())])
def test_a_value_that_was_never_good_blocks_its_services_removals_until_it_goes(table, end):
    for _ in range(2):
        assert table.put(KEY, b"{") == {CART}
    assert (table.may_be_incomplete(CART), table.may_be_incomplete(DB)) == (True, False)
    assert end(table) == {CART}
    assert (table.may_be_incomplete(CART), table.rejected) == (False, {})


def test_a_record_cannot_speak_for_another_key(table):
    table.put(KEY, service_value())
    assert table.put(b"shop/db", service_value(["10.6.6.6"])) == {DB}
    assert (addresses(table), table.service(DB)) == (["10.0.0.1"], None)


@pytest.mark.parametrize("key", [b"", b"shop", b"shop/", b"shop/cart/x", b"Shop/cart", b"\xff\n/a"])
def test_a_senseless_key_is_rejected_and_casts_no_doubt(table, key):
    table.put(key, service_value())
    assert table.rejected[key].key.isprintable()
    assert (table.records, table.may_be_incomplete(CART)) == ({}, False)


def test_last_good_values_carry_over_to_a_new_listing_of_the_same_format(table, slices):
    table.put(KEY, service_value())
    for value in (service_value(), b"{"):
        listed = Table("east", table.config)
        listed.put(KEY, value, earlier=table)
        assert listed.service(CART) is table.service(CART)
    slices.put(KEY, b"{", earlier=table)
    assert (slices.service(CART), slices.may_be_incomplete(CART)) == (None, True)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (service_value(["10.0.0.2"]), ["10.0.0.1", "10.0.0.2"]),
        (service_value([]), ["10.0.0.1"]),
        (service_value(shared=False), ["10.0.0.1"]),
    ],
    ids=["replaced", "emptied", "unshared"],
)
def test_a_stale_peer_can_add_but_not_remove(table, value, expected):
    table.put(KEY, service_value())
    table.put(KEY, value, gains_only=True)
    assert addresses(table) == expected


def test_the_same_fault_is_logged_once(table):
    with capture_logs() as logs:
        for number in range(1, 4):
            table.put(b"shop/db", b"{")
            table.put(KEY, service_value([f"10.0.0.{number}", "127.0.0.1"]))
    assert [line["event"] for line in logs] == ["rejected a record", "dropped part of a record"]


def test_a_services_slices_are_merged(slices):
    put_slice(slices, "a", endpoint("10.0.0.1"))
    put_slice(slices, "b.1", endpoint("fd00::1"), family="IPv6")
    assert addresses(slices) == ["10.0.0.1", "fd00::1"]
    assert slices.delete(b"shop/a") == {CART}
    assert addresses(slices) == ["fd00::1"]


def test_a_relabelled_slice_changes_both_services(slices):
    put_slice(slices, "a", endpoint("10.0.0.1"))
    assert put_slice(slices, "a", endpoint("10.0.0.1"), service="db") == {CART, DB}
    assert list(slices.services) == [DB]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_an_address_in_two_slices_is_ready_if_either_says_so(slices, names):
    put_slice(slices, names[0], endpoint("10.0.0.1", ready=False), port("old"))
    put_slice(slices, names[1], endpoint("10.0.0.1"), port("new"))
    (backend,) = slices.service(CART).backends
    assert (backend.ready, backend.ports) == (True, (Port("new", 8080),))


def test_an_address_in_two_slices_has_the_ports_of_both(slices):
    put_slice(slices, "a", endpoint("10.0.0.1"), port("b", 2))
    put_slice(slices, "b", endpoint("10.0.0.1"), port("a", 1))
    assert [each.ports for each in slices.service(CART).backends] == [(Port("a", 1), Port("b", 2))]


def test_unreadable_slices_block_removals_in_their_namespace_until_the_last_goes(slices):
    slices.put(b"shop/a", b"?")
    slices.put(b"shop/b", b"?")
    slices.delete(b"shop/a")
    assert [slices.may_be_incomplete(name) for name in (CART, DB, ("bank", "db"))] == [
        True,
        True,
        False,
    ]
    put_slice(slices, "b")
    assert not slices.may_be_incomplete(DB)


def test_an_unreadable_slice_with_a_last_good_value_casts_no_doubt(slices):
    put_slice(slices, "a", endpoint("10.0.0.1"))
    slices.put(b"shop/a", b"?")
    assert (addresses(slices), slices.may_be_incomplete(DB)) == (["10.0.0.1"], False)


def test_a_bad_value_first_met_in_a_listing_blocks_removal_until_a_good_one_comes(table):
    table.put(KEY, service_value())
    relisted = Table("east", table.config)
    relisted.put(KEY, b"{", earlier=table)
    relisted.put(KEY, b"[")
    assert (addresses(relisted), relisted.may_be_incomplete(CART)) == (["10.0.0.1"], True)
    relisted.put(KEY, service_value())
    assert not relisted.may_be_incomplete(CART)
