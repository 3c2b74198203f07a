"""No request fails while a joined mesh changes, and a cluster that has left reads nothing.

The tests run in this order, since the last ones take the mesh apart.
"""

import base64
import re
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from daemon.local.mesh.peer import CA_SECRET, IDENTITY
from lab.clients.slices import addresses_in
from lab.clusters.multicluster import import_slices
from lab.nodes.cluster import NAMESPACE, RELEASE
from lab.nodes.workloads import container_status
from lab.waiting import together
from tests.manual.pages import commands, environment, run_script
from tests.nodes import chart, verdicts
from tests.nodes.traffic import traffic_to_imports
from tests.support.waits import eventually, stays

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

CERTIFICATE_SECONDS = 15


async def data_of(cluster, kind, name):
    metadata = {"namespace": NAMESPACE, "name": name}
    return (await cluster.api.get({"apiVersion": "v1", "kind": kind, "metadata": metadata}))["data"]


async def peers_of(cluster):
    found = await cluster.api.items("clustermesh-sync.dev/v1alpha1", "Peer")
    return {chart.name_of(peer): peer for peer in found}


async def having(cluster, condition):
    """The names of the cluster's Peers for which that condition is true."""
    return {
        name
        for name, peer in (await peers_of(cluster)).items()
        for each in peer.get("status", {}).get("conditions", ())
        if (each["type"], each["status"]) == (condition, "True")
    }


async def connections(cluster, peer):
    """How many connections the cluster's listeners have from that peer."""
    name = "clustermesh_sync_listener_connections"
    pods = await chart.replicas(cluster, "exporter")
    return sum([await chart.metric(cluster, pod, name, target_cluster=peer) for pod in pods])


async def imported(cluster, source):
    return addresses_in(await import_slices(cluster.api, f"from-{source}", "web"))


class Evidence:
    """The CAs' keys and the Pods' logs. Both are replaced, so they are collected at every step."""

    def __init__(self, mesh):
        self.mesh, self.keys, self.logs = mesh, {}, []

    async def collect(self):
        for name, cluster in self.mesh.clusters.items():
            for value in map(
                base64.b64decode, (await data_of(cluster, "Secret", CA_SECRET)).values()
            ):
                if b"PRIVATE KEY" in value:
                    self.keys[value] = name
            self.logs.append(await cluster.node.run("sh", "-c", "cat /var/log/pods/*/*/* || true"))

    def owners(self, data):
        """The clusters whose keys are in these bytes, and "?" if some other key is."""
        found = set()
        for pem, name in self.keys.items():
            number = load_pem_private_key(pem, None).private_numbers().private_value.to_bytes(32)
            forms = (pem.splitlines()[2], base64.b64encode(pem), number, number.hex().encode())
            if any(form in data for form in forms):
                found.add(name)
        return found or ({"?"} if b"PRIVATE KEY-----" in data else set())


@pytest.fixture(scope="module")
def evidence(mesh):
    return Evidence(mesh)


@pytest.fixture(scope="module")
async def streams():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture(scope="module", autouse=True)
async def traffic(mesh, streams):
    return await streams.enter_async_context(traffic_to_imports(mesh))


@pytest.fixture
def unbroken(mesh, traffic, evidence):
    @asynccontextmanager
    async def unbroken():
        """Fails if a request does, a verdict changes, or changes no longer spread afterwards."""
        await evidence.collect()
        await verdicts.all_reachable(mesh)
        async with traffic.unbroken():
            yield
            await traffic.follows()
        await evidence.collect()

    return unbroken


def test_the_guide_goes_from_bare_clusters_to_an_answered_request(first_request):
    assert first_request.splitlines()[-1] == "west says hello"


def test_join_ends_with_a_table_of_whose_pods_reach_whose(guide):
    printed = next(text for text in guide.printed if "TO north" in text)
    assert verdicts.table_of_join(printed) == {
        "east": ["-", "reachable", "reachable"],
        "west": ["reachable", "-", "reachable"],
        "north": ["reachable", "reachable", "-"],
    }


async def test_the_manuals_global_service_is_answered_too(guide):
    printed = await guide.run(commands("start/first-service.md", "A global"))
    assert re.search(r"^hello\.west\.0 +IPv4 +8080 +10\.2\.0\.\d+", printed, re.MULTILINE)
    assert "west says hello" in printed.splitlines()


async def test_the_check_after_an_install_passes(east, tmp_path):
    check = commands("start/install.md", "The chart").splitlines()[-1]
    env = await environment(tmp_path, KUBECONFIG=str(east.kubeconfig))
    assert ", 0 failed" in await run_script(check, env, tmp_path)


async def test_no_request_fails_while_a_third_cluster_joins(mesh, while_north_joined):
    for (_, source, _), stream in while_north_joined.items():
        assert (set(stream.counts), stream.failures) == ({source}, [])
    for name, cluster in mesh.clusters.items():
        await eventually(lambda c=cluster: having(c, "Mutual"), set(mesh.clusters) - {name})


