"""Resends a slow request on a new connection, in case the first connection is dead."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from kube.errors import ApiError

T = TypeVar("T")


async def with_resend(
    send: Callable[[], Coroutine[Any, Any, T]], resend_after: float, reconnect: Callable[[], None]
) -> T:
    """Sends a request, and returns the first response.

    If none has come after `resend_after` seconds, it sends the request again on a new connection.
    The first attempt keeps running, since it may only be waiting for a slow admission webhook. At
    most one attempt takes effect, because our writes carry a name or a resourceVersion.
    """
    second: asyncio.Task[T] | None = None
    waiting = True

    def resend() -> None:
        nonlocal second
        reconnect()
        second = asyncio.create_task(send())
        second.add_done_callback(answered)

    def answered(task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            error = task.exception()
            # A 429 may only mean that the first attempt uses the apiserver's last free slot.
            if waiting and not (isinstance(error, ApiError) and error.code == 429):
                first.reschedule(0)

    # The first try needs no task, and nearly every request ends with it.
    timer = asyncio.get_running_loop().call_later(resend_after, resend)
    try:
        async with asyncio.timeout(None) as first:
            return await send()
    except TimeoutError:
        if second is None or not first.expired():
            raise
        return second.result()
    finally:
        waiting = False
        timer.cancel()
        if second:
            second.cancel()
