"""Each reason that a cluster is not ready, produced for real."""

import json
import time
from itertools import takewhile

import pytest

from clustermesh.read.store.view import Cause
from lab.servers.peer import HEARTBEAT_KEY, NODES, keep_beating
from lab.servers.peer_files import ConfigDirectory
from lab.waiting import background
from tests.support.debug_api import cli, data, step, table, until_exit, until_verdict
from tests.support.waits import eventually


async def test_explain_status_diff_and_metrics_name_each_cause(
    scene, namespace, db, config_dir, start_mesh_etcd, start_peer, start_daemon
):
    etcd = await start_mesh_etcd("home", heartbeat=False)
    await namespace.service("db")
    config_dir.update({"bad-file": b"endpoints: ["})
    await (await start_peer("cut", etcd=etcd, relay=True)).relay.cut()
    (await start_peer("denied", etcd=etcd, configure=False)).configure(config_dir, role="remote")
    await start_peer("no-config", etcd=etcd, publish=False)
    await etcd.admin.put((await start_peer("bad-config", etcd=etcd)).config_key, "[")
    await (await start_peer("no-marker", etcd=etcd, publish=False)).publish(marker=False)
    await start_peer("filling", etcd=etcd, capabilities={"syncedCanaries": False})
    await start_peer("silent", etcd=await start_mesh_etcd("silent", heartbeat=False))
    # Without a heartbeat key, or that would be the first thing to stop.
    dying = await start_peer("dying", etcd=await start_mesh_etcd("dying", heartbeat=False))
    await dying.etcd.admin.delete(HEARTBEAT_KEY)
    lease = await dying.etcd.admin.grant(3600)
    record = json.dumps(dying.record(namespace.name, "db", ["10.1.0.1"]))
    await dying.etcd.admin.put(dying.key(namespace.name, "db"), record, lease)
    expired = await start_peer("expired", etcd=etcd, cached=True)
    await expired.put_node("node-1")
    await start_peer("behind", etcd=etcd, cached=True)
    source = await start_peer("behind", configure=False)
    await source.etcd.admin.delete(HEARTBEAT_KEY)
    await source.put(namespace.name, "db")
    source.configure(sources := ConfigDirectory(scene.directory / "kvstoremesh"))
    await scene.enter_async_context(background(keep_beating(etcd, 0.3)))
    daemon = await start_daemon(
        "--clustermesh-heartbeat-timeout=3s", f"--kvstoremesh-config={sources.path}"
    )
    await namespace.wait_for("db", ["10.1.0.1"])
    await dying.etcd.admin.revoke(lease)
    seen = set()

    async def check(cluster, cause):
        answer = await until_verdict(daemon, db, cause, f"--cluster={cluster}")
        assert answer["verdict"]["fix"]
        assert f"{cluster}: {cause}: " in (await cli(daemon, "status")).stdout
        assert (await cli(daemon, "diff", f"--cluster={cluster}")).exit_code == 3
        labels = {"target_cluster": cluster, "cause": cause}
        assert await daemon.metric("clustermesh_sync_remote_cluster_state", **labels) == 1
        seen.add(cause)

    await check("filling", Cause.SYNCING)
    await check("bad-file", Cause.BAD_FILE)
    await check("cut", Cause.UNREACHABLE)
    await check("denied", Cause.DENIED)
    await check("no-config", Cause.NO_CONFIG)
    await check("bad-config", Cause.BAD_CONFIG)
    await check("no-marker", Cause.NO_MARKER)
    await check("dying", Cause.LEASES_EXPIRING)
    await check("silent", Cause.NO_HEARTBEAT)
    await daemon.wait_for_log("cluster is ready", cluster="expired")
    await expired.delete_all(NODES)
    await check("expired", Cause.SOURCE_EXPIRED)
    await check("behind", Cause.SOURCE_UNCONFIRMED)
    # The causes from REFUSED on need a Peer object. test_peer_status.py has those.
    assert seen == set(takewhile(lambda cause: cause is not Cause.REFUSED, Cause))
    assert await daemon.is_ready()


async def test_an_outage_shows_everywhere_and_clears(namespace, db, start_peer, start_daemon):
    east = await start_peer("east", relay=True)
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon("--clustermesh-cache-ttl=3s")
    await until_exit(daemon, 0, "diff", db)

    await east.relay.cut()
    await until_verdict(daemon, db, "Unreachable")
    assert "Cannot tell" in (await cli(daemon, "diff", db)).stdout
    await namespace.wait_for("db", [])
    answer = await until_verdict(daemon, db, "CacheExpired")
    assert step(answer, "connected")["reason"] == "Unreachable"
    assert (await cli(daemon, "diff", db)).exit_code == 3
    # The timeout also limits each call, so a slow answer gives status 2.
    result = await until_exit(daemon, 1, "status", "--wait", "--timeout=1s")
    assert "gave up after 1s, waiting for east (Unreachable)" in result.stderr
    assert table(result.stdout)[6][:2] == ["east", "expired"]

    async def metric(name):
        return await daemon.metric(f"clustermesh_sync_remote_cluster_{name}", target_cluster="east")

    assert (await metric("readiness_status"), await metric("cache_revocations")) == (0, 1)
    assert await metric("failures") >= 1
    assert await metric("seconds_since_contact") >= 3
    assert await metric("last_failure_ts") == pytest.approx(time.time(), abs=60)

    await east.relay.heal()
    assert (await cli(daemon, "status", "--wait")).exit_code == 0
    await namespace.wait_for("db", ["10.1.0.1"])
    [cluster] = (await data(daemon, "status"))["clusters"]
    assert cluster["state"] == "ready"
    assert "cannot reach" in cluster["lastError"]


async def test_without_peers_nothing_is_called_equal(
    namespace, db, config_dir, start_peer, start_daemon
):
    east = await start_peer("east")
    await east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    daemon = await start_daemon()
    await namespace.wait_for("db", ["10.1.0.1"])

    config_dir.update({"east": b"endpoints: [", "No_Name": b"endpoints: []"})

    async def notes():
        return [finding["reason"] for finding in (await data(daemon, "status"))["findings"]]

    await eventually(notes, ["FileIgnored", "FileIgnored"])
    config_dir.remove("east")
    answer = await until_verdict(daemon, db, "NoPeersConfigured")
    assert step(answer, "slices")["reason"] == "Kept"
    assert (await cli(daemon, "diff")).exit_code == 3
    assert (await cli(daemon, "status")).exit_code == 1

    # A dry run leaves the departed cluster's slices there to be seen.
    await daemon.stop()
    await start_peer("west", etcd=east.etcd)
    dry = await start_daemon("--dry-run")
    answer = await until_verdict(dry, db, "DryRun", "--cluster=east")
    assert step(answer, "connected")["reason"] == "ClusterRemoved"
    result = await until_exit(dry, 1, "diff", db)
    assert "- 10.1.0.1" in result.stdout
    assert "dry run" in result.stderr
