"""Imports in Consul, and what becomes of them after a peer's removal, a cleanup or a hand-back."""

from functools import partial

import pytest

from kube.mcs import IMPORT_NAME_LABEL, clusterset_name
from lab.clients.slices import MANAGER_LABEL, SLICES
from tests.daemon.features.mcs.targets.test_beside_cilium import APISERVER, is_held_by, publishes
from tests.daemon.features.mcs.targets.test_twins import CRDS, serve
from tests.support.cilium_models import CiliumWatcher, is_global
from tests.support.clients import cilium_config, command
from tests.support.consul_agent import Agent
from tests.support.importing import MCS, publish_exports
from tests.support.steering import FAILOVER, event_about
from tests.support.waits import eventually

LOCAL, EAST = "10.9.0.1", "10.1.0.1"


@pytest.fixture
async def east(scene, control_plane, shop):
    """A peer that exports cart, as this cluster does."""
    peer = await scene.peer("east", exports=True)
    await publish_exports(control_plane)
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(peer, [EAST])
    yield peer
    for each in (APISERVER, cilium_config()):
        await shop.api.delete(each)


@pytest.fixture
def start(scene, control_plane):
    flags = MCS, "--no-leader-election"
    return partial(scene.daemon, *flags, kubeconfig=control_plane.kubeconfig)


@pytest.fixture
def cleanup(control_plane, namespace):
    async def run(*flags):
        usual = f"--kubeconfig={control_plane.kubeconfig}", f"--lease-namespace={namespace.name}"
        ran = await command("cleanup", *usual, "--yes", *flags)
        assert ran.status == 0, ran
        return ran

    return run


async def names(shop, *kind):
    return sorted(each["metadata"]["name"] for each in await shop.api.items(*kind, shop.name))


async def test_consul_keeps_an_imports_instances_through_a_move(scene, shop, east, start):
    agent, name = await Agent.within(scene), f"cart-{shop.name}"
    daemon = await start(
        f"--consul-address={agent.address}",
        f"--consul-allow-namespaces={shop.name}",
        env={"CONSUL_HTTP_TOKEN": agent.token},
    )
    await shop.alias("front")
    await eventually(lambda: agent.resolve(f"front-{shop.name}"), [EAST, LOCAL])
    await eventually(lambda: agent.resolve(name), [EAST, LOCAL])
    ids = [each["Service"]["ID"] for each in await agent.instances(name)]
    assert f"clustermesh_local_{shop.name}_{shop.derived_name()}_{name}_{EAST}" in ids

    await shop.api.apply(APISERVER)
    await is_held_by(shop, clusterset_name(shop.name, "cart"))
    await shop.offer(east, [EAST, "10.1.0.2"])
    await eventually(lambda: agent.resolve(name), [EAST, "10.1.0.2", LOCAL])
    assert set(ids) < {each["Service"]["ID"] for each in await agent.instances(name)}
    assert not await daemon.metric("clustermesh_sync_consul_writes_total", verb="deregister")

    await shop.api.delete(shop.named("ServiceExport"))
    await east.unexport(shop.name, "cart")
    await eventually(lambda: agent.instances(name), [])


async def test_an_import_that_goes_with_a_peers_file_gets_an_event(scene, shop, east, start):
    await shop.offer(await scene.peer("west", exports=True), ["10.2.0.1"], name="pay")
    await start()
    await shop.ready("pay")
    scene.config.remove("west")
    await shop.gone("pay")
    # The slices may go first, with an Event of the same reason.
    event = await event_about(
        shop.namespace, "ClusterRemoved", "in the config directory), so this import is deleted"
    )
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == (
        "ServiceImport",
        "pay",
    )


@pytest.mark.parametrize("ciliums_mcs", ["false", "true"])
async def test_cleanup_removes_all_that_cilium_would_not_adopt(
    shop, east, start, cleanup, ciliums_mcs
):
    await shop.api.apply(APISERVER)
    await shop.offer(east, ["10.1.0.7"], name="pay")
    await shop.alias("front", of="pay")
    daemon = await start()
    await publishes(shop, [LOCAL])
    await shop.has_backends([LOCAL, EAST])
    await shop.has_backends(["10.1.0.7"], "pay")
    await shop.has_states({"10.1.0.7": "ready"}, "front")
    await daemon.kill()
    await shop.api.apply(cilium_config(clustermesh_enable_mcs_api=ciliums_mcs))

    await cleanup("--cluster=east")
    assert await shop.find("Service", clusterset_name(shop.name, "pay")) is None
    assert await shop.slices_of("front") == []
    rows = [line for line in (await cleanup()).out.splitlines() if shop.name in line]
    assert any("import/cart" in row and "carrier" in row for row in rows)
    assert not any("derived-" in row or "clusterset-" in row for row in rows), rows
    assert await names(shop, "v1", "Service") == ["cart", "front"]
    assert await names(shop, *SLICES) == ["cart-a"]
    assert bool(await shop.imported()) is (ciliums_mcs == "true")


async def test_a_hand_back_lets_cilium_export_only_local_endpoints(shop, east, start, cleanup):
    async def has_twins():
        return len(await names(shop, *SLICES)) == 5

    await serve(shop.api, "networking.istio.io")
    try:
        daemon = await start()
        await shop.ready()
        notes = {"metadata": {"annotations": {FAILOVER: "east > local"}}}
        await shop.api.patch(shop.named("ServiceImport"), notes)
        await shop.has_states({LOCAL: "reserve", EAST: "ready"})
        await eventually(has_twins)
        await daemon.kill()
    finally:
        await shop.api.request("DELETE", f"{CRDS}/things.networking.istio.io")
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await cleanup("--hand-back")
        await watcher.catch_up()
    assert all(each.exported(shop.derived_name()) <= {LOCAL} for each in watcher.moments)
    assert is_global(await shop.derived())
    await publishes(shop, [LOCAL])
    await shop.has_states({LOCAL: "ready", EAST: "ready"})
    slices = await shop.api.items(*SLICES, shop.name, IMPORT_NAME_LABEL)
    assert sorted(each["metadata"]["labels"][MANAGER_LABEL] for each in slices) == [
        "endpointslice-local-mcsapi-controller.cilium.io",
        "endpointslice-mesh-controller.cilium.io",
    ]
    assert "Nothing to rewrite" in (await cleanup("--hand-back")).out

    await start()
    await shop.has_states({LOCAL: "reserve", EAST: "ready"})
