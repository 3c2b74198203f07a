"""West has a long backlog, and then east changes one thing. Order is read from revisions."""

import asyncio

from lab.clients.slices import SLICES
from tests.support.clients import install_crd, status_objects, status_of
from tests.support.consul_agent import Agent
from tests.support.importing import MCS, VERSION, Shop, ports_of
from tests.support.mcs_crds import install_mcs_crds
from tests.support.waits import eventually


def revision(obj):
    return int(obj["metadata"]["resourceVersion"])


def written_before(obj, others):
    return sum(revision(each) < revision(obj) for each in others)


async def test_a_change_of_port_goes_ahead_of_another_peers_new_exports(scene):
    plane = await scene.control_plane()
    await install_mcs_crds(plane)
    shop = Shop(await scene.namespace(plane))
    east, west = [await scene.peer(name, exports=True) for name in ("east", "west")]
    await shop.offer(east, ["10.1.0.1"])
    await scene.daemon(MCS, "--k8s-client-qps=40", kubeconfig=plane.kubeconfig)
    await shop.ready()

    flood = [west.export_record(shop.name, f"new-{n}", type="Headless") for n in range(800)]
    await west.put_many(flood, "serviceexports")

    async def imports():
        return await plane.api.items(VERSION, "ServiceImport", shop.name)

    async def has_begun():
        return len(await imports()) > 5

    await eventually(has_begun)
    await east.export(shop.name, "cart", {"http": 81})
    done = len(await imports())

    async def overtaken_by():
        cart = await shop.imported()
        assert ports_of(cart) == {"http": 81}
        return written_before(cart, await imports())

    assert await eventually(overtaken_by, timeout=20) < done + 60


async def test_slices_consul_and_status_serve_one_peer_during_anothers_backlog(scene):
    plane, agent = await scene.control_plane(), await Agent.within(scene)
    await install_crd(plane)
    namespace = await scene.namespace(plane)
    east, west = await scene.peer("east"), await scene.peer("west")
    names = [f"new-{number}" for number in range(100)]
    await asyncio.gather(*map(namespace.service, [*names, "db"]))
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await scene.daemon(
        f"--consul-address={agent.address}",
        "--k8s-client-qps=40",
        "--clustermesh-endpoint-updates-batch-period=0s",
        kubeconfig=plane.kubeconfig,
        env={"CONSUL_HTTP_TOKEN": agent.token},
    )
    await eventually(lambda: agent.addresses(f"db-{namespace.name}"), ["10.1.0.1"])

    agent.process.freeze()  # or Consul would have no backlog
    try:
        await west.put_many(west.record(namespace.name, name, ["10.2.0.1"]) for name in names)
        await eventually(lambda: namespace.slices(cluster="west"))
        await east.put(namespace.name, "db", ["10.1.0.2", "10.1.0.3"])
        await namespace.wait_for("db", ["10.1.0.2", "10.1.0.3"])
    finally:
        agent.process.thaw()
    (db,) = await namespace.slices("db")
    assert written_before(db, await plane.api.items(*SLICES, namespace.name)) < 70

    await eventually(lambda: agent.addresses(f"db-{namespace.name}"), ["10.1.0.2", "10.1.0.3"])
    (first, _) = await agent.instances(f"db-{namespace.name}")
    others = [each for name in names for each in await agent.instances(f"{name}-{namespace.name}")]
    index = first["Service"]["CreateIndex"]
    assert sum(each["Service"]["CreateIndex"] < index for each in others) < 50

    async def counted():
        return (await status_of(namespace, "db"))["totalEndpoints"]

    await eventually(counted, 2)
    statuses = await status_objects(namespace)
    filled = [each for each in statuses.values() if each["status"]["totalEndpoints"]]
    assert written_before(statuses["db"], filled) < 50
