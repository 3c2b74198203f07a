"""What status objects, Events, policies and dry runs say about imports and aliases."""

import pytest

from tests.support.clients import command, conditions, events, status_objects, status_path
from tests.support.exporting import endpoint_slice
from tests.support.importing import IMPORT
from tests.support.steering import FAILOVER, POLICIES, annotate, event_about, in_force, set_policy
from tests.support.waits import eventually

RIGHTS = ["events", "status"]
LOCAL, EAST, WEST = "10.9.0.1", "10.1.0.1", "10.2.0.1"


@pytest.fixture
async def steer(api, control_plane):
    async def run(*args):
        ran = await command(*args, f"--kubeconfig={control_plane.kubeconfig}")
        assert ran.status == 0, ran
        return ran

    yield run
    await api.request("DELETE", POLICIES)


async def has_statuses(shop, expected):
    """Waits until the status objects have these names, owners' kinds and endpoint counts."""

    async def probe():
        return {
            name: (each["metadata"]["ownerReferences"][0]["kind"], each["status"]["endpoints"])
            for name, each in (await status_objects(shop.namespace)).items()
        }

    await eventually(probe, expected)


async def told(shop):
    found = await events(shop.namespace)
    return sorted((e["reason"], *map(e["involvedObject"].get, ("kind", "name"))) for e in found)


