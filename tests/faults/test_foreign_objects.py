"""Objects that others wrote: under looser CRDs, held by finalizers, or restored from a backup."""

import itertools
import json
from types import SimpleNamespace

import dns.asyncquery
import dns.message
import pytest
import yaml

from kube.errors import ApiError
from lab.clients.slices import addresses_in
from lab.host.ports import LOOPBACK
from lab.servers.daemons import DnsServer
from tests.support.clients import (
    CRDS,
    command,
    conditions,
    events,
    install_crd,
    status_of,
    status_path,
)
from tests.support.exporting import EXPORTS, Source
from tests.support.importing import MCS, Shop, message, ports_of, publish_exports
from tests.support.mcs_crds import MCS_CRDS
from tests.support.scene import Scene
from tests.support.waits import eventually, stays

UNREADABLE = "cannot read an object; keeping what was made from it"
HELD = {"metadata": {"finalizers": ["example.org/hold"]}}
OURS = "clustermesh-sync.dev/v1alpha1"


async def install_loose_crds(plane):
    """Every CRD, with no schema."""
    paths = sorted([*MCS_CRDS.iterdir(), *CRDS.iterdir()])
    crds = [yaml.safe_load(path.read_text()) for path in paths]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for version in (version for crd in crds for version in crd["spec"]["versions"]):
        version["schema"] = {"openAPIV3Schema": anything}
    path = plane.directory / "loose-crds.yaml"
    path.write_text(yaml.safe_dump_all(crds))
    await install_crd(plane, path)


@pytest.fixture(scope="module")
async def world(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("foreign")) as scene:
        plane = await scene.control_plane()
        await install_loose_crds(plane)
        west = await scene.peer("west", exports=True)
        daemon = await scene.daemon(MCS, kubeconfig=plane.kubeconfig)
        yield SimpleNamespace(plane=plane, west=west, daemon=daemon)


@pytest.fixture
async def shop(world, scene):
    return Shop(await scene.namespace(world.plane))


def complaints(process, shop):
    names = (line["object"].rpartition("/") for line in process.logs(UNREADABLE))
    return sorted(name for namespace, _, name in names if namespace == shop.name)


async def restart(daemon):
    await daemon.restart()
    await daemon.wait_until_ready()


async def set_conditions(shop, listed, name="cart"):
    status = {"status": {"conditions": listed}}
    await shop.api.patch(shop.named("ServiceExport", name), status, "/status")


async def export_conditions(shop):
    found = await shop.find("ServiceExport")
    return {each["type"]: each for each in found.get("status", {}).get("conditions") or ()}


async def test_sparse_conditions_and_nulls_are_read_and_foreign_conditions_stay(shop):
    foreign = [
        {"type": "Synced", "status": "True"},
        {"type": "Seen", "status": "False", "reason": "", "message": ""},
    ]
    await shop.export(exportedLabels=None)
    await eventually(lambda: export_conditions(shop))
    await set_conditions(shop, [*foreign, {"type": "Valid", "status": "True", "reason": None}])
    await shop.run(["10.9.0.1"])
    await shop.ready(clusters=["local"])

    async def reason():
        return (await export_conditions(shop))["Valid"].get("reason")

    await eventually(reason, "Valid")
    found = await export_conditions(shop)
    assert [found["Synced"], found["Seen"]] == foreign
    assert found["Valid"]["lastTransitionTime"]


async def test_an_unreadable_export_keeps_its_import_and_spoils_no_other(world, shop):
    await shop.run(["10.9.0.1"])
    export = await shop.export(exportedLabels={"tier": "gold"})
    ips = (await shop.ready())["spec"]["ips"]
    for junk in (5, 6):
        await shop.api.patch(export, {"spec": {"exportedLabels": junk}})
    await shop.offer(world.west, ["10.2.0.1"], name="web")
    await shop.run(["10.9.0.5"], name="web")
    await shop.export("web")
    await shop.ready("web", clusters=["local", "west"])
    assert complaints(world.daemon, shop) == ["cart"]

    await restart(world.daemon)
    await shop.run(["10.9.0.2"], {"http": 81})
    await shop.has_backends(["10.9.0.2"])
    ports = [{"name": "http", "port": 81, "protocol": "TCP"}]
    imported = await shop.ready(clusters=["local"], spec={"ips": ips, "ports": ports})
    assert imported["metadata"]["labels"] == {"tier": "gold"}

    await shop.api.delete(export)
    await shop.gone()


