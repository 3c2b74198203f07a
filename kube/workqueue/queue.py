"""A work queue of keys. A key waits in it once, and is never handled twice at the same time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

import structlog
import tenacity

from kube.workqueue.round_robin import RoundRobin
from kube.workqueue.urgency import Urgency, current_peer, current_urgency

K = TypeVar("K", bound=Hashable)

# From 0.1 s to 5 s, of which a fifth is jitter.
_BACKOFF = tenacity.wait_exponential(0.08, max=4) + tenacity.wait_random_exponential(0.02, max=1)
# Bounds the rate of failing retries, however many keys are failing.
_PAUSE_AFTER_FAILED_RETRY = 0.2
# Waking the process costs about as much as checking a key, so many keys share one pause.
_SHORTEST_RESYNC_PAUSE = 0.03

_QUEUED: list[Urgency] = [each for each in Urgency if each is not Urgency.BATCHED]
# Each of these goes first once in sixteen turns, so that more urgent work cannot starve it.
_FIRST = {5: Urgency.RESUMED, 10: Urgency.BACKGROUND, 15: Urgency.RETRY}
_ORDERS = [(_FIRST.get(turn, Urgency.LIVE), *_QUEUED) for turn in range(16)]

_yield_current_worker = ContextVar[Callable[[], Awaitable[bool]] | None]("yield", default=None)

log = structlog.get_logger()


async def between_writes() -> bool:
    """Lets keys of LIVE urgency run first. A handler calls this between two writes for one key.

    Returns False if the handler should stop, because its key has changed and is queued again.
    """
    yield_worker = _yield_current_worker.get()
    if yield_worker is None:
        return True
    current_urgency.set(max(current_urgency.get(), Urgency.RESUMED))
    return await yield_worker()


class _DelayedAdd(NamedTuple):
    due: float
    urgency: Urgency
    timer: asyncio.TimerHandle


class WorkQueue(Generic[K]):
    """A queue that calls `handle` for each key, in up to `workers` tasks at a time.

    A key that fails is retried with backoff until it succeeds. An error's `retry_after`, if it has
    one, is the shortest delay. Errors of the `expected` types are logged as one line, and any other
    with its traceback.

    Within each urgency, peers take turns. A key's peer is the first of these that is not empty: the
    `peer` argument, `peer_of(key)`, and the peer of the work that adds the key. With none, the key
    counts for the local cluster. A key that was added for several peers runs at the first turn of
    any of them, and its retries keep those peers.
    """

    def __init__(
        self,
        name: str,
        handle: Callable[[K], Awaitable[None]],
        *,
        expected: tuple[type[Exception], ...],
        workers: int,
        batch_period: float = 0,
        peer_of: Callable[[K], str] = lambda _: "",
    ) -> None:
        self._name = name
        self._handle = handle
        self._expected = expected
        self._batch_period = batch_period
        self._peer_of = peer_of
        self._ready = {urgency: RoundRobin[K]() for urgency in _QUEUED}
        self._peers: dict[K, tuple[str, ...]] = {}  # the peers for which each key was added
        self._paused: dict[K, asyncio.Future[None]] = {}  # handlers that have lent their worker
        self._waiting: dict[K, Urgency] = {}  # in `_ready`, or joins it when its handler ends
        self._active: set[K] = set()
        self._timers: dict[K, _DelayedAdd] = {}
        self._batch_ends: dict[K, float] = {}
        self._batch_cleanup: asyncio.TimerHandle | None = None
        self._batched: dict[K, asyncio.TimerHandle] = {}  # changed again within their batch period
        self._interrupted: set[K] = set()  # keys whose handler was told to stop early
        self._failures: dict[K, tenacity.RetryCallState] = {}
        self._turns = 0
        self._free_workers = workers
        # Retries get only half of the workers, because a failure may take as long as a timeout.
        self._retry_slots = max(1, workers // 2)
        self._wakeup = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._timers) + len(self._batched) + len(self._active)

    def __contains__(self, key: K) -> bool:
        held = (self._waiting, self._timers, self._batched, self._active)
        return any(key in keys for keys in held)

    @property
    def backlog(self) -> int:
        """The number of keys that wait only for a free worker, without retries and resyncs."""
        return sum(len(keys) for urgency, keys in self._ready.items() if urgency < Urgency.RETRY)

    def add(self, key: K, urgency: Urgency = Urgency.LIVE, peer: str = "") -> None:
        """Queues the key.

        A BATCHED key is queued as LIVE at once, unless that was already done within the batch
        period. Then it is queued when that period ends.
        """
        self._record_peer(key, peer)
        if urgency is Urgency.BATCHED:
            self._enqueue_batched(key)
        else:
            self._enqueue(key, urgency)

    def add_after(
        self, key: K, delay: float, urgency: Urgency = Urgency.LIVE, peer: str = ""
    ) -> None:
        """Adds the key later, unless it is handled before then.

        If a key is added like this twice, the earlier time and the higher urgency apply.
        """
        self._record_peer(key, peer)
        self._enqueue_after(key, delay, Urgency.LIVE if urgency is Urgency.BATCHED else urgency)

    def _record_peer(self, key: K, peer: str) -> None:
        """Records the peer in whose turn the key may run next."""
        peer = peer or self._peer_of(key) or current_peer.get()
        if peer not in (peers := self._peers.get(key, ())):
            self._peers[key] = (*peers, peer)
            if key in self._waiting and key not in self._active:
                self._ready[self._waiting[key]].put(key, (peer,))

    def _enqueue(self, key: K, urgency: Urgency) -> None:
        current = self._waiting.get(key)
        if current is not None and current <= urgency:
            return
        self._waiting[key] = urgency
        if key not in self._active:
            if current is not None:
                self._ready[current].remove(key)
            self._ready[urgency].put(key, self._peers[key])
            self._wakeup.set()

    def _enqueue_after(self, key: K, delay: float, urgency: Urgency) -> None:
        if key in self._waiting and self._waiting[key] <= urgency:
            return
        now = time.monotonic()
        due = now + delay
        if other := self._timers.get(key):
            if other.due <= due and other.urgency <= urgency:
                return
            other.timer.cancel()
            due, urgency = min(due, other.due), min(urgency, other.urgency)
        timer = asyncio.get_running_loop().call_later(max(0, due - now), self._due, key)
        self._timers[key] = _DelayedAdd(due, urgency, timer)

    def _enqueue_batched(self, key: K) -> None:
        if key in self._batched:
            return
        # Most keys change once in a period, so only a second change gets a timer of its own.
        now, loop = time.monotonic(), asyncio.get_running_loop()
        if (left := self._batch_ends.get(key, now) - now) > 0:
            self._batched[key] = loop.call_later(left, self._end_batch, key)
            return
        self._enqueue(key, Urgency.LIVE)
        if self._batch_period:
            self._batch_ends[key] = now + self._batch_period
            self._batch_cleanup = self._batch_cleanup or loop.call_later(
                self._batch_period, self._forget_batches
            )

    async def run(self) -> None:
        """Hands keys to handlers until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    while self._free_workers and (urgency := self._next_urgency()) is not None:
                        self._start(group, urgency)
                    self._wakeup.clear()
                    await self._wakeup.wait()
        finally:
            for timer in (*self._batched.values(), *(each.timer for each in self._timers.values())):
                timer.cancel()
            self._timers.clear()
            self._batch_ends.clear()
            self._batched.clear()

    async def resync(self, keys: Callable[[], Iterable[K]], period: float) -> None:
        """Queues every key once per `period`, a few at a time, in case an event was missed."""
        while period:
            await asyncio.sleep(period / 2)
            every = list(keys())
            pause = 0.0
            for key in every:
                if key not in self:  # adding a key that is backing off would retry it early
                    self.add(key, Urgency.RESYNC)
                if (pause := pause + period / 2 / len(every)) >= _SHORTEST_RESYNC_PAUSE:
                    await asyncio.sleep(pause)
                    pause = 0

    def _due(self, key: K) -> None:
        self._enqueue(key, self._timers.pop(key).urgency)

    def _end_batch(self, key: K) -> None:
        del self._batched[key]
        self._batch_ends.pop(key, None)
        self._enqueue_batched(key)

    def _forget_batches(self) -> None:
        now, loop = time.monotonic(), asyncio.get_running_loop()
        self._batch_ends = {key: end for key, end in self._batch_ends.items() if end > now}
        self._batch_cleanup = None
        if self._batch_ends:
            self._batch_cleanup = loop.call_later(self._batch_period, self._forget_batches)

    def _next_urgency(self) -> Urgency | None:
        for urgency in _ORDERS[self._turns % len(_ORDERS)]:
            if self._ready[urgency] and (urgency is not Urgency.RETRY or self._retry_slots):
                self._turns += 1
                return urgency
        return None

    def _start(self, group: asyncio.TaskGroup, urgency: Urgency) -> None:
        key, peer = self._ready[urgency].pop()
        self._free_workers -= 1
        if paused := self._paused.pop(key, None):
            paused.set_result(None)
            return
        del self._waiting[key]
        self._active.add(key)
        self._retry_slots -= urgency is Urgency.RETRY
        group.create_task(self._work(key, urgency, peer))

    async def _work(self, key: K, urgency: Urgency, peer: str) -> None:
        current_urgency.set(urgency)
        current_peer.set(peer)
        _yield_current_worker.set(lambda: self._yield_worker(key, urgency, peer))
        try:
            await self._process(key)
            if urgency is Urgency.RETRY and key in self._failures:
                await asyncio.sleep(_PAUSE_AFTER_FAILED_RETRY)
        finally:
            self._retry_slots += urgency is Urgency.RETRY
            self._free_workers += 1
            if self._waiting or self._paused:
                self._wakeup.set()

    async def _process(self, key: K) -> None:
        # The handler reads the current state, which covers every change until now.
        self._waiting.pop(key, None)
        peers = self._peers.pop(key)
        if batch := self._batched.pop(key, None):
            batch.cancel()
        if delayed := self._timers.pop(key, None):
            delayed.timer.cancel()
        try:
            await self._handle(key)
        except self._expected as error:
            log.warning(f"{self._name} failed; will retry", key=key, error=str(error))
            self._back_off(key, peers, getattr(error, "retry_after", 0))
        except Exception:
            log.exception(f"{self._name} hit a bug; will retry", key=key)
            self._back_off(key, peers, 0)
        else:
            self._failures.pop(key, None)
        finally:
            self._active.remove(key)
            if key in self._waiting:
                self._ready[self._waiting[key]].put(key, self._peers[key])
                self._wakeup.set()
            else:
                self._interrupted.discard(key)

    async def _yield_worker(self, key: K, urgency: Urgency, peer: str) -> bool:
        """Lends the key's worker to a waiting live key, and waits to get a worker back.

        Returns False if the key itself has changed meanwhile, so that its plan is outdated.
        """
        if self._ready[Urgency.LIVE] and not self._free_workers:
            # A live key waits for all live keys of its own peer, but takes turns with other peers.
            stays_live = urgency is Urgency.LIVE and not self._ready[Urgency.LIVE].count(peer)
            self._ready[Urgency.LIVE if stays_live else Urgency.RESUMED].put(key, (peer,))
            resumed = self._paused[key] = asyncio.get_running_loop().create_future()
            self._free_workers += 1
            self._wakeup.set()
            await resumed
        # A key that keeps changing is interrupted only once, or its last writes would starve.
        if self._waiting.get(key) is Urgency.LIVE and key not in self._interrupted:
            self._interrupted.add(key)
            return False
        return True

    def _back_off(self, key: K, peers: Iterable[str], at_least: float) -> None:
        if state := self._failures.get(key):
            state.prepare_for_next_attempt()
        else:
            state = self._failures[key] = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        delay = max(_BACKOFF(state), at_least)
        for peer in peers:
            self.add_after(key, delay, Urgency.RETRY, peer)
