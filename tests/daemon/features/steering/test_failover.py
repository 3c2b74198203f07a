"""Failover tiers and qualified hostnames. One daemon serves all."""

import pytest

from lab.clients.objects import SYNC_SLICES
from tests.support.admission import refusing
from tests.support.clients import conditions, status_of
from tests.support.debug_api import cli, until_exit, until_verdict
from tests.support.scene import Scene
from tests.support.steering import (
    EAST,
    FAILOVER,
    LOCAL,
    MIN_READY,
    QUALIFY,
    WEST,
    annotate,
    becomes,
    event_about,
    ready_history,
    run_locally,
    set_policy,
    start_mesh,
    states,
)
from tests.support.waits import eventually, stays


@pytest.fixture(scope="module")
async def mesh(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("failover")) as scene:
        mesh = await start_mesh(scene, control_plane, "--affinity-as-failover")
        yield mesh
        assert not mesh.daemon.logs(level="error")


@pytest.fixture
async def db(mesh, namespace):
    """Gives a function that makes the Service `db`, which has one backend in each peer."""
    await mesh.east.put(namespace.name, "db", [EAST])
    await mesh.west.put(namespace.name, "db", [WEST])
    await eventually(
        lambda: mesh.daemon.metric("clustermesh_sync_remote_cluster_readiness_status"), 2
    )
    return lambda annotations, **spec: namespace.service("db", annotations=annotations, **spec)


async def test_failing_over_is_immediate_and_failing_back_waits(mesh, db, namespace, watcher):
    daemon, name = mesh.daemon, f"{namespace.name}/db"
    await run_locally(namespace, "db", LOCAL)
    await db({FAILOVER: "local > west > *"})
    await becomes(namespace, "db", {EAST: "reserve", WEST: "reserve"})
    assert not any(ready_history(watcher, "db"))

    async def reasons():  # The first status may be older than the slices.
        status = await status_of(namespace, "db")
        return conditions(status)["Ready"], [each["reason"] for each in status["clusters"]]

    await eventually(reasons, (("True", "EndpointsInReserve"), ["InReserve", "InReserve"]))
    before = [await daemon.metric(f"clustermesh_sync_fail{way}s_total") for way in ("over", "back")]

    await run_locally(namespace, "db")
    await becomes(namespace, "db", {EAST: "reserve", WEST: "ready"})
    event = await event_about(namespace, "FailedOver")
    assert (event["type"], "tier 2 (west)" in event["message"]) == ("Warning", True)
    assert await daemon.metric("clustermesh_sync_failover_tier", namespace=namespace.name) == 2
    told = (await until_exit(daemon, 0, "explain", name)).stdout
    assert "local: in use; preferred (local has 0 ready)" in told
    assert "west: in use; needed, as earlier tiers have 0 ready (west has 1 ready)" in told
    assert "*: not in use; not needed, as earlier tiers have 1 ready (east has 1 ready)" in told

    await watcher.catch_up()
    writes = watcher.writes
    for addresses in ([LOCAL], [], [LOCAL]):  # a flapping Pod
        await run_locally(namespace, "db", *addresses)
        await stays(lambda: watcher.writes, writes, seconds=0.5)
    await becomes(namespace, "db", {EAST: "reserve", WEST: "reserve"})
    assert (await event_about(namespace, "FailedBack"))["type"] == "Normal"
    after = [await daemon.metric(f"clustermesh_sync_fail{way}s_total") for way in ("over", "back")]
    assert after == [count + 1 for count in before]
    assert (await cli(daemon, "diff", name)).exit_code == 0


async def test_tiers_come_into_use_until_the_minimum_is_ready(mesh, db, namespace):
    await run_locally(namespace, "db", LOCAL)
    await db({FAILOVER: "local > west > east", MIN_READY: "2"})
    await becomes(namespace, "db", {WEST: "ready", EAST: "reserve"})
    await mesh.west.put(namespace.name, "db", [])
    await becomes(namespace, "db", {EAST: "ready"})


async def test_a_cluster_in_no_tier_is_not_imported(mesh, db, namespace):
    await db({})
    await becomes(namespace, "db", {EAST: "ready", WEST: "ready"})
    await annotate(namespace, "db", {FAILOVER: "local > west"})
    await becomes(namespace, "db", {WEST: "ready"})
    told = await until_exit(mesh.daemon, 0, "explain", f"{namespace.name}/db")
    assert 'it is in no tier of "local > west": 1 backend left out' in told.stdout


