"""An address means one import, whatever happens to its objects. Each test has its own daemon."""

import json

import aiohttp
import pytest

from kube.errors import ApiError
from lab.clients.api import collection
from tests.support.admission import SERVICE, full_quota
from tests.support.clients import account_with, command
from tests.support.importing import MCS, VERSION, start_mesh
from tests.support.steering import POLICIES, set_policy
from tests.support.waits import eventually

LOCAL, EAST = "10.9.0.1", "10.1.0.1"
NETWORKING = "networking.k8s.io/v1"


@pytest.fixture
async def mesh(scene, control_plane, shop):
    mesh = await start_mesh(scene, control_plane)
    yield mesh
    await mesh.daemon.kill()
    await shop.api.request("DELETE", POLICIES)


def service(shop, name, address=""):
    return shop.named("Service", name, spec={"clusterIP": address, "ports": [{"port": 1}]})


async def pinned_elsewhere(mesh, shop, name="cart"):
    """Imports the name at an address that it would not pick again, and returns that."""
    await shop.offer(mesh.east, [EAST], name=name)
    imported = await shop.ready(name)
    await mesh.daemon.kill()
    await shop.api.delete(await shop.derived(name))
    spare = await shop.api.create(service(shop, "spare"))
    await shop.api.delete(spare)
    ips = [spare["spec"]["clusterIP"]]
    await shop.api.patch(imported, {"spec": {"ips": ips}})
    mesh.daemon.start()
    assert (await eventually(lambda: shop.derived(name)))["spec"]["clusterIP"] == ips[0]
    return ips


async def is_held(shop, address):
    found = await shop.api.request("GET", f"/apis/{NETWORKING}/ipaddresses/{address}")
    return found["spec"]["parentRef"]["resource"] == "serviceimports"


def revision_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def as_restored(obj, **spec):
    """The object as a backup tool writes it back."""
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {key: obj["metadata"][key] for key in kept if key in obj["metadata"]}
    return obj | {"metadata": metadata, "spec": obj["spec"] | spec, "status": {}}


async def test_an_address_is_kept_through_an_absence_a_block_and_a_change_of_type(mesh, shop):
    ips = await pinned_elsewhere(mesh, shop)
    await mesh.east.unexport(shop.name, "cart")
    await shop.gone()
    ran = await command(
        "explain", f"{shop.name}/cart", f"--debug-address={mesh.daemon.debug_address}"
    )
    assert f"NoExport: no cluster exports it any more; {ips[0]}" in ran.out
    with pytest.raises(ApiError, match="already allocated"):
        await shop.api.create(service(shop, "thief", ips[0]))
    await mesh.daemon.kill()
    mesh.daemon.start()
    await shop.offer(mesh.east, [EAST])
    await shop.ready(spec={"ips": ips})

    await set_policy(shop.api, "east", mode="Blocked")
    await shop.gone()
    await set_policy(shop.api, "east")
    await shop.ready(spec={"ips": ips})

    await shop.offer(mesh.east, [EAST], type="Headless")
    await shop.ready(spec={"type": "Headless", "ips": None})
    assert await is_held(shop, ips[0])
    await shop.offer(mesh.east, [EAST])
    await shop.ready(spec={"ips": ips})


async def test_a_headless_import_names_its_old_address_before_the_hold_goes(mesh, shop):
    """Otherwise nothing would record the address if the leader ended between the two writes."""
    await shop.offer(mesh.east, [EAST])
    address = (await shop.ready())["spec"]["ips"][0]
    await shop.offer(mesh.east, [EAST], type="Headless")
    since = revision_of(await shop.ready(spec={"type": "Headless", "ips": None}))
    assert await is_held(shop, address)

    async def allocated():
        found = await shop.api.request("GET", f"/apis/{NETWORKING}/ipaddresses/{address}")
        return found["spec"]["parentRef"]["resource"] == "services" and found

    await shop.offer(mesh.east, [EAST])
    watch = f"{collection(VERSION, 'ServiceImport', shop.name)}?watch=true&resourceVersion={since}"
    async with shop.api.client.open("GET", watch, aiohttp.ClientTimeout(60)) as response:
        async for line in response.content:
            if address in (named := json.loads(line)["object"])["spec"].get("ips", ()):
                break
    assert revision_of(named) < revision_of(await eventually(allocated))