async def test_an_unreadable_import_and_policy_keep_what_was_made_from_them(world, shop):
    await shop.offer(world.west, ["10.2.0.1"])
    imported = await shop.ready()
    await shop.has_backends(["10.2.0.1"])
    derived = await shop.derived()
    await shop.api.patch(imported, {"spec": {"ports": "many"}})
    policy = {"apiVersion": OURS, "kind": "PeerPolicy", "metadata": {"name": "west"}}
    await shop.api.create(policy | {"spec": {"maxEndpoints": "one"}})

    await restart(world.daemon)
    await shop.offer(world.west, ["10.2.0.1", "10.2.0.2"])
    await shop.run(["10.9.0.5"], name="web")
    await shop.export("web")
    await shop.ready("web")

    async def imported_addresses():
        return addresses_in(await shop.slices())

    await stays(imported_addresses, ["10.2.0.1"])
    assert await shop.derived() == derived
    listing = await command("cleanup", "--dry-run", f"--kubeconfig={world.plane.kubeconfig}")
    assert listing.status == 0, listing.err
    assert [line for line in listing.out.splitlines() if "ServiceImport" in line]

    await shop.api.delete(policy)
    await shop.has_backends(["10.2.0.1", "10.2.0.2"])
    await shop.api.patch(imported, {"spec": {"ports": None}})

    async def ports():
        return (await shop.imported())["spec"].get("ports") and ports_of(await shop.imported())

    await eventually(ports, {"http": 80})


async def test_dns_does_not_deny_the_name_of_an_unreadable_import(world, shop, scene):
    for name, ports in (("good", None), ("bad", "many")):
        spec = {"type": "ClusterSetIP", "ips": ["10.96.0.7"], "ports": ports}
        await shop.api.create(shop.named("ServiceImport", name, spec=spec))
    server = DnsServer(scene.directory / "dns.log", kubeconfig=world.plane.kubeconfig)
    await scene.follow(server)
    await server.wait_until_ready()

    async def code(name):
        query = dns.message.make_query(f"{name}.{shop.name}.svc.clusterset.local", "A")
        return (await dns.asyncquery.tcp(query, LOOPBACK, 10, server.port)).rcode().name

    codes = [await code(name) for name in ("good", "bad", "none")]
    assert codes == ["NOERROR", "SERVFAIL", "NXDOMAIN"]


async def test_the_exporter_keeps_the_record_of_an_unreadable_export(world, scene):
    source = await Source.start(scene, world.plane)
    shop = Shop(source.namespace)
    await shop.run(["10.9.0.1"])
    export = await shop.export(exportedLabels={"tier": "gold"})
    await (await source.exporter(MCS)).stop()
    await shop.api.patch(export, {"spec": {"exportedLabels": ["gold"]}})
    await shop.run(["10.9.0.2"], name="web")
    await shop.export("web")

    async def labels():
        found = (await source.entries()).items()
        records = [json.loads(kv.value) for key, kv in found if key.startswith(EXPORTS)]
        return {record["name"]: record.get("labels") or {} for record in records}

    await source.exporter(MCS)
    await eventually(labels, {"cart": {"tier": "gold"}, "web": {}}, timeout=20)
    assert await source.backends(shop.derived_name()) == ["10.9.0.1"]
    await shop.api.patch(export, {"spec": {"exportedLabels": {"tier": "tin"}}})
    await eventually(labels, {"cart": {"tier": "tin"}, "web": {}})
    await shop.api.patch(export, HELD)
    await shop.api.delete(export)
    await eventually(labels, {"web": {}})


