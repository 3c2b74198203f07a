"""A drain that a cluster declares for itself: the command, and how an importer keeps to it."""

import msgspec
import pytest
import yaml

from clustermesh.formats.member import Drain, member_key
from daemon.admin.mesh.drain import answer_of
from daemon.local.mesh.peer import Identity, Peer
from lab.clients import objects
from lab.servers.kubeconfig import merge_kubeconfigs
from tests.support.clients import CRDS, install_crd
from tests.support.debug_api import cli, data
from tests.support.exporting import TAKES_PART, endpoint_slice
from tests.support.mesh.joined import Member
from tests.support.steering import becomes, run_locally, states
from tests.support.waits import eventually

WEST = "10.2.0.1"


async def reasons_of_events(api, peer):
    found = await api.items("v1", "Event", "default")
    uid = peer["metadata"]["uid"]
    return [each["reason"] for each in found if each["involvedObject"].get("uid") == uid]


async def test_only_a_member_record_ends_a_drain(home):
    shop, west = home.namespace, await home.remote("west", 2)
    await west.put(shop.name, "db", [WEST])
    await west.put_member(drain=Drain("f%C3%BCr %1B[2J"), drain_id="1")
    await shop.service("db")
    await run_locally(shop, "db", "10.9.0.1")
    peer = await home.apply(west)
    daemon = await home.daemon()

    async def drain():
        return (await home.status("west")).get("drain")

    followed = {"drained": True, "reason": "für \\x1b[2J", "id": "1", "applied": True}
    await becomes(shop, "db", {WEST: "reserve"})
    await eventually(drain, followed)
    await eventually(lambda: reasons_of_events(home.api, peer), ["Drained"])

    # After a restart, west's records come back without its member record.
    await daemon.kill()
    await west.etcd.admin.delete(member_key("west"))
    await west.put(shop.name, "db", [WEST, "10.2.0.2"])
    daemon = await home.daemon()
    await becomes(shop, "db", {WEST: "reserve", "10.2.0.2": "reserve"})
    await home.until("west", "Mutual", "Unknown", "NoMemberRecord")
    assert (await data(daemon, "status"))["clusters"][0]["mode"] == "Drained"
    assert await drain() == followed

    await west.put_member(drain_id="2")
    await eventually(drain, {"id": "2", "applied": True})
    assert set((await states(shop, "db")).values()) == {"ready"}
    await eventually(lambda: reasons_of_events(home.api, peer), ["Drained", "Undrained"])


async def test_an_older_crd_is_reported_and_keeps_no_drain_from_working(home):
    crd = yaml.safe_load((CRDS / "peer.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for field in "pods", "drain", "seen":
        del schema["properties"]["status"]["properties"][field]
    home.scene.push_async_callback(install_crd, home.plane, CRDS)
    await home.api.apply(crd)
    shop, west = home.namespace, await home.remote("west", 2)
    await west.put(shop.name, "db", [WEST])
    await west.put_member(drain=Drain(), drain_id="1")
    await shop.service("db")
    await run_locally(shop, "db", "10.9.0.1")
    peer = await home.apply(west)
    daemon = await home.daemon()

    async def is_reported():
        return "the Peer CRD is older" in (await cli(daemon, "status")).stdout

    await becomes(shop, "db", {WEST: "reserve"})
    await eventually(is_reported)
    await install_crd(home.plane, CRDS)
    await eventually(is_reported, False)
    assert (await home.status("west"))["drain"]["applied"]
    await eventually(lambda: reasons_of_events(home.api, peer), ["Drained"])


@pytest.mark.parametrize(
    ("status", "obstacle"),
    [
        ({}, "the CRDs or the chart in west need an upgrade"),
        ({"pods": "reachable", "seen": {}}, "the CRDs or the chart in east need an upgrade"),
        ({"pods": "reachable", "seen": {"pods": "not probed"}}, ""),
    ],
)
def test_the_cluster_whose_older_crd_drops_an_answer_is_named(status, obstacle):
    kind = {"apiVersion": "", "kind": "", "metadata": {"name": "east"}}
    east = msgspec.convert(kind | {"status": {"state": "ready", **status}}, Peer)
    identity = msgspec.convert(kind | {"data": {"name": "west"}}, Identity)
    assert answer_of(east, identity).obstacle == obstacle


async def test_one_command_drains_a_cluster_in_its_peers(scene, control_plane, tmp_path):
    other = await scene.control_plane()
    await install_crd(other, CRDS)
    west = await Member.start(scene, other, "west", 2)
    east = await Member.start(scene, control_plane, "east", 1)
    shop = await scene.namespace(control_plane)
    await other.api.apply(objects.namespace(shop.name, annotations={TAKES_PART: "true"}))
    for name in ("db", "ledger"):
        await shop.service(name)
        await other.api.apply(objects.global_service(shop.name, name))
        await other.api.apply(endpoint_slice(shop.name, name, name, [WEST]))
    await run_locally(shop, "db", "10.9.0.1")
    for member in (west, east):
        await member.add_peer(west)
        await member.add_peer(east)
    in_west, in_east = await west.daemon(), await east.daemon()
    await becomes(shop, "db", {WEST: "ready"})
    await becomes(shop, "ledger", {WEST: "ready"})
    files = {"east": control_plane.kubeconfig, "west": other.kubeconfig}
    flags = [f"--kubeconfig={merge_kubeconfigs(tmp_path / 'kubeconfig', files)}"]
    flags.append(f"--namespace={west.namespace.name}")

    async def run(command, *more, context="west", status=0):
        ran = await cli(None, command, "west", f"--context={context}", *flags, *more)
        assert ran.exit_code == status, ran.output
        return ran.output

    assert "west has not drained itself" in await run("undrain")
    assert "each importer's own decision" in await run("block")
    assert "This was a dry run" in await run("drain", "--dry-run")
    assert (await data(in_west, "status"))["replica"].get("declaredDrain") is None

    said = await run("drain", "--reason=Wartung für\r\n 5%")
    assert await states(shop, "db") == {WEST: "reserve"}
    assert f"spared 1 Service with no other ready endpoint:\n  {shop.name}/ledger\n" in said
    assert "west has drained west." in said
    assert (
        "this cluster has drained itself (Wartung für 5%)" in (await cli(in_west, "status")).stdout
    )
    assert "it has drained itself (Wartung für 5%)" in (await cli(in_east, "status")).stdout
    assert "stays drained until" in await run("undrain", context="east")

    assert "east no longer follows" in await run("undrain")
    assert await states(shop, "db") == {WEST: "ready"}

    # East's record still has its answer to the first of these drains.
    await run("drain")
    await in_east.kill()
    assert "east has not confirmed it" in await run("drain", "--timeout=2s", status=1)
