"""Real requests reach an exported Service, and each of its Pods, by a name in clusterset.local."""

import dns.reversename
import pytest

from kube import mcs
from lab.clients.resolver import resolve
from lab.clusters.multicluster import import_slices
from lab.nodes import workloads
from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.nodes.joined.shop import CART, SHOP
from tests.nodes.traffic import answered_by
from tests.support.waits import eventually

pytestmark = [
    pytest.mark.xdist_group("nodes"),
    pytest.mark.timeout(900),
    pytest.mark.usefixtures("cart"),
]

DB = f"db.{SHOP}.svc.clusterset.local"


async def test_every_cluster_reaches_it_at_the_same_address(mesh):
    await together(*(mesh.wait_for_answers(name, CART) for name in mesh.clusters))
    (address,) = {a for each in mesh.clusters.values() for a in await resolve(each.dns_port, CART)}
    assert address.startswith(("198.18.", "198.19."))


async def test_no_look_up_fails_while_the_dns_server_rolls(mesh, east):
    await mesh.wait_for_answers("east", CART)
    old = await east.pods(NAMESPACE, "app.kubernetes.io/component=dns")
    async with east.requests(CART) as stream:
        await east.restart(NAMESPACE, "deployment/clustermesh-sync-dns")
        names = [f"pod/{pod['metadata']['name']}" for pod in old]
        await east.kubectl("wait", f"--namespace={NAMESPACE}", "--for=delete", *names)
        await stream.more(20)
    assert stream.failures == []


@pytest.fixture(scope="module")
async def stateful_set(mesh, east, west, follow):
    """East and west each run a Pod named `db-0`, exported as the manual says."""
    for cluster in (east, west):
        pods = workloads.backends(SHOP, "db", cluster.name, 1, stateful=True)
        await cluster.api.apply(pods | {"metadata": {"namespace": SHOP, "name": "db"}})
        await follow(cluster, "start/first-service.md", "A StatefulSet")
    await mesh.wait_for_import(SHOP, "db", 2)
    await together(*(cluster.rolled_out(SHOP, "statefulset/db") for cluster in (east, west)))


async def test_a_headless_name_reaches_every_cluster_that_exports_it(mesh, stateful_set):
    await mesh.wait_for_answers("east", DB, workloads.PORT, ["east", "west"])


async def test_the_slices_have_the_labels_that_coredns_reads(east, stateful_set):
    slices = await import_slices(east.api, SHOP, "db")
    sources = {each["metadata"]["labels"][mcs.SOURCE_CLUSTER_LABEL] for each in slices}
    assert sources == {"east", "west"}


@pytest.mark.parametrize("cluster", ["east", "west"])
async def test_stateful_pods_of_one_name_are_told_apart_by_cluster(east, stateful_set, cluster):
    async with east.requests(f"db-0.{cluster}.{DB}", workloads.PORT) as stream:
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
