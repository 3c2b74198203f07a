"""Faults on the way to a peer's etcd, and in that etcd."""

import asyncio
import json
import time

import pytest

from clustermesh.etcd import EtcdError, connect
from clustermesh.peers.config_file import read_config
from clustermesh.read.connector import EtcdConnector
from lab.host.ports import LOOPBACK
from lab.servers.peer_files import peer_file
from tests.faults.harness.bounds import logged_at
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import A, B, C
from tests.support.waits import eventually, stays


@scenario
async def test_a_peer_that_is_cut_off_is_kept_shown_as_stale_and_caught_up_with(shared):
    east = await shared.synced_remote(relay=True)
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.put("db", A, C)
    # Long enough for a backoff without a cap to show.
    await east.keeps(seconds=30)

    await east.relay.heal()
    await shared.within(10, east.shown, ([A, C], [B]))
    assert east.changes() == 3


@scenario
async def test_a_key_deleted_and_compacted_away_during_a_cut_loses_its_slice(shared):
    east = await shared.synced_remote(relay=True)
    await east.relay.cut()
    await east.delete("web")
    await east.etcd.compact()
    await east.relay.heal()
    await east.shows([A], [])
    assert east.changes() == 3


@scenario
async def test_a_silent_link_is_replaced(shared):
    east = await shared.synced_remote(relay=True)
    await east.relay.silence(new=False)
    await east.put("db", A, C)
    await shared.within(20, east.shown, ([A, C], [B]))
    await eventually(lambda: east.relay.open_connections, 1)
    assert east.lost_nothing()


@scenario
async def test_a_peer_that_swallowed_every_dial_is_caught_up_with(shared):
    east = await shared.synced_remote(relay=True)
    black_hole = await shared.relay(east.etcd.port)
    await black_hole.silence()
    east.relay.target = black_hole.port
    east.relay.links[0].reset()
    await east.put("db", A, C)
    await eventually(lambda: black_hole.total_connections >= 3)
    # The worst moment: a dial has just begun, and has to time out first.
    east.relay.target = east.etcd.port
    await shared.within(10, east.shown, ([A, C], [B]))
    await eventually(lambda: east.relay.open_connections, 1)


@scenario
async def test_a_long_idle_watch_keeps_its_connection(shared):
    # With this, etcd would drop a client at its third ping.
    etcd = await shared.mesh_etcd("idle", flags=["--grpc-keepalive-min-time=1h"])
    east = await shared.synced_remote(name="idle", etcd=etcd, relay=True)
    dials = east.relay.total_connections
    await stays(lambda: east.relay.total_connections, dials, seconds=35)
    await east.put("db", A, C)
    await east.shows([A, C], [B])
    assert east.relay.total_connections == dials
    assert "too_many_pings" not in shared.daemons[0].output()


@scenario
async def test_an_etcd_that_comes_back_empty_removes_nothing_before_its_marker(shared):
    east = await shared.synced_remote()
    await east.etcd.replace()
    await east.becomes("stale", "NoClusterConfig")
    await east.peer.write_config()
    await east.becomes("stale", "NoSyncMarker")
    await east.put("db", A, C)
    await east.keeps(seconds=6)

    await east.peer.write_marker()
    await shared.within(10, east.shown, ([A, C], []))


@scenario
async def test_another_etcd_behind_the_same_address_is_listed_from_its_own_revision(shared):
    east = await shared.synced_remote(name="replicas", relay=True)
    for _ in range(30):
        await east.put("db", A)
    other = await shared.mesh_etcd("replicas", authority=east.etcd.authority)
    east.peer.etcd = other
    await east.peer.publish()
    await east.put("db", A, C)

    east.relay.target = other.port
    for link in east.relay.links:
        link.reset()
    await shared.within(10, east.shown, ([A, C], [B]))
    await east.put("web", B, C)
    await east.shows([A, C], [B, C])
    assert east.lost_nothing()


@scenario
async def test_a_peer_fails_over_between_its_endpoints(shared):
    east = await shared.remote(configure=False)
    relays = [await shared.relay(east.etcd.port) for _ in range(2)]
    east.peer.configure(shared.config, endpoints=[f"https://{LOOPBACK}:{r.port}" for r in relays])
    await east.synced()
    await eventually(lambda: sum(relay.open_connections for relay in relays), 1)
    spare, used = sorted(relays, key=lambda relay: relay.open_connections)

    await used.cut()
    await east.put("db", A, C)
    await shared.within(10, east.shown, ([A, C], [B]))
    await used.heal()
    await spare.silence()
    await east.put("web", B, C)
    await shared.within(20, east.shown, ([A, C], [B, C]))
    assert east.changes() == 4


