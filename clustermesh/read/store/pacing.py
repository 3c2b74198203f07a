"""Runs long computations in short time slices, so that none blocks the event loop."""

import asyncio
import time
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast

from clustermesh.formats.steps import Steps

T = TypeVar("T")

_TIME_SLICE = 0.005
# Longer than one pass of the loop, since a write or an answer takes many passes.
_PAUSE = 0.001
# A computation that goes on for this many time slices holds megabytes, so few may run at once.
_LONG = 20
_LONG_AT_ONCE = 2
# Announcing a service takes some 25 us, so the loop is free for a sixth of the time.
_PAUSE_A_SERVICE = 5e-6
_FEW_SERVICES = 512


class Pace:
    """Splits one piece of work, such as a listing or a batch of changes, into time slices.

    The first slice runs at once, so small work never waits. For each further slice it takes turns
    with all other paced work, and the event loop is free between any two turns.
    """

    def __init__(self) -> None:
        self._pause_at = time.monotonic() + _TIME_SLICE

    async def run(self, steps: Steps[T]) -> T:
        try:
            await self.pause_if_due()
            for _ in range(_LONG):
                self._run_time_slice(steps)
                await self.pause_if_due()
            async with _shared(asyncio.get_running_loop()).long_running:
                while True:
                    await self.pause_if_due()
                    self._run_time_slice(steps)
        except StopIteration as done:
            return cast(T, done.value)

    async def pause_if_due(self) -> None:
        if time.monotonic() >= self._pause_at:
            async with _shared(asyncio.get_running_loop()).time_slice:
                await asyncio.sleep(_PAUSE)
            self._pause_at = time.monotonic() + _TIME_SLICE

    def _run_time_slice(self, steps: Steps[T]) -> None:
        next(steps)
        while time.monotonic() < self._pause_at:
            next(steps)


async def wait_to_announce(services: int) -> None:
    """Waits for a turn to call the listeners for all of a large peer's services.

    Those calls cannot be paused. If several large peers became ready together, they would block the
    event loop for the sum of their times.
    """
    if services > _FEW_SERVICES:
        async with _shared(asyncio.get_running_loop()).announcement:
            await asyncio.sleep(services * _PAUSE_A_SERVICE)


class _Turns(NamedTuple):
    """The locks that all paced work on one event loop shares."""

    time_slice: asyncio.Lock
    announcement: asyncio.Lock
    long_running: asyncio.Semaphore


@lru_cache(maxsize=1)
def _shared(_: asyncio.AbstractEventLoop) -> _Turns:
    return _Turns(asyncio.Lock(), asyncio.Lock(), asyncio.Semaphore(_LONG_AT_ONCE))
