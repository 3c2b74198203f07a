"""The cached decision, fed by hand: which filters run again, and who is told."""

import pytest

from daemon.imports import decider
from daemon.imports.decision import Reason
from daemon.imports.pairs import Pair
from daemon.local.opt_in import Refusal
from kube.workqueue.urgency import Urgency
from tests.daemon.imports.world import NAME, World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, [f"c{number}" for number in range(200)])


@pytest.mark.parametrize("ask", ["decide", "commit"])
def test_a_change_runs_the_filters_for_its_own_cluster_only(world, monkeypatch, ask):
    before, told, ran = world.imports.commit(NAME).clusters, [], []
    proof = decider.proof
    monkeypatch.setattr(decider, "proof", lambda *a, **k: ran.append(a[2].name) or proof(*a, **k))
    world.imports.listeners.append(lambda *event: told.append(event))

    world.put("c7", "10.1.0.2")
    after = getattr(world.imports, ask)(NAME).clusters
    assert (ran, told) == (["c7"], [(Pair(*NAME, "c7"), Urgency.BATCHED)])
    assert [backend.address for backend in after["c7"].backends] == ["10.1.0.2"]
    assert [name for name in before if after[name] is not before[name]] == ["c7"]


def test_a_change_of_the_service_reaches_every_cluster(world):
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.SYNCED
    told = []
    world.imports.listeners.append(lambda pair, _: told.append(pair))
    world.annotate({})
    assert len(told) == 200
    assert {world.imports.decision_for(pair).reason for pair in told} == {Refusal.NOT_GLOBAL}


def test_a_new_leader_decides_nothing_from_an_older_view(world):
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.SYNCED
    world.set_leading(True)
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.UNPROVED


def test_a_standby_that_is_asked_about_each_cluster_runs_its_filters_once(world, monkeypatch):
    ran, proof = [], decider.proof
    monkeypatch.setattr(decider, "proof", lambda *a, **k: ran.append(a[2].name) or proof(*a, **k))
    for cluster in world.peers:
        world.imports.decision_for(Pair(*NAME, cluster))
    assert sorted(ran) == sorted(world.peers)

    world.put("c7", "10.1.0.2")
    [backend] = world.imports.decision_for(Pair(*NAME, "c7")).backends
    assert backend.address == "10.1.0.2"
