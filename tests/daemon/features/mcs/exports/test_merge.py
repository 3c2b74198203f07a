"""The conflict rules, and the record of a merge's inputs."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from clustermesh.formats.export_rules import check_export
from clustermesh.formats.records import Export, Port
from daemon.features.mcs.exports.memory import remembered
from daemon.features.mcs.exports.merge import merge
from daemon.features.mcs.objects import wanted_import
from daemon.features.mcs.shapes.shape import Shape

START = datetime(2026, 1, 1, tzinfo=UTC)
HTTP, DNS = Port("http", 80), Port("dns", 53, "UDP")
BOTH = ("IPv4", "IPv6")


def export(cluster, second=0, ports=(HTTP,), **fields):
    return Export(cluster, "shop", "cart", START + timedelta(seconds=second), ports=ports, **fields)


def reasons(*exports):
    return [conflict.reason for conflict in merge(exports).conflicts]


@st.composite
def meshes(draw):
    one_of = st.sampled_from
    numbers = st.tuples(one_of([80, 81, 82]), one_of(["TCP", "UDP"]))
    exports = []
    for cluster in draw(st.sets(one_of("abcde"), min_size=1).map(sorted)):
        names = draw(one_of([[""], ["x"], ["y"], ["x", "y"], ["y", "x"], ["z", "x"]]))
        taken = draw(st.lists(numbers, min_size=len(names), max_size=len(names), unique=True))
        timeout = draw(one_of([0, 10, 20]))
        fields = {
            "ports": tuple(Port(name, *at) for name, at in zip(names, taken, strict=True)),
            "type": draw(one_of(["ClusterSetIP", "Headless"])),
            "session_affinity": "ClientIP" if timeout else "None",
            "affinity_timeout": timeout,
            "ip_families": draw(one_of([(), BOTH[:1], BOTH[1:], BOTH, BOTH[::-1]])),
            "labels": draw(one_of([{}, {"a": ""}, {"b": "2", "a": "1"}])),
        }
        exports.append(export(cluster, draw(st.integers(0, 2)), **fields))
    return exports


@given(meshes(), st.data())
def test_the_order_of_arrival_does_not_matter(exports, data):
    assert merge(data.draw(st.permutations(exports))) == merge(exports)


@given(meshes())
def test_any_merge_makes_a_valid_service_with_all_of_the_winners_ports(exports):
    merged = merge(exports)
    check_export(replace(merged.winner, ports=merged.ports, ip_families=merged.families_for(BOTH)))
    assert set(merged.winner.ports) <= set(merged.ports) <= {p for e in exports for p in e.ports}


@given(meshes())
def test_an_import_gives_back_the_exports_that_it_was_made_from(exports):
    imported = wanted_import(None, merge(exports), BOTH, (), "local", None, Shape.DERIVED)
    assert remembered(imported) == {each.cluster: each for each in exports}


def test_the_oldest_wins_and_then_the_first_by_name():
    assert merge([export("a", 1), export("c"), export("b")]).winner.cluster == "b"


def test_the_same_ports_in_another_order_are_no_conflict():
    assert reasons(export("a", ports=(HTTP, DNS)), export("b", ports=(DNS, HTTP))) == []


def test_ports_are_a_union_in_which_a_taken_name_or_number_is_dropped():
    later = export("b", 1, (Port("http", 81), Port("web", 80), DNS))
    assert merge([export("a"), later]).ports == (HTTP, DNS)
    assert reasons(export("a"), export("b", ports=(HTTP, DNS))) == ["PortConflict"]


def test_every_conflict_is_reported():
    fields = {"type": "Headless", "session_affinity": "ClientIP", "affinity_timeout": 5}
    fields |= {"internal_traffic_policy": "Local", "traffic_distribution": "PreferClose"}
    fields |= {"labels": {"a": "b"}, "annotations": {"a": "b"}, "ip_families": ("IPv6",)}
    found = reasons(export("a", ip_families=("IPv4",)), export("b", ports=(DNS,), **fields))
    assert [reason.removesuffix("Conflict") for reason in found] == [
        *("Port", "Type", "SessionAffinity", "SessionAffinityConfig", "InternalTrafficPolicy"),
        *("TrafficDistribution", "Labels", "Annotations", "IPFamily"),
    ]


def test_what_an_older_cilium_does_not_say_is_no_conflict():
    newer = export("b", internal_traffic_policy="Cluster", ip_families=("IPv4",))
    assert reasons(export("a"), newer) == []
    assert merge([export("a")]).families_for(["IPv6"]) == ("IPv6",)


def test_each_cluster_gets_those_of_the_winners_families_that_it_can_serve():
    dual, four = export("a", ip_families=BOTH), export("b", 1, ip_families=("IPv4",))
    six = export("c", 2, ip_families=("IPv6",))
    merged = merge([dual, four, six])
    assert (merged.families_for(BOTH), merged.families_for(["IPv6"])) == (BOTH, ("IPv6",))
    gaps = "IPv4 cannot reach the backends in c; IPv6 cannot reach the backends in b"
    assert merged.conflicts == (("IPFamilyConflict", gaps),)
    assert merge([four, six]).families_for(["IPv6"]) == ("IPv6",)
    assert merge([four]).families_for(["IPv6"]) == ()


def test_one_peers_large_export_costs_no_other_its_record():
    wide = export("b", 1, tuple(Port(f"p{n}-{'x' * 50}", n) for n in range(1, 1000)))
    wordy = export("c", 2, annotations={"a": "x" * 100_000})
    imported = wanted_import(
        None, merge([export("a"), wide, wordy]), BOTH, (), "local", None, Shape.DERIVED
    )
    assert remembered(imported) == {"a": export("a"), "c": export("c", 2)}
