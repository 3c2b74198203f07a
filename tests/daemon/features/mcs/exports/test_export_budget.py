"""Imports from a peer that publishes more exports than its budget holds."""

from lab.servers.peer import EXPORTS
from tests.support.importing import MCS
from tests.support.waits import eventually

EAST = "10.1.0.1"


async def test_an_import_in_place_follows_its_export_through_a_flood_and_our_restart(
    shop, start_peer, start_daemon
):
    east = await start_peer("east", exports=True)
    daemon = await start_daemon(MCS, "--max-peer-bytes=1Mi")
    await shop.offer(east, [EAST])
    await shop.offer(east, [EAST], name="old")
    addresses = (await shop.ready())["spec"]["ips"]
    await shop.ready("old")
    await daemon.kill()
    await east.put_many([east.export_record("absent", f"a-{n}") for n in range(200)], EXPORTS)
    await east.unexport(shop.name, "old")
    await east.export(shop.name, "cart", {"http": 81})

    daemon.start()
    await shop.gone("old")
    ports = [{"name": "http", "port": 81, "protocol": "TCP"}]
    await shop.ready(spec={"ips": addresses, "ports": ports})
    series = "clustermesh_sync_remote_cluster_over_budget"
    await eventually(lambda: daemon.metric(series, target_cluster="east"), 1)