@scenario
async def test_an_endpoint_that_answers_but_stays_empty_is_left_for_another(shared):
    east = await shared.remote(name="twins", relay=True, configure=False)
    empty = await shared.mesh_etcd("twins", authority=east.etcd.authority)
    await east.relay.cut()
    endpoints = [*empty.endpoints, f"https://{LOOPBACK}:{east.relay.port}"]
    east.peer.configure(shared.config, endpoints=endpoints)
    await east.becomes("connecting", "NoClusterConfig")
    await east.relay.heal()
    await shared.within(35, east.shown, ([A], [B]))


@scenario
async def test_syncing_outlasts_a_lost_etcd_leader_and_a_lost_quorum(shared):
    etcd = await shared.mesh_etcd("trio", size=3)
    east = await shared.synced_remote(name="trio", etcd=etcd)
    leader = await etcd.leader()
    await etcd.members[leader].kill()
    survivor = await etcd.leader()
    record = east.peer.record(east.namespace, "db", [A, C])
    await etcd.admin_of(survivor).put(east.key("db"), json.dumps(record))
    await shared.within(10, east.shown, ([A, C], [B]))

    await etcd.members[survivor].kill()
    await east.becomes("stale", "Unreachable")
    await etcd.start()
    await east.put("web", B, C)
    await shared.within(10, east.shown, ([A, C], [B, C]))
    assert east.changes() == 4


@scenario
async def test_rotated_certificates_are_taken_up_with_no_slice_write(shared):
    east = await shared.synced_remote(relay=True)
    east.etcd.authority.issue("remote")
    east.peer.configure(shared.config)
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.relay.heal()
    await east.becomes("ready")

    await east.etcd.rotate_ca()
    await east.becomes("stale", "Unreachable")
    await east.keeps()
    east.peer.configure(shared.config)
    await east.put("db", A, C)
    await shared.within(10, east.shown, ([A, C], [B]))
    assert east.changes() == 3


@scenario
async def test_peers_on_one_connection_fail_and_leave_apart(shared):
    etcd = await shared.mesh_etcd("hub")
    relay = await shared.relay(etcd.port)
    file = peer_file([f"https://{LOOPBACK}:{relay.port}"], etcd.identity("local")).encode()
    one, two, three = [
        await shared.remote(etcd=etcd, cached=True, configure=False) for _ in range(3)
    ]
    shared.config.update({remote.name: file for remote in (one, two, three)})
    for remote in (one, two, three):
        await remote.synced()

    await one.peer.expire()
    await one.becomes("stale", "NoClusterConfig")
    shared.config.remove(two.name)
    await two.shows([], [])
    await three.delete("web")
    await three.shows([A], [])
    assert one.lost_nothing()
    assert relay.total_connections == 1

    shared.config.update({one.name: None, three.name: None})
    await eventually(lambda: relay.open_connections, 0)


@scenario
async def test_a_denied_peer_does_not_deafen_another_on_its_connection(shared):
    east = await shared.remote(configure=False)
    file = peer_file(east.etcd.endpoints, east.etcd.identity()).encode()
    shared.config.update({east.name: file})
    await east.synced()
    shared.config.update({"misnamed": file})
    await shared.daemons[0].wait_for_log(cluster="misnamed", cause="PermissionDenied")

    # At once: before a Service of another peer has changed three times.
    west = await shared.synced_remote()
    await east.etcd.admin.delete(east.peer.config_key)
    for addresses in ([A, C], [C], [A]):
        await west.put("db", *addresses)
        await west.shows(addresses, [B])
    third_change_at = time.monotonic()
    await east.becomes("stale", "NoClusterConfig")
    noticed = await shared.daemons[0].wait_for_log(cluster=east.name, cause="NoClusterConfig")
    assert logged_at(noticed) < third_change_at


@scenario
async def test_a_prefix_of_20_mib_is_read(shared):
    east = await shared.remote(configure=False)
    padding = {"note": "x" * (1 << 20)}
    for number in range(20):
        # These sort first, so that `db` and `web` come at the end of the listing.
        await east.peer.put(east.namespace, f"big-{number}", [C], labels=padding)
    east.peer.configure(shared.config)
    await east.synced()
    metric = "clustermesh_sync_remote_cluster_services"
    assert await shared.daemons[0].metric(metric, target_cluster=east.name) == 22


async def test_a_refused_dial_is_told_in_plain_words(start_peer, config_dir):
    east = await start_peer("east", relay=True)
    await east.relay.cut()
    with pytest.raises(EtcdError) as caught:
        async with connect(read_config(config_dir.path / "east")):
            pass
    url = f"https://{LOOPBACK}:{east.relay.port}"
    assert str(caught.value) == f"cannot reach {url}: Connection refused"


async def test_a_link_ends_when_cancelled_at_any_moment_of_its_failure(start_peer, config_dir):
    await start_peer("east")
    for steps in range(9):
        link = EtcdConnector(read_config(config_dir.path / "east"))
        task = asyncio.create_task(link.run())
        connection = await link.connection()
        await connection.probe()
        await connection.close()
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await eventually(task.cancelled, timeout=10)