async def test_an_address_is_kept_while_the_exported_service_is_made_again(mesh, shop):
    exported = await shop.run([LOCAL])
    await shop.export()
    ips = (await shop.ready())["spec"]["ips"]
    await shop.api.delete(exported)
    await shop.gone()
    assert await is_held(shop, ips[0])
    await shop.run([LOCAL])
    await shop.ready(spec={"ips": ips})


async def test_a_finalizer_on_the_import_changes_nothing_about_its_address(mesh, shop):
    async def set_finalizers(*names):
        await shop.api.patch(shop.named("ServiceImport"), {"metadata": {"finalizers": names}})

    async def is_being_deleted():
        return "deletionTimestamp" in (await shop.imported())["metadata"]

    async def address():
        return (await shop.api.get(shop.named("Service", shop.derived_name())))["spec"]["clusterIP"]

    async def explained():
        debug = f"--debug-address={mesh.daemon.debug_address}"
        ran = await command("explain", f"{shop.name}/cart", debug)
        return "the ServiceImport is being deleted" in " ".join(ran.out.split())

    (first,) = await pinned_elsewhere(mesh, shop)
    await set_finalizers("example.com/wait")
    await mesh.east.unexport(shop.name, "cart")
    await eventually(is_being_deleted)
    await shop.offer(mesh.east, [EAST])
    await shop.offer(mesh.east, [EAST], name="later")
    await shop.ready("later")
    await set_finalizers()
    assert await eventually(address) == first

    # A user's delete still moves it, and until then no other Service can take it.
    await shop.ready()
    await set_finalizers("example.com/wait")
    await shop.api.delete(await shop.imported())
    await eventually(explained)  # A daemon that has yet to see that would make the Service again.
    await shop.api.delete(await shop.derived())
    await eventually(lambda: is_held(shop, first))
    await set_finalizers()
    assert await eventually(address) != first


async def test_a_kept_address_is_released_after_the_hold_period(scene, control_plane, shop):
    mesh = await start_mesh(scene, control_plane, "--clusterset-ip-hold-period=1s")
    await shop.offer(mesh.east, [EAST])
    (address,) = (await shop.ready())["spec"]["ips"]
    # A poll could miss a hold that is so short.
    query = f"watch=true&resourceVersion=0&fieldSelector=metadata.name={address}"
    watch = f"/apis/{NETWORKING}/ipaddresses?{query}"
    async with shop.api.client.open("GET", watch, aiohttp.ClientTimeout(60)) as response:
        await mesh.east.unexport(shop.name, "cart")
        async for line in response.content:
            if (parent := json.loads(line)["object"]["spec"]["parentRef"])["name"] == "cart":
                break
    assert parent["resource"] == "serviceimports"
    await eventually(lambda: shop.api.create(service(shop, "next", address)))
    await mesh.daemon.kill()


