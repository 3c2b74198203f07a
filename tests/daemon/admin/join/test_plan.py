"""What `join` decides, from the facts of each cluster."""

from dataclasses import replace

import pytest

from tests.daemon.admin.join.planning import (
    IMAGE,
    bare,
    by_name,
    cilium,
    member,
    networks,
    peer,
    planned,
    refusal,
    release,
    spec,
)

CONNECTED = "Connected", "True"


def test_a_bare_cluster_gets_the_chart_the_range_and_every_peer():
    plan = planned(bare("east", "10.1.0.0/16"), bare("west", "10.2.0.0/16"))
    east, west = plan.steps
    assert east.values == {
        "clusterName": "east",
        "exporter": {"clusterID": east.spec.cluster_id},
        "mesh": {"enabled": True},
        "mcs": {"enabled": True, "clustersetServiceCIDR": "clusterset", "dns": {"enabled": True}},
        "image": {"repository": "registry.example/sync", "tag": "1"},
    }
    assert east.service_cidr == west.service_cidr == networks("198.18.0.0/15")
    assert list(plan.peers_to_write(west)) == ["east", "west"]
    assert not plan.remarks


def test_joined_clusters_have_nothing_to_change():
    plan = planned(member("east", 1, peer("west", 2)), member("west", 2, peer("east", 1)))
    assert [plan.in_words(step) for step in plan.steps] == [[], []]


def test_a_release_keeps_its_values():
    own = {"clusterName": "one", "replicas": 3, "mcs": {"allowExportedKeys": ["team"]}}
    (step,) = planned(bare("east", release=release(own)), image={}).steps
    assert (step.name, step.values["replicas"]) == ("one", 3)
    assert step.values["mcs"]["allowExportedKeys"] == ["team"]
    assert "image" not in step.values


def test_a_newcomer_gets_a_members_image_and_without_one_an_image_is_asked_for():
    _, north = planned(member("east", 1), bare("north"), image={}).steps
    assert north.values["image"]["repository"] == IMAGE["repository"]
    assert "--image" in refusal(bare("north"), image={}).fix


def test_cilium_gives_the_name_and_id_and_keeps_its_own_mcs():
    config = cilium(cluster_name="blue", cluster_id="7", clustermesh_enable_mcs_api="true")
    (step,) = planned(bare("east", cilium=config)).steps
    assert (step.name, step.spec.cluster_id, step.service_cidr) == ("blue", 7, ())
    assert step.values["mcs"] == {"dns": {"enabled": True}}


def test_ciliums_defaults_are_no_name_and_no_id():
    (step,) = planned(bare("east", cilium=cilium(cluster_name="default", cluster_id="0"))).steps
    assert step.name == "east"
    assert step.spec.cluster_id > 0


def test_a_context_that_is_no_name_needs_one():
    facts = bare("admin@east")
    assert "--name admin@east=NAME" in refusal(facts).fix
    assert planned(facts, names={"admin@east": "east"}).steps[0].name == "east"


def test_two_clusters_of_one_name_are_refused():
    assert refusal(bare("a"), bare("b"), names={"b": "a"}).reason == "SameName"
    reads_another_west = member("east", 1, peer("west", 2, CONNECTED))
    assert "leave west" in refusal(reads_another_west, bare("west")).fix


def test_a_cluster_that_was_built_again_gets_its_id_back():
    plan = planned(member("east", 1, peer("west", 2)), bare("west", "10.2.0.0/16"))
    assert plan.steps[1].spec.cluster_id == 2
    assert plan.in_words(plan.steps[0]) == ["update the endpoints, CA of the Peer west"]


def test_a_member_is_renamed_only_while_it_has_no_peers():
    assert refusal(member("east", 1, peer("west", 2)), names={"east": "new"}).reason == "InUse"
    plan = planned(member("east", 1), names={"east": "new"})
    assert "delete the Peer east, which has its former name" in plan.in_words(plan.steps[0])


def test_teams_that_join_alone_get_different_ids_and_can_choose():
    ids = [planned(bare(name)).steps[0].spec.cluster_id for name in ("east", "west", "north")]
    assert len(set(ids)) == 3
    assert planned(bare("east"), ids={"east": 9}).steps[0].spec.cluster_id == 9


def test_the_id_of_a_member_that_was_not_given_is_not_picked():
    favourite = planned(bare("north")).steps[0].spec.cluster_id
    east = member("east", 1, peer("west", favourite))
    assert planned(east, bare("north")).steps[1].spec.cluster_id not in (1, favourite)
    found = refusal(east, bare("north"), ids={"north": favourite})
    assert (found.subject, found.reason) == ("north", "IDClash")


@pytest.mark.parametrize(("pods", "owner"), [("10.1.3.0/24", "east"), ("10.2.3.0/24", "west")])
def test_overlapping_pod_ranges_are_refused_also_against_a_member_not_given(pods, owner):
    clusters = bare("north", pods), member("east", 1, peer("west", 2))
    found = refusal(*clusters)
    assert (found.subject, found.reason) == ("north", "PodCIDRClash")
    assert f"{owner}'s" in found.message
    assert planned(*clusters, pod_cidrs={"north": networks("10.3.0.0/16")})


def test_the_ranges_of_many_nodes_fit_in_a_peer():
    nodes = [f"10.1.{number}.0/24" for number in range(0, 256, 2)]
    assert planned(bare("east", *nodes)).steps[0].spec.pod_cidrs == ("10.1.0.0/16",)


