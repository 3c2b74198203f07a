"""The sidecar in a real Pod beside an etcd, and each risk in docs/operate/cilium.md."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from lab.nodes.cluster import NAMESPACE
from lab.nodes.workloads import is_ready
from tests.nodes import chart
from tests.ship.commands import SIDECAR
from tests.support.debug_api import cli
from tests.support.waits import eventually, stays

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

HERE = f"--namespace={NAMESPACE}"
DEPLOYMENT = "deployment/clustermesh-apiserver"
MANIFEST = Path(__file__).with_name("clustermesh-apiserver.yaml")


async def pods(cluster):
    return await cluster.pods(NAMESPACE, "k8s-app=clustermesh-apiserver")


async def only_pod(cluster):
    async def settled():
        found = await pods(cluster)
        assert [is_ready(pod) for pod in found] == [True]
        return found[0]

    return await eventually(settled, timeout=120, period=0.25)


def restarts(pod):
    return {each["name"]: each["restartCount"] for each in pod["status"]["containerStatuses"]}


@asynccontextmanager
async def undisturbed(cluster):
    """Gives the Pod, which must stay ready throughout, and restart no container."""
    before = await only_pod(cluster)
    yield before
    after = await cluster.api.get(before)
    # A condition has the time of its last change, so even a short gap would show.
    assert after["status"]["conditions"] == before["status"]["conditions"]
    assert restarts(after) == restarts(before)


@pytest.fixture(scope="module", autouse=True)
async def sidecar(east, traffic):
    """East's daemon runs as the sidecar, and nowhere else."""
    await east.kubectl("apply", HERE, "--filename", MANIFEST)
    # Each daemon stops before it loses its rights, or the next would wait for its Lease to expire.
    await east.kubectl("delete", HERE, "--cascade=foreground", "deployment/clustermesh-sync")
    await east.install({"mode": "sidecar"})
    await east.kubectl("patch", HERE, DEPLOYMENT, "--patch-file", SIDECAR / "patch.yaml")
    await east.rolled_out(NAMESPACE, DEPLOYMENT)
    yield
    await east.kubectl("delete", HERE, "--cascade=foreground", DEPLOYMENT)
    await east.kubectl("delete", HERE, "--ignore-not-found", "--filename", MANIFEST)
    await east.install()


async def test_it_syncs_and_leaves_logs_and_exec_to_the_pods_own_container(east, traffic):
    async with traffic.unbroken():
        await traffic.follows()
    pod = chart.name_of(await only_pod(east))
    assert "ready to serve client requests" in await east.kubectl("logs", HERE, pod)
    assert "etcd Version" in await east.kubectl("exec", HERE, pod, "--", "etcd", "--version")
    status = ("--container=clustermesh-sync", "--", "clustermesh-sync", "status")
    assert "1 of 1 ready" in await east.kubectl("exec", HERE, pod, *status)


async def test_the_commands_find_it_by_its_lease(east):
    pod = chart.name_of(await only_pod(east))
    result = await cli(None, "status", "--wait", f"--kubeconfig={east.kubeconfig}")
    assert (result.exit_code, f"leader ({pod}_" in result.stdout) == (0, True), result.output


async def test_the_pod_stays_ready_while_a_peer_is_out_of_reach(mesh, east, traffic):
    async with traffic.unbroken(), undisturbed(east) as pod:
        await eventually(lambda: chart.ready_peers(east, pod), 1)
        await mesh.cut("west")
        try:
            await eventually(lambda: chart.ready_peers(east, pod), 0)
        finally:
            await mesh.heal("west")
        await eventually(lambda: chart.ready_peers(east, pod), 1)


async def test_the_pod_stays_ready_while_the_apiserver_refuses_the_sidecar(east, traffic):
    async with traffic.unbroken(), undisturbed(east) as pod:
        await eventually(lambda: chart.metric(east, pod, "clustermesh_sync_leader"), 1)
        await east.kubectl("delete", HERE, "rolebinding/clustermesh-sync")
        try:
            await eventually(lambda: chart.metric(east, pod, "clustermesh_sync_leader"), 0)
        finally:
            await east.install({"mode": "sidecar"})
        await traffic.follows()


async def test_the_pod_stays_ready_while_the_sidecar_hangs(east, traffic):
    async def ready():
        return is_ready(await east.api.get(pod))

    async with traffic.unbroken(), undisturbed(east) as pod:
        await east.signal(pod, "SIGSTOP", "clustermesh-sync")
        try:
            await stays(ready, seconds=4, period=0.25)
        finally:
            await east.signal(pod, "SIGCONT", "clustermesh-sync")


async def test_a_crash_restarts_the_sidecar_but_not_the_etcd(east, traffic):
    pod = await only_pod(east)

    async def restarted():
        return restarts(await only_pod(east))

    async with traffic.unbroken():
        await east.signal(pod, "SIGKILL", "clustermesh-sync")
        await eventually(restarted, {"etcd": 0, "clustermesh-sync": 1})


async def test_a_rollout_to_a_missing_image_keeps_the_old_pod(east, traffic):
    async def stuck():
        statuses = [
            s for pod in await pods(east) for s in pod["status"].get("containerStatuses", ())
        ]
        return "ErrImageNeverPull" in [
            s["state"].get("waiting", {}).get("reason") for s in statuses
        ]

    missing = {"name": "clustermesh-sync", "image": "missing:1", "imagePullPolicy": "Never"}
    patch = json.dumps({"spec": {"template": {"spec": {"containers": [missing]}}}})
    async with traffic.unbroken(), undisturbed(east):
        await east.kubectl("patch", HERE, DEPLOYMENT, "--patch", patch)
        try:
            await eventually(stuck)
        finally:
            await east.kubectl("rollout", "undo", HERE, DEPLOYMENT)