async def test_the_next_tier_joins_a_stale_peer(mesh, db, namespace):
    await db({FAILOVER: "west > east"})
    await becomes(namespace, "db", {WEST: "ready", EAST: "reserve"})
    await mesh.west.relay.cut()
    try:
        await becomes(namespace, "db", {WEST: "ready", EAST: "ready"})

        async def verdicts():
            found = conditions(await status_of(namespace, "db"))
            return found["Ready"], found["Available"]

        await eventually(verdicts, (("False", "Unreachable"), ("True", "EndpointsReady")))
    finally:
        await mesh.west.relay.heal()


async def test_endpoints_that_lack_the_services_ports_do_not_count(mesh, db, namespace):
    await mesh.west.put(namespace.name, "db", [WEST], ports={"other": 9})
    await db({FAILOVER: "west > east"}, headless=False)
    await becomes(namespace, "db", {WEST: "ready", EAST: "ready"})


async def test_a_cluster_stays_in_use_until_its_replacement_is_in_the_slices(
    mesh, db, namespace, api, watcher
):
    await db({FAILOVER: "west > east"})
    await becomes(namespace, "db", {WEST: "ready", EAST: "reserve"})
    (of_east,) = await namespace.slices("db", "east")
    others, writes = "!object.metadata.name.contains('east')", ["CREATE", "UPDATE"]
    async with refusing(api, "PATCH", of_east, operations=writes, unless=others):
        await set_policy(api, "west", mode="Drained")
        await until_verdict(mesh.daemon, f"{namespace.name}/db", "WriteFailed")
        assert await states(namespace, "db") == {WEST: "ready", EAST: "reserve"}

    await becomes(namespace, "db", {WEST: "reserve", EAST: "ready"})
    await watcher.catch_up()
    assert ready_history(watcher, "db")[-3:] == [{WEST}, {WEST, EAST}, {EAST}]


async def test_a_value_that_cannot_be_read_changes_nothing_and_is_quoted(
    mesh, db, namespace, watcher
):
    await db({FAILOVER: "west > east"})
    await becomes(namespace, "db", {WEST: "ready", EAST: "reserve"})
    await watcher.catch_up()
    writes = watcher.writes
    await annotate(namespace, "db", {FAILOVER: "west -> east"})
    assert '"west -> east"' in (await event_about(namespace, "InvalidAnnotation"))["message"]
    await until_verdict(mesh.daemon, f"{namespace.name}/db", "InvalidAnnotation")
    assert watcher.writes == writes

    await annotate(namespace, "db", {FAILOVER: "wset > *", f"{QUALIFY}s": "true"})
    assert "names wset" in (await event_about(namespace, "UnknownCluster"))["message"]
    assert f"mean {QUALIFY}?" in (await event_about(namespace, "UnknownAnnotation"))["message"]


async def test_ciliums_affinity_is_an_order_under_the_flag(db, namespace):
    await run_locally(namespace, "db", LOCAL)
    await db({"service.cilium.io/affinity": "local"})
    await becomes(namespace, "db", {WEST: "reserve", EAST: "reserve"})


async def test_qualified_hostnames_end_a_clash(mesh, namespace):
    await mesh.east.put(namespace.name, "pg", [EAST], hostnames={EAST: "pg-0"})
    await mesh.west.put(namespace.name, "pg", [WEST], hostnames={WEST: "pg-1"})
    await run_locally(namespace, "pg", LOCAL, hostname="pg-0")
    await namespace.service("pg")

    async def degraded():
        return conditions(await status_of(namespace, "pg"))["Degraded"]

    async def hostnames():
        return [each["endpoints"][0]["hostname"] for each in await namespace.slices("pg")]

    await eventually(degraded, ("True", "HostnameClash"))
    assert (
        "pg-0 to Pods of east, local" in (await event_about(namespace, "HostnameClash"))["message"]
    )
    await annotate(namespace, "pg", {QUALIFY: "true"})
    await eventually(hostnames, ["pg-0-east", "pg-1-west"])
    await eventually(degraded, ("False", "NothingDropped"))


@pytest.mark.parametrize("annotations", [{}, {SYNC_SLICES: None}], ids=["syncs", "does not sync"])
async def test_explain_passes_a_service_that_only_provides(mesh, namespace, annotations):
    await namespace.service("db", headless=False, annotations=annotations)
    await until_exit(mesh.daemon, 1, "explain", f"{namespace.name}/db")
    await run_locally(namespace, "db", LOCAL)
    told = await until_exit(mesh.daemon, 0, "explain", f"{namespace.name}/db")
    assert "OnlyProvides: this cluster shares 1 endpoint" in told.stdout
