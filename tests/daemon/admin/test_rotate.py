"""`rotate` on two real clusters, each with an exporter and a daemon."""

import yaml

from daemon.admin.mesh.rotation_plan import fingerprints
from lab.host.ports import free_port
from lab.servers.kubeconfig import merge_kubeconfigs
from tests.support.clients import CRDS, RBAC, command, install_crd
from tests.support.exporting import TAKES_PART, endpoint_slice
from tests.support.mesh.joined import IDENTITY, Member
from tests.support.waits import eventually

SHORT_LIVED = "--certificate-lifetime=9s"  # so that they are renewed during the rotation too
PEERS = "/apis/clustermesh-sync.dev/v1alpha1/peers"


async def account(member, name, peer_verbs):
    """A kubeconfig with the rights that the manual lists, and so with none on Secrets."""
    rights = [
        ("", "namespaces", ["get"], ["kube-system"]),
        ("", "configmaps", ["get", "patch"], [IDENTITY]),
        ("clustermesh-sync.dev", "peers", peer_verbs, []),
    ]
    rules = [
        {"apiGroups": [group], "resources": [kind], "verbs": verbs, "resourceNames": names}
        for group, kind, verbs, names in rights
    ]
    namespace = member.namespace.name
    common = {"apiVersion": RBAC, "metadata": {"name": f"{namespace}-{name}"}}
    await member.api.create(common | {"kind": "ClusterRole", "rules": rules})
    binding = {
        "kind": "ClusterRoleBinding",
        "roleRef": {"kind": "ClusterRole", "name": f"{namespace}-{name}"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    }
    await member.api.create(common | binding)
    return member.plane.kubeconfig_for(await member.plane.token(namespace, name))


async def authorities(member):
    return fingerprints((await member.identity())["ca"])


async def trusted(holder, member):
    peer = await holder.api.request("GET", f"{PEERS}/{member.name}")
    return fingerprints(peer["spec"]["ca"])


async def test_rotate_stops_for_an_absent_member_then_finishes_and_loses_no_endpoint(
    scene, control_plane
):
    second = await scene.control_plane()
    await install_crd(second, CRDS)
    east = await Member.start(scene, control_plane, "east", 1, SHORT_LIVED)
    own = await scene.namespace(second, east.namespace.name)
    west = await Member.start(scene, second, "west", 2, SHORT_LIVED, namespace=own)
    await east.add_peer(west)
    await west.add_peer(east, podCIDRs=["10.1.0.0/16"])
    shop = await scene.namespace(control_plane)
    shops = {"east": shop, "west": await scene.namespace(second, shop.name)}

    async def serve(cluster, *addresses):
        await shops[cluster].api.apply(endpoint_slice(shop.name, "db", "db-a", addresses))
        await shops["west" if cluster == "east" else "east"].wait_for("db", addresses)

    for each in shops.values():
        await each.api.patch(each.object, {"metadata": {"annotations": {TAKES_PART: "true"}}})
        await each.service("db")
    watchers = {name: await scene.watcher(each) for name, each in shops.items()}
    processes = [await each.daemon(SHORT_LIVED) for each in (east, west)]
    await serve("east", "10.1.0.1")
    await serve("west", "10.2.0.1")
    contexts = {
        "east": await account(east, "admin", ["list", "patch"]),
        "west": await account(west, "admin", ["list", "patch"]),
        "reader": await account(west, "reader", ["list"]),
        "dead": second.kubeconfig_for(port=free_port()),
    }
    kubeconfig = merge_kubeconfigs(scene.directory / "kubeconfig", contexts)

    async def rotate(*given, how="--yes"):
        flags = [f"--context={each}" for each in given]
        return await command("rotate", f"--kubeconfig={kubeconfig}", "-n", own.name, how, *flags)

    (old,), (old_of_west,) = await authorities(east), await authorities(west)
    ran = await rotate("east", "west", how="--dry-run")
    assert (ran.status, f"replace the CA {old[:16]}" in ran.out) == (0, True)
    ran = await rotate("east", "reader")
    assert (ran.status, "reader: this context's user may not patch peers" in ran.err) == (1, True)
    ran = await rotate("east", "west", "mistyped")
    assert (ran.status, "mistyped" in ran.err) == (2, True)
    assert (await authorities(east), await authorities(west)) == ((old,), (old_of_west,))

    ran = await rotate("east", "dead")
    assert ran.status == 2
    assert "east: its old CA still signs, since west must trust the new one" in ran.err
    assert (await east.identity())["signing"] == old
    _, new = await authorities(east)
    handed_over = yaml.safe_load(ran.out[ran.out.index("\n---\n") : ran.out.index("\n...\n") + 1])
    assert fingerprints(handed_over["spec"]["ca"]) == (old, new)
    assert handed_over["spec"]["endpoints"] == east.endpoints

    ran = await rotate("east", "west")
    assert (ran.status, ran.err) == (0, "")
    assert "The rotation is complete for east, west." in ran.out
    assert await trusted(west, east) == await authorities(east) == (new,)
    assert await trusted(east, west) == await authorities(west) != (old_of_west,)
    assert (await west.api.request("GET", f"{PEERS}/east"))["spec"]["podCIDRs"] == ["10.1.0.0/16"]
    assert f"replace the CA {new[:16]}" in (await rotate("east", "west", how="--dry-run")).out

    async def seen_by_east():
        return (await east.api.request("GET", f"{PEERS}/west"))["status"].get("trusts")

    await eventually(seen_by_east, [new])
    await serve("east", "10.1.0.1", "10.1.0.2")
    await serve("west", "10.2.0.1", "10.2.0.2")
    assert watchers["east"].never_lost("db", "10.2.0.1")
    assert watchers["west"].never_lost("db", "10.1.0.1")
    for process in (*processes, *east.exporters, *west.exporters):
        assert not process.logs(level="error")
        assert "PRIVATE KEY" not in process.output()