async def test_no_request_fails_when_all_exporters_of_a_cluster_are_killed(west, north, unbroken):
    async def kill(cluster, container):
        async def restarts():
            pods = await chart.replicas(cluster, "exporter")
            return [container_status(pod, container)["restartCount"] for pod in pods]

        for pod in await chart.replicas(cluster, "exporter"):
            await cluster.signal(pod, "SIGKILL", container)
        await eventually(restarts, [1, 1])

    async with unbroken():
        await together(kill(west, "exporter"), kill(north, "etcd"))


async def test_no_request_fails_while_the_pods_roll_and_certificates_renew(mesh, east, unbroken):
    old = {chart.name_of(pod) for pod in await chart.replicas(east, "exporter")}
    async with unbroken():
        await east.change_values({"mesh": {"certificateLifetime": f"{CERTIFICATE_SECONDS}s"}})
        expired = time.monotonic() + CERTIFICATE_SECONDS
        assert old.isdisjoint(map(chart.name_of, await chart.replicas(east, "exporter")))
        await eventually(lambda: time.monotonic() > expired)
        # Each Pod's first certificate has expired, so new connections need renewed ones.
        await mesh.cut("east")
        try:
            await eventually(lambda: having(east, "Connected"), set())
        finally:
            await mesh.heal("east")


async def test_no_request_fails_while_the_cas_rotate(mesh, guide, unbroken):
    async def authorities():
        return {
            name: (await data_of(cluster, "ConfigMap", IDENTITY))["ca"]
            for name, cluster in mesh.clusters.items()
        }

    old = await authorities()
    async with unbroken():
        await guide.follow("Rotating")
    new = await authorities()
    assert not any(old[name] in new[name] for name in old)
    for cluster in mesh.clusters.values():
        for name, peer in (await peers_of(cluster)).items():
            assert peer["spec"]["ca"] == new[name]


async def test_the_output_for_git_has_the_values_and_peers_that_are_in_use(east, guide):
    documents = list(yaml.safe_load_all(await guide.follow("GitOps")))
    assert (
        yaml.safe_load(await east.helm("get", "values", RELEASE, "-n", NAMESPACE, "-oyaml"))
        in documents
    )
    specs = {chart.name_of(each): each["spec"] for each in documents if each.get("kind") == "Peer"}
    for name, peer in (await peers_of(east)).items():
        assert specs[name] == peer["spec"]


async def test_a_live_cluster_is_disconnected_by_leave_and_reads_nothing(east, west, north, guide):
    assert await connections(east, "north") + await connections(west, "north")
    # Without its context, north keeps its Peers and goes on trying.
    await guide.run("clustermesh-sync leave north --context east --context west")
    await together(
        *(eventually(lambda c=c: connections(c, "north"), 0, timeout=5) for c in (east, west))
    )
    await eventually(lambda: having(north, "Connected"), set())
    await eventually(lambda: imported(east, "north"), [])

    known = await imported(north, "east")
    await east.scale("from-east", "deployment/web-east", len(known) + 1)
    addresses = sorted(pod["status"]["podIP"] for pod in await east.pods("from-east"))
    await eventually(lambda: imported(west, "east"), addresses)
    await stays(lambda: imported(north, "east"), known, seconds=3)

    await guide.follow("Leaving")
    assert await peers_of(north) == {}
    await eventually(lambda: imported(north, "east"), [])


async def test_two_teams_join_by_swapping_a_peer_also_over_a_node_port(east, west, north, guide):
    printed = await guide.run(
        f"{commands('start/join.md', 'Two teams').strip()} --service-type NodePort"
    )
    await east.kubectl("apply", "--filename=-", stdin=printed.rpartition("\n---\n")[2])
    theirs = (await peers_of(west))["east"]
    await north.api.create(theirs | {"metadata": {"name": "east"}})
    await eventually(lambda: having(north, "Mutual"), {"east"})
    (endpoint,) = (await peers_of(east))["north"]["spec"]["endpoints"]
    assert endpoint.startswith(f"{north.address}:3")
    await eventually(lambda: imported(east, "north"))
    assert await imported(west, "north") == []


async def test_no_private_key_is_outside_the_secret_of_its_own_cluster(mesh, guide, evidence):
    await evidence.collect()
    assert set(evidence.keys.values()) == set(mesh.clusters)
    assert "published" in "".join(evidence.logs)
    texts = [*guide.printed, *evidence.logs]
    for name, cluster in mesh.clusters.items():
        texts.append(await cluster.helm("get", "all", RELEASE, f"--namespace={NAMESPACE}"))
        # The apiserver's own etcd has every object of every kind.
        stored = await cluster.plane.etcd.admin.get_prefix("/registry/")
        holders = {
            key: owners for key, value in stored.items() if (owners := evidence.owners(value))
        }
        assert holders == {f"/registry/secrets/{NAMESPACE}/{CA_SECRET}": {name}}
    assert evidence.owners("".join(texts).encode()) == set()


async def test_a_dead_cluster_is_disconnected_by_leave(east, west, guide, streams):
    await streams.aclose()  # they run through the apiservers
    await west.plane.stop()
    assert await connections(east, "west")
    await guide.run("clustermesh-sync leave west --context east --context west")
    await eventually(lambda: connections(east, "west"), 0, timeout=5)
    await eventually(lambda: imported(east, "west"), [])
    await stays(lambda: connections(east, "west"), 0, seconds=3, period=0.5)
