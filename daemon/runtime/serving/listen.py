"""Opens a listening port, and retries until that succeeds."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

T = TypeVar("T")

_RETRY_PERIOD = 2.0

log = structlog.get_logger()


async def listen(
    flag: str, address: str, bind: Callable[[], Awaitable[T]], optional: bool = True
) -> T:
    """Calls `bind` until it raises no OSError. A port in use is no reason to stop syncing."""
    last_error = ""
    while True:
        try:
            listener = await bind()
        except OSError as error:
            if str(error) != last_error:
                last_error = str(error)
                fix = f"free the port, or set {flag} to another one"
                fix += "; an empty value turns it off" if optional else ""
                log.warning("cannot listen; will retry", address=address, error=last_error, fix=fix)
            await asyncio.sleep(_RETRY_PERIOD)
        else:
            log.info("listening", flag=flag, address=address)
            return listener
