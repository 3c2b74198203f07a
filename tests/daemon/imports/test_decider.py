"""The cached decision, fed by hand: which filters run again, and who is told."""

import msgspec
import pytest

from clustermesh.config_dir import ConfigDir
from clustermesh.keyspace import ClusterConfig
from clustermesh.mesh import Mesh
from clustermesh.peer import Peer
from clustermesh.steps import finish
from daemon.imports import decider
from daemon.imports.annotations import GLOBAL
from daemon.imports.decider import Imports, Trigger
from daemon.imports.decision import Reason
from daemon.imports.guard import AddressGuard
from daemon.imports.pairs import Pair
from daemon.imports.services import LocalServices
from daemon.imports.settings import OnOverlap, OnStale
from daemon.runtime.caches import Caches
from kube.types import ObjectMeta, Service, ServiceSpec
from tests.support.encoded import service_value
from tests.support.tables import Table

NAME = ("shop", "foo")


class World:
    def __init__(self, directory, clusters):
        caches = Caches(None)
        self.local = LocalServices(caches, True)
        mesh = Mesh(ConfigDir(directory, "local"), lambda _: True, cache_ttl=0, heartbeat_timeout=1)
        guard = AddressGuard(caches, OnOverlap.WARN)
        self.imports = Imports(caches, mesh, self.local, guard, OnStale.WITHDRAW)
        self.peers = {name: Peer(name, mesh.listeners) for name in clusters}
        self._revision = 0
        for name, peer in self.peers.items():
            mesh.views[name] = peer.view
            peer.listed(Table(name, ClusterConfig(7)), 1)
            self.put(name, "10.1.0.1")
        self.annotate({GLOBAL: "true"})

    def put(self, cluster, *addresses):
        peer, value = self.peers[cluster], service_value(addresses, name="foo", cluster=cluster)
        peer.apply([finish(peer.view.table.decode(b"shop/foo", value, None, False))], 1)

    def annotate(self, annotations):
        self._revision += 1
        meta = ObjectMeta(name="foo", namespace="shop", uid="1", annotations=annotations)
        meta = msgspec.structs.replace(meta, resource_version=str(self._revision))
        self.local.services.observe(Service(meta, ServiceSpec(cluster_ip="None")), deleted=False)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, [f"c{number}" for number in range(200)])


def test_a_change_runs_the_filters_for_its_own_cluster_only(world, monkeypatch):
    before, told, ran = dict(world.imports.decide(NAME).clusters), [], []
    proof = decider.proof
    monkeypatch.setattr(decider, "proof", lambda *a, **k: ran.append(a[1].name) or proof(*a, **k))
    world.imports.listeners.append(lambda *news: told.append(news))

    world.put("c7", "10.1.0.2")
    after = world.imports.decide(NAME).clusters
    assert (ran, told) == (["c7"], [(Pair(*NAME, "c7"), Trigger.RECORD)])
    assert [backend.address for backend in after["c7"].backends] == ["10.1.0.2"]
    assert [name for name in before if after[name] is not before[name]] == ["c7"]


def test_a_change_of_the_service_reaches_every_cluster(world):
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.SYNCED
    told = []
    world.imports.listeners.append(lambda pair, _: told.append(pair))
    world.annotate({})
    assert len(told) == 200
    assert {world.imports.decision_for(pair).reason for pair in told} == {Reason.NOT_GLOBAL}


def test_a_new_leader_decides_nothing_from_an_older_view(world):
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.SYNCED
    world.imports.set_leading(True)
    assert world.imports.decision_for(Pair(*NAME, "c7")).reason is Reason.UNPROVED
