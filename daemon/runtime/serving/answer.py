"""Answers the peers' probes: it accepts each TCP connection, and closes it without reading."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from daemon.runtime.feature import Feature
from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen

# The kernel completes each handshake, which is all that a probe waits for, until this many
# connections wait. So we can close them in batches, instead of waking up for each.
_BACKLOG = 4096
# The probes of 511 peers in this time also fit the backlog of 128 to which old kernels limit us.
_PAUSE = 0.1


def feature(address: str) -> Feature:
    """An empty address turns it off. Readiness never depends on it."""
    return Feature(name="answer", tasks={"answer": partial(serve, address)} if address else {})


async def serve(address: str) -> None:
    loop = asyncio.get_running_loop()
    with await listen("--probe-address", address, partial(_bind, address)) as server:
        while True:
            with suppress(OSError):  # no more are waiting, or we are out of descriptors
                (await loop.sock_accept(server))[0].close()
                for _ in range(_BACKLOG):
                    server.accept()[0].close()
            await asyncio.sleep(_PAUSE)


async def _bind(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    server.setblocking(False)
    return server
