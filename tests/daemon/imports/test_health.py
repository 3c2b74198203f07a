"""What verdicts, declared drains and grace periods do to the slices, write by write."""

import asyncio

import pytest

from clustermesh.read.store.view import Cause, Problem
from daemon.imports.filters.policy import Mode
from daemon.imports.pairs import Pair
from daemon.imports.rules import FAILOVER
from daemon.imports.steering import marks
from daemon.local.annotations import GLOBAL
from kube.workqueue.urgency import Urgency
from tests.daemon.imports.world import NAME, World
from tests.support.steering import EAST, WEST
from tests.support.waits import eventually

CUT = Problem(Cause.UNREACHABLE, "cut")
OF_EAST, OF_WEST = Pair(*NAME, "east"), Pair(*NAME, "west")


@pytest.fixture
async def world(tmp_path):
    world = World(tmp_path, ["east", "west"])
    world.put("west", WEST)
    world.restart()
    world.confirm()
    world.settle()
    yield world
    world.set_leading(False)


def writes_after_restart(world):
    world.restart()
    unconfirmed = [write for pair in sorted(world.told) for write in world.sync(pair)]
    world.confirm()
    return len(unconfirmed) + sum(len(list(world.sync(pair))) for pair in (OF_EAST, OF_WEST))


@pytest.mark.parametrize("etcd_away", [False, True])
async def test_a_verdict_moves_traffic_to_the_next_tier_with_urgent_writes_only(world, etcd_away):
    world.annotate({GLOBAL: "true", FAILOVER: "west > east"})
    assert world.settle() == {WEST}
    if etcd_away:
        world.peers["west"].set_problem(Problem(Cause.SYNCING, "connecting"))
        assert world.settle() == {WEST}
    urgencies = set()
    world.imports.listeners.append(lambda _, urgency: urgencies.add(urgency))
    world.set_reachable("west", False)
    list(world.sync(OF_WEST))
    assert world.ready() == {WEST}  # east is not ready in its slice yet
    assert world.settle() == world.serving() == {EAST}
    assert urgencies == {Urgency.LIVE}
    assert writes_after_restart(world) == 0


async def test_a_first_answer_queues_nothing(world):
    world.set_reachable("west", True)
    assert not world.told
    assert world.imports.routing_for(NAME) is None


async def test_what_is_spared_is_healthy_first_then_stale_then_unreachable(tmp_path):
    world = World(tmp_path, ["cut", "stale", "drained"])
    addresses = {name: f"10.{number}.0.1" for number, name in enumerate(world.peers, 1)}
    for name, address in addresses.items():
        world.put(name, address)
    world.restart()
    world.confirm()
    world.set_reachable("cut", False)
    world.peers["stale"].set_problem(CUT)
    for name in ("stale", "drained"):
        world.health.set_declared_drain(name, "")
    for name in ("drained", "stale", "cut"):
        assert world.settle() == {addresses[name]}
        world.put(name)
    world.set_leading(False)


async def test_a_peer_that_answers_again_is_used_even_while_its_etcd_is_away(world):
    world.set_reachable("west", False)
    assert world.settle() == {EAST}
    world.restart()
    world.peers["west"].set_problem(CUT)
    world.set_reachable("west", True)
    assert world.settle() == world.serving() == {EAST, WEST}
    assert world.imports.routing_for(NAME) is None


async def test_a_block_wins_over_a_declared_drain_and_our_own_policy_does_nothing(world):
    world.health.set_declared_drain("west", "kernel")
    assert world.imports.policy_of("west").described == "drained at its own request (kernel)"
    assert (world.settle(), world.serving()) == ({EAST}, {EAST, WEST})
    world.set_policy("west", mode="Blocked")
    world.settle()
    assert not world.imports.slices[OF_WEST]
    world.set_policy("here", mode="Blocked")
    assert world.imports.policy_of("here").mode is Mode.ACTIVE
    world.health.set_declared_drain("here", "")
    assert world.imports.policy_of("here").mode is Mode.DRAINED


async def test_the_progress_of_a_declared_drain_follows_the_slices(world):
    def progress_before_and_after():
        before = world.drains.of("west")
        world.settle()
        return before.pending, world.drains.of("west")

    assert progress_before_and_after() == (0, (0, []))
    world.health.set_declared_drain("west", "")
    assert progress_before_and_after() == (1, (0, []))
    world.put("east")
    assert progress_before_and_after() == (0, (0, [NAME]))
    world.health.set_declared_drain("west", None)
    assert progress_before_and_after() == (1, (0, []))


async def test_reserves_stop_serving_after_the_grace_period_unless_they_are_the_last(world):
    world.set_policy("west", mode="Drained", grace_period="50ms")
    await eventually(lambda: world.settle() and world.serving(), {EAST})
    assert writes_after_restart(world) == 0
    world.put("east")
    assert world.settle() == world.serving() == {WEST}


async def test_reserves_serve_until_another_cluster_is_ready_in_the_slices(world):
    world.annotate({})
    world.set_policy("west", mode="Drained", grace_period="0s")
    assert world.settle() == set()
    world.annotate({GLOBAL: "true"})
    list(world.sync(OF_WEST))
    assert world.serving() == {WEST}
    assert world.settle() == world.serving() == {EAST}


@pytest.mark.parametrize(
    ("start", "serving"),
    [("2020-01-01T00:00:00.000+00:00", {EAST}), (None, {EAST, WEST}), ("soon", {EAST, WEST})],
    ids=["long ago", "as a release wrote it", "spoilt"],
)
async def test_the_grace_period_runs_from_the_time_in_the_slices(world, start, serving):
    world.health.set_declared_drain("west", "")
    world.settle()
    await asyncio.sleep(0.002)  # so that a new start would be written as another time
    assert writes_after_restart(world) == 0
    world.set_leading(False)
    world.annotate_slices(OF_WEST, {marks.GRACE_FROM: start})
    assert writes_after_restart(world) > 0
    assert world.serving() == serving
    await asyncio.sleep(0.002)
    assert writes_after_restart(world) == 0
