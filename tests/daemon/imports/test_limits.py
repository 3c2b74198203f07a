"""How long room is kept under maxEndpoints, and who gets it."""

import pytest

from clustermesh.formats.records import Backend
from daemon.imports.decision import Action, Decision, Reason
from daemon.imports.filters import limits
from daemon.imports.filters.policy import Policy
from daemon.imports.pairs import Pair, PairIndex
from daemon.local.annotations import GLOBAL
from kube.cache.store import Index
from tests.daemon.imports.world import NAME, World
from tests.support.pods import service
from tests.support.waits import eventually

ONE, TWO, THREE, BATCH = "10.1.0.1", "10.1.0.2", "10.1.0.3", "10.1.2.1"


@pytest.fixture
async def world(tmp_path):
    """`foo` has all of east's two places, and `batch` waits."""
    world = World(tmp_path, ["east"])
    world.put("east", ONE, TWO)
    world.restart()
    world.confirm()
    world.set_policy("east", max_endpoints=2)
    world.settle()
    world.annotate({GLOBAL: "true"}, name="batch")
    world.put("east", BATCH, name="batch")
    assert world.settle() == {ONE, TWO}
    yield world
    world.set_leading(False)


async def test_kept_room_goes_to_a_waiting_service_when_its_time_is_over(world, monkeypatch):
    monkeypatch.setattr(limits, "ROLLOUT_GRACE", 0.01)
    world.put("east", ONE)
    assert world.settle() == {ONE}
    await eventually(world.settle, {ONE, BATCH}, timeout=5)


async def test_kept_room_is_released_at_once_when_the_service_opts_out(world):
    world.put("east")
    assert world.settle() == set()
    world.annotate({})
    assert world.settle() == {BATCH}


async def test_no_room_is_kept_above_a_lowered_limit(world):
    world.set_policy("east", max_endpoints=1)
    world.put("east")
    world.settle()
    world.put("east", TWO, THREE)
    assert world.settle() == {TWO}


@pytest.mark.parametrize(("reason", "kept"), [(Reason.SYNCED, TWO), (Reason.UNPROVED, ONE)])
def test_a_ready_pod_takes_the_place_of_a_terminating_one_unless_the_peer_is_in_doubt(reason, kept):
    budget = limits.EndpointLimits(Index(None), PairIndex(), lambda _: None)
    about = service(), Pair(*NAME, "east"), Policy(max_endpoints=1)
    budget.commit(Decision(Action.PUBLISH, reason, [Backend(ONE)]), *about)
    rolling = Decision(Action.PUBLISH, reason, [Backend(ONE, ready=False), Backend(TWO)])
    assert [each.address for each in budget.screen(rolling, *about).backends] == [kept]
