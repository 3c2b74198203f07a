"""What a slice says: families, labels, owner, annotations, zones and hints."""

import pytest
from msgspec.structs import replace

from kube.reconciler import Node, Pod
from kube.reconciler.template import TRIGGER_TIME_ANNOTATION
from kube.types import HEADLESS_LABEL, Endpoint
from tests.support.pods import (
    LABELS,
    OWNER,
    PORTS,
    READY,
    UNREADY,
    plan_for,
    pod,
    service,
    slice_of,
    synced,
    writes,
)

MODE = "service.kubernetes.io/topology-mode"
OLD_MODE = "service.kubernetes.io/topology-aware-hints"
NODES = {zone: Node(zone, zone) for zone in "abc"} | {"bare": Node("bare")}
ADDRESS = {"IPv4": "10.0.0.1", "IPv6": "fd00::1"}


def hints_in(slices):
    return [
        "".join(hint.name for hint in endpoint.hints.for_zones) if endpoint.hints else "-"
        for each in slices
        for endpoint in each.endpoints
    ]


@pytest.mark.parametrize(
    ("families", "cluster_ip", "expected"),
    [
        ((), "10.96.0.9", ["IPv4"]),
        ((), "fd00:96::9", ["IPv6"]),
        ((), "None", ["IPv4", "IPv6"]),
        (("IPv4",), "", ["IPv4"]),
        (("IPv4",), "10.96.0.9", ["IPv4"]),
        (("IPv6",), "None", ["IPv6"]),
        (("IPv6",), "fd00:96::9", ["IPv6"]),
        (("IPv4", "IPv6"), "10.96.0.9", ["IPv4", "IPv6"]),
    ],
)
def test_each_family_of_the_service_gets_a_slice(families, cluster_ip, expected):
    members = [Pod(address, PORTS, READY, "a") for address in ADDRESS.values()]
    slices = synced(members, of=service(ip_families=families, cluster_ip=cluster_ip), nodes=NODES)
    assert [each.address_type for each in slices] == expected
    for each in slices:
        assert each.endpoints == (Endpoint((ADDRESS[each.address_type],), READY, zone="a"),)
        assert each.metadata.owner_references == (OWNER,)
        assert (HEADLESS_LABEL in each.metadata.labels) == (cluster_ip in ("", "None"))


@pytest.mark.parametrize(
    ("cluster_ip", "before", "after"),
    [("None", None, ""), ("None", "x", ""), ("10.96.0.9", "", None)],
)
def test_a_wrong_headless_label_alone_is_repaired(cluster_ip, before, after):
    labels = {k: v for k, v in (LABELS | {HEADLESS_LABEL: before}).items() if v is not None}
    existing = [slice_of([pod(0)], labels=labels)]
    (repaired,) = synced([pod(0)], existing, of=service(cluster_ip=cluster_ip))
    assert repaired.metadata.labels.get(HEADLESS_LABEL) == after


def test_our_own_labels_beat_the_services():
    (new,) = synced([], of=service(labels={"from": "service"}), labels={"from": "us"})
    assert new.metadata.labels["from"] == "us"


def test_an_owner_that_lost_its_controller_flag_is_repaired_in_place():
    existing = [slice_of([pod(0)], owner_references=(replace(OWNER, controller=False),))]
    (write,) = plan_for([pod(0)], existing)
    assert write.slice == replace(existing[0], metadata=write.slice.metadata)
    assert write.slice.metadata.owner_references == (OWNER,)


def test_an_update_keeps_the_revision_and_what_others_added_but_not_a_trigger_time():
    annotations = {"theirs": "x", "ours": "old", TRIGGER_TIME_ANNOTATION: "2020-01-01T00:00:00Z"}
    old = slice_of([], annotations=annotations, finalizers=("a/b",), uid="u", resource_version="7")
    (write,) = plan_for([pod(0, PORTS)], [old], annotations={"ours": None, "new": "y"})
    assert write.slice.metadata == replace(old.metadata, annotations={"theirs": "x", "new": "y"})


def test_foreign_annotations_alone_cause_no_write():
    old = slice_of([pod(0)], annotations={"theirs": "x", TRIGGER_TIME_ANNOTATION: "x"})
    assert plan_for([pod(0)], [old]) == []


def test_a_new_hostname_is_an_update_that_moves_nothing():
    (write,) = plan_for([pod(0, hostname="b")], [slice_of([pod(0, hostname="a")])])
    assert (write.slice.endpoints[0].hostname, write.added, write.removed) == ("b", set(), set())


@pytest.mark.parametrize(
    ("annotations", "distribution", "expected"),
    [
        ({}, "", "------"),
        ({}, "PreferClose", "abbbcc"),
        ({}, "PreferSameZone", "abbbcc"),
        ({}, "PreferSameNode", "abbbcc"),
        ({}, "example.com/other", "------"),
        ({MODE: "Auto"}, "PreferClose", "aabbcc"),
        ({MODE: "auto"}, "", "aabbcc"),
        ({OLD_MODE: "auto"}, "", "aabbcc"),
        ({MODE: "disabled"}, "", "------"),
        ({MODE: "Auto", OLD_MODE: "disabled"}, "PreferClose", "abbbcc"),
    ],
)
def test_hints_follow_the_service(annotations, distribution, expected):
    members = [
        pod(index, node_name=zone, for_zones=(hint,))
        for index, (zone, hint) in enumerate(zip("abbbcc", "aabbcc", strict=True))
    ]
    of = service(annotations=annotations, traffic_distribution=distribution)
    (write,) = plan_for(members, of=of, nodes=NODES)
    assert "".join(hints_in([write.slice])) == expected


def test_an_endpoint_that_is_unready_or_has_no_zone_gets_no_hint():
    members = [
        pod(0, node_name="a"),
        pod(1, PORTS, UNREADY, node_name="a"),
        pod(2, node_name="bare"),
    ]
    slices = synced(members, of=service(traffic_distribution="PreferClose"), nodes=NODES)
    assert hints_in(slices) == ["a", "-", "-"]


def test_hints_are_taken_off_when_the_service_stops_asking():
    members = [pod(0, node_name="a")]
    hinted = synced(members, of=service(traffic_distribution="PreferClose"), nodes=NODES)
    assert writes(plan_for(members, hinted, nodes=NODES)) == (0, 1, 0)
    assert hints_in(synced(members, hinted, nodes=NODES)) == ["-"]
