"""Limits the rate of requests and, after a 429, how many are in flight at once."""

import asyncio
import heapq
import math
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from kube.workqueue.urgency import Urgency

T = TypeVar("T")

# After a 429 the limit stays down this long, which covers the next two tries at the Lease.
_HOLD = 3.0
_GROWTH_PER_SECOND = 1.0


class Throttle:
    """A limiter that sends the most urgent request first. Concurrency is unlimited until a 429."""

    def __init__(self, qps: float = 0) -> None:
        self.in_flight = 0
        self._interval = 1 / qps if qps else 0
        self._limit = math.inf
        self._grows_from = 0.0
        self._opens_at = 0.0
        self._waiting: list[tuple[Urgency, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def limit(self) -> float:
        """How many requests may be in flight. After a 429, it grows back slowly."""
        return self._limit + max(0, time.monotonic() - self._grows_from) * _GROWTH_PER_SECOND

    async def run(self, urgency: Urgency, request: Callable[[], Awaitable[T]]) -> T:
        """Waits until the request may be sent, sends it, and counts it until it ends."""
        if self._interval or self._limit < math.inf:
            await self._wait_for_turn(urgency)
        else:
            self.in_flight += 1
        try:
            return await request()
        finally:
            self._release()

    def overloaded(self, retry_after: float) -> None:
        """Lowers the limit after a 429. The rejected request must no longer count as in flight.

        The new limit is one less than the requests in flight, so that the apiserver has capacity
        left for a renewal of the Lease.
        """
        now = time.monotonic()
        if self.limit < 2 and not self.in_flight:  # not even one request is served
            self._opens_at = max(self._opens_at, now + retry_after)
        self._limit = max(1, min(self.limit, self.in_flight - 1))
        self._grows_from = now + _HOLD

    async def _wait_for_turn(self, urgency: Urgency) -> None:
        admitted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (urgency, next(self._arrivals), admitted))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self._release()
            raise

    def _release(self) -> None:
        self.in_flight -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting:
            now = time.monotonic()
            full = self.in_flight + 1 > self.limit
            if full or now < self._opens_at:
                self._admit_later(1 / _GROWTH_PER_SECOND if full else self._opens_at - now)
                return
            admitted = heapq.heappop(self._waiting)[-1]
            if not admitted.cancelled():
                admitted.set_result(None)
                self.in_flight += 1
                self._opens_at = now + self._interval

    def _admit_later(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._admit)
