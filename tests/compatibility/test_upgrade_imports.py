"""An upgrade of what Multi-Cluster Services and steering have stored.

The peer `west` is out of reach from the upgrade on, so today's daemon knows it only from the
objects that the release wrote.
"""

import json
from types import SimpleNamespace

import pytest
import zstandard

from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice
from lab.clients.slices import CLUSTER_LABEL, SLICES
from lab.clusters import multicluster
from lab.servers.daemons import Daemon, Exporter
from lab.servers.peer_files import peer_file
from tests.compatibility import facts
from tests.compatibility.exporting_cluster import CART, ready_at
from tests.compatibility.release import RELEASES, TODAY, install
from tests.support.cilium_models import CiliumWatcher, is_global
from tests.support.clients import CRDS, Kubectl, conditions, install_crd
from tests.support.exporting import HEARTBEAT, endpoint_slice
from tests.support.importing import MCS, OLD, Shop, ports_of
from tests.support.scene import Scene
from tests.support.steering import FAILOVER, QUALIFY, in_force, set_policy, states_in
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

IMPORTS = ("cart", "pg", "search")
CART_RECORD = f"cilium/state/services/v1/local/shop/{CART}"
CONFLICT = ("True", "LabelsConflict,AnnotationsConflict")
STATES = {
    # cart: exported by all three, with tiers from the oldest export.
    "10.9.0.1": "ready",
    "10.1.0.1": "reserve",
    "10.2.0.1": "reserve",
    # pg: headless.
    "10.1.1.1": "ready",
    "10.2.1.1": "reserve",
    # search: only west has it, so the drain spares it.
    "10.2.2.1": "ready",
    # db: a global Service with qualified hostnames. East's policy forbids its other address.
    "10.1.3.1": "ready",
    "10.2.3.1": "reserve",
}


def is_copy(slice_):
    return "service.cilium.io/local-endpointslice" in slice_["metadata"]["labels"]


