"""Verdicts, declared drains, grace periods and shares, as every output of one daemon shows them."""

from types import SimpleNamespace

import dns.asyncquery
import dns.message
import pytest

from kube.errors import ApiError
from lab.host.ports import LOOPBACK
from lab.servers.daemons import Daemon, DnsServer
from tests.faults.harness.given_health import GivenHealth
from tests.support.clients import CRDS, conditions, install_crd, status_of
from tests.support.consul_agent import Agent
from tests.support.debug_api import data, step, until_verdict
from tests.support.importing import MCS, Shop, publish_exports
from tests.support.mcs_crds import install_mcs_crds
from tests.support.scene import Scene
from tests.support.steering import (
    EAST,
    FAILOVER,
    LOCAL,
    SHARE,
    WEST,
    annotate,
    becomes,
    event_about,
    in_force,
    run_locally,
    set_policy,
    states,
)
from tests.support.waits import eventually, stays

NINE_LOCAL, FIVE_IN_WEST = ([f"10.{n}.0.{h + 1}" for h in range(k)] for n, k in ((9, 9), (2, 5)))


@pytest.fixture(scope="module")
async def control_plane(tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("plane")) as scene:
        plane = await scene.control_plane()
        await install_crd(plane, CRDS)
        await install_mcs_crds(plane)
        await publish_exports(plane)
        yield plane


@pytest.fixture(scope="module")
async def started(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("health")) as scene:
        east = await scene.peer("east", exports=True)
        west = await scene.peer("west", exports=True, relay=True)
        health, agent = GivenHealth(scene.directory / "health.json"), await Agent.within(scene)
        daemon = Daemon(
            scene.directory / "daemon.log",
            config=scene.config.path,
            kubeconfig=control_plane.kubeconfig,
            flags=[MCS, "--no-leader-election", f"--consul-address={agent.address}"],
            env={"CONSUL_HTTP_TOKEN": agent.token},
        )
        server = DnsServer(scene.directory / "dns.log", kubeconfig=control_plane.kubeconfig)
        for process in (health.give_to(daemon), server):
            await scene.follow(process)
        await daemon.wait_until_ready()
        await server.wait_until_ready()
        yield SimpleNamespace(
            east=east, west=west, daemon=daemon, health=health, consul=agent, dns=server
        )
        assert not daemon.logs(level="error")


@pytest.fixture
async def mesh(started):
    yield started
    for cluster in ("local", "west"):
        started.health.set(cluster)
    await started.west.relay.heal()


async def resolve(mesh, name):
    query = dns.message.make_query(f"{name}.svc.clusterset.local.", "A")
    reply = await dns.asyncquery.tcp(query, LOOPBACK, 60, mesh.dns.port)
    return sorted(each.address for rrset in reply.answer for each in rrset)


async def of_west(namespace, name, *fields):
    clusters = (await status_of(namespace, name))["clusters"]
    return next(([c.get(each) for each in fields] for c in clusters if c["name"] == "west"), None)


async def test_every_output_leaves_a_dead_cluster_until_it_has_the_last_endpoints(mesh, namespace):
    shop, explained = Shop(namespace), f"{namespace.name}/cart"
    for peer, address in ((mesh.east, EAST), (mesh.west, WEST)):
        await peer.put(shop.name, shop.derived_name(), [address], hostnames={address: "pg-0"})
        await peer.export(shop.name, "cart", type="Headless", annotations={FAILOVER: "west > *"})

    async def all_show(expected, ready):
        await becomes(namespace, shop.derived_name(), expected)
        await eventually(lambda: resolve(mesh, f"cart.{shop.name}"), [ready])
        await eventually(lambda: mesh.consul.resolve(f"cart-{shop.name}"), [ready])

    async def condition(name):
        return conditions(await status_of(namespace, "cart"))[name]

    await all_show({EAST: "reserve", WEST: "ready"}, WEST)
    await mesh.west.relay.silence()
    mesh.health.set("west", reachable=False)
    await all_show({EAST: "ready", WEST: "stopped"}, EAST)
    assert await resolve(mesh, f"pg-0.west.cart.{shop.name}") == [WEST]
    await mesh.west.relay.heal()
    answer = await until_verdict(mesh.daemon, explained, "PodsUnreachable")
    assert "west has 1 ready but is unreachable" in step(answer, "tier 1")["detail"]
    await eventually(lambda: condition("Degraded"), ("True", "PodsUnreachable"))
    assert await condition("Available") == ("True", "EndpointsReady")

    await mesh.east.put(shop.name, shop.derived_name(), [])
    await all_show({WEST: "ready"}, WEST)
    await until_verdict(mesh.daemon, explained, "UnreachableSpared")
    await eventually(lambda: condition("Available"), ("False", "PodsUnreachable"))


