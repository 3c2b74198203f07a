"""The steering annotations as people type them, and the names that qualifying gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clustermesh.formats.validate import is_dns_label
from daemon.imports.rules import (
    FAILOVER,
    MIN_READY,
    NO_RULES,
    QUALIFY_HOSTNAMES,
    Rules,
    parse_order,
    rules_of,
)
from daemon.imports.steering.reserves import qualify
from daemon.local.annotations import AFFINITY
from kube.types import ObjectMeta, Service


def rules(annotations, use_affinity=False):
    return rules_of(Service(ObjectMeta(annotations=annotations)), Rules, use_affinity=use_affinity)


@pytest.mark.parametrize(
    "order",
    ["local > west, north > *", "local>west,north>*", " Local >\r\n WEST ,\tnorth\u00a0> *\n"],
)
def test_spaces_line_ends_and_letter_case_make_no_difference(order):
    given = {FAILOVER: order, MIN_READY: " 2\n", QUALIFY_HOSTNAMES: "True "}
    assert rules(given) == Rules((("local",), ("west", "north"), ("*",)), 2, True)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("", "name is missing"),
        ("local >> west", "name is missing"),
        ("local > west north", '"west north" is not a cluster name'),
        ("local -> west", '"local -" is not a cluster name'),
        ("west > \x1b[2J", r'"\\x1b\[2j" is not'),
        ("west > *, west", "west is there twice"),
        ("a," * 100_000, "more than the 511 clusters"),
    ],
    ids=lambda text: text[:20],
)
def test_an_order_that_cannot_be_read_says_why_and_changes_nothing(order, cause):
    with pytest.raises(ValueError, match=cause):
        parse_order(order)
    assert rules({FAILOVER: order}) == NO_RULES


@pytest.mark.parametrize("number", ["0", "-1", "1.5", "two", "", "9" * 5000], ids=lambda t: t[:5])
def test_a_minimum_that_cannot_be_read_leaves_the_order_in_force(number):
    assert rules({FAILOVER: "west", MIN_READY: number}) == Rules((("west",),))


def test_ciliums_affinity_counts_only_under_the_flag_and_yields_to_ours():
    assert rules({AFFINITY: "local"}) == NO_RULES
    assert rules({AFFINITY: "Local"}, True).text == "local > *"
    assert rules({"io.cilium/service-affinity": "remote"}, True).text == "* > local"
    assert rules({AFFINITY: "none"}, True) == NO_RULES
    assert rules({AFFINITY: "local", FAILOVER: "west"}, True).text == "west"


labels = st.from_regex(r"a{40,55}[-a-z0-9]{0,7}[a-z0-9]", fullmatch=True)


@given(labels, labels, st.sampled_from(["e", "east", "c" * 32]))
def test_a_qualified_hostname_is_a_label_that_no_other_hostname_gets(one, other, cluster):
    assert is_dns_label(qualify(one, cluster))
    assert qualify(one, cluster).endswith(f"-{cluster}")
    assert (qualify(one, cluster) == qualify(other, cluster)) == (one == other)
