"""`export --clustermesh-enable-mcs-api`."""

import json

import pytest
import yaml
from aetcd import rpc

from clustermesh.formats.export_format import decode_time
from clustermesh.publish.desired_keys import DesiredKeys
from daemon.features.export.service_exports import ServiceExportController
from daemon.local.services import LocalServices
from daemon.runtime.caches import Caches
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.mcs import IMPORT_NAME_LABEL, SERVICE_EXPORTS
from lab.clients.etcd_admin import prefix_end
from lab.waiting import background
from tests.daemon.features.export.test_commands import apply_documented_roles, etcd_file
from tests.support.clients import account_with, command
from tests.support.exporting import CONFIG, EXPORTS, MARKERS, SERVICES, Source
from tests.support.mcs_crds import install_mcs_crds
from tests.support.paths import FIXTURES
from tests.support.scene import Scene
from tests.support.waits import eventually

CILIUM = json.loads((FIXTURES / "mcs-keyspace.json").read_text())["east"]
MCS = "--clustermesh-enable-mcs-api"
MARKER = f"{MARKERS}cilium/state/serviceexports/v1"


@pytest.fixture(scope="module")
async def plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("mcs")) as scene:
        yield await scene.control_plane()


@pytest.fixture
async def source(scene, plane):
    source = await Source.start(scene, plane)
    yield source
    await source.take_part(None)


async def export(source, name, **spec):
    metadata = {"namespace": source.namespace.name, "name": name}
    kind = {"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceExport"}
    return await source.api.apply({**kind, "metadata": metadata, "spec": spec})


async def exported(source):
    """The names that have a record, and whether the marker says that they are complete."""
    keys = await source.entries()
    return [key.rpartition("/")[2] for key in keys if key.startswith(EXPORTS)], MARKER in keys


async def enabled(source):
    return json.loads(await source.etcd.admin.get(CONFIG))["capabilities"]["serviceExportsEnabled"]


async def test_records_follow_a_late_crd_of_the_older_version_and_the_service(source):
    """It comes first, as the only one that needs a cluster without the CRD."""
    service = await source.service("cart", ["10.1.0.1"])
    await source.exporter(MCS)
    assert (await exported(source), await enabled(source)) == (([], True), True)
    async with Client(kubeconfig_credentials(source.plane.kubeconfig, None)) as client:
        caches, desired = Caches(client), DesiredKeys("east", 7, frozenset(), 255, exports=True)
        standby = ServiceExportController(caches, LocalServices(caches, True), desired)
        cache = caches.get(SERVICE_EXPORTS)
        async with background(cache.run()):
            await eventually(lambda: desired.exports_known)
            await install_mcs_crds(source.plane, only="v1alpha1")
            # One that takes over now must not go by the missing CRD that it last saw.
            await standby.relist()
            assert desired.exports_known == cache.served
    await export(source, "cart")
    await export(source, "ghost")
    await eventually(lambda: exported(source), (["cart"], True))

    async def port():
        return json.loads(await source.etcd.admin.get(source.key("cart", EXPORTS)))["ports"][0][
            "port"
        ]

    await source.api.patch(service, {"spec": {"ports": [{"name": "http", "port": 81}]}})
    await eventually(port, 81)
    ghost = await source.service("ghost", [])
    await eventually(lambda: exported(source), (["cart", "ghost"], True))
    await export(source, "ghost", exportedLabels={"not a key": "", "tier": "gold"})

    async def labels():
        return json.loads(await source.etcd.admin.get(source.key("ghost", EXPORTS))).get("labels")

    await eventually(labels, {"tier": "gold"})
    await source.api.delete(ghost)
    await eventually(lambda: exported(source), (["cart"], True))
    await source.take_part("false")
    await eventually(lambda: exported(source), ([], True))
    await source.take_part("true")
    await eventually(lambda: exported(source), (["cart"], True))
    await source.api.delete(service)
    await eventually(lambda: exported(source), ([], True))


