"""Steering across restarts, without its CRD or its rights, and in Consul and other clusters."""

import json

import yaml

from tests.support.clients import CRDS, account_with, command, install_crd
from tests.support.consul_agent import Agent
from tests.support.debug_api import until_verdict
from tests.support.steering import (
    EAST,
    FAILOVER,
    LOCAL,
    POLICIES,
    QUALIFY,
    WEST,
    annotate,
    becomes,
    in_force,
    run_locally,
    set_policy,
    states,
)
from tests.support.waits import eventually, stays

WEST2, FORBIDDEN = "10.2.0.2", "10.66.0.1"


async def test_a_restart_writes_nothing_and_lets_no_forbidden_address_in(
    namespace, api, watcher, start_peer, start_daemon
):
    east, west = await start_peer("east"), await start_peer("west")
    await set_policy(api, "west", mode="Drained", allowedCIDRs=["10.2.0.0/16"])
    await run_locally(namespace, "near", LOCAL)
    orders = {"near": "local > *", "far": "local > east > *", "typo": "east > west"}
    for name, order in orders.items():
        await east.put(namespace.name, name, [EAST], hostnames={EAST: "pg-0"})
        await west.put(namespace.name, name, [WEST, FORBIDDEN])
        await namespace.service(name, annotations={FAILOVER: order, QUALIFY: "true"})
    daemon = await start_daemon()
    for name, state in {"near": "reserve", "far": "ready", "typo": "ready"}.items():
        await becomes(namespace, name, {EAST: state, WEST: "reserve"})
    await annotate(namespace, "typo", {FAILOVER: "east >", QUALIFY: "yes"})
    await in_force(api, "west", reserveEndpoints=3, withheldEndpoints=3, peer="ready")
    await watcher.catch_up()
    writes, policy = watcher.writes, await api.request("GET", f"{POLICIES}/west")

    await daemon.kill()
    daemon = await start_daemon()
    await until_verdict(daemon, f"{namespace.name}/far", "OutsideAllowedCIDRs")
    await stays(lambda: watcher.writes, writes, seconds=4)
    assert await api.request("GET", f"{POLICIES}/west") == policy
    assert all(FORBIDDEN not in event.addresses for event in watcher.events)
    assert await daemon.metric("clustermesh_sync_failovers_total") == 0


async def test_a_new_leader_leaves_a_policys_status_until_the_peer_has_answered(
    namespace, api, start_peer, start_daemon
):
    west = await start_peer("west", relay=True)
    await set_policy(api, "west", allowedCIDRs=["10.2.0.0/16"])
    await west.put(namespace.name, "db", [WEST, FORBIDDEN])
    await namespace.service("db")
    leader = await start_daemon(leader_election=True)
    before = await in_force(api, "west", readyEndpoints=1, withheldEndpoints=1, peer="ready")
    standby = await start_daemon(leader_election=True)
    await standby.wait_for_log("cluster is ready")

    await west.relay.delay(5)
    await leader.stop()
    await standby.wait_for_log("leading")
    await stays(lambda: in_force(api, "west"), before, seconds=2)


async def test_policy_and_rules_apply_after_a_restart_with_the_peer_out_of_reach(
    namespace, api, start_peer, start_daemon
):
    west = await start_peer("west", relay=True)
    await west.put(namespace.name, "db", [WEST, WEST2, FORBIDDEN], hostnames={WEST: "pg-0"})
    await run_locally(namespace, "db", LOCAL)
    await namespace.service("db", annotations={QUALIFY: "true"})
    await set_policy(api, "west", mode="Drained")
    daemon = await start_daemon()
    await becomes(namespace, "db", dict.fromkeys([WEST, WEST2, FORBIDDEN], "reserve"))
    await daemon.kill()
    await west.relay.cut()
    # As a Pod that is really terminating is written: like a reserve, but with no record of more.
    (written,) = await namespace.slices("db")
    next(each for each in written["endpoints"] if each["addresses"] == [WEST2]).pop("targetRef")
    await api.patch(written, {"endpoints": written["endpoints"]})

    async def hostnames():
        (written,) = await namespace.slices("db")
        return [each["hostname"] for each in written["endpoints"] if "hostname" in each]

    await set_policy(api, "west", allowedCIDRs=["10.2.0.0/16"])
    await start_daemon()
    await becomes(namespace, "db", {WEST: "ready", WEST2: "reserve"})
    await in_force(api, "west")
    assert await hostnames() == ["pg-0-west"]
    await annotate(namespace, "db", {QUALIFY: None})
    await eventually(hostnames, ["pg-0"])
    await set_policy(api, "west", mode="Drained")
    await becomes(namespace, "db", {WEST: "reserve", WEST2: "reserve"})
    await set_policy(api, "west", mode="Blocked")
    await becomes(namespace, "db", {})
    await in_force(api, "west", readyEndpoints=0)


