"""Runs a function in a background thread that does not delay the exit at Ctrl-C."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

R = TypeVar("R")


def in_thread(function: Callable[[], R]) -> Future[R]:
    """Calls `function` in a daemon thread. A ThreadPoolExecutor would be joined at exit."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 (`result` raises it again)
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
