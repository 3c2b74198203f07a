"""One chaos run: start calm, inflict the faults under churn, then check what is left."""

import asyncio
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial

from lab.clients.slices import SliceWatcher
from lab.waiting import background, task_group, together
from tests.chaos import edits, exports
from tests.chaos.checks import LossWatch, differences, usage
from tests.chaos.cilium import ExportWatch, wrongly_balanced
from tests.chaos.exports import AddressWatch, delete_derived_services
from tests.chaos.plan import KINDS, plan, victims
from tests.chaos.source import NAMESPACE
from tests.chaos.world import start_world
from tests.support.cilium_models import CiliumWatcher
from tests.support.scene import Scene

_PATIENCE = 90
_SECONDS_TO_UNDO = "2"


class ViolationError(Exception):
    """The daemon broke a promise."""


async def run(directory, *, seed, faults, kinds=tuple(KINDS), planted_bug=False, mean_gap=1.5):
    """Prints its progress and returns its figures. The first violation ends it."""
    violations = asyncio.Queue()

    async def stop_at_violation():
        raise ViolationError(await violations.get())

    async with Scene(directory) as scene:
        exporters = any(KINDS[kind].victims == "exports" for kind in kinds)
        world = await start_world(scene, seed, planted_bug=planted_bug, exporters=exporters)
        planned = plan(world, seed, faults, list(kinds), mean_gap)
        watchers = [
            await scene.enter_async_context(
                SliceWatcher(
                    site.plane.api, NAMESPACE, LossWatch(name, site, violations.put_nowait)
                )
            )
            for name, site in world.sites.items()
        ]
        exported = {
            (site.plane.api, namespace): ExportWatch(name, violations.put_nowait)
            for name, site in world.sites.items()
            for namespace in (NAMESPACE, exports.NAMESPACE)
        }
        models = [
            await scene.enter_async_context(CiliumWatcher(api, namespace, watch))
            for (api, namespace), watch in exported.items()
        ]
        addresses = {name: AddressWatch(name, violations.put_nowait) for name in world.sites}
        following = (addresses[name].follow(site.plane.api) for name, site in world.sites.items())
        async with background(stop_at_violation()), background(together(*following)):
            figures = await _storm_between_calms(world, planned)
            await together(*(_edit_in_calm(*each) for each in world.sites.items()))
            for name, site in world.sites.items():
                await _until_none(partial(addresses[name].unheld, site.plane.api))
            await together(*(watcher.catch_up() for watcher in (*watchers, *models)))
        if not violations.empty():
            await stop_at_violation()
        return figures | {
            "slice writes seen": sum(watcher.writes for watcher in watchers),
            "seconds to undo an edit": round(max(w.slowest_undo for w in exported.values()), 2),
            "gaps in the watch": sum(watcher.gaps for watcher in watchers),
            **sum((watch.seen for watch in (*addresses.values(), *exported.values())), Counter()),
        }


async def _storm_between_calms(world, faults):
    lasting = world.sites["lasting"].replicas[0]
    await together(*(replica.daemon.wait_until_ready() for replica in world.replicas.values()))
    await _until_none(lambda: differences(world))
    fresh = await usage(lasting)

    started = time.monotonic()
    numbered, half = list(enumerate(faults, start=1)), len(faults) // 2
    await _storm(world, numbered[:half])
    # Floods take the most memory, and a seed may leave them all to the second half.
    if any(fault.kind == "flood" for fault in faults[half:]):
        await together(*(source.flood(5) for source in victims(world)["peers"].values()))
    await _until_none(lambda: differences(world))
    # The heap fills up over the first hundred faults and then stays level, where a leak goes on.
    after = halfway = await usage(lasting)
    before = fresh._replace(mib=halfway.mib)
    await _storm(world, numbered[half:])
    ended = time.monotonic()
    await _until_none(lambda: differences(world))
    converged = time.monotonic()

    async def growth():
        nonlocal after
        after = await usage(lasting)
        return [f"the daemon grew from {before} to {after}"] if after.exceeds(before) else []

    await _until_none(growth)
    for name, replica in (world.replicas | world.exporters).items():
        if errors := replica.errors():
            raise ViolationError(f"{name} logged {len(errors)} errors; the first is {errors[0]}")
        if not replica.daemon.running:
            raise ViolationError(f"{name} ended with status {replica.daemon.returncode}")
    return {
        "faults": dict(Counter(fault.kind for fault in faults).most_common()),
        "seconds of faults": round(ended - started),
        "changes at the sources": sum(source.changes for source in world.sources.values()),
        "requests refused": dict(sum((site.refusals for site in world.sites.values()), Counter())),
        "seconds to converge": round(converged - ended, 1),
        "usage at the start": fresh,
        "usage half-way": halfway,
        "usage at the end": after,
    }


async def _edit_in_calm(name, site):
    """Checks what a storm cannot: the time to undo an edit, and the balance during a drain."""
    await edits.make_aliases(site.plane.api)
    await _until_none(partial(wrongly_balanced, name, site))
    await edits.make_global(site, 0, seconds_allowed=_SECONDS_TO_UNDO)
    await site.set_mode("east", "Drained")
    await _until_none(partial(wrongly_balanced, name, site))


async def _storm(world, faults):
    """Faults overlap, except that those of one victim take turns."""
    turns = defaultdict(asyncio.Lock)

    async def inflict(number, fault):
        kind = KINDS[fault.kind]
        async with turns[fault.victim]:
            now = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3]
            print(
                f"{now} {number:3} {fault.kind}: {fault.victim}, {fault.seconds:.1f} s", flush=True
            )
            await kind.inflict(victims(world)[kind.victims][fault.victim], fault.seconds)

    async with task_group() as churn:
        sources = world.sources.values()
        churning = [(source, churn.create_task(source.churn())) for source in sources]
        churning += [
            (s, churn.create_task(s.exports.churn(s.writer))) for s in sources if s.exports
        ]
        deleting = [
            churn.create_task(delete_derived_services(site.plane.api, site.rng))
            for site in world.sites.values()
        ]
        async with task_group() as group:
            for number, fault in faults:
                await asyncio.sleep(fault.gap)
                group.create_task(inflict(number, fault))
        for task in deleting:
            task.cancel()
        for source, task in churning:
            async with source.writer:  # not in the middle of a write
                task.cancel()


async def _until_none(problems):
    deadline = time.monotonic() + _PATIENCE
    while found := await problems():
        if time.monotonic() > deadline:
            raise ViolationError(f"after {_PATIENCE} s of calm: " + "; ".join(found))
        await asyncio.sleep(0.25)