def test_a_member_that_was_not_given_is_copied_to_the_newcomer_and_needs_its_peer():
    plan = planned(member("east", 1, peer("west", 2, knows=("east",))), bare("north"))
    assert [step.copies for step in plan.steps] == [{}, {"west": spec("west", 2)}]
    specs = {"east": spec("east", 1), "north": spec("north", 3)}
    assert plan.needs_of_others(specs) == {"west": ["north"]}


def test_a_cluster_that_left_does_not_come_back_from_one_that_missed_it():
    east = member("east", 1, peer("west", 2), peer("gone", 3))
    assert not planned(east, member("west", 2, peer("east", 1))).steps[1].copies


@pytest.mark.parametrize(("version", "copied"), [("0.2.0", []), ("", ["gone"])])
def test_a_cluster_that_was_removed_while_dead_brings_no_member_back(version, copied):
    # Without a version north has never read east, as when their first join was interrupted.
    east = peer("east", 1, version=version)
    plan = planned(member("east", 1), member("north", 3, east, peer("gone", 4)))
    assert list(plan.steps[0].copies) == copied


def test_a_refused_peer_is_reported_and_holds_up_nothing():
    twin = peer("twin", 1, ("Accepted", "False", "IDClash", "east already has the ID 1.\nFix"))
    plan = planned(member("east", 1, twin), bare("north", "10.3.0.0/16"))
    assert not plan.steps[1].copies
    assert ["--id" in each.fix for each in plan.remarks] == [True]


@pytest.mark.parametrize(
    "fields",
    [
        {"pod_ranges": networks("198.18.0.0/16")},
        {"node_ranges": networks("198.19.0.4/32")},
        {"service_cidrs": {"kubernetes": networks("198.18.0.0/20")}},
    ],
)
def test_the_clusterset_range_avoids_every_clusters_ranges(fields):
    plan = planned(bare("east"), replace(bare("west"), **fields))
    assert {step.service_cidr for step in plan.steps} == {networks("100.124.0.0/14")}


def test_a_newcomer_gets_the_members_range_and_one_for_its_other_family():
    both = {"kubernetes": networks("10.96.0.0/16", "fd00:96::/108")}
    plan = planned(member("east", 1, clusterset="10.240.0.0/12"), bare("north", service_cidrs=both))
    assert plan.steps[1].service_cidr == networks("10.240.0.0/12", "fd00:240::/108")


@pytest.mark.parametrize(
    "fields", [{"no_service_cidr": "it is denied"}, {"node_ranges": networks("198.18.0.4/32")}]
)
def test_a_cluster_that_cannot_have_the_range_does_not_name_it(fields):
    plan = planned(member("east", 1), bare("north", "10.3.0.0/16", **fields))
    assert not plan.steps[1].service_cidr
    assert "clustersetServiceCIDR" not in plan.steps[1].values["mcs"]
    assert "ordinary Service range" in plan.remarks[0].message


def test_a_member_without_the_range_gets_one_only_on_request():
    east = member("east", 1, clusterset="")
    assert not planned(east).steps[0].runs_helm
    assert planned(east, clusterset=networks("10.240.0.0/12")).steps[0].service_cidr
    assert "Pods of east" in refusal(east, clusterset=networks("10.0.0.0/12")).message


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"release": release({"exporter": {"etcd": {"endpoints": ["x"]}}})}, "ExternalEtcd"),
        ({"release": release({"mode": "sidecar"})}, "Mode"),
        ({"release": release({"sync": {"dryRun": True}})}, "Mode"),
        ({"release": release({}, status="uninstalling")}, "Uninstalling"),
        ({"release": release({}, version="9.0.0")}, "NewerChart"),
        ({"release": release({"image": {"tag": "0.1.0"}}, version="0.1.0")}, "OldImage"),
        ({"manager": "Flux"}, "NotHelm"),
        ({"version": "v1.28.9-eks-1"}, "OldKubernetes"),
    ],
)
def test_an_installation_that_join_would_break_is_refused(fields, reason):
    assert refusal(replace(bare("east"), **fields), image={}).reason == reason


def test_a_member_that_another_tool_manages_gets_only_peers():
    plan = planned(member("east", 1, release=None, manager="Flux"), bare("west"))
    assert plan.in_words(plan.steps[0]) == ["create the Peer west"]


@pytest.mark.parametrize("status", ["pending-install", "pending-upgrade", "failed"])
def test_an_unfinished_release_is_upgraded_though_its_values_are_right(status):
    east = member("east", 1)
    assert planned(replace(east, release=east.release._replace(status=status))).steps[0].runs_helm


def test_a_skewed_clock_is_a_warning_and_from_an_hour_on_an_error():
    east = bare("east", "10.1.0.0/16")
    assert planned(east, bare("west", "10.2.0.0/16", clock=600)).remarks[0].reason == "ClockSkew"
    found = refusal(east, bare("west", clock=-7200))
    assert found.subject == "west"
    assert "120 minutes behind east's" in found.message


def test_pods_in_another_clusters_service_range_are_warned_of():
    own = {"kubernetes": networks("10.2.0.0/20")}
    east = bare("east", "10.1.0.0/16", service_cidrs=own, peers=by_name(peer("west", 2)))
    assert [each.reason for each in planned(east).remarks] == ["ServiceRange"]
