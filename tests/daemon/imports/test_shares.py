"""How shares are read, how many endpoints they leave ready, and what is said about them."""

from collections import Counter

import pytest

from clustermesh.formats.records import Backend
from daemon.imports.reasons.shares import share_finding, share_of
from daemon.imports.rules import FAILOVER, MIN_READY, SHARE, parse_shares
from daemon.imports.steering.shares import chosen
from daemon.local.annotations import GLOBAL
from tests.daemon.imports.world import NAME, World

BLOCKS = {"east": 1, "west": 2, "north": 3}


def pods(cluster, count):
    return [f"10.{BLOCKS[cluster]}.0.{number + 1}" for number in range(count)]


@pytest.fixture
async def world(tmp_path):
    world = World(tmp_path, BLOCKS)
    world.restart()
    world.confirm()
    yield world
    world.set_leading(False)


def scale(world, counts, annotations=None):
    """Gives east, west and north that many Pods, and returns how many of each are ready."""
    for cluster, count in zip(BLOCKS, counts, strict=True):
        world.put(cluster, *pods(cluster, count))
    if annotations is not None:
        world.annotate({GLOBAL: "true", **annotations})
    ready = Counter(int(address.split(".")[1]) for address in world.settle())
    return tuple(ready[block] for block in BLOCKS.values())


@pytest.mark.parametrize(
    "text", ["local=50%,north=10%", " North = 10 % ;\r\nLOCAL=50,\r\n", "north=010\nlocal=50%"]
)
def test_shares_may_be_typed_in_any_case_and_spacing(text):
    assert parse_shares(text) == (("local", 50), ("north", 10))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10%", "not of the form CLUSTER=PERCENT"),
        ("north=0%", "drain the cluster"),
        ("north=10% west=5%", "not a whole percentage"),
        pytest.param("north=" + "9" * 200_000, "^.{,400}not a whole percentage", id="huge"),
        ("north=0.1", "not a whole percentage"),
        ("north=101", "not a whole percentage"),
        ("*=10%", "not a cluster name"),
        ("north=1,North=2", "twice"),
        ("north=60%,west=60%", "more than 100%"),
        ("north=\x1b[2J", r"\\x1b"),
    ],
)
def test_a_bad_share_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_shares(text)


@pytest.mark.parametrize(
    ("rules", "counts", "ready", "reason"),
    [
        ({SHARE: "north=10%"}, (9, 9, 9), (9, 9, 2), "ShareReached"),
        ({SHARE: "north=10%"}, (6, 7, 9), (6, 7, 1), "ShareCoarse"),
        ({SHARE: "north=10%"}, (7, 7, 9), (7, 7, 2), "ShareReached"),
        ({SHARE: "north=1%"}, (1, 1, 9), (1, 1, 1), "ShareCoarse"),
        ({SHARE: "north=50%"}, (9, 9, 2), (9, 9, 2), "ShareCoarse"),
        ({SHARE: "north=10%"}, (0, 0, 9), (0, 0, 9), "ShareNotApplied"),
        ({SHARE: "north=10%, west=10%"}, (0, 9, 9), (0, 9, 9), "ShareNotApplied"),
        ({SHARE: "north=10%, west=30%"}, (6, 9, 9), (6, 3, 1), "ShareReached"),
        ({SHARE: "north=10%, west=90%"}, (0, 9, 9), (0, 9, 1), "ShareReached"),
        ({SHARE: "north=10%", MIN_READY: "5"}, (1, 1, 9), (1, 1, 3), "ShareCoarse"),
        ({SHARE: "north=10%", FAILOVER: "north > *"}, (9, 9, 9), (0, 0, 9), "ShareNotApplied"),
        ({SHARE: "north=10%", FAILOVER: "north, east > *"}, (9, 9, 9), (9, 0, 1), "ShareReached"),
    ],
)
async def test_only_named_clusters_are_reduced_to_the_nearest_count(
    world, rules, counts, ready, reason
):
    assert scale(world, counts, rules) == ready
    routing = world.imports.routing_for(NAME)
    share = share_of(world.imports.decide(NAME), routing, "north")
    assert share.reached == round(100 * ready[2] / sum(ready))
    assert share_finding(share, routing, "north").reason == reason


async def test_a_share_follows_the_others_and_a_bad_value_keeps_the_last(world):
    assert scale(world, (9, 9, 9), {SHARE: "north=10%"}) == (9, 9, 2)
    world.set_reachable("west", False)
    assert scale(world, (9, 9, 9), {SHARE: "north=ten"}) == (9, 0, 1)
    world.restart()
    world.confirm()
    assert scale(world, (18, 9, 9)) == (18, 0, 2)
    world.set_policy("east", mode="Drained")
    assert scale(world, (18, 9, 9)) == (0, 0, 9)


async def test_the_smaller_of_a_policys_and_a_services_share_counts(world):
    world.set_policy("north", share=25)
    assert scale(world, (9, 9, 9)) == (9, 9, 6)
    assert scale(world, (9, 9, 9), {SHARE: "north=100%"}) == (9, 9, 6)
    assert scale(world, (9, 9, 9), {SHARE: "north=5%"}) == (9, 9, 1)
    world.set_policy("north")
    assert scale(world, (9, 9, 9), {}) == (9, 9, 9)
    assert world.imports.routing_for(NAME) is None


@pytest.mark.parametrize("others", ["east=1%, west=1%", "east=40%, west=40%, north=20%"])
async def test_an_annotation_that_names_every_cluster_does_not_lift_a_policys_share(world, others):
    world.set_policy("north", share=10)
    assert scale(world, (9, 9, 9), {SHARE: others}) == (9, 9, 2)
    routing = world.imports.routing_for(NAME)
    share = share_of(world.imports.decide(NAME), routing, "east")
    assert share_finding(share, routing, "east").reason == "ShareNotApplied"


async def test_a_share_holds_after_a_restart_while_policies_cannot_be_read(world):
    world.set_policy("north", share=10)
    assert scale(world, (9, 9, 9)) == (9, 9, 2)
    world.policies.unreadable = "denied"
    world.set_policy("north")
    world.restart()
    world.confirm()
    assert scale(world, (9, 9, 9)) == (9, 9, 2)


async def test_a_change_that_leaves_the_count_alone_queues_no_other_cluster(world):
    scale(world, (9, 9, 9), {SHARE: "north=10%"})
    world.put("east", *pods("east", 10))
    assert {pair.cluster for pair in world.told} == {"east"}


def test_the_choice_is_stable_and_differs_between_importers():
    backends = [Backend(address) for address in pods("north", 50)]
    first = set(chosen(backends, 5, "east", ()))
    assert first == set(chosen(reversed(backends), 5, "east", ()))
    assert first < set(chosen(backends, 6, "east", ()))
    assert first != set(chosen(backends, 5, "west", ()))
    for gone in backends:
        rest = [each for each in backends if each is not gone]
        assert first - {gone.address} <= set(chosen(rest, 5, "east", ()))
