"""Imports across restarts, and beside Cilium's operator. Each test has a daemon of its own."""

import pytest

from tests.support.clients import account_with, cilium_config, command
from tests.support.consul_agent import Agent
from tests.support.importing import MCS, NEW, OLD, VERSION, Shop, start_mesh
from tests.support.mcs_crds import install_mcs_crds
from tests.support.waits import eventually, stays

LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"
MARK = "clustermesh-sync.dev/managed"
AS_CILIUM = "?fieldManager=cilium-operator-generic&force=true"


@pytest.fixture
async def mesh(scene, control_plane, shop):
    mesh = await start_mesh(scene, control_plane)
    yield mesh
    await mesh.daemon.kill()


async def as_cilium(shop, obj):
    plural = f"{obj['kind'].lower()}s"
    root = "/api" if obj["apiVersion"] == "v1" else "/apis"
    path = f"{root}/{obj['apiVersion']}/namespaces/{shop.name}/{plural}/{obj['metadata']['name']}"
    return await shop.api.request("PATCH", path + AS_CILIUM, obj, "application/apply-patch+yaml")


async def ciliums_objects(shop, clusters):
    """An import and its derived Service, as Cilium's operator leaves them."""
    derived, older = shop.derived_name(), "multicluster.x-k8s.io/v1alpha1"
    notes = {"multicluster.kubernetes.io/derived-service": derived}
    ports = [{"name": "http", "port": 80, "protocol": "TCP"}]
    metadata = {"annotations": notes, "labels": {"tier": "gold"}}
    spec = {"type": "ClusterSetIP", "ports": ports, "ipFamilies": ["IPv4"]}
    imported = await as_cilium(shop, shop.named("ServiceImport", metadata=metadata, spec=spec))
    status = {"clusters": [{"cluster": each} for each in clusters]}
    await shop.api.patch(imported, {"status": status}, "/status")
    owner = {"apiVersion": older, "kind": "ServiceImport", "name": "cart", "controller": True}
    metadata = {
        "annotations": notes | {"service.cilium.io/global": "true"},
        "labels": {"tier": "gold", "multicluster.kubernetes.io/service-name": "cart"},
        "ownerReferences": [owner | {"uid": imported["metadata"]["uid"]}],
    }
    spec = {"ports": ports, "ipFamilyPolicy": "PreferDualStack"}
    return await as_cilium(shop, shop.named("Service", derived, metadata=metadata, spec=spec))


async def test_a_restart_writes_nothing_though_the_winning_peer_is_down(mesh, shop):
    await shop.offer(mesh.west, [WEST], {"http": 80}, created=OLD, labels={"tier": "gold"})
    await shop.offer(mesh.west, [WEST], name="solo")
    await shop.offer(mesh.east, [EAST], {"http": 81, "admin": 90}, created=NEW, type="Headless")
    await shop.run([LOCAL])
    await shop.export()
    await shop.ready(clusters=["east", "local", "west"], spec={"type": "ClusterSetIP"})
    await shop.ready("solo")
    conflict = ("True", "PortConflict,TypeConflict,LabelsConflict")
    await shop.shows("ServiceExport", Conflict=conflict)
    await shop.has_backends([LOCAL, EAST, WEST])
    await shop.has_backends([WEST], "solo")
    before = await shop.versions()

    await mesh.daemon.kill()
    await mesh.west.relay.cut()
    mesh.daemon.start()
    await shop.offer(mesh.east, [EAST], name="new")
    await shop.ready("new")
    await shop.has_backends([EAST], "new")

    async def unchanged():
        return before.items() <= (await shop.versions()).items()

    await stays(unchanged)

    # What the other peers say still goes ahead, merged with what west last said.
    await mesh.east.unexport(shop.name, "cart")
    await shop.shows("ServiceExport", Conflict=("True", "LabelsConflict"))
    await shop.ready(clusters=["local", "west"])
    await mesh.west.unexport(shop.name, "solo")
    await mesh.west.relay.heal()
    await shop.gone("solo")


