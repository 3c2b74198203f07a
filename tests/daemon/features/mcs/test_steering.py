"""Imports under peer policies and tiers, beside refusals, and with hostile exports."""

import pytest

from tests.support.admission import SERVICE, full_quota, refusing
from tests.support.clients import command
from tests.support.importing import OLD, message
from tests.support.steering import FAILOVER, POLICIES, annotate, becomes, set_policy
from tests.support.waits import eventually

FLAGS = ["--allow-exported-keys=*"]
LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"


@pytest.fixture(autouse=True)
async def _no_policy_is_left(api):
    yield
    await api.request("DELETE", POLICIES)


async def test_a_peer_that_its_policy_keeps_out_has_no_say(mesh, shop):
    await shop.offer(mesh.east, [EAST], {"http": 81}, created=OLD)
    await shop.offer(mesh.west, [WEST])
    await shop.ready(clusters=["east", "west"])
    await shop.has_backends([EAST])

    await set_policy(shop.api, "east", mode="Blocked")
    ports = [{"name": "http", "port": 80, "protocol": "TCP"}]
    await shop.ready(clusters=["west"], spec={"ports": ports})
    await shop.has_backends([WEST])
    await set_policy(shop.api, "west", namespaces={"deny": [shop.name]})
    await shop.gone()
    await set_policy(shop.api, "west")
    await shop.has_backends([WEST])


async def test_tiers_come_from_the_export_unless_this_cluster_sets_them(mesh, shop):
    derived, exported = shop.derived_name(), {FAILOVER: "local > east > west"}
    await shop.run([LOCAL])
    await shop.export(exportedAnnotations=exported)
    await shop.offer(mesh.east, [EAST], annotations=exported)
    await shop.offer(mesh.west, [WEST], annotations=exported)
    await becomes(shop.namespace, derived, {LOCAL: "ready", EAST: "reserve", WEST: "reserve"})
    await shop.run([])
    await becomes(shop.namespace, derived, {EAST: "ready", WEST: "reserve"})

    async def annotate_import(value):
        await shop.api.patch(
            await shop.imported(), {"metadata": {"annotations": {FAILOVER: value}}}
        )

    await annotate_import("west > east")
    await becomes(shop.namespace, derived, {EAST: "reserve", WEST: "ready"})
    await annotate(shop.namespace, derived, {FAILOVER: "east"})
    await becomes(shop.namespace, derived, {EAST: "ready"})
    await annotate(shop.namespace, derived, {FAILOVER: None})
    await becomes(shop.namespace, derived, {EAST: "reserve", WEST: "ready"})
    await annotate_import(None)
    await becomes(shop.namespace, derived, {EAST: "ready", WEST: "reserve"})
    await set_policy(shop.api, "east", mode="Drained")
    await becomes(shop.namespace, derived, {EAST: "reserve", WEST: "ready"})


async def test_an_export_cannot_change_a_mark_and_what_others_add_stays(mesh, shop):
    labels = {
        "endpointslice.kubernetes.io/managed-by": "evil",
        "multicluster.kubernetes.io/service-name": "evil",
        "multicluster.kubernetes.io/source-cluster": "evil",
        "service.kubernetes.io/service-proxy-name": "evil",
        "app.kubernetes.io/managed-by": "evil",
        "app.kubernetes.io/instance": "evil",
        "kapp.k14s.io/app": "evil",
    }
    keys = ("managed", "exports", "withheld-ports")
    annotations = {f"clustermesh-sync.dev/{key}": "evil" for key in keys}
    annotations |= {f"service.cilium.io/{key}": "evil" for key in ("global", "shared")}
    annotations |= {"io.cilium/shared-service": "evil", "meta.helm.sh/release-name": "evil"}
    await shop.offer(mesh.east, [EAST], labels=labels | {"tier": "gold"}, annotations=annotations)
    await shop.ready()
    await shop.has_backends([EAST])
    for each in (await shop.imported(), await shop.derived(), *await shop.slices()):
        meta = each["metadata"]
        assert "evil" not in [*meta["labels"].values(), *meta.get("annotations", {}).values()]
        assert meta["labels"]["tier"] == "gold"
        await shop.api.patch(each, {"metadata": {"labels": {"team": "pay"}}})

    await shop.offer(mesh.east, [EAST], labels={"new": "one"})

    async def plain_labels():
        both = (await shop.imported(), await shop.derived())
        return [{key for key in each["metadata"]["labels"] if "/" not in key} for each in both]

    await eventually(plain_labels, [{"new", "team"}] * 2)


