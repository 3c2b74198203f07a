"""What a drain, a tier or a limit must leave in place, and what a dry run says of it."""

import json

import pytest
import yaml

from tests.support.clients import status_of
from tests.support.debug_api import cli, until_verdict
from tests.support.scene import Scene
from tests.support.steering import (
    EAST,
    FAILOVER,
    POLICIES,
    WEST,
    becomes,
    in_force,
    set_policy,
    start_mesh,
    states,
)
from tests.support.waits import eventually, stays

WEST2, WEST6 = "10.2.0.2", "fd00:2::1"
HTTP, ADMIN = {"http": 8080}, {"admin": 9090}


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("sparing")) as scene:
        mesh = await start_mesh(scene, control_plane)
        yield mesh
        assert not mesh.daemon.logs(level="error")


@pytest.fixture
def steer(control_plane):
    return lambda *args: cli(None, *args, f"--kubeconfig={control_plane.kubeconfig}")


def named(result):
    return [line.split("/")[1] for line in result.stdout.splitlines() if line.startswith("  ")]


async def split_services(mesh, namespace, **annotations):
    """Only west has the port `admin` of `ports`, and the IPv6 of `families`."""
    for name, backends in (("ports", {WEST2: ADMIN}), ("families", {WEST6: HTTP})):
        await mesh.east.put(namespace.name, name, [EAST])
        await mesh.west.put(namespace.name, name, {WEST: HTTP} | backends)
    ports = [{"name": "http", "port": 80}, {"name": "admin", "port": 90}]
    await namespace.service("ports", headless=False, ports=ports, annotations=annotations)
    await namespace.service("families", families=["IPv4", "IPv6"], annotations=annotations)
    await namespace.wait_for("", [EAST, EAST, WEST, WEST, WEST2, WEST6])


async def test_a_drain_spares_the_last_endpoints_of_a_port_or_family_and_a_block_does_not(
    mesh, namespace, steer
):
    await split_services(mesh, namespace)
    dry, drained = await steer("drain", "west", "--dry-run"), await steer("drain", "west")
    assert await states(namespace, "ports") == {EAST: "ready", WEST: "reserve", WEST2: "ready"}
    assert await states(namespace, "families") == {EAST: "ready", WEST: "reserve", WEST6: "ready"}
    assert named(dry) == named(drained) == ["families", "ports"]
    told = await cli(mesh.daemon, "explain", f"{namespace.name}/ports")
    assert "last ready endpoints for port admin/TCP over IPv4" in told.stdout

    dry = await steer("block", "west", "--dry-run")
    assert "2 Services would have no endpoint for a port or an IP family" in dry.stdout
    await steer("block", "west")
    assert await namespace.addresses() == [EAST, EAST]


async def test_a_later_tier_serves_the_port_or_family_that_earlier_ones_lack(mesh, namespace):
    await split_services(mesh, namespace, **{FAILOVER: "east > west"})
    await becomes(namespace, "ports", {EAST: "ready", WEST: "reserve", WEST2: "ready"})
    await becomes(namespace, "families", {EAST: "ready", WEST: "reserve", WEST6: "ready"})
    told = await cli(mesh.daemon, "explain", f"{namespace.name}/ports")
    assert "west: in use; needed for port admin/TCP over IPv4" in told.stdout


@pytest.fixture
async def db(mesh, namespace):
    await mesh.east.put(namespace.name, "db", [EAST])
    await mesh.west.put(namespace.name, "db", [WEST])
    await namespace.service("db")
    await becomes(namespace, "db", {EAST: "ready", WEST: "ready"})


async def test_a_dry_run_agrees_with_the_command_beside_a_drained_peer(db, namespace, steer):
    await steer("drain", "west")
    dry = await steer("block", "east", "--dry-run")
    await steer("block", "east")
    await becomes(namespace, "db", {WEST: "ready"})
    assert named(dry) == []


async def test_a_dry_run_agrees_with_the_command_beside_a_stale_peer(mesh, db, namespace, steer):
    async def peers():
        return [each["state"] for each in (await status_of(namespace, "db"))["clusters"]]

    await mesh.west.relay.cut()
    try:
        await eventually(peers, ["ready", "stale"])
        dry, drained = await steer("drain", "east", "--dry-run"), await steer("drain", "east")
        assert named(dry) == named(drained) == ["db"]
    finally:
        await mesh.west.relay.heal()


@pytest.mark.parametrize("command", ["drain", "block"])
async def test_a_cluster_gets_no_policy_for_itself(mesh, steer, api, command):
    ran = await steer(command, "local")
    assert (ran.exit_code, "this is local itself" in ran.stdout) == (0, True)
    assert (await api.request("GET", POLICIES))["items"] == []


async def test_a_stray_policy_for_itself_stops_no_command_and_is_deleted(mesh, steer, api):
    await set_policy(api, "local", mode="Blocked")
    await in_force(api, "local")
    assert (await steer("undrain", "local")).exit_code == 0
    assert (await api.request("GET", POLICIES))["items"] == []


async def test_a_cluster_keeps_the_policy_for_itself_that_a_shared_list_gave_it(mesh, steer, api):
    before = await set_policy(api, "local", maxEndpoints=5, reason="from Git")
    assert (await steer("drain", "local")).exit_code == 0
    assert (await api.request("GET", f"{POLICIES}/local"))["spec"] == before["spec"]


async def test_the_peers_own_context_need_not_answer(db, namespace, scene, control_plane, tmp_path):
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    (cluster,), (context,) = config["clusters"], config["contexts"]
    relay = await scene.relay(int(control_plane.server.rpartition(":")[2]))
    await relay.cut()
    down = cluster["cluster"] | {"server": f"https://127.0.0.1:{relay.port}"}
    config["clusters"].append({"name": "down", "cluster": down})
    config["contexts"] += [
        {"name": "west", "context": context["context"] | {"cluster": "down"}},
        {"name": "east", "context": context["context"]},
    ]
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    flags = f"--kubeconfig={path}", "--context=west", f"--context={context['name']}"
    assert (await cli(None, "block", "west", *flags)).exit_code == 0
    assert await namespace.addresses() == [EAST]

    # This context only has the peer's name: its cluster imports from that peer.
    assert (await cli(None, "block", "east", flags[0], "--context=east")).exit_code == 0
    assert await namespace.addresses() == []


@pytest.mark.parametrize("gap", ["an empty record", "no record"])
async def test_at_the_limit_a_replaced_pod_gets_its_place_back(mesh, namespace, api, gap):
    old, new, batch = "10.1.1.1", "10.1.1.2", "10.1.2.1"
    await set_policy(api, "east", maxEndpoints=1)
    await in_force(api, "east")
    await mesh.east.put(namespace.name, "db", [old])
    service = await namespace.service("db")
    await namespace.wait_for("db", [old])
    await mesh.east.put(namespace.name, "batch", [batch])
    await namespace.service("batch")
    await until_verdict(mesh.daemon, f"{namespace.name}/batch", "OverMaxEndpoints")

    async def lose_the_pod():
        if gap == "no record":
            await mesh.east.delete(namespace.name, "db")
        else:
            await mesh.east.put(namespace.name, "db", [])
        await namespace.wait_for("db", [])

    await lose_the_pod()
    await stays(namespace.addresses, [], seconds=0.5)
    await mesh.east.put(namespace.name, "db", [new])
    await namespace.wait_for("", [new])

    await lose_the_pod()
    await api.delete(service)
    await namespace.wait_for("", [batch], timeout=20)
