"""What the commands and the metrics say of a peer's export records."""

from clustermesh.peers.config_dir import ConfigDir
from tests.support.debug_api import cli
from tests.support.features import check_peers
from tests.support.waits import eventually


async def test_rejected_and_unproved_exports_are_reported(scene, start_peer, start_daemon):
    east = await start_peer("east", exports=True)
    for name in ("cart", "db"):
        await east.export("shop", name)
    await east.put_raw(east.key("shop", "cart"), b"[]")
    daemon = await start_daemon("--clustermesh-enable-mcs-api")

    def metric(name, **labels):
        name = f"clustermesh_sync_remote_cluster_{name}"
        return daemon.metric(name, target_cluster="east", **labels)

    async def doctor():
        _, peers = await check_peers(ConfigDir(scene.config.path, "local"), 5, 120, True)
        return peers["east"][-1]

    await eventually(lambda: metric("service_exports"), 2)
    assert (await doctor()).detail.endswith("serviceexports/v1/east/ (records: 2)")
    await east.export("shop", "cart", labels={"tier": "\x1b[31m"})
    await eventually(lambda: metric("rejected_records"), 2)
    rejected = await cli(daemon, "services", "--rejected")
    rows = [" ".join(line.split()) for line in rejected.stdout.splitlines()[1:]]
    assert rows[0].startswith("east shop/cart nothing")
    assert rows[1].startswith(r"east shop/cart (export) last good label tier: '\x1b[31m' is not")

    await east.etcd.admin.delete(east.marker_key("serviceexports"))
    await eventually(lambda: metric("exports_state", state="stale", cause="NoSyncMarker"), 1)
    assert await metric("readiness_status") == 1
    status = await cli(daemon, "status")
    print(status.stdout)
    assert (status.exit_code, "its exports may be out of date" in status.stdout) == (1, True)
    found = await doctor()
    assert (found.check, found.cause) == ("exports", "NoSyncMarker")