class Cluster:
    """The cluster `local`, with its peers, and the daemon and exporter of one version."""

    @classmethod
    async def create(cls, scene, release):
        self = cls()
        self.scene, self.plane = scene, await scene.control_plane()
        self.api = self.plane.api
        for directory in ("crds", "files/mcs"):
            await install_crd(self.plane, release.chart / directory)
        await self.api.create(multicluster.RANGE)
        self.shop = Shop(await scene.namespace(self.plane, "shop"))
        self.etcd = await scene.mesh_etcd("local", heartbeat=False)
        self.east = await scene.peer("east", exports=True)
        self.west = await scene.peer("west", exports=True, relay=True)
        await self._add_services()
        await set_policy(self.api, "east", allowedCIDRs=["10.1.0.0/16"], maxEndpoints=100)
        await set_policy(self.api, "west", mode="Drained", reason="kernel upgrade")
        return self

    async def _add_services(self):
        shop, east, west = self.shop, self.east, self.west
        await shop.run([])
        local = endpoint_slice("shop", "cart", "cart-a", ["10.9.0.1"])
        local["endpoints"][0]["conditions"] = {"ready": True, "serving": True, "terminating": False}
        await self.api.apply(local)
        await shop.export()
        exported = {"annotations": {FAILOVER: "local > *"}, "labels": {"team": "shop"}}
        await shop.offer(east, ["10.1.0.1"], created=OLD, **exported)
        await shop.offer(west, ["10.2.0.1"], **exported)
        await shop.offer(east, ["10.1.1.1"], name="pg", type="Headless")
        await shop.offer(west, ["10.2.1.1"], name="pg", type="Headless")
        await shop.offer(west, ["10.2.2.1"], name="search")
        await shop.namespace.service("db", annotations={QUALIFY: "true"})
        await east.put("shop", "db", ["10.1.3.1", "192.0.2.1"], hostnames={"10.1.3.1": "db-0"})
        await west.put("shop", "db", ["10.2.3.1"], hostnames={"10.2.3.1": "db-0"})

    async def start(self, installation, name):
        directory, kubeconfig = self.scene.directory / name, self.plane.kubeconfig
        config = self.scene.directory / "etcd.yaml"
        config.write_text(peer_file(self.etcd.endpoints, self.etcd.identity("admin")))
        flags = [MCS, "--no-leader-election", "--clusterset-service-cidr=clusterset"]
        self.processes = [
            Daemon(
                directory / "daemon.log",
                config=self.scene.config.path,
                kubeconfig=kubeconfig,
                flags=flags,
                env={"CLUSTERMESH_SYNC_ALLOW_EXPORTED_KEYS": "team"},  # the changelog's step
            ),
            Exporter(
                directory / "exporter.log",
                cluster="local",
                cluster_id=1,
                kubeconfig=kubeconfig,
                etcd_config=config,
                flags=[MCS],
            ),
        ]
        for process in self.processes:
            await self.scene.follow(installation.runs(process))
        await self.processes[0].wait_until_ready()
        await self.processes[1].wait_for_log("published")

    async def slices(self):
        """All but the exported Service's own."""
        found = await self.api.items(*SLICES, "shop")
        return [each for each in found if each["metadata"]["name"] != "cart-a"]

    async def states(self):
        return states_in(await self.slices())

    async def records(self):
        entries = {kv.key.decode(): kv for kv in await self.etcd.admin.entries("cilium/")}
        return {key: (kv.mod_revision, kv.value) for key, kv in entries.items() if key != HEARTBEAT}

    async def published(self):
        return [*json.loads(await self.etcd.admin.get(CART_RECORD) or "{}").get("backends", ())]

    async def has_the_releases_objects(self):
        """Whether an import's Service is still global, or still has a copied slice."""
        services = [await self.shop.derived(name) for name in IMPORTS]
        return any(map(is_global, services)) or any(map(is_copy, await self.slices()))

    async def stored(self):
        return SimpleNamespace(
            imports={name: await self.shop.ready(name) for name in IMPORTS},
            services={name: await self.shop.derived(name) for name in IMPORTS},
            export=await self.shop.shows("ServiceExport", Ready=("True", "Exported")),
            policies=await self.api.items("clustermesh-sync.dev/v1alpha1", "PeerPolicy"),
            slices=await self.slices(),
            records=await self.records(),
        )

    async def pass_a_change_through(self):
        """An import that comes and goes shows that the daemon is past the stored objects."""
        await self.shop.offer(self.east, ["10.1.9.1"], name="brief")
        await self.shop.has_backends(["10.1.9.1"], "brief")
        await self.east.unexport("shop", "brief")
        await self.shop.gone("brief")


# The first release had neither feature.
@pytest.fixture(scope="module", params=RELEASES[1:], ids=lambda commit: commit[:7])
async def upgraded(request, tmp_path_factory):
    release = await install(request.param)
    async with Scene(tmp_path_factory.mktemp("imports")) as scene:
        cluster = await Cluster.create(scene, release)
        await cluster.start(release, "release")
        await eventually(cluster.states, STATES)
        await eventually(cluster.published, ["10.9.0.1"])
        # This cluster's export lacks the labels and annotations of the others.
        await cluster.shop.shows("ServiceExport", Conflict=CONFLICT, Ready=("True", "Exported"))
        await cluster.shop.ready(clusters=["east", "local", "west"])
        for name in IMPORTS:  # A status can follow the slices, and none is written after the stop.
            await cluster.shop.ready(name)
        await in_force(cluster.api, "east", withheldEndpoints=1)
        await in_force(cluster.api, "west", sparedServices=1)
        for process in cluster.processes:
            await process.stop(grace=60)
        before = await cluster.stored()

        await cluster.west.relay.cut()
        watcher = await scene.enter_async_context(CiliumWatcher(cluster.api, "shop"))
        await Kubectl(cluster.plane)("apply", "--server-side", "--force-conflicts", "-f", CRDS)
        # The reserves would otherwise stop serving after a minute, which a busy machine can take.
        await set_policy(
            cluster.api, "west", mode="Drained", reason="kernel upgrade", gracePeriod="1h"
        )
        await cluster.start(TODAY, "today")
        await cluster.pass_a_change_through()
        await eventually(cluster.has_the_releases_objects, False)
        await watcher.catch_up()
        after, moments = await cluster.stored(), [*watcher.moments]
        yield SimpleNamespace(cluster=cluster, before=before, after=after, moments=moments)


