"""The peer's etcd answers, but its writer is dead, restarting, or writes something else."""

import asyncio
import json
import time

import pytest

from clustermesh.etcd import connect
from clustermesh.peers.config_file import read_config
from clustermesh.read.health import Health
from clustermesh.read.store.view import Cause, Problem
from lab.servers.etcd import MeshEtcd
from lab.servers.peer import beat
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import SLICES_MODE, A, B, C
from tests.support.waits import eventually

BOTH_FORMATS = "services-and-endpointslices"


async def move_to_lease(remote, keys, ttl):
    admin = remote.etcd.admin
    values = {key: await admin.get(key) for key in keys}
    lease = await admin.grant(ttl)
    await admin.put_many(values, lease)
    return lease


async def beaten_by_hand(stage, **options):
    """A peer without the usual beat each minute, which a slow scenario would live to see."""
    etcd = await stage.mesh_etcd("east", heartbeat=False)
    return await stage.remote(name="east", etcd=etcd, **options)


@scenario
async def test_leases_that_expire_together_remove_nothing(shared):
    east = await shared.synced_remote()
    await move_to_lease(east, [east.peer.config_key, *east.peer.records, east.peer.marker_key()], 6)
    await east.becomes("stale", "NoClusterConfig")
    await east.keeps()

    del east.peer.records[east.key("web")]
    await east.peer.publish()
    await shared.within(10, east.shown, ([A], []))
    assert east.changes() == 3


@scenario
async def test_leases_that_expire_apart_remove_nothing(shared):
    east = await shared.synced_remote()
    await move_to_lease(east, [east.key("db")], 9)
    await move_to_lease(east, [east.key("web")], 11)
    await move_to_lease(east, [east.peer.config_key, east.peer.marker_key()], 14)
    await east.becomes("stale", "NoClusterConfig")
    assert shared.daemons[0].logs(cluster=east.name, cause="LeasesExpiring")
    await east.keeps()


@scenario
async def test_leases_that_expire_apart_while_we_are_stopped_remove_nothing(stage):
    east = await stage.remote(relay=True)
    daemon = await stage.start()
    await east.synced()
    await daemon.stop()
    # The new process starts behind a cut, since a slow start could outlast the second lease.
    await east.relay.cut()
    daemon = await stage.start()
    # The marker's lease is granted first, so that it is past its half when the records expire.
    await move_to_lease(east, [east.peer.config_key, east.peer.marker_key()], 44)
    await move_to_lease(east, east.peer.records, 24)
    await eventually(lambda: east.etcd.admin.get(east.key("db")), None, period=0.5)

    await east.relay.heal()
    await east.becomes("connecting", "LeasesExpiring")
    await east.keeps()
    assert not daemon.front.writes()


@scenario
async def test_what_a_restarted_writer_lets_expire_goes_at_its_next_write_and_no_more(stage):
    east = await beaten_by_hand(stage)
    await stage.start("--clustermesh-cache-ttl=1s")
    await east.synced()
    await east.etcd.admin.revoke(await move_to_lease(east, [east.key("web")], 900))
    await east.becomes("stale", "Syncing")
    await east.keeps(seconds=3)

    await beat(east.etcd)
    await east.shows([A], [])
    assert east.changes() == 3


class SameIdEtcd(MeshEtcd):
    """As up to Cilium 1.15, where each new Pod's etcd has the same cluster token."""

    def _empty_member(self, name, port):
        member = super()._empty_member(name, port)
        member.argv.append("--initial-cluster-token=constant")
        return member


@scenario
async def test_a_new_etcd_with_the_old_id_is_not_blamed_for_the_old_ones_expiry(shared):
    etcd = SameIdEtcd(shared.directory / "etcd", "same-id", in_memory=True)
    east = await shared.synced_remote(name="same-id", etcd=await shared.enter_async_context(etcd))
    for _ in range(30):
        await east.put("db", A)
    await etcd.admin.revoke(await move_to_lease(east, [east.key("web")], 900))
    await east.becomes("stale", "Syncing")

    await etcd.replace()
    await east.put("db", A, C)
    await east.peer.publish()
    await east.shows([A, C], [B])
    assert east.lost_nothing()


@scenario
async def test_a_peer_whose_heartbeat_stopped_may_add_but_not_remove(stage):
    east = await beaten_by_hand(stage, relay=True)
    await stage.start("--clustermesh-heartbeat-timeout=5s", elect=True)
    await beat(east.etcd)
    await east.synced()
    await beat(east.etcd)
    await east.becomes("ready")
    beat_at = time.monotonic()
    await beat(east.etcd)
    await stage.within(5, east.status, ("stale", "HeartbeatStopped"))
    assert time.monotonic() - beat_at >= 5
    await east.delete("web")
    await east.put("db", C)
    await east.shows([A, C], [B])

    # A new connection finds the old heartbeat, which is no sign of life.
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.relay.heal()
    await east.becomes("stale", "HeartbeatStopped")
    await east.keeps([A, C], [B])
    await beat(east.etcd)
    await stage.within(10, east.shown, ([C], []))


@scenario
async def test_a_replica_found_dead_is_still_dead_after_a_visit_to_another(stage):
    replicas = [await stage.peer(configure=False) for _ in range(2)]
    health = Health("east", heartbeat_timeout=2)

    async def cause(replica):
        replica.configure(stage.config)
        async with connect(read_config(stage.config.path / "east")) as connection:
            verdict = await health.check(connection)
        return verdict.cause if isinstance(verdict, Problem) else None

    await eventually(lambda: cause(replicas[0]), Cause.NO_HEARTBEAT, period=0.5)
    assert [await cause(replica) for replica in reversed(replicas)] == [None, Cause.NO_HEARTBEAT]


