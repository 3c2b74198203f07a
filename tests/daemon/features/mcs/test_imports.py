"""From exports to ServiceImports, derived Services, slices and conditions."""

from lab.clients import objects
from lab.clients.slices import MANAGER_LABEL
from tests.support.importing import NEW, OLD, Shop, message, ports_of
from tests.support.scene import Namespace
from tests.support.waits import eventually, stays

SOURCE = "multicluster.kubernetes.io/source-cluster"
VALID, EXPORTED, AGREED = ("True", "Valid"), ("True", "Exported"), ("False", "NoConflicts")
LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"


async def test_an_import_has_all_backends_and_lasts_until_the_last_export_goes(mesh, shop):
    affinity = {"sessionAffinity": "ClientIP"}
    affinity["sessionAffinityConfig"] = {"clientIP": {"timeoutSeconds": 10}}
    await shop.run([LOCAL], **affinity)
    export = await shop.export(exportedLabels={"tier": "gold"})
    await shop.offer(mesh.east, [EAST], labels={"tier": "gold"}, **affinity)

    imported = await shop.ready(clusters=["east", "local"], spec=affinity)
    await shop.shows("ServiceExport", Valid=VALID, Ready=EXPORTED, Conflict=AGREED)
    await shop.has_backends([LOCAL, EAST])
    derived = await shop.derived()
    assert imported["spec"]["ips"] == [derived["spec"]["clusterIP"]]
    assert imported["spec"]["ports"] == [{"name": "http", "port": 80, "protocol": "TCP"}]
    assert imported["metadata"]["labels"] == {"tier": "gold"}
    assert affinity.items() <= derived["spec"].items()
    assert derived["metadata"]["ownerReferences"][0]["uid"] == imported["metadata"]["uid"]
    labels = [each["metadata"]["labels"] for each in await shop.slices()]
    assert {each["multicluster.kubernetes.io/service-name"] for each in labels} == {"cart"}
    assert {each[SOURCE]: each[MANAGER_LABEL] for each in labels} == dict.fromkeys(
        ["east", "local"], "endpointslice-import.clustermesh-sync.dev"
    )

    await shop.run([LOCAL, "10.9.0.2"], **affinity)
    await shop.has_backends([LOCAL, "10.9.0.2", EAST])
    await shop.api.delete(export)
    await shop.ready(clusters=["east"])
    await shop.has_backends([EAST])
    await mesh.east.unexport(shop.name, "cart")
    await shop.gone()


async def test_the_address_outlasts_a_change_of_ports_and_a_deleted_service(mesh, shop):
    await shop.offer(mesh.east, [EAST], sessionAffinity="ClientIP")
    ips = (await shop.ready())["spec"]["ips"]
    await shop.offer(mesh.east, [EAST], {"http": 81})
    changed = {"ports": [{"name": "http", "port": 81, "protocol": "TCP"}]}
    await shop.ready(spec=changed | {"ips": ips, "sessionAffinityConfig": None})

    for _ in range(3):
        await shop.api.delete(await shop.derived())
        derived = await eventually(shop.derived)
        assert derived["spec"]["clusterIPs"][:1] == ips
        assert (ports_of(derived), derived["spec"]["sessionAffinity"]) == ({"http": 81}, "None")
    await shop.has_backends([EAST])
    await shop.ready(spec={"ips": ips})


async def test_an_import_appears_whenever_its_namespace_does(mesh, control_plane):
    shop = Shop(Namespace(control_plane))
    await shop.offer(mesh.east, [EAST])
    await stays(shop.imported, None, seconds=0.3)
    for _ in range(2):
        namespace = await shop.api.create(objects.namespace(shop.name))
        await shop.ready()
        await shop.has_backends([EAST])

        # What the namespace controller does.
        await shop.api.delete(namespace)
        for each in (await shop.imported(), await shop.derived(), *await shop.slices()):
            await shop.api.delete(each)
        finalized = await shop.api.get(namespace) | {"spec": {"finalizers": []}}
        await shop.api.request("PUT", f"/api/v1/namespaces/{shop.name}/finalize", finalized)
        await shop.gone()


