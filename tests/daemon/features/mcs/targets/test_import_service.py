"""An import's own Service: whose endpoints it has, how they are steered, and who can read them."""

import pytest

from lab.clients.slices import MANAGER_LABEL
from tests.support.cilium_models import GLOBAL_KEYS, CiliumWatcher, balanced, is_global
from tests.support.exporting import endpoint_slice
from tests.support.importing import NEW, OLD, message, publish_exports
from tests.support.steering import FAILOVER, POLICIES, annotate, set_policy
from tests.support.waits import eventually

LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"
OURS = "endpointslice-import.clustermesh-sync.dev"


@pytest.fixture(autouse=True)
async def _no_policy_is_left(api):
    yield
    await api.request("DELETE", POLICIES)


async def everywhere(mesh, shop, **details):
    await shop.run([LOCAL])
    await shop.export(exportedAnnotations=details.get("annotations", {}))
    await shop.offer(mesh.east, [EAST], **details)
    await shop.offer(mesh.west, [WEST], **details)
    await shop.has_backends([LOCAL, EAST, WEST])
    # The slices can precede the import's record of its exports, which a restart depends on.
    await shop.ready(clusters=["east", "local", "west"])


async def test_either_kind_of_cilium_agent_obeys_a_drain_and_a_block(mesh, shop):
    async def reached():
        service, slices = await shop.derived(), await shop.slices()
        return [balanced(service, slices, [EAST, WEST], regressed=r) for r in (False, True)]

    await everywhere(mesh, shop)
    assert not is_global(await shop.derived())
    assert {each["metadata"]["labels"][MANAGER_LABEL] for each in await shop.slices()} == {OURS}
    await set_policy(shop.api, "east", mode="Drained")
    await eventually(reached, [{LOCAL, WEST}] * 2)
    await set_policy(shop.api, "west", mode="Blocked")
    await eventually(reached, [{LOCAL}] * 2)


async def test_local_endpoints_are_steered_like_a_peers(mesh, shop):
    await everywhere(mesh, shop)
    await annotate(shop.namespace, shop.derived_name(), {FAILOVER: "west > local > *"})
    await shop.has_states({LOCAL: "reserve", EAST: "reserve", WEST: "ready"})
    await shop.offer(mesh.west, [])
    await shop.has_states({LOCAL: "ready", EAST: "reserve"})
    await annotate(shop.namespace, shop.derived_name(), {FAILOVER: "east"})
    await shop.has_states({EAST: "ready"})


@pytest.mark.parametrize(
    ("affinity", "local", "remote"),
    [("local", "ready", "reserve"), (" Remote", "reserve", "ready")],
)
async def test_ciliums_affinity_is_read_as_tiers(mesh, shop, affinity, local, remote):
    await everywhere(mesh, shop, annotations={"service.cilium.io/affinity": affinity})
    await shop.has_states({LOCAL: local, EAST: remote, WEST: remote})


async def test_a_peer_without_an_export_gives_no_endpoint(mesh, shop):
    await mesh.west.put(shop.name, shop.derived_name(), [WEST], ports={"http": 8080})
    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([EAST])
    await mesh.west.export(shop.name, "cart")
    await shop.has_backends([EAST, WEST])
    await mesh.east.unexport(shop.name, "cart")
    await shop.has_backends([WEST])


async def test_a_local_endpoint_keeps_its_node_and_pod_and_a_node_local_import_has_no_other(
    mesh, shop
):
    await shop.run([], internalTrafficPolicy="Cluster", trafficDistribution="PreferSameNode")
    pod = {"kind": "Pod", "namespace": shop.name, "name": "cart-0"}
    endpoint = {"addresses": [LOCAL], "nodeName": "node-1", "targetRef": pod, "zone": "a"}
    await shop.api.apply(
        endpoint_slice(shop.name, "cart", "cart-a", []) | {"endpoints": [endpoint]}
    )
    await shop.export()
    await shop.offer(mesh.east, [EAST], created="2099-01-01T00:00:00Z")
    await shop.has_backends([LOCAL, EAST])

    async def written():
        (own,) = (e for s in await shop.slices() for e in s["endpoints"] if LOCAL in e["addresses"])
        return {key: own.get(key) for key in endpoint} | own.get("hints", {})

    await eventually(
        written, endpoint | {"forZones": [{"name": "a"}], "forNodes": [{"name": "node-1"}]}
    )
    await shop.api.patch(shop.named("Service"), {"spec": {"internalTrafficPolicy": "Local"}})
    await shop.has_backends([LOCAL])


