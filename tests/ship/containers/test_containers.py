"""The image, in compose/ and as the chart runs it. One module, so that all share one stack."""

import inspect
import json
import stat
from contextlib import contextmanager

import pytest

from daemon.features.consul import environment
from lab.clients import objects
from lab.clusters import demo
from lab.host import tools
from tests.ship import cilium
from tests.ship.commands import EVERY_OPTION, EXPORTER, SIDECAR, run
from tests.ship.containers.kubelet import Kubelet
from tests.ship.containers.stack import PROJECT, running_stack
from tests.support.waits import eventually, stays

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

EAST, WEST, NORTH = demo.CLUSTERS.values()
IMAGE = {"repository": f"{PROJECT}-sync", "tag": "latest"}
NAMESPACE = "cilium"


async def soon(probe, *expected):
    __tracebackhide__ = True
    return await eventually(probe, *expected, timeout=120, period=0.5)


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with running_stack(tmp_path_factory.mktemp("compose")) as stack:
        yield stack


def test_the_image_is_not_root_and_has_no_build_tools(stack):
    script = """
import importlib.util as u, os, shutil
modules = ("pip", "setuptools", "hatchling", "rattler", "daemon")
print(os.getuid(), *filter(u.find_spec, modules), *filter(shutil.which, ("cc", "make", "pip")))
"""
    containers, image = stack.engine.client.containers, IMAGE["repository"]
    found = containers.run(image, ["-c", script], entrypoint="python", remove=True)
    assert found.split() == [b"65532", b"daemon"]
    base = containers.run(image, ["-c", script], entrypoint="/usr/local/bin/python", remove=True)
    assert base.split() == [b"65532"]


def test_every_process_is_healthy_and_published_on_loopback_only(stack):
    containers = stack.compose.get_containers()
    assert [container.Health for container in containers] == ["healthy"] * 21
    published = [p.URL for container in containers for p in container.Publishers if p.PublishedPort]
    assert published == ["127.0.0.1"] * 15
    assert [stat.S_IMODE(path.stat().st_mode) for path in stack.kubeconfigs.iterdir()] == [
        0o600
    ] * 3


@pytest.mark.parametrize("cluster", demo.CLUSTERS.values(), ids=demo.CLUSTERS)
async def test_slices_and_dns_converge(stack, cluster):
    for service in demo.SERVICES:
        remote = demo.addresses(demo.peers_of(cluster), service)
        await soon(lambda service=service: stack.imported(cluster.name, service), remote)
    everywhere = demo.addresses(demo.CLUSTERS.values(), "db")
    await soon(lambda: stack.resolve(cluster.name, "db.shop"), everywhere)


async def test_a_partition_loses_nothing_and_heals(stack):
    before, after = demo.addresses([EAST], "db"), demo.addresses([EAST], "db", 3)
    await soon(lambda: stack.imported("west", "db", "east"), before)
    cut = [f"{PROJECT}_mesh", f"{PROJECT}-east-mesh-etcd-1"]
    run("docker", "network", "disconnect", *cut)
    try:
        stack.scale("east", "db", 3)
        stack.scale("north", "db", 3)
        await soon(lambda: stack.imported("west", "db", "north"), demo.addresses([NORTH], "db", 3))
        await soon(lambda: stack.resolve("east", "db-east-2.db.shop"))
        await stays(lambda: stack.imported("west", "db", "east"), before, seconds=3, period=0.5)
    finally:
        run("docker", "network", "connect", *cut)
    await soon(lambda: stack.imported("west", "db", "east"), after)
    await soon(lambda: stack.resolve("west", "db-east-2.db.shop"), sorted({*after} - {*before}))
    for name in ("east", "north"):
        stack.scale(name, "db", demo.REPLICAS)
    await soon(lambda: stack.imported("west", "db"), demo.addresses([EAST, NORTH], "db"))


async def test_the_debug_api_answers_on_the_host_and_in_the_container(stack):
    grpcurl = [*stack.engine.enter, await tools.program("grpcurl"), "-plaintext", "127.0.0.1:16290"]
    (service,) = (name for name in run(*grpcurl, "list").split() if name.endswith("DebugService"))
    clusters = json.loads(run(*grpcurl, f"{service}/ListClusters"))["clusters"]
    assert [cluster["name"] for cluster in clusters] == ["east", "north"]
    explain = ["clustermesh-sync", "explain", "shop/db"]
    assert "north" in stack.compose.exec_in_container(explain, "west-sync")[0]


