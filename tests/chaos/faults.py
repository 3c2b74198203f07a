"""The faults, and a seeded plan of them. Each fault undoes itself before it returns."""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple

from kube.lease import DURATION
from lab.errors import LabError

_MEAN_GAP = 1.5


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


async def restart_apiserver(site, seconds):
    await site.plane.stop()
    await site.plane.etcd.compact()
    await asyncio.sleep(seconds)
    await site.plane.start()


async def terminate_leader(site, seconds):
    leader = await site.leader()
    if status := await leader.stop():
        raise LabError(f"SIGTERM ended {leader.name} with status {status}")
    await _start_again(leader, seconds)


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


class Kind(NamedTuple):
    inflict: Callable
    victims: str
    weight: int
    seconds: tuple[float, float]


KINDS = {
    "cut-link": Kind(cut_link, "links", 16, (0.2, 5)),
    "silence-link": Kind(silence_link, "links", 12, (0.5, 8)),
    "lose-replies": Kind(lose_replies, "links", 8, (0.5, 4)),
    "forget-link": Kind(forget_link, "links", 4, (15, 20)),
    "replace-etcd": Kind(replace_etcd, "peers", 14, (3, 6)),
    "expire-leases": Kind(expire_leases, "peers", 6, (1, 5)),
    "restart-etcd": Kind(restart_etcd, "peers", 5, (0, 2)),
    "compact": Kind(compact, "peers", 14, (0, 0.5)),
    "restart-apiserver": Kind(restart_apiserver, "apiservers", 5, (0, 2)),
    "terminate-leader": Kind(terminate_leader, "leaders", 6, (0, 2)),
    "kill-leader": Kind(kill_leader, "leaders", 3, (0, 2)),
    "pause-leader": Kind(freeze_leader, "leaders", 3, (0.5, 4)),
    "freeze-leader": Kind(freeze_leader, "leaders", 2, (DURATION + 2, DURATION + 4)),
}


class Fault(NamedTuple):
    gap: float  # since the one before
    kind: str
    victim: str
    seconds: float


def victims(world):
    return {
        "links": {
            f"{name} to {other}": link
            for name, replica in world.replicas.items()
            for other, link in replica.links.items()
        },
        "peers": world.sources,
        "apiservers": {f"apiserver of {name}": site for name, site in world.sites.items()},
        "leaders": {"leader of pair": world.sites["pair"]},
    }


def plan(world, seed, count, kinds):
    """Begins with one fault of each kind, so that a short run has them all."""
    rng = random.Random(seed)
    weights = [KINDS[kind].weight for kind in kinds]
    chosen = rng.sample(kinds, len(kinds)) + rng.choices(kinds, weights, k=count)
    return [
        Fault(
            rng.uniform(0, 2 * _MEAN_GAP),
            kind,
            rng.choice(list(victims(world)[KINDS[kind].victims])),
            rng.uniform(*KINDS[kind].seconds),
        )
        for kind in chosen[:count]
    ]
