"""Forwards ports from the machine's loopback into a node, which is otherwise unreachable.

    python -m lab.nodes.gateway NETWORK_NAMESPACE PORT[:NODE_PORT]...

It is a process of its own, so that kubectl works while its caller's event loop is busy.
"""

import asyncio
import ctypes
import os
import socket
import sys
from contextlib import closing, suppress
from functools import partial

from lab.host.ports import LOOPBACK


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _carry(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(reader, to_server))
            group.create_task(_copy(from_server, writer))


async def _serve(namespace: str, mappings: list[str]) -> None:
    for mapping in mappings:
        outer, _, inner = mapping.partition(":")
        listener = socket.create_server((LOOPBACK, int(outer)))
        await asyncio.start_server(partial(_carry, int(inner or outer)), sock=listener)
    # The listeners stay in the machine's namespace, and every later socket is in the node's.
    if ctypes.CDLL(None, use_errno=True).setns(os.open(namespace, os.O_RDONLY), 0):
        sys.exit(f"cannot enter {namespace}: {os.strerror(ctypes.get_errno())}")
    print("listening", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], sys.argv[2:]))
