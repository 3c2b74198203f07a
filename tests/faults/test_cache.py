"""Behind KVStoreMesh, a record that has expired at its source is not taken for a deleted one."""

import asyncio
from pathlib import Path

import pytest

from lab.servers.peer import NODES
from lab.servers.peer_files import ConfigDirectory
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import SLICES_MODE, A, B, C
from tests.support.clients import command
from tests.support.waits import eventually

SERVICES, SLICES = "services", "endpointslices"


async def cached(stage, kind=SERVICES, **options):
    """A cached peer with two nodes, whose records are of that kind."""
    mode = {SLICES_MODE: "services-and-endpointslices"} if kind == SLICES else {}
    east = await stage.remote(cached=True, configure=False, capabilities=mode, **options)
    if kind == SLICES:
        await east.put_slice("db", "db", A)
        await east.put_slice("web", "web", B)
        await east.peer.write_marker(SLICES)
    for node in ("node-1", "node-2"):
        await east.peer.put_node(node)
    east.peer.configure(stage.config)
    return east


async def cached_without_heartbeat(stage):
    """No beat comes later either, since a short heartbeat timeout would then make it stale."""
    east = await cached(stage, etcd=await stage.mesh_etcd("local", heartbeat=False))
    await east.etcd.admin.delete("cilium/.heartbeat")
    return east


async def source_of(stage, east):
    """The peer's own etcd, and the flag that names it as Cilium's Secret does."""
    source = await stage.remote(
        name=east.name, cluster_id=east.peer.cluster_id, configure=False, relay=True
    )
    secret = ConfigDirectory(
        stage.directory / "kvstoremesh",
        secret_volume=True,
        mount=Path("/var/lib/cilium/clustermesh"),
    )
    source.peer.configure(secret)
    return source, f"--kvstoremesh-config={secret.path}"


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [(SERVICES, SERVICES, NODES), (SERVICES, NODES, SERVICES), (SLICES, SLICES, NODES)],
)
@scenario
async def test_an_expired_source_is_stale_and_keeps_its_endpoints_until_it_is_back(
    shared, kind, first, second
):
    east = await cached(shared, kind)
    await east.synced()
    await east.peer.delete_all(first)
    await east.keeps(seconds=1.5)
    await east.peer.delete_all(second)
    await east.becomes("stale", "SourceExpired")
    await east.keeps()

    await east.delete("web", kind)
    await east.peer.restore(NODES)
    await east.keeps()
    await east.peer.restore(kind)
    await east.shows([A], [])
    await east.becomes("ready")
    assert shared.watch.never_lost("db", A, east.name)


@scenario
async def test_a_restart_while_the_source_is_half_expired_removes_nothing(stage):
    east = await cached(stage)
    daemon = await stage.start()
    await east.synced()
    await daemon.stop()
    await east.peer.delete_all(NODES)
    await east.delete("web")

    daemon = await stage.start()
    await east.becomes("stale", "SourceExpired")
    status = await command("status", f"--debug-address={daemon.debug_address}")
    assert "its node records have gone" in " ".join(status.out.split())
    await east.keeps()
    await east.peer.restore(NODES)
    await east.shows([A], [])


@scenario
async def test_a_reconnection_between_the_two_halves_of_an_expiry_removes_nothing(shared):
    east = await cached(shared, relay=True)
    await east.synced()
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.peer.delete_all(SERVICES)
    await east.relay.heal()
    await east.becomes("stale", "Syncing")
    await east.peer.delete_all(NODES)
    await east.becomes("stale", "SourceExpired")
    assert east.lost_nothing()


@scenario
async def test_on_a_live_source_one_delete_and_any_update_go_ahead_of_a_mass_delete(shared):
    mass, single = await cached(shared), await cached(shared)
    await mass.put("other-1", C)
    await mass.put("other-2", C)
    await mass.synced()
    await single.synced()
    await asyncio.gather(*map(mass.delete, ("web", "other-1", "other-2")))
    await mass.put("db", A, C)
    await single.delete("web")
    await single.shows([A], [])
    await mass.shows([A, C], [B])
    await mass.shows([A, C], [])
    assert await mass.status() == ("ready", "")


@scenario
async def test_a_source_that_goes_on_without_nodes_is_ready_again(stage):
    east = await cached_without_heartbeat(stage)
    await stage.start("--clustermesh-heartbeat-timeout=2s")
    await east.synced()
    await east.peer.delete_all(NODES)
    await east.becomes("stale", "SourceExpired")
    await east.delete("web")
    await east.put("db", A, C)

    async def status_after_another_put():
        await east.put("other", C)
        return await east.status()

    await eventually(status_after_another_put, ("ready", ""), period=0.25)
    await east.shows([A, C], [])


@scenario
async def test_a_writer_that_returns_briefly_without_nodes_removes_nothing(stage):
    east = await cached_without_heartbeat(stage)
    await stage.start("--clustermesh-heartbeat-timeout=1s")
    await east.synced()
    await east.peer.delete_all(NODES)
    await east.becomes("stale", "SourceExpired")
    await east.peer.delete_all(SERVICES)
    await east.put("db", A, C)
    await east.shows([A, C], [B])
    await east.keeps(db=[A, C], seconds=5)
    assert await east.status() == ("stale", "SourceExpired")


@scenario
async def test_the_cache_ttl_ends_for_an_expired_source(stage):
    east = await cached(stage)
    await stage.start("--clustermesh-cache-ttl=1s")
    await east.synced()
    await east.peer.delete_all(NODES)
    await east.shows([], [])
    await east.becomes("expired", "SourceExpired")


@scenario
async def test_the_sources_own_etcd_shows_a_dead_writer_also_after_our_restart(stage):
    east = await stage.remote(cached=True)
    source, flag = await source_of(stage, east)
    daemon = await stage.start(flag)
    await east.synced()
    await source.peer.expire()
    await east.peer.delete_all(SERVICES)
    await east.becomes("stale", "SourceExpired")
    await daemon.stop()
    await stage.start(flag)
    await east.becomes("stale", "SourceExpired")

    # The writer is back, without `web`, before the cache has caught up.
    await source.delete("web")
    await source.peer.publish()
    await east.becomes("stale", "SourceUnconfirmed")
    assert east.lost_nothing()
    await east.put("db", A)
    await east.shows([A], [])
    await source.delete("db")
    await east.delete("db")
    await east.shows([], [])
    assert await east.status() == ("ready", "")


@pytest.mark.parametrize("fault", ["the source has the record", "the source is cut off"])
@scenario
async def test_a_delete_waits_until_the_sources_own_etcd_confirms_it(stage, fault):
    east = await stage.remote(cached=True)
    source, flag = await source_of(stage, east)
    await stage.start(flag)
    await east.synced()
    if fault == "the source is cut off":
        await source.relay.cut()
    await east.delete("web")
    await east.becomes("stale", "SourceUnconfirmed")
    await east.keeps()
    await source.delete("web")
    await source.relay.heal()
    await east.shows([A], [])


@scenario
async def test_the_node_records_decide_for_a_source_that_only_kvstoremesh_can_reach(stage):
    east = await cached(stage)
    source, flag = await source_of(stage, east)
    await source.relay.cut()
    daemon = await stage.start(flag)
    await east.synced()
    await east.delete("web")
    await east.shows([A], [])
    await east.peer.delete_all(NODES)
    await east.becomes("stale", "SourceExpired")
    await eventually(lambda: daemon.logs("cannot ask a cached cluster's own etcd"))
