"""What removes a Peer's endpoints, and what must not."""

import shutil

from lab.host.ports import LOOPBACK
from tests.support.clients import CRDS, account_with, command, install_crd
from tests.support.debug_api import cli, data, until_exit, until_verdict
from tests.support.exporting import TAKES_PART, endpoint_slice
from tests.support.mesh.joined import Member
from tests.support.mesh.remote_members import PEER, named
from tests.support.waits import eventually, stays

CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "peers.clustermesh-sync.dev"},
}
# Longer than the two lists in a row from which a peer must be missing.
LONG_ENOUGH = 3


async def serving(home, name, cluster_id):
    """A remote with a Peer, which has the backend 10.<ID>.0.1 of `db`."""
    remote = await home.remote(name, cluster_id)
    await remote.put(home.namespace.name, "db", [f"10.{cluster_id}.0.1"])
    await home.apply(remote)
    return remote


async def until_finding(daemon, reason):
    async def probe():
        findings = (await data(daemon, "status")).get("findings", ())
        assert reason in [each["reason"] for each in findings], findings
        return next(each for each in findings if each["reason"] == reason)

    return await eventually(probe)


async def test_only_a_deleted_peer_goes_when_the_directory_is_mounted_wrongly(home, scene):
    shop, api = home.namespace, home.api
    west, north = await serving(home, "west", 2), await serving(home, "north", 3)
    filed = await scene.peer("east")
    await filed.put(shop.name, "db", ["10.7.0.1"])
    # Its file names an etcd that has no such cluster, so only its Peer can give its endpoint.
    scene.config.add("west", filed.etcd.endpoints, filed.etcd.identity())
    await shop.service("db")
    daemon = await home.daemon()
    await shop.wait_for("db", ["10.2.0.1", "10.3.0.1", "10.7.0.1"])
    watcher = await scene.watcher(shop)

    await home.apply(west, "east", clusterID=9)  # refused for its CA, so the file stays in use
    await home.until("east", "Accepted", "False", "CAClash")
    await filed.put(shop.name, "db", ["10.7.0.1", "10.7.0.2"])
    await shop.wait_for("db", ["10.7.0.1", "10.7.0.2"], "east")
    await api.delete(named("east"))

    kubeconfig = f"--kubeconfig={home.plane.kubeconfig}"
    ran = await command("cleanup", "--cluster=north", "--yes", kubeconfig)
    assert (ran.status, "clustermesh-sync leave north" in ran.err) == (1, True)

    await daemon.kill()
    shutil.rmtree(scene.config.path)
    await api.delete(named("north"))
    daemon = await home.daemon()
    await shop.wait_for("db", [], "north")
    await home.until("west", "Connected", "True", "Connected")
    # That status may be the last daemon's.
    await eventually(lambda: (west.connections, north.connections), (1, 0))

    await api.delete(named("west"))
    await shop.wait_for("db", ["10.7.0.1", "10.7.0.2"])
    await eventually(lambda: west.connections, 0)
    answer = await until_verdict(daemon, f"{shop.name}/db", "NoPeersConfigured", "--cluster=east")
    assert "cleanup --cluster east" in answer["verdict"]["fix"]
    assert "this cluster has no Peer" in (await until_exit(daemon, 0, "status")).output
    assert watcher.never_lost("db", "10.7.0.1")
    assert not daemon.logs("problem with the list of peers")
    assert not daemon.logs(level="error")


