"""Imports where clustermesh-apiserver publishes, and their moves between two Services."""

import pytest

from kube.mcs import DERIVED_SERVICE_ANNOTATION, IMPORT_NAME_LABEL, clusterset_name
from tests.support.admission import SERVICE, SLICE, full_quota, refusing, trial
from tests.support.cilium_models import CiliumWatcher, exported, is_global
from tests.support.clients import Kubectl, cilium_config, command
from tests.support.exporting import endpoint_slice
from tests.support.importing import message
from tests.support.steering import FAILOVER, annotate
from tests.support.waits import eventually

LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"
ALL_READY = dict.fromkeys([LOCAL, EAST, WEST], "ready")
PODS = "endpointslice-controller.k8s.io"
APISERVER = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"namespace": "kube-system", "name": "clustermesh-apiserver"},
    "spec": {"ports": [{"port": 2379}]},
}


@pytest.fixture(autouse=True)
async def _cilium_is_gone_afterwards(api, mesh, shop):
    yield
    await mesh.west.relay.heal()
    for peer in (mesh.east, mesh.west):  # or each later test would move this one's import too
        await peer.unexport(shop.name, "cart")
    for each in (APISERVER, cilium_config()):
        await api.delete(each)


def holder_name(shop):
    return clusterset_name(shop.name, "cart")


async def is_held_by(shop, service_name):
    """Waits until the import names this Service, which has its address. Returns the address."""

    async def probe():
        imported, service = await shop.imported(), await shop.find("Service", service_name)
        assert imported["metadata"]["annotations"][DERIVED_SERVICE_ANNOTATION] == service_name
        assert imported["spec"]["ips"][0] == service["spec"]["clusterIP"]
        return service["spec"]["clusterIP"]

    await shop.ready()
    return await eventually(probe)


async def publishes(shop, addresses):
    __tracebackhide__ = True

    async def probe():
        carrier = await shop.derived()
        return carrier and exported(carrier, await shop.slices_of(shop.derived_name()))

    await eventually(probe, addresses and set(addresses))


