"""`status`, `services` and `explain` across real clusters. Each test undoes its fault."""

import json

import grpc
import pytest

from daemon.debug.target import Target
from daemon.debug.v1 import debug_pb2 as pb
from daemon.debug.v1.debug_pb2_grpc import DebugServiceStub
from daemon.fleet.follow import Follower
from daemon.fleet.model import Presence, ServiceKey
from daemon.imports.rules import FAILOVER, SHARE
from lab.host.ports import LOOPBACK, free_port
from lab.waiting import background
from tests.support.debug_api import cli, table
from tests.support.exporting import endpoint_slice
from tests.support.steering import set_policy
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

CART = ["shop", "cart", "import"]
EAST, WEST = ["10.1.0.1"], ["10.2.0.1", "10.2.0.2"]


async def shows(fleet, *cells):
    """Waits until the row of shop/cart has these words."""
    __tracebackhide__ = True

    async def row():
        return table((await fleet.ask("services")).stdout)[1:2]

    await eventually(row, [[*CART, *" ".join(cells).split()]], timeout=30)


async def top_problem(fleet, reason, cluster, seen_by=None):
    __tracebackhide__ = True

    async def probe():
        result = await fleet.ask("status", "-o", "json")
        problems = json.loads(result.stdout)["problems"]
        assert [(each["reason"], each["cluster"]) for each in problems] == [(reason, cluster)]
        # Each daemon learns of a fault in its own time.
        assert seen_by in (None, problems[0]["seenBy"])
        return problems[0] | {"exit": result.exit_code}

    return await eventually(probe)


@pytest.fixture(autouse=True)
async def cart(fleet):
    """Both clusters export shop/cart. East's export is the older, or wins the tie by its name."""
    for member, addresses in ((fleet.east, EAST), (fleet.west, WEST)):
        await member.shop.run(addresses)
        await member.shop.export()
    await shows(fleet, "3", "3")
    await fleet.until(0, "status")


async def test_a_healthy_fleet_is_ok_and_a_context_without_a_daemon_is_skipped(fleet):
    result = await fleet.ask("status")
    assert table(result.stdout)[1:3] == [
        ["kind-east", "east", "ok", "-", "ready"],
        ["kind-west", "west", "ok", "ready", "-"],
    ]
    assert "Skipped 1 context without our daemon: other" in result.stderr
    result = await fleet.ask("services", "--problems")
    assert (result.exit_code, result.stdout) == (0, "")
    result = await fleet.ask("explain", "shop/cart")
    assert result.exit_code == 0
    assert "nothing is wrong from east and west to east and west" in result.stdout.splitlines()[0]
    assert (await fleet.ask("explain", "shop/typo")).exit_code == 1
    assert (await fleet.ask("services", "shop/typo")).exit_code == 1

    async def round_trips():
        data = json.loads((await fleet.ask("status", "-ojson")).stdout)
        assert {each["what"] for each in data["expiries"]} == {"the CA of east", "the CA of west"}
        return [bool(link["etcdRoundTripSeconds"]) for link in data["links"]]

    await eventually(round_trips, [True, True])


async def test_a_cluster_without_a_context_is_shown_from_its_member_record(fleet):
    addresses = f"--debug-address={fleet.east.leader.debug_address}, {LOOPBACK}:{free_port()}"

    async def last_row():
        return table((await cli(None, "status", addresses)).stdout)[3]

    await eventually(last_row, ["-", "west", "not", "asked", "ready", "-"])


async def test_a_port_conflict_names_the_cluster_that_lost(fleet):
    await fleet.west.shop.run(WEST, {"http": 81})
    problem = await top_problem(fleet, "PortConflict", "west", seen_by=["east", "west"])
    assert problem["exit"] == 1
    result = await fleet.until(1, "services", "--problems")
    assert "conflict" in result.stdout.splitlines()[1]
    assert (await fleet.ask("explain", "shop/cart")).stdout.startswith("PortConflict: shop/cart")


async def test_a_wrong_target_port_is_named(fleet):
    slice_ = endpoint_slice("shop", "cart", "cart-a", WEST)
    await fleet.west.api.apply(slice_ | {"ports": []})  # the Pods have no port of that name
    assert "targetPort" in (await top_problem(fleet, "PortMismatch", "west"))["detail"]
    assert (await fleet.ask("services", "--problems")).exit_code == 1
    await fleet.west.api.apply(slice_ | {"ports": [{"name": "http", "port": 8081}]})
    problem = await top_problem(fleet, "TargetPortDiffers", "")
    assert "is 8080 in east, but 8081 in west" in problem["detail"]
    result = await fleet.until(0, "explain", "shop/cart")  # A slice may still be pending.
    assert result.stdout.split(":")[0] == "TargetPortDiffers"


