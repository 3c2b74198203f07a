"""`doctor` on the local cluster, and as a command."""

import json

import pytest
import yaml

from daemon.cli.options.doctor import DoctorOptions
from lab.host.ports import free_port
from tests.support.clients import account_with, cilium_config, command
from tests.support.features import check_local
from tests.support.paths import ROOT
from tests.support.waits import eventually

USUAL = ["sync", "lease", "guard", "status", "events", "steering"]


@pytest.fixture
async def cilium(api):
    config = await api.apply(
        cilium_config(cluster_name="local", clustermesh_enable_endpoint_sync="false")
    )
    yield config
    await api.delete(config)


async def complaints(kubeconfig, **flags):
    # The probes' rights are left out: granted cluster-wide, they would show cilium-config too.
    flags.setdefault("probe_peers", False)
    found = await check_local(DoctorOptions(kubeconfig=str(kubeconfig), timeout=30, **flags))
    return {f.check: (f.result, f.cause, f.detail) for f in found if f.result != "ok"}


async def causes(kubeconfig, **flags):
    return {check: found[:2] for check, found in (await complaints(kubeconfig, **flags)).items()}


async def test_the_command_reports_in_each_format(control_plane, cilium, start_peer, config_dir):
    await start_peer("east")
    flags = [f"--kubeconfig={control_plane.kubeconfig}", f"--clustermesh-config={config_dir.path}"]
    healthy = await command("doctor", *flags, "--timeout=30s", "-o", "json")
    report = json.loads(healthy.out)
    assert (healthy.status, report["healthy"]) == (0, True)
    assert {each["result"] for each in report["local"] + report["peers"]["east"]} == {"ok"}

    config_dir.update({"west": f"endpoints: ['https://127.0.0.1:{free_port()}']".encode()})
    report = yaml.safe_load((await command("doctor", *flags, "-o", "yaml")).out)
    assert (report["healthy"], report["peers"]["west"][-1]["cause"]) == (False, "NoConnection")

    await control_plane.api.patch(cilium, {"data": {"cluster-name": "\x1b[2Jother"}})
    table = await command("doctor", *flags, "--cluster-name=local", "--timeout=30s")
    assert table.status == 1
    assert "\x1b" not in table.out
    assert "ClusterNameMismatch: Cilium calls this cluster \\x1b[2Jother" in table.out
    *_, failed, fix, _, summary = table.out.splitlines()
    assert failed.split()[:3] == ["failed", "tcp", "NoConnection:"]
    assert fix.split()[0] == "Fix:"
    assert summary.endswith("1 warning, 1 failed")


async def test_a_cluster_id_that_is_used_twice_fails(control_plane, cilium, start_peer, config_dir):
    async def duplicates(*flags):
        where = (
            f"--kubeconfig={control_plane.kubeconfig}",
            f"--clustermesh-config={config_dir.path}",
        )
        ran = await command("doctor", *where, "--timeout=30s", "-o", "json", *flags)
        assert ran.status == 1
        last = {name: rows[-1] for name, rows in json.loads(ran.out)["peers"].items()}
        failed = {name: row for name, row in last.items() if row["result"] != "ok"}
        assert {row["cause"] for row in failed.values()} == {"DuplicateClusterID"}
        return {name: row["detail"] for name, row in failed.items()}

    east = await start_peer("east", cluster_id=2)
    for name, number in {"west": 2, "north": 3, "local": 1, "unset-a": 0, "unset-b": 0}.items():
        await start_peer(name, etcd=east.etcd, cluster_id=number)
    await control_plane.api.patch(cilium, {"data": {"cluster-id": "1"}})
    twins = {"east": "its ID 2 is also that of west", "west": "its ID 2 is also that of east"}
    assert await duplicates() == twins
    with_ours = twins | {"north": "its ID 3 is also that of this cluster"}
    assert await duplicates("--cluster-id=3") == with_ours
    await control_plane.api.patch(cilium, {"data": {"cluster-id": "3"}})
    assert await duplicates("--cluster-name=local") == with_ours


async def test_the_listed_permissions_pass(control_plane, cilium):
    account, _ = await account_with(control_plane, USUAL)
    await eventually(lambda: causes(control_plane.kubeconfig, service_account=account), {})
    found = await causes(control_plane.kubeconfig, service_account=account, mirror_endpoints=True)
    assert found == {"rbac: mirror": ("failed", "MissingPermission")}
    found = await causes(control_plane.kubeconfig, service_account=account, probe_peers=True)
    assert found == {"rbac: probes": ("warning", "MissingPermission")}


