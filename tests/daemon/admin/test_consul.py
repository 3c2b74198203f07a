"""`doctor` and `cleanup` with a real Consul."""

import json

from tests.support.clients import command
from tests.support.consul_agent import Agent
from tests.support.waits import eventually


async def test_cleanup_takes_a_clusters_entries_out_of_consul(
    scene, control_plane, namespace, start_peer, start_daemon
):
    agent = await Agent.within(scene)
    token = {"CONSUL_HTTP_TOKEN": agent.token}
    for name, address in (("east", "10.1.0.1"), ("west", "10.2.0.1")):
        await (await start_peer(name)).put(namespace.name, "db", [address])
    await namespace.service("db")
    consul = f"--consul-address={agent.address}"
    daemon = await start_daemon(consul, env=token)

    async def registered():
        names = (await agent.call("GET", "catalog/services")).keys() - {"consul"}
        return [address for name in names for address in await agent.addresses(name)]

    await eventually(registered, ["10.1.0.1", "10.2.0.1"])
    # Consul does not wait for the slices.
    await namespace.wait_for("db", ["10.1.0.1", "10.2.0.1"])
    await daemon.stop()

    flags = [consul, "--cluster-name=local", f"--kubeconfig={control_plane.kubeconfig}"]
    flags.append(f"--clustermesh-config={scene.config.path}")
    for env, cause in (({}, "ConsulUnusable"), (token, None)):
        report = json.loads((await command("doctor", *flags, "-o", "json", env=env)).out)
        assert [f.get("cause") for f in report["local"] if f["check"] == "consul"] == [cause]

    scene.config.remove("east")
    denied = await command("cleanup", *flags, "--yes", "--cluster=east")
    assert (denied.status, "CONSUL_HTTP_TOKEN" in denied.err) == (2, True)
    assert await namespace.addresses("db") == ["10.1.0.1", "10.2.0.1"]

    assert (await command("cleanup", *flags, "--yes", "--cluster=east", env=token)).status == 0
    assert await registered() == await namespace.addresses("db") == ["10.2.0.1"]
    assert await agent.nodes() == ["agent", "clustermesh-west"]
