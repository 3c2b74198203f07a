"""The loop that every feature runs: events become keys, and each key is reconciled."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from daemon.runtime.supervisor import Task
from kube.cache.informer import Informer
from kube.cache.store import Origin
from kube.errors import ApiError
from kube.types import T
from kube.workqueue.queue import Lane, WorkQueue

K = TypeVar("K", bound=Hashable)

# Queued in one turn of the loop, so that probes are answered while 100,000 are.
_KEYS_AT_ONCE = 1000


class Controller(Generic[K]):
    """Calls `reconcile` for each key that is added, and again, with backoff, while it raises.

    A run is one term as leader, or the whole life of the process if not `leader_only`. It begins by
    listing the `relist` caches again, since a standby's watch may be behind. Then it takes all
    `keys`, as each resync does. `tasks` run beside it, and `reset` is called when it ends.
    Between runs, adding a key does nothing.

    Peers take turns. Name the `peer` whose change adds a key; `peer_of` gives it for other adds.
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
        self.errors: dict[K, Exception] = {}  # of the keys whose last reconcile failed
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
        """How many keys are waiting, in work or backing off."""
        return len(self.queue or ())

    @property
    def backlog(self) -> int:
        """How many keys wait for nothing but a free worker."""
        return self.queue.backlog if self.queue else 0

    def watch(self, cache: Informer[T], key_of: Callable[[T], K]) -> None:
        """Adds the key of each object that changes, as it was and as it is, unless we wrote it."""

        def changed(old: T | None, new: T | None, origin: Origin) -> None:
            if self.queue is not None and origin is not Origin.WRITE:
                for key in {key_of(each) for each in (old, new) if each}:
                    if origin is Origin.LIST:
                        self.queue.add(key, Lane.BACKGROUND)
                    else:
                        self.queue.add_batched(key)

        cache.handlers.append(changed)

    def add(self, key: K, lane: Lane = Lane.LIVE, peer: str = "") -> None:
        if self.queue is not None:
            self.queue.add(key, lane, peer)

    def add_after(self, key: K, delay: float, lane: Lane = Lane.LIVE, peer: str = "") -> None:
        if self.queue is not None:
            self.queue.add_after(key, delay, lane, peer)

    def add_batched(self, key: K, peer: str = "") -> None:
        if self.queue is not None:
            self.queue.add_batched(key, peer)

    async def run(self, resync_period: float) -> None:
        """Reconciles until cancelled."""
        for cache in self._relist:
            await cache.relist()
        queue = self.queue = self._new_queue()
        try:
            async with asyncio.TaskGroup() as group:
                for number, key in enumerate(list(self._keys()), 1):
                    queue.add(key, Lane.BACKGROUND)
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