async def test_nothing_is_imported_or_removed_while_the_policies_are_unreadable(
    mesh, shop, scene, control_plane
):
    await shop.offer(mesh.east, [EAST])
    await shop.offer(mesh.east, [EAST], name="old")
    ips = (await shop.ready())["spec"]["ips"]
    await shop.ready("old")
    await mesh.daemon.kill()
    await shop.offer(mesh.east, [EAST], name="new")
    await mesh.east.unexport(shop.name, "old")
    _, kubeconfig = await account_with(control_plane, ["sync", "guard", "mcs"])
    daemon = await scene.daemon(MCS, kubeconfig=kubeconfig)
    await eventually(lambda: shop.imported("old"), None)
    await stays(lambda: shop.imported("new"), None)
    await shop.ready(spec={"ips": ips})
    await daemon.kill()


async def test_ciliums_objects_are_its_own_until_its_mcs_is_off_and_then_adopted(
    scene, control_plane, shop
):
    config = cilium_config(shop.name, clustermesh_enable_mcs_api="true")
    await shop.api.apply(config)
    scene.push_async_callback(shop.api.delete, config)
    service = await ciliums_objects(shop, ["east", "west"])
    east = await scene.peer("east", exports=True)
    west = await scene.peer("west", exports=True, relay=True)
    await shop.offer(east, [EAST], sessionAffinity="ClientIP")
    await west.relay.cut()
    before = await shop.versions()
    common = f"--kubeconfig={control_plane.kubeconfig}", f"--cilium-namespace={shop.name}"
    daemon = await scene.daemon(MCS, common[1], kubeconfig=control_plane.kubeconfig)
    await eventually(lambda: daemon.metric("clustermesh_sync_mcs_standing_aside"), 1)
    await stays(shop.versions, before)

    doctor = "doctor", *common, MCS, f"--clustermesh-config={scene.directory}/none"
    for flags, advice in (((), "ours"), (("--clusterset-service-cidr=set",), "Cilium's")):
        ran = await command(*doctor, *flags)
        assert f"Turn {advice} off" in " ".join(ran.out.split()), ran.out
    ran = await command("explain", f"{shop.name}/cart", f"--debug-address={daemon.debug_address}")
    assert f"kubectl -n {shop.name} patch serviceexport cart" in ran.out

    await shop.api.apply(cilium_config(shop.name, clustermesh_enable_mcs_api="false"))
    ips = service["spec"]["clusterIPs"][:1]
    held = await shop.ready(clusters=["east", "west"], spec={"ips": ips, "sessionAffinity": "None"})
    assert held["metadata"]["labels"] == {"tier": "gold"}
    await shop.has_backends([EAST])

    await west.relay.heal()
    adopted = await shop.ready(clusters=["east"], spec={"ips": ips, "sessionAffinity": "ClientIP"})
    derived = await shop.derived()
    for key in ("uid", "ownerReferences"):
        assert derived["metadata"][key] == service["metadata"][key]
    assert "tier" not in derived["metadata"]["labels"] | adopted["metadata"].get("labels", {})

    # An operator whose MCS is on by a flag of its own.
    async def gives_way():
        await shop.api.patch(adopted, {"metadata": {"annotations": {MARK: None}}})
        return daemon.logs("something else keeps taking our import over; backing off")

    await eventually(gives_way)
    await eventually(gives_way)
    await stays(shop.versions, await shop.versions())
    await daemon.kill()


async def test_an_import_that_no_export_is_read_for_is_neither_adopted_nor_removed(mesh, shop):
    await mesh.daemon.kill()
    await ciliums_objects(shop, ["west", "stranger"])
    before = await shop.versions()
    await mesh.west.relay.cut()
    mesh.daemon.start()

    async def unchanged():
        return before.items() <= (await shop.versions()).items()

    for peer in (mesh.east, mesh.west):
        await shop.offer(peer, [], name=peer.name)
        await shop.ready(peer.name)
        await stays(unchanged, seconds=0.3)
        await mesh.west.relay.heal()


