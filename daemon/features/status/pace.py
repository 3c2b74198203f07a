"""Slows down status writes, so that they do not delay slice writes."""

import asyncio
import time
from collections.abc import Callable

_POLL_PERIOD = 0.1
_LONGEST_HOLD = 5.0
_BUSY_FOR = 1.0
# Seconds to pause after an update, by whether it wrote and whether slices are being written.
_PAUSES = {(True, True): 0.4, (True, False): 0.04, (False, True): 0.2, (False, False): 0.0}


class Pace:
    """Pauses between status updates, and for longer while slices are queued or being written."""

    def __init__(self, backlog: Callable[[], int]) -> None:
        self._backlog = backlog
        self._busy_until = 0.0
        self._held_since: float | None = None

    def slices_written(self) -> None:
        self._busy_until = time.monotonic() + _BUSY_FOR

    async def wait_for_turn(self) -> None:
        """Waits until no slice sync is queued, but for at most _LONGEST_HOLD between writes."""
        while self._backlog():
            self._held_since = self._held_since or time.monotonic()
            if time.monotonic() > self._held_since + _LONGEST_HOLD:
                return
            await asyncio.sleep(_POLL_PERIOD)
        self._held_since = None

    async def rest(self, wrote: bool) -> None:
        """Pauses after a status update."""
        if wrote:
            self._held_since = None
        await asyncio.sleep(_PAUSES[wrote, time.monotonic() < self._busy_until])
