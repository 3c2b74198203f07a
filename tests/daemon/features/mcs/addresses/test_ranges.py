"""The order in which an import asks for addresses."""

from ipaddress import ip_network

import pytest

from daemon.features.mcs.addresses.ranges import Ranges, probe_order

CART = ("shop", "cart")
RANGES = Ranges(["set"], [ip_network("10.200.0.0/16"), ip_network("fd00:200::/64")], [])


def test_first_choices_never_change_between_releases():
    first = [next(RANGES.choices(CART, family, "")) for family in ("IPv4", "IPv6")]
    assert first == ["10.200.204.134", "fd00:200::7f04:efb0:1992:ad58"]


def test_probing_visits_each_usable_address_once():
    assert sorted(probe_order(CART, ip_network("10.0.0.0/29"))) == [
        f"10.0.0.{n}" for n in range(1, 7)
    ]
    assert list(probe_order(CART, ip_network("10.0.0.0/32"))) == []


def test_a_pin_is_read_as_people_type_it():
    verdict = RANGES.verdict(CART, ["10.200.0.7", "fd00:200::a"], " FD00:200:0::A , 10.200.0.7\n")
    assert verdict == (True, "Pinned", "the export pins 10.200.0.7 and fd00:200::a")


@pytest.mark.parametrize(
    "pin", ["10.96.0.10", "10.200.255.255", "10.200.0.1,10.200.0.2", "soon", "10.200.0.07"]
)
def test_a_pin_that_is_no_address_of_the_range_is_ignored_and_reported(pin):
    first = next(RANGES.choices(CART, "IPv4", ""))
    assert next(RANGES.choices(CART, "IPv4", pin)) == first
    assert RANGES.verdict(CART, [first], pin)[:2] == (False, "InvalidPin")


def test_a_family_that_the_range_lacks_is_reported():
    ranges = RANGES._replace(networks=RANGES.networks[:1])
    ips = [next(ranges.choices(CART, "IPv4", "")), "fd00:96::5"]
    message = "ServiceCIDR set has no IPv6, so fd00:96::5 is this cluster's own choice"
    assert ranges.verdict(CART, ips, "") == (False, "RangeLacksFamily", message)
