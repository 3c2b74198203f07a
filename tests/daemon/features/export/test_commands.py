"""`doctor --etcd-config` and `cleanup --withdraw`, and the etcd roles of the docs."""

import json
from functools import partial

import pytest
from typer.testing import CliRunner

from clustermesh.etcd import connect
from clustermesh.peers.config_file import read_config
from clustermesh.publish.writer import Writer
from daemon.cli import app
from daemon.features.export import checks
from daemon.features.export.withdrawal import Withdrawal
from daemon.runtime.feature import FeatureError
from lab.servers.peer_files import peer_file
from lab.waiting import background
from tests.manual.pages import commands, environment, run_script
from tests.support.clients import account_with, command
from tests.support.exporting import CONFIG, HEARTBEAT, SERVICES, Source

LOCK = "clustermesh-sync/exporter/east"
OUR_CONFIG = (
    '{"id":7,"capabilities":{"syncedCanaries":true,"maxConnectedClusters":255,'
    '"serviceExportsEnabled":false}}'
)


def etcd_file(scene, etcd, role="admin", endpoints=None):
    path = scene.directory / f"{role}.yaml"
    path.write_text(peer_file(endpoints or etcd.endpoints, etcd.identity(role)))
    return path


async def apply_documented_roles(etcd):
    admin = etcd.identity("admin")
    settings = {
        "ENDPOINTS": etcd.endpoints[0],
        "CACERT": admin.ca,
        "CERT": admin.cert,
        "KEY": admin.key,
    }
    env = await environment(etcd.directory, **{f"ETCDCTL_{k}": str(v) for k, v in settings.items()})
    # This etcd has its own address and Cilium's users, of which only root may stay.
    _, roles = commands("start/export.md", "3").replace("in root ", "in ").split("\n", 1)
    script = f"etcdctl user delete remote; etcdctl role delete remote; {roles}"
    await run_script(script, env, etcd.directory)
    etcd.authority.issue("exporter-east")


async def revision(etcd):
    return (await etcd.admin.status()).header.revision


async def test_the_documented_roles_serve_from_the_first_export_to_the_withdrawal(
    scene, control_plane, start_daemon
):
    source = await Source.start(scene, control_plane)
    etcd, imported = source.etcd, partial(source.namespace.wait_for, "web")
    await apply_documented_roles(etcd)
    await source.service("web", ["10.1.0.1"])
    _, kubeconfig = await account_with(control_plane, {"export"})
    exporter = await source.exporter(role="exporter", kubeconfig=kubeconfig)
    scene.config.add("east", etcd.endpoints, etcd.identity())
    await start_daemon()
    await imported(["10.1.0.1"])
    flags = "--cluster-name=east", f"--etcd-config={etcd_file(scene, etcd, 'exporter')}"

    before = await revision(etcd)
    doctor = await command("doctor", *flags, "--cluster-id=7", f"--kubeconfig={kubeconfig}")
    print(doctor.out)
    assert (doctor.status, doctor.out.endswith("0 warnings, 0 failed\n")) == (0, True)
    assert "rbac: export" in doctor.out
    assert f"held by {(await etcd.admin.get(LOCK)).decode()}" in " ".join(doctor.out.split())
    refused = await command("cleanup", "--withdraw", *flags, "--yes")
    print(refused.out, refused.err)
    assert (refused.status, "holds the lock" in refused.err) == (1, True)
    assert await revision(etcd) == before

    await exporter.stop()
    before = await revision(etcd)
    dry = await command("cleanup", "--withdraw", *flags, "--dry-run")
    assert "Would remove 1 EndpointSliceRecord, 1 ServiceRecord" in dry.out, dry.err
    unasked = await command("cleanup", "--withdraw", *flags)
    assert (unasked.status, "pass --yes" in unasked.err) == (2, True)
    assert await revision(etcd) == before
    done = await command("cleanup", "--withdraw", *flags, "--yes")
    print(done.out, done.err)
    assert done.status == 0
    await imported([])
    assert all(kv.lease for kv in (await source.entries()).values())
    assert await etcd.admin.get(LOCK) is None


