"""The daemon with probes on, against real servers. It runs in this process, and dials nothing."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from clustermesh.formats.keyspace import NODES, data_prefix
from daemon import app
from daemon.cli.options.flags import with_defaults
from daemon.cli.options.run import RunOptions
from daemon.cli.settings import settings_from
from daemon.features.probes import dial, prober, verdict
from daemon.imports.health import ClusterHealth, Reach
from daemon.local.own_pods import PROBE_PORT, PROBES_LABEL
from daemon.settings import Settings
from lab.waiting import background
from tests.support.clients import account_with, command, events
from tests.support.exporting import endpoint_slice
from tests.support.mesh.remote_members import Home
from tests.support.steering import set_policy
from tests.support.waits import eventually, stays

OWN = ("10.1.0.1", "10.1.0.2")
THEIRS = ("10.2.0.1", "10.2.0.2", "10.2.0.3")
STORE = "clustermesh-sync-probes"
KUBERNETES = {"namespace": "default", "name": "kubernetes"}
POLICY = {
    "apiVersion": "clustermesh-sync.dev/v1alpha1",
    "kind": "PeerPolicy",
    "metadata": {"name": "west"},
}


class Stage:
    """A cluster whose daemons probe a pretended network, twenty times as often as usual."""

    def __init__(self, home, monkeypatch):
        self.home = home
        self.answering = {*OWN, *THEIRS}
        self.dialled = set()
        self._healths = []
        self._defaults = with_defaults(RunOptions, cluster_name="here")
        monkeypatch.setattr(dial, "probe", self._probe)
        monkeypatch.setattr(dial, "WAITS", (0.02, 0.03, 0.02))
        monkeypatch.setattr(prober, "PERIOD", 0.05)
        monkeypatch.setattr(verdict, "RECOVERY", 0.5)
        monkeypatch.setattr("daemon.imports.peers.ClusterHealth", self._new_health)

    @asynccontextmanager
    async def daemon(self, **changes):
        """Runs a daemon, and yields a function that gives what it finds of a peer."""
        settings = replace(
            settings_from(self._defaults, Settings),
            kubeconfig=str(self.home.plane.kubeconfig),
            clustermesh_config=self.home.scene.config.path,
            lease_namespace=self.home.namespace.name,
            leader_election=False,
            mesh=True,
            http_address="",
            debug_address="",
        )
        self._healths.clear()
        async with background(app.run(replace(settings, **changes))):
            (health,) = await eventually(lambda: self._healths)
            yield health.pod_network

    async def member(self, name="west", probes=THEIRS):
        remote = await self.home.remote(name, 2)
        await remote.put_member(probes=probes)
        await self.home.apply(remote)
        return remote

    async def stored(self):
        found = await self.home.api.items("v1", "ConfigMap", self.home.namespace.name)
        data = next((o.get("data", {}) for o in found if o["metadata"]["name"] == STORE), {})
        return {name: json.loads(text)["verdict"] for name, text in data.items()}

    def _new_health(self):
        self._healths.append(ClusterHealth())
        return self._healths[-1]

    async def _probe(self, first, addresses, port):
        for tried in first, addresses:
            self.dialled |= {(address, port) for address in tried}
            if answers := self.answering.intersection(tried):
                return verdict.Round(dict.fromkeys(answers, 0.002))
        await asyncio.sleep(sum(dial.WAITS))
        return verdict.Round()


@pytest.fixture
async def stage(scene, plane_with_crds, monkeypatch):
    home = await Home.create(scene, plane_with_crds)
    own = endpoint_slice(home.namespace.name, STORE, STORE, OWN)
    own["metadata"]["labels"][PROBES_LABEL] = "true"
    await home.api.apply(own)
    # The tests of `cleanup` share this cluster, and would find it.
    store = {"apiVersion": "v1", "kind": "ConfigMap"}
    store["metadata"] = {"namespace": home.namespace.name, "name": STORE}
    scene.push_async_callback(home.api.delete, store)
    return Stage(home, monkeypatch)


async def reaches(found, reach, cluster="west"):
    __tracebackhide__ = True
    await eventually(lambda: found(cluster).reach, reach)


async def test_a_cut_is_found_announced_and_ended(stage):
    await stage.member()
    async with stage.daemon() as found:
        await reaches(found, Reach.REACHABLE)
        assert found("west").round_trip == 0.002
        assert stage.dialled == {(OWN[0], PROBE_PORT), (THEIRS[0], PROBE_PORT)}

        stage.answering.clear()
        await eventually(lambda: "no Pod of ours" in found("west").cause)
        assert found("west").reach is Reach.NOT_PROBED
        stage.answering.update(OWN)
        await reaches(found, Reach.UNREACHABLE)
        assert "TCP port 9892 at 10.2.0.1, 10.2.0.2, 10.2.0.3" in found("west").cause
        stage.answering.add(THEIRS[2])
        await reaches(found, Reach.REACHABLE)

        async def reasons():
            listed = await stage.home.api.items("v1", "Event", "default")
            uid = (await stage.home.api.items("clustermesh-sync.dev/v1alpha1", "Peer"))[0]
            ours = (e for e in listed if e["involvedObject"].get("uid") == uid["metadata"]["uid"])
            return {each["reason"] for each in ours} >= {"PodsUnreachable", "PodsReachable"}

        await eventually(reasons)


async def test_a_verdict_outlasts_a_restart_and_a_standby_has_it_too(stage):
    shop, west = stage.home.namespace, await stage.member()
    east = await stage.home.remote("east", 3)
    await stage.home.apply(east)
    await west.put(shop.name, "db", ["10.2.0.50"])
    await east.put(shop.name, "db", ["10.3.0.50"])
    await shop.service("db")

    async def ready():
        slices = await shop.api.items("discovery.k8s.io/v1", "EndpointSlice", shop.name)
        endpoints = (e for s in slices if s["metadata"]["name"] != STORE for e in s["endpoints"])
        return {e["addresses"][0]: e["conditions"]["ready"] for e in endpoints}

    async with stage.daemon(leader_election=True) as leader:
        await reaches(leader, Reach.REACHABLE)
        await eventually(ready, {"10.2.0.50": True, "10.3.0.50": True})
        async with stage.daemon(leader_election=True) as standby:
            await reaches(standby, Reach.REACHABLE)
            west.listener.set_serving(False)
            stage.answering -= set(THEIRS)
            await reaches(standby, Reach.UNREACHABLE)
            assert standby("west")[:4] == leader("west")[:4]
            await eventually(ready, {"10.2.0.50": False, "10.3.0.50": True})

    west.listener.set_serving(True)
    watcher = await stage.home.scene.watcher(shop)
    with capture_logs() as logs:
        async with stage.daemon() as found:
            await reaches(found, Reach.UNREACHABLE)
            await stays(lambda: found("west").reach, Reach.UNREACHABLE)
            assert not [each for each in logs if each["event"] == "Pod network changed"]
            assert watcher.writes == 0
            stage.answering.update(THEIRS)
            await eventually(stage.stored, {"west": "reachable"})

    flags = f"--kubeconfig={stage.home.plane.kubeconfig}", stage.home.flags[1]
    ran = await command("cleanup", "--yes", *flags)
    assert (ran.status, STORE in ran.out) == (0, True), ran
    assert await stage.stored() == {}


async def test_only_permitted_addresses_are_dialled_and_a_policy_opts_out(stage):
    home = stage.home
    taken = await home.api.get({"apiVersion": "v1", "kind": "Service", "metadata": KUBERNETES})
    refused = ("127.0.0.1", "169.254.0.1", "example.com", OWN[1], "10.3.0.1", "192.0.2.1")
    await stage.member(probes=(*refused, taken["spec"]["clusterIP"], "10.2.0.9"))
    await home.apply(await home.remote("north", 3), podCIDRs=["10.3.0.0/16"])
    await set_policy(home.api, "west", allowedCIDRs=["0.0.0.0/1", "169.0.0.0/8"])
    home.scene.push_async_callback(home.api.delete, POLICY)
    async with stage.daemon() as found:
        await reaches(found, Reach.NEVER_ANSWERED)
        assert {address for address, _ in stage.dialled} == {OWN[0], "10.2.0.9"}

        await set_policy(home.api, "west", allowedCIDRs=["10.9.0.0/16"])
        await eventually(lambda: "none of its probe addresses" in found("west").cause)
        await set_policy(home.api, "west", probe=False)
        await eventually(lambda: found("west").cause, "its PeerPolicy sets probe to false")
        stage.dialled.clear()
        await stays(lambda: stage.dialled, set())


@pytest.mark.parametrize("cached", [False, True], ids=["direct", "kvstoremesh"])
async def test_eight_of_ciliums_nodes_are_probed_and_those_that_go_are_replaced(stage, cached):
    east = await stage.home.scene.peer("east", cached=cached)
    prefix = data_prefix("east", NODES, cached)
    keys = {f"10.2.{n}.7": f"{prefix}node-{n}" for n in range(20)}
    for address, key in keys.items():
        await east.put_raw(key, json.dumps({"IPv4HealthIP": address, "IPv6HealthIP": ""}).encode())

    def probed():
        return {address for address, port in stage.dialled if port == 4240}

    async with stage.daemon() as found:
        await reaches(found, Reach.NEVER_ANSWERED, "east")
        first = probed()
        assert len(first) == 8
        stage.answering.update(keys)
        await reaches(found, Reach.REACHABLE, "east")

        for address in sorted(first)[:3]:
            await east.etcd.admin.delete(keys[address])
        stage.answering -= set(keys)
        await eventually(lambda: len(probed() - first), 3)
        await eventually(stage.stored, {"east": "unreachable"})

        async def announced():
            return "PodsUnreachable" in {e["reason"] for e in await events(stage.home.namespace)}

        await eventually(announced)


async def test_a_cilium_peer_that_joins_must_answer_on_the_new_port_first(stage):
    west = await stage.home.scene.peer("west")
    for address in THEIRS:
        record = json.dumps({"IPv4HealthIP": address}).encode()
        await west.put_raw(data_prefix("west", NODES) + address, record)
    async with stage.daemon() as found:
        await reaches(found, Reach.REACHABLE)
        await stage.member(probes=("10.2.1.1", "10.2.1.2"))
        await reaches(found, Reach.NEVER_ANSWERED)


async def test_cleanup_empties_the_charts_config_map_and_leaves_it_in_place(stage):
    home = stage.home
    metadata = {"namespace": home.namespace.name, "name": STORE}
    metadata["labels"] = {"app.kubernetes.io/managed-by": "Helm"}
    store = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    await home.api.apply(store | {"data": {"west": '{"verdict": "unreachable"}'}})
    flags = f"--kubeconfig={home.plane.kubeconfig}", home.flags[1]
    for is_listed in True, False:
        ran = await command("cleanup", "--yes", *flags)
        assert (ran.status, STORE in ran.out) == (0, is_listed), ran
        assert "data" not in await home.api.get(store)


async def test_without_the_right_to_store_verdicts_it_still_syncs_and_probes(stage):
    home = stage.home
    west = await stage.member()
    await west.put(home.namespace.name, "db", ["10.2.0.50"])
    await home.namespace.service("db")
    features = ["sync", "steering", "peers", "identity"]
    denied = [("list", "configmaps"), ("watch", "configmaps")]
    _, kubeconfig = await account_with(home.plane, features, without=denied)
    async with stage.daemon(kubeconfig=str(kubeconfig)) as found:
        await home.namespace.wait_for("db", ["10.2.0.50"], "west")
        await reaches(found, Reach.REACHABLE)
        stage.answering -= set(THEIRS)
        await reaches(found, Reach.UNREACHABLE)
    assert await stage.stored() == {}
