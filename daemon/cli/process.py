"""Runs a long-lived command's event loop, until a signal ends it with status 0."""

import gc
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from daemon.cli.options.flags import LogFlags, fail

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def prepare_to_import() -> None:
    """Prepares a long-lived command for its Python imports, which are most of its start-up time."""
    for number in _SIGNALS:  # until the event loop installs its own handlers
        signal.signal(number, lambda *_: sys.exit(0))
    gc.disable()  # importing makes almost no garbage; `run_until_signal` enables it again
    # Where rich is installed, structlog imports it for a renderer that we do not use.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]


def _reserve_standard_descriptors() -> None:
    """Opens /dev/null on stdin, stdout or stderr if it is closed.

    Otherwise a socket could get that descriptor, and log lines would be written to the socket.
    """
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def run_until_signal(main: Coroutine[Any, Any, None], log_flags: LogFlags) -> None:
    import asyncio

    import uvloop

    from daemon.runtime.logging import logs
    from kube.errors import CredentialsError

    async def until_signal() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in _SIGNALS:
            # A second signal must not cut short the release of the Lease.
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        with suppress(asyncio.CancelledError):
            await main

    _reserve_standard_descriptors()
    logs.configure(log_flags.log_level, log_flags.log_format)
    # Imports leave many objects that live for ever; the collector need not walk them each time.
    gc.freeze()
    gc.set_threshold(10_000, 20, 50)
    gc.enable()
    try:
        uvloop.run(until_signal())
    except CredentialsError as error:
        fail(str(error))
