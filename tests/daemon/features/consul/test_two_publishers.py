"""Two clusters that publish the same mesh to one Consul."""

from daemon.features.consul.client import Consul
from daemon.features.consul.leftovers import leftovers
from lab.servers.daemons import PROGRAM
from tests.support.clients import run
from tests.support.waits import eventually

NAME = "consul.hashicorp.com/service-name"


async def test_dns_gives_a_backend_once_and_each_removes_only_its_own(
    agent,
    scene,
    control_plane,
    namespace,
    start_control_plane,
    start_peer,
    start_publisher,
    monkeypatch,
):
    async def publishers():
        return [each["Service"]["Meta"]["publisher"] for each in await agent.instances(name)]

    async def clean_up(publisher, source=None):
        async with Consul(agent.address) as consul:
            found = await leftovers(consul, publisher, source)
            for leftover in found:
                await leftover.remove()
        return [(each.kind, each.name, each.cluster) for each in found]

    name = f"db-{namespace.name}"
    east = await start_peer("east")
    plane = await start_control_plane()
    other = await scene.namespace(plane, namespace.name)
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await east.put(namespace.name, "cache", ["10.1.0.2"])
    await namespace.service("db")
    north_db = await other.service("db")
    west = await start_publisher(cluster="west")
    # North must find west's instance when it joins, as it may not read the node again for a while.
    await eventually(publishers, ["west"])
    north = await start_publisher(cluster="north", kubeconfig=plane.kubeconfig)

    await eventually(publishers, ["north", "west"])
    assert await agent.resolve(name) == ["10.1.0.1"]
    assert await agent.resolve(name, "SRV") == ["1 1 8080 0a010001.addr.dc1.consul."]

    await plane.api.delete(north_db)
    await eventually(publishers, ["west"])
    await other.service("cache", annotations={NAME: name})
    conflict = await north.wait_for_log("needs attention")
    assert f"belongs to Service {namespace.name}/db" in conflict["problem"]
    await north.kill()
    await west.kill()

    monkeypatch.setenv("CONSUL_HTTP_TOKEN", agent.token)
    assert await clean_up("west", "south") == []
    assert await clean_up("north") == [("ConsulNode", "clustermesh-east", "east")]
    assert await publishers() == ["west"]

    cleanup = await run(
        *("env", f"CONSUL_HTTP_TOKEN={agent.token}", *PROGRAM, "cleanup", "--yes"),
        *("--cluster=east", "--cluster-name=west", f"--consul-address={agent.address}"),
        f"--kubeconfig={control_plane.kubeconfig}",
    )
    assert cleanup.status == 0, cleanup.err
    assert "ConsulService" in cleanup.out
    assert await agent.nodes() == ["agent"]
