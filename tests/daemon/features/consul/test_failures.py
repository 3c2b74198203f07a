"""Restarts and outages, of the daemon, of a peer and of Consul."""

from tests.support.admission import refused_slices
from tests.support.clients import command
from tests.support.waits import eventually, stays


async def test_a_restart_writes_nothing_and_deregisters_only_on_proof(
    agent, api, namespace, config_dir, start_peer, start_publisher
):
    async def published():
        return [await agent.addresses(f"{name}-{namespace.name}") for name in ("db", "web")]

    east = await start_peer("east", relay=True)
    await start_peer("north", etcd=east.etcd)
    await east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2"], zones={"10.1.0.1": "a"})
    await east.put(namespace.name, "web", ["10.1.0.3"])
    await namespace.service("db")
    await namespace.service("web")
    everything = [["10.1.0.1", "10.1.0.2"], ["10.1.0.3"]]
    daemon = await start_publisher()
    await eventually(published, everything)
    await daemon.stop()
    sent = agent.transactions()
    assert sent

    # Now only Consul knows of `web` in east, and the new daemon cannot ask east.
    await east.relay.cut()
    await east.delete(namespace.name, "web")
    for slice_ in await namespace.slices("web"):
        await api.delete(slice_)
    daemon = await start_publisher()
    await daemon.wait_for_log("read Consul's catalog")
    await stays(published, everything)
    assert agent.transactions() == sent

    await east.relay.heal()
    await eventually(published, [everything[0], []])
    await eventually(agent.transactions, sent + 1)

    config_dir.remove("east")
    await eventually(agent.nodes, ["agent"])


async def test_slices_flow_while_consul_is_away_and_it_is_refilled(
    agent, namespace, start_peer, start_publisher
):
    name = f"db-{namespace.name}"
    east = await start_peer("east", relay=True)
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_publisher("--clustermesh-concurrent-service-endpoint-syncs=1")
    await eventually(lambda: agent.resolve(name), ["10.1.0.1"])

    agent.process.freeze()
    for address in ("10.1.0.2", "10.1.0.3"):
        await east.put(namespace.name, "db", [address])
        await namespace.wait_for("db", [address])
    # No request to Consul has even timed out yet, so no slice can have waited for one.
    assert not daemon.logs(level="warning")

    await agent.process.kill()
    await daemon.wait_for_log("cannot read Consul's catalog")
    assert await daemon.metric("clustermesh_sync_consul_up") == 0
    assert await daemon.is_ready()
    explained = await command(
        "explain", f"{namespace.name}/db", f"--debug-address={daemon.debug_address}"
    )
    assert explained.status == 1
    assert "ConsulProblem" in explained.out
    await east.relay.cut()
    await agent.start()
    await eventually(lambda: agent.resolve(name), ["10.1.0.3"])
    await eventually(lambda: daemon.metric("clustermesh_sync_consul_instances"), 1)
    assert not daemon.logs(level="error")


async def test_a_dry_run_logs_its_writes_and_sends_none(
    agent, namespace, start_peer, start_publisher
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_publisher("--dry-run")
    line = await daemon.wait_for_log("would register in Consul", cluster="east")
    assert line["id"].endswith("_10.1.0.1")
    assert (agent.transactions(), await agent.nodes()) == (0, ["agent"])


async def test_consul_does_not_wait_for_a_slice_write(
    agent, namespace, start_peer, start_publisher
):
    name, east = f"db-{namespace.name}", await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    # One slice a second: the last of these takes minutes.
    flags = "--clustermesh-endpoints-per-slice=1", "--k8s-client-qps=1"
    await start_publisher(*flags)
    await eventually(lambda: agent.addresses(name), ["10.1.0.1"])
    many = sorted(f"10.1.0.{number}" for number in range(1, 200))
    await east.put(namespace.name, "db", many)
    await eventually(lambda: agent.addresses(name), many)
    assert len(await namespace.addresses("db")) < len(many)


async def test_a_refused_slice_write_does_not_hold_consul_back(
    agent, namespace, start_peer, start_publisher
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    async with refused_slices(namespace):
        await start_publisher()
        await eventually(lambda: agent.addresses(f"db-{namespace.name}"), ["10.1.0.1"])
        assert await namespace.slices() == []
