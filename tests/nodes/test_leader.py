"""The read commands, run outside the cluster, through a real kubelet's port-forward."""

import json
import sys
from datetime import UTC, datetime

import pytest

from lab.host.process import Process
from lab.nodes import workloads
from lab.nodes.cluster import NAMESPACE
from tests.nodes import chart
from tests.support.debug_api import cli, table, until_exit
from tests.support.steering import in_force, set_policy
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


@pytest.fixture
def contexts(mesh, install_warnings):
    return lambda *names: [f"--kubeconfig={mesh.kubeconfig}", *(f"--context={n}" for n in names)]


@pytest.fixture
def start(scene):
    async def command(*args):
        argv = [sys.executable, "-m", "daemon", *args]
        return await scene.follow(Process(args[0], argv, scene.directory / f"{args[0]}.log"))

    return command


async def test_each_command_is_answered_by_the_leader(mesh, west, contexts, start):
    await mesh.deploy("asked", "web", {"east": 1})
    flags = contexts("west")
    result = await cli(None, "status", "--wait", "-ojson", *flags)
    assert result.exit_code == 0, result.output
    replica = json.loads(result.stdout)["replica"]
    assert (replica["clusterName"], replica["role"]) == ("west", "ROLE_LEADER")
    assert replica["identity"].startswith(chart.name_of(await chart.leader(west, "sync")))

    (pod,) = await mesh.clusters["east"].pods("asked")
    for command, text in (
        ("services", pod["status"]["podIP"]),
        ("explain", "this replica is the leader"),
        ("diff", "Equal: 1 pair"),
    ):
        assert text in (await until_exit(None, 0, command, "-n", "asked", "web", *flags)).stdout

    watch = await start("watch", "-n", "asked", *flags)
    await watch.until(lambda: "ready" in watch.output(), "it was following")
    await mesh.clusters["east"].api.delete(pod)
    await watch.until(lambda: "wrote" in watch.output(), "it saw a write")
    assert await watch.stop() == 0
    for cluster in mesh.clusters.values():
        await cluster.kubectl("delete", "namespace", "asked", "--wait=false")


async def test_one_table_shows_who_sees_whom_whoever_is_missing(contexts):
    rows = [["east", "east", "ok", "-", "ready"], ["west", "west", "ok", "ready", "-"]]
    result = await until_exit(None, 0, "status", *contexts("east", "west"))
    assert table(result.stdout)[1:3] == rows
    result = await cli(None, "status", *contexts("east", "west", "gone"))
    assert result.exit_code == 2
    assert table(result.stdout)[1:4] == [*rows, ["gone", "?", "no", "answer", "?", "?"]]


async def test_the_table_shows_a_mode_and_its_reason(east, contexts):
    policy = await set_policy(east.api, "west", mode="Drained", reason="kernel upgrade")
    try:
        await in_force(east.api, "west")
        result = await until_exit(None, 0, "status", *contexts("east", "west"))
    finally:
        await east.api.delete(policy)
    assert table(result.stdout)[1] == ["east", "east", "ok", "-", "ready,drained"]
    assert "west is drained in east (kernel upgrade)" in result.stdout


async def test_wait_follows_the_lease_to_the_next_leader(mesh, east, contexts, start):
    old = await chart.leader(east, "sync")
    await mesh.cut("west")
    try:
        await until_exit(None, 1, "status", *contexts("east"))  # west may notice the cut first
        result = await until_exit(None, 1, "status", *contexts("east", "west"))
        assert "east cannot reach the etcd of west" in result.stdout
        wait = await start("status", "--wait", "--timeout=3m", *contexts("east"))
        await wait.until(lambda: "Waiting for west" in wait.output(), "it waited")
        await east.api.delete(old)
        await wait.until(lambda: "The leader is now" in wait.output(), "it found the next")
    finally:
        await mesh.heal("west")
    await eventually(lambda: wait.returncode, 0)
    new = await chart.leader(east, "sync")
    assert f"leader ({chart.name_of(new)}_" in wait.output()


async def test_a_pod_that_the_lease_names_wrongly_is_not_believed(east, contexts):
    async def ask(pod):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": f"{pod}_0", "leaseDurationSeconds": 300, "renewTime": now}
        head = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        metadata = {"namespace": NAMESPACE, "name": "wrong"}
        await east.api.apply(head | {"metadata": metadata, "spec": spec})
        result = await cli(None, "status", "--lease-name=wrong", *contexts("east"))
        assert result.exit_code == 2
        return result.stderr

    replica, _ = await chart.replicas(east, "sync")
    assert "has restarted or no longer leads" in await ask(chart.name_of(replica))
    assert "nothing listens on port 9890" in await ask(workloads.CLIENT)


async def test_the_documented_rights_are_enough(east):
    here, who = f"--namespace={NAMESPACE}", "--serviceaccount=default:on-call"
    for name, verbs, resources in (
        ("find", "get", "leases,pods"),
        ("forward", "get,create", "pods/portforward"),
    ):
        await east.kubectl(
            "create", "role", name, here, f"--verb={verbs}", f"--resource={resources}"
        )
        await east.kubectl("create", "rolebinding", name, here, f"--role={name}", who)
    kubeconfig = east.plane.kubeconfig_for(await east.plane.token("default", "on-call"))
    await until_exit(None, 0, "status", f"--kubeconfig={kubeconfig}")
