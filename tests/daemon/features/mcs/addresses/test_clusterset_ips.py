"""Addresses from a ServiceCIDR."""

from ipaddress import ip_address, ip_network

import pytest

from daemon.features.mcs.addresses.ranges import probe_order
from tests.support.clients import command
from tests.support.importing import READY, message
from tests.support.waits import eventually, stays

FLAGS = ["--clusterset-service-cidr=set,more", "--on-cidr-overlap=withhold"]
FOUR, SIX, MORE = "10.200.0.0/29", "fd00:200::/120", "10.201.0.0/24"
PIN = "clustermesh-sync.dev/clusterset-ip"
NETWORKING, WAITING, FIRST = "networking.k8s.io/v1", ("False", "Pending"), ("True", "FirstChoice")


def cidr(name, *cidrs, **metadata):
    head = {"apiVersion": NETWORKING, "kind": "ServiceCIDR"}
    return head | {"metadata": {"name": name, **metadata}, "spec": {"cidrs": cidrs}}


@pytest.fixture(autouse=True)
async def _only_this_tests_ranges_and_exports(mesh, shop):
    yield
    for key in [key for key in mesh.east.records if "/serviceexports/" in key]:
        await mesh.east.unexport(*key.split("/")[-2:])
        await shop.gone(key.split("/")[-1])
    for each in await shop.api.items(NETWORKING, "IPAddress"):
        if each["spec"]["parentRef"]["resource"] == "serviceimports":
            await shop.api.delete(each)
    for each in await shop.api.items(NETWORKING, "ServiceCIDR"):
        if each["metadata"]["name"] != "kubernetes":
            await shop.api.patch(each, {"metadata": {"finalizers": None}})
            await shop.api.delete(each)


def choices(shop, network, name="cart"):
    return list(probe_order((shop.name, name), ip_network(network)))


async def take(shop, address):
    """Gives the address to an ordinary Service, once the apiserver has seen its range."""
    spec = {"clusterIP": address, "ports": [{"port": 1}]}
    service = shop.named("Service", f"has-{address.replace('.', '-')}", spec=spec)
    return await eventually(lambda: shop.api.create(service))


async def held_by_imports(shop):
    found = await shop.api.items(NETWORKING, "IPAddress")
    parents = {each["metadata"]["name"]: each["spec"]["parentRef"] for each in found}
    return {
        address
        for address, parent in parents.items()
        if parent["namespace"] == shop.name and parent["name"].startswith("derived-")
    }


async def test_an_import_waits_for_its_range_and_then_keeps_its_first_choices(mesh, shop):
    dual = {"ipFamilies": ["IPv4", "IPv6"]}
    await shop.offer(mesh.east, ["10.1.0.1"], **dual)
    waiting = await shop.shows(
        "ServiceImport", Ready=WAITING, ClusterSetIP=("False", "RangeMissing")
    )
    assert "ServiceCIDR set does not exist" in message(waiting, "Ready")
    ran = await command(
        "explain", f"{shop.name}/cart", f"--debug-address={mesh.daemon.debug_address}"
    )
    assert (ran.status, "Create that ServiceCIDR" in ran.out) == (1, True), ran

    await shop.api.create(cidr("set", FOUR, SIX))
    await shop.api.create(cidr("more", MORE))
    ips = [choices(shop, FOUR)[0], choices(shop, SIX)[0]]
    await shop.ready(spec={"ips": ips}, ClusterSetIP=FIRST)
    await shop.has_backends(["10.1.0.1"])

    for _ in range(10):  # each is a race with the apiserver's release of the two addresses
        await shop.api.delete(await shop.derived())
        assert (await eventually(shop.derived))["spec"]["clusterIPs"] == ips
    await shop.offer(mesh.east, ["10.1.0.1"], type="Headless", **dual)
    await shop.ready(spec={"ips": None}, ClusterSetIP=None)
    await eventually(lambda: held_by_imports(shop), set())
    await shop.offer(mesh.east, ["10.1.0.1"], **dual)
    await shop.ready(spec={"ips": ips}, ClusterSetIP=FIRST)
    await mesh.east.unexport(shop.name, "cart")
    await eventually(lambda: held_by_imports(shop), set())
    assert not mesh.daemon.logs("backends clash with local Service addresses")


