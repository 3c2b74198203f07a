"""Resends a slow request on a new connection, in case the first connection is dead."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from kube.errors import ApiError

T = TypeVar("T")


async def with_resend(
    send: Callable[[], Coroutine[Any, Any, T]], resend_after: float, reconnect: Callable[[], None]
) -> T:
    """The first answer to a request that is sent again, on a new connection, after `resend_after`.

    Cancelling the first instead would starve a write that waits for a slow admission webhook.
    At most one of the two takes effect, since our writes carry a name or a resourceVersion.
    """
    tries = [asyncio.create_task(send())]
    try:
        done, _ = await asyncio.wait(tries, timeout=resend_after)
        if not done:
            reconnect()
            tries.append(asyncio.create_task(send()))
            done, _ = await asyncio.wait(tries, return_when=asyncio.FIRST_COMPLETED)
        first, latest = tries[0], tries[-1]
        error = None if first in done else latest.exception()
        # A 429 may only mean that the first try holds the last seat.
        if first in done or (isinstance(error, ApiError) and error.code == 429):
            return await first
        return await latest
    finally:
        for each in tries:
            if not each.cancel() and not each.cancelled():
                each.exception()  # or asyncio would log it as overlooked
