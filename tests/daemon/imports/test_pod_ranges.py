"""The filter for the Peers' podCIDRs."""

from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from clustermesh.formats.records import Backend
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.filters.pod_ranges import PodRanges

NETWORKS = st.builds(
    lambda form, number, bits: ip_network(form[0].format(number, form[1] - bits), strict=False),
    st.sampled_from([("10.0.0.{}/{}", 32), ("a00::{:x}/{}", 128)]),
    st.integers(0, 15),
    st.integers(0, 3),
)


@given(st.lists(NETWORKS, max_size=6), st.lists(NETWORKS, max_size=6))
def test_just_the_addresses_in_another_clusters_ranges_are_left_out(theirs, wanted):
    ours = [each for each in wanted if not any(each.overlaps(other) for other in theirs)]
    addresses = [*ip_network("10.0.0.0/27"), *ip_network("a00::/123")]
    offer = Decision(Action.PUBLISH, Reason.SYNCED, [Backend(str(each)) for each in addresses])
    screened = PodRanges({"north": theirs, "west": ours}).screen(offer, "west", [])
    foreign = [str(each) for each in addresses if any(each in network for network in theirs)]
    assert [drop.address for drop in screened.drops] == foreign
    assert len(screened.backends) == len(addresses) - len(foreign)
