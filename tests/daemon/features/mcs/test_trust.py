"""What a peer's exports cannot do: the lines of docs/concepts/trust.md about imports."""

import json
from ipaddress import ip_network

import pytest

from lab.clients import objects
from tests.support.clients import CRDS, command, install_crd
from tests.support.importing import NEW, OLD, VERSION, Shop, ports_of, start_mesh
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Namespace, Scene
from tests.support.steering import FAILOVER, POLICIES, becomes, in_force, set_policy
from tests.support.waits import eventually, stays

FLAGS = ["--allow-exported-keys= Team , example.com/*"]
LOCAL, EAST, PARTNER = "10.9.0.1", "10.1.0.1", "10.2.0.1"
BACKDATED = "1971-01-01T00:00:00Z"
SHARED = {"service.kubernetes.io/topology-mode": "Auto", "service.cilium.io/affinity": "local"}


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    """The partner has a name of its own, so that no other module's imports count against it."""
    async with Scene(tmp_path_factory.mktemp("mesh")) as scene:
        partner = await scene.peer("partner", exports=True)
        mesh = await start_mesh(scene, control_plane, *FLAGS)
        mesh.partner = partner
        yield mesh


@pytest.fixture
async def partner(mesh, api):
    """The peer whose exports and policy end with the test."""
    yield mesh.partner
    await api.request("DELETE", POLICIES)
    for key in [key for key in mesh.partner.records if "/serviceexports/" in key]:
        await mesh.partner.unexport(*key.split("/")[-2:])
    await eventually(lambda: _imports_of(api, "partner"), [])
    for each in await api.items("networking.k8s.io/v1", "IPAddress"):
        if each["spec"]["parentRef"]["resource"] == "serviceimports":
            await api.delete(each)


async def _imports_of(api, cluster, namespace=""):
    found = await api.items(VERSION, "ServiceImport", namespace)
    listed = {"cluster": cluster}
    return [each for each in found if listed in each.get("status", {}).get("clusters", ())]


async def restrict(api, **spec):
    await set_policy(api, "partner", **{"maxEndpoints": 10} | spec)
    await in_force(api, "partner")


async def problems(daemon):
    ran = await command("status", f"--debug-address={daemon.debug_address}", "-o", "json")
    return {each["reason"]: each["detail"] for each in json.loads(ran.out)["findings"]}


async def serve_cart(mesh, shop):
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST], created=OLD)
    await shop.has_backends([LOCAL, EAST])


@pytest.mark.parametrize(
    "takeover",
    [{"ports": {"http": 81}}, {"type": "Headless"}, {"annotations": {FAILOVER: "partner"}}],
    ids=["port", "type", "tiers"],
)
async def test_a_restricted_peer_cannot_displace_the_winner(mesh, shop, partner, takeover):
    await restrict(shop.api)
    await serve_cart(mesh, shop)
    before = await shop.ready(clusters=["east", "local"])
    await shop.offer(partner, [], created=BACKDATED, **takeover)
    await shop.ready(clusters=["east", "local", "partner"], spec=before["spec"])
    assert FAILOVER not in (await shop.derived())["metadata"]["annotations"]
    await shop.has_backends([LOCAL, EAST])


async def test_the_winner_outlasts_a_new_date_a_policy_edit_a_restart_and_a_new_import(
    mesh, shop, partner
):
    async def still_wins_after(number):
        """The partner's new port shows that the daemon has merged again."""
        await shop.offer(partner, [], {"http": 81, "new": number}, created=BACKDATED)

        async def ports():
            return ports_of(await shop.api.get(shop.named("ServiceImport")))

        await eventually(ports, {"http": 80, "new": number})

    await restrict(shop.api)
    await serve_cart(mesh, shop)
    await shop.offer(partner, [], {"http": 81}, created=NEW)
    await shop.ready(clusters=["east", "local", "partner"])
    await still_wins_after(1)
    await shop.api.delete(await shop.imported())
    await still_wins_after(2)
    await shop.api.request("DELETE", POLICIES)
    await mesh.daemon.kill()
    mesh.daemon.start()
    await still_wins_after(3)
    ran = await command(
        "explain", f"{shop.name}/cart", f"--debug-address={mesh.daemon.debug_address}"
    )
    assert "its export counts from" in " ".join(ran.out.split()), ran.out


async def test_restricting_the_winner_leaves_it_the_winner(mesh, shop, partner):
    await shop.offer(partner, [PARTNER], {"http": 81}, created=OLD)
    await shop.offer(mesh.east, [EAST], created=NEW)
    await shop.ready(clusters=["east", "partner"])
    await restrict(shop.api)
    await shop.offer(partner, [PARTNER], {"http": 82}, created=OLD)
    await shop.ready(spec={"ports": [{"name": "http", "port": 82, "protocol": "TCP"}]})


async def test_an_exported_failover_order_excludes_no_cluster(mesh, shop, partner):
    await shop.offer(mesh.east, [EAST], created=NEW)
    await shop.offer(partner, [PARTNER], created=OLD, annotations={FAILOVER: " Partner\n"})
    await becomes(shop.namespace, shop.derived_name(), {PARTNER: "ready", EAST: "reserve"})
    await partner.put(shop.name, shop.derived_name(), [])
    await becomes(shop.namespace, shop.derived_name(), {EAST: "ready"})


async def test_only_allowed_keys_pass_from_the_import_to_its_service_and_slices(shop, partner):
    labels = {"k8s-app": "kube-dns", "team": "pay"}
    allowed = SHARED | {"example.com/owner": "pay"}
    notes = allowed | {"external-dns.alpha.kubernetes.io/hostname": "login.example.com"}
    await shop.offer(partner, [PARTNER], labels=labels, annotations=notes)
    imported = (await shop.ready())["metadata"]
    await shop.has_backends([PARTNER])
    assert imported["labels"] == labels
    assert notes.items() <= imported["annotations"].items()
    for each in (await shop.derived(), *await shop.slices()):
        assert labels.items() & each["metadata"]["labels"].items() == {("team", "pay")}
    on_service = (await shop.derived())["metadata"]["annotations"]
    assert dict(notes.items() & on_service.items()) == allowed


