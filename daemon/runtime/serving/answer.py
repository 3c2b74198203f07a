"""Answers the peers' probes: it accepts each TCP connection, and closes it without reading."""

import asyncio
from functools import partial

from daemon.runtime.feature import Feature
from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen

# The kernel answers for us while the event loop is busy, until this many connections wait.
_BACKLOG = 4096


class _Close(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


def feature(address: str) -> Feature:
    """An empty address turns it off. Readiness never depends on it."""
    return Feature(name="answer", tasks={"answer": partial(serve, address)} if address else {})


async def serve(address: str) -> None:
    loop, (host, port) = asyncio.get_running_loop(), split_address(address)
    bind = partial(loop.create_server, _Close, host, port, backlog=_BACKLOG)
    server = await listen("--probe-address", address, bind)
    try:
        await asyncio.Event().wait()
    finally:
        server.close()
