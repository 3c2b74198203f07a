"""Imports in three joined clusters, as Traefik and kube-proxy see them."""

from collections import Counter

import pytest

from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.nodes import chart
from tests.nodes.joined.shop import CART, REPLICAS, SHOP
from tests.nodes.traefik import GATEWAY_PORT, INGRESS_PORT, running_traefik
from tests.nodes.traffic import answered_by
from tests.support.clients import command
from tests.support.steering import FAILOVER
from tests.support.waits import eventually

pytestmark = [
    pytest.mark.xdist_group("nodes"),
    pytest.mark.timeout(900),
    pytest.mark.usefixtures("cart"),
]


@pytest.fixture(scope="module")
async def traefik(east):
    async with running_traefik(east, SHOP):
        yield


async def test_an_ingress_reaches_three_clusters_and_follows_a_drain(mesh, east, traefik, follow):
    async def steer(verb):
        ran = await command(verb, "west", f"--kubeconfig={mesh.kubeconfig}", "--context=east")
        assert ran.status == 0, ran.err

    await follow(east, "operate/ingress.md", "An Ingress")
    async with east.requests(east.address, INGRESS_PORT) as stream:
        await answered_by(stream, "east", "west", "north")
        stream.replies.clear()
        try:
            await steer("drain")
            await answered_by(stream, "east", "north")
        finally:
            await steer("undrain")
        await answered_by(stream, "east", "west", "north")
    assert stream.failures == []


async def test_an_http_route_splits_90_to_10_between_two_clusters(east, traefik, follow):
    await follow(east, "operate/ingress.md", "An exact 90/10")
    async with east.requests(east.address, GATEWAY_PORT, period=0.01) as stream:
        await answered_by(stream, "west", "north")
        counts = Counter(reply.error or reply.cluster for reply in await stream.more(500))
    # Traefik takes turns by weight, and starts again whenever it reloads its routes.
    assert counts == pytest.approx({"west": 450, "north": 50}, abs=2)


async def test_west_before_local_moves_a_clusters_own_clients_to_west(east):
    annotate = ("annotate", f"--namespace={SHOP}", "serviceimport/cart")
    async with east.requests(CART) as stream:
        await answered_by(stream, "east", "west", "north")
        stream.replies.clear()
        await east.kubectl(*annotate, f"{FAILOVER}=west > local")
        try:
            await answered_by(stream, "west")
        finally:
            await east.kubectl(*annotate, f"{FAILOVER}-")
        await answered_by(stream, "east", "west", "north")
    assert stream.failures == []


async def test_no_peers_request_fails_in_a_rollout_while_the_daemon_is_stopped(mesh, east, west):
    daemon = f"deployment/{chart.DEPLOYMENTS['sync']}"

    async def pods():
        return {chart.name_of(pod) for pod in await west.pods(SHOP, "app=cart")}

    old = await pods()
    await west.scale(NAMESPACE, daemon, 0)
    try:
        await eventually(lambda: west.pods(NAMESPACE, "app.kubernetes.io/component=sync"), [])
        async with east.requests(CART) as first, mesh.clusters["north"].requests(CART) as second:
            streams = (first, second)
            await together(*(answered_by(stream, *REPLICAS) for stream in streams))
            for stream in streams:
                stream.replies.clear()
            await west.restart(SHOP, "deployment/cart-west")
            await west.kubectl(
                "wait", f"--namespace={SHOP}", "--for=delete", "--timeout=2m", "pod", *old
            )
            new = await pods()
            await eventually(lambda: new <= first.pods & second.pods)
            await together(*(stream.more(50) for stream in streams))
    finally:
        await west.scale(NAMESPACE, daemon, 2)
    assert (first.failures, second.failures) == ([], [])