@pytest.fixture(scope="module")
def west(stack):
    """West without its daemon, and with what Cilium's chart would have made.

    East is reached as Cilium 1.19 would, by a host alias with the common certificate. North
    has the file names of a connection to KVStoreMesh.
    """
    stack.container("west-sync").stop()
    west = stack.clusters["west"]
    west.create_restricted_namespace(NAMESPACE)
    peers = {
        "east": cilium.peer_file("east.mesh.cilium.io", "common"),
        "north": cilium.peer_file("north-mesh-etcd", "local"),
    }
    west.apply(
        NAMESPACE,
        cilium.config("west"),
        cilium.secret("cilium-clustermesh", peers),
        _certificate(stack, "clustermesh-apiserver-remote-cert", "east", "remote"),
        _certificate(stack, "clustermesh-apiserver-local-cert", "north", "remote"),
        _certificate(stack, "mesh-admin", "west", "admin-west"),
        *cilium.apiserver_objects(),
    )
    return west


def _certificate(stack, name, cluster, user):
    files = {"ca.crt": "ca.crt", "tls.crt": f"{user}.crt", "tls.key": f"{user}.key"}
    contents = {key: stack.read(f"{cluster}/mesh-pki/{file}") for key, file in files.items()}
    return cilium.secret(name, contents)


@pytest.fixture(scope="module")
def kubelet(stack, west):
    networks = [f"{PROJECT}_west", f"{PROJECT}_mesh"]
    ca = stack.read("west/kubernetes-pki/ca.crt")
    return Kubelet(stack.engine.client, west, networks, "west-apiserver", ca)


@pytest.fixture
def aliases(stack):
    networks = stack.container("east-mesh-etcd").attrs["NetworkSettings"]["Networks"]
    return [{"ip": networks[f"{PROJECT}_mesh"]["IPAddress"], "hostnames": ["east.mesh.cilium.io"]}]


@pytest.fixture
def install(west, aliases):
    """Installs the chart in a cluster that has no imported slice."""
    imported = "-l=multicluster.kubernetes.io/source-cluster"
    west.kubectl("delete", "endpointslices", "-n", demo.NAMESPACE, imported)
    defaults = {"clusterName": "west", "image": IMAGE, "hostAliases": aliases}
    return lambda **values: west.install(NAMESPACE, **defaults | values)


@contextmanager
def running(kubelet, deployment="clustermesh-sync", name="clustermesh-sync"):
    """The pod must be refused nothing, and must end cleanly when told to."""
    with kubelet.run(NAMESPACE, deployment, name) as pod:
        yield pod
        pod.container.stop(timeout=30)
        assert pod.container.wait()["StatusCode"] == 0
        assert "forbidden" not in pod.log().lower()
        assert "Traceback" not in pod.log()


async def synced(stack):
    await soon(lambda: stack.imported("west", "db"), demo.addresses([EAST, NORTH], "db"))


async def test_the_deployment_syncs_with_only_its_accounts_token(stack, west, kubelet, install):
    assert "east, north" in install()
    with running(kubelet) as pod:
        await synced(stack)
        await soon(pod.probes_pass)
        await soon(lambda: west.get(demo.NAMESPACE, "servicesyncstatus", "db")["status"])
        pod.exec("clustermesh-sync", "doctor")

        # An update and a delete, besides the creates above.
        stack.scale("north", "db", 1)
        await soon(lambda: stack.imported("west", "db", "north"), demo.addresses([NORTH], "db", 1))
        stack.scale("north", "db", demo.REPLICAS)
        west.kubectl("annotate", "-n", demo.NAMESPACE, "service/web", f"{objects.SYNC_SLICES}-")
        await soon(lambda: stack.imported("west", "web"), [])


