"""Runs a function beside a command, without delaying that command's end at Ctrl-C."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

R = TypeVar("R")


def in_thread(function: Callable[[], R]) -> Future[R]:
    """Unlike a ThreadPoolExecutor's, the thread is not waited for when the process exits."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 (`result` raises it again)
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
