from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from daemon.imports.filters.addresses import starting_with, text_prefixes

# Zero groups are where IPv6 spelling varies, so they are made common.
groups = st.lists(st.sampled_from([0, 0, 1, 0x96, 0xFD00]), min_size=8, max_size=8)
ipv6 = groups.map(lambda values: ip_address(":".join(f"{value:x}" for value in values)))


@given(st.ip_addresses(v=4) | ipv6, st.integers(0, 128))
def test_the_quick_screen_lets_no_address_of_a_range_through(address, length):
    network = ip_network((address, min(length, address.max_prefixlen)), strict=False)
    assert str(address).startswith(tuple(text_prefixes(network)))


def test_the_quick_screen_passes_pod_ranges_beside_the_usual_service_range():
    prefixes = tuple(text_prefixes(ip_network("10.96.0.0/12")))
    assert not any(ip.startswith(prefixes) for ip in ("10.95.0.1", "10.112.0.1", "10.9.6.1"))


@given(st.lists((st.ip_addresses(v=4) | ipv6).map(str), min_size=1), st.data())
def test_the_search_finds_just_the_addresses_with_a_prefix(addresses, data):
    heads = [address[:length] for address in addresses for length in (0, 1, 3, 50)]
    prefixes = tuple(data.draw(st.lists(st.sampled_from([*heads, "10.96."]), max_size=3)))
    expected = {address for address in addresses if address.startswith(prefixes)}
    assert set(starting_with(prefixes, sorted(addresses))) == expected
