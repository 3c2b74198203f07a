"""A TCP relay to a loopback port, which fails in the ways that networks do."""

import asyncio
import socket
import struct
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Self

from lab.host.ports import LOOPBACK, free_port
from lab.waiting import task_group

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass
class Faults:
    """What goes wrong on a connection: bytes are dropped, or replies are delayed by seconds."""

    swallow_requests: bool = False
    swallow_replies: bool = False
    delay: float = 0


@dataclass(eq=False)
class Link:
    """One relayed connection. Setting its `faults` affects no other connection."""

    faults: Faults
    writers: list[asyncio.StreamWriter]
    task: asyncio.Task[None] = field(init=False)

    def reset(self) -> None:
        self.task.cancel()
        for writer in self.writers:
            with suppress(OSError):
                raw = writer.get_extra_info("socket")
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            writer.transport.abort()


class Relay:
    """A TCP relay from `port` to the loopback port `target`, which runs inside `async with`.

    `target` may be changed, which affects new connections.
    """

    def __init__(self, target: int) -> None:
        self.target = target
        self.port = free_port()
        self.links: list[Link] = []
        self.total_connections = 0
        self._faults = Faults()
        self._server: asyncio.Server | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._tasks = await stack.enter_async_context(task_group())
            stack.push_async_callback(self.cut)
            await self.heal()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def open_connections(self) -> int:
        return len(self.links)

    async def cut(self) -> None:
        """Resets every connection, and refuses new ones."""
        if self._server:
            self._server.close()
            self._server = None
        for link in self.links:
            link.reset()

    async def silence(self, *, new: bool = True, requests: bool = True) -> None:
        """Drops all bytes, but keeps the connections open.

        With `new=False` later connections work, as when a NAT has forgotten the old ones.
        With `requests=False` the server still gets the requests, and only its replies are lost.
        """
        for faults in self._faults_of(new):
            faults.swallow_requests, faults.swallow_replies = requests, True

    async def delay(self, seconds: float, *, new: bool = True) -> None:
        """Delays the server's replies. With `new=False`, later connections are not delayed."""
        for faults in self._faults_of(new):
            faults.delay = seconds

    async def heal(self) -> None:
        """Ends every fault. Silenced connections have lost bytes, so they are reset."""
        self._faults = Faults()
        for link in self.links:
            link.faults.delay = 0
            if link.faults.swallow_requests or link.faults.swallow_replies:
                link.reset()
        if not self._server:
            self._server = await asyncio.start_server(self._accept, LOOPBACK, self.port)

    def _faults_of(self, new: bool) -> list[Faults]:
        return [link.faults for link in self.links] + ([self._faults] if new else [])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self._server:  # Accepted just before a cut.
            writer.transport.abort()
            return
        link = Link(replace(self._faults), [writer])
        link.task = self._tasks.create_task(self._carry(link, reader, writer))
        link.task.add_done_callback(lambda _: self.links.remove(link))
        self.links.append(link)
        self.total_connections += 1

    async def _carry(
        self, link: Link, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        replies: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        try:
            from_server, to_server = await asyncio.open_connection(LOOPBACK, self.target)
            link.writers.append(to_server)
            async with asyncio.TaskGroup() as group:
                group.create_task(_collect_replies(from_server, replies))
                group.create_task(_deliver_replies(replies, to_client, link))
                await _deliver_requests(from_client, to_server, link)
                raise EOFError
        except* (OSError, EOFError):
            pass  # Either end has gone, which ends the link.
        finally:
            for writer in link.writers:
                writer.close()


async def _deliver_requests(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, link: Link
) -> None:
    while data := await reader.read(1 << 16):
        if not (link.faults.swallow_requests or writer.is_closing()):
            writer.write(data)
            with suppress(OSError):  # The client sees the close after the pending replies.
                await writer.drain()


async def _collect_replies(
    reader: asyncio.StreamReader, replies: asyncio.Queue[tuple[float, bytes]]
) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            replies.put_nowait((time.monotonic(), data))
    replies.put_nowait((time.monotonic(), b""))


async def _deliver_replies(
    replies: asyncio.Queue[tuple[float, bytes]], writer: asyncio.StreamWriter, link: Link
) -> None:
    while True:
        arrived, data = await replies.get()
        # Sleep in short steps, since the delay may be removed meanwhile.
        while (left := arrived + link.faults.delay - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.05))
        # A silent link hides even the server's close.
        if link.faults.swallow_replies:
            continue
        if not data:
            raise EOFError
        writer.write(data)
        await writer.drain()
