"""`join` and `leave` on two real apiservers, with real helm. Processes stand in for the Pods.

The tests share the clusters, which are first bare, then joined, and at last apart again.
"""

import asyncio
import json
import os
from types import SimpleNamespace

import pytest
import yaml

from lab.clients import objects
from lab.host import tools
from lab.host.ports import free_port
from lab.host.process import Process
from lab.servers.kubeconfig import merge_kubeconfigs
from tests.ship.commands import CHART, Commands
from tests.support.admission import refusing, trial
from tests.support.clients import command
from tests.support.mesh.joined import Member
from tests.support.scene import Scene
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

PEERS = "clustermesh-sync.dev/v1alpha1", "Peer"
BOTH = "--context=east", "--context=west"
IMAGE = "--image=registry.example/sync:1"
CLUSTERSET = ["198.18.0.0/15", "fd00:240::/108"]
COREFILE = ".:53 {\n    reload\n}\n"
WESTS_VALUES = {"clusterName": "blue", "replicas": 3, "exporter": {"clusterID": 7}}


def config_map(name, **data):
    metadata = {"namespace": "kube-system", "name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def node(pods):
    metadata, spec = {"name": "node"}, {"podCIDR": pods, "podCIDRs": [pods]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}


async def leave_an_install_pending(scene, plane):
    """Kills a helm that waits for Pods."""
    values = scene.directory / "values.json"
    values.write_text(json.dumps(WESTS_VALUES))
    argv = [await tools.program("helm"), "install", "sync", CHART, "-n=mesh", "--wait"]
    argv += [f"--values={values}", f"--kubeconfig={plane.kubeconfig}"]
    async with Process("helm", argv, scene.directory / "helm.log") as helm:
        await helm.until(lambda: plane.api.items("apps/v1", "Deployment", "mesh"), "it installed")
        await helm.kill()


@pytest.fixture(scope="module")
async def world(tmp_path_factory):
    """East is bare. West has an interrupted release in its own namespace, and DNS as on k3s."""
    home = tmp_path_factory.mktemp("join")
    async with Scene(home) as scene:
        east, west = await asyncio.gather(scene.control_plane(), scene.control_plane())
        await east.api.create(node("10.1.0.0/24"))
        await east.api.create(config_map("coredns", Corefile=COREFILE))
        settings = "networking:\n  podSubnet: 10.2.0.0/16\n"
        await west.api.create(config_map("kubeadm-config", ClusterConfiguration=settings))
        await west.api.create(config_map("coredns", Corefile=f"{COREFILE}import custom/*.server\n"))
        await west.api.create(objects.namespace("mesh"))
        await leave_an_install_pending(scene, west)
        # OpenShift allows no new ServiceCIDR.
        cidr = {"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR"}
        cidr = trial(cidr | {"spec": {"cidrs": ["192.0.2.0/24"]}})
        await scene.enter_async_context(refusing(west.api, "POST", cidr))
        files = {
            "east": east.kubeconfig,
            "west": west.kubeconfig,
            "twin": east.kubeconfig,
            "guest": west.kubeconfig_for(await west.token("default", "guest")),
            "dead": west.kubeconfig_for(port=free_port()),
        }
        path = f"{(await tools.program('helm')).parent}{os.pathsep}{os.environ['PATH']}"
        kubeconfig = merge_kubeconfigs(home / "kubeconfig", files)

        async def run(*words, path=path):
            env = {"PATH": path, "HOME": str(home), "KUBECONFIG": str(kubeconfig)}
            return await command(*words, env=env)

        yield SimpleNamespace(scene=scene, east=east, west=west, run=run, home=home)


async def revisions(*planes):
    """Changes with any write to the kinds that `join` writes."""
    kinds = [("v1", "Secret"), ("v1", "ConfigMap"), ("apps/v1", "Deployment")]
    kinds += [("networking.k8s.io/v1", "ServiceCIDR")]
    return [
        (item["metadata"]["name"], item["metadata"]["resourceVersion"])
        for plane in planes
        for kind in kinds
        for item in await plane.api.items(*kind)
    ]


async def peers(plane):
    return {each["metadata"]["name"]: each for each in await plane.api.items(*PEERS)}


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["--context=twin", "--yes"], 1, "east and twin lead to the same cluster"),
        (["--context=dead", "--yes"], 2, "dead: cannot reach the apiserver"),
        (["--context=typo", "--yes"], 2, "no context named 'typo'"),
        (["--context=guest", "--yes"], 1, "guest: this context's user may not"),
        (["--context=west", "--pod-cidr=west=10.0.0.0/8", "--yes"], 1, "overlaps 10.1.0.0/24"),
        (["--context=west"], 2, "pass --yes"),
    ],
)
async def test_a_problem_in_one_cluster_changes_none(world, flags, status, complaint):
    before = await revisions(world.east, world.west)
    ran = await world.run("join", IMAGE, "--context=east", *flags)
    assert ran.status == status
    assert complaint in ran.err
    assert await revisions(world.east, world.west) == before


async def test_a_missing_helm_is_named(world):
    ran = await world.run("join", IMAGE, *BOTH, path=str(world.home))
    assert ran.status == 1
    assert "Install Helm" in ran.err


