"""The probes feature with no server: its inputs are fed by hand, and nothing is dialled."""

import asyncio
import math
from itertools import count

import msgspec
import pytest

from clustermesh.formats.keyspace import ClusterConfig
from clustermesh.peers.config_dir import ConfigDir
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.view import Cause, Problem, View
from daemon.features.probes import dial, prober, verdict
from daemon.features.probes.feature import feature
from daemon.features.probes.memory import CONFIG_MAPS, ConfigMap, Entry
from daemon.imports.filters.guard import AddressGuard
from daemon.imports.filters.policy_cache import PolicyCache
from daemon.imports.health import Reach
from daemon.imports.peers import Peers
from daemon.imports.settings import OnOverlap
from daemon.local.own_pods import PROBES_LABEL
from daemon.runtime.caches import Caches
from kube.errors import ApiError
from kube.events import Recorder
from kube.listeners import Listeners
from kube.types import ENDPOINT_SLICES, Endpoint, EndpointSlice, ObjectMeta
from lab.waiting import background
from tests.support.mesh.encoded import Table
from tests.support.waits import eventually, stays

OWN = ("10.1.0.1", "10.1.0.2")
THEIRS = ("10.2.0.1", "10.2.0.2")
STORE = "sync-probes"


class Leader:
    """The feature with one Cilium peer, west. Its network is the set `answering`."""

    def __init__(self, directory, monkeypatch):
        self.answering, self._rounds, self._revisions = {*OWN, *THEIRS}, 0, count(1)
        monkeypatch.setattr(dial, "probe", self._probe)
        monkeypatch.setattr(dial, "WAITS", (0.005, 0.01, 0.005))
        monkeypatch.setattr(prober, "PERIOD", 0.01)
        monkeypatch.setattr(verdict, "RECOVERY", 0)
        caches = Caches(None)
        mesh = Mesh(ConfigDir(directory, "here"), lambda _: True, cache_ttl=0, heartbeat_timeout=1)
        self.view = mesh.views["west"] = View("west", Table("west", ClusterConfig(7)), problem=None)
        self.view.contact_at, self.view.health_addresses = math.inf, THEIRS
        self._peers, self.policies = Peers(mesh, Listeners()), PolicyCache(caches)
        inputs = self._peers, self.policies, AddressGuard(caches, OnOverlap.WARN), Recorder(None)
        place = {"lease_name": "sync", "lease_namespace": "mesh", "probe_address": ""}
        self.feature = feature(
            caches, *inputs, lambda _: None, **place, cluster_name="east", dry_run=False
        )
        self.stored = caches.get(CONFIG_MAPS, namespace="mesh", name=STORE)
        self._own_slices = caches.get(ENDPOINT_SLICES, PROBES_LABEL, namespace="mesh")
        self.run_own_pods(*OWN)

    @property
    def found(self):
        return self._peers.health.pod_network("west")

    def probing(self):
        return background(self.feature.leader_tasks["prober"]())

    def problems(self):
        return {each.reason: each.message for each in self.feature.problems()}

    def run_own_pods(self, *addresses):
        endpoints = tuple(Endpoint((each,)) for each in addresses)
        self._own_slices.observe(EndpointSlice(self._meta(), "IPv4", endpoints), deleted=False)

    def store(self, entry):
        data = {"west": msgspec.json.encode(entry).decode()}
        self.stored.observe(ConfigMap(self._meta(), data), deleted=False)

    async def reaches(self, reach):
        await eventually(lambda: self.found.reach, reach)

    async def after_some_rounds(self):
        enough = self._rounds + 5
        await eventually(lambda: self._rounds >= enough)
        return self.found.reach

    def _meta(self):
        return ObjectMeta(STORE, "mesh", resource_version=str(next(self._revisions)))

    async def _probe(self, _first, addresses, _port):
        self._rounds += addresses == THEIRS
        if answers := self.answering.intersection(addresses):
            return verdict.Round(dict.fromkeys(answers, 0.002))
        await asyncio.sleep(sum(dial.WAITS))
        return verdict.Round()


@pytest.fixture
def leader(tmp_path, monkeypatch):
    return Leader(tmp_path, monkeypatch)


async def test_a_list_that_is_briefly_empty_does_not_end_a_verdict(leader, monkeypatch):
    async with leader.probing():
        await leader.reaches(Reach.REACHABLE)
        leader.answering -= set(THEIRS)
        await leader.reaches(Reach.UNREACHABLE)
        for listed in (), THEIRS, ():
            leader.view.health_addresses = listed
            assert await leader.after_some_rounds() is Reach.UNREACHABLE
        monkeypatch.setattr(prober, "WITHDRAWAL", 0)
        await leader.reaches(Reach.NOT_PROBED)


async def test_the_fix_names_both_clusters_since_a_fleet_shows_it_among_others(leader):
    leader.answering -= set(THEIRS)
    async with leader.probing():
        await leader.reaches(Reach.NEVER_ANSWERED)
        assert "east's Pods have a route to west's Pods" in leader.found.fix


async def test_stored_addresses_are_doubted_for_as_long_as_the_peer_is_listed(leader, monkeypatch):
    monkeypatch.setattr(verdict, "START_GRACE", 0)
    leader.store(Entry(Reach.REACHABLE, THEIRS, cilium=True))
    leader.view.problem = Problem(Cause.SYNCING, "listing")
    leader.answering -= set(THEIRS)
    async with leader.probing():
        await eventually(lambda: "may be out of date" in leader.found.cause)
        assert await leader.after_some_rounds() is Reach.NOT_PROBED
        leader.view.problem = Problem(Cause.UNREACHABLE, "cut")
        await leader.reaches(Reach.UNREACHABLE)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [(Reach.REACHABLE, Reach.NOT_PROBED), (Reach.UNREACHABLE, Reach.UNREACHABLE)],
)
async def test_probes_that_an_unreadable_policy_stops_are_shown_as_paused(leader, stored, shown):
    def deny(denied):
        leader.policies.cache.denied = denied
        leader.policies.cache.state_listeners.notify()

    leader.store(Entry(stored, THEIRS, cilium=True))
    deny(True)
    assert (leader.found.reach, "probes are paused" in leader.found.cause) == (shown, True)
    async with leader.probing():
        await stays(lambda: leader.found.reach, shown, seconds=0.1)
        deny(False)
        await leader.reaches(Reach.REACHABLE)


async def test_own_pods_that_are_silent_or_missing_are_reported_while_a_peer_answers(leader):
    async with leader.probing():
        assert (await leader.after_some_rounds(), leader.problems()) == (Reach.REACHABLE, {})
        leader.answering -= set(OWN)
        await eventually(lambda: list(leader.problems()), ["OwnPodsSilent"])
        leader.answering.update(OWN)
        await eventually(leader.problems, {})
        leader.run_own_pods()
        assert list(leader.problems()) == ["OwnPodsSilent"]
    assert leader.problems() == {}


async def test_verdicts_that_cannot_be_stored_are_reported_with_the_cause(leader):
    leader.stored.denied = True
    assert leader.problems() == {}  # there is none to store yet
    async with leader.probing():
        await leader.reaches(Reach.REACHABLE)
        assert f"{STORE} (we may not read it)" in leader.problems()["VerdictsNotStored"]
        leader.stored.denied = False
        assert leader.problems() == {}
        leader.feature.controllers[0].errors[STORE] = ApiError("exceeded quota", 403)
        assert "exceeded quota" in leader.problems()["VerdictsNotStored"]
