"""West's Pods are cut off once, for all of these tests, while its etcd can still be read."""

from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest

from lab.clusters.multicluster import import_slices
from lab.nodes.cluster import NAMESPACE
from lab.nodes.stream import Stream
from lab.waiting import together
from tests.manual.pages import commands
from tests.nodes import chart, verdicts
from tests.nodes.joined.shop import CART, REPLICAS, SHOP
from tests.nodes.traffic import answered_by, only_answered_by
from tests.support.debug_api import cli, table
from tests.support.steering import FAILOVER, states_in
from tests.support.waits import eventually, stays

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

TIERED = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {
        "namespace": SHOP,
        "name": "tiered",
        "annotations": {"clustermesh-sync.dev/import": "cart", FAILOVER: "west > north"},
    },
    "spec": {"ports": [{"name": "http", "port": 80}]},
}


class Streams(NamedTuple):
    plain: Stream
    tiered: Stream
    in_west: Stream


@pytest.fixture(scope="module", autouse=True)
async def streams(mesh, east, west, cart):
    """Yields once the traffic has left west, and checks at the end that it returns."""

    async def as_usual():
        await together(
            answered_by(streams.plain, *REPLICAS),
            answered_by(streams.tiered, "west"),
            answered_by(streams.in_west, *REPLICAS),
        )

    await east.api.apply(TIERED)
    await verdicts.all_reachable(mesh)
    async with AsyncExitStack() as stack:
        streams = Streams(
            await stack.enter_async_context(east.requests(CART)),
            await stack.enter_async_context(east.requests(f"tiered.{SHOP}")),
            await stack.enter_async_context(west.requests(CART)),
        )
        await as_usual()
        await mesh.cut_pods("west")
        try:
            await together(
                answered_by(streams.plain, "east", "north"),
                answered_by(streams.tiered, "north"),
                answered_by(streams.in_west, "west"),
            )
            yield streams
        finally:
            await mesh.heal("west")
        await as_usual()
    await east.api.delete(TIERED)
    await verdicts.all_reachable(mesh)


async def slice_versions(cluster):
    slices = await import_slices(cluster.api, SHOP, "cart")
    return {chart.name_of(each): each["metadata"]["resourceVersion"] for each in slices}


async def test_without_tiers_the_other_clusters_take_all_requests(streams):
    await only_answered_by(streams.plain, "east", "north")


async def test_with_tiers_the_next_tier_takes_all_requests(streams):
    await only_answered_by(streams.tiered, "north")


async def test_the_cluster_that_is_cut_off_answers_its_own_clients(streams):
    await only_answered_by(streams.in_west, "west")


async def test_its_endpoints_stay_in_the_slices_and_do_not_serve(east, west):
    (pod,) = await west.pods(SHOP, "app=cart")
    states = states_in(await import_slices(east.api, SHOP, "cart"))
    assert states.pop(pod["status"]["podIP"]) == "stopped"
    assert set(states.values()) == {"ready"}


async def test_status_explain_the_metric_and_an_event_name_the_cause(mesh, east):
    flags = (f"--kubeconfig={mesh.kubeconfig}", "--context=east")
    status, explain = (
        await cli(None, "status", *flags),
        await cli(None, "explain", f"{SHOP}/tiered", *flags),
    )
    print(status.output, explain.output)
    assert status.exit_code == 1
    assert ["west", "ready", "unreachable"] in [row[:3] for row in table(status.stdout)]
    assert "PodsUnreachable" in explain.stdout
    assert await verdicts.peers_that_are(east, "unreachable") == {"west"}
    events = await east.kubectl("events", "--all-namespaces", "--for=peer/west")
    assert events.count("PodsUnreachable") == 1


async def test_join_shows_whose_pods_cannot_be_reached_and_what_to_fix(guide):
    printed = await guide.run(f"{commands('start/join.md', 'Adding').strip()} || true")
    assert verdicts.table_of_join(printed) == {
        "east": ["-", "unreachable", "reachable"],
        "west": ["unreachable", "-", "unreachable"],
        "north": ["reachable", "unreachable", "-"],
    }
    assert "have a route to" in " ".join(printed.split())


async def test_a_link_that_flaps_moves_traffic_only_once(mesh, east, streams):
    before = await slice_versions(east)
    async with verdicts.unchanged(east):
        # It answers for 12 s in all, but never for the 10 s in a row that end the verdict.
        for _ in range(3):
            for change, seconds in ((mesh.heal, 4), (mesh.cut_pods, 2.5)):
                await change("west")
                await stays(lambda: slice_versions(east), before, seconds=seconds, period=0.5)
    await only_answered_by(streams.tiered, "north")


async def test_the_verdict_survives_a_restart_of_the_daemon(east, streams):
    # Both replicas at once, so that neither can pass on what it knows.
    both = (f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/component=sync")
    before = await slice_versions(east)
    async with verdicts.unchanged(east):
        await east.kubectl("delete", "pods", *both)
        await eventually(lambda: chart.ready_peers(east), 2)
        await only_answered_by(streams.plain, "east", "north")
    assert await verdicts.peers_that_are(east, "unreachable") == {"west"}
    assert (await verdicts.stored(east))["west"][0] == "unreachable"
    assert await slice_versions(east) == before
