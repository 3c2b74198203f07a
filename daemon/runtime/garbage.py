"""Frees the reference cycles that closed connections leave."""

import asyncio
import gc
import time

_SHORTEST_PERIOD = 30.0
# Of the event loop's time, so that a large process is paused less often.
_SHARE = 0.0005


async def collect_periodically() -> None:
    """Runs full collections, which Python would put off for ever.

    It starts one by counting allocations, and few of ours count. Meanwhile each TLS connection that
    ended in an error keeps its buffers, of 256 KiB.
    """
    pause = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_PERIOD, pause / _SHARE))
        started = time.thread_time()
        gc.collect()
        pause = time.thread_time() - started