async def test_a_headless_imports_local_slices_belong_to_no_service(mesh, shop):
    await shop.run([LOCAL], clusterIP="None")
    await shop.export()
    await shop.offer(mesh.east, [EAST], type="Headless")
    await shop.has_backends([LOCAL, EAST])
    await shop.has_states({EAST: "ready"})
    await shop.has_states({LOCAL: "ready"}, "CART")
    assert len(await shop.slices_of("cart")) == 1
    await shop.run(["10.9.0.2"], clusterIP="None")
    await shop.has_backends(["10.9.0.2", EAST])
    await shop.api.delete(shop.named("ServiceExport"))
    await shop.has_backends([EAST])


@pytest.mark.parametrize("key", GLOBAL_KEYS)
async def test_making_an_imports_service_global_is_undone(mesh, shop, key):
    await everywhere(mesh, shop)
    await annotate(shop.namespace, shop.derived_name(), {key: "true"})

    async def state():
        managers = {each["metadata"]["labels"][MANAGER_LABEL] for each in await shop.slices()}
        return is_global(await shop.derived()), managers

    await eventually(state, (False, {OURS}))
    await shop.has_backends([LOCAL, EAST, WEST])


async def test_an_import_that_ciliums_operator_makes_global_exports_no_peers_endpoint(mesh, shop):
    await everywhere(mesh, shop)
    await mesh.daemon.kill()
    await mesh.west.relay.cut()
    service = await shop.derived()
    notes = dict.fromkeys(service["metadata"]["annotations"])
    notes |= {GLOBAL_KEYS[0]: "true", "service.cilium.io/global-sync-endpoint-slices": "true"}
    await shop.api.patch(service, {"metadata": {"annotations": notes}})
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        mesh.daemon.start()

        async def exported():
            await watcher.catch_up()
            return watcher.moments[-1].exported(shop.derived_name()) - {LOCAL}

        await eventually(exported, set())
        await shop.has_backends([LOCAL, EAST, WEST])
    await mesh.west.relay.heal()
    assert all(
        {EAST, WEST} <= m.balanced(shop.derived_name(), regressed=True) for m in watcher.moments
    )


async def test_an_export_that_has_lost_every_port_is_not_ready(mesh, shop):
    await shop.offer(mesh.east, [EAST], {"http": 81}, created=OLD)
    await shop.run([LOCAL])
    await shop.export()
    export = await shop.shows("ServiceExport", Ready=("False", "Failed"))
    assert "lost every port" in message(export, "Ready")
    await shop.has_backends([EAST])
    await shop.offer(mesh.east, [EAST], created=NEW)
    await shop.shows("ServiceExport", Ready=("True", "Exported"))


async def test_an_export_is_ready_only_while_an_exporter_renews_its_lease(
    mesh, shop, control_plane
):
    await shop.run([LOCAL])
    await shop.export()
    await shop.shows("ServiceExport", Ready=("True", "Exported"))
    await publish_exports(control_plane, seconds=1)
    try:
        export = await shop.shows("ServiceExport", Ready=("False", "NoPublisher"))
        assert "no exporter renews the Lease default/" in message(export, "Ready")
        await shop.has_backends([LOCAL])
    finally:
        await publish_exports(control_plane)
    await shop.shows("ServiceExport", Ready=("True", "Exported"))