async def test_a_refused_import_says_why_and_holds_up_no_other(mesh, shop):
    quota = await full_quota(shop.api, shop.name, SERVICE)
    names = [f"s{n}" for n in range(40)]
    await mesh.east.put_many(
        [mesh.east.export_record(shop.name, n) for n in names], "serviceexports"
    )
    refused = await shop.shows("ServiceImport", "s39", Ready=("False", "Pending"))
    assert "exceeded quota" in message(refused, "Ready")

    other = type(shop)(type(shop.namespace)(shop, "default"))
    await other.offer(mesh.west, [WEST])
    await other.ready()
    await shop.api.delete(quota)
    await shop.ready("s39")
    await mesh.west.unexport("default", "cart")


async def test_an_admission_policy_that_refuses_one_import_holds_up_no_other(mesh, shop):
    cart = shop.named("ServiceImport", spec={"type": "Headless", "ports": []})
    others = "object.metadata.name != 'cart'"
    async with refusing(shop.api, "POST", cart, unless=others, message="no carts"):
        await shop.run([LOCAL])
        await shop.export()
        refused = await shop.shows("ServiceExport", Ready=("False", "Failed"))
        assert "no carts" in message(refused, "Ready")
        await shop.offer(mesh.east, [EAST], name="pay")
        await shop.ready("pay")
        await shop.has_backends([EAST], "pay")
        assert await shop.imported() is None

    await shop.ready()


async def test_objects_of_others_are_left_alone(mesh, shop):
    spec = {"type": "Headless", "ports": []}
    theirs = await shop.api.create(shop.named("ServiceImport", spec=spec))
    spec = {"ports": [{"port": 1}]}
    service = await shop.api.create(shop.named("Service", shop.derived_name("pay"), spec=spec))
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST], name="pay")
    export = await shop.shows("ServiceExport", Ready=("False", "Failed"))
    assert "belongs to another controller" in message(export, "Ready")
    await shop.shows("ServiceImport", "pay", Ready=("False", "Pending"))

    await shop.api.delete(export)
    await mesh.east.unexport(shop.name, "pay")
    await eventually(lambda: shop.imported("pay"), None)
    assert (await shop.imported(), await shop.derived("pay")) == (theirs, service)


async def test_explain_follows_an_import_by_either_name(mesh, shop):
    async def explain(name="cart", namespace=shop.name):
        address = f"--debug-address={mesh.daemon.debug_address}"
        ran = await command("explain", f"{namespace}/{name}", address)
        return ran.status, " ".join(ran.out.split())

    await shop.export()
    await shop.shows("ServiceExport", Valid=("False", "NoService"))
    status, said = await explain()
    assert (status, "NoService: this cluster's ServiceExport is not valid" in said) == (1, True)

    await shop.run([LOCAL])
    await mesh.west.put(shop.name, shop.derived_name(), [])
    await shop.has_backends([LOCAL])
    status, said = await explain()
    assert (status, said.endswith("Synced: 1 endpoint from 1 cluster")) == (0, True), said

    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([LOCAL, EAST])
    assert await shop.namespace.slices(cluster="west") == []
    for name in ("cart", shop.derived_name()):
        status, said = await explain(name)
        assert status == 0, said
        for step in ("by this cluster: ClusterSetIP, http 80/TCP", f"{shop.name}/cart (import) in"):
            assert step in said
        assert said.endswith("Synced: 2 endpoints from 2 clusters")

    await mesh.east.export("absent", "cart")

    async def names_the_namespace():
        status, said = await explain(namespace="absent")
        assert (status, "kubectl create namespace absent" in said) == (1, True), said
        return True

    await eventually(names_the_namespace)