async def test_without_one_of_its_rights_it_does_not_sync(stack, west, kubelet, install):
    """Shows that the token is all that the pod has, and that owner-reference admission is on."""
    install()
    role = west.get(NAMESPACE, "clusterrole", "clustermesh-sync")
    rules = [rule for rule in role["rules"] if rule["resources"] != ["services/finalizers"]]
    west.kubectl("patch", "clusterrole/clustermesh-sync", "--patch", json.dumps({"rules": rules}))
    try:
        with kubelet.run(NAMESPACE, "clustermesh-sync", "clustermesh-sync") as pod:
            await soon(lambda: "cannot set blockOwnerDeletion" in pod.log())
            assert stack.imported("west", "db") == []
            pod.container.stop()
    finally:
        west.helm("uninstall", "-n", NAMESPACE, "clustermesh-sync")


async def test_the_consul_secret_is_read_and_a_dead_consul_delays_no_slice(
    stack, west, kubelet, install
):
    west.apply(NAMESPACE, _certificate(stack, "consul", "west", "remote"))
    west.kubectl("patch", "-n", NAMESPACE, "secret/consul", '-p={"stringData": {"token": "t"}}')
    install(consul=EVERY_OPTION["consul"])
    with running(kubelet) as pod:
        await synced(stack)
        await soon(lambda: "cannot read Consul's catalog" in pod.log())
        # It dials, here its own pod, only once it has loaded the token and the certificates.
        assert "cannot reach" in pod.log()
        for problem in ("cannot load", "cannot read the file"):
            assert problem in inspect.getsource(environment), "the message has been reworded"
            assert problem not in pod.log()


async def test_the_mirror_and_the_exporter_work_with_their_roles(stack, west, kubelet, install):
    stack.container("west-exporter").stop()
    install(mirrorEndpoints={"enabled": True}, exporter=EXPORTER)
    service = objects.global_service(demo.NAMESPACE, "legacy")
    subset = {"addresses": [{"ip": "192.0.2.7"}], "ports": [{"name": "http", "port": 8080}]}
    endpoints = {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "legacy"}}
    west.apply(demo.NAMESPACE, service, endpoints | {"subsets": [subset]})
    stack.clusters["east"].apply(demo.NAMESPACE, service)
    with running(kubelet), running(kubelet, "clustermesh-sync-exporter", "exporter"):
        await soon(lambda: stack.resolve("east", "legacy.shop"), ["192.0.2.7"])


async def test_a_dry_run_needs_no_right_to_write(stack, kubelet, install):
    install(sync={"dryRun": True})
    with running(kubelet) as pod:
        await soon(pod.probes_pass)
        await soon(lambda: "would create slice" in pod.log())
    assert stack.imported("west", "db") == []


async def test_of_two_sidecars_one_writes_and_then_the_other(
    stack, west, kubelet, install, aliases
):
    install(mode="sidecar")
    patch = ["patch", "-n", NAMESPACE, "deployment/clustermesh-apiserver"]
    west.kubectl(*patch, f"--patch-file={SIDECAR / 'patch.yaml'}")
    image = {"name": "clustermesh-sync", "image": IMAGE["repository"]}
    pod = {"hostAliases": aliases, "containers": [image]}
    west.kubectl(*patch, "--patch", json.dumps({"spec": {"template": {"spec": pod}}}))
    with running(kubelet, "clustermesh-apiserver") as old:
        await synced(stack)
        with running(kubelet, "clustermesh-apiserver") as new:
            await soon(lambda: new.get("/readyz"))
            assert (old.leads(), new.leads()) == (True, False)
            old.container.stop()
            await soon(new.leads)
            assert stack.imported("west", "db") == demo.addresses([EAST, NORTH], "db")


async def test_with_no_secrets_and_the_least_rights_it_is_ready_and_says_why(west, kubelet):
    west.helm("uninstall", "--ignore-not-found", "-n", NAMESPACE, "clustermesh-sync")
    west.create_restricted_namespace("elsewhere")
    least = {"status": {"enabled": False}, "serviceCIDRGuard": {"enabled": False}}
    west.install("elsewhere", clusterName="west", image=IMAGE, **least)
    try:
        with kubelet.run("elsewhere", "clustermesh-sync", "clustermesh-sync") as pod:
            await soon(pod.probes_pass)
            for line in ("no peer was found", "status objects are off", "guard is off"):
                await soon(lambda line=line: pod.log().count(line), 1)
    finally:
        west.helm("uninstall", "-n", "elsewhere", "clustermesh-sync")