async def test_neither_address_is_asked_for_until_both_are_released(mesh, shop):
    """The apiserver would refuse the Service, and yet hold the free address for a minute."""
    await shop.api.create(cidr("set", FOUR, SIX))
    await shop.api.create(cidr("more", MORE))
    ips = [choices(shop, FOUR)[0], choices(shop, SIX)[0]]
    parent = {"resource": "services", "namespace": shop.name, "name": shop.derived_name()}
    head = {"apiVersion": NETWORKING, "kind": "IPAddress", "metadata": {"name": ips[1]}}
    unreleased = await shop.api.create(head | {"spec": {"parentRef": parent}})
    await mesh.daemon.kill()  # A new process has listed it, where a watch could be behind.
    mesh.daemon.start()

    await shop.offer(mesh.east, ["10.1.0.1"], ipFamilies=["IPv4", "IPv6"])

    async def awaits_the_release():  # At first, it may wait for its range.
        waiting = await shop.shows("ServiceImport", Ready=WAITING)
        return f"has yet to release {ips[1]}" in message(waiting, "Ready")

    await eventually(awaits_the_release)
    await stays(lambda: held_by_imports(shop), {ips[1]})
    ran = await command(
        "explain", f"{shop.name}/cart", f"--debug-address={mesh.daemon.debug_address}"
    )
    assert (ran.status, "Wait: the apiserver frees" in ran.out) == (1, True), ran

    await shop.api.delete(unreleased)
    await shop.ready(spec={"ips": ips}, ClusterSetIP=FIRST)


async def test_a_taken_address_is_probed_past_until_the_import_is_made_again(mesh, shop):
    await shop.api.create(cidr("set", FOUR))
    await shop.api.create(cidr("more", MORE))
    first, second, *_ = choices(shop, FOUR)
    holder = await take(shop, first)
    await shop.offer(mesh.east, [])
    probed = await shop.ready(spec={"ips": [second]}, ClusterSetIP=("False", "NotFirstChoice"))
    assert f"{second} differs from its first choice, {first}" in message(probed, "ClusterSetIP")

    await shop.api.delete(holder)
    await shop.api.delete(await shop.derived())
    assert (await eventually(shop.derived))["spec"]["clusterIP"] == second
    await shop.api.delete(probed)
    await shop.ready(spec={"ips": [first]}, ClusterSetIP=FIRST)


async def test_an_export_can_pin_an_address_of_the_range_and_no_other(mesh, shop):
    await shop.api.create(cidr("set", FOUR))
    await shop.api.create(cidr("more", MORE))
    await take(shop, "10.201.0.1")
    await shop.offer(mesh.east, [], annotations={PIN: "10.201.0.7"})
    await shop.ready(spec={"ips": ["10.201.0.7"]}, ClusterSetIP=("True", "Pinned"))
    await shop.offer(mesh.east, [], annotations={PIN: "10.201.0.8"})
    await shop.ready(spec={"ips": ["10.201.0.7"]}, ClusterSetIP=("False", "NotFirstChoice"))

    await shop.offer(mesh.east, [], name="dns", annotations={PIN: "10.96.0.10"})
    ips = choices(shop, FOUR, "dns")[:1]
    await shop.ready("dns", spec={"ips": ips}, ClusterSetIP=("False", "InvalidPin"))


async def test_a_pin_takes_no_address_that_another_import_has_or_keeps(mesh, shop):
    await shop.api.create(cidr("set", MORE))
    for name in ("cart", "gone"):
        await shop.offer(mesh.east, [], name=name)
    owned = {name: (await shop.ready(name))["spec"]["ips"] for name in ("cart", "gone")}
    await mesh.east.unexport(shop.name, "gone")
    await shop.gone("gone")
    for name, ips in owned.items():
        await shop.offer(mesh.east, [], name=f"thief-of-{name}", annotations={PIN: ips[0]})
        assert (await shop.ready(f"thief-of-{name}"))["spec"]["ips"] not in owned.values()
    await shop.offer(mesh.east, [], name="gone")
    await shop.ready("gone", spec={"ips": owned["gone"]})


async def test_a_full_range_holds_imports_until_there_is_room_or_another_range(mesh, shop):
    await shop.api.create(cidr("set", "10.200.0.0/30"))
    holders = [await take(shop, f"10.200.0.{n}") for n in (1, 2)]
    full = {"Ready": WAITING, "ClusterSetIP": ("False", "RangeFull")}
    await shop.offer(mesh.east, [])
    await shop.shows("ServiceImport", **full)
    await shop.api.delete(holders[1])
    await shop.ready(spec={"ips": ["10.200.0.2"]})

    await shop.offer(mesh.east, [], name="pay")
    await shop.shows("ServiceImport", "pay", **full)
    await shop.api.create(cidr("more", MORE))
    (address,) = (await shop.ready("pay"))["spec"]["ips"]
    assert ip_address(address) in ip_network(MORE)


async def test_a_range_that_is_being_deleted_gives_no_address_and_takes_none(mesh, shop):
    going = await shop.api.create(cidr("set", FOUR, finalizers=["example.com/held"]))
    await shop.offer(mesh.east, [])
    ips = (await shop.ready())["spec"]["ips"]
    await shop.offer(mesh.east, [], name="six", ipFamilies=["IPv6"])
    await shop.shows("ServiceImport", "six", Ready=WAITING)

    await shop.api.delete(going)
    terminating = ("False", "RangeTerminating")
    await shop.shows("ServiceImport", Ready=READY, ClusterSetIP=terminating, spec={"ips": ips})
    await shop.offer(mesh.east, [], name="pay")
    await shop.shows("ServiceImport", "pay", Ready=WAITING, ClusterSetIP=terminating)
    assert await shop.derived("pay") is None