async def test_a_namespace_that_is_not_global_takes_no_part(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([LOCAL, EAST])
    for value in ("false", "true"):
        marks = {"clustermesh.cilium.io/global": value}
        await shop.api.patch(shop.namespace.object, {"metadata": {"annotations": marks}})
        if value == "false":
            await shop.shows("ServiceExport", Valid=("False", "NamespaceNotGlobal"))
            await shop.gone()
    await shop.has_backends([LOCAL, EAST])


async def test_an_unnamed_port_beside_a_named_one_is_a_conflict_with_a_valid_service(mesh, shop):
    await shop.offer(mesh.east, [EAST], {"": 80}, created=OLD)
    await shop.run([LOCAL], {"web": 81})
    await shop.export()
    await shop.shows("ServiceExport", Conflict=("True", "PortConflict"))
    await shop.ready(clusters=["east", "local"])
    assert ports_of(await shop.derived()) == {"": 80}
    await shop.has_backends([EAST])


async def test_a_ports_traffic_reaches_only_the_clusters_that_expose_it(mesh, shop):
    await shop.offer(mesh.east, [EAST], {"http": 80}, created=OLD)
    await shop.offer(mesh.west, [WEST], {"http": 81, "admin": 90}, created=NEW, labels={"a": "b"})
    await shop.run([LOCAL], {"metrics": 9090, "http": 82})
    await shop.export()

    async def reached():
        return {s["metadata"]["labels"][SOURCE]: list(ports_of(s)) for s in await shop.slices()}

    await eventually(reached, {"east": ["http"], "west": ["admin"], "local": ["metrics"]})
    export = await shop.shows("ServiceExport", Conflict=("True", "PortConflict,LabelsConflict"))
    assert "west, local differ from the oldest export, that of east" in message(export, "Conflict")
    assert ports_of(await shop.derived()) == {"http": 80, "admin": 90, "metrics": 9090}
    labels = {"namespace": shop.name, "service": "cart", "reason": "PortConflict"}
    assert await mesh.daemon.metric("clustermesh_sync_mcs_conflict", **labels) == 1

    await mesh.east.delete(shop.name, shop.derived_name())
    await mesh.east.unexport(shop.name, "cart")
    await eventually(reached, {"west": ["admin", "http"], "local": ["metrics"]})


async def test_conditions_and_the_type_follow_the_service(mesh, shop):
    pending = ("False", "Pending")
    await shop.export()
    await shop.shows("ServiceExport", Valid=("False", "NoService"), Ready=pending)
    service = await shop.run([LOCAL])
    await shop.shows("ServiceExport", Valid=VALID, Ready=EXPORTED, Conflict=AGREED)
    await shop.ready(spec={"type": "ClusterSetIP"})

    await shop.api.delete(service)
    await shop.shows("ServiceExport", Valid=("False", "NoService"), Ready=pending, Conflict=None)
    await shop.gone()

    service = await shop.run([LOCAL], clusterIP="None")
    await shop.ready(spec={"type": "Headless", "ips": None})
    await shop.has_backends([LOCAL])
    assert "service.kubernetes.io/headless" in (await shop.slices())[0]["metadata"]["labels"]

    # kube-proxy would skip a slice that still had that label.
    await shop.offer(mesh.east, [EAST], created=OLD)
    await shop.shows("ServiceExport", Conflict=("True", "TypeConflict"))
    assert (await shop.ready(spec={"type": "ClusterSetIP"}))["spec"]["ips"]

    async def headless_slices():
        slices = await shop.slices()
        return ["service.kubernetes.io/headless" in each["metadata"]["labels"] for each in slices]

    await eventually(headless_slices, [False, False])

    await shop.api.delete(service)
    spec = {"type": "ExternalName", "externalName": "cart.example"}
    await shop.api.create(shop.named("Service", spec=spec))
    await shop.shows("ServiceExport", Valid=("False", "InvalidServiceType"))
    await shop.ready(clusters=["east"])
    await shop.has_backends([EAST])


async def test_an_import_keeps_the_families_of_the_oldest_export(mesh, shop):
    await shop.offer(mesh.east, [EAST, "fd00:1::1"], created=OLD, ipFamilies=["IPv6", "IPv4"])
    dual = await shop.ready(spec={"ipFamilies": ["IPv6", "IPv4"]})
    assert [":" in each for each in dual["spec"]["ips"]] == [True, False]
    await shop.has_backends([EAST, "fd00:1::1"])

    await shop.run([LOCAL])
    await shop.export()
    export = await shop.shows("ServiceExport", Conflict=("True", "IPFamilyConflict"))
    assert message(export, "Conflict") == "IPv6 cannot reach the backends in local"

    await shop.offer(mesh.west, [], created=NEW, ipFamilies=["IPv6"])
    await shop.ready(clusters=["east", "local", "west"], spec=dual["spec"])
    await shop.has_backends([EAST, LOCAL, "fd00:1::1"])


async def test_a_headless_import_keeps_the_pods_of_a_cluster_whose_port_lost(mesh, shop):
    await shop.offer(mesh.east, [EAST], {"http": 80}, created=OLD, type="Headless")
    await shop.offer(mesh.west, [WEST], {"web": 80}, created=NEW, type="Headless")
    await shop.run([LOCAL], {"www": 80}, clusterIP="None")
    await shop.export()
    await shop.ready(clusters=["east", "local", "west"])

    async def ports():
        slices = await shop.slices()
        return {s["endpoints"][0]["addresses"][0]: len(s["ports"] or ()) for s in slices}

    await eventually(ports, {EAST: 1, WEST: 0, LOCAL: 0})


async def test_a_typo_in_an_exported_label_costs_only_that_label(mesh, shop):
    await shop.run([LOCAL])
    await shop.export(exportedLabels={"tier": "gold"})
    before = await shop.ready()
    await shop.export(exportedLabels={"tier": "silver", "team": "pay ments"})

    async def names_the_typo():
        export = await shop.shows("ServiceExport", Valid=VALID)
        return "left out (label team: 'pay ments' is not" in message(export, "Valid")

    await eventually(names_the_typo)
    after = await shop.ready(spec={"ips": before["spec"]["ips"]})
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["metadata"]["labels"] == {"tier": "silver"}