async def test_consul_publishes_an_import_under_its_own_name(scene, control_plane, shop):
    agent, east = await Agent.within(scene), await scene.peer("east", exports=True)
    daemon = await scene.daemon(
        MCS,
        f"--consul-address={agent.address}",
        f"--consul-allow-namespaces={shop.name}",
        kubeconfig=control_plane.kubeconfig,
        env={"CONSUL_HTTP_TOKEN": agent.token},
    )
    await shop.run([LOCAL])
    export = await shop.export()
    await shop.offer(east, [EAST])
    await eventually(lambda: agent.resolve(f"cart-{shop.name}"), [EAST, LOCAL], timeout=20)
    await shop.api.delete(export)
    await east.unexport(shop.name, "cart")
    await eventually(lambda: agent.instances(f"cart-{shop.name}"), [], timeout=20)
    await daemon.kill()


async def test_cleanup_removes_what_carries_our_mark_and_no_export(mesh, shop, control_plane):
    await ciliums_objects(shop, [])
    await shop.run([LOCAL], name="pay")
    export = await shop.export("pay")
    await shop.ready("pay")
    await shop.has_backends([LOCAL], "pay")
    await shop.offer(mesh.east, [EAST], name="far")
    await shop.ready("far")
    await mesh.daemon.kill()
    cleanup = "cleanup", f"--kubeconfig={control_plane.kubeconfig}", "--yes"
    ran = await command(*cleanup, "--cluster=east")
    assert ran.status == 0, ran
    await shop.gone("far")
    assert await shop.derived("pay")

    ran = await command(*cleanup)
    assert ran.status == 0, ran
    await shop.gone("pay")
    imports = await shop.api.items(VERSION, "ServiceImport", shop.name)
    assert [each["metadata"]["name"] for each in imports] == ["cart"]
    assert await shop.derived()
    assert await shop.api.get(export)


async def test_a_dry_run_says_what_it_would_import(scene, control_plane, shop):
    await shop.offer(await scene.peer("east", exports=True), [EAST])
    daemon = await scene.daemon(MCS, "--dry-run", kubeconfig=control_plane.kubeconfig)
    await daemon.wait_for_log("would write import", clusters=["east"])
    assert await shop.versions() == {}
    assert not daemon.logs("mcs failed; will retry")
    await daemon.kill()


async def test_an_ipv4_cluster_imports_only_what_it_can_serve(scene):
    plane = await scene.control_plane(flags=["--service-cluster-ip-range=10.96.0.0/16"])
    await install_mcs_crds(plane)
    mesh, shop = await start_mesh(scene, plane), Shop(await scene.namespace(plane))
    await shop.offer(mesh.east, ["fd00:1::1"], created=OLD, ipFamilies=["IPv6"])
    await shop.shows("ServiceImport", Ready=("False", "IPFamilyNotSupported"))
    assert await shop.derived() is None

    await shop.offer(mesh.west, [WEST, "fd00:2::1"], ipFamilies=["IPv6", "IPv4"])
    await shop.ready(clusters=["east", "west"], spec={"ipFamilies": ["IPv4"]})
    await shop.has_backends([WEST])


async def test_cleanup_ends_the_export_of_the_last_peer_to_leave(scene, control_plane, shop):
    # Earlier tests leave imports from east, which the daemon would write during the cleanup.
    last = await scene.peer("last", exports=True)
    daemon = await scene.daemon(MCS, kubeconfig=control_plane.kubeconfig)
    await shop.offer(last, [EAST], {"http": 81}, created=OLD)
    await shop.run([LOCAL])
    await shop.export()
    await shop.ready(clusters=["last", "local"])
    await shop.has_backends([EAST])

    scene.config.remove("last")
    await eventually(lambda: daemon.metric("clustermesh_sync_remote_clusters"), 0)
    flags = f"--kubeconfig={control_plane.kubeconfig}", "--cluster=last", "--yes"
    ran = await command("cleanup", *flags)
    assert (ran.status, "1 export" in ran.out) == (0, True), ran
    await shop.ready(clusters=["local"])
    await shop.has_backends([LOCAL])
    await daemon.kill()
