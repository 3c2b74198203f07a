"""Failover and drains, seen by real requests from a Pod in east."""

from contextlib import AsyncExitStack

import pytest

from lab.clients.slices import mesh_slices
from lab.nodes import workloads
from lab.nodes.cluster import NAMESPACE
from lab.waiting import together
from tests.nodes import chart
from tests.nodes.traffic import answered_by
from tests.support.clients import command
from tests.support.steering import FAILOVER, states_in
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]

SHOP = "steered"
DAEMON = f"deployment/{chart.DEPLOYMENTS['sync']}"


@pytest.fixture(scope="module")
async def streams(mesh, east):
    """Requests to `web` and to the headless `db`, which have one Pod in each cluster."""
    ports = {"web": 80, "db": workloads.PORT}
    everywhere = dict.fromkeys(mesh.clusters, 1)
    await together(*(mesh.deploy(SHOP, name, everywhere, headless=name == "db") for name in ports))
    async with AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(east.requests(f"{name}.{SHOP}", port))
            for name, port in ports.items()
        }
    for cluster in mesh.clusters.values():
        await cluster.kubectl("delete", "namespace", SHOP, "--wait=false")


async def test_a_drain_and_an_undrain_fail_no_request(mesh, east, streams):
    async def steer(verb):
        ran = await command(verb, "west", f"--kubeconfig={mesh.kubeconfig}", "--context=east")
        assert ran.status == 0, ran.err

    await together(*(answered_by(stream, "east", "west") for stream in streams.values()))
    for stream in streams.values():
        stream.replies.clear()
    try:
        await steer("drain")
        await together(*(answered_by(stream, "east") for stream in streams.values()))
    finally:
        await steer("undrain")
    await together(*(answered_by(stream, "east", "west") for stream in streams.values()))
    assert [stream.failures for stream in streams.values()] == [[], []]


async def test_traffic_stays_local_and_fails_over_also_while_the_daemon_is_stopped(east, streams):
    web, db = streams["web"], streams["db"]

    async def imported():
        return list(states_in(await mesh_slices(east.api, SHOP, "web")).values())

    await east.kubectl(
        "annotate", f"--namespace={SHOP}", "services", "--all", f"{FAILOVER}=local > *"
    )
    await together(answered_by(web, "east"), answered_by(db, "east"))
    for stream in (web, db):
        stream.replies.clear()
    await together(web.more(50), db.more(50))
    assert set(web.counts) == set(db.counts) == {"east"}

    await together(*(east.scale(SHOP, each, 0) for each in ("deployment/web-east", "sts/db-east")))
    await eventually(lambda: east.pods(SHOP), [])
    await together(answered_by(web, "west"), answered_by(db, "west"))
    await east.scale(SHOP, "deployment/web-east", 1)
    await eventually(imported, ["reserve"])
    await answered_by(web, "east")
    assert web.failures == []

    await east.scale(NAMESPACE, DAEMON, 0)
    try:
        await eventually(lambda: east.pods(NAMESPACE, "app.kubernetes.io/component=sync"), [])
        await east.scale(SHOP, "deployment/web-east", 0)
        await eventually(lambda: east.pods(SHOP), [])
        await answered_by(web, "west")
        assert await imported() == ["reserve"]
    finally:
        await east.scale(NAMESPACE, DAEMON, 2)
    await eventually(imported, ["ready"])