async def test_what_a_release_recorded_in_a_target_ref_is_kept_with_the_peer_out_of_reach(
    namespace, api, watcher, start_peer, start_daemon
):
    west = await start_peer("west", relay=True)
    await west.put(namespace.name, "db", [WEST], hostnames={WEST: "pg-0"})
    await namespace.service("db", annotations={QUALIFY: "true"})
    daemon = await start_daemon()
    (written,) = await eventually(namespace.slices)
    await daemon.kill()
    await west.relay.cut()
    recorded = {"kind": "RemoteEndpoint", "name": "pg-0", "fieldPath": "ready,serving"}
    as_released = {
        "metadata": {"annotations": {"clustermesh-sync.dev/source-hostnames": None}},
        "endpoints": [written["endpoints"][0] | {"targetRef": recorded}],
    }
    await api.patch(written, as_released)

    async def endpoint():
        (found,) = (await api.get(written))["endpoints"]
        return found["hostname"], found["conditions"]["ready"], found.get("targetRef")

    await start_daemon()
    await eventually(endpoint, ("pg-0-west", True, None), timeout=20)
    await annotate(namespace, "db", {QUALIFY: None})
    await eventually(endpoint, ("pg-0", True, None))
    assert watcher.never_lost("db", WEST)


async def test_policies_that_may_not_be_read_add_nothing_and_end_no_drain(
    control_plane, namespace, api, start_peer, start_daemon
):
    west = await start_peer("west")
    await west.put(namespace.name, "db", [WEST, WEST2])
    await run_locally(namespace, "db", LOCAL)
    await namespace.service("db")
    await set_policy(api, "west", mode="Drained")
    daemon = await start_daemon()
    await becomes(namespace, "db", {WEST: "reserve", WEST2: "reserve"})
    await daemon.kill()

    await west.put(namespace.name, "db", [WEST, FORBIDDEN])
    _, kubeconfig = await account_with(control_plane, ["sync"])
    daemon = await start_daemon(kubeconfig=kubeconfig)
    await becomes(namespace, "db", {WEST: "reserve"})
    await until_verdict(daemon, f"{namespace.name}/db", "PolicyUnreadable")
    assert await daemon.metric("clustermesh_sync_peer_policies_unreadable") == 1
    doctor = await command("doctor", f"--kubeconfig={kubeconfig}", "-o", "json")
    assert "peerpolicies/status, so no endpoint is added" in json.dumps(json.loads(doctor.out))


async def test_one_command_drains_a_peer_from_several_clusters_once_all_have_the_crd(
    scene, control_plane, namespace, start_daemon, tmp_path
):
    other, west = await scene.control_plane(), await scene.peer("west")
    spaces = [namespace, await scene.namespace(other, namespace.name)]
    await west.put(namespace.name, "db", [WEST])
    for space in spaces:
        await run_locally(space, "db", LOCAL)
        await space.service("db")
    _, as_released = await account_with(other, ["sync"])
    without_crd = await scene.daemon(kubeconfig=as_released)
    await becomes(spaces[1], "db", {WEST: "ready"})
    await without_crd.kill()

    merged = {"clusters": [], "users": [], "contexts": []}
    for name, plane in (("one", control_plane), ("two", other)):
        own = yaml.safe_load(plane.kubeconfig.read_text())
        merged["clusters"].append(own["clusters"][0] | {"name": name})
        merged["users"].append(own["users"][0] | {"name": name})
        merged["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    (tmp_path / "both").write_text(json.dumps(merged))
    drain = "drain", "west", f"--kubeconfig={tmp_path / 'both'}", "--context=one", "--context=two"

    refused = await command(*drain)
    assert (refused.status, "two: the PeerPolicy CRD is not installed" in refused.err) == (1, True)
    assert not (await control_plane.api.request("GET", POLICIES))["items"]

    await install_crd(other, CRDS)
    unanswered = await command(*drain, "--timeout=200ms")
    assert (unanswered.status, "no daemon has taken it up" in unanswered.err) == (1, True)

    await start_daemon()
    await scene.daemon(kubeconfig=other.kubeconfig)
    (tmp_path / ".kube").mkdir()
    (tmp_path / "both").rename(tmp_path / ".kube/config")
    drained = await command(*drain[:2], *drain[3:], env={"HOME": str(tmp_path)})
    assert [await states(space, "db") for space in spaces] == [{WEST: "reserve"}] * 2
    assert (drained.status, len(drained.out.splitlines())) == (0, 2)
    assert "two: west is drained" in drained.out


async def test_consul_agrees_with_the_slices(scene, namespace, api, start_peer, start_daemon):
    agent, east = await Agent.within(scene), await start_peer()
    west = await start_peer("west", relay=True)
    await east.put(namespace.name, "db", [EAST])
    await west.put(namespace.name, "db", [WEST, FORBIDDEN])
    await namespace.service("db")
    flags = f"--consul-address={agent.address}", f"--consul-allow-namespaces={namespace.name}"
    daemon = await start_daemon(*flags, env={"CONSUL_HTTP_TOKEN": agent.token})
    name = f"db-{namespace.name}"
    await eventually(lambda: agent.resolve(name), [EAST, WEST, FORBIDDEN])

    # The slices lose the address first, and with the peer away nothing else names it.
    await daemon.kill()
    await west.relay.cut()
    await set_policy(api, "west", mode="Drained", allowedCIDRs=["10.2.0.0/16"])
    daemon = await start_daemon()
    await becomes(namespace, "db", {EAST: "ready", WEST: "reserve"})
    await daemon.kill()
    await start_daemon(*flags, env={"CONSUL_HTTP_TOKEN": agent.token})
    await eventually(lambda: agent.resolve(name), [EAST])
    await eventually(lambda: agent.addresses(name), [EAST, WEST])
    await set_policy(api, "west", mode="Blocked")
    await eventually(lambda: agent.addresses(name), [EAST])