async def test_a_cluster_that_drains_itself_moves_its_own_clients_of_imports(mesh, namespace):
    shop = Shop(namespace)
    await shop.run([LOCAL])
    await shop.export()
    await shop.offer(mesh.east, [EAST])
    await set_policy(shop.api, "local", mode="Drained", gracePeriod="0s")
    await in_force(shop.api, "local")
    await becomes(namespace, shop.derived_name(), {LOCAL: "ready", EAST: "ready"})
    mesh.health.set("local", drain="kernel")
    await becomes(namespace, shop.derived_name(), {LOCAL: "reserve", EAST: "ready"})
    said = step(await data(mesh.daemon, "explain", f"{shop.name}/cart"), "policy")["detail"]
    assert "drained at its own request (kernel)" in said
    await mesh.east.unexport(shop.name, "cart")
    await becomes(namespace, shop.derived_name(), {LOCAL: "ready"})


async def test_an_exported_share_applies_unless_this_cluster_has_its_own_order(mesh, namespace):
    shop, exported = Shop(namespace), {SHARE: "west=10%"}
    await shop.offer(mesh.east, [EAST], annotations=exported)
    await shop.offer(mesh.west, FIVE_IN_WEST, annotations=exported)
    fields = "shareAsked", "shareReached", "reason"
    await eventually(lambda: of_west(namespace, "cart", *fields), [10, 50, "ShareCoarse"])
    await shop.api.patch(await shop.imported(), {"metadata": {"annotations": {FAILOVER: "*"}}})
    await becomes(namespace, shop.derived_name(), dict.fromkeys([EAST, *FIVE_IN_WEST], "ready"))


async def test_shares_grace_periods_and_verdicts_outlast_a_restart_without_a_write(
    mesh, namespace, api, watcher
):
    for name in ("shared", "drained"):
        await run_locally(namespace, name, *NINE_LOCAL)
    await mesh.west.put(namespace.name, "shared", FIVE_IN_WEST)
    await mesh.east.put(namespace.name, "drained", [EAST])
    await namespace.service("shared", annotations={SHARE: " West = 10 % "})
    await namespace.service("drained")
    for wrong in ({"gracePeriod": "1 minute"}, {"share": 0}):
        with pytest.raises(ApiError, match=next(iter(wrong))):
            await set_policy(api, "east", **wrong)
    await set_policy(api, "east", mode="Drained", gracePeriod="500ms")
    await becomes(namespace, "drained", {EAST: "stopped"})
    fields = "readyEndpoints", "shareAsked", "shareReached"
    await eventually(lambda: of_west(namespace, "shared", *fields), [1, 10, 10])
    answer = await until_verdict(mesh.daemon, f"{namespace.name}/shared", "Synced")
    assert "10% asked, 10% reached" in step(answer, "share")["detail"]
    await annotate(namespace, "shared", {SHARE: "west=a tenth"})
    assert '"west=a tenth"' in (await event_about(namespace, "InvalidAnnotation"))["message"]

    async def restart_writes_nothing(verdict):
        await watcher.catch_up()
        writes = watcher.writes
        await mesh.daemon.kill()
        mesh.daemon.start()
        await mesh.daemon.wait_until_ready()
        await until_verdict(mesh.daemon, f"{namespace.name}/shared", verdict)
        await stays(lambda: watcher.writes, writes, seconds=1.5)

    await restart_writes_nothing("InvalidAnnotation")
    await annotate(namespace, "shared", {SHARE: None})
    mesh.health.set("west", reachable=False)
    await becomes(namespace, "shared", dict.fromkeys(FIVE_IN_WEST, "stopped"))
    await restart_writes_nothing("PodsUnreachable")
    assert await states(namespace, "drained") == {EAST: "stopped"}
