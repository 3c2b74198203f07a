"""What the commands say of imports that wait or vanish, of twins, and of Cilium's own imports."""

from kube.mcs import IMPORT_NAME_LABEL
from tests.support.admission import refused_slices
from tests.support.debug_api import cli, data, table, until_exit, until_verdict
from tests.support.importing import MCS
from tests.support.steering import EAST, LOCAL, WEST
from tests.support.waits import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


async def status_with(daemon, reason):
    """Waits until `status` has that finding. Returns its exit status and its text, on one line."""

    async def probe():
        result = await cli(daemon, "status")
        assert f"{reason}: " in result.stdout
        return result

    result = await eventually(probe)
    assert "derived-" not in result.stdout
    return result.exit_code, " ".join(result.stdout.split())


async def test_status_names_an_export_that_nothing_publishes(start_peer, start_daemon, shop):
    await start_peer("east", exports=True)
    daemon = await start_daemon(MCS)
    await shop.run([LOCAL])
    export = await shop.export()
    code, text = await status_with(daemon, "NoPublisher")
    assert (code, f"1 export ({shop.name}/cart): nothing publishes it" in text) == (1, True)
    await shop.api.delete(export)
    await shop.gone()
    await until_exit(daemon, 0, "status")


async def test_status_names_an_import_whose_move_waits(start_peer, start_daemon, shop):
    east = await start_peer("east", exports=True)
    daemon = await start_daemon(MCS, "--exports-via=exporter")
    await shop.offer(east, [EAST])
    await shop.has_backends([EAST])
    held = await shop.api.patch(await shop.derived(), {"metadata": {"finalizers": ["a.test/b"]}})
    await daemon.kill()
    daemon = await start_daemon(MCS, "--exports-via=cilium")
    code, text = await status_with(daemon, "MovePending")
    assert (code, f"for {shop.name}/cart, its Service has a finalizer" in text) == (1, True)
    await shop.api.patch(held, {"metadata": {"finalizers": None}})
    await until_exit(daemon, 0, "status")


async def test_status_names_the_imports_that_went_with_a_peers_file(
    scene, start_peer, start_daemon, shop
):
    east, west = await start_peer("east", exports=True), await start_peer("west", exports=True)
    daemon = await start_daemon(MCS)
    await shop.offer(west, [WEST])
    for peer, address in ((east, EAST), (west, WEST)):
        await shop.offer(peer, [address], name="pay")
    await shop.ready("pay", clusters=["east", "west"])
    await shop.ready(clusters=["west"])
    scene.config.remove("west")
    code, text = await status_with(daemon, "west: ClusterRemoved")
    assert (code, f"deleted 1 import ({shop.name}/cart)" in text) == (0, True)
    west.configure(scene.config)
    await shop.has_backends([WEST])
    assert "ClusterRemoved" not in (await cli(daemon, "status")).stdout


async def test_an_import_that_ciliums_operator_made_has_its_own_name(
    start_peer, start_daemon, shop
):
    east = await start_peer("east")
    daemon = await start_daemon()
    await east.put(shop.name, shop.derived_name(), [EAST])
    meta = {
        "labels": {IMPORT_NAME_LABEL: "cart"},
        "annotations": {"service.cilium.io/global": "true"},
    }
    spec = {"clusterIP": "None"}
    await shop.api.apply(shop.named("Service", shop.derived_name(), metadata=meta, spec=spec))
    cart = f"{shop.name}/cart"
    assert (await until_verdict(daemon, cart, "Synced"))["importName"] == "cart"
    assert table((await cli(daemon, "services", "-n", shop.name)).stdout)[1][1] == "cart"
    assert "Equal: 1 pair" in (await cli(daemon, "diff", cart)).stdout
    assert "derived-" not in (await cli(daemon, "explain", cart)).stdout


async def test_a_twin_that_cannot_be_written_is_a_difference(start_peer, start_daemon, shop):
    group, cart = "networking.istio.io", f"{shop.name}/cart"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    await shop.api.request("POST", CRDS, {"metadata": {"name": f"things.{group}"}, "spec": spec})
    east = await start_peer("east", exports=True)
    daemon = await start_daemon(MCS)
    await shop.offer(east, [EAST])

    async def has_twin():
        return "in 1 slice and 1 twin" in (await cli(daemon, "explain", cart)).stdout

    await eventually(has_twin)
    await until_exit(daemon, 0, "diff", cart)
    async with refused_slices(shop.namespace):
        await shop.api.delete(*await shop.slices())
        await until_verdict(daemon, cart, "WriteFailed")
        [difference] = (await data(daemon, "diff", cart))["differences"]
        assert difference["missing"] == [EAST]
        assert "create 1 twin" in " ".join((await cli(daemon, "explain", cart)).stdout.split())
    await shop.api.request("DELETE", f"{CRDS}/things.{group}")