async def test_a_denied_exporter_keeps_the_records_and_only_the_flag_removes_them(source):
    await install_mcs_crds(source.plane)
    await source.service("cart", ["10.1.0.1"])
    await export(source, "cart")
    _, allowed = await account_with(source.plane, {"export", "export-mcs"})
    await (await source.exporter(MCS, kubeconfig=allowed)).stop()
    before = await source.revisions()
    await (await source.exporter(MCS, kubeconfig=allowed)).stop()
    assert await source.revisions() == before

    _, denied = await account_with(source.plane, {"export"})
    await source.service("web", ["10.1.0.2"])
    exporter = await source.exporter(MCS, "--kvstore-lease-ttl=10m", kubeconfig=denied)
    assert exporter.logs("cannot read ServiceExports")
    assert await source.backends("web") == ["10.1.0.2"]
    assert await exported(source) == (["cart"], False)
    assert len({kv.lease for kv in (await source.entries()).values()}) == 1
    await exporter.stop()

    await source.exporter(kubeconfig=denied)
    assert (await exported(source), await enabled(source)) == (([], True), False)


async def test_an_etcd_role_without_the_prefix_holds_back_only_the_exports(source, scene):
    await install_mcs_crds(source.plane)
    await apply_documented_roles(source.etcd)
    admin, role = source.etcd.admin, "exporter-east"
    auth, span = (
        rpc.AuthStub(admin.channel),
        {"key": EXPORTS.encode(), "range_end": prefix_end(EXPORTS)},
    )
    await admin.call(
        auth.RoleRevokePermission, rpc.AuthRoleRevokePermissionRequest(role=role, **span)
    )
    await source.service("cart", ["10.1.0.1"])
    await export(source, "cart")
    exporter = await source.exporter(role="exporter")
    assert (await exported(source), exporter.logs(level="error")) == (([], True), [])
    await exporter.stop()

    exporter = await source.exporter(MCS, "--heartbeat-period=300ms", role="exporter")
    assert exporter.logs("etcd denies us the export records", key=EXPORTS)
    await source.slice("cart", "cart-a", ["10.1.0.2"])
    await source.wait_for("cart", ["10.1.0.2"])
    assert await exported(source) == ([], False)
    flags = "--cluster-name=east", f"--etcd-config={etcd_file(scene, source.etcd, 'exporter')}"
    doctor = await command(
        "doctor", *flags, MCS, "--cluster-id=7", f"--kubeconfig={source.plane.kubeconfig}"
    )
    print(doctor.out)
    assert (doctor.status, EXPORTS in doctor.out, "export-mcs serviceexports" in doctor.out) == (
        1,
        True,
        True,
    )

    permission = rpc.Permission(permType=rpc.Permission.READWRITE, **span)
    await admin.call(
        auth.RoleGrantPermission, rpc.AuthRoleGrantPermissionRequest(name=role, perm=permission)
    )
    await eventually(lambda: exported(source), (["cart"], True))
    await exporter.stop()
    done = await command("cleanup", "--withdraw", *flags, "--yes")
    print(done.out, done.err)
    assert (done.status, "1 ExportRecord" in done.out) == (0, True)
    assert await exported(source) == ([], True)


def comparable(keyspace):
    """The keys, less times, and less the import's addresses and labels, which no reader uses."""
    found = {}
    for key, value in keyspace.items():
        if key.startswith((SERVICES, EXPORTS, CONFIG)):
            found[key] = record = json.loads(value)
            if key.startswith(EXPORTS):
                assert decode_time(record.pop("exportCreationTimestamp"))
            elif key.startswith(SERVICES):
                del record["frontends"]
                record["labels"] = record["labels"][IMPORT_NAME_LABEL]
        elif key.startswith(MARKERS):
            found[key] = "marker"
    return found


async def test_our_keys_equal_ciliums_for_the_captured_inputs(scene, plane):
    await install_mcs_crds(plane)
    etcd = await scene.mesh_etcd(heartbeat=False)
    source = Source(scene, plane, await scene.namespace(plane, "shop"), etcd)
    await source.take_part("true")
    for document in (FIXTURES / "mcs-inputs.yaml").read_text().split("---\n"):
        if document.startswith("# cluster: east"):
            await plane.api.create(yaml.safe_load(document))
    await source.exporter(MCS, "--format=services")

    async def ours():
        return comparable(await etcd.admin.get_prefix("cilium/"))

    assert len(comparable(CILIUM)) == 14
    await eventually(ours, comparable(CILIUM))
    await source.take_part(None)
