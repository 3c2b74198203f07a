"""Real requests reach an exported service by its name in clusterset.local."""

import re

import pytest

from kube import mcs
from lab.clients.resolver import resolve
from lab.clients.slices import SLICES
from lab.clusters import multicluster
from lab.nodes.cluster import NAMESPACE
from lab.nodes.images import BUSYBOX
from lab.nodes.workloads import PORT
from lab.waiting import together
from tests.manual.pages import commands, environment, run_script

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

CART, DB = (f"{name}.exports.svc.clusterset.local" for name in ("cart", "db"))


@pytest.fixture(scope="module", autouse=True)
async def exports(mesh, east, west):
    await together(*(cluster.install(multicluster.VALUES) for cluster in (east, west)))
    await together(
        mesh.export("exports", "cart", {"west": 1}),
        mesh.export("exports", "db", {"east": 1, "west": 1}, headless=True),
    )
    yield
    for cluster in (east, west):
        await cluster.kubectl("delete", "namespace", "exports", "--wait=false")
    await together(east.install(), west.install())


async def test_both_clusters_reach_it_at_the_same_address(mesh, east, west):
    await together(*(mesh.wait_for_answers(name, CART, 80, ["west"]) for name in mesh.clusters))
    (address,) = await resolve(east.dns_port, CART)
    assert address.startswith("10.112.")
    assert await resolve(west.dns_port, CART) == [address]


async def test_a_headless_name_reaches_every_cluster_and_a_pods_name_that_pod(mesh, east):
    await mesh.wait_for_answers("east", DB, PORT)
    async with east.requests(f"db-west-0.west.{DB}", PORT) as stream:
        assert {reply.pod for reply in await stream.more(5)} == {"db-west-0"}


async def test_the_slices_have_the_labels_that_coredns_reads(east):
    slices = await east.api.items(*SLICES, "exports", f"{mcs.IMPORT_NAME_LABEL}=db")
    sources = {each["metadata"]["labels"][mcs.SOURCE_CLUSTER_LABEL] for each in slices}
    assert sources == {"east", "west"}


async def test_no_look_up_fails_while_the_dns_server_rolls(mesh, east):
    await mesh.wait_for_answers("east", CART, clusters=["west"])
    old = await east.pods(NAMESPACE, "app.kubernetes.io/component=dns")
    async with east.requests(CART) as stream:
        await east.restart(NAMESPACE, "deployment/clustermesh-sync-dns")
        names = [f"pod/{pod['metadata']['name']}" for pod in old]
        await east.kubectl("wait", f"--namespace={NAMESPACE}", "--for=delete", *names)
        await stream.more(20)
    assert stream.failures == []


async def test_both_ways_to_share_a_first_service_end_in_an_answered_request(mesh, tmp_path):
    env = await environment(tmp_path, KUBECONFIG=str(mesh.kubeconfig), BUSYBOX=BUSYBOX)
    script = commands("start/join.md", "3") + commands("start/first-service.md", "A global")
    printed = await run_script(script, env, tmp_path)
    assert re.search(r"^hello\.west\.0 +IPv4 +8080 +10\.2\.0\.\d+", printed, re.MULTILINE)
    assert printed.splitlines().count("west says hello") == 2


async def test_the_check_after_an_install_passes(east, tmp_path):
    check = commands("start/install.md", "The chart").splitlines()[-1]
    env = await environment(tmp_path, KUBECONFIG=str(east.kubeconfig))
    assert ", 0 failed" in await run_script(check, env, tmp_path)