async def test_a_peer_makes_no_import_in_a_system_namespace_until_it_opts_in(
    mesh, shop, partner, control_plane
):
    system = Shop(Namespace(control_plane, "kube-public"))
    await system.offer(partner, [PARTNER])
    await shop.offer(partner, [PARTNER])
    await shop.ready()
    await stays(system.imported, None, seconds=0.3)
    ran = await command(
        "explain", "kube-public/cart", f"--debug-address={mesh.daemon.debug_address}"
    )
    assert "kubectl annotate namespace kube-public clustermesh.cilium.io/global=true" in ran.out

    for value, result in (("true", system.ready), (None, system.gone)):
        notes = {"annotations": {"clustermesh.cilium.io/global": value}}
        await shop.api.patch(objects.namespace("kube-public"), {"metadata": notes})
        await result()


async def test_imports_over_the_budget_wait_and_those_in_place_stay(mesh, shop, partner):
    async def imported():
        found = await _imports_of(shop.api, "partner", shop.name)
        return sorted(each["metadata"]["name"] for each in found)

    await restrict(shop.api, maxImports=2)
    for name in ("x", "y"):
        await shop.offer(partner, [], name=name, type="Headless" if name == "x" else "ClusterSetIP")
    await eventually(imported, ["x", "y"])
    for name in "abc":
        await shop.offer(partner, [], name=name)
    await mesh.daemon.kill()
    mesh.daemon.start()
    await shop.offer(mesh.east, [], name="other")
    await shop.ready("other")
    waiting = {"target_cluster": "partner", "reason": "OverMaxImports"}
    await eventually(
        lambda: mesh.daemon.metric("clustermesh_sync_mcs_waiting_exports", **waiting), 3
    )
    assert "no room for 3 exports" in (await problems(mesh.daemon))["OverMaxImports"]
    assert await imported() == ["x", "y"]

    # y's address is kept for it, and with that its place. The headless x has none.
    await partner.unexport(shop.name, "y")
    await shop.gone("y")
    await stays(imported, ["x"], seconds=0.5)
    await partner.unexport(shop.name, "x")
    await shop.offer(partner, [], name="y")

    async def has_y_and_one_more():
        return len(names := await imported()) == 2 and names[0] in "abc" and names[1] == "y"

    await eventually(has_y_and_one_more)
    await restrict(shop.api, maxImports=4)
    await eventually(imported, ["a", "b", "c", "y"])
    assert await problems(mesh.daemon) == {}


async def test_a_peers_labels_and_annotations_are_held_to_their_budget(mesh, shop, partner):
    await shop.offer(partner, [], labels={"team": "pay"})
    await shop.ready()
    large = {"example.com/a": "x" * 55_000, "b": "x" * 55_000}
    records = [partner.export_record(shop.name, f"s{n}", annotations=large) for n in range(80)]
    await partner.put_many(records, "serviceexports")

    async def all_are_imported_or_wait():
        labels = {"target_cluster": "partner", "reason": "OverMetadataBudget"}
        waiting = await mesh.daemon.metric("clustermesh_sync_mcs_waiting_exports", **labels)
        return len(await _imports_of(shop.api, "partner", shop.name)) + (waiting or 0) == 81

    await eventually(all_are_imported_or_wait)
    stored = [
        await shop.api.items(v, k, shop.name)
        for v, k in ((VERSION, "ServiceImport"), ("v1", "Service"))
    ]
    assert 1.5 < len(json.dumps(stored)) / 2**20 < 2.5
    assert "2 MiB" in (await problems(mesh.daemon))["OverMetadataBudget"]

    # An import that is in place follows its export in everything else.
    await shop.offer(partner, [], {"http": 81}, annotations=large)
    changed = await shop.ready(spec={"ports": [{"name": "http", "port": 81, "protocol": "TCP"}]})
    assert changed["metadata"]["labels"] == {"team": "pay"}


@pytest.mark.parametrize("version", ["1.34", "1.32"])
async def test_a_peer_cannot_use_up_the_service_range(scene, version):
    network = "10.96.0.0/26"
    flags = [f"--service-cluster-ip-range={network}", f"--emulated-version={version}"]
    plane = await scene.control_plane(flags=flags)
    await install_crd(plane, CRDS)
    await install_mcs_crds(plane)
    mesh, shop = await start_mesh(scene, plane), Shop(await scene.namespace(plane))
    usable = len(list(ip_network(network).hosts()))

    async def flood(peer, reason):
        records = [peer.export_record(shop.name, f"{peer.name}-{n}") for n in range(70)]
        await peer.put_many(records, "serviceexports")
        labels = {"reason": reason}
        await eventually(
            lambda: mesh.daemon.metric("clustermesh_sync_mcs_clusterset_ips", **labels)
        )
        assert reason in await problems(mesh.daemon)

    async def has_its_share():
        return usable / 2 < len(await shop.api.items("v1", "Service", shop.name)) < usable * 0.6

    await flood(mesh.west, "PeerShareUsed")
    # A create that met a taken address may still be waiting for its retry.
    await eventually(has_its_share)
    await stays(has_its_share)
    await shop.offer(mesh.east, [EAST])
    await shop.ready()
    await flood(mesh.east, "ServiceRangeReserved")
    for n in range(usable // 4):
        await shop.api.create(shop.named("Service", f"own-{n}", spec={"ports": [{"port": 1}]}))