async def test_each_missing_permission_is_named(control_plane, cilium):
    without = [("delete", "endpointslices"), ("update", "leases"), ("watch", "servicecidrs")]
    _, kubeconfig = await account_with(control_plane, USUAL, without)
    expected = {
        "rbac: sync": ("failed", "MissingPermission"),
        "rbac: lease": ("failed", "MissingPermission"),
        "rbac: guard": ("warning", "MissingPermission"),
        "cilium-config": ("warning", "CiliumConfigUnknown"),
    }
    await eventually(lambda: causes(kubeconfig), expected)
    found = await complaints(kubeconfig)
    assert found["rbac: sync"][2] == "we may not delete endpointslices"
    assert found["rbac: lease"][2] == "we may not update leases in namespace default"
    assert "rbac: lease" not in await causes(kubeconfig, leader_election=False)
    assert (await causes(kubeconfig, dry_run=True)).keys() == {"rbac: guard", "cilium-config"}


async def test_lacking_only_the_finalizer_permission_is_a_warning(control_plane, cilium):
    account, _ = await account_with(control_plane, USUAL, [("update", "services/finalizers")])
    expected = {"rbac: sync": ("warning", "MissingPermission")}
    await eventually(lambda: causes(control_plane.kubeconfig, service_account=account), expected)


async def test_ciliums_own_sync_is_found_in_any_namespace(control_plane, namespace, api):
    kubeconfig = control_plane.kubeconfig
    assert await causes(kubeconfig) == {}
    unknown = {"cilium-config": ("warning", "CiliumConfigUnknown")}
    assert await causes(kubeconfig, cilium_namespace=namespace.name) == unknown
    config = await api.create(
        cilium_config(namespace.name, clustermesh_enable_endpoint_sync="true")
    )
    try:
        assert await causes(kubeconfig) == {"cilium-config": ("failed", "CiliumSyncOn")}
    finally:
        await api.delete(config)


async def test_the_right_that_ciliums_mcs_loses_with_its_sync_is_named_with_a_working_fix(
    control_plane, cilium, api, kubectl
):
    admin = control_plane.kubeconfig
    unknown = ("warning", "CiliumOperatorPermissionUnknown")
    mcs, sync = "clustermesh-enable-mcs-api", "clustermesh-enable-endpoint-sync"
    await api.patch(cilium, {"data": {mcs: "true", sync: "true"}})
    assert (await causes(admin))["cilium-operator"] == unknown

    await api.patch(cilium, {"data": {sync: "false"}})
    account, in_pod = await account_with(control_plane, USUAL)
    await kubectl("create", "role", "reader", "-n=kube-system", "--verb=get", "--resource=cm")
    subject = f"--serviceaccount={account.replace('/', ':')}"
    await kubectl("create", "rolebinding", "reader", "-n=kube-system", "--role=reader", subject)
    await eventually(lambda: causes(in_pod), {"cilium-operator": unknown})

    found = await check_local(DoctorOptions(kubeconfig=str(admin), timeout=30))
    (lacking,) = [row for row in found if row.result != "ok"]
    assert (lacking.result, lacking.cause) == ("warning", "CiliumOperatorLacksPermission")
    guide = (ROOT / "docs/operate/cilium.md").read_text().replace("\\\n", "")
    for line in lacking.fix.splitlines()[1:]:
        assert line.split() in map(str.split, guide.splitlines())
        await kubectl(*line.split()[1:])
    await eventually(lambda: causes(admin), {})


async def test_an_unusable_apiserver_is_one_failure(control_plane, tmp_path):
    bad = {"apiserver": ("failed", "BadCredentials")}
    assert await causes(tmp_path / "missing") == bad
    assert await causes(control_plane.kubeconfig_for("not-a-token")) == bad
    closed = control_plane.kubeconfig_for(port=free_port())
    assert await causes(closed) == {"apiserver": ("failed", "ApiserverUnreachable")}


async def test_agents_that_break_local_affinity_get_a_warning(control_plane, cilium):
    labels = {"k8s-app": "cilium"}
    for tag, warned in {"v1.19.3@sha256:0a": True, "v1.19.10": False, "latest": False}.items():
        container = {"name": "cilium-agent", "image": f"registry.example:5000/cilium:{tag}"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        agents = await control_plane.api.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"namespace": "kube-system", "name": "cilium"},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
        found = await causes(control_plane.kubeconfig)
        await control_plane.api.delete(agents)
        assert found == ({"cilium-agent": ("warning", "CiliumAffinityBroken")} if warned else {})


async def test_a_daemon_that_may_not_get_the_exporters_lease_is_told_the_effect(control_plane):
    _, kubeconfig = await account_with(control_plane, ["sync", "mcs"], [("get", "leases")])
    found = await complaints(kubeconfig, clustermesh_enable_mcs_api=True)
    assert "Lease default/clustermesh-sync-exporter, so an export" in found["rbac: mcs"][2]
