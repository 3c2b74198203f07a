"""What services, explain, diff and watch say of imports and aliases, with either publisher."""

import re
from types import SimpleNamespace

import pytest

from kube.mcs import DERIVED_SERVICE_ANNOTATION, service_names
from tests.support.admission import refused_slices
from tests.support.debug_api import (
    cli,
    data,
    start_watch,
    table,
    until_exit,
    until_verdict,
)
from tests.support.importing import IMPORT, MCS, publish_exports
from tests.support.scene import Scene
from tests.support.steering import EAST, FAILOVER, LOCAL, WEST, annotate
from tests.support.waits import eventually

HASH = re.compile("(derived|clusterset)-[0-9a-v]{10}")
GLOBAL = {"service.cilium.io/global": "true"}


@pytest.fixture(scope="module", params=["exporter", "cilium"])
async def mesh(request, control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("mesh")) as scene:
        east = await scene.peer("east", exports=True)
        west = await scene.peer("west", exports=True, etcd=east.etcd)
        await publish_exports(control_plane)
        flags = MCS, f"--exports-via={request.param}"
        daemon = await scene.daemon(*flags, kubeconfig=control_plane.kubeconfig, cluster="home")
        yield SimpleNamespace(east=east, west=west, daemon=daemon)


@pytest.fixture
async def cart(mesh, shop):
    """The name of an import that this cluster and east export."""
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([LOCAL, EAST])
    await until_verdict(mesh.daemon, f"{shop.name}/cart", "Synced")
    return f"{shop.name}/cart"


async def said(mesh, *args, status=0):
    """The command's text, once it exits with that status. It must have no hash."""
    text = (await until_exit(mesh.daemon, status, *args)).output
    assert not HASH.search(text), text
    return text


def flat(text):
    return " ".join(text.split())


async def test_services_lists_an_import_once_for_each_cluster_and_by_any_name(mesh, shop, cart):
    assert table(await said(mesh, "services", "-n", shop.name))[1:] == [
        [shop.name, "cart", cluster, "1/1", "0", "1", "1", "Synced", "import"]
        for cluster in ("east", "home")
    ]
    for name in ("cart", *service_names(shop.name, "cart")):
        rows = table(await said(mesh, "services", f"{shop.name}/{name}"))[1:]
        assert [row[:3] for row in rows] == [["east", EAST, "ready"], ["home", LOCAL, "ready"]]
    own = table(await said(mesh, "services", cart, "--cluster", "home"))[1:]
    assert [row[1] for row in own] == [LOCAL]

    holder = (await shop.imported())["metadata"]["annotations"][DERIVED_SERVICE_ANNOTATION]
    listed = (await data(mesh.daemon, "services", "-n", shop.name))["services"]
    assert {(each["name"], each["importName"]) for each in listed} == {(holder, "cart")}


async def test_explain_shows_this_clusters_endpoints_and_their_tier(mesh, shop, cart):
    for name in ("cart", *service_names(shop.name, "cart")):
        text = await said(mesh, "explain", f"{shop.name}/{name}")
        assert text.startswith(f"{cart} (import) in home\n")
        assert "IPv6" not in text
        assert "from home (this cluster)\n" in text
        assert text.endswith("not published by west\n\nSynced: 2 endpoints from 2 clusters\n")
    own = await said(mesh, "explain", cart, "--cluster", "home")
    assert ("from east" in own, own.endswith("1 endpoint from 1 cluster\n")) == (False, True)

    steered = {"metadata": {"annotations": {FAILOVER: "east > local"}}}
    await shop.api.patch(shop.named("ServiceImport"), steered)

    async def verdict():
        return (await data(mesh.daemon, "explain", cart))["verdict"]["detail"]

    await eventually(verdict, "2 endpoints from 2 clusters, 1 in reserve")
    assert "local: not in use; not needed" in flat(await said(mesh, "explain", cart))
    assert "did you mean " + cart in flat(
        await said(mesh, "explain", f"{shop.name}/carts", status=1)
    )


async def test_equal_hostnames_in_two_clusters_are_no_clash_for_an_import(mesh, shop):
    await shop.run([], clusterIP="None")
    own = (await shop.slices_of("cart"))[0]
    await shop.api.patch(own, {"endpoints": [{"addresses": [LOCAL], "hostname": "cart-0"}]})
    await shop.export()
    await mesh.east.put(shop.name, shop.derived_name(), [EAST], hostnames={EAST: "cart-0"})
    await mesh.east.export(shop.name, "cart", type="Headless")
    await shop.has_backends([LOCAL, EAST])
    endpoints = [each for s in await shop.slices() for each in s["endpoints"] or ()]
    assert {each["hostname"] for each in endpoints} == {"cart-0"}
    text = await said(mesh, "explain", f"{shop.name}/cart")
    assert text.endswith("Synced: 2 endpoints from 2 clusters\n")


