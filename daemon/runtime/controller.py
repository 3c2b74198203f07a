"""The loop that every feature runs: events become keys, and each key is reconciled."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, overload

from daemon.runtime.supervisor import Task
from kube.cache.informer import Informer
from kube.cache.store import Origin, Store
from kube.errors import ApiError
from kube.listeners import Listeners
from kube.types import T
from kube.workqueue.queue import WorkQueue
from kube.workqueue.urgency import Urgency

K = TypeVar("K", bound=Hashable)
P = ParamSpec("P")

# A run's first keys are queued this many at a time, so that probes are answered in between.
_KEYS_AT_ONCE = 1000


class Controller(Generic[K]):
    """A work queue with a reconcile function. A key is retried, with backoff, while that raises.

    A run lasts for one term as leader or, if not `leader_only`, for the life of the process:

    1. List the `relist` caches again, since a standby's watch may be behind.
    2. Queue all `keys`. Each resync does that again.
    3. Reconcile the queued keys, while `tasks` run alongside.
    4. When the run ends, call `reset`. Until the next run, adding a key does nothing.

    Peers take turns in the queue. `peer_of` gives the peer of a key that is added without one.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[None]],
        keys: Callable[[], Iterable[K]],
        *,
        workers: int = 1,
        batch_period: float = 0,
        peer_of: Callable[[K], str] = lambda _: "",
        expected: tuple[type[Exception], ...] = (ApiError,),
        leader_only: bool = True,
        relist: Sequence[Informer[Any]] = (),
        tasks: Sequence[Task] = (),
        reset: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        self.leader_only = leader_only
        self.queue: WorkQueue[K] | None = None
        self.errors: dict[K, Exception] = {}  # the error of each key whose last reconcile failed
        self.results = Counter({"success": 0, "error": 0})
        self._reconcile = reconcile
        self._keys = keys
        self._relist = relist
        self._tasks = tasks
        self._reset = reset
        self._new_queue = partial(
            WorkQueue[K],
            name,
            self._handle,
            expected=expected,
            workers=workers,
            batch_period=batch_period,
            peer_of=peer_of,
        )

    @property
    def depth(self) -> int:
        """The number of keys that are waiting, being reconciled or backing off."""
        return len(self.queue or ())

    @property
    def backlog(self) -> int:
        """The number of keys that wait only for a free worker."""
        return self.queue.backlog if self.queue else 0

    @overload
    def watch(
        self,
        source: Store[T],
        keys_of: Callable[[T], Iterable[K]],
        *,
        urgency: Urgency | None = None,
        delay: float = 0,
    ) -> None: ...

    @overload
    def watch(
        self,
        source: Listeners[P],
        keys_of: Callable[P, Iterable[K]],
        *,
        urgency: Urgency | None = None,
        delay: float = 0,
    ) -> None: ...

    def watch(
        self,
        source: Store[Any] | Listeners[...],
        keys_of: Callable[..., Iterable[K]],
        *,
        urgency: Urgency | None = None,
        delay: float = 0,
    ) -> None:
        """Queues the keys that `keys_of` returns for each event of `source`.

        For a cache, `keys_of` gets the old and then the new version of the changed object. Our own
        writes are ignored, a listing is BACKGROUND, and a watch event is BATCHED.

        For `Listeners`, `keys_of` gets the event's arguments, and the source gives the urgency
        and the peer. Watch a cache's `handlers` to see both versions at once, or our own writes.

        `urgency` overrides the event's own. With a `delay`, keys are queued as by `add_after`.
        `keys_of` is called only during a run.
        """

        def add(keys: Iterable[K], of_event: Urgency, peer: str = "") -> None:
            # A key that was added twice would count as a second change in its batch period.
            chosen = of_event if urgency is None else urgency
            for key in dict.fromkeys(keys):
                if delay:
                    self.add_after(key, delay, chosen, peer)
                else:
                    self.add(key, chosen, peer)

        if isinstance(source, Store):

            def object_changed(old: object, new: object, origin: Origin) -> None:
                if self.queue is not None and origin is not Origin.WRITE:
                    keys = (key for each in (old, new) if each for key in keys_of(each))
                    add(keys, Urgency.BACKGROUND if origin is Origin.LIST else Urgency.BATCHED)

            source.handlers.append(object_changed)
        else:

            def notified(*event: object) -> None:
                if self.queue is not None:
                    add(keys_of(*event), source.urgency_of(*event), source.peer_of(*event))

            source.append(notified)

    def add(self, key: K, urgency: Urgency = Urgency.LIVE, peer: str = "") -> None:
        if self.queue is not None:
            self.queue.add(key, urgency, peer)

    def add_after(
        self, key: K, delay: float, urgency: Urgency = Urgency.LIVE, peer: str = ""
    ) -> None:
        if self.queue is not None:
            self.queue.add_after(key, delay, urgency, peer)

    async def run(self, resync_period: float) -> None:
        """Reconciles until cancelled."""
        for cache in self._relist:
            await cache.relist()
        queue = self.queue = self._new_queue()
        try:
            async with asyncio.TaskGroup() as group:
                for number, key in enumerate(list(self._keys()), 1):
                    queue.add(key, Urgency.BACKGROUND)
                    if not number % _KEYS_AT_ONCE:
                        await asyncio.sleep(0)
                for task in self._tasks:
                    group.create_task(task())
                group.create_task(queue.resync(self._keys, resync_period))
                await queue.run()
        finally:
            self.queue = None
            self.errors.clear()
            self._reset()

    async def _handle(self, key: K) -> None:
        try:
            await self._reconcile(key)
        except Exception as error:
            self.results["error"] += 1
            self.errors[key] = error
            raise
        self.results["success"] += 1
        self.errors.pop(key, None)