async def test_an_imports_status_has_its_name_unless_a_service_needs_that(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await has_statuses(shop, {"cart": ("ServiceImport", "2/2")})
    status = (await status_objects(shop.namespace))["cart"]["status"]
    assert [(c["name"], c["synced"]) for c in status["clusters"]] == [
        ("east", True),
        ("local", True),
    ]
    assert "remote" not in str(status)

    await annotate(shop.namespace, "cart", {IMPORT: "cart"})
    both = {"cart": ("Service", "1/1"), "cart.clusterset": ("ServiceImport", "2/2")}
    await has_statuses(shop, both)
    await annotate(shop.namespace, "cart", {IMPORT: None})
    await has_statuses(shop, {"cart": ("ServiceImport", "2/2")})
    await shop.api.delete(shop.named("ServiceExport"))
    await mesh.east.unexport(shop.name, "cart")
    await has_statuses(shop, {})


async def test_a_status_with_a_hashed_name_is_renamed_without_repeating_its_events(mesh, shop):
    await shop.offer(mesh.east, [EAST, "127.0.0.1"])
    await has_statuses(shop, {"cart": ("ServiceImport", "1/1")})
    await eventually(lambda: told(shop))
    before = await told(shop)
    assert {each[1:] for each in before} == {("ServiceImport", "cart")}

    await mesh.daemon.kill()
    stored, name = (await status_objects(shop.namespace))["cart"], shop.derived_name()
    uid = (await shop.derived())["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid, "controller": True}
    released = stored | {"metadata": {"name": name, "ownerReferences": [owner]}}
    await shop.api.request("POST", status_path(shop.namespace), released)
    await shop.api.request("DELETE", status_path(shop.namespace, "cart"))
    mesh.daemon.start()
    await has_statuses(shop, {"cart": ("ServiceImport", "1/1")})
    await shop.alias("later", of="missing")  # Events are written in turn, so this one comes last
    await event_about(shop.namespace, "NoSuchImport")
    assert await told(shop) == sorted([*before, ("NoSuchImport", "Service", "later")])


async def test_one_statefulset_in_two_clusters_clashes_only_in_an_alias(mesh, shop):
    await shop.run([], clusterIP="None")
    own = endpoint_slice(shop.name, "cart", "cart-a", [LOCAL])
    own["endpoints"][0]["hostname"] = "cart-0"
    await shop.api.apply(own)
    await shop.export()
    await mesh.east.put(shop.name, shop.derived_name(), [EAST], hostnames={EAST: "cart-0"})
    await mesh.east.export(shop.name, "cart", None, type="Headless")
    await shop.alias("front", clusterIP="None")
    await has_statuses(shop, {"cart": ("ServiceImport", "2/2"), "front": ("Service", "2/2")})
    found = await status_objects(shop.namespace)
    assert {name: conditions(each["status"])["Degraded"] for name, each in found.items()} == {
        "cart": ("False", "NothingDropped"),
        "front": ("True", "HostnameClash"),
    }


async def test_a_misplaced_or_mistyped_annotation_gets_an_event_on_its_object(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.ready()
    for kind, notes in {
        "Service": {FAILOVER: "local > *"},
        "ServiceExport": {"clustermesh-sync.dev/share": "east=10%"},
        "ServiceImport": {"clustermesh-sync.dev/fail-over": "local", FAILOVER: "local >"},
    }.items():
        await shop.api.patch(shop.named(kind), {"metadata": {"annotations": notes}})
    expected = [
        ("InvalidAnnotation", "ServiceImport", "cart"),
        ("MisplacedAnnotation", "Service", "cart"),
        ("MisplacedAnnotation", "ServiceExport", "cart"),
        ("UnknownAnnotation", "ServiceImport", "cart"),
    ]
    await eventually(lambda: told(shop), expected)
    event = await event_about(shop.namespace, "MisplacedAnnotation")
    assert "spec.exportedAnnotations" in event["message"]


async def test_a_dry_run_agrees_with_the_drain_on_imports_and_aliases(mesh, shop, steer):
    def named(ran):
        return [line.strip() for line in ran.out.splitlines() if f"{shop.name}/" in line]

    await shop.run([LOCAL])
    await shop.export(exportedAnnotations={FAILOVER: "west > local"})
    await shop.offer(mesh.west, [WEST], created="2999-01-01T00:00:00Z")
    await shop.offer(mesh.west, ["10.2.0.7"], name="pay")
    await shop.alias("only-west", annotations={FAILOVER: "west"})
    await shop.alias("pay", of="pay")
    await shop.has_states({LOCAL: "reserve", WEST: "ready"})
    await shop.has_states({WEST: "ready"}, "only-west")
    await shop.has_states({"10.2.0.7": "ready"}, "pay")
    await shop.has_backends(["10.2.0.7"], "pay")

    alone = [f"{shop.name}/{name}" for name in ("only-west", "pay", "pay.clusterset")]
    assert named(await steer("block", "west", "--dry-run")) == alone
    assert named(await steer("drain", "west", "--dry-run")) == alone
    assert named(await steer("drain", "west")) == alone
    await shop.has_states({LOCAL: "ready", WEST: "reserve"})
    event = await event_about(shop.namespace, "FailedOver")
    assert event["involvedObject"]["uid"] == (await shop.imported())["metadata"]["uid"]
    labels = {"namespace": shop.name, "service": "cart"}
    assert await mesh.daemon.metric("clustermesh_sync_failover_tier", **labels) == 2

    assert (await steer("drain", "local", "--dry-run")).out.startswith("Skipped: this is local")
    await set_policy(shop.api, "local", mode="Drained")
    await in_force(shop.api, "local", services=0, readyEndpoints=0)


async def test_a_drain_names_the_global_services_only_where_cilium_balances_them(mesh, shop, steer):
    meta = {"annotations": {"service.cilium.io/global": "true"}}
    ports = {"ports": [{"port": 80}]}
    await shop.api.apply(shop.named("Service", "web", metadata=meta, spec=ports))
    await shop.api.apply(shop.named("Service", "db", metadata=meta, spec={"clusterIP": "None"}))
    assert "Cilium" not in (await steer("drain", "east")).out
    cilium = await shop.api.apply(shop.named("Service", "clustermesh-apiserver", spec=ports))
    try:
        for args in (["drain"], ["block", "--dry-run"], ["block"]):
            out = (await steer(*args, "east")).out
            assert "Cannot steer 1 global Service." in out
            assert f"  {shop.name}/web\n" in out
            assert "ServiceExport" in out
        assert "Cilium" not in (await steer("unblock", "east")).out
    finally:
        await shop.api.delete(cilium)