async def test_a_service_goes_down_to_its_last_cluster_and_then_has_no_endpoint(fleet):
    await fleet.west.shop.run([])
    await shows(fleet, "1 last cluster", "1 last cluster", "LastCluster (west)")
    assert (await top_problem(fleet, "LastCluster", "west"))["exit"] == 0
    alone = f"--kubeconfig={fleet.kubeconfig}", "--context=kind-east"
    result = await cli(None, "services", "--problems", *alone)
    assert result.exit_code == 1
    assert "explain shop/cart --kind import --kubeconfig" in result.stdout
    await fleet.east.shop.run([])
    await shows(fleet, "0 no endpoint", "0 no endpoint", "NoEndpoints (east)")
    assert (await top_problem(fleet, "NoEndpoints", "east"))["exit"] == 1
    waited = await fleet.ask("status", "--wait")  # it may have been scaled to zero on purpose
    assert (waited.exit_code, "NoEndpoints" in waited.stdout) == (0, True)


async def test_a_failover_and_a_share_are_marked(fleet):
    shop = fleet.east.shop
    tiered = await shop.alias("tiered", annotations={FAILOVER: "west > east"})
    shared = await shop.alias("shared", annotations={SHARE: "west=10%"})

    async def aliases():
        return [" ".join(row) for row in table((await fleet.ask("services")).stdout)[2:4]]

    try:
        await eventually(aliases, ["shop shared alias 2 limited -", "shop tiered alias 2 -"])
        await fleet.west.shop.run([])

        async def last():
            return (await aliases())[1]

        await eventually(last, "shop tiered alias 1 failed over, last cluster - FailedOver (west)")
    finally:
        await shop.api.delete(tiered)
        await shop.api.delete(shared)


async def test_a_forgotten_drain_is_the_top_problem_but_no_failure(fleet):
    policy = await set_policy(fleet.east.api, "west", mode="Drained", reason="kernel upgrade")
    try:
        await shows(fleet, "1 drained", "3")
        problem = await top_problem(fleet, "Drained", "west")
    finally:
        await fleet.east.api.delete(policy)
    assert (problem["exit"], problem["detail"]) == (0, "west is drained in east (kernel upgrade)")
    assert problem["fix"].endswith("--context kind-east")


async def test_a_one_way_peering_is_not_ok(fleet):
    await fleet.west.api.delete(peer := await fleet.east.as_peer())
    try:
        assert (await top_problem(fleet, "OneWayPeering", "west"))["exit"] == 1
    finally:
        await fleet.west.api.apply(peer)


async def test_a_daemon_of_an_older_release_is_a_row_that_says_so(fleet, scene):
    """The older daemon is east's, behind a server that passes on only the released call."""
    channel = grpc.aio.insecure_channel(fleet.east.leader.debug_address)
    stub = DebugServiceStub(await scene.enter_async_context(channel))

    async def list_clusters(request, _):
        return (await stub.ListClusters(pb.ListClustersRequest())).SerializeToString()

    server = grpc.aio.server()
    calls = {"ListClusters": grpc.unary_unary_rpc_method_handler(list_clusters)}
    name = pb.DESCRIPTOR.services_by_name["DebugService"].full_name
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, calls)])
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    await server.start()
    scene.push_async_callback(server.stop, None)
    both = f"--debug-address={LOOPBACK}:{port},{fleet.west.leader.debug_address}"
    result = await cli(None, "status", both)
    assert (result.exit_code, table(result.stdout)[1][1:4]) == (0, ["east", "ok,older", "release"])
    result = await cli(None, "services", both)
    assert (result.exit_code, table(result.stdout)[1]) == (2, [*CART, "?", "3"])
    assert "is an older release" in result.stderr


async def test_a_follower_sees_changes_and_a_dead_daemon_and_finds_the_next_leader(fleet):
    follower = Follower(
        [
            Target(
                address=f"{LOOPBACK}:1",
                kubeconfig=str(fleet.kubeconfig),
                context=context,
                lease_name="clustermesh-sync",
                timeout=10,
            )
            for context in ("kind-east", "kind-west")
        ]
    )

    def cells():
        return [cell.ready for row in follower.snapshot().services for cell in row.cells.values()]

    async with background(follower.run()):
        await eventually(lambda: follower.snapshot().listed and cells(), [3, 3])
        await fleet.east.shop.run([*EAST, "10.1.0.2"])
        await eventually(cells, [4, 4])
        assert follower.snapshot().changes[0].text == "shop/cart (import) has 4 ready (was 3)"
        assert (await follower.explain(ServiceKey(*CART))).verdict.reason == "Synced"

        await fleet.west.leader.stop()
        problem = await top_problem(fleet, "DaemonDown", "west")
        assert (problem["exit"], "--context kind-west get pods" in problem["fix"]) == (2, True)
        west = follower.snapshot().clusters[1]
        assert (west.name, west.presence, cells()) == ("west", Presence.NO_ANSWER, [4, 4])
        await fleet.east.shop.run(EAST)
        fleet.west.leader.start()
        await eventually(cells, [3, 3])
        assert any("the leader is" in each.text for each in follower.snapshot().changes)


async def test_a_dead_exporter_is_one_problem(fleet):
    """It is the last, so that nothing waits for the exporter to return."""
    await fleet.west.exporters[0].kill()
    problem = await top_problem(fleet, "ExporterDown", "west")
    assert (problem["exit"], problem["seenBy"]) == (1, ["east"])
    assert problem["fix"].splitlines()[1].count("--context kind-west") == 1
