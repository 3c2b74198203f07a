"""Imports from a peer behind KVStoreMesh, whose source expires."""

import pytest

from lab.servers.peer import EXPORTS, NODES
from tests.support.importing import MCS
from tests.support.waits import eventually, stays

EAST = "10.1.0.1"


@pytest.mark.parametrize("order", [(EXPORTS, "services", NODES), (NODES, "services", EXPORTS)])
async def test_an_import_outlasts_its_sources_expiry_and_our_restart(
    shop, start_peer, start_daemon, order
):
    east = await start_peer("east", cached=True, exports=True)
    await east.put_node("node-1")
    daemon = await start_daemon(MCS)
    for name in ("cart", "old"):
        await shop.offer(east, [EAST], name=name)
        await shop.has_backends([EAST], name)
    addresses = (await shop.ready())["spec"]["ips"]

    async def expired():
        labels = {"target_cluster": "east", "state": "stale", "cause": "SourceExpired"}
        series = (f"clustermesh_sync_remote_cluster_{n}" for n in ("state", "exports_state"))
        return all([await daemon.metric(each, **labels) for each in series])

    async def imported_at():
        return (await shop.imported() or {}).get("spec", {}).get("ips")

    for kind in order:
        await east.delete_all(kind)
    await eventually(expired, timeout=20)
    await daemon.kill()
    daemon.start()
    await daemon.wait_until_ready()
    await eventually(expired, timeout=20)
    await stays(imported_at, addresses)
    await shop.has_backends([EAST])

    await east.unexport(shop.name, "old")
    for kind in order:
        await east.restore(kind)
    await shop.gone("old")
    assert await imported_at() == addresses
