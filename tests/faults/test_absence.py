"""When a peer's endpoints go: with its file, or with its cache TTL, and not for our restart."""

import shutil
import time

import pytest

from tests.faults.harness.bounds import logged_at
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import A, B, C
from tests.support.waits import eventually, stays

TTL = "--clustermesh-cache-ttl=5s"
SHARED_FLAGS = [TTL]


def readiness(remote):
    slices = remote.slices("db") + remote.slices("web")
    return [endpoint["conditions"]["ready"] for each in slices for endpoint in each["endpoints"]]


@scenario
async def test_a_peer_that_is_cut_off_is_withdrawn_after_the_ttl_and_restored(shared):
    east, west = await shared.synced_remote(relay=True), await shared.synced_remote()
    cut_at = time.monotonic()
    await east.relay.cut()
    await shared.within(5, east.shown, ([], []))
    assert time.monotonic() - cut_at >= 5
    await east.becomes("expired", "Unreachable")
    await east.relay.heal()
    await shared.within(10, east.shown, ([A], [B]))
    assert west.changes() == 2


@scenario
async def test_a_dead_writers_endpoints_are_withdrawn_after_the_ttl(shared):
    east = await shared.synced_remote()
    died_at = time.monotonic()
    await east.peer.expire()
    await shared.within(5, east.shown, ([], []))
    assert time.monotonic() - died_at >= 5


@scenario
async def test_a_cut_shorter_than_the_ttl_leaves_no_timer_behind(stage):
    east = await stage.remote(relay=True)
    await stage.start("--clustermesh-cache-ttl=12s")
    await east.synced()
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.relay.heal()
    await east.keeps(seconds=13)
    assert await east.status() == ("ready", "")


@scenario
async def test_a_healthy_peer_that_takes_longer_than_the_ttl_to_list_is_not_withdrawn(stage):
    east = await stage.remote(relay=True)
    daemon = await stage.start()
    await east.synced()
    await daemon.stop()
    await east.relay.delay(0.3)
    daemon = await stage.start("--clustermesh-cache-ttl=500ms")
    await east.becomes("ready")
    await east.keeps()
    assert not daemon.front.writes()


@scenario
async def test_on_stale_unready_marks_the_endpoints_and_restores_them(stage):
    east = await stage.remote(relay=True)
    await stage.start(TTL, "--on-stale=unready", elect=True)
    await east.synced()
    cut_at = time.monotonic()
    await east.relay.cut()
    await stage.within(5, lambda: readiness(east), [False, False])
    assert time.monotonic() - cut_at >= 5
    await east.relay.heal()
    await eventually(lambda: readiness(east), [True, True])
    assert east.lost_nothing()


@pytest.mark.parametrize(("on_stale", "left"), [("withdraw", []), ("unready", [False, False])])
@scenario
async def test_the_ttl_ends_for_a_peer_never_reached_unless_it_is_cached(stage, on_stale, left):
    east, cached = await stage.remote(relay=True), await stage.remote(relay=True, cached=True)
    daemon = await stage.start()
    await east.synced()
    await cached.synced()
    await daemon.stop()
    await east.relay.cut()
    await cached.relay.cut()

    started_at = time.monotonic()
    await stage.start(TTL, f"--on-stale={on_stale}")
    await eventually(lambda: readiness(east), left)
    assert time.monotonic() - started_at >= 5
    await cached.keeps(seconds=3)
    assert cached.changes() == 2
    await east.relay.heal()
    await eventually(lambda: readiness(east), [True, True])


@scenario
async def test_the_ttl_spares_a_local_cache_that_was_never_reached(stage):
    # The slices lack our annotation, as those of Cilium's operator do.
    east = await stage.remote(relay=True)
    daemon = await stage.start()
    await east.synced()
    await daemon.stop()
    await east.relay.cut()
    crt, file = "local-etcd-client.crt", (stage.config.path / east.name).read_text()
    certificate = (stage.config.path / f"{east.name}.etcd-client.crt").read_bytes()
    stage.config.update({crt: certificate})
    stage.config.update({east.name: file.replace(f"{east.name}.etcd-client.crt", crt).encode()})

    await stage.start("--clustermesh-cache-ttl=1ms")
    await east.becomes("connecting", "Unreachable")
    await east.keeps()


@scenario
async def test_a_cached_peer_outlasts_the_ttl(shared):
    east = await shared.synced_remote(relay=True, cached=True)
    await east.relay.cut()
    await east.becomes("stale", "Unreachable")
    await east.keeps(seconds=8)
    assert await east.status() == ("stale", "Unreachable")


@scenario
async def test_after_a_restart_a_silent_peer_keeps_its_slices_and_delays_no_other(stage):
    east, west = await stage.remote(relay=True), await stage.remote()
    daemon = await stage.start()
    await east.synced()
    await west.synced()
    await daemon.kill()
    await east.relay.silence()
    await west.put("db", A, C)

    daemon = await stage.start()
    await west.shows([A, C], [B])
    await east.becomes("connecting", "Unreachable")
    first_dial_failed = await daemon.wait_for_log("cluster is not ready", cluster=east.name)
    assert daemon.front.writes()[0].time < logged_at(first_dial_failed)
    await east.keeps(seconds=5)
    assert await daemon.is_ready()
    await east.relay.heal()
    await east.becomes("ready")
    await stays(lambda: len(daemon.front.writes()), 1)


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@scenario
async def test_a_removed_service_or_peer_takes_only_its_own_slices(stage, stopped):
    east, west = await stage.remote(), await stage.remote()
    daemon = await stage.start(elect=True)
    await east.synced()
    await west.synced()
    if stopped:
        await daemon.stop()
    await east.delete("web")
    stage.config.remove(west.name)
    if stopped:
        await stage.start(elect=True)
    await stage.within(3, west.shown, ([], []))
    await east.shows([A], [])
    assert east.changes() == 3


@scenario
async def test_an_empty_missing_or_broken_config_directory_removes_nothing(stage):
    east, west = await stage.remote(), await stage.remote()
    daemon = await stage.start()
    await east.synced()
    await west.synced()
    stage.config.update({east.name: None, west.name: None})
    await daemon.wait_for_log("no longer configured")
    await east.keeps(seconds=3)
    await daemon.stop()

    shutil.rmtree(stage.config.path)
    daemon = await stage.start()
    assert "no peer was found" in (await daemon.wait_for_log("list of peers"))["problem"]
    await east.keeps(seconds=3)

    stage.config.update({east.name: b"endpoints: ["})
    west.peer.configure(stage.config)
    await east.becomes("connecting", "BadConfigFile")
    await west.becomes("ready")
    await east.keeps(seconds=3)
    assert not daemon.front.writes()
