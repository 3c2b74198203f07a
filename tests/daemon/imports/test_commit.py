"""Asking for a decision changes nothing. Committing the same decision does."""

import asyncio
from copy import deepcopy

import pytest

from daemon.imports.decision import Standing
from daemon.imports.pairs import Pair
from daemon.imports.rules import FAILOVER
from daemon.local.annotations import GLOBAL
from tests.daemon.imports.world import NAME, World
from tests.support.steering import EAST, WEST


@pytest.fixture
async def world(tmp_path):
    """A Service that has failed over to west, under a limit on east."""
    world = World(tmp_path, ["east", "west"])
    world.restart()
    world.confirm()
    world.put("west", WEST)
    world.put("east")
    world.set_policy("east", max_endpoints=2)
    world.annotate({GLOBAL: "true", FAILOVER: "east > west"})
    assert world.settle() == {WEST}
    yield world
    world.set_leading(False)


@pytest.fixture
async def effects(world, monkeypatch):
    """A function that returns all that a commit can change."""
    loop, timers, events = asyncio.get_running_loop(), [], []
    call_later = loop.call_later
    monkeypatch.setattr(loop, "call_later", lambda *a: timers.append(a[0]) or call_later(*a))
    world.imports.tier_listeners.append(lambda _, change: events.append(change))

    def snapshot():
        budgets = world.imports._limits._budgets
        return {
            "budgets": {peer: (each.total, dict(each.admitted)) for peer, each in budgets.items()},
            "routings": deepcopy(world.imports.committed_routings),
            "timers": len(timers),
            "events": len(events),
            "queued": set(world.told),
            "watch": world.own_slices.wanted.is_set(),
        }

    return snapshot


def ask(world):
    world.imports.routing_for(NAME)
    for cluster in (*world.peers, "unknown"):
        world.imports.decision_for(Pair(*NAME, cluster))
    return world.imports.decide(NAME)


def changed(before, after):
    return {key for key in before if before[key] != after[key]}


async def test_deciding_changes_no_budget_timer_event_or_watch(world, effects):
    world.restart()
    world.put("east", EAST)
    world.confirm()
    world.told.clear()
    world.own_slices.wanted.clear()
    before = effects()

    asked = ask(world)
    assert asked.clusters["west"].standing is Standing.LEAVING
    assert effects() == before

    assert world.imports.commit(NAME) == asked
    assert changed(before, effects()) == {"budgets", "routings", "timers", "queued", "watch"}


async def test_deciding_a_failback_leaves_the_committed_routing_alone(world, effects):
    world.set_policy("east", mode="Drained", max_endpoints=2)
    world.put("east", EAST)
    assert world.settle() == {WEST}
    world.set_policy("east", max_endpoints=2)
    world.set_policy("west", mode="Blocked")
    before = effects()

    asked = ask(world)
    assert asked.clusters["east"].standing is Standing.IN_USE
    assert effects() == before

    assert world.imports.commit(NAME) == asked
    assert changed(before, effects()) == {"routings", "events"}


async def test_a_standby_applies_the_limit_to_what_the_slices_hold(world):
    world.put("east", EAST)
    world.settle()
    world.set_leading(False)
    world.annotate({GLOBAL: "true"}, name="batch")
    world.put("east", "10.1.0.8", "10.1.0.9", name="batch")
    decision = world.imports.decision_for(Pair("shop", "batch", "east"))
    assert (len(decision.backends), len(decision.drops)) == (1, 1)


@pytest.mark.parametrize("cause", ["tiers", "drain"])
def test_a_standby_watches_local_endpoints_once_something_is_steered(tmp_path, cause):
    world = World(tmp_path, ["east"])
    assert not world.own_slices.wanted.is_set()
    if cause == "tiers":
        world.annotate({GLOBAL: "true", FAILOVER: "local > east"})
    else:
        world.set_policy("east", mode="Drained")
    assert world.own_slices.wanted.is_set()
