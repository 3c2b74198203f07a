"""An upgrade beside clustermesh-apiserver, where each import's address moves to a new Service.

The peer `west` is out of reach from the upgrade on. `pytest -s` prints how long each move took.
"""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from kube.mcs import DERIVED_SERVICE_ANNOTATION, clusterset_name, derived_name
from lab.clients import objects
from tests.compatibility.exporting_cluster import CART, NAMESPACE, Cluster, ready_at
from tests.compatibility.release import RELEASES, TODAY, install
from tests.support.cilium_models import is_global
from tests.support.scene import Scene
from tests.support.steering import FAILOVER
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

LOCAL = "10.9.0.1"
OFFERS = {
    "cart": {"east": "10.1.0.1", "west": "10.2.0.1"},
    "pay": {"east": "10.1.1.1", "west": "10.2.1.1"},
    "search": {"west": "10.2.2.1"},
}
# What a user has put on the release's Services.
NOTES = {
    "cart": {"example.com/owner": "shop"},
    "pay": {"example.com/owner": "bank", FAILOVER: "east > *"},
    "search": {"example.com/owner": "index"},
}
READY = {"cart": {LOCAL, "10.1.0.1", "10.2.0.1"}, "pay": {"10.1.1.1"}, "search": {"10.2.2.1"}}


def new_name(name):
    return clusterset_name(NAMESPACE, name)


def seconds_without(moments, present):
    """How long `present` was false of the moments, by when their events arrived."""
    return sum(max(0, b.time - a.time) for a, b in pairwise(moments) if not present(a))


@pytest.fixture(scope="module")
async def upgraded(tmp_path_factory):
    release = await install(RELEASES[1])
    async with Scene(tmp_path_factory.mktemp("cilium")) as scene:
        here = await Cluster.create(scene, release, "here")
        cilium = objects.global_service("kube-system", "clustermesh-apiserver")
        await here.api.create(cilium | {"metadata": cilium["metadata"] | {"annotations": {}}})
        peers = {}
        for name in ("east", "west"):
            peers[name] = await scene.peer(name, exports=True, relay=True, configure=False)
            peers[name].configure(here.config)
        for name, offers in OFFERS.items():
            for peer, address in offers.items():
                await here.shop.offer(peers[peer], [address], name=name)
        await here.export_cart()
        await here.add_pod(LOCAL)
        await here.roll_daemon(release)
        addresses = {name: await here.address_of(name) for name in OFFERS}
        for name, notes in NOTES.items():
            await here.api.patch(
                await here.shop.derived(name), {"metadata": {"annotations": notes}}
            )
        watcher = await here.watch()

        async def latest():
            await watcher.catch_up()
            moment = watcher.moments[-1]
            served = {n: (moment.holder(ip), ready_at(moment, ip)) for n, ip in addresses.items()}
            return served, moment.exported(CART)

        before = {name: (derived_name(NAMESPACE, name), READY[name]) for name in OFFERS}
        await eventually(latest, (before, {LOCAL}))
        del watcher.moments[:-1]
        await peers["west"].relay.cut()
        await here.upgrade_crds()
        await here.roll_daemon(TODAY)
        await eventually(
            latest, ({name: (new_name(name), READY[name]) for name in OFFERS}, {LOCAL})
        )
        moments = [*watcher.moments]
        for name, address in addresses.items():
            gap = seconds_without(moments, lambda moment, ip=address: moment.holder(ip))
            print(f"no Service had the address of {name} for {gap * 1000:.0f} ms")
        gap = seconds_without(moments, lambda moment: moment.exported(CART))
        print(f"clustermesh-apiserver had no backend of cart for {gap * 1000:.0f} ms")
        yield SimpleNamespace(
            here=here, peers=peers, addresses=addresses, moments=moments, latest=latest
        )


@pytest.mark.parametrize("name", OFFERS)
async def test_an_import_keeps_its_address_and_names_its_new_service(upgraded, name):
    async def described():
        imported = await upgraded.here.shop.ready(name)
        return imported["spec"]["ips"], imported["metadata"]["annotations"][
            DERIVED_SERVICE_ANNOTATION
        ]

    await eventually(described, ([upgraded.addresses[name]], new_name(name)))


def test_one_address_moves_at_a_time(upgraded):
    addresses = upgraded.addresses.values()
    assert max(sum(not m.holder(ip) for ip in addresses) for m in upgraded.moments) == 1


@pytest.mark.parametrize("name", OFFERS)
def test_whichever_service_has_the_address_has_the_same_ready_endpoints(upgraded, name):
    address = upgraded.addresses[name]
    for moment in upgraded.moments:
        if holder := moment.holder(address):
            assert ready_at(moment, address) == READY[name], (holder, moment.revision)


@pytest.mark.parametrize("name", OFFERS)
def test_the_new_service_has_the_users_annotations_from_the_start_and_is_never_global(
    upgraded, name
):
    for moment in upgraded.moments:
        if service := moment.services.get(new_name(name)):
            assert NOTES[name].items() <= service["metadata"]["annotations"].items()
            assert not is_global(service)
            assert moment.balanced(new_name(name)) == READY[name]


def test_only_this_clusters_address_is_ever_exported(upgraded):
    exported = {ip for m in upgraded.moments for name in m.services for ip in m.exported(name)}
    assert exported == {LOCAL}


async def test_the_peer_that_was_away_updates_the_new_service_when_it_returns(upgraded):
    async def search():
        served, _ = await upgraded.latest()
        return served["search"]

    await upgraded.here.shop.offer(upgraded.peers["west"], ["10.2.2.2"], name="search")
    await upgraded.peers["west"].relay.heal()
    await eventually(search, (new_name("search"), {"10.2.2.2"}))
