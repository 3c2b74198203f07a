"""The faults. Each undoes itself before it returns."""

import asyncio
import math
import random
import re
import time
from contextlib import suppress

from lab.clients import objects
from lab.errors import LabError
from lab.waiting import together
from tests.chaos.checks import needlessly_serving
from tests.chaos.source import NAMESPACE, SERVICES
from tests.faults.harness.priority_level import OneSeat
from tests.faults.harness.webhook import Webhook
from tests.support.steering import SHARE
from tests.support.waits import eventually

_REJECTED = rf'(?m)^apiserver_flowcontrol_rejected_requests_total{{.*"{NAMESPACE}".*}} (\S+)'


async def cut_link(relay, seconds):
    await relay.cut()
    await asyncio.sleep(seconds)
    await relay.heal()


async def silence_link(relay, seconds):
    await relay.silence()
    await asyncio.sleep(seconds)
    await relay.heal()


async def lose_replies(relay, seconds):
    """Writes then take effect without the writer knowing."""
    await relay.silence(requests=False)
    await asyncio.sleep(seconds)
    await relay.heal()


async def forget_link(relay, seconds):
    """As a NAT does: new connections work, and the daemon has to notice that the old do not."""
    await relay.silence(new=False)
    await asyncio.sleep(seconds)
    await relay.heal()


async def replace_etcd(source, seconds):
    async with source.writer:
        await source.peer.etcd.replace()
        _lose_keys(source)
        if source.peer.cached:  # This peer also comes back in the other format.
            source.kind = "services" if source.kind == "endpointslices" else "endpointslices"
    await source.fill(seconds)


async def expire_leases(source, seconds):
    async with source.writer:
        await source.peer.expire()
        _lose_keys(source)
        await asyncio.sleep(seconds / 2)
    await source.fill(seconds / 2)


def _lose_keys(source):
    source.peer.records.clear()
    for _ in range(5):
        source.change_unwritten()


async def restart_etcd(source, seconds):
    async with source.writer:
        await source.peer.etcd.stop()
        await asyncio.sleep(seconds)
        await source.peer.etcd.start()


async def compact(source, seconds):
    """Right after a burst, while watches are still behind."""
    for _ in range(10):
        await source.change()
    await source.peer.etcd.compact()
    await asyncio.sleep(seconds)


async def flood(source, seconds):
    await source.flood(seconds)


async def hand_over_export(source, seconds, *, lose):
    """The standby loses its apiserver, backends change, and the active exporter restarts."""
    active, standby = await source.active_and_standby()
    link = standby.links["apiserver"]
    await lose(link)
    for _ in range(10):
        await source.change()
    await asyncio.sleep(1)  # for the importers to show what the standby has missed
    await _terminate(active.daemon, seconds)
    await link.heal()


async def refuse_writes(site, seconds, *, operation):
    """Refusing one operation alone tests that a backend leaves no slice before it has another."""
    webhook = Webhook(SERVICES[2:], operations=[operation])
    async with webhook.installed(site.plane, NAMESPACE):
        await asyncio.sleep(seconds)
        with suppress(AssertionError):  # on a busy machine, the first such write may come late
            await eventually(webhook.refusals.total, timeout=10)
    site.refusals["webhook"] += webhook.refusals.total()


async def throttle(site, seconds):
    """The daemons get one seat, for their Lease too, and someone else takes it half the time."""

    async def rejected():
        metrics = await site.plane.client.request("GET", "/metrics")
        return sum(int(float(count)) for count in re.findall(_REJECTED, metrics.decode()))

    async with OneSeat(site.plane, NAMESPACE, site.token).in_force() as seat:
        before, ends = await rejected(), time.monotonic() + seconds
        while time.monotonic() < ends:
            async with seat.taken():
                await asyncio.sleep(1)
            await asyncio.sleep(1)
        site.refusals["priority level"] += await rejected() - before


async def drain(site, seconds):
    peer = _some_peer(site, seconds)
    await site.set_mode(peer, "Drained", gracePeriod=f"{seconds / 2:.3f}s")
    await asyncio.sleep(seconds)
    await site.set_mode(peer, "Active")


async def declare_drain(site, seconds):
    """A peer drains itself, or the importing cluster does."""
    cluster = random.Random(seconds).choice(["local", *sorted(site.sources)])
    site.health.set(cluster, drain="chaos")
    await asyncio.sleep(seconds)
    site.health.set(cluster)


async def cut_pods(site, seconds):
    """The daemons get the verdict, and must act on it whatever else is broken."""
    peer = _some_peer(site, seconds)
    site.health.set(peer, reachable=False)
    await asyncio.sleep(seconds)
    await eventually(lambda: needlessly_serving(site, peer), [], timeout=180, period=0.5)
    site.health.set(peer)


async def limit_shares(site, seconds):
    """One peer gets a share from its policy, and another from some Services' annotations."""
    rng = random.Random(seconds)
    by_policy, by_annotation = rng.sample(sorted(site.sources), 2)
    services = [objects.global_service(NAMESPACE, name) for name in rng.sample(SERVICES[:-1], 3)]
    await site.set_mode(by_policy, "Active", share=rng.choice((1, 10, 50)))
    for value in (f"{by_annotation}=20%", "mistyped", None):
        for each in services:
            await site.plane.api.patch(each, {"metadata": {"annotations": {SHARE: value}}})
        await asyncio.sleep(seconds / 3)
    await site.set_mode(by_policy, "Active")


async def block(site, seconds):
    peer = _some_peer(site, seconds)
    site.blocked_until[peer] = math.inf
    await site.set_mode(peer, "Blocked")
    await asyncio.sleep(seconds)
    site.blocked_until[peer] = await site.set_mode(peer, "Active")


def _some_peer(site, seed):
    return random.Random(seed).choice(sorted(site.sources))


async def restart_apiserver(site, seconds):
    await site.plane.stop()
    await site.plane.etcd.compact()
    await asyncio.sleep(seconds)
    await site.plane.start()


async def terminate_leader(site, seconds):
    await _terminate(await site.leader(), seconds)


async def _terminate(process, seconds):
    # The last fault may have just started it, and Python itself does not handle SIGTERM.
    await process.wait_for_log("starting", timeout=180)
    if status := await process.stop():
        raise LabError(f"SIGTERM ended {process.name} with status {status}")
    await _start_again(process, seconds)


async def change_exports_via(site, seconds):
    """Restarts the replicas in the other mode, and back again while the Services are renamed."""
    daemons = [replica.daemon for replica in site.replicas]

    async def restart(old, new):
        for daemon in daemons:
            daemon.argv[daemon.argv.index(f"--exports-via={old}")] = f"--exports-via={new}"
        await together(*(_terminate(daemon, 0) for daemon in daemons))

    await restart("exporter", "cilium")
    await eventually(lambda: any(d.logs("moved an import") for d in daemons), timeout=180)
    await asyncio.sleep(seconds)
    await restart("cilium", "exporter")


async def kill_leader(site, seconds):
    leader = await site.leader()
    await leader.kill()
    await _start_again(leader, seconds)


async def _start_again(daemon, seconds):
    await asyncio.sleep(seconds)
    daemon.start()


async def freeze_leader(site, seconds):
    leader = await site.leader()
    leader.freeze()
    await asyncio.sleep(seconds)
    leader.thaw()
