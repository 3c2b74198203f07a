"""Imports whose objects others have restored, edited, replaced or refused."""

import pytest

from lab.clients.slices import addresses_in
from tests.support.admission import refusing
from tests.support.importing import NEW, OLD, ports_of
from tests.support.steering import FAILOVER, POLICIES, becomes, in_force, set_policy
from tests.support.waits import eventually, stays

FLAGS = ["--allow-exported-keys=team", "--clusterset-ip-hold-period=2s"]
EAST, WEST = "10.1.0.1", "10.2.0.1"


@pytest.fixture(autouse=True)
async def _no_policy_is_left(api):
    yield
    await api.request("DELETE", POLICIES)


async def restore(shop, obj):
    """Replaces the object with what a backup holds of it, which is no managedFields."""
    kept = {k: v for k, v in obj["metadata"].items() if k in ("labels", "annotations")}
    name = obj["metadata"]["name"]
    await shop.api.delete(obj)
    await shop.api.create(shop.named(obj["kind"], name, metadata=kept, spec=obj["spec"]))


async def holds(shop):
    found = await shop.api.items("networking.k8s.io/v1", "IPAddress")
    parents = ((each["metadata"]["name"], each["spec"]["parentRef"]) for each in found)
    wanted = "serviceimports", shop.name
    return [ip for ip, ref in parents if (ref["resource"], ref["namespace"]) == wanted]


async def test_a_restored_import_follows_its_export_and_keeps_this_clusters_choice(mesh, shop):
    exported = {"created": OLD, "labels": {"team": "pay"}, "annotations": {FAILOVER: "west"}}
    for name in ("cart", "own"):
        await shop.offer(mesh.west, [WEST], name=name, **exported)
        await shop.offer(mesh.east, [EAST], name=name, created=NEW)
        await becomes(shop.namespace, shop.derived_name(name), {WEST: "ready", EAST: "reserve"})
    chosen = {"metadata": {"annotations": {FAILOVER: "east"}}}
    await shop.api.patch(await shop.ready("own"), chosen)
    await becomes(shop.namespace, shop.derived_name("own"), {EAST: "ready"})
    await mesh.daemon.kill()
    for name in ("cart", "own"):
        await restore(shop, await shop.imported(name))
        await restore(shop, await shop.derived(name))
        await shop.offer(mesh.west, [WEST], name=name, created=OLD)
    mesh.daemon.start()

    await becomes(shop.namespace, shop.derived_name(), {WEST: "ready", EAST: "ready"})
    await shop.ready()

    async def have_the_label():
        both = (await shop.imported(), await shop.derived())
        return ["team" in each["metadata"].get("labels", {}) for each in both]

    # The import may have been ready before west was read, and is updated after its Service.
    await eventually(have_the_label, [False, False])
    await shop.ready("own")
    await becomes(shop.namespace, shop.derived_name("own"), {EAST: "ready"})
    await shop.api.patch(
        await shop.imported("own"), {"metadata": {"annotations": {FAILOVER: None}}}
    )
    await becomes(shop.namespace, shop.derived_name("own"), {WEST: "ready", EAST: "ready"})


async def test_dates_out_of_range_in_our_annotations_are_repaired(mesh, shop):
    await shop.offer(mesh.east, [EAST])
    before = await shop.ready()
    await mesh.daemon.kill()
    notes, date = before["metadata"]["annotations"], "0001-01-01T00:00:00+05:00"
    exports = "clustermesh-sync.dev/exports"
    edited = {
        exports: notes[exports].replace("2026-01-01T00:00:00Z", date),
        "clustermesh-sync.dev/counted-from": f'{{"east": "{date}"}}',
    }
    await shop.api.patch(before, {"metadata": {"annotations": edited}})
    mesh.daemon.start()

    async def annotations():
        return (await shop.imported())["metadata"]["annotations"]

    await eventually(annotations, notes)


@pytest.mark.parametrize("exported", [False, True], ids=["unexported", "exported"])
async def test_a_kept_address_is_released_though_anothers_import_has_the_name(mesh, shop, exported):
    await shop.offer(mesh.east, [EAST])
    await shop.ready()
    await mesh.east.unexport(shop.name, "cart")
    await shop.gone()
    await shop.api.create(shop.named("ServiceImport", spec={"type": "Headless", "ports": []}))
    if exported:
        await shop.offer(mesh.east, [EAST])
    await eventually(lambda: holds(shop), [])


async def test_an_export_that_waits_for_room_brings_no_backend(mesh, shop):
    async def addresses():
        return addresses_in(await shop.slices())

    await shop.offer(mesh.west, [], name="first")
    await shop.ready("first")
    await set_policy(shop.api, "west", maxImports=1)
    await in_force(shop.api, "west")
    await shop.offer(mesh.east, [EAST], created=OLD)
    await shop.ready()
    await shop.offer(mesh.west, [WEST], {"http": 81}, created=NEW)
    await shop.offer(mesh.east, [EAST, "10.1.0.2"], created=OLD)
    await shop.has_backends([EAST, "10.1.0.2"])
    await stays(addresses, [EAST, "10.1.0.2"], seconds=0.5)
    await shop.offer(mesh.west, [WEST], created=NEW)
    await set_policy(shop.api, "west")
    await shop.has_backends([EAST, "10.1.0.2", WEST])


async def test_a_restricted_peer_does_not_win_while_the_import_cannot_be_updated(mesh, shop):
    await set_policy(shop.api, "west", maxEndpoints=10)
    await in_force(shop.api, "west")
    await shop.offer(mesh.east, [EAST], created=OLD)
    imported = await shop.ready()

    async def ports():
        return ports_of(await shop.derived())

    async with refusing(shop.api, "PATCH", imported):
        await shop.offer(mesh.west, [], {"http": 81}, created="1971-01-01T00:00:00Z")
        await shop.shows("ServiceImport", Ready=("False", "Pending"))
        await shop.offer(mesh.west, [], {"http": 81, "new": 1}, created="1971-01-01T00:00:00Z")
        await eventually(ports, {"http": 80, "new": 1})
        await stays(ports, {"http": 80, "new": 1}, seconds=0.3)