async def test_exporting_every_service_ends_at_two_services(shop):
    await shop.run(["10.9.0.1"])
    await shop.export()
    await shop.ready()
    await shop.export(name := shop.derived_name())
    refused = await shop.shows("ServiceExport", name, Valid=("False", "InvalidServiceType"))
    assert "belongs to a ServiceImport" in message(refused, "Valid")
    assert len(await shop.api.items("v1", "Service", shop.name)) == 2

    owner = {"apiVersion": "net.example.org/v1", "kind": "ServiceImport", "name": "a", "uid": "1"}
    theirs = await shop.run(["10.2.0.1"], name="imported-a")
    await shop.api.patch(theirs, {"metadata": {"ownerReferences": [owner]}})
    await shop.export("imported-a")
    await shop.shows("ServiceExport", "imported-a", Valid=("False", "InvalidServiceType"))


async def test_a_deleted_export_ends_though_a_finalizer_holds_it_and_a_held_service_serves(shop):
    service = await shop.run(["10.9.0.1"])
    export = await shop.export()
    await shop.ready()
    for held in (service, export, shop.namespace.object):
        await shop.api.patch(held, HELD)
    await shop.api.delete(service)
    await shop.run(["10.9.0.2"])
    await shop.has_backends(["10.9.0.2"])

    await shop.api.delete(shop.namespace.object)
    await shop.api.delete(export)
    await shop.gone()
    await shop.shows("ServiceExport", Valid=("False", "Terminating"))


async def test_a_status_follows_a_held_service_and_replaces_a_restored_one(world, shop):
    namespace = shop.namespace
    await world.west.put(shop.name, "db", ["10.2.0.1", "127.0.0.1"])
    service = await namespace.service("db")
    await eventually(lambda: status_of(namespace, "db"))
    await eventually(lambda: events(namespace))

    await world.daemon.stop()
    await shop.api.delete(service)
    service = await namespace.service("db")
    audited = {"type": "Audited", "status": "True", "reason": "Yes", "message": ""}
    path, merge = status_path(namespace, "db"), "application/merge-patch+json"
    await shop.api.request("PATCH", path, {"status": {"conditions": [audited]}}, merge)
    world.daemon.start()

    async def warned():
        return {each["involvedObject"]["uid"] for each in await events(namespace)} >= {
            service["metadata"]["uid"]
        }

    async def summary():
        status = await status_of(namespace, "db")
        return status["totalEndpoints"], sorted(conditions(status))

    await eventually(warned, timeout=20)
    await eventually(summary, (1, ["Audited", "Available", "Degraded", "Ready", "Synced"]))

    await shop.api.patch(service, HELD)
    await shop.api.delete(service)
    await shop.api.request("PATCH", path, {"status": {"totalEndpoints": "many"}}, merge)
    await world.west.put(shop.name, "db", ["10.2.0.1", "10.2.0.2"])
    await eventually(summary, (2, ["Available", "Degraded", "Ready", "Synced"]), timeout=20)


async def test_old_foreign_conditions_do_not_block_our_status_under_a_stricter_crd(world, shop):
    await publish_exports(world.plane)
    await shop.export()
    await eventually(lambda: export_conditions(shop))
    await set_conditions(shop, [{"type": "Synced", "status": "yes", "reason": "In sync"}])
    # Without list keys the apiserver checks unchanged conditions too, as older ones always do.
    lines = (MCS_CRDS / "serviceexport.yaml").read_text().splitlines()
    strict = world.plane.directory / "strict-crd.yaml"
    strict.write_text("\n".join(line for line in lines if "x-kubernetes-list" not in line))
    probe = await shop.export("probe")

    async def is_strict():
        try:
            await shop.api.patch(probe, {"spec": {"exportedLabels": next(numbers)}})
        except ApiError as error:
            return error.code == 422
        return False

    numbers = itertools.count()
    await install_crd(world.plane, strict)
    try:
        await eventually(is_strict)
        await shop.run(["10.9.0.1"])

        async def statuses():
            return {
                type_: each["status"] for type_, each in (await export_conditions(shop)).items()
            }

        expected = {"Synced": "Unknown", "Valid": "True", "Ready": "True", "Conflict": "False"}
        await eventually(statuses, expected, timeout=20)
    finally:
        await install_loose_crds(world.plane)
