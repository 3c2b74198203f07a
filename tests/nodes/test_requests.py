"""Requests cross between clusters, and none fails while anything on their way is replaced."""

import pytest

from lab.nodes.cluster import NAMESPACE
from lab.nodes.workloads import container_status
from lab.waiting import together
from tests.nodes import chart
from tests.nodes.traffic import PORTS, REPLICAS
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    ("client", "source", "table"),
    [("east", "west", "table ip nat"), ("west", "east", "table ip kube-proxy")],
    ids=["iptables", "nftables"],
)
async def test_a_cluster_ip_and_a_headless_name_reach_every_remote_pod(
    mesh, traffic, client, source, table
):
    tables = await mesh.clusters[client].node.run("nft", "list", "tables")
    assert table in tables
    assert ("kube-proxy" in tables) == ("kube-proxy" in table)
    assert await mesh.clusters[client].pods(f"from-{source}") == []
    async with traffic.unbroken():
        for service in PORTS:
            await traffic.reaches_every_pod(source, service)


async def test_requests_fail_once_a_service_stops_importing(mesh, east, traffic):
    """Shows that the streams depend on our slices, and that they see a failure."""
    annotate = ("annotate", "--namespace=from-west", "services", "--all", "--overwrite")
    streams = [traffic.streams["east", "west", service] for service in PORTS]
    await east.kubectl(*annotate, "service.cilium.io/global=false")
    try:
        await eventually(lambda: all(stream.replies[-1].error for stream in streams))
    finally:
        await east.kubectl(*annotate, "service.cilium.io/global=true")


async def test_none_fails_while_remote_backends_roll_and_scale(mesh, traffic):
    async def disturb(source, service, kind):
        cluster, namespace = mesh.clusters[source], f"from-{source}"
        workload = f"{kind}/{service}-{source}"
        before = {pod["metadata"]["uid"] for pod in await cluster.pods(namespace, f"app={service}")}
        await cluster.restart(namespace, workload)
        for count in (REPLICAS + 1, REPLICAS):
            await cluster.scale(namespace, workload, count)
            await mesh.wait_for_endpoints(namespace, service, count)
            await traffic.reaches_every_pod(source, service)
        after = {pod["metadata"]["uid"] for pod in await cluster.pods(namespace, f"app={service}")}
        assert before.isdisjoint(after)

    async with traffic.unbroken():
        await together(
            *(disturb(source, "web", "deployment") for source in mesh.clusters),
            *(disturb(source, "db", "statefulset") for source in mesh.clusters),
        )


# A cluster's daemon and its exporter serve opposite directions, so one run tests both.
async def test_none_fails_while_the_charts_pods_roll(east, traffic):
    async def roll(component):
        old = await chart.leader(east, component)
        await east.restart(NAMESPACE, f"deployment/{chart.DEPLOYMENTS[component]}")
        assert chart.name_of(await chart.leader(east, component)) != chart.name_of(old)

    async with traffic.unbroken():
        await together(*map(roll, chart.DEPLOYMENTS))
        await traffic.follows()


async def test_none_fails_when_the_leaders_are_killed(west, traffic):
    async def kill(component):
        async def restarts():
            return container_status(await west.api.get(old))["restartCount"]

        old = await chart.leader(west, component)
        await west.signal(old, "SIGKILL")
        await eventually(restarts, container_status(old)["restartCount"] + 1)

    async with traffic.unbroken():
        await together(*map(kill, chart.DEPLOYMENTS))
        await traffic.follows()


async def test_none_fails_when_the_peers_etcds_are_replaced_by_empty_ones(mesh, traffic):
    async with traffic.unbroken():
        await together(*(cluster.etcd.replace() for cluster in mesh.clusters.values()))
        await traffic.follows()