async def test_the_values_for_git_render_and_say_that_the_peer_comes_later(world):
    ran = await world.run("join", IMAGE, "--context=east", "--dry-run", "-o", "yaml")
    values, cidr = yaml.safe_load_all(ran.out)
    rendered = (await Commands.create(world.home)).render(**values)
    assert ("Service", "clustermesh-sync-mesh") in rendered
    assert cidr["spec"] == {"cidrs": CLUSTERSET}
    assert "# east has no Peer yet" in ran.out


@pytest.fixture(scope="module")
async def joined(world):
    """Runs `join` while no Pod runs, while east has no address, and at last to its end."""
    words = "join", IMAGE, *BOTH, "--id=east=1", "--yes"
    world.without_pods = await world.run(*words, "--timeout=0s")
    assert "installed the chart" in world.without_pods.out, world.without_pods.err
    east = Member(world.scene, world.east, SimpleNamespace(name="kube-system"), "east", 1)
    west = Member(world.scene, world.west, SimpleNamespace(name="mesh"), "blue", 7)
    endpoints, east.endpoints = east.endpoints, []
    first = await east.exporter(ready=False)
    await west.exporter()
    for member in (east, west):
        await member.daemon()

    async def has_ca():
        return "ca" in await east.identity()

    await eventually(has_ca)
    world.without_address = await world.run(*words, "--timeout=0s")
    await first.stop()
    east.endpoints, east.exporters = endpoints, []
    await east.exporter()
    world.result = await world.run(*words, "--timeout=1m")
    return world


async def test_each_unfinished_run_names_its_cause(joined):
    assert joined.without_pods.status == joined.without_address.status == 1
    assert "east: its exporter has not published its CA" in joined.without_pods.err
    assert "east: the Service clustermesh-sync-mesh has no address" in joined.without_address.err
    assert "--service-type NodePort" in joined.without_address.err


async def test_it_returns_when_each_cluster_reads_the_other(joined):
    assert joined.result.status == 0, joined.result.err
    assert "east and blue read each other." in joined.result.out
    assert "Note: east, blue: probes are turned off in this cluster." in joined.result.out
    for plane, name, pods in (
        (joined.east, "blue", "10.2.0.0/16"),
        (joined.west, "east", "10.1.0.0/24"),
    ):
        peer = (await peers(plane))[name]
        assert peer["spec"]["podCIDRs"] == [pods]
        unmet = [each for each in peer["status"]["conditions"] if each["status"] != "True"]
        assert [each["reason"] for each in unmet] == ["ProbesOff"]


async def test_a_pending_release_is_finished_with_its_values_and_no_denied_range(joined):
    west = await Commands.create(joined.home, joined.west.kubeconfig)
    (release,) = json.loads(west.helm("list", "--all-namespaces", "-o=json"))
    assert (release["name"], release["status"]) == ("sync", "deployed")
    assert json.loads(west.helm("get", "values", "sync", "-n=mesh", "-o=json")) == WESTS_VALUES | {
        "image": {"repository": "registry.example/sync", "tag": "1"},
        "mesh": {"enabled": True},
        "mcs": {"enabled": True, "dns": {"enabled": True}},
    }
    cidrs = await joined.east.api.items("networking.k8s.io/v1", "ServiceCIDR")
    assert CLUSTERSET in [each["spec"]["cidrs"] for each in cidrs]


async def test_dns_forwards_the_zone_to_each_clusters_server(joined):
    for plane, namespace, name, key in (
        (joined.east, "kube-system", "coredns", "Corefile"),
        (joined.west, "mesh", "coredns-custom", "clusterset.server"),
    ):
        path = f"/api/v1/namespaces/{namespace}/services/clustermesh-sync-dns"
        address = (await plane.api.request("GET", path))["spec"]["clusterIP"]
        text = (await plane.api.get(config_map(name)))["data"][key]
        assert text.count(f"forward . {address} ") == 1


async def test_a_second_run_changes_nothing_and_does_not_ask(joined):
    before = await revisions(joined.east, joined.west)
    ran = await joined.run("join", *BOTH)
    assert (ran.status, ran.out.count("nothing to change")) == (0, 2)
    assert "wrote" not in ran.out
    assert await revisions(joined.east, joined.west) == before


async def test_leave_works_while_the_cluster_is_dead(joined):
    assert (await joined.run("leave", "blue", *BOTH, "--dry-run")).status == 0
    assert "blue" in await peers(joined.east)

    ran = await joined.run("leave", "blue", "--context=east", "--context=dead", "--yes")
    assert ran.status == 0
    assert "dead: cannot reach the apiserver" in ran.out
    assert list(await peers(joined.east)) == ["east"]

    assert (await joined.run("leave", "blue", *BOTH, "--yes")).status == 0
    assert not await peers(joined.west)
    assert "Nothing to remove" in (await joined.run("leave", "blue", *BOTH)).out


async def test_two_teams_join_by_swapping_the_peers_that_join_prints(joined):
    await joined.run("leave", "blue", *BOTH, "--yes")
    alone = await joined.run("join", "--context=west", "--yes")
    assert alone.status == 0
    await joined.east.api.create(yaml.safe_load(alone.out.partition("\n---\n")[2]))
    for_git = await joined.run("join", "--context=east", "--dry-run", "-o", "yaml")
    _, blue, east = yaml.safe_load_all(for_git.out)
    for peer in (blue, east):
        await joined.west.api.apply(peer)

    async def conditions():
        status = (await peers(joined.east))["blue"].get("status", {})
        return [each["type"] for each in status.get("conditions", ()) if each["status"] == "True"]

    await eventually(conditions, ["Accepted", "Connected", "Mutual"])