@scenario
async def test_a_peer_whose_marker_vanished_removes_nothing(shared):
    east = await shared.synced_remote()
    await east.etcd.admin.delete(east.peer.marker_key())
    await east.delete("web")
    await east.becomes("stale", "NoSyncMarker")
    await east.keeps()
    await east.peer.write_marker()
    await east.shows([A], [])


@scenario
async def test_a_peer_without_markers_syncs_and_outlasts_a_slow_refill(shared):
    east = await shared.remote(publish=False, capabilities={"syncedCanaries": False})
    await east.peer.publish(marker=False)
    await east.synced()

    await east.etcd.replace()
    await east.peer.write_config()
    await east.becomes("stale", "Syncing")
    await east.keeps(seconds=6)
    for number in range(8):
        await east.put(f"other-{number}", C)
        await asyncio.sleep(1)
    await east.put("web", B)
    await east.put("db", A, C)
    await shared.within(10, east.shown, ([A, C], [B]))
    assert east.lost_nothing()
    await east.delete("web")
    await east.shows([A, C], [])


@scenario
async def test_a_cluster_config_that_changes_is_followed_and_a_broken_one_removes_nothing(shared):
    etcd = await shared.mesh_etcd("other")
    east = await shared.synced_remote(etcd=etcd)
    await etcd.admin.put(east.peer.config_key, "{not json")
    await east.becomes("stale", "BadClusterConfig")

    east.peer.cached, east.peer.cluster_id = True, 99
    east.peer.capabilities["cached"] = True
    await east.peer.write_config()
    await east.becomes("stale", "NoSyncMarker")
    await east.put("db", A, C)
    await east.put("web", B)
    await east.peer.write_marker()
    await shared.within(10, east.shown, ([A, C], [B]))
    assert east.lost_nothing()


@scenario
async def test_a_peer_that_changes_format_and_back_loses_no_endpoint(shared):
    east = await shared.synced_remote()
    east.peer.capabilities[SLICES_MODE] = BOTH_FORMATS
    await east.peer.write_config()
    await east.becomes("stale", "NoSyncMarker")
    await east.put_slice("db-1", "db", A)
    await east.put_slice("db-2", "db", C, ready=False, serving=True, terminating=True)
    await east.put_slice("web-1", "web", B)
    await east.peer.write_marker("endpointslices")
    await east.shows([A, C], [B])
    (slice_,) = await eventually(lambda: len(east.slices("db")) == 1 and east.slices("db"))
    conditions = {each["addresses"][0]: each["conditions"] for each in slice_["endpoints"]}
    assert conditions[C] == {"ready": False, "serving": True, "terminating": True}
    assert slice_["ports"][0]["appProtocol"] == "h2c"

    del east.peer.capabilities[SLICES_MODE]
    await east.peer.write_config()
    await east.synced()
    assert east.lost_nothing()


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@scenario
async def test_a_marker_from_before_a_change_of_format_does_not_count(stage, restart):
    east = await stage.remote(cached=True)
    await east.peer.write_marker("endpointslices")
    daemon = await stage.start()
    await east.synced()
    if restart:
        await daemon.stop()
    east.peer.capabilities[SLICES_MODE] = "endpointslices-only"
    await east.peer.write_config()
    if restart:
        await stage.start()
    await east.delete("db")
    await east.keeps(seconds=6)

    await east.put_slice("db-1", "db", A, C)
    await east.keeps(seconds=1.5)
    await east.put_slice("web-1", "web", B)
    await east.shows([A, C], [B])
    assert east.lost_nothing()


@scenario
async def test_an_undecodable_record_keeps_its_endpoints_also_across_a_restart(stage):
    east = await stage.remote()
    daemon = await stage.start()
    await east.synced()
    foreign = east.peer.record(east.namespace, "db", [C], cluster="west")
    await east.peer.put_raw(east.key("db"), json.dumps(foreign).encode())
    await daemon.wait_for_log("rejected a record", last_good_kept=True)
    await east.keeps()
    await daemon.stop()

    await east.delete("web")
    daemon = await stage.start()
    await daemon.wait_for_log("rejected a record", last_good_kept=False)
    await east.shows([A], [])
    await east.keeps(web=[])
    await east.delete("db")
    await east.shows([], [])


@scenario
async def test_an_undecodable_slice_holds_removals_only_without_a_last_good_value(stage):
    east = await stage.remote(capabilities={SLICES_MODE: BOTH_FORMATS})
    await east.put_slice("one", "db", A)
    await east.put_slice("two", "web", B, C)
    await east.peer.write_marker("endpointslices")
    daemon = await stage.start()
    await east.shows([A], [B, C])
    await east.peer.put_raw(east.key("one", "endpointslices"), b"not zstd")
    await east.put_slice("two", "web", B)
    await east.shows([A], [B])
    await daemon.stop()

    # Now nothing tells which Service the key belongs to.
    await east.put_slice("two", "web", C)
    await stage.start()
    await east.shows([A], [B, C])
    await east.keeps([A], [B, C])
    await east.put_slice("one", "db", A)
    await east.shows([A], [C])
    assert stage.watch.never_lost("db", A)