async def test_each_import_of_a_full_range_gets_its_own_address_back(scene, control_plane, shop):
    head = {"apiVersion": NETWORKING, "kind": "ServiceCIDR", "metadata": {"name": "full"}}
    cidr = await shop.api.create(head | {"spec": {"cidrs": ["10.210.0.0/28"]}})
    scene.push_async_callback(shop.api.delete, cidr)
    mesh = await start_mesh(scene, control_plane, "--clusterset-service-cidr=full")
    for peer in (mesh.east, mesh.west):
        records = [peer.export_record(shop.name, f"{peer.name}-{n}") for n in range(17)]
        await peer.put_many(records, "serviceexports")

    async def addresses():
        found = await shop.api.items(VERSION, "ServiceImport", shop.name)
        assert len(found) == 34
        named = {e["metadata"]["name"]: e["spec"]["ips"] for e in found if "ips" in e["spec"]}
        assert len(named) == 14
        return named

    before = await eventually(addresses)
    for name, ips in before.items():
        await shop.api.delete(await shop.derived(name))
        again = await eventually(lambda name=name: shop.derived(name))
        assert again["spec"]["clusterIP"] == ips[0]
    assert await addresses() == before
    await mesh.daemon.kill()


async def test_restored_imports_keep_their_addresses_though_their_services_swapped_them(mesh, shop):
    names = ("cart", "pay")
    for name in names:
        await shop.offer(mesh.east, [EAST], name=name)
    imports = [await shop.ready(name) for name in names]
    services = [await shop.derived(name) for name in names]
    await mesh.daemon.kill()
    for each in (*imports, *services):
        await shop.api.delete(each)
    for imported, own, other in zip(imports, services, reversed(services), strict=True):
        await shop.api.create(as_restored(imported))
        swapped = {key: other["spec"][key] for key in ("clusterIP", "clusterIPs")}
        await shop.api.create(as_restored(own, **swapped))

    mesh.daemon.start()
    for name, imported in zip(names, imports, strict=True):
        await shop.ready(name, spec={"ips": imported["spec"]["ips"]})
        assert (await shop.derived(name))["spec"]["clusterIP"] == imported["spec"]["ips"][0]


@pytest.mark.parametrize("denied", [[], [("list", "ipaddresses")]], ids=["seen", "unseen"])
async def test_an_import_never_names_the_address_of_another_service(
    mesh, shop, scene, control_plane, denied
):
    await shop.offer(mesh.east, [EAST])
    (address,) = (await shop.ready())["spec"]["ips"]
    await mesh.daemon.kill()
    await shop.api.delete(await shop.derived())
    await shop.api.create(service(shop, "holder", address))
    quota = await full_quota(shop.api, shop.name, SERVICE)
    _, kubeconfig = await account_with(control_plane, ["sync", "guard", "steering", "mcs"], denied)
    daemon = await scene.daemon(MCS, kubeconfig=kubeconfig)
    await shop.shows("ServiceImport", Ready=("False", "Pending"), spec={"ips": None})
    await shop.api.delete(quota)
    assert (await shop.ready())["spec"]["ips"] != [address]
    await daemon.kill()


async def test_imports_over_a_quota_are_retried_without_a_write_and_keep_their_address(mesh, shop):
    await shop.offer(mesh.east, [EAST])
    ips = (await shop.ready())["spec"]["ips"]
    quota = await full_quota(shop.api, shop.name, SERVICE)
    await shop.api.delete(await shop.derived())
    names = [f"s{n}" for n in range(20)]
    records = [mesh.east.export_record(shop.name, name) for name in names]
    await mesh.east.put_many(records, "serviceexports")
    for name in ("cart", *names):
        await shop.shows("ServiceImport", name, Ready=("False", "Pending"))
    await eventually(lambda: is_held(shop, ips[0]))  # The hold waits for the address's release.

    async def revision():
        found = await shop.api.request("GET", f"/apis/{NETWORKING}/ipaddresses?limit=1")
        return int(found["metadata"]["resourceVersion"])

    async def retries():
        labels = {"controller": "mcs", "result": "error"}
        return await mesh.daemon.metric("clustermesh_sync_controller_reconciles_total", **labels)

    written, retried = await revision(), await retries()

    async def has_retried_each():
        return await retries() > retried + len(names)

    await eventually(has_retried_each)
    assert await revision() - written < 10  # the apiserver renews leases of its own
    await shop.api.delete(quota)
    await shop.ready(spec={"ips": ips})
