"""Several daemons on one Lease."""

import asyncio

import pytest

from lab.host.ports import LOOPBACK
from lab.servers.peer_files import ConfigDirectory
from tests.faults.harness.bounds import READ_PAUSE, within
from tests.faults.harness.scenario import scenario
from tests.faults.harness.stage import A, B, C
from tests.support.waits import eventually, stays


async def replicas(stage, east, standby_config=None, **options):
    leader = await stage.start(elect=True, **options)
    await east.synced()
    standby = await stage.start(elect=True, config=standby_config)
    await standby.wait_for_log("standing by")
    await east.becomes("ready", daemon=standby)
    return leader, standby


@pytest.mark.parametrize(("end", "reads"), [("stop", 2), ("kill", 18)], ids=["SIGTERM", "SIGKILL"])
@scenario
async def test_a_warm_standby_writes_nothing_then_takes_over_and_rewrites_nothing(
    stage, end, reads
):
    east = await stage.remote()
    leader, standby = await replicas(stage, east)
    await east.put("web", B, C)
    await east.shows([A], [B, C])
    await stays(lambda: standby.front.writes(resource=""), [], seconds=3)

    assert await getattr(leader, end)() == (0 if end == "stop" else -9)
    await east.put("db", A, C)
    await east.shows([A, C], [B, C])
    await stays(lambda: len(standby.front.writes()), 1, seconds=2)
    # It takes a released Lease at its next read, and any other once that has lasted 15 s.
    last_held, taken = leader.front.writes("leases")[-1], standby.front.writes("leases")[0]
    waited = [e for e in standby.front.reads("leases") if last_held.time < e.time < taken.time]
    assert len(waited) <= reads
    # Then it writes before its second renewal.
    written = standby.front.writes()[0]
    assert sum(each.time < written.time for each in standby.front.writes("leases")[1:]) < 2


@pytest.mark.parametrize("trouble", ["slow", "conflicts"])
@scenario
async def test_the_lease_is_released_if_the_first_try_is_slow_or_conflicts(stage, trouble):
    east = await stage.remote()
    leader = await stage.start(elect=True)
    await east.synced()
    identity = leader.logs("leading")[0]["identity"].encode()
    metadata = {"namespace": stage.local.name, "name": "clustermesh-sync"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
    api = stage.local.api

    async def disturb_the_release(exchange):
        if exchange.method == "PUT" and "leases" in exchange.path and identity not in exchange.body:
            leader.front.before_relaying = None
            if trouble == "slow":
                await asyncio.sleep(1.1)
            else:
                await api.patch(lease, {"metadata": {"labels": {"edited": "yes"}}})

    leader.front.before_relaying = disturb_the_release
    assert await leader.stop() == 0
    releases = [each for each in leader.front.writes("leases") if identity not in each.body]
    assert releases[-1].status == 200
    assert trouble == "slow" or releases[0].status == 409
    assert not (await api.get(lease))["spec"].get("holderIdentity")


@scenario
async def test_a_restarted_container_takes_its_lease_back_without_waiting(stage):
    east = await stage.remote()
    leader, standby = await replicas(stage, east, env={"POD_UID": stage.local.name})
    standby.freeze()  # On a busy machine, the restart may take longer than the Lease lasts.
    crashed = leader.logs("leading")[0]["identity"]
    await leader.kill()
    await east.put("db", A, C)
    leader.start()

    restarted = (await leader.wait_for_log("leading"))["identity"]
    assert restarted != crashed
    assert leader.logs("taking the Lease back", holder=crashed)
    assert not leader.logs("standing by")
    standby.thaw()
    await standby.wait_for_log("standing by", holder=restarted)
    await east.shows([A, C], [B])
    assert (len(leader.front.writes()), len(standby.front.writes())) == (3, 0)


@scenario
async def test_a_second_process_in_the_leaders_pod_stands_by(stage):
    east, env = await stage.remote(), {"POD_UID": stage.local.name}
    leader = await stage.start(elect=True, env=env)
    holder = (await leader.wait_for_log("leading"))["identity"]
    second = await stage.start(elect=True, env=env)
    await second.wait_for_log("standing by", holder=holder)
    await east.synced()
    assert not second.logs("leading")


@scenario
async def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(stage):
    east = await stage.remote()
    leader, standby = await replicas(stage, east, relay=True)
    await leader.relay.silence()
    await within(
        12,
        lambda: len(standby.front.reads("leases")),
        lambda: len(leader.logs("lost the Lease")),
        1,
        pause=READ_PAUSE,
    )
    taken = await standby.wait_for_log("leading")
    assert leader.logs("lost the Lease")[0]["time"] < taken["time"]

    await leader.relay.heal()
    await leader.wait_for_log("standing by", holder=taken["identity"])
    await east.put("db", A, C)
    await east.shows([A, C], [B])
    assert (len(leader.front.writes()), len(standby.front.writes())) == (2, 1)

    await standby.stop()
    await east.delete("web")
    await east.shows([A, C], [])


@scenario
async def test_a_leader_frozen_past_its_lease_wakes_as_a_standby(stage):
    east = await stage.remote()
    leader, standby = await replicas(stage, east)
    leader.freeze()
    # It will wake to this change, long overtaken by the next.
    await east.delete("db")
    await east.put("db", A, C)
    await east.shows([A, C], [B])

    leader.thaw()
    await leader.wait_for_log("standing by", holder=standby.logs("leading")[0]["identity"])
    await east.put("web", B, C)
    await east.shows([A, C], [B, C])
    await stays(lambda: len(leader.front.writes()), 2, seconds=2)
    assert east.lost_nothing()


@scenario
async def test_a_standby_with_an_older_view_undoes_nothing_when_it_takes_over(stage):
    east = await stage.remote()
    relay, config = await stage.relay(east.etcd.port), ConfigDirectory(stage.directory / "standby")
    east.peer.configure(config, endpoints=[f"https://{LOOPBACK}:{relay.port}"])
    leader, standby = await replicas(stage, east, standby_config=config)
    await relay.silence()
    await east.put("db", A, C)
    await east.delete("web")
    await east.shows([A, C], [])

    await leader.stop()
    await standby.wait_for_log("leading")
    await east.keeps([A, C], [], seconds=3)
    await relay.heal()
    await east.put("db", C)
    await east.shows([C], [])
    await eventually(lambda: len(standby.front.writes()), 1)


@scenario
async def test_a_live_change_that_waited_for_a_new_leaders_view_still_goes_first(stage):
    east = await stage.remote(relay=True)
    backlog = [f"other-{number}" for number in range(30)]
    for name in backlog:
        await east.put(name, C)
    leader = await stage.start(elect=True)
    await east.synced()
    standby = await stage.start("--clustermesh-concurrent-service-endpoint-syncs=1", elect=True)
    await east.becomes("ready", daemon=standby)
    standby.freeze()
    await leader.stop()
    for name in backlog:
        await stage.local.service(name)

    await east.relay.delay(2)  # so the view takes some seconds to confirm
    standby.thaw()
    await standby.wait_for_log("leading")
    await east.put("db", A, C)
    await eventually(lambda: len(standby.front.writes()), len(backlog) + 1)
    # The background lane has one turn in sixteen.
    assert any(A.encode() in write.body for write in standby.front.writes()[:2])
