"""Promised times, checked by counting what the daemon does meanwhile.

A leader pauses 2 s between renewals of its Lease, and a standby 1 s between reads. A busy machine
slows these along with the work under test, so a bound needs no allowance for load, and on an idle
machine it fails at most two pauses late. `python -m bench.recovery` measures the times themselves.
"""

import asyncio
import math
import time
from datetime import datetime

from lab.waiting import ask

RENEWAL_PAUSE = 2
READ_PAUSE = 1


async def within(seconds, count, probe, expected, *, pause=RENEWAL_PAUSE):
    """Fails if `count()` rises by more than fits in `seconds` before the probe gives `expected`."""
    __tracebackhide__ = True
    allowed, first = math.ceil(seconds / pause), await ask(count)
    give_up_at = time.monotonic() + seconds + 60
    while True:
        # Counted first, so that a slow probe is not held against the daemon.
        counted = await ask(count) - first
        if (value := await ask(probe)) == expected:
            return
        late = f"still {value!r} and not {expected!r}"
        assert counted <= allowed, f"{late} after {counted} Lease requests, so over {seconds} s"
        assert time.monotonic() < give_up_at, f"{late}, and the daemon has left its Lease alone"
        await asyncio.sleep(0.05)


def logged_at(line):
    """A log line's time on the clock of the front's exchanges."""
    return datetime.fromisoformat(line["time"]).timestamp() - time.time() + time.monotonic()