def uid(obj):
    return obj["metadata"]["uid"]


@pytest.mark.parametrize("name", IMPORTS)
def test_an_import_keeps_its_objects_addresses_ports_and_clusters(upgraded, name):
    def described(stored):
        imported, service = stored.imports[name], stored.services[name]
        clusters, ips = imported["status"]["clusters"], service["spec"]["clusterIPs"]
        return uid(imported), imported["spec"], clusters, uid(service), ips, ports_of(service)

    assert bool(upgraded.before.imports[name]["spec"].get("ips")) == (name != "pg")
    assert described(upgraded.after) == described(upgraded.before)


def test_an_export_keeps_its_conditions(upgraded):
    before, after = (conditions(s.export["status"]) for s in (upgraded.before, upgraded.after))
    assert before.items() <= after.items()


def test_a_policy_keeps_its_spec(upgraded):
    for old, new in zip(upgraded.before.policies, upgraded.after.policies, strict=True):
        assert uid(new) == uid(old)
        assert old["spec"].items() <= new["spec"].items()


def test_steered_slices_keep_their_endpoints_at_every_write(upgraded):
    def of_peers(slices):
        return facts.endpoints_by_uid(
            each
            for each in slices
            if each["metadata"]["labels"].get(CLUSTER_LABEL) in ("east", "west")
        )

    kept = of_peers(upgraded.before.slices)
    assert of_peers(upgraded.after.slices) == kept != {}
    for moment in upgraded.moments:
        assert kept.items() <= of_peers(moment.slices.values()).items()


def test_the_local_endpoint_alone_stays_ready_while_its_copied_slice_is_replaced(upgraded):
    assert any(map(is_copy, upgraded.before.slices))
    (address,) = upgraded.before.imports["cart"]["spec"]["ips"]
    for moment in upgraded.moments:
        assert ready_at(moment, address) == {"10.9.0.1"}, moment.revision


def test_the_exporter_rewrites_no_record_but_those_of_the_imports_services(upgraded):
    before, after = (
        {key: record for key, record in stored.records.items() if "/derived-" not in key}
        for stored in (upgraded.before, upgraded.after)
    )
    assert "cilium/state/serviceexports/v1/local/shop/cart" in before
    assert after == before


def test_an_exports_records_keep_their_backends_in_both_formats(upgraded):
    def backends(records):
        values = (value for key, (_, value) in records.items() if f"/{CART}-" in key)
        slices = [ClusterEndpointSlice.FromString(zstandard.decompress(v, 2**20)) for v in values]
        return json.loads(records[CART_RECORD][1])["backends"], [
            (list(each.endpoints), list(each.ports)) for each in slices
        ]

    before = backends(upgraded.before.records)
    assert all(before)
    assert backends(upgraded.after.records) == before


async def test_the_releases_steering_can_be_undone_while_the_peer_is_away(upgraded):
    cluster = upgraded.cluster
    await set_policy(cluster.api, "west", mode="Active")
    undrained = {"10.2.1.1": "ready", "10.2.3.1": "ready"}
    await eventually(cluster.states, STATES | undrained)

    async def hostnames():
        slices = await cluster.shop.namespace.slices("db")
        return [endpoint["hostname"] for each in slices for endpoint in each["endpoints"]]

    assert await hostnames() == ["db-0-east", "db-0-west"]
    unqualified = {"metadata": {"annotations": {QUALIFY: None}}}
    await cluster.api.patch(cluster.shop.named("Service", "db"), unqualified)
    await eventually(hostnames, ["db-0", "db-0"])
