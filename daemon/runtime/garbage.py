"""Frees the reference cycles that closed connections leave."""

import asyncio
import gc
import time

_SHORTEST_PERIOD = 30.0
# The share of time that collections may take. A large process therefore collects less often.
_SHARE = 0.0005


async def collect_periodically() -> None:
    """Runs a full garbage collection from time to time.

    Python starts one only after many allocations of tracked objects, and few of ours are tracked.
    Without this, each TLS connection that ended in an error would keep its 256 KiB of buffers.
    """
    pause = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_PERIOD, pause / _SHARE))
        started = time.thread_time()
        gc.collect()
        pause = time.thread_time() - started
