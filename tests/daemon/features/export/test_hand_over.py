"""Only an exporter with a current view of its cluster holds the lock and writes."""

from functools import partial

import pytest

from tests.support.exporting import CONFIG, HEARTBEAT
from tests.support.waits import eventually, stays

LOCK = "clustermesh-sync/exporter/east"


async def behind_relay(source, *flags, **options):
    """An exporter, and the relay through which it reaches the apiserver."""
    relay = await source.scene.relay(source.plane.port)
    kubeconfig = source.plane.kubeconfig_for(port=relay.port)
    return await source.exporter(*flags, kubeconfig=kubeconfig, **options), relay


@pytest.mark.parametrize("fault", ["cut", "silence"])
async def test_a_standby_without_its_apiserver_does_not_take_over(source, fault):
    await source.service("web", ["10.1.0.1"])
    active = await source.exporter()
    standby, relay = await behind_relay(source, wait="standing by")
    await getattr(relay, fault)()
    await source.slice("web", "web-a", ["10.1.0.2"])
    await source.service("new", ["10.1.0.3"])
    await source.wait_for("new", ["10.1.0.3"])
    await source.wait_for("web", ["10.1.0.2"])
    before = await source.revisions()

    await active.stop()
    # It waits only briefly for etcd to release the lock.
    await eventually(partial(source.etcd.admin.get, LOCK), None, timeout=20)
    await stays(partial(source.etcd.admin.get, LOCK), None)
    active.start()
    await active.wait_for_log("published")
    assert await source.revisions() == before
    assert not standby.logs("published")


async def test_a_standby_whose_watches_lag_lists_again_before_it_writes(source):
    await source.service("web", ["10.1.0.1"])
    active = await source.exporter()
    standby, relay = await behind_relay(source, wait="standing by")
    await standby.wait_until_ready()  # It stands by before it has listed.
    await eventually(lambda: relay.open_connections >= 3)
    await stays(lambda: not standby.logs("cannot watch"), seconds=0.5)  # its watches are open
    await relay.delay(60, new=False)
    await source.slice("web", "web-a", ["10.1.0.2"])
    await source.wait_for("web", ["10.1.0.2"])
    before = await source.revisions()

    await active.stop()
    await standby.wait_for_log("published")
    assert await source.revisions() == before


async def test_a_restarted_container_takes_its_lock_back_without_waiting(source):
    await source.service("web", ["10.1.0.1"])
    exporter = await source.exporter(env={"POD_UID": source.namespace.name})
    await exporter.kill()
    # Without its lease the lock never expires, however slow the restart is.
    await source.etcd.admin.put(LOCK, await source.etcd.admin.get(LOCK))
    await source.slice("web", "web-a", ["10.1.0.2"])
    exporter.start()
    await source.wait_for("web", ["10.1.0.2"])


async def test_an_active_exporter_without_its_apiserver_hands_over(source):
    await source.service("web", ["10.1.0.1"])
    _, relay = await behind_relay(source)
    await source.exporter(wait="standing by")
    await relay.cut()
    await source.slice("web", "web-a", ["10.1.0.2"])
    await eventually(partial(source.backends, "web"), ["10.1.0.2"], timeout=20)


async def test_with_no_successor_the_keys_are_kept_alive_but_never_written_again(source):
    async def beats():
        return (await source.etcd.admin.entries(HEARTBEAT))[0].version

    await source.service("web", ["10.1.0.1"])
    # A lease past half its time is given up, so a shorter one would not outlast a stall.
    flags = "--kvstore-lease-ttl=10s", "--heartbeat-period=500ms"
    _, relay = await behind_relay(source, *flags)
    before = await source.revisions()
    await relay.cut()
    await eventually(partial(source.etcd.admin.get, LOCK), None, timeout=20)
    first = await beats()
    await stays(source.revisions, before, seconds=11)
    assert await beats() > first

    await source.slice("web", "web-a", ["10.1.0.2"])
    await source.etcd.admin.revoke((await source.entries())[CONFIG].lease)
    await stays(source.entries, {}, seconds=2)
    await relay.heal()
    await source.wait_for("web", ["10.1.0.2"])
