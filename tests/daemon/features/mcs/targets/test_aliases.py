"""Services that get an import's endpoints by the annotation clustermesh-sync.dev/import."""

import pytest

from kube.mcs import IMPORT_NAME_LABEL
from lab.clients.slices import MANAGER_LABEL
from tests.support.cilium_models import GLOBAL_KEYS, CiliumWatcher, exported
from tests.support.clients import command
from tests.support.importing import IMPORT, OLD
from tests.support.steering import FAILOVER, annotate, event_about
from tests.support.waits import eventually

RIGHTS = ["events"]
LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"
READY = "ready"


@pytest.fixture
async def cart(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await shop.offer(mesh.west, [WEST])


async def test_an_alias_has_the_imports_endpoints_under_its_own_steering(mesh, shop, cart):
    await shop.alias("everywhere", of=" Cart\n")
    await shop.alias("only-west", annotations={FAILOVER: "west"})
    await shop.has_states({LOCAL: READY, EAST: READY, WEST: READY}, "everywhere")
    await shop.has_states({WEST: READY}, "only-west")
    for each in await shop.slices_of("everywhere"):
        labels = each["metadata"]["labels"]
        assert labels[MANAGER_LABEL] == "endpointslice-import.clustermesh-sync.dev"
        assert IMPORT_NAME_LABEL not in labels

    await shop.offer(mesh.west, ["10.2.0.2"])
    await mesh.east.unexport(shop.name, "cart")
    await shop.run(["10.9.0.2"])
    await shop.has_states({"10.9.0.2": READY, "10.2.0.2": READY}, "everywhere")
    await annotate(shop.namespace, "everywhere", {IMPORT: None})
    await shop.has_states({}, "everywhere")
    await shop.has_states({"10.2.0.2": READY}, "only-west")


async def test_kubernetes_supplies_the_local_endpoints_of_an_alias_with_a_selector(shop, cart):
    await shop.alias("selecting", selector={"app": "cart"})
    await shop.has_states({EAST: READY, WEST: READY}, "selecting")


async def test_the_exported_service_may_name_its_own_import(mesh, shop, cart):
    await annotate(shop.namespace, "cart", {IMPORT: "cart", FAILOVER: "local > *"})
    await shop.has_states({LOCAL: READY, EAST: "reserve", WEST: "reserve"}, "cart")
    assert len(await shop.slices_of("cart")) == 3
    await shop.has_backends([LOCAL, EAST, WEST])  # the peers' do not come back as local ones


async def test_an_alias_gets_no_port_that_a_cluster_has_lost(mesh, shop):
    await shop.offer(mesh.east, [EAST], created=OLD)
    await shop.offer(mesh.west, [WEST], {"http": 81})
    await shop.ready(clusters=["east", "west"])
    await shop.alias("front")
    await shop.has_states({EAST: READY}, "front")


async def test_an_alias_of_a_missing_import_says_so_and_follows_it_in_and_out(mesh, shop):
    await shop.alias("front")
    event = await event_about(shop.namespace, "NoSuchImport")
    assert event["involvedObject"]["name"] == "front"
    assert '"cart"' in event["message"]
    await shop.offer(mesh.east, [EAST])
    await shop.has_states({EAST: READY}, "front")
    await mesh.east.unexport(shop.name, "cart")
    await shop.has_states({}, "front")


async def test_an_alias_keeps_its_endpoints_while_a_deleted_import_is_made_again(shop, cart):
    await shop.alias("front")
    await shop.has_states({LOCAL: READY, EAST: READY, WEST: READY}, "front")
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await shop.api.delete(before := await shop.ready())
        assert (await shop.ready())["metadata"]["uid"] != before["metadata"]["uid"]
        await watcher.catch_up()
    assert all(each.balanced("front") == {LOCAL, EAST, WEST} for each in watcher.moments)


@pytest.mark.parametrize("key", GLOBAL_KEYS)
async def test_an_alias_that_turns_global_loses_even_an_unreachable_peers_endpoints(
    mesh, shop, cart, key
):
    async def would_be_exported():
        return exported(await shop.find("Service", "front"), await shop.slices_of("front"))

    await shop.alias("front", clusterIP="None")
    await shop.has_states({LOCAL: READY, EAST: READY, WEST: READY}, "front")
    await mesh.west.relay.cut()
    try:
        await annotate(shop.namespace, "front", {key: "true"})
        await eventually(would_be_exported, set())
        await shop.has_states({}, "front")
    finally:
        await mesh.west.relay.heal()
    assert f"{key}-" in (await event_about(shop.namespace, "ImportOnGlobalService"))["message"]


async def test_an_alias_that_names_another_import_keeps_nothing_of_the_first(mesh, shop, cart):
    await shop.offer(mesh.east, ["10.1.0.7"], name="pay")
    await shop.offer(mesh.west, ["10.2.0.7"], name="pay")
    await shop.ready("pay", clusters=["east", "west"])
    await shop.alias("front")
    await shop.has_states({LOCAL: READY, EAST: READY, WEST: READY}, "front")
    await mesh.daemon.kill()
    await mesh.west.relay.cut()
    try:
        await shop.alias("front", of="pay")
        mesh.daemon.start()
        await shop.has_states({"10.1.0.7": READY}, "front")
    finally:
        await mesh.west.relay.heal()
    await shop.has_states({"10.1.0.7": READY, "10.2.0.7": READY}, "front")


@pytest.mark.parametrize("typed", ["cart, pay", "shop/cart", "name=cart"])
async def test_an_alias_that_names_no_possible_import_keeps_no_stale_endpoint(mesh, shop, typed):
    await shop.offer(mesh.east, [EAST])
    await shop.alias("front")
    await shop.has_states({EAST: READY}, "front")
    await shop.alias("front", of=typed)
    await shop.has_states({}, "front")


async def test_explain_names_the_cause_of_an_alias_without_endpoints(mesh, shop):
    async def verdict(name):
        address = f"--debug-address={mesh.daemon.debug_address}"
        return (await command("explain", f"{shop.name}/{name}", address)).out.split("\n\n")[-1]

    await shop.offer(mesh.west, [WEST])
    await shop.api.apply(
        shop.named(
            "Service",
            "typo",
            metadata={"annotations": {f"{IMPORT}s": "cart"}},
            spec={"ports": [{"port": 80}]},
        )
    )
    await shop.alias("slash", of=f"{shop.name}/cart")
    await shop.alias("only-east", annotations={FAILOVER: "east"})
    await shop.alias("last")
    await shop.has_states({WEST: READY}, "last")
    assert f"Rename it to {IMPORT}." in await verdict("typo")
    assert "Give the import's name alone" in await verdict("slash")
    assert "NotExported" in await verdict("only-east")
