"""Where requests go when a cluster vanishes, loses only its etcd, drains itself or has a share."""

from collections import Counter

import pytest

from lab.clients.resolver import resolve
from lab.clusters import multicluster
from lab.nodes import workloads
from lab.nodes.images import DAEMON
from lab.waiting import together
from tests.nodes import chart, verdicts
from tests.nodes.joined.shop import CART, REPLICAS, SHOP
from tests.nodes.traffic import answered_by, only_answered_by
from tests.support.clients import command
from tests.support.steering import in_force, set_policy, states_in
from tests.support.waits import eventually, stays

pytestmark = [
    pytest.mark.xdist_group("nodes"),
    pytest.mark.timeout(900),
    pytest.mark.usefixtures("cart"),
]

SHARE = "clustermesh-sync.dev/share"
UDP_SERVER = f"""
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", {workloads.PORT}))
while True:
    server.sendto(sys.argv[1].encode(), server.recvfrom(1)[1])
"""


async def export_over_udp(cluster):
    """Exports `shop/echo`, whose one Pod answers each datagram with its cluster's name."""
    metadata, labels = {"namespace": SHOP, "name": "echo"}, {"app": "echo"}
    container = {
        "name": "echo",
        "image": DAEMON,
        "command": ["python", "-ISc", UDP_SERVER, cluster.name],
        "resources": {"requests": {"cpu": "20m"}},
    }
    pod = {"metadata": metadata | {"labels": labels}, "spec": {"containers": [container]}}
    ports = [{"protocol": "UDP", "port": workloads.PORT}]
    for item in (
        {"kind": "Pod", **pod},
        {"kind": "Service", "spec": {"selector": labels, "ports": ports}},
        {"kind": "ServiceExport", "apiVersion": multicluster.API_VERSION},
    ):
        await cluster.api.apply({"apiVersion": "v1", "metadata": metadata} | item)


async def test_a_cut_of_etcd_alone_moves_nothing(mesh, east, west):
    async def states():
        return set(states_in(await multicluster.import_slices(east.api, SHOP, "cart")).values())

    await verdicts.all_reachable(mesh)
    async with verdicts.unchanged(*mesh.clusters.values()), east.requests(CART) as stream:
        await mesh.cut("west")
        try:
            await eventually(lambda: chart.ready_peers(east), 1)
            await eventually(lambda: chart.ready_peers(west), 0)
            # Longer than the probes take to reach a verdict.
            await stays(states, {"ready"}, seconds=3, period=0.25)
            await answered_by(stream, *REPLICAS)
        finally:
            await mesh.heal("west")
        await verdicts.all_reachable(mesh)
    assert stream.failures == []


async def test_traffic_leaves_a_cluster_that_is_gone_and_returns_with_it(mesh, east):
    await verdicts.all_reachable(mesh)
    async with east.requests(CART) as stream:
        await answered_by(stream, *REPLICAS)
        await together(mesh.cut("north", silently=True), mesh.cut_pods("north"))
        try:
            await answered_by(stream, "east", "west")
            stream.replies.clear()
            # The silence of its etcd is noticed later, and must not bring its endpoints back.
            await eventually(lambda: chart.ready_peers(east), 1, period=0.5)
            await only_answered_by(stream, "east", "west")
            assert stream.counts.keys() == {"east", "west"}
        finally:
            await mesh.heal("north")
        await answered_by(stream, *REPLICAS)
    assert stream.failures == []
    await verdicts.all_reachable(mesh)


async def test_one_drain_moves_every_clusters_requests_and_a_udp_flow(mesh, east, west, north):
    async def steer(verb):
        ran = await command(verb, "west", f"--kubeconfig={mesh.kubeconfig}", "--context=west")
        print(ran.out, ran.err)
        assert ran.status == 0

    policy = await set_policy(east.api, "west", gracePeriod="2s")
    await export_over_udp(west)
    await in_force(east.api, "west")
    await mesh.wait_for_import(SHOP, "echo", 1)
    async with (
        east.requests(f"echo.{SHOP}.svc.clusterset.local", workloads.PORT, mode="udp") as flow,
        east.requests(CART) as in_east,
        west.requests(CART) as in_west,
        north.requests(CART) as in_north,
    ):
        streams = (in_east, in_west, in_north)
        await answered_by(flow, "west")
        await export_over_udp(north)
        await mesh.wait_for_import(SHOP, "echo", 2)
        flow.replies.clear()
        await together(
            only_answered_by(flow, "west"), *(answered_by(each, *REPLICAS) for each in streams)
        )
        try:
            await steer("drain")
            await together(
                answered_by(flow, "north"), *(answered_by(s, "east", "north") for s in streams)
            )
        finally:
            await steer("undrain")
            await east.api.delete(policy)
        await together(*(answered_by(stream, *REPLICAS) for stream in streams))
    assert [stream.failures for stream in streams] == [[], [], []]
    # kube-proxy moves a flow by forgetting it, which loses an answer that is on its way just then.
    assert len(flow.failures) <= 1


async def test_a_share_of_10_percent_is_met_within_three_points(mesh, east):
    async def ready():
        slices = await multicluster.import_slices(east.api, "canary", "web")
        return list(states_in(slices).values()).count("ready")

    # Without the share, north would get a quarter.
    await mesh.export("canary", "web", {"east": 4, "west": 5, "north": 3})
    await east.kubectl("annotate", "--namespace=canary", "serviceimport/web", f"{SHARE}=north=10%")
    await eventually(ready, 10)
    (address,) = await resolve(east.dns_port, f"web.canary.svc.{multicluster.ZONE}")
    async with east.requests(address, period=0) as stream:

        async def pods_in_use():
            return len({reply.pod for reply in await stream.more(250)})

        await eventually(pods_in_use, 10)  # kube-proxy has followed
        # Three points are five standard deviations of this many requests.
        counts = Counter(reply.error or reply.cluster for reply in await stream.more(2500, 180))
    for cluster in mesh.clusters.values():
        await cluster.kubectl("delete", "namespace", "canary", "--wait=false")
    assert counts.keys() == set(mesh.clusters)
    assert 100 * counts["north"] / counts.total() == pytest.approx(10, abs=3)
