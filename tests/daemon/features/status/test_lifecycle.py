"""Who writes status objects, and when nobody does."""

import asyncio

from lab.clients.objects import namespace as namespace_object
from tests.support.clients import conditions, events, status_objects, status_of
from tests.support.waits import eventually, stays

# Longer than the debounce, so a write that was going to happen has.
QUIET = 3


async def test_only_the_leader_writes_and_a_restart_writes_nothing(
    namespace, api, start_peer, start_daemon
):
    east, west = await start_peer("east", relay=True), await start_peer("west", relay=True)
    await east.put(namespace.name, "db", ["10.1.0.1", "127.0.0.1"])
    await west.put(namespace.name, "cache", ["10.2.0.1"])
    for name in ("db", "cache", "nowhere"):
        await namespace.service(name)
    lease = await api.create(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"namespace": namespace.name, "name": "clustermesh-sync"},
            "spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600},
        }
    )

    async def written():
        return await status_objects(namespace), await events(namespace)

    dry, daemon = await asyncio.gather(
        start_daemon("--dry-run"), start_daemon(leader_election=True)
    )
    await dry.wait_for_log("would create slice")
    await stays(written, ({}, []), seconds=QUIET)
    await dry.stop()

    await api.patch(lease, {"spec": {"holderIdentity": ""}})
    await namespace.wait_for("cache", ["10.2.0.1"])
    await west.relay.cut()

    async def settled():
        objects, warnings = await written()
        states = {
            n: [c["state"] for c in o["status"].get("clusters", ())] for n, o in objects.items()
        }
        return states, len(warnings)

    await eventually(settled, ({"db": ["ready"], "cache": ["stale"], "nowhere": ["stale"]}, 3))
    before = await written()

    # One peer stays down, and the other is still connecting when the debounce is over.
    await daemon.stop()
    await east.relay.delay(0.35)
    daemon.start()
    await daemon.wait_for_log("cluster is ready", cluster="east")
    await east.relay.heal()
    await stays(written, before, seconds=QUIET)

    opt_out = {"clustermesh.cilium.io/global": "false"}
    await api.apply(namespace_object(namespace.name, annotations=opt_out))
    await eventually(lambda: status_objects(namespace), {})


async def test_a_daemon_without_peers_does_not_claim_that_the_sync_works(namespace, start_daemon):
    await namespace.service("db")
    await start_daemon()
    status = await eventually(lambda: status_of(namespace, "db"))
    assert [(c["status"], c["reason"]) for c in status["conditions"][:2]] == 2 * [
        ("False", "NoPeersConfigured")
    ]


async def test_endpoints_withdrawn_by_the_ttl_read_as_expired(namespace, start_peer, start_daemon):
    east = await start_peer("east", relay=True)
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await start_daemon("--clustermesh-cache-ttl=1s")
    await namespace.wait_for("db", ["10.1.0.1"])
    await east.relay.cut()

    async def verdicts():
        found = conditions(await status_of(namespace, "db"))
        return found["Ready"], found["Available"]

    await eventually(verdicts, (("False", "CacheExpired"), ("False", "NoEndpoints")))