async def test_a_refused_write_of_an_import_is_shown_under_its_name(mesh, shop, cart):
    assert "Equal: 2 pairs" in await said(mesh, "diff", cart)
    async with refused_slices(shop.namespace):
        await shop.offer(mesh.east, [EAST, "10.1.0.2"])
        await until_verdict(mesh.daemon, cart, "WriteFailed")
        text = await said(mesh, "diff", cart, status=1)
        assert flat(text).startswith(f"{cart} (import) from east + 10.1.0.2 missing here")
        assert (await data(mesh.daemon, "diff", cart))["differences"][0]["importName"] == "cart"
        assert "Equal: 1 pair" in await said(mesh, "diff", cart, "--cluster", "home")
        assert f"explain {cart} --kind import" in await said(mesh, "status", status=1)
        await said(mesh, "explain", cart, status=1)


async def test_watch_follows_an_import_from_before_it_exists(scene, mesh, shop):
    cart = f"{shop.name}/cart"
    named = await start_watch(scene, mesh.daemon, cart, name="named")
    every = await start_watch(scene, mesh.daemon, "-n", shop.name, name="every")
    await shop.offer(mesh.east, [EAST])
    await shop.has_backends([EAST])
    await mesh.east.put(shop.name, "other", ["10.1.0.9"])
    await shop.run([LOCAL])
    await shop.export()
    for watch in (named, every):
        await watch.until(lambda w=watch: f"+{LOCAL}" in w.output(), "the local endpoint came")
        assert [row[1:6] for row in table(watch.output()) if cart in row] == [
            ["remote", "east", cart, "(import)", f"+{EAST}"],
            ["wrote", "east", cart, "(import)", f"+{EAST}"],
            ["wrote", "home", cart, "(import)", f"+{LOCAL}"],
        ]
        assert not HASH.search(watch.output())
    assert "other" not in named.output()


async def test_an_alias_is_explained_from_the_exports_to_its_slices(mesh, shop, cart):
    front = f"{shop.name}/front"
    await shop.alias("front", of="pay")
    await until_verdict(mesh.daemon, front, "NoSuchImport")
    assert flat(await said(mesh, "explain", front, status=1)).count("FAIL") == 1

    await shop.alias("front")
    await shop.has_states({LOCAL: "ready", EAST: "ready"}, "front")
    text = flat(await said(mesh, "explain", front))
    for part in ("export by this cluster", "endpoints of the import cart", "in front.east."):
        assert part in text
    rows = table(await said(mesh, "services", front))[1:]
    assert [(row[1], row[-1]) for row in rows] == [(EAST, "alias"), (LOCAL, "alias")]
    assert "Equal: 2 pairs" in await said(mesh, "diff", front)

    await annotate(shop.namespace, "front", GLOBAL)
    await eventually(lambda: shop.slices_of("front"), [])
    assert "\nImportOnGlobalService: " in await said(mesh, "explain", front, status=1)


@pytest.mark.parametrize("kind", ["global", "alias"])
async def test_a_service_and_an_import_of_one_name_are_told_apart(mesh, shop, cart, kind):
    synced = GLOBAL | {"service.cilium.io/global-sync-endpoint-slices": "true"}
    await mesh.west.put(shop.name, "cart", [WEST], ports={"http": 8080})
    await annotate(shop.namespace, "cart", synced if kind == "global" else {IMPORT: "cart"})
    remote = WEST if kind == "global" else EAST
    await shop.has_states({LOCAL: "ready", remote: "ready"}, "cart")

    async def rows(*flags):
        return [(r[1], r[6:]) for r in table(await said(mesh, "services", cart, *flags))[1:]]

    of_import = [(EAST, ["import"]), (LOCAL, ["import"])]
    assert await rows() == [(remote, [kind]), *of_import]
    assert await rows("--kind", "Import") == of_import
    assert [address for address, _ in await rows("--kind", "service")] == [remote]
    text = await said(mesh, "explain", cart)
    assert (text.splitlines()[0], f"{cart} --kind import" in text) == (f"{cart} in home", True)
    text = await said(mesh, "explain", cart, "--kind", "import")
    assert (text.split()[1], f"{cart} --kind service" in text) == ("(import)", True)
    assert "NotSteered" in await said(mesh, "explain", cart, "--cluster", "home")


async def test_a_peers_record_is_named_from_its_export_where_no_import_exists(mesh, shop):
    namespace = f"{shop.name}-absent"
    record = service_names(namespace, "cart")[0]
    await mesh.east.put(namespace, record, [EAST])
    await mesh.east.export(namespace, "cart")
    await until_verdict(mesh.daemon, f"{namespace}/{record}", "NoNamespace")
    # The verdict needs only the export, and the backends come through another watch.
    await until_exit(mesh.daemon, 0, "services", f"{namespace}/{record}")
    rows = table(await said(mesh, "services", "-n", namespace))[1:]
    assert [(row[1], *row[-2:]) for row in rows] == [("cart", "NoLocalService", "import")]
    assert "has no Service here" in flat(await said(mesh, "diff", f"{namespace}/cart", status=3))

    await mesh.east.put_raw(mesh.east.key(namespace, record), b"[]")
    await eventually(lambda: has_rejected(mesh, f"{namespace}/cart"))
    assert f"{namespace}/cart (backends)" in await said(mesh, "services", "--rejected")
    await mesh.east.delete(namespace, record)
    missing = await said(mesh, "explain", f"{shop.name}/pay", "--kind", "import", status=1)
    assert "NoSuchImport" in missing


async def has_rejected(mesh, name):
    return "last good" in (await cli(mesh.daemon, "services", "--rejected", name)).stdout
