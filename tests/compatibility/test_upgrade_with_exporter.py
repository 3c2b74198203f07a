"""An upgrade of a cluster that exports through our exporter, seen from there and from a peer.

The release's exporter publishes only global Services, and an import's Service is no longer one.
"""

from types import SimpleNamespace

import pytest

from lab.waiting import together
from tests.compatibility.exporting_cluster import CART, Cluster, ready_at
from tests.compatibility.release import RELEASES, TODAY, install
from tests.support.cilium_models import is_global
from tests.support.scene import Scene
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

# One Pod at a time runs here: the first under the release, and the next after each step.
PODS = [f"10.9.0.{number}" for number in range(1, 5)]
EAST = "10.1.0.1"


async def stops_being_global(cluster):
    async def probe():
        return is_global(await cluster.shop.derived())

    await eventually(probe, False)


@pytest.fixture(scope="module", params=["daemon-first", "exporter-first"])
async def upgraded(request, tmp_path_factory):
    release = await install(RELEASES[1])
    async with Scene(tmp_path_factory.mktemp("exporter")) as scene:
        here, peer = await together(*(Cluster.create(scene, release, n) for n in ("here", "peer")))
        etcd = await scene.mesh_etcd("here", heartbeat=False)
        peer.config.add("here", etcd.endpoints, etcd.identity("remote"))
        east = await scene.peer("east", exports=True, configure=False)
        east.configure(here.config)
        await here.shop.offer(east, [EAST])
        await here.export_cart()
        pod = await here.add_pod(PODS[0])
        await together(
            here.roll_daemon(release), here.roll_exporter(release, etcd), peer.roll_daemon(release)
        )
        addresses = {each: await each.address_of("cart") for each in (here, peer)}
        watchers = {each: await each.watch() for each in (here, peer)}

        async def has_everywhere(*pods):
            async def latest():
                await together(*(each.catch_up() for each in watchers.values()))
                return [ready_at(watchers[c].moments[-1], addresses[c]) for c in (here, peer)]

            await eventually(latest, [{*pods, EAST}, {*pods}])

        await has_everywhere(PODS[0])
        for watcher in watchers.values():
            del watcher.moments[:-1]
        await together(here.upgrade_crds(), peer.upgrade_crds())
        steps = [lambda: here.roll_daemon(TODAY), lambda: here.roll_exporter(TODAY, etcd)]
        if request.param == "exporter-first":
            steps.reverse()

        async def roll_peer():
            await stops_being_global(here)
            await peer.roll_daemon(TODAY)
            await stops_being_global(peer)

        # Slices that nobody updates any more would also never lack a backend.
        for step, old, new in zip([*steps, roll_peer], PODS[:-1], PODS[1:], strict=True):
            await step()
            replaced, pod = pod, await here.add_pod(new)
            await has_everywhere(old, new)
            await here.api.delete(replaced)
            await has_everywhere(new)
        yield {
            each.name: SimpleNamespace(
                cluster=each, address=addresses[each], moments=watchers[each].moments
            )
            for each in (here, peer)
        }


@pytest.mark.parametrize("name", ["here", "peer"])
async def test_the_import_keeps_its_address_and_its_service(upgraded, name):
    seen = upgraded[name]
    assert await seen.cluster.address_of("cart") == seen.address
    assert {moment.holder(seen.address) for moment in seen.moments} == {CART}
    assert len({moment.services[CART]["metadata"]["uid"] for moment in seen.moments}) == 1


@pytest.mark.parametrize("name", ["here", "peer"])
def test_the_import_never_lacks_a_ready_backend_of_the_upgraded_cluster(upgraded, name):
    seen = upgraded[name]
    assert [m.revision for m in seen.moments if not ready_at(m, seen.address) & {*PODS}] == []


def test_the_import_never_lacks_another_clusters_backend(upgraded):
    seen = upgraded["here"]
    assert [m.revision for m in seen.moments if EAST not in ready_at(m, seen.address)] == []


def test_no_imported_address_is_ever_exported(upgraded):
    assert set().union(*(m.exported(CART) for m in upgraded["here"].moments)) <= {*PODS}
    assert set().union(*(m.exported(CART) for m in upgraded["peer"].moments)) == set()


@pytest.mark.parametrize("name", ["here", "peer"])
def test_a_filtering_agent_gains_the_remote_backends(upgraded, name):
    first, *_, last = upgraded[name].moments
    assert first.balanced(CART) == ({PODS[0]} if name == "here" else set())
    assert last.balanced(CART) == ({PODS[-1], EAST} if name == "here" else {PODS[-1]})
