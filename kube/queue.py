"""A queue of keys. A key waits in it once, and no two workers hold the same key."""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import structlog

K = TypeVar("K", bound=Hashable)

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
# Bounds the rate of failing retries, however many keys are failing.
_PAUSE_AFTER_FAILED_RETRY = 0.2

log = structlog.get_logger()


class Lane(IntEnum):
    """In order of urgency."""

    LIVE = 0
    BACKGROUND = 1
    RETRY = 2


# Each lesser lane goes first once in sixteen turns, so that a busy one cannot starve it.
_TURNS = (
    *[(Lane.LIVE, Lane.BACKGROUND, Lane.RETRY)] * 14,
    (Lane.BACKGROUND, Lane.LIVE, Lane.RETRY),
    (Lane.RETRY, Lane.LIVE, Lane.BACKGROUND),
)


class _Appointment(NamedTuple):
    due: float
    lane: Lane
    timer: asyncio.TimerHandle


class WorkQueue(Generic[K]):
    """Runs `handle` for each key. A key whose handler raises is retried for ever.

    Errors of the `expected` kinds are logged as one line, and any other with its traceback.
    """

    def __init__(
        self,
        name: str,
        handle: Callable[[K], Awaitable[None]],
        *,
        expected: tuple[type[Exception], ...],
        workers: int,
        batch_period: float = 0,
    ) -> None:
        self._name = name
        self._handle = handle
        self._expected = expected
        self._workers = workers
        self._batch_period = batch_period
        self._lanes: tuple[OrderedDict[K, None], ...] = tuple(OrderedDict() for _ in Lane)
        self._waiting: dict[K, Lane] = {}  # in a lane, or to join it once its worker is done
        self._active: set[K] = set()
        self._timers: dict[K, _Appointment] = {}
        self._batch_ends: OrderedDict[K, float] = OrderedDict()
        self._failures: dict[K, int] = {}
        self._turns = 0
        self._idle: list[asyncio.Future[None]] = []
        # Keys that fail slowly must leave workers for the rest.
        self._retry_slots = max(1, workers // 2)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._timers) + len(self._active)

    def __contains__(self, key: K) -> bool:
        return key in self._waiting or key in self._timers or key in self._active

    @property
    def backlog(self) -> int:
        """How many keys wait for nothing but a free worker, retries aside."""
        return len(self._lanes[Lane.LIVE]) + len(self._lanes[Lane.BACKGROUND])

    def add(self, key: K, lane: Lane = Lane.LIVE) -> None:
        current = self._waiting.get(key)
        if current is not None and current <= lane:
            return
        self._waiting[key] = lane
        if key not in self._active:
            if current is not None:
                del self._lanes[current][key]
            self._offer(key, lane)

    def add_after(self, key: K, delay: float, lane: Lane = Lane.LIVE) -> None:
        """Adds the key later, unless it is handled before then.

        Two such calls join: the earlier time and the more urgent lane count.
        """
        now = time.monotonic()
        due = now + delay
        if other := self._timers.get(key):
            if other.due <= due and other.lane <= lane:
                return
            other.timer.cancel()
            due, lane = min(due, other.due), min(lane, other.lane)
        timer = asyncio.get_running_loop().call_later(max(0, due - now), self._due, key)
        self._timers[key] = _Appointment(due, lane, timer)

    def add_batched(self, key: K) -> None:
        """Adds the key at once, unless that was done within the batch period: then at its end."""
        now = time.monotonic()
        ends = self._batch_ends
        while ends and next(iter(ends.values())) <= now:
            ends.popitem(last=False)
        if key in ends:
            self.add_after(key, ends[key] - now)
        else:
            ends[key] = now + self._batch_period
            self.add(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self._workers):
                    group.create_task(self._work())
        finally:
            for appointment in self._timers.values():
                appointment.timer.cancel()
            self._timers.clear()

    def _due(self, key: K) -> None:
        lane = self._timers.pop(key).lane
        if lane is Lane.LIVE:
            # A joined write opens a period of its own, or a steady stream would get two a period.
            self._batch_ends.pop(key, None)
            self._batch_ends[key] = time.monotonic() + self._batch_period
        self.add(key, lane)

    def _offer(self, key: K, lane: Lane) -> None:
        self._lanes[lane][key] = None
        while self._idle:
            if not (worker := self._idle.pop()).done():
                worker.set_result(None)
                break

    async def _work(self) -> None:
        while True:
            if (lane := self._next_lane()) is None:
                self._idle.append(wakeup := asyncio.get_running_loop().create_future())
                await wakeup
                continue
            key, _ = self._lanes[lane].popitem(last=False)
            await (self._retry if lane is Lane.RETRY else self._process)(key)
            # A handler with nothing to write never waits, and there may be 50,000 of those.
            await asyncio.sleep(0)

    def _next_lane(self) -> Lane | None:
        for lane in _TURNS[self._turns % len(_TURNS)]:
            if self._lanes[lane] and (lane is not Lane.RETRY or self._retry_slots):
                self._turns += 1
                return lane
        return None

    async def _retry(self, key: K) -> None:
        self._retry_slots -= 1
        try:
            await self._process(key)
            if key in self._failures:
                await asyncio.sleep(_PAUSE_AFTER_FAILED_RETRY)
        finally:
            self._retry_slots += 1

    async def _process(self, key: K) -> None:
        del self._waiting[key]
        if appointment := self._timers.pop(key, None):
            appointment.timer.cancel()
        self._active.add(key)
        try:
            await self._handle(key)
        except self._expected as error:
            log.warning(f"{self._name} failed; will retry", key=key, error=str(error))
            self._back_off(key)
        except Exception:
            log.exception(f"{self._name} hit a bug; will retry", key=key)
            self._back_off(key)
        else:
            self._failures.pop(key, None)
        finally:
            self._active.remove(key)
            if key in self._waiting:
                self._offer(key, self._waiting[key])

    def _back_off(self, key: K) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = min(_FIRST_BACKOFF * 2 ** min(failures - 1, 16), _LONGEST_BACKOFF)
        self.add_after(key, delay * random.uniform(0.8, 1), Lane.RETRY)
