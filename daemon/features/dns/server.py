"""Carries DNS messages over UDP and TCP."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress

from daemon.runtime.serving.address import split_address
from daemon.runtime.serving.listen import listen

_MAX_CONNECTIONS = 512
_IDLE_SECONDS = 30.0  # longer than CoreDNS keeps an unused connection, so that it closes first
_DATAGRAMS_PER_TURN = 32
_RECEIVE_BUFFER = 1 << 20  # holds a burst that comes while a large answer is rendered
_LENGTH_SIZE = 2


class Server:
    """A DNS server that listens on UDP and TCP at one address.

    `respond` takes a packet and whether it came over TCP, and returns the reply, if any.
    """

    def __init__(self, address: str, respond: Callable[[bytes, bool], bytes | None]) -> None:
        self.listening = asyncio.Event()
        # The connection that has been idle for longest comes first.
        self.connections: dict[asyncio.StreamWriter, None] = {}
        self._address = address
        self._respond = respond

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        udp, tcp = await listen("--listen", self._address, self._bind, optional=False)
        with udp, tcp:
            async with asyncio.TaskGroup() as group:

                def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                    self._admit(writer)
                    group.create_task(self._serve_connection(reader, writer))

                server = await asyncio.start_server(accept, sock=tcp, backlog=_MAX_CONNECTIONS)
                loop.add_reader(udp, self._read_datagrams, udp)
                self.listening.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    self.listening.clear()
                    loop.remove_reader(udp)
                    server.close()

    async def _bind(self) -> tuple[socket.socket, socket.socket]:
        host, port = split_address(self._address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with ExitStack() as on_failure:
            tcp = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
            on_failure.enter_context(tcp)
            udp = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            udp.setblocking(False)
            udp.bind(tcp.getsockname())
            on_failure.pop_all()
        return udp, tcp

    def _read_datagrams(self, udp: socket.socket) -> None:
        # asyncio's datagram transport would queue without limit the replies that it cannot send.
        with suppress(OSError):
            for _ in range(_DATAGRAMS_PER_TURN):
                packet, client = udp.recvfrom(65535)
                if reply := self._respond(packet, False):
                    udp.sendto(reply, client)

    def _admit(self, writer: asyncio.StreamWriter) -> None:
        """Tracks a new connection. At the limit, closes the longest idle one to make room."""
        if len(self.connections) >= _MAX_CONNECTIONS:
            self._close(next(iter(self.connections)))
        self.connections[writer] = None

    def _close(self, writer: asyncio.StreamWriter) -> None:
        self.connections.pop(writer, None)
        writer.transport.abort()

    async def _serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            with suppress(OSError, EOFError):  # a timeout is an OSError
                while not writer.is_closing():
                    async with asyncio.timeout(_IDLE_SECONDS):
                        await self._exchange(reader, writer)
                    await asyncio.sleep(0)  # a long pipeline of queries must not hold up others
        finally:
            self._close(writer)

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        length = int.from_bytes(await reader.readexactly(_LENGTH_SIZE))
        packet = await reader.readexactly(length)
        if writer.is_closing():
            return
        self.connections[writer] = self.connections.pop(writer)
        if reply := self._respond(packet, True):
            # With no buffer allowed, drain() returns only when the kernel has the whole reply.
            writer.transport.set_write_buffer_limits(0)
            writer.write(len(reply).to_bytes(_LENGTH_SIZE) + reply)
            await writer.drain()
