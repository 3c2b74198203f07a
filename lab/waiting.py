"""Waiting for a condition, and running tasks beside a block of code."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from lab.errors import LabError

T = TypeVar("T")
# A function or a coroutine function.
Probe = Callable[[], Any]


async def ask(probe: Probe) -> Any:
    """Calls `probe`, and awaits the result if it is a coroutine."""
    result = probe()
    return await result if inspect.isawaitable(result) else result


async def until(probe: Probe, what: str, timeout: float = 60, period: float = 0.02) -> Any:
    """Polls `probe`, and returns its first true result.

    After `timeout` seconds it raises a LabError that says "gave up waiting for <what>".
    """
    deadline = time.monotonic() + timeout
    while not (result := await ask(probe)):
        if time.monotonic() > deadline:
            raise LabError(f"gave up waiting for {what} after {timeout:g} s")
        await asyncio.sleep(period)
    return result


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first failure directly, not inside an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


async def together(*jobs: Coroutine[Any, Any, T]) -> list[T]:
    """Runs the jobs at once. The first to fail cancels the others."""
    async with task_group() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


@asynccontextmanager
async def background(job: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs `job` until the block ends. If the job fails, so does the block."""
    async with task_group() as group:
        task = group.create_task(job)
        yield
        task.cancel()