async def everywhere(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await shop.offer(mesh.west, [WEST])
    await shop.has_backends([LOCAL, EAST, WEST])
    # The slices can precede the import's record of its exports, which a restart depends on.
    await shop.ready(clusters=["east", "local", "west"])


async def explains(mesh, shop, text):
    async def probe():
        address = f"--debug-address={mesh.daemon.debug_address}"
        ran = await command("explain", f"{shop.name}/cart", address)
        assert text in " ".join(ran.out.split())
        return True

    await eventually(probe)


async def restart(mesh):
    await mesh.daemon.kill()
    mesh.daemon.start()


async def test_a_carrier_exports_only_local_endpoints_and_only_while_they_are_exported(mesh, shop):
    await shop.api.apply(APISERVER)
    await everywhere(mesh, shop)
    await is_held_by(shop, holder_name(shop))
    await annotate(shop.namespace, holder_name(shop), {FAILOVER: "west > *"})
    await shop.has_states({LOCAL: "reserve", EAST: "reserve", WEST: "ready"}, holder_name(shop))
    await publishes(shop, [LOCAL])
    assert (await shop.derived())["spec"]["clusterIP"] == "None"
    assert not is_global(await shop.find("Service", holder_name(shop)))
    for each in await shop.slices_of(shop.derived_name()):
        assert IMPORT_NAME_LABEL not in each["metadata"]["labels"]
    await shop.run(["10.9.0.2"])
    await publishes(shop, ["10.9.0.2"])
    await shop.api.delete(shop.named("ServiceExport"))
    await publishes(shop, None)
    await shop.has_backends([EAST, WEST])
    await shop.has_states({}, shop.derived_name())


@pytest.mark.parametrize(("cluster_ip", "selector"), [("", {"app": "cart"}), ("None", None)])
async def test_a_carrier_has_the_selector_unless_hostnames_would_be_lost(
    mesh, shop, cluster_ip, selector
):
    await shop.api.apply(APISERVER)
    ports = [{"name": "http", "port": 80, "targetPort": "web", "protocol": "TCP"}]
    spec = {"selector": {"app": "cart"}, "ports": ports, "publishNotReadyAddresses": True}
    await shop.api.apply(shop.named("Service", spec=spec | {"clusterIP": cluster_ip}))
    await shop.api.apply(endpoint_slice(shop.name, "cart", "cart-a", [LOCAL], manager=PODS))
    await shop.export()
    await shop.has_backends([LOCAL])
    carrier = (await eventually(shop.derived))["spec"]
    assert (carrier.get("selector"), carrier["ports"]) == (selector, ports)
    assert carrier["publishNotReadyAddresses"]
    await shop.has_states({} if selector else {LOCAL: "ready"}, shop.derived_name())

    await shop.api.apply(endpoint_slice(shop.name, "cart", "by-hand", ["10.9.0.2"]))
    await publishes(shop, [LOCAL, "10.9.0.2"])
    assert "selector" not in (await shop.derived())["spec"]


async def test_a_change_of_mode_keeps_the_address_the_endpoints_and_what_users_added(mesh, shop):
    await everywhere(mesh, shop)
    address = await is_held_by(shop, shop.derived_name())
    added = {FAILOVER: "*", "example.com/owner": "pay"}
    await annotate(shop.namespace, shop.derived_name(), added)
    await mesh.west.relay.cut()
    await restart(mesh)
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await shop.api.apply(APISERVER)
        assert await is_held_by(shop, holder_name(shop)) == address
        await publishes(shop, [LOCAL])
        await shop.api.delete(APISERVER)
        assert await is_held_by(shop, shop.derived_name()) == address
        await shop.has_backends([LOCAL, EAST, WEST])
        await watcher.catch_up()
    assert added.items() <= (await shop.derived())["metadata"]["annotations"].items()
    assert await shop.find("Service", holder_name(shop)) is None
    for moment in watcher.moments:
        assert moment.exported(shop.derived_name()) <= {LOCAL}
        if holder := moment.holder(address):
            assert moment.balanced(holder) == {LOCAL, EAST, WEST}
    # Nothing else of the import is written between the delete and the create.
    assert sum(moment.holder(address) is None for moment in watcher.moments) <= 2 * 4


async def test_an_import_does_not_move_while_its_new_service_would_be_refused(mesh, shop):
    await everywhere(mesh, shop)
    before = await shop.derived()
    quota = await full_quota(shop.api, shop.name, SERVICE, 2)

    await shop.api.apply(APISERVER)
    await explains(mesh, shop, "exceeded quota")
    assert await shop.derived() == before
    await shop.ready()
    await shop.api.delete(quota)
    assert await is_held_by(shop, holder_name(shop)) == before["spec"]["clusterIP"]


@pytest.fixture(scope="module")
async def _may_read_cilium_config(control_plane):
    kubectl, role = Kubectl(control_plane, "kube-system"), "read-cilium-config"
    await kubectl("create", "role", role, "--verb=get", "--resource=configmaps")
    await kubectl("create", "rolebinding", role, f"--role={role}", "--group=system:serviceaccounts")
    yield
    await kubectl("delete", "role,rolebinding", role)


@pytest.mark.usefixtures("_may_read_cilium_config")
async def test_a_derived_service_is_made_global_only_once_cilium_would_skip_its_slices(mesh, shop):
    await everywhere(mesh, shop)
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await shop.api.apply(cilium_config(clustermesh_enable_mcs_api="true"))
        await restart(mesh)
        await publishes(shop, [LOCAL])
        await shop.has_backends([LOCAL, EAST, WEST])
        await watcher.catch_up()
    await shop.api.delete(cilium_config())
    await restart(mesh)
    assert all(moment.exported(shop.derived_name()) <= {LOCAL} for moment in watcher.moments)


@pytest.mark.usefixtures("_may_read_cilium_config")
async def test_an_import_does_not_take_the_name_of_a_carrier_that_has_a_finalizer(mesh, shop):
    await shop.api.apply(APISERVER)
    await everywhere(mesh, shop)
    address = await is_held_by(shop, holder_name(shop))
    await publishes(shop, [LOCAL])
    await shop.api.patch(await shop.derived(), {"metadata": {"finalizers": ["example.com/keep"]}})
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await shop.api.delete(APISERVER)
        await explains(mesh, shop, "has a finalizer")
        await watcher.catch_up()
    for moment in watcher.moments:
        assert moment.exported(shop.derived_name()) == {LOCAL}
        assert moment.holder(address)
    await shop.api.patch(await shop.derived(), {"metadata": {"finalizers": None}})
    assert await is_held_by(shop, shop.derived_name()) == address


@pytest.mark.parametrize(("method", "kind"), [("DELETE", SERVICE), ("POST", SLICE)])
async def test_a_move_of_which_one_write_would_be_refused_makes_none(mesh, shop, method, kind):
    await shop.api.apply(APISERVER)
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    address = await is_held_by(shop, holder_name(shop))
    await shop.has_backends([LOCAL, EAST])
    await publishes(shop, [LOCAL])
    # The carrier stays deletable, so that only the dry run can save it.
    carrier = f"has(request.name) && request.name == '{shop.derived_name()}'"
    async with refusing(shop.api, method, trial(kind, shop.name, "cart"), unless=carrier):
        before = await shop.versions()
        await shop.api.delete(APISERVER)
        await explains(mesh, shop, "frozen")
        assert await shop.versions() == before
    assert await is_held_by(shop, shop.derived_name()) == address


async def operator_takes_over(shop):
    """It replaces the annotations whole, and asks for no slices by default."""
    for each in (await shop.derived(), await shop.imported()):
        notes = each["metadata"]["annotations"]
        ours = [key for key in notes if "clustermesh-sync" in key or "sync-endpoint" in key]
        await shop.api.patch(each, {"metadata": {"annotations": dict.fromkeys(ours)}})


@pytest.mark.usefixtures("_may_read_cilium_config")
async def test_a_moves_slices_go_if_the_operator_is_quicker_than_their_replacements(mesh, shop):
    await shop.api.apply(APISERVER)
    await everywhere(mesh, shop)
    await is_held_by(shop, holder_name(shop))
    await publishes(shop, [LOCAL])
    others = "!object.metadata.name.contains('east')"
    async with refusing(shop.api, "POST", trial(SLICE, shop.name, "east"), unless=others):
        await shop.api.apply(cilium_config(clustermesh_enable_mcs_api="true"))
        await restart(mesh)
        await is_held_by(shop, shop.derived_name())
        await operator_takes_over(shop)
        await shop.has_backends([LOCAL])
    await shop.api.apply(cilium_config(clustermesh_enable_mcs_api="false"))
    await restart(mesh)


@pytest.mark.usefixtures("_may_read_cilium_config")
async def test_imports_are_handed_to_ciliums_operator_and_taken_back(mesh, shop):
    await shop.api.apply(APISERVER)
    await everywhere(mesh, shop)
    address = await is_held_by(shop, holder_name(shop))
    await publishes(shop, [LOCAL])
    async with CiliumWatcher(shop.api, shop.name) as watcher:
        await shop.api.apply(cilium_config(clustermesh_enable_mcs_api="true"))
        await restart(mesh)
        assert await is_held_by(shop, shop.derived_name()) == address
        await publishes(shop, [LOCAL])
        await shop.has_backends([LOCAL, EAST, WEST])

        await operator_takes_over(shop)
        await shop.has_backends([LOCAL])

        await shop.api.apply(cilium_config(clustermesh_enable_mcs_api="false"))
        await restart(mesh)
        assert await is_held_by(shop, holder_name(shop)) == address
        await shop.has_states(ALL_READY, holder_name(shop))
        await publishes(shop, [LOCAL])
        await watcher.catch_up()
    for moment in watcher.moments:
        assert moment.exported(shop.derived_name()) <= {LOCAL}
        if holder := moment.holder(address):
            assert moment.balanced(holder, [EAST, WEST]) == {LOCAL, EAST, WEST}


async def test_an_export_is_not_ready_while_clustermesh_apiserver_has_no_ready_pod(mesh, shop):
    lease = {"namespace": "default", "name": "clustermesh-sync-exporter"}
    lease = await shop.api.get(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease}
    )
    await shop.api.apply(APISERVER)
    await shop.api.delete(lease)
    pods = endpoint_slice("kube-system", "clustermesh-apiserver", "clustermesh-apiserver-a", [])
    try:
        await shop.api.apply(pods)
        await everywhere(mesh, shop)
        export = await shop.shows("ServiceExport", Ready=("False", "NoPublisher"))
        assert "clustermesh-apiserver has no ready Pod" in message(export, "Ready")
        await shop.api.apply(pods | {"endpoints": [{"addresses": ["10.9.0.9"]}]})
        await shop.shows("ServiceExport", Ready=("True", "Exported"))

        # With no sign of either publisher, the import stays as it is.
        await shop.api.delete(APISERVER)
        await shop.api.delete(pods)
        await shop.shows("ServiceExport", Ready=("False", "NoPublisher"))
        await is_held_by(shop, holder_name(shop))
    finally:
        await shop.api.delete(pods)
        del lease["metadata"]["resourceVersion"]
        await shop.api.create(lease)
