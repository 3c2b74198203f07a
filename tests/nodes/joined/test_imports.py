"""Imports in three joined clusters, as Traefik, kube-proxy and CoreDNS see them."""

from collections import Counter

import dns.reversename
import pytest

from lab.clients.resolver import resolve
from lab.nodes import workloads
from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.manual.pages import commands, environment, run_script
from tests.nodes import chart
from tests.nodes.traefik import GATEWAY_PORT, INGRESS_PORT, running_traefik
from tests.nodes.traffic import answered_by
from tests.support.clients import command
from tests.support.steering import FAILOVER
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

SHOP, CART = "shop", "cart.shop.svc.clusterset.local"
# North has the most Pods and the smallest weight, so a split by Pods cannot pass for 90/10.
REPLICAS = {"east": 1, "west": 1, "north": 2}


@pytest.fixture(scope="module", autouse=True)
async def cart(mesh):
    await mesh.export(SHOP, "cart", REPLICAS)


@pytest.fixture(scope="module")
async def follow(mesh, tmp_path_factory):
    """Runs the commands of a section of the manual, with a cluster as the current context."""
    home = tmp_path_factory.mktemp("home")

    async def follow(cluster, page, heading):
        env = await environment(home, KUBECONFIG=str(cluster.kubeconfig))
        await run_script(commands(page, heading), env, home)

    return follow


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


@pytest.fixture(scope="module")
async def stateful_set(mesh, east, west, follow):
    """East and west each run a Pod named `db-0`, exported as the manual says."""
    for cluster in (east, west):
        pods = workloads.backends(SHOP, "db", cluster.name, 1, stateful=True)
        await cluster.api.apply(pods | {"metadata": {"namespace": SHOP, "name": "db"}})
        await follow(cluster, "start/first-service.md", "A StatefulSet")
    await mesh.wait_for_import(SHOP, "db", 2)
    await together(*(cluster.rolled_out(SHOP, "statefulset/db") for cluster in (east, west)))


@pytest.mark.parametrize("cluster", ["east", "west"])
async def test_stateful_pods_of_one_name_are_told_apart_by_cluster(east, stateful_set, cluster):
    async with east.requests(f"db-0.{cluster}.db.shop.svc.clusterset.local", 8080) as stream:
        await answered_by(stream, cluster)
    assert stream.pods == {"db-0"}


async def reverse_names(cluster, app):
    """What the cluster's CoreDNS answers for PTR of its Pod of that app."""
    (pod,) = await cluster.pods(SHOP, f"app={app}")
    name = dns.reversename.from_address(pod["status"]["podIP"]).to_text()
    return await resolve(cluster.dns_port, name, "PTR")


async def test_a_headless_export_adds_no_ptr_name_to_a_pod(east, west, stateful_set):
    # CoreDNS gets slices in order, so once it knows a later one, it has seen the import's.
    await east.kubectl(
        *("expose", f"--namespace={SHOP}", "deployment/cart-east"),
        *("--name=later", "--cluster-ip=None", "--port=8080"),
    )
    await eventually(lambda: resolve(east.dns_port, f"later.{SHOP}"))
    await east.kubectl("delete", f"--namespace={SHOP}", "service/later")
    names = await reverse_names(east, "db")
    assert set(map(str.lower, names)) == {"db-0.db.shop.svc.cluster.local."}
