"""`Controller.watch`: which keys an event queues, how urgently, and for which peer."""

import asyncio
from contextlib import asynccontextmanager

from daemon.runtime.controller import Controller
from kube.cache.store import Origin, Store
from kube.listeners import Listeners
from kube.types import Object, ObjectMeta
from kube.workqueue.urgency import Urgency, current_peer, current_urgency


def obj(revision, keys):
    labels = dict.fromkeys(keys, "")
    return Object(ObjectMeta(name="a", uid="a", resource_version=str(revision), labels=labels))


def labels_of(each):
    return each.metadata.labels


@asynccontextmanager
async def running(**options):
    """A running controller, and a function that returns its reconciles since the last call."""
    seen = []

    async def reconcile(key):
        seen.append((key, current_urgency.get(), current_peer.get()))

    async def reconciled():
        for _ in range(20):  # nothing here waits for I/O, so each step takes a turn of the loop
            await asyncio.sleep(0)
        found, seen[:] = seen[:], []
        return found

    controller = Controller("test", reconcile, list, **options)
    async with asyncio.TaskGroup() as group:
        task = group.create_task(controller.run(0))
        await reconciled()
        yield controller, reconciled
        task.cancel()


async def test_a_changed_object_queues_the_keys_of_both_its_versions_unless_we_wrote_it():
    store = Store()
    async with running() as (controller, reconciled):
        controller.watch(store, labels_of)
        store.finish_listing([obj(1, "ab")], 1)
        assert await reconciled() == [(key, Urgency.BACKGROUND, "") for key in "ab"]
        store.observe(obj(2, "bc"), deleted=False)
        assert await reconciled() == [(key, Urgency.LIVE, "") for key in "abc"]
        store.learn(obj(3, "d"), Origin.WRITE)
        assert await reconciled() == []


async def test_only_a_second_watch_event_waits_for_the_batch_period():
    store = Store()
    store.finish_listing([obj(1, "a")], 1)
    async with running(batch_period=3600) as (controller, reconciled):
        controller.watch(store, labels_of)
        store.observe(obj(2, "a"), deleted=False)
        assert (await reconciled(), controller.depth) == ([("a", Urgency.LIVE, "")], 0)
        store.observe(obj(3, "a"), deleted=False)
        assert (await reconciled(), controller.depth) == ([], 1)


async def test_listeners_give_the_urgency_and_the_peer_of_their_events():
    records = Listeners(
        urgency_of=lambda _, live: Urgency.of_remote_change(live), peer_of=lambda peer, _: peer
    )
    plain = Listeners()
    async with running() as (controller, reconciled):
        controller.watch(records, lambda peer, _: [peer[0]])
        controller.watch(plain, lambda: ["plain"])
        controller.watch(plain, lambda: ["urgent"], urgency=Urgency.LIVE)
        records.notify("east", False)
        records.notify("west", True)
        plain.notify()
        assert await reconciled() == [
            ("w", Urgency.LIVE, "west"),
            ("urgent", Urgency.LIVE, ""),
            ("e", Urgency.BACKGROUND, "east"),
            ("plain", Urgency.BACKGROUND, ""),
        ]