async def test_a_stale_reader_drops_a_cluster_whose_keys_have_expired(
    scene, namespace, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.1.0.1"])
    config = read_config(etcd_file(scene, east.etcd))
    with pytest.raises(FeatureError, match="such as clustermesh-apiserver"):
        await Withdrawal(config, "east", 0, 255).run()

    await east.expire()
    await daemon.wait_for_log("cluster is not ready")
    assert await namespace.addresses("db") == ["10.1.0.1"]
    with pytest.raises(FeatureError, match="pass --cluster-id"):
        await Withdrawal(config, "east", 0, 255).run()
    await Withdrawal(config, "east", 7, 255).run()
    await namespace.wait_for("db", [])


async def test_a_writer_without_the_lock_stops_a_withdrawal_until_it_is_dead(scene):
    etcd = await scene.mesh_etcd(heartbeat=False)
    config = read_config(etcd_file(scene, etcd))
    withdrawal = Withdrawal(config, "east", 0, 255)
    lease = await etcd.admin.grant(900)
    other = "cilium/state/services/v1/east2/shop/db"
    await etcd.admin.put_many({CONFIG: OUR_CONFIG, f"{SERVICES}shop/db": "{}", other: "{}"}, lease)
    async with connect(config) as connection:
        standby = Writer(connection, "east", "standby", 900)
        async with background(standby.preserve(60)):
            with pytest.raises(FeatureError, match="renews the lease"):
                await withdrawal.run()
    await etcd.admin.put("cilium/state/nodes/v1/east/node-1", "{}", lease)
    with pytest.raises(FeatureError, match="such as clustermesh-apiserver"):
        await withdrawal.run()

    await etcd.admin.put(HEARTBEAT, "2020-01-01T00:00:00Z")
    await etcd.admin.put(CONFIG, OUR_CONFIG)
    with pytest.raises(FeatureError, match="has ID 7 for east, not 8"):
        await Withdrawal(config, "east", 8, 255).run()
    await withdrawal.run()
    assert list(await etcd.admin.get_prefix("cilium/state/services/")) == [other]


async def test_doctor_names_what_is_wrong_with_the_exporter(scene, control_plane):
    async def causes(role, cluster_id):
        found = await checks.check(read_config(etcd_file(scene, etcd, role)), "east", cluster_id)
        return {each.reason: each.message for each in found if each.is_problem}

    etcd = await scene.mesh_etcd(heartbeat=False)
    assert set(await causes("admin", 7)) == {"NoExporter"}
    await etcd.admin.put(CONFIG, OUR_CONFIG)
    assert "has ID 7" in (await causes("admin", 8))["ClusterIDMismatch"]
    denied = (await causes("remote", 7))["PermissionDenied"]
    assert all(key in denied for key in (SERVICES, CONFIG, HEARTBEAT, LOCK))
    with pytest.raises(FeatureError, match="may not write"):
        await Withdrawal(read_config(etcd_file(scene, etcd, "remote")), "east", 0, 255).run()

    await etcd.stop()
    _, kubeconfig = await account_with(control_plane, {"export"}, [("watch", "services")])
    values = {"CLUSTER_NAME": "east", "CLUSTER_ID": 7, "ETCD_CONFIG": etcd_file(scene, etcd)}
    env = {f"CLUSTERMESH_SYNC_{name}": str(value) for name, value in values.items()}
    ran = await command("doctor", "--output=json", f"--kubeconfig={kubeconfig}", env=env)
    report = json.loads(ran.out)
    assert ran.status == 1
    assert [section[-1]["cause"] for section in (report["local"], report["etcd"])] == [
        "MissingPermission",
        "NoConnection",
    ]
    assert "clustermesh-apiserver" not in ran.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("doctor --etcd-config=x", "needs --cluster-name"),
        ("doctor --etcd-config=x --cluster-name=east", "needs --cluster-id"),
        ("cleanup --withdraw", "needs --etcd-config"),
        ("cleanup --etcd-config=x --cluster-name=east", "is for --withdraw"),
        ("cleanup --withdraw --etcd-config=x --cluster=east", "takes --cluster-name"),
        ("cleanup --withdraw --etcd-config=absent --cluster-name=east", "No such file"),
    ],
)
def test_a_bad_command_line_is_explained(line, message):
    result = CliRunner().invoke(app, line)
    assert (result.exit_code, message in result.output) == (2, True)