async def test_refusals_a_denied_listing_and_a_deleted_crd_remove_nothing(home, scene):
    shop, api = home.namespace, home.api
    remotes = [await serving(home, name, n) for n, name in enumerate(("west", "north", "south"), 2)]
    west = remotes[0]
    await shop.service("db")
    daemon = await home.daemon()
    everything = ["10.2.0.1", "10.3.0.1", "10.4.0.1"]
    await shop.wait_for("db", everything)
    watcher = await scene.watcher(shop)

    await home.until("north", "Accepted", "True", "Accepted")
    await home.apply(west, clusterID=3)
    message = await home.until("west", "Accepted", "False", "IDClash")
    assert "north already has the ID 3; its last accepted form stays in use" in message
    assert "exporter.clusterID" in (await until_finding(daemon, "IDClash"))["fix"]
    everything.insert(1, "10.2.0.2")
    await west.put(shop.name, "db", everything[:2])
    await shop.wait_for("db", everything)

    async def has_event():
        listed = await api.items("v1", "Event", "default")
        return ("west", "IDClash") in [(e["involvedObject"]["name"], e["reason"]) for e in listed]

    await eventually(has_event)

    await daemon.kill()
    features = ["sync", "guard", "steering", "status", "peers", "identity"]
    _, kubeconfig = await account_with(home.plane, features, without=[("list", "peers")])
    daemon = await home.daemon(kubeconfig=kubeconfig)
    assert "may not list" in (await until_finding(daemon, "PeersUnreadable"))["detail"]
    await stays(lambda: shop.addresses("db"), everything, seconds=LONG_ENOUGH)
    await daemon.kill()

    scene.push_async_callback(install_crd, home.plane, CRDS / "peer.yaml")
    crd = await api.get(CRD)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["clusterID"] = {"x-kubernetes-int-or-string": True}
    await api.patch(CRD, {"spec": crd["spec"]})
    await eventually(lambda: home.apply(remotes[1], clusterID="three"))
    await api.patch(named("north"), {"metadata": {"finalizers": ["example.com/wait"]}})
    await home.apply(west, ca="lost")
    daemon = await home.daemon()
    await home.until("west", "Connected", "False", "PeerRefused")
    text = (await until_exit(daemon, 1, "status")).output
    assert "spec.ca holds no PEM certificate" in " ".join(text.split())
    assert "kubectl edit peer north" in text
    await eventually(lambda: remotes[2].connections, 1)

    async def peers():
        return [each["metadata"]["name"] for each in await api.items(*PEER.values())]

    # North's finalizer keeps the CRD served after the apiserver has deleted the other Peers.
    await api.delete(CRD)
    try:
        assert "being deleted" in (await until_finding(daemon, "PeersUnreadable"))["detail"]
        await eventually(peers, ["north"])
        await stays(lambda: shop.addresses("db"), everything, seconds=LONG_ENOUGH)
        assert remotes[2].connections == 1
    finally:
        await api.patch(named("north"), {"metadata": {"finalizers": None}})
        await eventually(lambda: _is_gone(api))
    assert all(watcher.never_lost("db", address) for address in everything)
    assert (await cli(daemon, "explain", f"{shop.name}/db")).exit_code == 1


async def _is_gone(api):
    listed = await api.items(CRD["apiVersion"], CRD["kind"])
    return all(each["metadata"]["name"] != CRD["metadata"]["name"] for each in listed)


async def test_a_switch_between_a_peers_exporters_loses_no_endpoint(scene, control_plane):
    api, shop = control_plane.api, await scene.namespace(control_plane)
    await api.patch(shop.object, {"metadata": {"annotations": {TAKES_PART: "true"}}})
    await api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1"]))
    await shop.service("db")
    east = await Member.create(scene, control_plane, "east", 1)
    balancer = await scene.relay(east.port)
    east.endpoints = [f"{LOOPBACK}:{balancer.port}"]
    first, second = await east.exporter(), await east.exporter()
    west = await Member.start(scene, control_plane, "west", 2)
    await east.add_peer(west)
    await west.add_peer(east)
    daemon = await west.daemon()
    await shop.wait_for("db", ["10.1.0.1"], "east")
    watcher = await scene.watcher(shop)
    before = (await data(daemon, "status"))["clusters"][0]["etcdId"]

    balancer.target = second.port
    await first.kill()
    await api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1", "10.1.0.2"]))
    await shop.wait_for("db", ["10.1.0.1", "10.1.0.2"], "east")
    assert (await data(daemon, "status"))["clusters"][0]["etcdId"] != before
    assert watcher.never_lost("db", "10.1.0.1")

    async def trusts():
        return (await api.get(named("east")))["status"].get("trusts")

    await eventually(trusts, [(await west.identity())["signing"]])
