"""Orders of events that a test on servers could not arrange."""

import pytest

from clustermesh.read.store.view import Cause, Problem
from daemon.imports.decision import Standing
from daemon.imports.pairs import Pair
from daemon.imports.rules import FAILOVER
from daemon.local.annotations import GLOBAL, SYNC_SLICES
from kube.types import ServicePort, ServiceSpec
from tests.daemon.imports.world import NAME, World
from tests.support.steering import EAST, LOCAL, WEST

CUT = Problem(Cause.UNREACHABLE, "cut")


@pytest.fixture
async def world(tmp_path):
    world = World(tmp_path, ["east", "west"])
    world.put("west", WEST)
    world.restart()
    world.confirm()
    yield world
    world.set_leading(False)


def order(world, text, **options):
    world.annotate({GLOBAL: "true", SYNC_SLICES: "true", FAILOVER: text}, **options)
    return world.settle()


async def test_changes_between_two_writes_get_no_more_than_the_limit(world):
    world.set_policy("east", max_endpoints=1)
    world.settle()
    for addresses in (["10.1.0.2"], [EAST, "10.1.0.2"]):
        world.put("east", *addresses)
        world.imports.commit(NAME)
    assert len(world.settle() - {WEST}) == 1


@pytest.mark.parametrize("text", ["east > west", "*"])
async def test_draining_the_last_peer_spares_it_and_ends_no_other_drain(world, text):
    order(world, text)
    world.set_policy("east", mode="Drained")
    assert world.settle() == {WEST}
    world.set_policy("west", mode="Drained")
    assert world.settle() == {WEST}
    assert world.imports.decision_for(Pair(*NAME, "west")).standing is Standing.SPARED


async def test_a_drained_peer_that_has_not_answered_since_a_restart_is_not_put_to_use(world):
    world.set_policy("west", mode="Drained")
    assert world.settle() == {EAST}
    world.restart()
    world.peers["east"].set_problem(CUT)
    assert world.settle() == {EAST}


async def test_a_peer_whose_records_expire_does_not_count(world):
    assert order(world, "west > east") == {WEST}
    world.peers["west"].set_problem(Problem(Cause.SYNCING, "listing"))
    assert world.settle() == {WEST}
    world.peers["west"].set_problem(
        Problem(Cause.SYNCING, "records expired", writer_may_be_dead=True)
    )
    assert world.settle() == {WEST, EAST}


async def test_a_bad_order_changes_nothing_also_without_slices(world):
    assert order(world, "local") == set()
    assert order(world, "local >") == set()


async def test_a_restart_reports_no_failover_that_has_happened_already(world):
    shifts = []
    world.imports.tier_listeners.append(lambda _, change: shifts.append(change))
    world.run_locally(LOCAL)
    order(world, "* > local")
    for cluster in world.peers:
        world.put(cluster)
    world.settle()
    world.restart()
    world.confirm()
    world.settle()
    assert [(shift.old_tier, shift.new_tier) for shift in shifts] == [(0, 1)]


async def test_local_endpoints_that_lack_the_services_ports_do_not_count(world):
    world.run_locally(LOCAL)
    spec = ServiceSpec(cluster_ip="10.96.0.9", ports=(ServicePort(80, "http"),))
    assert order(world, "local > west", spec=spec) == {LOCAL, WEST}
