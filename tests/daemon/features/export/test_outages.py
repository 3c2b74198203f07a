"""Exporters that stop and overlap, and servers that go away."""

from functools import partial

from aetcd import rpc

from tests.support.exporting import CONFIG, MARKERS, SERVICES, SLICES
from tests.support.waits import eventually, stays

# An exporter that waited for etcd as it stops would take 10 s, and is killed before then.
SOONER_THAN_A_TIMEOUT = 5


def last_record_and_first_marker(revisions):
    records = [at for key, at in revisions.items() if key.startswith("cilium/state/")]
    markers = [at for key, at in revisions.items() if key.startswith((CONFIG, MARKERS))]
    assert len(markers) == 7
    return max(records), min(markers)


async def test_a_restart_removes_only_its_own_stale_keys_and_rewrites_nothing(source):
    await source.service("kept", ["10.1.0.1"])
    gone = await source.service("gone", ["10.1.0.2"])
    await source.etcd.admin.put(SERVICES.replace("east", "east2") + "shop/gone", "{}")
    exporter = await source.exporter()
    before = await source.revisions()

    assert await exporter.stop(grace=SOONER_THAN_A_TIMEOUT) == 0
    assert await source.revisions() == before

    await source.api.delete(gone)
    exporter.start()
    await exporter.wait_for_log("published")
    del before[source.key("gone")], before[source.key("gone-a", SLICES)]
    assert await source.revisions() == before
    assert not exporter.logs("standing by")


async def test_a_second_exporter_waits_then_moves_every_key_to_a_lease_that_it_renews(source):
    await source.service("web", ["10.1.0.1"])
    old = await source.exporter()
    before = await source.entries()
    new = await source.exporter("--kvstore-lease-ttl=5s", wait="standing by")
    assert await source.entries() == before

    await old.stop()
    await new.wait_for_log("published")
    after = await source.entries()
    (lease,) = {kv.lease for kv in after.values()}
    assert lease != before[CONFIG].lease
    assert [kv.create_revision for kv in after.values()] == [
        kv.create_revision for kv in before.values()
    ]

    async def looks_alive():
        method = rpc.LeaseStub(source.etcd.admin.channel).LeaseTimeToLive
        left = await source.etcd.admin.call(method, rpc.LeaseTimeToLiveRequest(ID=lease))
        return left.grantedTTL / 2 <= left.TTL + 1

    await stays(looks_alive, seconds=4)


async def test_an_exporter_that_lost_the_lock_writes_nothing(source):
    await source.service("web", ["10.1.0.1"])
    exporter = await source.exporter()
    await source.etcd.admin.put("clustermesh-sync/exporter/east", "its successor")
    await source.slice("web", "web-a", ["10.1.0.2"])
    await exporter.wait_for_log("standing by", holder="its successor")
    assert await source.backends("web") == ["10.1.0.1"]

    await source.etcd.admin.delete("clustermesh-sync/exporter/east")
    await source.wait_for("web", ["10.1.0.2"])


async def test_an_emptied_etcd_is_refilled_with_the_markers_last(source):
    for number in range(70):  # more than one transaction
        await source.service(f"web-{number}", ["10.1.0.1"])
    relay = await source.scene.relay(source.etcd.port)
    exporter = await source.exporter(port=relay.port)
    keys = set(await source.entries())

    async def refilled():
        assert set(await source.entries()) == keys
        return last_record_and_first_marker(await source.revisions())

    await source.etcd.admin.revoke((await source.entries())[CONFIG].lease)
    record, marker = await eventually(refilled)
    assert record < marker

    await relay.cut()
    await source.etcd.replace()
    await source.slice("web-0", "web-0-a", ["10.1.0.2"])
    await relay.heal()
    record, marker = await eventually(refilled)
    assert record < marker
    await source.wait_for("web-0", ["10.1.0.2"])

    await relay.silence()
    assert await exporter.stop(grace=SOONER_THAN_A_TIMEOUT) == 0


async def test_records_outlast_an_apiserver_outage_and_a_restart_during_it(source):
    await source.service("web", ["10.1.0.1"])
    relay = await source.scene.relay(source.plane.port)
    exporter = await source.exporter(kubeconfig=source.plane.kubeconfig_for(port=relay.port))

    await relay.cut()
    await exporter.wait_for_log("cannot watch")
    await exporter.restart()
    await exporter.wait_for_log("cannot watch")
    await source.slice("web", "web-a", ["10.1.0.2"])
    await stays(partial(source.backends, "web"), ["10.1.0.1"], seconds=0.5)

    await relay.heal()
    await source.wait_for("web", ["10.1.0.2"])


async def test_a_read_only_certificate_is_named_as_the_cause(source):
    exporter = await source.exporter(role="remote", wait="cannot write to etcd")
    assert "a user that may write" in exporter.logs("cannot write")[0]["error"]
    assert exporter.running
